! Projects one block of vectors out of another: tall, thin matrices.
program block_projection
  use clock
  implicit none
  integer, parameter :: n = 300007, m = 12
  real(8), allocatable :: q(:,:), w(:,:)
  real(8) :: h(m,m)
  integer :: i, j
  allocate(q(n,m), w(n,m))
  do concurrent (j=1:m, i=1:n)
    q(i,j) = (noise(i + n*j) - 0.5d0)/sqrt(1d0*n); w(i,j) = noise(-i - n*j)
  end do
  !$omp target data map(to: q) map(tofrom: w)
  do while (running(12))
    call step(n, m, q, w, h)
  end do
  !$omp end target data
  call stop_clock()
  call report(sum(w**2))
contains
  subroutine step(n, m, q, w, h)
    integer :: n, m
    real(8) :: q(n,m), w(n,m), h(m,m)
#ifdef BY_HAND
    call dgemm('T', 'N', m, m, n, 1d0, q, n, w, n, 0d0, h, m)
    call dgemm('N', 'N', n, m, m, -1d0, q, n, h, m, 1d0, w, n)
#else
    !$omp target teams workdistribute
    h = matmul(transpose(q), w)
    w = w - matmul(q, h)
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
