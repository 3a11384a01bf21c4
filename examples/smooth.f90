! The stencil that docs/architecture.md follows through every level.
subroutine smooth(u, v, c)
  real(8) :: u(:), v(:), c
  !$omp target teams workdistribute
  v(2:size(u)-1) = c*(u(:size(u)-2) + u(3:))
  !$omp end target teams workdistribute
end subroutine

program main
  interface
    subroutine smooth(u, v, c)
      real(8) :: u(:), v(:), c
    end subroutine
  end interface
  real(8), allocatable :: u(:), v(:)
  allocate(u(2**20 + 2), source=1d0)
  allocate(v(2**20 + 2), source=0d0)
  call smooth(u, v, 0.5d0)
  print *, sum(v)
end program
