! An ensemble is pulled towards its mean, on a grid that fits in cache.
program ensemble_spread
  use clock
  implicit none
  integer, parameter :: n = 4000, members = 40
  real(8), allocatable :: x(:,:), mean(:), spread2(:)
  integer :: i, e
  allocate(x(n,members), mean(n), spread2(n))
  do concurrent (e=1:members, i=1:n)
    x(i,e) = noise(i + n*e)
  end do
  do while (running(5000))
    call step(x, mean, spread2)
  end do
  call stop_clock()
  call report(sum(spread2))
contains
  subroutine step(x, mean, spread2)
    real(8) :: x(n,members), mean(n), spread2(n)
    integer :: first, last, e
#ifdef BY_HAND
    !$omp parallel do private(last)
    do first = 1, n, 500
      last = first + 499
      mean(first:last) = 0; spread2(first:last) = 0
      do e = 1, members
        mean(first:last) = mean(first:last) + x(first:last,e)
      end do
      mean(first:last) = mean(first:last)/members
      do e = 1, members
        x(first:last,e) = mean(first:last) + 0.9999d0*(x(first:last,e) - mean(first:last))
        spread2(first:last) = spread2(first:last) + (x(first:last,e) - mean(first:last))**2
      end do
    end do
#else
    !$omp target teams workdistribute
    mean = sum(x, 2)/members
    x = spread(mean, 2, members) + 0.9999d0*(x - spread(mean, 2, members))
    spread2 = sum((x - spread(mean, 2, members))**2, 2)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
