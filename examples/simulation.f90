! A wave on a plane that the ranks divide into strips. With gstage installed:
!
!   mpifort simulation.f90 $(pkg-config --cflags --libs gstage-fortran-mpi) -o simulation
!   mpirun -n 4 gstage run -- ./simulation & gstage watch wave --all
program simulation
  use gstage_mpi
  use mpi_f08
  implicit none
  integer, parameter :: nx = 256, ny = 192
  real, allocatable :: u(:, :)
  integer :: rank, ranks, first, last, step, i, j
  type(gstage_writer) :: w
  type(gstage_error) :: e

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  first = rank*nx/ranks + 1
  last = (rank + 1)*nx/ranks
  allocate (u(first - 1:last + 1, 0:ny + 1)) ! with ghost cells

  call gstage_mpi_open(w, "wave", MPI_COMM_WORLD, e)
  call gstage_put_attribute(w, "units", "m", e, variable="u")
  do step = 0, 4
    do concurrent(i=first - 1:last + 1, j=0:ny + 1)
      u(i, j) = sin(0.1*(i - step))*cos(0.05*j)
    end do
    call gstage_begin_step(w, e)
    call gstage_put(w, "u", u(first:last, 1:ny), e, shape=[nx, ny], start=[first, 1])
    call gstage_end_step(w, e)
  end do
  call gstage_close(w, e)
  if (e%status /= GSTAGE_OK) call MPI_Abort(MPI_COMM_WORLD, 1)
  call MPI_Finalize()
end program
