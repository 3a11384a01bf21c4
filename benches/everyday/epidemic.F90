! A compartment model on few regions, with very many steps.
! flags: --fxla-auto
program epidemic
  implicit none
  real(8) :: s(300), i(300), r(300), new(300)
  integer :: day
  s = 1; i = 1d-4; r = 0
  do day = 1, 400000
    new = 1d-3*s*(i + 0.1d0*cshift(i, 1))
    s = s - new
    r = r + 3d-4*i
    i = i + new - 3d-4*i
  end do
  print '(es24.15e3)', sum(r)
end program
