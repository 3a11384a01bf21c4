! A chain of different filters, each of which runs a few times.
! flags: --fxla-auto
program image_filters
  implicit none
  integer, parameter :: n = 1200
  real(8), allocatable :: a(:, :), b(:, :)
  integer :: i, j, pass
  allocate(a(n, n), b(n, n))
  do concurrent (j=1:n, i=1:n)
    a(i, j) = mod(i*j + i, 256)
  end do
  do pass = 1, 3
    call report(a)
    b = (eoshift(a, 1, dim=1) + a + eoshift(a, -1, dim=1))/3
    call report(b)
    a = transpose(b)
    call report(a)
    where (a > 200) a = 200 + sqrt(a - 200)
    call report(a)
    b = abs(a - cshift(a, 1, 2))
    call report(b)
    a = max(a, b) - spread(sum(a, 1)/n, 1, n)/8
    call report(a)
    a(::2, ::2) = a(2::2, 2::2)
    call report(a)
    a = 255*(a - minval(a))/(maxval(a) - minval(a))
  end do
  print '(es24.15e3)', sum(a)
contains
  subroutine report(image)
    real(8), intent(in) :: image(:, :)
    print '(es24.15e3)', image(600, 600)
  end subroutine
end program
