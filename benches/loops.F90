! axpy, a Jacobi sweep and a product: as array regions, or under LOOPS as target loops. Prints seconds for each.
program loops
  use clock, only: now
  implicit none
  integer, parameter :: n = 3000, m = 1200
  real(8), allocatable :: u(:,:), v(:,:), a(:,:), b(:,:), c(:,:)
  real(8) :: best(3), start, change
  integer :: round, i, j
  allocate(u(n,n), v(n,n), a(m,m), b(m,m), c(m,m), source=0d0)
  do j = 1, n
    u(:,j) = [(mod(i*j, 13), i=1,n)]
  end do
  a = u(:m,:m); b = u(2:m+1,:m); best = huge(start)
  !$omp target data map(u, v, a, b, c)
  do round = 1, 8
    start = now()
    call axpy(n, 0.5d0, u, v); call lap(1)
    call jacobi(n, u, v, change); call lap(2)
    call product(m, a, b, c); call lap(3)
  end do
  !$omp end target data
  print '(*(es24.15))', best, sum(v) + sum(c) + change
contains
  subroutine axpy(n, alpha, x, y)
    integer :: n, i, j
    real(8) :: alpha, x(n,n), y(n,n)
#ifdef LOOPS
    !$omp target teams distribute parallel do collapse(2)
    do j = 1, n
      do i = 1, n
        y(i,j) = alpha*x(i,j) + y(i,j)
      end do
    end do
#else
    !$omp target teams workdistribute
    y = alpha*x + y
    !$omp end target teams workdistribute
#endif
  end subroutine

  subroutine jacobi(n, u, v, change)
    integer :: n, i, j
    real(8) :: u(n,n), v(n,n), change
#ifdef LOOPS
    change = 0
    !$omp target teams distribute parallel do reduction(max: change)
    do j = 2, n-1
      do i = 2, n-1
        v(i,j) = 0.25d0*(u(i-1,j) + u(i+1,j) + u(i,j-1) + u(i,j+1))
        change = max(change, abs(v(i,j) - u(i,j)))
      end do
    end do
#else
    !$omp target teams workdistribute map(from: change)
    v(2:n-1,2:n-1) = 0.25d0*(u(1:n-2,2:n-1) + u(3:n,2:n-1) + u(2:n-1,1:n-2) + u(2:n-1,3:n))
    change = maxval(abs(v(2:n-1,2:n-1) - u(2:n-1,2:n-1)))
    !$omp end target teams workdistribute
#endif
  end subroutine

  subroutine product(m, a, b, c)
    integer :: m, i, j, k
    real(8) :: a(m,m), b(m,m), c(m,m)
#ifdef LOOPS
    !$omp target teams distribute parallel do collapse(2)
    do j = 1, m
      do i = 1, m
        c(i,j) = 0
        do k = 1, m
          c(i,j) = c(i,j) + a(i,k)*b(k,j)
        end do
      end do
    end do
#else
    !$omp target teams workdistribute
    c = matmul(a, b)
    !$omp end target teams workdistribute
#endif
  end subroutine

  subroutine lap(which)
    integer :: which
    best(which) = min(best(which), now() - start); start = now()
  end subroutine
end program
