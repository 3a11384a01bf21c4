! A step of forty short masked loops.
! flags: --fxla-auto
program forty_loops
  implicit none
  integer, parameter :: n = 200000
  real(8), allocatable :: a(:), b(:)
  integer :: i, step
  allocate(a(n), b(n), source=1d0)
  do i = 1, n
    a(i) = mod(i*7919_8, 100003_8)
  end do
  do step = 1, 100
#define LOOP(k) do concurrent (i = 1:n); if (a(i) > 2000*(k)) b(i) = 0.5d0*b(i) + sqrt(a(i) + k); end do
#define FIVE(k) LOOP(k); call fence; LOOP(k+1); call fence; LOOP(k+2); call fence; LOOP(k+3); call fence; LOOP(k+4)
    FIVE(0); call fence
    FIVE(5); call fence
    FIVE(10); call fence
    FIVE(15); call fence
    FIVE(20); call fence
    FIVE(25); call fence
    FIVE(30); call fence
    FIVE(35); call fence
  end do
  print '(es24.15e3)', sum(b)
contains
  ! Keeps each loop a region of its own.
  subroutine fence
    if (b(1) < 0) print *, b(1)
  end subroutine
end program
