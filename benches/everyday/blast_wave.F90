! Staggered hydrodynamics on tiles of a derived type: many short loops, halo strips and a time step by reduction.
! flags: -fopenmp
module kernels
  implicit none
contains
  subroutine gas_law(i0, i1, j0, j1, density, energy, pressure, sound)
    integer :: i0, i1, j0, j1, i, j
    real(8), dimension(i0-2:i1+2, j0-2:j1+2) :: density, energy, pressure, sound
    real(8) :: volume
    !$omp target teams distribute parallel do simd collapse(2) private(volume)
    do j = j0, j1
      do i = i0, i1
        volume = 1/density(i,j)
        pressure(i,j) = 0.4d0*density(i,j)*energy(i,j)
        sound(i,j) = sqrt(volume*volume*(0.4d0*pressure(i,j)*density(i,j) + density(i,j)*pressure(i,j)))
      end do
    end do
  end subroutine

  subroutine mirror(i0, i1, j0, j1, depth, field)
    integer :: i0, i1, j0, j1, depth, i, j
    real(8) :: field(i0-2:i1+2, j0-2:j1+2)
    !$omp target teams distribute parallel do simd collapse(2)
    do i = i0 - depth, i1 + depth
      do j = 1, depth
        field(i,j0-j) = field(i,j0+j-1)
      end do
    end do
    !$omp target teams distribute parallel do simd collapse(2)
    do i = i0 - depth, i1 + depth
      do j = 1, depth
        field(i,j1+j) = field(i,j1+1-j)
      end do
    end do
    !$omp target teams distribute parallel do simd collapse(2)
    do j = j0 - depth, j1 + depth
      do i = 1, depth
        field(i0-i,j) = field(i0+i-1,j)
      end do
    end do
    !$omp target teams distribute parallel do simd collapse(2)
    do j = j0 - depth, j1 + depth
      do i = 1, depth
        field(i1+i,j) = field(i1+1-i,j)
      end do
    end do
  end subroutine

  subroutine shock_viscosity(i0, i1, j0, j1, h, density, pressure, viscosity, u, v)
    integer :: i0, i1, j0, j1, i, j
    real(8), dimension(i0-2:i1+2, j0-2:j1+2) :: density, pressure, viscosity
    real(8), dimension(i0-2:i1+3, j0-2:j1+3) :: u, v
    real(8) :: h, du, dv, px, py, along
    !$omp target teams distribute parallel do simd collapse(2) private(du, dv, px, py, along)
    do j = j0, j1
      do i = i0, i1
        du = u(i+1,j) + u(i+1,j+1) - u(i,j) - u(i,j+1)
        dv = v(i,j+1) + v(i+1,j+1) - v(i,j) - v(i+1,j)
        px = (pressure(i+1,j) - pressure(i-1,j))/(2*h)
        py = (pressure(i,j+1) - pressure(i,j-1))/(2*h)
        along = (du*px*px + dv*py*py)/(2*max(px*px + py*py, 1d-16))
        if (along > 0 .or. du + dv >= 0) then
          viscosity(i,j) = 0
        else
          viscosity(i,j) = 2*density(i,j)*along*along
        end if
      end do
    end do
  end subroutine

  subroutine stable_step(i0, i1, j0, j1, h, density, sound, viscosity, u, v, dt)
    integer :: i0, i1, j0, j1, i, j
    real(8), dimension(i0-2:i1+2, j0-2:j1+2) :: density, sound, viscosity
    real(8), dimension(i0-2:i1+3, j0-2:j1+3) :: u, v
    real(8) :: h, dt, speed
    !$omp target teams distribute parallel do simd collapse(2) private(speed) reduction(min: dt)
    do j = j0, j1
      do i = i0, i1
        speed = max(sqrt(sound(i,j)**2 + 2*viscosity(i,j)/density(i,j)), 1d-16)
        dt = min(dt, 0.3d0*h/speed, 0.3d0*h/max(abs(u(i,j)), abs(v(i,j)), 1d-16))
      end do
    end do
  end subroutine

  subroutine push(i0, i1, j0, j1, h, dt, density, pressure, viscosity, u, v)
    integer :: i0, i1, j0, j1, i, j
    real(8), dimension(i0-2:i1+2, j0-2:j1+2) :: density, pressure, viscosity
    real(8), dimension(i0-2:i1+3, j0-2:j1+3) :: u, v
    real(8) :: h, dt, kick
    !$omp target teams distribute parallel do simd collapse(2) private(kick)
    do j = j0, j1 + 1
      do i = i0, i1 + 1
        kick = 2*dt/(h*(density(i-1,j-1) + density(i,j-1) + density(i,j) + density(i-1,j)))
        u(i,j) = u(i,j) - kick*(pressure(i,j) - pressure(i-1,j) + pressure(i,j-1) - pressure(i-1,j-1))
        v(i,j) = v(i,j) - kick*(pressure(i,j) - pressure(i,j-1) + pressure(i-1,j) - pressure(i-1,j-1))
        u(i,j) = u(i,j) - kick*(viscosity(i,j) - viscosity(i-1,j) + viscosity(i,j-1) - viscosity(i-1,j-1))
        v(i,j) = v(i,j) - kick*(viscosity(i,j) - viscosity(i,j-1) + viscosity(i-1,j) - viscosity(i-1,j-1))
      end do
    end do
  end subroutine

  subroutine compress(i0, i1, j0, j1, h, dt, density, energy, pressure, viscosity, u, v)
    integer :: i0, i1, j0, j1, i, j
    real(8), dimension(i0-2:i1+2, j0-2:j1+2) :: density, energy, pressure, viscosity
    real(8), dimension(i0-2:i1+3, j0-2:j1+3) :: u, v
    real(8) :: h, dt, growth
    !$omp target teams distribute parallel do simd collapse(2) private(growth)
    do j = j0, j1
      do i = i0, i1
        growth = dt/(2*h)*(u(i+1,j) + u(i+1,j+1) - u(i,j) - u(i,j+1) + v(i,j+1) + v(i+1,j+1) - v(i,j) - v(i+1,j))
        energy(i,j) = energy(i,j) - (pressure(i,j) + viscosity(i,j))/density(i,j)*growth
        density(i,j) = density(i,j)/(1 + growth)
      end do
    end do
  end subroutine

  subroutine carry(i0, i1, j0, j1, di, dj, courant, field, speed, flux)
    integer :: i0, i1, j0, j1, di, dj, i, j, donor, far, ahead
    real(8) :: field(i0-2:i1+2, j0-2:j1+2), speed(i0-2:i1+3, j0-2:j1+3), flux(i0-2:i1+3, j0-2:j1+3)
    real(8) :: courant, swept, behind, before, slope
    !$omp target teams distribute parallel do simd collapse(2) private(donor, far, ahead, swept, behind, before, slope)
    do j = j0, j1 + dj
      do i = i0, i1 + di
        swept = courant*(speed(i,j) + speed(i+dj,j+di))/2
        if (swept > 0) then
          far = -2; donor = -1; ahead = 0
        else
          far = 1; donor = 0; ahead = -1
        end if
        behind = field(i+donor*di,j+donor*dj) - field(i+far*di,j+far*dj)
        before = field(i+ahead*di,j+ahead*dj) - field(i+donor*di,j+donor*dj)
        slope = 0
        if (behind*before > 0) slope = (1 - abs(swept))*sign(min(abs(behind), abs(before)), before)/2
        flux(i,j) = swept*(field(i+donor*di,j+donor*dj) + slope)
      end do
    end do
    !$omp target teams distribute parallel do simd collapse(2)
    do j = j0, j1
      do i = i0, i1
        field(i,j) = field(i,j) + flux(i,j) - flux(i+di,j+dj) &
          + field(i,j)*courant*(speed(i+di,j+dj) + speed(i+1,j+1) - speed(i,j) - speed(i+dj,j+di))/2
      end do
    end do
  end subroutine
end module

program blast_wave
  use kernels
  implicit none
  type tile
    integer :: i0 = 1, i1, j0 = 1, j1
    real(8), allocatable, dimension(:,:) :: density, energy, pressure, sound, viscosity, u, v, flux
  end type
  type(tile) :: tiles(2)
  real(8), parameter :: h = 0.02d0
  real(8) :: dt
  integer :: step, t
  do t = 1, 2
    associate (s => tiles(t))
      s%i1 = 320 + 60*t; s%j1 = 360 - 40*t
      allocate(s%density(-1:s%i1+2, -1:s%j1+2), source=0.2d0)
      allocate(s%energy, s%pressure, s%sound, s%viscosity, source=s%density)
      allocate(s%u(-1:s%i1+3, -1:s%j1+3), source=0d0)
      allocate(s%v, s%flux, source=s%u)
      s%energy = 1; s%viscosity = 0; s%density(:100,:60) = 1; s%energy(:100,:60) = 2.5d0
    end associate
  end do
  do step = 1, 200
    dt = 0.04d0
    do t = 1, 2
      associate (s => tiles(t))
        call gas_law(s%i0, s%i1, s%j0, s%j1, s%density, s%energy, s%pressure, s%sound)
        call mirror(s%i0, s%i1, s%j0, s%j1, 1, s%pressure)
        call shock_viscosity(s%i0, s%i1, s%j0, s%j1, h, s%density, s%pressure, s%viscosity, s%u, s%v)
        call mirror(s%i0, s%i1, s%j0, s%j1, 1, s%viscosity)
        call stable_step(s%i0, s%i1, s%j0, s%j1, h, s%density, s%sound, s%viscosity, s%u, s%v, dt)
      end associate
    end do
    do t = 1, 2
      associate (s => tiles(t))
        call push(s%i0, s%i1, s%j0, s%j1, h, dt, s%density, s%pressure, s%viscosity, s%u, s%v)
        call compress(s%i0, s%i1, s%j0, s%j1, h, dt, s%density, s%energy, s%pressure, s%viscosity, s%u, s%v)
        call mirror(s%i0, s%i1, s%j0, s%j1, 2, s%density)
        call mirror(s%i0, s%i1, s%j0, s%j1, 2, s%energy)
        call carry(s%i0, s%i1, s%j0, s%j1, 1, 0, dt/h, s%density, s%u, s%flux)
        call carry(s%i0, s%i1, s%j0, s%j1, 1, 0, dt/h, s%energy, s%u, s%flux)
        call carry(s%i0, s%i1, s%j0, s%j1, 0, 1, dt/h, s%density, s%v, s%flux)
        call carry(s%i0, s%i1, s%j0, s%j1, 0, 1, dt/h, s%energy, s%v, s%flux)
      end associate
    end do
  end do
  print '(es14.5e3)', (sum(tiles(t)%density*tiles(t)%energy), t=1, 2)
end program
