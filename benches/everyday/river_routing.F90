! Sums over the reaches upstream, of which most cells have one or two.
! flags: -fopenmp
program river_routing
  implicit none
  integer, parameter :: n = 300000
  integer :: upstream(n), i, k, hour
  real(8) :: flow(n), next(n), total
  do i = 1, n
    upstream(i) = min(i - 1, merge(200, mod(i, 3), mod(i, 5000) == 0)); flow(i) = 1
  end do
  do hour = 1, 400
    !$omp target teams distribute parallel do private(total)
    do i = 1, n
      total = 0
      do k = 1, upstream(i)
        total = total + flow(i - k)/(k + 1)
      end do
      next(i) = 0.1d0 + 0.1d0*total
    end do
    flow = next
  end do
  print '(es24.15e3)', sum(flow)
end program
