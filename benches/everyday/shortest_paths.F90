! Floyd and Warshall's method, one pivot for each call.
! flags: -fopenmp
program shortest_paths
  implicit none
  integer, parameter :: n = 400
  integer :: d(n, n), i, j, k
  do concurrent (j=1:n, i=1:n)
    d(i, j) = merge(0, 1 + mod(i*31 + j*j*17, 1009), i == j)
  end do
  do k = 1, n
    !$omp target teams workdistribute
    d = min(d, spread(d(:, k), 2, n) + spread(d(k, :), 1, n))
    !$omp end target teams workdistribute
  end do
  print '(es24.15e3)', real(sum(d), 8)
end program
