! Mean and variance of each station's valid readings: masked reductions across the slow dimension.
program station_statistics
  use clock
  implicit none
  integer, parameter :: n = 9001, m = 1201
  real, allocatable :: x(:,:), mean(:), variance(:)
  integer :: i, j
  allocate(x(n,m), mean(n), variance(n))
  do concurrent (j=1:m, i=1:n)
    x(i,j) = noise(i + n*j) - 0.1
  end do
  !$omp target data map(to: x) map(from: mean, variance)
  do while (running(20))
    call step(n, m, x, mean, variance)
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(real(mean + variance, 8)))
contains
  subroutine step(n, m, x, mean, variance)
    integer :: n, m, valid(n), j, first, last
    real :: x(n,m), mean(n), variance(n)
#ifdef BY_HAND
    !$omp parallel do private(last)
    do first = 1, n, 1024
      last = min(first + 1023, n)
      valid(first:last) = 0; mean(first:last) = 0; variance(first:last) = 0
      do j = 1, m
        valid(first:last) = valid(first:last) + merge(1, 0, x(first:last,j) > 0)
        mean(first:last) = mean(first:last) + max(x(first:last,j), 0.0)
      end do
      mean(first:last) = mean(first:last)/valid(first:last)
      do j = 1, m
        variance(first:last) = variance(first:last) + merge((x(first:last,j) - mean(first:last))**2, 0.0, x(first:last,j) > 0)
      end do
      variance(first:last) = variance(first:last)/valid(first:last)
    end do
#else
    !$omp target teams workdistribute
    valid = count(x > 0, dim=2)
    mean = sum(x, dim=2, mask=x > 0)/valid
    variance = sum((x - spread(mean, 2, m))**2, dim=2, mask=x > 0)/valid
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
