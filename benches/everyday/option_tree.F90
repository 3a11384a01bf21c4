! A binomial tree for an American option, which shrinks by one node at each level.
! flags: -fopenmp
program option_tree
  implicit none
  integer, parameter :: n = 30000
  real(8) :: worth(0:n), price(0:n)
  integer :: level, i
  price = [(100*exp(2d-3*(i - n/2)), i=0, n)]
  worth = max(105 - price, 0d0) + 1d-3
  do level = n - 1, 0, -1
    !$omp target teams workdistribute
    price(:level) = price(:level)*1.001d0
    worth(:level) = max(0.5d0*(worth(:level) + worth(1:level+1)), 105 - price(:level))
    !$omp end target teams workdistribute
  end do
  print '(es24.15e3)', worth(0)
end program
