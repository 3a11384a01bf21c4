! Planck's law for each spectral band, weighted by transmission and summed.
program band_fluxes
  use clock
  implicit none
  integer, parameter :: n = 60000, bands = 32
  real(8), allocatable :: t(:), depth(:,:), wave(:), flux(:)
  integer :: i, b
  allocate(t(n), depth(n,bands), wave(bands), flux(n))
  do concurrent (b=1:bands, i=1:n)
    depth(i,b) = 3*noise(i + n*b)
  end do
  t = 200 + 100*noise([(i, i=1,n)]); wave = [(60d0*b, b=1,bands)]
  do while (running(20))
    call step(t, depth, wave, flux)
  end do
  call stop_clock()
  call report(sum(flux))
contains
  subroutine step(t, depth, wave, flux)
    real(8) :: t(n), depth(n,bands), wave(bands), flux(n)
    integer :: i, b, first
#ifdef BY_HAND
    !$omp parallel do
    do first = 1, n, 500
      flux(first:first+499) = 0
      do b = 1, bands
        do i = first, first + 499
          flux(i) = flux(i) + wave(b)**3/(exp(1.44d0*wave(b)/t(i)) - 1)*exp(-depth(i,b))
        end do
      end do
    end do
#else
    !$omp target teams workdistribute
    flux = sum(spread(wave**3, 1, n)/(exp(1.44d0*spread(wave, 1, n)/spread(t, 2, bands)) - 1)*exp(-depth), 2)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
