! Iterations that end after very different numbers of trips.
! flags: -fopenmp
program escape_times
  implicit none
  integer, parameter :: n = 900
  integer :: trips(n, n), i, j, k
  complex(8) :: c, z
  !$omp target teams distribute parallel do collapse(2) private(c, z, k)
  do j = 1, n
    do i = 1, n
      c = cmplx(-2 + i/256d0, -1.75d0 + j/256d0, 8)
      z = 0
      do k = 1, 1000
        z = z*z + c
        if (z%re**2 + z%im**2 > 4) exit
      end do
      trips(i, j) = k
    end do
  end do
  print '(es24.15e3)', real(count(trips > 1000)/100, 8)
end program
