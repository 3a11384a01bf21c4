! A dry atmosphere in finite volumes: module arrays, halos, split directions and three Runge-Kutta stages.
! flags: -fopenmp
module atmosphere
  implicit none
  integer, parameter :: dp = kind(1d0), halo = 2, fields = 4, mass = 1, across = 2, up = 3, heat = 4
  real(dp), parameter :: g = 9.8_dp, cp = 1004, gam = 1.4_dp, c0 = 27.5629410929726_dp
  integer :: nx, nz
  real(dp) :: dx, dz, dt
  real(dp), allocatable :: flux(:,:,:), rate(:,:,:), rest_mass(:), rest_heat(:), edge_mass(:), edge_heat(:), edge_pressure(:)
contains
  subroutine stage(start, forcing, next, span, sideways)
    real(dp), intent(inout) :: start(1-halo:nx+halo, 1-halo:nz+halo, fields), forcing(1-halo:nx+halo, 1-halo:nz+halo, fields)
    real(dp), intent(inout) :: next(1-halo:nx+halo, 1-halo:nz+halo, fields)
    real(dp), intent(in) :: span
    logical, intent(in) :: sideways
    integer :: i, k, f
    if (sideways) then
      call wrap(forcing)
      call rates_across(forcing, span)
    else
      call reflect(forcing)
      call rates_up(forcing, span)
    end if
    !$omp target teams distribute parallel do simd collapse(3)
    do f = 1, fields
      do k = 1, nz
        do i = 1, nx
          next(i,k,f) = start(i,k,f) + span*rate(i,k,f)
        end do
      end do
    end do
  end subroutine

  subroutine wrap(q)
    real(dp), intent(inout) :: q(1-halo:nx+halo, 1-halo:nz+halo, fields)
    integer :: k, f
    !$omp target teams distribute parallel do simd collapse(2)
    do f = 1, fields
      do k = 1, nz
        q(-1,k,f) = q(nx-1,k,f)
        q(0,k,f) = q(nx,k,f)
        q(nx+1,k,f) = q(1,k,f)
        q(nx+2,k,f) = q(2,k,f)
      end do
    end do
  end subroutine

  subroutine reflect(q)
    real(dp), intent(inout) :: q(1-halo:nx+halo, 1-halo:nz+halo, fields)
    integer :: i, f
    !$omp target teams distribute parallel do simd collapse(2)
    do f = 1, fields
      do i = 1 - halo, nx + halo
        if (f == up) then
          q(i,-1,f) = 0; q(i,0,f) = 0; q(i,nz+1,f) = 0; q(i,nz+2,f) = 0
        else
          q(i,-1,f) = q(i,1,f); q(i,0,f) = q(i,1,f); q(i,nz+1,f) = q(i,nz,f); q(i,nz+2,f) = q(i,nz,f)
        end if
      end do
    end do
  end subroutine

  subroutine rates_across(q, span)
    real(dp), intent(in) :: q(1-halo:nx+halo, 1-halo:nz+halo, fields), span
    real(dp) :: near(4), face(fields), third(fields), damping, r, u, w, t, p
    integer :: i, k, f, s
    damping = -0.05_dp*dx/(16*span)
    !$omp target teams distribute parallel do simd collapse(2) private(near, face, third, r, u, w, t, p)
    do k = 1, nz
      do i = 1, nx + 1
        do f = 1, fields
          do s = 1, 4
            near(s) = q(i-halo-1+s, k, f)
          end do
          face(f) = (7*(near(2) + near(3)) - near(1) - near(4))/12
          third(f) = near(4) - near(1) + 3*(near(2) - near(3))
        end do
        r = face(mass) + rest_mass(k)
        u = face(across)/r; w = face(up)/r; t = (face(heat) + rest_heat(k))/r
        p = c0*(r*t)**gam
        flux(i,k,mass) = r*u - damping*third(mass)
        flux(i,k,across) = r*u*u + p - damping*third(across)
        flux(i,k,up) = r*u*w - damping*third(up)
        flux(i,k,heat) = r*u*t - damping*third(heat)
      end do
    end do
    !$omp target teams distribute parallel do simd collapse(3)
    do f = 1, fields
      do k = 1, nz
        do i = 1, nx
          rate(i,k,f) = (flux(i,k,f) - flux(i+1,k,f))/dx
        end do
      end do
    end do
  end subroutine

  subroutine rates_up(q, span)
    real(dp), intent(in) :: q(1-halo:nx+halo, 1-halo:nz+halo, fields), span
    real(dp) :: near(4), face(fields), third(fields), damping, r, u, w, t, p
    integer :: i, k, f, s
    damping = -0.05_dp*dz/(16*span)
    !$omp target teams distribute parallel do simd collapse(2) private(near, face, third, r, u, w, t, p)
    do k = 1, nz + 1
      do i = 1, nx
        do f = 1, fields
          do s = 1, 4
            near(s) = q(i, k-halo-1+s, f)
          end do
          face(f) = (7*(near(2) + near(3)) - near(1) - near(4))/12
          third(f) = near(4) - near(1) + 3*(near(2) - near(3))
        end do
        r = face(mass) + edge_mass(k)
        u = face(across)/r; w = face(up)/r; t = (face(heat) + edge_heat(k))/r
        p = c0*(r*t)**gam - edge_pressure(k)
        if (k == 1 .or. k == nz + 1) then
          w = 0; third(mass) = 0
        end if
        flux(i,k,mass) = r*w - damping*third(mass)
        flux(i,k,across) = r*w*u - damping*third(across)
        flux(i,k,up) = r*w*w + p - damping*third(up)
        flux(i,k,heat) = r*w*t - damping*third(heat)
      end do
    end do
    !$omp target teams distribute parallel do simd collapse(3)
    do f = 1, fields
      do k = 1, nz
        do i = 1, nx
          rate(i,k,f) = (flux(i,k,f) - flux(i,k+1,f))/dz
          if (f == up) rate(i,k,f) = rate(i,k,f) - g*q(i,k,mass)
        end do
      end do
    end do
  end subroutine

  elemental real(dp) function mass_at(z)
    real(dp), intent(in) :: z
    mass_at = (1d5*(1 - g*z/(cp*300))**(cp/287)/c0)**(1/gam)/300
  end function
end module

program rising_thermal
  use atmosphere
  implicit none
  real(dp), allocatable :: q(:,:,:), work(:,:,:)
  real(dp) :: energy
  integer :: i, k, step, pass
  nx = 200; nz = 100; dx = 2d4/nx; dz = 1d4/nz; dt = dx/450*1.5_dp
  allocate(q(1-halo:nx+halo, 1-halo:nz+halo, fields), source=0d0)
  allocate(flux(nx+1, nz+1, fields), rate(nx, nz, fields))
  rest_mass = mass_at([((k - 0.5_dp)*dz, k=1, nz)]); rest_heat = 300*rest_mass
  edge_mass = mass_at([((k - 1)*dz, k=1, nz + 1)]); edge_heat = 300*edge_mass; edge_pressure = c0*edge_heat**gam
  forall (i=1:nx, k=1:nz) q(i,k,heat) = 3*rest_mass(k)*exp(-((i*dx - 1d4)**2 + (k*dz - 2d3)**2)/1d6)
  work = q
  !$omp target data map(tofrom: q) map(to: work, rest_mass, rest_heat, edge_mass, edge_heat, edge_pressure) map(alloc: flux, rate)
  do step = 1, 400
    do pass = step, step + 1
      call stage(q, q, work, dt/3, mod(pass, 2) == 0)
      call stage(q, work, work, dt/2, mod(pass, 2) == 0)
      call stage(q, work, q, dt, mod(pass, 2) == 0)
    end do
  end do
  energy = 0
  !$omp target teams distribute parallel do simd collapse(2) reduction(+: energy)
  do k = 1, nz
    do i = 1, nx
      energy = energy + q(i,k,heat)**2
    end do
  end do
  !$omp end target data
  print '(es16.7e3)', energy
end program
