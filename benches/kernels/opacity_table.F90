! Linear interpolation in a table: gathers at computed places.
program opacity_table
  use clock
  implicit none
  integer, parameter :: n = 4000037, m = 5000
  real(8), allocatable :: t(:), kappa(:), table(:)
  integer :: i
  allocate(t(n), kappa(n), table(0:m))
  do concurrent (i=1:n)
    t(i) = noise(i); kappa(i) = 0
  end do
  table(:) = noise([(-i, i=0,m)])
  !$omp target data map(to: t, table) map(tofrom: kappa)
  do while (running(15))
    call step(n, m, t, table, kappa)
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(kappa))
contains
  subroutine step(n, m, t, table, kappa)
    integer :: n, m, i, k
    real(8) :: t(n), kappa(n), table(0:m)
#ifdef BY_HAND
    !$omp parallel do simd private(k)
    do i = 1, n
      k = int(t(i)*m)
      kappa(i) = table(k) + (t(i)*m - k)*(table(k + 1) - table(k))
    end do
#else
    !$omp target teams workdistribute
    kappa = table(int(t*m)) + (t*m - int(t*m))*(table(int(t*m) + 1) - table(int(t*m)))
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
