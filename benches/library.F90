! The module fxla in regions, or under PEERS threaded FFTW and OpenBLAS. Prints each case's name and best seconds.
program library
  use, intrinsic :: iso_c_binding
#ifdef PEERS
  use omp_lib, only: omp_get_max_threads
  implicit none
  include 'fftw3.f03'
#else
  use fxla
  implicit none
#endif
  real(8) :: best, started, began
  integer :: calls
#ifdef PEERS
  if (fftw_init_threads() == 0) error stop
  call fftw_plan_with_nthreads(omp_get_max_threads())
#endif
  call transform('fft of 1024 x 1024, dim=1', 1024, 1024, 1)
  call transform('fft of 64 x 4096, dim=1', 64, 4096, 1)
  call transform('fft of 1000 x 500, dim=1', 1000, 500, 1)
  call transform('fft of 509 x 256, dim=1', 509, 256, 1)
  call transform('fft of 512 x 512, dim=2', 512, 512, 2)
  call transform('fft of 256 x 256', 256, 256, 0)
  call transform('fft of 1024 x 1024', 1024, 1024, 0)
  call transform('fft of 600 x 720', 600, 720, 0)
  call real_transform('rfft of 1024 x 1024', 1024, 1024)
  call solves(2048)
  call factors(32, 32)
contains
  subroutine transform(name, n, m, dim)
    character(*) :: name
    integer :: n, m, dim
    complex(8), allocatable :: x(:,:), y(:,:)
    type(c_ptr) :: plan
    allocate(x(n,m), y(n,m))
#ifdef PEERS
    if (dim == 0) plan = fftw_plan_dft_2d(m, n, x, y, FFTW_FORWARD, FFTW_MEASURE)
    if (dim == 1) plan = fftw_plan_many_dft(1, [n], m, x, [n], 1, n, y, [n], 1, n, FFTW_FORWARD, FFTW_MEASURE)
    if (dim == 2) plan = fftw_plan_many_dft(1, [m], n, x, [m], n, 1, y, [m], n, 1, FFTW_FORWARD, FFTW_MEASURE)
#endif
    x = cmplx(noise(n, m), noise(n, m), 8)
    do while (timing(name))
#ifdef PEERS
      call fftw_execute_dft(plan, x, y)
#else
      if (dim == 0) then
        !$omp target teams workdistribute
        y = fft(x)
        !$omp end target teams workdistribute
      else if (dim == 1) then
        !$omp target teams workdistribute
        y = fft(x, dim=1)
        !$omp end target teams workdistribute
      else
        !$omp target teams workdistribute
        y = fft(x, dim=2)
        !$omp end target teams workdistribute
      end if
#endif
    end do
  end subroutine

  subroutine real_transform(name, n, m)
    character(*) :: name
    integer :: n, m
    real(8), allocatable :: x(:,:)
    complex(8), allocatable :: y(:,:)
    type(c_ptr) :: plan
    allocate(x(n,m), y(n/2 + 1,m))
#ifdef PEERS
    plan = fftw_plan_dft_r2c_2d(m, n, x, y, FFTW_MEASURE)
#endif
    x = noise(n, m)
    do while (timing(name))
#ifdef PEERS
      call fftw_execute_dft_r2c(plan, x, y)
#else
      !$omp target teams workdistribute
      y = rfft(x)
      !$omp end target teams workdistribute
#endif
    end do
  end subroutine

  ! LAPACK works in place, so it is timed with the copy that keeps its argument.
  subroutine solves(n)
    integer :: n, i, info
    real(8), allocatable :: a(:,:), l(:,:), b(:,:), x(:,:)
    a = noise(n, n); b = noise(n, n); l = a; x = b
    forall (i = 1:n) a(i,i) = n
    do while (timing('cholesky, n=2048'))
#ifdef PEERS
      call dlacpy('L', n, n, a, n, l, n)
      call dpotrf('L', n, l, n, info)
#else
      !$omp target teams workdistribute
      l = cholesky(a)
      !$omp end target teams workdistribute
#endif
    end do
    do while (timing('solve_triangular, n=2048'))
#ifdef PEERS
      x = b
      call dtrsm('L', 'L', 'N', 'N', n, n, 1d0, a, n, x, n)
#else
      !$omp target teams workdistribute
      x = solve_triangular(a, b, lower=.true.)
      !$omp end target teams workdistribute
#endif
    end do
    do while (timing('solve_triangular, upper'))
#ifdef PEERS
      x = b
      call dtrsm('L', 'U', 'N', 'N', n, n, 1d0, a, n, x, n)
#else
      !$omp target teams workdistribute
      x = solve_triangular(a, b, lower=.false.)
      !$omp end target teams workdistribute
#endif
    end do
    do while (timing('solve_triangular, one vector'))
#ifdef PEERS
      x(:,1) = b(:,1)
      call dtrsv('L', 'N', 'N', n, a, n, x, 1)
#else
      !$omp target teams workdistribute
      x(:,1) = solve_triangular(a, b(:,1), lower=.true.)
      !$omp end target teams workdistribute
#endif
    end do
  end subroutine

  ! The peer multiplies by four dense matrices that are already built. Their values do not change its time.
  subroutine factors(k, m)
    integer :: k, m, n, i
    complex(8), allocatable :: x(:), y(:), dense(:,:,:)
    n = k*m; x = [noise(n, 1)]; y = x
#ifdef PEERS
    dense = reshape(noise(n, 4*n), [n,n,4])
#endif
    do while (timing('four factors of 1024 points'))
#ifdef PEERS
      do i = 1, 4
        call zgemv('N', n, n, (1d0, 0d0), dense(:,:,i), n, x, 1, (0d0, 0d0), y, 1)
      end do
#else
      !$omp target teams workdistribute
      y = matmul(kron(dft_matrix(k), eye(m)), matmul(twiddle(n, m), &
          matmul(kron(eye(k), dft_matrix(m)), matmul(stride_permutation(n, k), x))))
      !$omp end target teams workdistribute
#endif
    end do
  end subroutine

  function noise(n, m) result(x)
    integer :: n, m
    real(8), allocatable :: x(:,:)
    allocate(x(n,m))
    call random_number(x)
  end function

  ! True for half a second and at least six calls. Then it prints the best.
  logical function timing(name)
    character(*) :: name
    integer(8) :: count, rate
    logical, save :: is_running = .false.
    real(8) :: now
    call system_clock(count, rate); now = real(count, 8)/rate
    if (.not. is_running) then
      best = huge(best); began = now; calls = 0
    else
      best = min(best, now - started); calls = calls + 1
    end if
    is_running = calls < 6 .or. now - began < 0.5; timing = is_running; started = now
    if (.not. timing) print '(a, ":", es12.4)', name, best
  end function
end program
