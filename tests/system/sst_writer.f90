! An MPI program that knows only ADIOS2, for test_sst.py. Its argument is SST's MarshalMethod.
program sst_writer
  use, intrinsic :: iso_fortran_env, only: int64, real64
  use adios2
  use mpi
  implicit none

  integer(int64), parameter :: each_rank(1) = [adios2_local_value_dim]
  type(adios2_adios) :: adios
  type(adios2_io) :: io
  type(adios2_engine) :: engine
  type(adios2_attribute) :: units
  type(adios2_variable) :: u, cells, label, hosts, counts, shares
  real(real64) :: field(3, 4)
  real(real64), allocatable :: rows(:, :)
  character(16) :: marshal, text
  integer :: error, rank, ranks, step, i

  call get_command_argument(1, marshal)
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call adios2_init(adios, MPI_COMM_WORLD, error)
  call adios2_declare_io(io, adios, "io", error)
  call adios2_set_engine(io, "SST", error)
  call adios2_set_parameters(io, "DataTransport=WAN, ControlInterface=lo, DataInterface=lo", error)
  call adios2_set_parameter(io, "MarshalMethod", trim(marshal), error)

  rows = reshape([(100*rank + i, i=1, 2*(2 + rank))], [2 + rank, 2])
  write (text, "(a, i0)") "rank ", rank
  ! Neighbours share a column of u.
  call adios2_define_variable(u, io, "u", adios2_type_dp, 2, int([3, 3*ranks + 1], int64), &
                              int([0, 3*rank], int64), shape(field, int64), .true., error)
  call adios2_define_variable(cells, io, "cells", adios2_type_dp, 2, adios2_null_dims, &
                              adios2_null_dims, shape(rows, int64), .true., error)
  call adios2_define_variable(label, io, "label", adios2_type_string, error)
  call define_for_each_rank(hosts, "hosts", adios2_type_string)
  call define_for_each_rank(counts, "counts", adios2_type_integer4)
  call define_for_each_rank(shares, "shares", adios2_type_dp)
  call adios2_define_attribute(units, io, "units", "K", "u", error)

  call adios2_open(engine, io, "flow", adios2_mode_write, error)
  do step = 0, 2
    field = reshape([(100*rank + 10*step + i, i=1, size(field))], shape(field))
    call adios2_begin_step(engine, error)
    call adios2_put(engine, u, field, error)
    call adios2_put(engine, cells, rows, error)
    call adios2_put(engine, label, trim(text), adios2_mode_sync, error)
    call adios2_put(engine, hosts, trim(text), adios2_mode_sync, error)
    call adios2_put(engine, counts, 1000000*rank + 7, adios2_mode_sync, error)
    call adios2_put(engine, shares, rank/3.0_real64, adios2_mode_sync, error)
    call adios2_end_step(engine, error)
  end do
  call adios2_close(engine, error)
  call adios2_finalize(adios, error)
  call MPI_Finalize(error)

contains

  subroutine define_for_each_rank(variable, name, type)
    type(adios2_variable), intent(out) :: variable
    character(*), intent(in) :: name
    integer, intent(in) :: type

    call adios2_define_variable(variable, io, name, type, 1, each_rank, adios2_null_dims, &
                                adios2_null_dims, .true., error)
  end subroutine

end program
