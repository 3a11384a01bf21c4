! A complex phase on arrays of a middle size.
! flags: --fxla-auto
program wire_modes
  implicit none
  integer, parameter :: n = 8192
  complex(8) :: psi(n)
  real(8) :: v(n)
  integer :: i, step
  v = [(1d-3*mod(i, 50), i=1, n)]
  psi = cmplx(1, v, 8)
  do step = 1, 2500
    psi = psi*exp(cmplx(0, -v - 1d-3*abs(psi)**2, 8))
    psi = psi/sqrt(sum(abs(psi)**2)/n)
  end do
  print '(es24.15e3)', sum(abs(psi + 1))
end program
