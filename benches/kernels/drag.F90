! Particles slowed by drag: a short first dimension, with a norm along it.
program drag
  use clock
  implicit none
  integer, parameter :: n = 1500007
  real(8), allocatable :: x(:,:), v(:,:)
  integer :: i, j
  allocate(x(3,n), v(3,n))
  do concurrent (j=1:n, i=1:3)
    x(i,j) = noise(i + 3*j); v(i,j) = noise(-i - 3*j)
  end do
  !$omp target data map(tofrom: x, v)
  do while (running(15))
    call step(n, x, v)
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(x))
contains
  subroutine step(n, x, v)
    integer :: n, j
    real(8) :: x(3,n), v(3,n)
#ifdef BY_HAND
    !$omp parallel do simd
    do j = 1, n
      v(:,j) = v(:,j)*(1 - 0.01d0*sqrt(v(1,j)**2 + v(2,j)**2 + v(3,j)**2))
      x(:,j) = x(:,j) + 0.01d0*v(:,j)
    end do
#else
    !$omp target teams workdistribute
    v = v*spread(1 - 0.01d0*sqrt(sum(v**2, dim=1)), 1, 3)
    x = x + 0.01d0*v
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
