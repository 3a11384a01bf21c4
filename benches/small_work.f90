! Nothing here is worth offloading: three-vectors, short automatic arrays and scalar loops. Prints its seconds.
program small_work
  use iso_fortran_env, only: int64
  implicit none
  integer, parameter :: bodies = 40
  real(8) :: x(3,bodies), v(3,bodies), profile(64), energy
  integer(int64) :: start, finish, rate
  integer :: step, i
  x = reshape([(sin(1d0*i), i=1,3*bodies)], shape(x)); v = 0; profile = 1; energy = 0
  call system_clock(start, rate)
  do step = 1, 40000
    call kick(x, v)
    do i = 1, 20
      call smooth(profile(:40+mod(step + i, 24)), energy)
    end do
    x = x + 1d-4*v
  end do
  call system_clock(finish)
  print '(2es24.15)', real(finish - start, 8)/rate, sum(x) + energy
contains
  subroutine kick(x, v)
    real(8) :: x(3,bodies), v(3,bodies), d(3)
    integer :: i, j
    do i = 1, bodies
      do j = 1, i - 1
        d = x(:,j) - x(:,i)
        d = 1d-4*d/(sum(d*d) + 1)**1.5d0
        v(:,i) = v(:,i) + d; v(:,j) = v(:,j) - d
      end do
    end do
  end subroutine

  subroutine smooth(u, energy)
    real(8) :: u(:), energy, flux(size(u) - 1)
    flux = 0.1d0*(u(2:) - u(:size(u)-1))
    where (abs(flux) > 1) flux = 0
    u(2:size(u)-1) = u(2:size(u)-1) + flux(2:) - flux(:size(u)-2)
    energy = energy + 1d-6*dot_product(u, u)
  end subroutine
end program
