! Cars in an array of structures, one component at a time.
! flags: --fxla-auto
program traffic_cells
  implicit none
  type car
    real(8) :: x, v
    integer :: lane, id
    character(8) :: plate
  end type
  integer, parameter :: n = 100000
  type(car), allocatable :: road(:)
  integer :: i, step
  allocate(road(n))
  do i = 1, n
    road(i) = car(10*i, mod(i, 7), mod(i, 3), i, 'unknown')
  end do
  do step = 1, 1000
    road(:n-1)%v = max(0d0, min(road(:n-1)%v + 1, 5d0, road(2:)%x - road(:n-1)%x - 1))
    road%x = road%x + road%v
  end do
  print '(es24.15e3)', sum(road%x)
end program
