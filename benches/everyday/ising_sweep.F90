! A checkerboard update of one-byte spins, with strides of two.
! flags: -fopenmp
program ising_sweep
  implicit none
  integer, parameter :: n = 1024
  integer(1) :: spin(0:n+1, 0:n+1)
  integer :: i, j, sweep, c
  do concurrent (j=0:n+1, i=0:n+1)
    spin(i, j) = int(1 - 2*mod((i*i + 3*j*i + j)/7, 2), 1)
  end do
  do sweep = 1, 600
    c = mod(sweep, 2)
    !$omp target teams distribute parallel do private(i)
    do j = 1, n
      do i = 1 + mod(j + c, 2), n, 2
        if (spin(i, j)*(spin(i-1, j) + spin(i+1, j) + spin(i, j-1) + spin(i, j+1)) <= 0) spin(i, j) = -spin(i, j)
      end do
    end do
  end do
  print '(es24.15e3)', real(sum(int(spin)), 8)
end program
