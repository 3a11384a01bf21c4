! Many leapfrog steps of the wave equation in three dimensions. Each overwrites the older of two fields.
program wave3d_steps
  use clock
  implicit none
  integer, parameter :: n = 220
  real(8), allocatable :: p(:,:,:), q(:,:,:)
  integer :: i, j, k, pair
  allocate(p(n,n,n), q(n,n,n))
  do concurrent (k=1:n, j=1:n, i=1:n)
    p(i,j,k) = noise(i + n*(j + n*k)); q(i,j,k) = p(i,j,k)
  end do
  !$omp target data map(tofrom: p, q)
  do while (running(4))
    do pair = 1, 50
      call step(n, 0.2d0, p, q)
      call step(n, 0.2d0, q, p)
    end do
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(p(::7,::5,::3)**2))
contains
  subroutine step(n, c, p, q)
    integer :: n, i, j, k
    real(8) :: c, p(n,n,n), q(n,n,n)
#ifdef BY_HAND
    !$omp parallel do
    do k = 2, n-1
      do j = 2, n-1
        do i = 2, n-1
          q(i,j,k) = (2 - 6*c)*p(i,j,k) - q(i,j,k) &
              + c*(p(i-1,j,k) + p(i+1,j,k) + p(i,j-1,k) + p(i,j+1,k) + p(i,j,k-1) + p(i,j,k+1))
        end do
      end do
    end do
#else
    !$omp target teams workdistribute
    q(2:n-1,2:n-1,2:n-1) = (2 - 6*c)*p(2:n-1,2:n-1,2:n-1) - q(2:n-1,2:n-1,2:n-1) + c*( &
        p(1:n-2,2:n-1,2:n-1) + p(3:n,2:n-1,2:n-1) + p(2:n-1,1:n-2,2:n-1) + &
        p(2:n-1,3:n,2:n-1) + p(2:n-1,2:n-1,1:n-2) + p(2:n-1,2:n-1,3:n))
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
