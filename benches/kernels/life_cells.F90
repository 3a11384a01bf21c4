! Conway's game on integers, with a count of the living.
program life_cells
  use clock
  implicit none
  integer, parameter :: n = 3000
  integer, allocatable :: cell(:,:), near(:,:)
  integer :: i, j, living
  allocate(cell(0:n+1,0:n+1), near(n,n), source=0)
  do concurrent (j=1:n, i=1:n)
    cell(i,j) = merge(1, 0, noise(i + n*j) < 0.3d0)
  end do
  do while (running(20))
    call step(cell, near, living)
  end do
  call stop_clock()
  call report(real(living, 8))
contains
  subroutine step(cell, near, living)
    integer :: cell(0:n+1,0:n+1), near(n,n), living, i, j
#ifdef BY_HAND
    living = 0
    !$omp parallel
    !$omp do
    do j = 1, n
      near(:,j) = cell(0:n-1,j-1) + cell(1:n,j-1) + cell(2:,j-1) + cell(0:n-1,j) + cell(2:,j) + cell(0:n-1,j+1) + cell(1:n,j+1) + cell(2:,j+1)
    end do
    !$omp do reduction(+: living)
    do j = 1, n
      do i = 1, n
        cell(i,j) = merge(1, 0, ior(near(i,j), cell(i,j)) == 3)
        living = living + cell(i,j)
      end do
    end do
    !$omp end parallel
#else
    !$omp target teams workdistribute map(from: living)
    near = cell(0:n-1,0:n-1) + cell(1:n,0:n-1) + cell(2:,0:n-1) + cell(0:n-1,1:n) + cell(2:,1:n) + cell(0:n-1,2:) + cell(1:n,2:) + cell(2:,2:)
    cell(1:n,1:n) = merge(1, 0, ior(near, cell(1:n,1:n)) == 3)
    living = sum(cell(1:n,1:n))
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
