! The curl of a three-dimensional flow, and its enstrophy on each level.
program vorticity
  use clock
  implicit none
  integer, parameter :: n = 160
  real(8), allocatable :: u(:,:,:), v(:,:,:), w(:,:,:), size2(:,:,:), profile(:)
  integer :: i, j, k
  allocate(u(n,n,n), v(n,n,n), w(n,n,n), size2(n-1,n-1,n-1), profile(n-1))
  do concurrent (k=1:n, j=1:n, i=1:n)
    u(i,j,k) = noise(i + n*(j + n*k)); v(i,j,k) = noise(j + n*(k + n*i)); w(i,j,k) = noise(k + n*(i + n*j))
  end do
  size2 = 0
  do while (running(16))
    call step(u, v, w, size2, profile)
  end do
  call stop_clock()
  call report(sum(profile))
contains
  subroutine step(u, v, w, size2, profile)
    real(8) :: u(n,n,n), v(n,n,n), w(n,n,n), size2(n-1,n-1,n-1), profile(n-1), total
    integer :: i, j, k
#ifdef BY_HAND
    !$omp parallel do private(total)
    do k = 1, n-1
      total = 0
      do j = 1, n-1
        do i = 1, n-1
          size2(i,j,k) = (w(i,j+1,k) - w(i,j,k) - v(i,j,k+1) + v(i,j,k))**2 + (u(i,j,k+1) - u(i,j,k) - w(i+1,j,k) + w(i,j,k))**2 &
            + (v(i+1,j,k) - v(i,j,k) - u(i,j+1,k) + u(i,j,k))**2
          total = total + size2(i,j,k)
        end do
      end do
      profile(k) = total
    end do
#else
    !$omp target teams workdistribute
    size2 = (w(:n-1,2:,:n-1) - w(:n-1,:n-1,:n-1) - v(:n-1,:n-1,2:) + v(:n-1,:n-1,:n-1))**2 &
      + (u(:n-1,:n-1,2:) - u(:n-1,:n-1,:n-1) - w(2:,:n-1,:n-1) + w(:n-1,:n-1,:n-1))**2 &
      + (v(2:,:n-1,:n-1) - v(:n-1,:n-1,:n-1) - u(:n-1,2:,:n-1) + u(:n-1,:n-1,:n-1))**2
    profile = sum(sum(size2, 1), 1)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
