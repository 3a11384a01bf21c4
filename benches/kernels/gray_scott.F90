! Two reacting chemicals that diffuse on a periodic grid.
program gray_scott
  use clock
  implicit none
  integer, parameter :: n = 1800
  real(8), allocatable :: a(:,:), b(:,:), a2(:,:), b2(:,:)
  integer :: i, j
  allocate(a(n,n), b(n,n), a2(n,n), b2(n,n))
  do concurrent (j=1:n, i=1:n)
    a(i,j) = noise(i + n*j); b(i,j) = 0.3d0*noise(j + n*i); a2(i,j) = 0; b2(i,j) = 0
  end do
  do while (running(14))
    call step(a, b, a2, b2)
  end do
  call stop_clock()
  call report(sum(a(::7,::5) + b(::7,::5)))
contains
  subroutine step(a, b, a2, b2)
    real(8), dimension(n,n) :: a, b, a2, b2
    integer :: i, j, west, east, south, north
#ifdef BY_HAND
    !$omp parallel private(west, east, south, north)
    !$omp do
    do j = 1, n
      south = modulo(j - 2, n) + 1; north = modulo(j, n) + 1
      do i = 2, n-1
        a2(i,j) = a(i,j) + 0.16d0*(a(i-1,j) + a(i+1,j) + a(i,south) + a(i,north) - 4*a(i,j)) - a(i,j)*b(i,j)**2 + 0.04d0*(1 - a(i,j))
        b2(i,j) = b(i,j) + 0.08d0*(b(i-1,j) + b(i+1,j) + b(i,south) + b(i,north) - 4*b(i,j)) + a(i,j)*b(i,j)**2 - 0.1d0*b(i,j)
      end do
      do i = 1, n, n-1
        west = modulo(i - 2, n) + 1; east = modulo(i, n) + 1
        a2(i,j) = a(i,j) + 0.16d0*(a(west,j) + a(east,j) + a(i,south) + a(i,north) - 4*a(i,j)) - a(i,j)*b(i,j)**2 + 0.04d0*(1 - a(i,j))
        b2(i,j) = b(i,j) + 0.08d0*(b(west,j) + b(east,j) + b(i,south) + b(i,north) - 4*b(i,j)) + a(i,j)*b(i,j)**2 - 0.1d0*b(i,j)
      end do
    end do
    !$omp do
    do j = 1, n
      a(:,j) = a2(:,j); b(:,j) = b2(:,j)
    end do
    !$omp end parallel
#else
    !$omp target teams workdistribute
    a2 = a + 0.16d0*(cshift(a,-1,1) + cshift(a,1,1) + cshift(a,-1,2) + cshift(a,1,2) - 4*a) - a*b**2 + 0.04d0*(1 - a)
    b2 = b + 0.08d0*(cshift(b,-1,1) + cshift(b,1,1) + cshift(b,-1,2) + cshift(b,1,2) - 4*b) + a*b**2 - 0.1d0*b
    a = a2
    b = b2
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
