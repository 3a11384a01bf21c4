! Statistics of a large table, each computed once.
! flags: --fxla-auto
program table_moments
  implicit none
  integer, parameter :: rows = 200000, columns = 30
  real(8), allocatable :: x(:, :), mean(:), deviation(:), correlation(:, :)
  integer :: i, j
  allocate(x(rows, columns))
  do concurrent (j=1:columns, i=1:rows)
    x(i, j) = mod(i*int(j, 8)*7919, 1013_8)
  end do
  mean = sum(x, 1)/rows
  print '(es24.15e3)', mean(1)
  x = x - spread(mean, 1, rows)
  print '(es24.15e3)', x(1, 1)
  deviation = sqrt(sum(x**2, 1)/rows)
  print '(es24.15e3)', deviation(1)
  x = x/spread(deviation, 1, rows)
  print '(es24.15e3)', maxval(x), real(count(x > 1), 8)
  correlation = matmul(transpose(x), x)/rows
  print '(es24.15e3)', sum(abs(correlation))
end program
