! What a daemon adds: a launch, one whose result is read back, copies each way, and a product of resident matrices.
program remote
  use clock, only: now
  implicit none
  integer, parameter :: n = 2048, large = 2**27, launches = 3000
  real(8), allocatable :: a(:,:), b(:,:), c(:,:), bulk(:)
  real(8) :: small(16), best(5), start, total
  integer :: round, i
  allocate(a(n,n), b(n,n), c(n,n), bulk(large))
  a = 1; b = 2; c = 0; bulk = 3; small = 0; best = huge(start)
  !$omp target data map(a, b, c, small)
  do round = 1, 5
    start = now()
    do i = 1, launches
      !$omp target teams workdistribute
      small = small + 1
      !$omp end target teams workdistribute
    end do
    call lap(1)
    do i = 1, launches
      !$omp target teams workdistribute map(from: total)
      total = sum(small)
      !$omp end target teams workdistribute
    end do
    call lap(5)
    !$omp target enter data map(to: bulk)
    call lap(2)
    !$omp target exit data map(from: bulk)
    call lap(3)
    do i = 1, 4
      !$omp target teams workdistribute
      c = matmul(a, b)
      !$omp end target teams workdistribute
    end do
    !$omp target update from(c(1:1,1:1))
    call lap(4)
  end do
  !$omp end target data
  if (c(n,n) /= 2*n .or. total /= 80*launches .or. bulk(large) /= 3) error stop 'wrong result'
  print '(*(es12.4))', best(1:5:4)/launches*1e6, 8d-9*large/best(2:3), best(4)/4*1e3
contains
  subroutine lap(which)
    integer :: which
    best(which) = min(best(which), now() - start); start = now()
  end subroutine
end program
