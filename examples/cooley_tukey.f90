! A Fourier transform of a million points, written as the four matrices of Cooley and Tukey's factorisation.
! Each would take 8 or 16 TiB; a region keeps their structure, and builds none.
program cooley_tukey
  use fxla
  implicit none
  integer, parameter :: k = 1024, m = 1024, n = k*m
  complex(8), allocatable :: x(:), y(:)
  integer :: i
  allocate(x(n), y(n))
  do i = 1, n
    x(i) = cmplx(sin(1d0*i), cos(3d0*i), 8)
  end do
  !$omp target teams workdistribute
  y = matmul(kron(dft_matrix(k), eye(m)), matmul(twiddle(n, m), &
      matmul(kron(eye(k), dft_matrix(m)), matmul(stride_permutation(n, k), x))))
  !$omp end target teams workdistribute
  print '(a, es9.2)', 'relative difference from fft:', maxval(abs(y - fft(x)))/maxval(abs(y))
end program
