! Half a step of Maxwell's equations: three curls on a staggered grid.
program yee
  use clock
  implicit none
  integer, parameter :: n = 151
  real, allocatable, dimension(:,:,:) :: ex, ey, ez, hx, hy, hz
  integer :: i, j, k
  allocate(ex(n,n,n))
  do concurrent (k=1:n, j=1:n, i=1:n)
    ex(i,j,k) = noise(i + n*(j + n*k))
  end do
  ey = ex**2; ez = 1 - ex; hx = ex; hy = ex; hz = ex
  !$omp target data map(to: ex, ey, ez) map(tofrom: hx, hy, hz)
  do while (running(20))
    call step(n, ex, ey, ez, hx, hy, hz)
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(real(hx(::3,:,:)**2 + hy(::3,:,:) + hz(::3,:,:), 8)))
contains
  subroutine step(n, ex, ey, ez, hx, hy, hz)
    integer :: n, i, j, k
    real, dimension(n,n,n) :: ex, ey, ez, hx, hy, hz
#ifdef BY_HAND
    !$omp parallel do
    do k = 1, n
      do j = 1, n
        if (j < n .and. k < n) hx(:,j,k) = hx(:,j,k) + 0.1*(ey(:,j,k+1) - ey(:,j,k) - ez(:,j+1,k) + ez(:,j,k))
        if (k < n) hy(:n-1,j,k) = hy(:n-1,j,k) + 0.1*(ez(2:,j,k) - ez(:n-1,j,k) - ex(:n-1,j,k+1) + ex(:n-1,j,k))
        if (j < n) hz(:n-1,j,k) = hz(:n-1,j,k) + 0.1*(ex(:n-1,j+1,k) - ex(:n-1,j,k) - ey(2:,j,k) + ey(:n-1,j,k))
      end do
    end do
#else
    !$omp target teams workdistribute
    hx(:,:n-1,:n-1) = hx(:,:n-1,:n-1) + 0.1*(ey(:,:n-1,2:) - ey(:,:n-1,:n-1) - ez(:,2:,:n-1) + ez(:,:n-1,:n-1))
    hy(:n-1,:,:n-1) = hy(:n-1,:,:n-1) + 0.1*(ez(2:,:,:n-1) - ez(:n-1,:,:n-1) - ex(:n-1,:,2:) + ex(:n-1,:,:n-1))
    hz(:n-1,:n-1,:) = hz(:n-1,:n-1,:) + 0.1*(ex(:n-1,2:,:) - ex(:n-1,:n-1,:) - ey(2:,:n-1,:) + ey(:n-1,:n-1,:))
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
