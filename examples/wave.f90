! Waves on a drum, with no directive: the starting point of docs/porting.md.
program wave
  implicit none
  integer, parameter :: n = 2000, steps = 200
  real(8), allocatable :: u(:,:), v(:,:)
  integer :: i, j, step
  allocate(u(n,n), v(n,n), source=0d0)
  do concurrent (j = 2:n-1, i = 2:n-1)
    u(i,j) = exp(-((i - n/2)**2 + (j - n/3)**2)/4d3)
  end do
  do step = 1, steps
    call advance(u, v)
  end do
  print '(a, es14.7)', 'kinetic energy', sum(v**2)/2
contains
  subroutine advance(u, v)
    real(8), intent(inout) :: u(n,n), v(n,n)
    v(2:n-1,2:n-1) = v(2:n-1,2:n-1) + (u(1:n-2,2:n-1) + u(3:n,2:n-1) + u(2:n-1,1:n-2) + u(2:n-1,3:n) - 4*u(2:n-1,2:n-1))/4
    u = u + v
  end subroutine
end program
