! Anti-diagonals of an edit distance, whose length changes at every step.
! flags: --fxla-auto
program sequence_alignment
  implicit none
  integer, parameter :: n = 24000
  integer :: a(n), b(n), older(0:n), old(0:n), now(0:n), d, low, high, i
  a = [(mod(i*7, 4) + mod(i/5, 3), i=1, n)]
  b = [(mod(i*3, 5), i=1, n)]
  older = 0; old = 0; now = 0
  do d = 2, 2*n
    low = max(1, d - n); high = min(n, d - 1)
    now(low:high) = max(older(low-1:high-1) + merge(2, -1, a(low:high) == b(d-low:d-high:-1)), &
                        old(low-1:high-1) - 1, old(low:high) - 1)
    older(low-1:high) = old(low-1:high)
    old(low:high) = now(low:high)
  end do
  print '(es24.15e3)', real(now(n), 8)
end program
