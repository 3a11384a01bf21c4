! Many short loops with masks, as a land model has.
! flags: -fopenmp
program crop_stages
  implicit none
  integer, parameter :: n = 150000
  real(8) :: heat(n), mass(n), water(n)
  integer :: stage(n), i, day
  do i = 1, n
    stage(i) = mod(i*7, 24); heat(i) = mod(i, 30); mass(i) = 1; water(i) = 50
  end do
  do day = 1, 40
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 0) mass(i) = mass(i)*(1 + 1d-3*exp(-heat(i)/1))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 1) water(i) = water(i) - 1d-2*sqrt(heat(i) + 1)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 2) heat(i) = heat(i) + tanh(water(i)/1)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 3) mass(i) = mass(i) + log(1 + heat(i)*1)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 4) mass(i) = mass(i)*(1 + 1d-3*exp(-heat(i)/2))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 5) water(i) = water(i) - 1d-2*sqrt(heat(i) + 2)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 6) heat(i) = heat(i) + tanh(water(i)/2)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 7) mass(i) = mass(i) + log(1 + heat(i)*2)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 8) mass(i) = mass(i)*(1 + 1d-3*exp(-heat(i)/3))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 9) water(i) = water(i) - 1d-2*sqrt(heat(i) + 3)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 10) heat(i) = heat(i) + tanh(water(i)/3)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 11) mass(i) = mass(i) + log(1 + heat(i)*3)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 12) mass(i) = mass(i)*(1 + 1d-3*exp(-heat(i)/4))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 13) water(i) = water(i) - 1d-2*sqrt(heat(i) + 4)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 14) heat(i) = heat(i) + tanh(water(i)/4)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 15) mass(i) = mass(i) + log(1 + heat(i)*4)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 16) mass(i) = mass(i)*(1 + 1d-3*exp(-heat(i)/5))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 17) water(i) = water(i) - 1d-2*sqrt(heat(i) + 5)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 18) heat(i) = heat(i) + tanh(water(i)/5)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 19) mass(i) = mass(i) + log(1 + heat(i)*5)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 20) mass(i) = mass(i)*(1 + 1d-3*exp(-heat(i)/6))
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 21) water(i) = water(i) - 1d-2*sqrt(heat(i) + 6)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 22) heat(i) = heat(i) + tanh(water(i)/6)
    end do
    !$omp target teams distribute parallel do
    do i = 1, n
      if (stage(i) == 23) mass(i) = mass(i) + log(1 + heat(i)*6)
    end do
  end do
  print '(es24.15e3)', sum(mass) + sum(water) + sum(heat)
end program
