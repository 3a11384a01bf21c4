! Rows of a matrix, so that every access has a long stride.
! flags: -fopenmp
program seismic_stack
  implicit none
  integer, parameter :: traces = 512, samples = 20000
  real(8), allocatable :: shot(:, :), stack(:)
  integer :: i, k, pass
  allocate(shot(traces, samples), stack(samples))
  do concurrent (k=1:samples, i=1:traces)
    shot(i, k) = mod(i + 3*k, 17) - 8
  end do
  stack = 0
  do pass = 1, 4
    do i = 1, traces
      !$omp target teams workdistribute
      stack(:samples-i) = stack(:samples-i) + shot(i, 1+i:)/pass
      !$omp end target teams workdistribute
    end do
  end do
  print '(es24.15e3)', sum(stack**2)
end program
