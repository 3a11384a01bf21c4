! Products of small matrices, one filter after another.
! flags: --fxla-auto
program kalman_bank
  implicit none
  integer, parameter :: m = 9, n = 3000
  real(8) :: p(m, m, n), f(m, m), q(m, m)
  integer :: i, j, k, step
  f = reshape([((merge(0.9d0, 0.01d0/(i + j), i == j), i=1, m), j=1, m)], [m, m])
  q = 1d-2; p = 1
  do step = 1, 100
    do k = 1, n
      p(:, :, k) = matmul(f, matmul(p(:, :, k), transpose(f))) + q/k
    end do
  end do
  print '(es24.15e3)', sum(p)
end program
