! The nonlinear half of a split step, and its overlap with a mode: complex functions and products.
program kerr_phase
  use clock
  implicit none
  integer, parameter :: n = 1500007
  complex(8), allocatable :: psi(:), mode(:)
  complex(8) :: overlap
  integer :: i
  allocate(psi(n), mode(n))
  do concurrent (i=1:n)
    psi(i) = cmplx(noise(i), noise(-i), 8); mode(i) = cmplx(noise(i + n), 0.5d0, 8)
  end do
  !$omp target data map(tofrom: psi) map(to: mode)
  do while (running(12))
    call step(n, psi, mode, overlap)
  end do
  !$omp end target data
  call stop_clock()
  call report(abs(overlap))
contains
  subroutine step(n, psi, mode, overlap)
    integer :: n, i
    complex(8) :: psi(n), mode(n), overlap
    real(8) :: angle(512), c(512), s(512)
    integer :: first, m
#ifdef BY_HAND
    overlap = 0
    !$omp parallel do reduction(+: overlap) private(angle, c, s, m)
    do first = 0, n-1, 512
      m = min(512, n - first)
      angle(:m) = 0.1d0*(real(psi(first+1:first+m))**2 + aimag(psi(first+1:first+m))**2)
      c(:m) = cos(angle(:m)); s(:m) = sin(angle(:m))
      do i = 1, m
        psi(first+i) = psi(first+i)*cmplx(c(i), s(i), 8)
        overlap = overlap + conjg(mode(first+i))*psi(first+i)
      end do
    end do
#else
    !$omp target teams workdistribute map(from: overlap)
    psi = psi*exp(cmplx(0, 0.1d0*(real(psi)**2 + aimag(psi)**2), 8))
    overlap = dot_product(mode, psi)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
