! Many steps of a five-point stencil between two arrays, with nothing in between.
program relax_steps
  use clock
  implicit none
  integer, parameter :: n = 3000
  real(8), allocatable :: u(:,:), v(:,:)
  integer :: i, j, pair
  allocate(u(n,n), v(n,n))
  do concurrent (j=1:n, i=1:n)
    u(i,j) = noise(i + n*j); v(i,j) = u(i,j)
  end do
  !$omp target data map(tofrom: u, v)
  do while (running(4))
    do pair = 1, 50
      call step(n, u, v)
      call step(n, v, u)
    end do
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(u(::7,::5)**2))
contains
  subroutine step(n, u, v)
    integer :: n, i, j
    real(8) :: u(n,n), v(n,n)
#ifdef BY_HAND
    !$omp parallel do
    do j = 2, n-1
      do i = 2, n-1
        v(i,j) = 0.25d0*(u(i-1,j) + u(i+1,j) + u(i,j-1) + u(i,j+1))
      end do
    end do
#else
    !$omp target teams workdistribute
    v(2:n-1,2:n-1) = 0.25d0*(u(1:n-2,2:n-1) + u(3:n,2:n-1) + u(2:n-1,1:n-2) + u(2:n-1,3:n))
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
