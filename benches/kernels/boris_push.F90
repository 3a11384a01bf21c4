! Charged particles turn in a magnetic field, and bounce off a wall.
program boris_push
  use clock
  implicit none
  integer, parameter :: n = 3000000
  real(8), allocatable :: x(:), y(:), u(:), v(:), field(:)
  real(8) :: energy
  integer :: i
  allocate(x(n), y(n), u(n), v(n), field(n))
  do concurrent (i=1:n)
    x(i) = noise(i); y(i) = noise(i + n); u(i) = noise(i + 2*n) - 0.5d0; v(i) = noise(i + 3*n) - 0.5d0; field(i) = 0
  end do
  do while (running(20))
    call step(x, y, u, v, field, energy)
  end do
  call stop_clock()
  call report(energy)
contains
  subroutine step(x, y, u, v, field, energy)
    real(8) :: x(n), y(n), u(n), v(n), field(n), energy
    integer :: i
#ifdef BY_HAND
    energy = 0
    !$omp parallel do simd reduction(+: energy)
    do i = 1, n
      field(i) = 0.05d0/(1 + x(i)**2 + y(i)**2)
      u(i) = u(i) + field(i)*v(i)
      v(i) = v(i) - 2*field(i)/(1 + field(i)**2)*u(i)
      u(i) = u(i) + field(i)*v(i)
      x(i) = x(i) + 0.01d0*u(i)
      y(i) = y(i) + 0.01d0*v(i)
      if (x(i) < 0) then
        u(i) = -u(i); x(i) = -x(i)
      end if
      energy = energy + x(i)*(u(i)**2 + v(i)**2)
    end do
#else
    !$omp target teams workdistribute map(from: energy)
    field = 0.05d0/(1 + x**2 + y**2)
    u = u + field*v
    v = v - 2*field/(1 + field**2)*u
    u = u + field*v
    x = x + 0.01d0*u
    y = y + 0.01d0*v
    where (x < 0)
      u = -u
      x = -x
    end where
    energy = sum(x*(u**2 + v**2))
    !$omp end target teams workdistribute
#endif
  end subroutine
end program
