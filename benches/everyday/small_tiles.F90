! Many short target loops on the small tiles of a derived type: an equation of state, fluxes, halos and a time step.
! flags: -fopenmp
module tiles
  implicit none
  integer, parameter :: n = 40
  type tile
    real(8), allocatable :: density(:,:), pressure(:,:), flux(:,:)
  end type
  type(tile) :: mesh(8)
  real(8) :: weights(4) = [-1, 7, 7, -1]/12d0
contains
  subroutine advance(t, dt)
    type(tile) :: t
    real(8) :: dt, window(4), fastest
    integer :: i, j, s
    !$omp target teams distribute parallel do
    do j = 1, n
      t%density(-1:0,j) = t%density(n-1:n,j)
      t%density(n+1:n+2,j) = t%density(1:2,j)
    end do
    !$omp target teams distribute parallel do collapse(2) private(window)
    do j = 1, n
      do i = 1, n + 1
        do s = 1, 4
          window(s) = t%density(i+s-3,j)
        end do
        t%flux(i,j) = sum(weights*window) - 0.1d0*(window(3) - window(2))
      end do
    end do
    fastest = 0
    !$omp target teams distribute parallel do collapse(2) reduction(max: fastest)
    do j = 1, n
      do i = 1, n
        t%density(i,j) = t%density(i,j) - dt*(t%flux(i+1,j) - t%flux(i,j))
        t%pressure(i,j) = 0.4d0*t%density(i,j)**2
        fastest = max(fastest, t%pressure(i,j))
      end do
    end do
    dt = 0.1d0/sqrt(fastest)
  end subroutine
end module

program small_tiles
  use tiles
  implicit none
  real(8) :: dt = 0.01d0
  integer :: i, k, step
  do k = 1, size(mesh)
    allocate(mesh(k)%density(-1:n+2,n), mesh(k)%pressure(n,n), mesh(k)%flux(n+1,n))
    mesh(k)%density = reshape([(2 + mod(i*k, 7)/7d0, i=1, n*(n + 4))], [n + 4, n])
  end do
  do step = 1, 20000
    do k = 1, size(mesh)
      call advance(mesh(k), dt)
    end do
  end do
  print '(es24.15e3)', sum(mesh(1)%pressure) + dt
end program
