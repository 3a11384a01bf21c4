! examples/vortices.f90 in array notation around threaded FFTW.
program vortices
  use, intrinsic :: iso_c_binding
  use omp_lib, only: omp_get_max_threads
  implicit none
  include 'fftw3.f03'
  integer, parameter :: n = 512, half = n/2 + 1, steps = 200
  real(8), parameter :: pi = acos(-1d0), dt = 5d-4, viscosity = 1d-3
  complex(8), allocatable :: w(:,:), now(:,:), before(:,:), dx(:,:), dy(:,:)
  real(8), allocatable :: inverse(:,:), decay(:,:), kept(:,:), a(:,:), b(:,:), c(:,:), d(:,:)
  type(c_ptr) :: forward, backward
  integer(8) :: start, finish, rate
  integer :: i, j, step

  allocate(w(half,n), now(half,n), before(half,n), source=(0d0, 0d0))
  allocate(a(n,n), b(n,n), c(n,n), d(n,n))
  if (fftw_init_threads() == 0) error stop
  call fftw_plan_with_nthreads(omp_get_max_threads())
  forward = fftw_plan_dft_r2c_2d(n, n, a, now, FFTW_MEASURE)
  backward = fftw_plan_dft_c2r_2d(n, n, now, a, FFTW_MEASURE)
  dx = spread([(cmplx(0, i, 8), i=0,n/2)], 2, n)
  dy = spread([(cmplx(0, modulo(j + n/2, n) - n/2, 8), j=0,n-1)], 1, half)
  inverse = 1/max(aimag(dx)**2 + aimag(dy)**2, 1d0)
  decay = exp(-viscosity*dt*(aimag(dx)**2 + aimag(dy)**2))
  ! With the scale of the two inverse transforms in each product.
  kept = merge(1, 0, max(abs(aimag(dx)), abs(aimag(dy))) < n/3)/real(n, 8)**4
  forall (i = 1:n, j = 1:n) a(i,j) = blob(i, j, 0.4d0) + blob(i, j, 0.6d0)
  call fftw_execute_dft_r2c(forward, a, w)

  do step = 1, steps
    if (step == 11) call system_clock(start, rate)
    now = dx*inverse*w; call fftw_execute_dft_c2r(backward, now, a)
    now = dy*w; call fftw_execute_dft_c2r(backward, now, b)
    now = dy*inverse*w; call fftw_execute_dft_c2r(backward, now, c)
    now = dx*w; call fftw_execute_dft_c2r(backward, now, d)
    a = a*b - c*d; call fftw_execute_dft_r2c(forward, a, now)
    now = kept*now
    w = decay*(w + dt*(1.5d0*now - 0.5d0*before))
    before = decay*now
  end do
  call system_clock(finish)
  call fftw_execute_dft_c2r(backward, w, a)
  print '(2es16.8)', sum(a**2)/real(n, 8)**6, real(finish - start, 8)/rate/(steps - 10)
contains
  pure real(8) function blob(i, j, centre)
    integer, intent(in) :: i, j
    real(8), intent(in) :: centre
    blob = 10*exp(-(4*pi)**2*((real(i, 8)/n - centre)**2 + (real(j, 8)/n - 0.5d0)**2))
  end function
end program
