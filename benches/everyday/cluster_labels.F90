! The nearest of a few centres, along a short first dimension.
! flags: --fxla-auto
program cluster_labels
  implicit none
  integer, parameter :: k = 4, n = 400000
  real, allocatable :: distance(:, :), x(:)
  integer, allocatable :: label(:)
  real :: centre(k)
  integer :: i, pass, total
  allocate(distance(k, n))
  x = [(real(mod(i*37, 1024)), i=1, n)]
  total = 0
  do pass = 1, 100
    centre = [100, 300, 600, 900] + pass
    distance = abs(spread(x, 1, k) - spread(centre, 2, n))
    label = minloc(distance, 1)
    total = total + count(label == 2)
  end do
  print '(es24.15e3)', real(total, 8)
end program
