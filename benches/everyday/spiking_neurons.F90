! A few neurons fire in each step, and are reset.
! flags: --fxla-auto
program spiking_neurons
  implicit none
  integer, parameter :: n = 200000
  real(8), allocatable :: v(:), u(:), drive(:)
  logical, allocatable :: fired(:)
  integer :: i, step, spikes
  allocate(v(n), u(n), drive(n), fired(n))
  drive = [(1.05d0 + mod(i, 97)/64d0, i=1, n)]
  v = 0; u = 0; spikes = 0
  do step = 1, 1000
    v = v + (drive - v - u)/256
    fired = v > 1
    spikes = spikes + count(fired)
    where (fired)
      v = 0
      u = u + exp(-drive)/16
    end where
  end do
  print '(es24.15e3)', real(spikes, 8)
end program
