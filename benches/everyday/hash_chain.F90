! Integer division and bit operations, which vectorise badly.
! flags: --fxla-auto
program hash_chain
  implicit none
  integer, parameter :: n = 500000
  integer(8), allocatable :: h(:), m(:)
  integer :: i, round
  h = [(int(i, 8), i=1, n)]
  m = 1000003 + 2*h
  do round = 1, 200
    h = mod(ieor(h*40503, ishft(h, -3)) + round, m) + popcnt(h)
  end do
  print '(es24.15e3)', real(sum(h), 8)
end program
