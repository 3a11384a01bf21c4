! The strongest line of each spectrum: a location along the fast dimension.
program spectral_peaks
  use clock
  implicit none
  integer, parameter :: n = 2003, m = 3001
  real(8), allocatable :: power(:,:), gain(:), height(:)
  integer, allocatable :: line(:)
  integer :: i, j
  allocate(power(n,m), gain(n), height(m), line(m))
  do concurrent (j=1:m, i=1:n)
    power(i,j) = noise(i + n*j)
  end do
  gain = 1 + noise([(-i, i=1,n)])/100
  !$omp target data map(to: power, gain) map(from: line, height)
  do while (running(20))
    call step(n, m, power, gain, line, height)
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(line) + sum(height))
contains
  subroutine step(n, m, power, gain, line, height)
    integer :: n, m, line(m), i, j
    real(8) :: power(n,m), gain(n), height(m), top
#ifdef BY_HAND
    !$omp parallel do private(top)
    do j = 1, m
      top = 0
      do i = 1, n
        top = max(top, power(i,j)*gain(i))
      end do
      do i = 1, n
        if (power(i,j)*gain(i) == top) exit
      end do
      line(j) = i; height(j) = top
    end do
#else
    !$omp target teams workdistribute
    line = maxloc(power*spread(gain, 2, m), dim=1)
    height = maxval(power*spread(gain, 2, m), dim=1)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
