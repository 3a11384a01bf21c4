! A search that nearly always ends within a few elements.
! flags: --fxla-auto
program first_breach
  implicit none
  integer, parameter :: n = 400000
  real(8), allocatable :: level(:)
  integer :: i, query, total
  allocate(level(n))
  do i = 1, n
    level(i) = mod(i*7919_8, 100003_8)
  end do
  total = 0
  do query = 1, 3000
    if (any(level > 90000 + query)) total = total + 1
    if (all(level < 50000 + query)) total = total + 2
  end do
  print '(es24.15e3)', real(total, 8)
end program
