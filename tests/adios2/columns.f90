! An ADIOS2 program that knows nothing of gstage: columns write|read FILE [CONFIG]
!
! Each rank has a slab of a grid inside a layer of ghost cells. `read` prints what it gets.
program columns
  use adios2
  use mpi
  implicit none
  integer(8), parameter :: nx = 5, ny = 4, nz = 3
  type(adios2_adios) :: library
  type(adios2_io) :: io
  type(adios2_engine) :: engine
  type(adios2_variable) :: grid, points, time, title
  character(256) :: task, file, config
  integer :: rank, ranks, error

  call get_command_argument(1, task)
  call get_command_argument(2, file)
  call get_command_argument(3, config)
  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  call mpi_comm_size(mpi_comm_world, ranks, error)
  call adios2_init(library, trim(config), mpi_comm_world, error)
  call adios2_declare_io(io, library, "output", error)
  if (task == "write") then
    call write_steps()
  else
    call read_steps()
  end if
  call adios2_close(engine, error)
  if (error /= 0) error stop
  call adios2_finalize(library, error)
  call mpi_finalize(error)

contains

  subroutine write_steps()
    real(8) :: u(0:nx + 1, 0:ny + 1, 0:nz + 1)
    integer :: step, i
    integer(4) :: p(3, rank + 2)
    call adios2_define_variable(grid, io, "u", adios2_type_dp, 3, [nx, ny * ranks, nz], &
                                [0_8, ny * rank, 0_8], [nx, ny, nz], .true., error)
    call adios2_set_memory_selection(grid, 3, [1_8, 1_8, 1_8], [nx, ny, nz] + 2, error)
    call adios2_define_variable(points, io, "points", adios2_type_integer4, 2, adios2_null_dims, &
                                adios2_null_dims, shape(p, 8), .false., error)
    call adios2_define_variable(time, io, "time", adios2_type_dp, error)
    call adios2_define_variable(title, io, "title", adios2_type_string, error)
    call adios2_open(engine, io, trim(file), adios2_mode_write, error)
    do step = 1, 3
      u = reshape([(i + 1000 * step + 0.5d0 * rank, i=1, size(u))], shape(u))
      p = reshape([(i * step - rank, i=1, size(p))], shape(p))
      call adios2_begin_step(engine, error)
      call adios2_put(engine, grid, u, error)
      call adios2_put(engine, points, p, error)
      call adios2_put(engine, time, 0.1d0 * step, error)
      call adios2_put(engine, title, "a run", error)
      call adios2_end_step(engine, error)
      if (error /= 0) error stop
    end do
  end subroutine

  subroutine read_steps()
    real(8) :: box(2, 4, 3), now
    integer(4) :: p(3, 3)
    integer(8), allocatable :: extents(:)
    character(16) :: text
    integer :: state, ndims
    call adios2_open(engine, io, trim(file), adios2_mode_read, error)
    do
      call adios2_begin_step(engine, adios2_step_mode_read, -1.0, state, error)
      if (state /= adios2_step_status_ok) exit
      call adios2_inquire_variable(grid, io, "u", error)
      call adios2_variable_shape(extents, ndims, grid, error)
      call adios2_set_selection(grid, 3, [1_8 + rank, 2_8, 0_8], shape(box, 8), error)
      call adios2_get(engine, grid, box, error)
      call adios2_inquire_variable(points, io, "points", error)
      call adios2_set_block_selection(points, 1_8, error)
      call adios2_get(engine, points, p, error)
      call adios2_get(engine, "time", now, error)
      text = ""
      call adios2_get(engine, "title", text, error)
      call adios2_end_step(engine, error)
      if (rank == ranks - 1) print *, extents, box, p, now, text
    end do
  end subroutine

end program
