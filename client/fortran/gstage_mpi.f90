! Writers and readers on a communicator: link with -lgstage_fortran_mpi. See <gstage/mpi.h>.
! `comm` is a type(MPI_Comm) of mpi_f08, or an integer of the module mpi.
module gstage_mpi
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_int
  use gstage
  implicit none
  private :: c_char, c_double, c_int

  interface gstage_mpi_open
    subroutine gstage_mpi_writer_open(writer, stream, comm, error, directory, timeout, best_effort) &
        bind(c, name="gstage_fortran_mpi_writer_open")
      import
      type(gstage_writer), intent(inout) :: writer
      character(*, c_char), intent(in) :: stream
      type(*), intent(in) :: comm(..)
      type(gstage_error), intent(inout) :: error
      character(*, c_char), intent(in), optional :: directory
      real(c_double), intent(in), optional :: timeout
      type(*), intent(in), optional :: best_effort(..)
    end subroutine

    subroutine gstage_mpi_reader_open(reader, stream, comm, error, directory, timeout, mode, name, &
        every, skip_ended, threads, include_ended, viewer) &
        bind(c, name="gstage_fortran_mpi_reader_open")
      import
      type(gstage_reader), intent(inout) :: reader
      type(*), intent(in) :: comm(..)
      type(*), intent(in), optional :: every(..), skip_ended(..), include_ended(..), viewer(..)
      type(gstage_error), intent(inout) :: error
      character(*, c_char), intent(in) :: stream
      character(*, c_char), intent(in), optional :: directory, name
      integer(c_int), intent(in), optional :: mode, threads
      real(c_double), intent(in), optional :: timeout
    end subroutine
  end interface

  interface
    subroutine gstage_mpi_recording_open(reader, recording, stream, comm, error, run, timeout, &
        mode, every, threads) bind(c, name="gstage_fortran_mpi_recording_open")
      import
      type(gstage_reader), intent(inout) :: reader
      character(*, c_char), intent(in) :: recording, stream
      type(*), intent(in) :: comm(..)
      type(gstage_error), intent(inout) :: error
      type(*), intent(in), optional :: run(..), every(..)
      real(c_double), intent(in), optional :: timeout
      integer(c_int), intent(in), optional :: mode, threads
    end subroutine
  end interface
end module
