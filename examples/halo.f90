! Heat diffusion on strips of a grid, one for each MPI rank. While the halo columns travel, a region updates the
! interior of the same array. A store touches only its own elements, so the receives are safe meanwhile.
!
!   fxla-flang -O2 -fopenmp $(mpifort --showme:compile) halo.f90 $(mpifort --showme:link) -o halo
!   mpirun -n 4 ./halo
program halo
  implicit none
  ! Debian's Open MPI is built for gfortran, whose modules and mpif.h flang cannot read. These parts of mpif.h it can.
  ! With an MPI that is built for flang, write `use mpi` instead.
  include 'mpif-config.h'
  include 'mpif-constants.h'
  include 'mpif-handles.h'
  include 'mpif-sentinels.h'
  integer, parameter :: rows = 600, columns = 1200, steps = 50
  real(8), allocatable, asynchronous :: u(:,:), v(:,:)
  real(8), allocatable :: whole(:,:)
  integer :: rank, ranks, width, left, right, error, i, j

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  if (mod(columns, ranks) /= 0) error stop 'the number of ranks must divide 1200'
  width = columns/ranks
  left = merge(rank - 1, MPI_PROC_NULL, rank > 0)
  right = merge(rank + 1, MPI_PROC_NULL, rank < ranks - 1)

  allocate(u(rows,0:width+1), whole(rows,merge(columns, 0, rank == 0)), source=0d0)
  do concurrent (j=1:width, i=2:rows-1)
    u(i,j) = mod(7*i + 13*(j + rank*width), 64)
  end do
  v = u
  do i = 1, steps/2
    call step(u, v)
    call step(v, u)
  end do

  call MPI_Gather(u(1,1), rows*width, MPI_REAL8, whole, rows*width, MPI_REAL8, 0, MPI_COMM_WORLD, error)
  if (rank == 0) print '(3es24.16)', sum(whole), whole(rows/2,columns/4), whole(2,columns/2+1)
  call MPI_Finalize(error)
contains
  subroutine step(old, new)
    real(8), asynchronous :: old(rows,0:width+1)
    real(8) :: new(rows,0:width+1)
    integer :: requests(4)
    call MPI_Irecv(old(1,0), rows, MPI_REAL8, left, 0, MPI_COMM_WORLD, requests(1), error)
    call MPI_Irecv(old(1,width+1), rows, MPI_REAL8, right, 0, MPI_COMM_WORLD, requests(2), error)
    call MPI_Isend(old(1,1), rows, MPI_REAL8, left, 0, MPI_COMM_WORLD, requests(3), error)
    call MPI_Isend(old(1,width), rows, MPI_REAL8, right, 0, MPI_COMM_WORLD, requests(4), error)
    call diffuse(old, new, 2, width - 1)
    call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE, error)
    call diffuse(old, new, 1, 1)
    call diffuse(old, new, width, width)
  end subroutine

  subroutine diffuse(old, new, first, last)
    real(8) :: old(rows,0:width+1), new(rows,0:width+1)
    integer :: first, last
    !$omp target teams workdistribute map(to: old(:,first-1:last+1)) map(tofrom: new(:,first:last))
    new(2:rows-1,first:last) = 0.25d0*(old(:rows-2,first:last) + old(3:,first:last) &
                                       + old(2:rows-1,first-1:last-1) + old(2:rows-1,first+1:last+1))
    !$omp end target teams workdistribute
  end subroutine
end program
