! Pressure and entropy of a Redlich-Kwong gas: double-precision roots, logarithms and powers.
program real_gas
  use clock
  implicit none
  integer, parameter :: n = 2000003
  real(8), allocatable :: t(:), v(:), p(:), s(:)
  integer :: i
  allocate(t(n), v(n), p(n), s(n))
  do concurrent (i=1:n)
    t(i) = 250 + 200*noise(i); v(i) = 0.1d0 + noise(-i); p(i) = 0; s(i) = 0
  end do
  !$omp target data map(to: t, v) map(tofrom: p, s)
  do while (running(12))
    call step(n, t, v, p, s)
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(p + s))
contains
  subroutine step(n, t, v, p, s)
    integer :: n, i
    real(8) :: t(n), v(n), p(n), s(n)
    real(8), parameter :: r = 8.314d0, a = 1.55d0, b = 0.0268d0
#ifdef BY_HAND
    !$omp parallel do simd
    do i = 1, n
      p(i) = r*t(i)/(v(i) - b) - a/(sqrt(t(i))*v(i)*(v(i) + b))
      s(i) = r*log((v(i) - b)*t(i)**2.47d0) - a/(2*b*t(i)**1.5d0)*log(1 + b/v(i))
    end do
#else
    !$omp target teams workdistribute
    p = r*t/(v - b) - a/(sqrt(t)*v*(v + b))
    s = r*log((v - b)*t**2.47d0) - a/(2*b*t**1.5d0)*log(1 + b/v)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
