! A multigrid level restricts its residual, and takes back a correction.
program full_weighting
  use clock
  implicit none
  integer, parameter :: m = 1200, n = 2*m + 1
  real(8), allocatable :: fine(:,:), coarse(:,:)
  integer :: i, j
  allocate(fine(n,n), coarse(m,m))
  do concurrent (j=1:n, i=1:n)
    fine(i,j) = noise(i + n*j)
  end do
  coarse = 0
  do while (running(20))
    call step(fine, coarse)
  end do
  call stop_clock()
  call report(sum(coarse(::7,::5)))
contains
  subroutine step(fine, coarse)
    real(8) :: fine(n,n), coarse(m,m)
    integer :: i, j
#ifdef BY_HAND
    !$omp parallel do
    do j = 1, m
      do i = 1, m
        coarse(i,j) = (4*fine(2*i,2*j) + fine(2*i-1,2*j) + fine(2*i+1,2*j) + fine(2*i,2*j-1) + fine(2*i,2*j+1))/8
      end do
      do i = 1, m
        fine(2*i,2*j) = fine(2*i,2*j) - 0.1d0*coarse(i,j)
      end do
    end do
#else
    !$omp target teams workdistribute
    coarse = (4*fine(2:n-1:2,2:n-1:2) + fine(1:n-2:2,2:n-1:2) + fine(3:n:2,2:n-1:2) + fine(2:n-1:2,1:n-2:2) + fine(2:n-1:2,3:n:2))/8
    fine(2:n-1:2,2:n-1:2) = fine(2:n-1:2,2:n-1:2) - 0.1d0*coarse
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
