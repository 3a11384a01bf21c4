! Softmax of each column, and its entropy.
program softmax_rows
  use clock
  implicit none
  integer, parameter :: m = 500, n = 8000
  real, allocatable :: x(:,:), p(:,:), top(:), total(:), entropy(:)
  integer :: i, j
  allocate(x(m,n), p(m,n), top(n), total(n), entropy(n))
  do concurrent (j=1:n, i=1:m)
    x(i,j) = 8*real(noise(i + m*j)); p(i,j) = 0
  end do
  do while (running(20))
    call step(x, p, top, total, entropy)
  end do
  call stop_clock()
  call report(sum(real(entropy, 8)))
contains
  subroutine step(x, p, top, total, entropy)
    real :: x(m,n), p(m,n), top(n), total(n), entropy(n)
    integer :: j
#ifdef BY_HAND
    !$omp parallel do
    do j = 1, n
      top(j) = maxval(x(:,j))
      p(:,j) = exp(x(:,j) - top(j))
      total(j) = sum(p(:,j))
      p(:,j) = p(:,j)/total(j)
      entropy(j) = -sum(p(:,j)*log(p(:,j)))
    end do
#else
    !$omp target teams workdistribute
    top = maxval(x, 1)
    p = exp(x - spread(top, 1, m))
    total = sum(p, 1)
    p = p/spread(total, 1, m)
    entropy = -sum(p*log(p), 1)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
