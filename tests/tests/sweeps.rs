//! Time loops and neighbouring regions that run as sweeps, and code that must keep them apart, against serial builds.

use fxla_tests::Program;

const TARGET: &str = "!$omp target teams workdistribute";
const END: &str = "!$omp end target teams workdistribute";

/// Runs `body` on whole numbers, and returns the notes that the profile has on sweeps.
fn sweeps(body: &str, procedures: &str) -> Vec<String> {
    let source = format!(
        "program steps
           implicit none
           integer, parameter :: n = 400, m = 301
           real(8), allocatable, target :: u(:,:), v(:,:), spent(:,:)
           real(8), pointer :: old(:,:), new(:,:), spare(:,:)
           real(8) :: t = 0, change = 0, total = 0
           integer :: i, j, k = 0
           u = reshape([(mod(37*i, 101), i=1,n*m)], [n,m]); v = u + 1
           {body}
           print '(f0.1)', weigh(u), weigh(v), t, change, total, real(k)
         contains
           real(8) function weigh(x)
             real(8) :: x(n*m)
             integer :: at
             weigh = sum([(mod(at, 13)*x(at), at=1,n*m)])
           end function
           subroutine step(a, b, s)
             real(8) :: a(n,m), b(n,m), s
             {TARGET}
             b(2:n-1,2:m-1) = aint((a(:n-2,2:m-1) + 2*a(3:,2:m-1) + a(2:n-1,:m-2) + 3*a(2:n-1,3:))/7) + s
             {END}
           end subroutine
           {procedures}
         end"
    );
    let program = Program::from_text(&source, &["-O1"]);
    let run =
        program.assert_matches_serial(&[("OMP_NUM_THREADS", "3"), ("FXLA_PROFILE", "1"), ("FXLA_DEVICE", "cpu")], 0.0);
    let notes = run.stderr.lines().filter_map(|line| line.trim().split_once(" x was swept through the cache in "));
    notes.map(|(calls, sweep)| format!("{calls} in {}", sweep.split(" of ").next().unwrap())).collect()
}

#[test]
fn steps_with_a_changing_scalar_are_swept_and_an_odd_one_is_left_over() {
    let body = "do k = 1, 5\n t = t + 1\n call step(u, v, t)\n call step(v, u, 2*t)\n end do\n call step(u, v, t)";
    assert_eq!(sweeps(body, ""), ["10 in 5 trips"]);
}

#[test]
fn target_loops_with_small_periodic_boundaries_are_swept_through_swapped_pointers() {
    let body = "old => u; new => v
        do k = 1, 6
          !$omp target teams distribute parallel do collapse(2)
          do j = 2, m-1
            do i = 2, n-1
              new(i,j) = aint((old(i-1,j) + old(i+1,j) + 2*old(i,j-1) + old(i,j+1))/5)
            end do
          end do
          !$omp parallel workshare
          new(1,:) = new(n-1,:); new(n,:) = new(2,:)
          new(:,1) = new(:,m-1); new(:,m) = new(:,2)
          !$omp end parallel workshare
          spare => old; old => new; new => spare
        end do";
    assert_eq!(sweeps(body, ""), ["6 in 3 trips", "6 in 3 trips"]);
}

#[test]
fn steps_are_swept_through_move_alloc_and_between_prints() {
    let body = "do k = 1, 12
          call step(u, v, t)
          call swap(u, v)
          if (mod(k, 6) == 0) print '(f0.1)', u(9,9)
        end do
        spent = u
        call step(u, spent, t)
        call step(spent, v, t)
        call move_alloc(v, spent)
        v = spent";
    let swap = "subroutine swap(a, b)
          real(8), allocatable :: a(:,:), b(:,:), c(:,:)
          call move_alloc(a, c); call move_alloc(b, a); call move_alloc(c, b)
        end subroutine";
    assert!(sweeps(body, swap).contains(&"12 in 3 trips".into()));
}

/// If the last call of `smooth` were a tail call, its kernels would run on top of `work`.
#[test]
fn an_array_on_the_stack_outlasts_the_calls_that_use_it() {
    let source = format!(
        "subroutine step(a, b)
           real(8) :: a(400,300), b(400,300)
           {TARGET}
           b = aint((a + cshift(a, 1, 2))/2) + 1
           {END}
         end
         subroutine smooth(a)
           real(8) :: a(400,300), work(400,300)
           call step(a, work); call step(work, a)
         end
         real(8) :: u(400,300)
         u = reshape([(mod(37*i, 101), i=1,size(u))], shape(u))
         call smooth(u); call smooth(u)
         print '(f0.1)', sum(u**2)
         end"
    );
    let program = Program::from_text(&source, &["-O2", "-mllvm", "-inline-threshold=-99999"]);
    let run = program.assert_matches_serial(&[("FXLA_PROFILE", "1"), ("FXLA_DEVICE", "cpu")], 0.0);
    assert!(run.stderr.contains("4 x was swept"), "{}", run.stderr);
}

#[test]
fn a_remark_names_the_host_statement_that_keeps_steps_apart() {
    let source = format!(
        "real :: u(99) = 1, v(99) = 1\ndo k = 1, 9\n{TARGET}\nv(2:) = u(2:) + u(:98)\n{END}\nu = v\nend do\nprint *, u\nend"
    );
    let remarks = Program::from_text(&source, &["-Rpass-missed=fxla"]).diagnostics;
    assert!(remarks.contains(":6:1: remark: the loop's trips are not swept together"), "{remarks}");
}

#[test]
fn an_exit_that_tests_a_reduction_leaves_the_serial_state() {
    let body = "do k = 1, 50
          call relax(u, v, change)
          call relax(v, u, change)
          if (change < 4e5) exit
        end do";
    let relax = format!(
        "subroutine relax(a, b, change)
           real(8) :: a(n,m), b(n,m), change
           {TARGET} map(from: change)
           b = aint((2*a + cshift(a, 1, 1) + cshift(a, 1, 2) + cshift(a, -1, 2))/5)
           change = sum(abs(b - a))
           {END}
         end subroutine"
    );
    let sweeps = sweeps(body, &relax);
    assert!(matches!(&sweeps[..], [only] if only.ends_with(" in 1 trip") && !only.starts_with("100 ")), "{sweeps:?}");
}

#[test]
fn native_code_and_later_kernels_see_what_held_calls_store() {
    let body = format!(
        "do k = 1, 8
           call step(u, v, t)
           call step(v, u, t)
           if (k == 2) t = u(9,9)
           if (k == 3) u(200,150) = 500
           if (k == 4) call add(u(7,7))
           if (k == 5) call through_work(u)
           if (k == 6) then
             {TARGET} map(tofrom: total)
             total = total + sum(u)
             {END}
             {TARGET}
             v = v + mod(total, 7d0) + u(5,5)
             {END}
           end if
           if (k == 7) then
             {TARGET} if(k < 0)
             u = u + v
             {END}
           end if
         end do"
    );
    let procedures = "subroutine add(x)
          real(8) :: x
          t = t + x
        end subroutine
        subroutine through_work(a)
          real(8) :: a(n,m)
          real(8), allocatable :: work(:,:)
          work = a
          call step(a, work, t)
          call step(work, a, t)
        end subroutine";
    assert!(!sweeps(&body, procedures).is_empty());
}

#[test]
fn steps_that_reach_far_or_add_up_their_reductions_are_not_swept_together() {
    let body = format!(
        "do k = 1, 3
           {TARGET}
           v = u(:,m:1:-1) + 1
           u = v(:,m:1:-1) + v
           {END}
         end do
         print *, k
         do k = 1, 3
           {TARGET} map(tofrom: total)
           u = u + v
           total = total + sum(u)
           {END}
         end do"
    );
    assert_eq!(sweeps(&body, ""), [""; 0]);
}

#[test]
fn one_large_region_whose_statements_lag_is_a_sweep_of_its_own() {
    let source = format!(
        "integer, parameter :: n = 2100
         integer, allocatable :: cell(:,:), near(:,:)
         integer :: i, j, living
         allocate(cell(0:n+1,0:n+1), near(n,n), source=0)
         forall (i=1:n, j=1:n) cell(i,j) = mod(i*i + 7*j + i*j, 5)/3
         {TARGET} map(from: living)
         near = cell(:n-1,:n-1) + cell(1:n,:n-1) + cell(2:,1:n) + cell(:n-1,2:) + cell(2:,2:)
         cell(1:n,1:n) = merge(1, 0, ior(near, cell(1:n,1:n)) == 3)
         living = sum(cell(1:n,1:n))
         {END}
         print *, living, sum(near), (sum(cell(:,j)), j=1,n)
         end"
    );
    let program = Program::from_text(&source, &["-O1"]);
    program.assert_matches_serial(&[("OMP_NUM_THREADS", "3"), ("FXLA_DEVICE", "cpu"), ("FXLA_DUMP", "passes")], 0.0);
    let files = std::fs::read_dir(program.sandbox.path("passes")).unwrap().map(|file| file.unwrap().path());
    let schedule = files.into_iter().find(|file| file.to_string_lossy().ends_with("schedule.txt")).unwrap();
    let schedule = std::fs::read_to_string(schedule).unwrap();
    // Passes of their own would give the second statement a phase.
    assert_eq!(schedule.matches("phase of line 7, on all threads").count(), 2, "{schedule}");
}
