//! Statements that once tripped the CPU's schedule, and each way of running a large one, against a serial build.

use fxla_tests::Program;

/// A program that runs `statements` on integer-valued arrays of extent `n`, and prints checksums.
fn check(n: usize, statements: &str) {
    let source = format!(
        "program schedule
           integer, parameter :: n = {n}
           real(8), allocatable :: a(:,:), b(:,:), c(:,:), x(:), y(:)
           complex(8), allocatable :: z(:,:)
           a = reshape([(mod(7*i, 5) - 2, i=1,n*n)], [n,n]); b = transpose(a) + 1; c = a - b; x = a(:,2); y = b(3,:)
           z = cmplx(a, b, 8)
           !$omp teams workdistribute
           {statements}
           !$omp end teams workdistribute
           print '(f0.1)', weigh([a]), weigh([b]), weigh([c]), weigh(x), weigh(y), weigh([z%re]), weigh([z%im])
         contains
           real(8) function weigh(v)
             real(8) :: v(:)
             weigh = sum([(mod(j, 11)*v(j), j=1,size(v))])
           end function
         end"
    );
    Program::from_text(&source, &["-O1"]).assert_matches_serial(&[("OMP_NUM_THREADS", "3")], 0.0);
}

#[test]
fn a_hoisted_reduction_is_finished_before_its_user_starts() {
    check(7, "x = matmul(matmul(y, a), b)");
}

#[test]
fn an_unpack_is_not_read_beyond_the_shift_around_it() {
    check(40, "c = eoshift(unpack([b], a > 0, c), int(1e9*y(1) + 7), dim=2)");
}

#[test]
fn fused_statements_share_a_costly_complex_value() {
    let value = "cmplx(x, y, 8)**3*cmplx(y, x + 1, 8)";
    check(60, &format!("z(:,1) = {value}\n z(:,2) = {value}\n where (x > 0) z(:,3) = {value}"));
}

#[test]
fn stencils_update_themselves_through_a_ring() {
    check(419, "a(2:n-1,2:n-1) = a(1:n-2,2:n-1) + a(2:n-1,3:n) - a(2:n-1,1:n-2)\n z(:,2:) = z(:,:n-1)*z(:,2:)");
}

#[test]
fn products_fold_their_transposes_scales_and_sums() {
    check(75, "c = c - 2*matmul(transpose(a), b)\n a = matmul(a, b + 1) + c\n z = matmul(conjg(transpose(z)), z)");
}

#[test]
fn large_masked_and_strided_stores_fuse_with_reductions() {
    check(
        301,
        "where (a > 0) b = a*c\n c(::2,:) = b(n:1:-2,:)\n x = sum(b*c, 1) + maxval(b, 2)\n y(1) = maxval(abs(b - a))",
    );
}

#[test]
fn nests_of_different_shapes_share_slabs_only_where_their_planes_stay_apart() {
    check(
        419,
        "b(2:,:n-1) = a(2:,2:) - a(:n-1,:n-1)\n c(:,2:) = a(:,2:) + a(:,:n-1)\n c(:n-1,2:) = c(2:,2:)*b(2:,2:)\n \
         z(:n-2,:) = z(:n-2,:)*c(3:,:)\n a(3:,:) = z(:n-2,:)%im\n b(:,:) = b*spread(b(1,:) + b(n,:), 1, n)",
    );
}

#[test]
fn garbage_beside_a_logical_temporary_changes_nothing() {
    let source = "integer :: k = 1, a(300,3) = 2, x(300) = 1, y(3) = 0
        logical :: p(3) = .true., q(2) = .false.
        !$omp teams workdistribute
        k = k + 1
        y = matmul(x, a)
        q(k) = parity(p)
        !$omp end teams workdistribute
        print *, y, q
        end";
    Program::from_text(source, &["-O0"]).assert_matches_serial(&[("MALLOC_PERTURB_", "90")], 0.0);
}

#[test]
fn strided_stores_may_read_their_own_array() {
    check(
        301,
        "a(2:n-1:2,2::2) = a(1:n-2:2,2::2) + a(3::2,2::2)\n a(3::7,:) = b(3::7,:)\n a(1::3,:) = 5\n b(2:4,:) = a(1:3,:)\n \
         z(::2,:)%im = c(::2,:)\n c(::17,:) = 1",
    );
}

#[test]
fn a_strided_store_may_follow_another_store_to_its_array() {
    check(7, "a = b\n a(3,:) = 1\n a(4,:) = 2");
}

#[test]
fn masks_may_be_empty_sparse_or_full() {
    check(
        301,
        "where (a > 9) b = 0\n where (a > -9) c = c + 1\n where (spread(x, 2, n) + a == 4)\n b = nint(9*sin(a)*cos(a))\n \
         z = z*b\n elsewhere\n c = nint(exp(a))\n end where\n where (b(::2,:) > 0) a(::2,:) = 7",
    );
}

#[test]
fn reductions_with_few_results_or_short_columns_are_right() {
    check(
        310,
        "x(:4) = sum(reshape(a, [4, n*n/4]), 2)\n x(5:9) = maxval(reshape(b*c, [n*n/5, 5]), 1)\n \
         y = minloc(b(:13,:)*c(:13,:), 1) + maxloc(real(a(:20,:)), 1)",
    );
}

#[test]
fn a_search_in_blocks_finds_the_first_or_the_last_match() {
    check(
        401,
        "a(7,300) = 9\n a(9,399) = 9\n x(:2) = maxloc(a)\n x(3:4) = maxloc(a, back=.true.)\n \
         x(5:6) = minloc(a, mask=b > 0)\n x(7:8) = minloc(nint(a), mask=a > 99)\n y(1) = sum(a*a)",
    );
}

#[test]
fn an_element_that_is_stored_again_keeps_the_last_value() {
    check(
        301,
        "where (a > 0)\n c = b\n elsewhere (b > 1)\n c = c + 7\n elsewhere\n c = -a\n end where\n b = a + c\n \
         where (b > 2) b = b*c\n where (a > 0) a = -a\n where (.not. a > 0) a = a + 3",
    );
}

#[test]
fn reductions_of_columns_share_slabs_with_their_users() {
    check(601, "x = sum(a*b, 1)\n c = a - spread(x, 1, n)\n c = c*spread(maxval(c, 1), 1, n)\n y = sum(c, 2)");
}

/// The plugin must link the calls that `pjrt-host/src/uncached.rs` serves.
#[test]
fn large_nests_store_past_the_cache() {
    check(
        1401,
        "c(2:,:) = a(:n-1,:) + cshift(b(2:,:), 1)\n z(2:,:) = cmplx(c(2:,:), a(2:,:), 8)\n x(1) = sum(z(2:,:)%re)",
    );
}
