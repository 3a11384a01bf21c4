! Two vortices merge in a periodic box: a pseudo-spectral solver whose time loop never leaves the device.
! Prints the enstrophy, and the seconds that a step takes.
program vortices
  use fxla, only: rfft, irfft
  implicit none
  integer, parameter :: n = 512, half = n/2 + 1, steps = 200
  real(8), parameter :: pi = acos(-1d0), dt = 5d-4, viscosity = 1d-3
  complex(8), allocatable :: w(:,:), now(:,:), before(:,:), dx(:,:), dy(:,:)
  real(8), allocatable :: inverse(:,:), decay(:,:), kept(:,:)
  integer(8) :: start, finish, rate
  integer :: i, j, step

  dx = spread([(cmplx(0, i, 8), i=0,n/2)], 2, n)
  dy = spread([(cmplx(0, modulo(j + n/2, n) - n/2, 8), j=0,n-1)], 1, half)
  inverse = 1/max(dx%im**2 + dy%im**2, 1d0)
  decay = exp(-viscosity*dt*(dx%im**2 + dy%im**2))
  kept = merge(1, 0, max(abs(dx%im), abs(dy%im)) < n/3)
  w = rfft(reshape([((blob(i, j, 0.4d0) + blob(i, j, 0.6d0), i=1,n), j=1,n)], [n,n]))
  allocate(now(half,n), before(half,n), source=(0d0, 0d0))

  !$omp target data map(w) map(to: before, dx, dy, inverse, decay, kept) map(alloc: now)
  do step = 1, steps
    if (step == 11) call system_clock(start, rate)
    !$omp target teams workdistribute
    now = kept*rfft(irfft(dx*inverse*w, n)*irfft(dy*w, n) - irfft(dy*inverse*w, n)*irfft(dx*w, n))
    w = decay*(w + dt*(1.5d0*now - 0.5d0*before))
    before = decay*now
    !$omp end target teams workdistribute
  end do
  !$omp end target data
  call system_clock(finish)
  print '(2es16.8)', sum(irfft(w, n)**2)/n**2, real(finish - start, 8)/rate/(steps - 10)
contains
  pure real(8) function blob(i, j, centre)
    integer, intent(in) :: i, j
    real(8), intent(in) :: centre
    blob = 10*exp(-(4*pi)**2*((real(i, 8)/n - centre)**2 + (real(j, 8)/n - 0.5d0)**2))
  end function
end program
