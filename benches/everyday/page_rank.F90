! A random gather from a table that does not fit the cache.
! flags: --fxla-auto
program page_rank
  implicit none
  integer, parameter :: n = 2000000
  integer, allocatable :: from(:, :)
  real(8), allocatable :: rank(:)
  integer :: i, step
  allocate(from(n, 2), rank(n))
  do i = 1, n
    from(i, :) = int(1 + mod([i*48271_8, i*69621_8 + 5], int(n, 8)))
    rank(i) = mod(i, 11)
  end do
  do step = 1, 20
    rank = 0.15d0 + 0.425d0*(rank(from(:, 1)) + rank(from(:, 2)))
  end do
  print '(es24.15e3)', sum(rank**2)
end program
