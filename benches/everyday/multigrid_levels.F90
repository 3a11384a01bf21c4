! One smoother on grids of nine sizes.
! flags: -fopenmp
program multigrid_levels
  implicit none
  type grid
    real(8), allocatable :: u(:, :), f(:, :)
  end type
  type(grid) :: level(2:10)
  integer :: l, n, cycle
  do l = 2, 10
    n = 2**l + 1
    allocate(level(l)%u(n, n), level(l)%f(n, n), source=1d0/l)
  end do
  do cycle = 1, 60
    do l = 10, 2, -1
      call smooth(level(l)%u, level(l)%f)
      call smooth(level(l)%f, level(l)%u)
    end do
  end do
  print '(es24.15e3)', sum([(sum(level(l)%u), l=2, 10)])
contains
  subroutine smooth(u, f)
    real(8) :: u(:, :), f(:, :)
    integer :: i, j
    !$omp target teams distribute parallel do collapse(2)
    do j = 2, size(u, 2) - 1
      do i = 2, size(u, 1) - 1
        u(i, j) = 0.2d0*(f(i-1, j) + f(i+1, j) + f(i, j-1) + f(i, j+1)) + 0.1d0*u(i, j)
      end do
    end do
  end subroutine
end program
