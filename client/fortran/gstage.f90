! gstage for Fortran: link with -lgstage_fortran. The calls do what <gstage/writer.h> and
! <gstage/reader.h> say of their namesakes, with the first axis fastest and indices from 1.
!
! The procedures are written in C against the compiler's array descriptors. A `type(*)` argument
! takes any kind, and is checked when the call is made. Those that take arrays have a wrapper in
! Fortran, because gfortran corrupts the descriptor of `a` when `a%x` goes to a bind(c) procedure.
module gstage
  use, intrinsic :: iso_c_binding, only: c_bool, c_char, c_double, c_float, c_int, c_int8_t, &
    c_int16_t, c_int32_t, c_int64_t, c_null_char, c_null_ptr, c_ptr, c_size_t
  implicit none
  private :: c_bool, c_char, c_double, c_float, c_int, c_int8_t, c_int16_t, c_int32_t, c_int64_t, &
    c_null_char, c_null_ptr, c_ptr, c_size_t, is_set, message_length

  integer, parameter :: GSTAGE_MAX_DIMS = 8, GSTAGE_MAX_NAME = 255, GSTAGE_MAX_BINS = 65536

  enum, bind(c)
    enumerator :: GSTAGE_OK = 0, GSTAGE_TIMEOUT, GSTAGE_END_OF_STREAM, GSTAGE_WRITER_LOST, &
      GSTAGE_DAEMON_LOST, GSTAGE_INVALID, GSTAGE_BAD_STATE, GSTAGE_NOT_FOUND, &
      GSTAGE_OUT_OF_BOUNDS, GSTAGE_HOLE, GSTAGE_CONFLICT, GSTAGE_TOO_LARGE, GSTAGE_REFUSED, &
      GSTAGE_STEP_GONE, GSTAGE_CORRUPT, GSTAGE_GPU_ERROR, GSTAGE_INTERRUPTED, GSTAGE_SYSTEM_ERROR
    enumerator :: GSTAGE_INT8 = 1, GSTAGE_INT16, GSTAGE_INT32, GSTAGE_INT64, GSTAGE_UINT8, &
      GSTAGE_UINT16, GSTAGE_UINT32, GSTAGE_UINT64, GSTAGE_FLOAT16, GSTAGE_BFLOAT16, &
      GSTAGE_FLOAT32, GSTAGE_FLOAT64, GSTAGE_COMPLEX64, GSTAGE_COMPLEX128, GSTAGE_STRING
    enumerator :: GSTAGE_MEMORY_DETECT = 0, GSTAGE_MEMORY_HOST, GSTAGE_MEMORY_GPU
    enumerator :: GSTAGE_MODE_ALL = 0, GSTAGE_MODE_LATEST
    enumerator :: GSTAGE_MISSED_SKIPPED = 1, GSTAGE_MISSED_EXPIRED = 2, GSTAGE_MISSED_DROPPED = 4, &
      GSTAGE_MISSED_REFUSED = 8, GSTAGE_MISSED_DAEMON_LOST = 16, GSTAGE_MISSED_CANCELLED = 32, &
      GSTAGE_MISSED_DISCARDED = 64, GSTAGE_MISSED_DAMAGED = 128
  end enum

  ! Holds the first failure. Until `status` is set back to GSTAGE_OK, calls that are given it do
  ! nothing, and the first of them writes the failure to standard error.
  type, bind(c) :: gstage_error
    integer(c_int) :: status = GSTAGE_OK
    character(kind=c_char), private :: text(1020) = c_null_char
    logical(c_bool), private :: reported = .false.
  end type

  type, bind(c) :: gstage_writer
    type(c_ptr), private :: handle = c_null_ptr
  end type

  type, bind(c) :: gstage_reader
    type(c_ptr), private :: handle = c_null_ptr
  end type

  type, bind(c) :: gstage_progress
    integer(c_int64_t) :: ended, stored, delivered, skipped, on_disk
  end type

  type, bind(c) :: gstage_step
    integer(c_int64_t) :: run, number, missed
    integer(c_int) :: missed_because, writers, variable_count, attribute_count
    logical(c_bool) :: ended
  end type

  type, bind(c) :: gstage_range
    logical(c_bool) :: known
    real(c_double) :: min, max
    integer(c_int64_t) :: integer_min, integer_max ! exact, for integer types
    integer(c_int64_t) :: nan_count
  end type

  ! Here and in a region, the axes past `ndim` are 1.
  type, bind(c) :: gstage_variable
    integer(c_int) :: type, ndim
    integer(c_int64_t) :: shape(GSTAGE_MAX_DIMS)
    type(gstage_range) :: range
    logical(c_bool) :: static, joined, local, overlaps
    integer(c_int64_t) :: block_count, bytes, stored_bytes
    real(c_double) :: error_bound
  end type

  type, bind(c) :: gstage_region
    integer(c_int64_t) :: start(GSTAGE_MAX_DIMS), count(GSTAGE_MAX_DIMS)
    type(gstage_range) :: range
    integer(c_int) :: rank
    integer(c_int) :: block ! the number of the block that it is, or lies in
  end type

  type, bind(c) :: gstage_statistics
    integer(c_int64_t) :: count
    real(c_double) :: mean, std
  end type

  type, bind(c) :: gstage_attribute
    integer(c_int) :: type
    integer(c_int) :: count  ! of numbers or strings
    integer(c_int) :: length ! of the longest string
  end type

  interface gstage_open
    subroutine gstage_writer_open(writer, stream, error, directory, timeout, rank, size, run, &
                                  best_effort) bind(c, name="gstage_fortran_writer_open")
      import
      type(gstage_writer), intent(inout) :: writer
      character(*, c_char), intent(in) :: stream
      type(gstage_error), intent(inout) :: error
      character(*, c_char), intent(in), optional :: directory
      real(c_double), intent(in), optional :: timeout
      integer(c_int), intent(in), optional :: rank, size
      type(*), intent(in), optional :: run(..), best_effort(..)
    end subroutine

    subroutine gstage_reader_open(reader, stream, error, directory, timeout, mode, name, every, &
                                  skip_ended, threads, include_ended, viewer) &
        bind(c, name="gstage_fortran_reader_open")
      import
      type(gstage_reader), intent(inout) :: reader
      character(*, c_char), intent(in) :: stream
      type(gstage_error), intent(inout) :: error
      character(*, c_char), intent(in), optional :: directory, name
      real(c_double), intent(in), optional :: timeout
      integer(c_int), intent(in), optional :: mode, threads
      type(*), intent(in), optional :: every(..), skip_ended(..), include_ended(..), viewer(..)
    end subroutine
  end interface

  interface
    subroutine gstage_recording_open(reader, recording, stream, error, run, timeout, mode, every, &
                                     threads) bind(c, name="gstage_fortran_recording_open")
      import
      type(gstage_reader), intent(inout) :: reader
      character(*, c_char), intent(in) :: recording, stream
      type(gstage_error), intent(inout) :: error
      type(*), intent(in), optional :: run(..), every(..)
      real(c_double), intent(in), optional :: timeout
      integer(c_int), intent(in), optional :: mode, threads
    end subroutine
  end interface

  ! Closes even if `error` holds a failure. A writer's readers are then told that it was lost, and
  ! a reader's steps are kept for the one that takes its place.
  interface gstage_close
    subroutine gstage_writer_close(writer, error) bind(c, name="gstage_fortran_writer_close")
      import
      type(gstage_writer), intent(inout) :: writer
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_reader_close(reader, error) bind(c, name="gstage_fortran_reader_close")
      import
      type(gstage_reader), intent(inout) :: reader
      type(gstage_error), intent(inout) :: error
    end subroutine
  end interface

  ! gstage_put and gstage_get (arrays.f90.in), gstage_put_attribute and gstage_get_attribute
  ! (attributes.f90.in), for each kind.
  include "generics.inc"

  abstract interface
    subroutine gstage_action(writer, error) bind(c)
      import
      type(gstage_writer), intent(in) :: writer
      type(gstage_error), intent(inout) :: error
    end subroutine
  end interface

  procedure(gstage_action), bind(c, name="gstage_fortran_begin_step") :: gstage_begin_step
  procedure(gstage_action), bind(c, name="gstage_fortran_end_step") :: gstage_end_step
  procedure(gstage_action), bind(c, name="gstage_fortran_cancel_step") :: gstage_cancel_step
  procedure(gstage_action), bind(c, name="gstage_fortran_flush") :: gstage_flush
  procedure(gstage_action), bind(c, name="gstage_fortran_flush_to_disk") :: gstage_flush_to_disk
  procedure(gstage_action), bind(c, name="gstage_fortran_await_copies") :: gstage_await_copies

  interface
    subroutine gstage_c_put(writer, name, array, error, shape, start, joined, static, local, type, &
                            memory, stream) bind(c, name="gstage_fortran_put")
      import
      type(gstage_writer), intent(in) :: writer
      character(*, c_char), intent(in) :: name
      type(*), intent(in) :: array(..)
      type(gstage_error), intent(inout) :: error
      type(*), intent(in), optional :: shape(..), start(..)
      type(c_ptr), intent(in), optional :: stream
      logical(c_bool), value :: joined, static, local
      integer(c_int), intent(in), optional :: type, memory
    end subroutine

    subroutine gstage_c_reserve(writer, name, type, count, data, error, shape, start, joined, &
                         static, local, memory, stream) bind(c, name="gstage_fortran_reserve")
      import
      type(gstage_writer), intent(in) :: writer
      character(*, c_char), intent(in) :: name
      integer(c_int), value :: type
      type(*), intent(in) :: count(..)
      type(c_ptr), intent(out) :: data
      type(gstage_error), intent(inout) :: error
      type(*), intent(in), optional :: shape(..), start(..)
      type(c_ptr), intent(in), optional :: stream
      logical(c_bool), value :: joined, static, local
      integer(c_int), intent(in), optional :: memory
    end subroutine

    subroutine gstage_c_put_string(writer, name, text, error, joined, static) &
        bind(c, name="gstage_fortran_put_string")
      import
      type(gstage_writer), intent(in) :: writer
      character(*, c_char), intent(in) :: name, text
      type(gstage_error), intent(inout) :: error
      logical(c_bool), value :: joined, static
    end subroutine

    subroutine gstage_c_put_attribute(writer, name, values, error, variable, type) &
        bind(c, name="gstage_fortran_put_attribute")
      import
      type(gstage_writer), intent(in) :: writer
      character(*, c_char), intent(in) :: name
      type(*), intent(in) :: values(..)
      type(gstage_error), intent(inout) :: error
      character(*, c_char), intent(in), optional :: variable
      integer(c_int), intent(in), optional :: type
    end subroutine

    subroutine gstage_writer_progress(writer, progress) bind(c, name="gstage_fortran_progress")
      import
      type(gstage_writer), intent(in) :: writer
      type(gstage_progress), intent(out) :: progress
    end subroutine

    ! The name is blank past the last.
    subroutine gstage_lost_static(writer, index, name, error) &
        bind(c, name="gstage_fortran_lost_static")
      import
      type(gstage_writer), intent(in) :: writer
      integer(c_int), value :: index
      character(*, c_char), intent(out) :: name
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_abort(writer, error) bind(c, name="gstage_fortran_abort")
      import
      type(gstage_writer), intent(inout) :: writer
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_next_step(reader, error, step, timeout) &
        bind(c, name="gstage_fortran_next_step")
      import
      type(gstage_reader), intent(in) :: reader
      type(gstage_error), intent(inout) :: error
      type(gstage_step), intent(out), optional :: step
      real(c_double), intent(in), optional :: timeout
    end subroutine

    subroutine gstage_seek_step(reader, number, error, step) &
        bind(c, name="gstage_fortran_seek_step")
      import
      type(gstage_reader), intent(in) :: reader
      type(*), intent(in) :: number(..)
      type(gstage_error), intent(inout) :: error
      type(gstage_step), intent(out), optional :: step
    end subroutine

    subroutine gstage_finish_step(reader, error) bind(c, name="gstage_fortran_finish_step")
      import
      type(gstage_reader), intent(in) :: reader
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_c_get(reader, name, array, error, start, stride, fill, type, memory, stream, &
                            block) bind(c, name="gstage_fortran_get")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      type(*), intent(inout) :: array(..)
      type(gstage_error), intent(inout) :: error
      type(*), intent(in), optional :: start(..), stride(..), fill
      type(c_ptr), intent(in), optional :: stream
      integer(c_int), intent(in), optional :: type, memory, block
    end subroutine

    subroutine gstage_get_string(reader, name, text, error, block) &
        bind(c, name="gstage_fortran_get_string")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      character(*, c_char), intent(out) :: text
      type(gstage_error), intent(inout) :: error
      integer(c_int), intent(in), optional :: block
    end subroutine

    subroutine gstage_find_variable(reader, name, variable, error) &
        bind(c, name="gstage_fortran_find_variable")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      type(gstage_variable), intent(out) :: variable
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_variable_name(reader, index, name, error) &
        bind(c, name="gstage_fortran_variable_name")
      import
      type(gstage_reader), intent(in) :: reader
      integer(c_int), value :: index
      character(*, c_char), intent(out) :: name
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_find_blocks(reader, name, blocks, error) &
        bind(c, name="gstage_fortran_find_blocks")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      type(gstage_region), allocatable, intent(inout) :: blocks(:)
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_find_tiles(reader, name, low, high, tiles, error) &
        bind(c, name="gstage_fortran_find_tiles")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      real(c_double), value :: low, high
      type(gstage_region), allocatable, intent(inout) :: tiles(:)
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_c_find_statistics(reader, name, statistics, error, start, count) &
        bind(c, name="gstage_fortran_find_statistics")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      type(gstage_statistics), intent(out) :: statistics
      type(gstage_error), intent(inout) :: error
      type(*), intent(in), optional :: start(..), count(..)
    end subroutine

    subroutine gstage_c_find_edges(reader, name, edge_count, edges, error, range) &
        bind(c, name="gstage_fortran_find_edges")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      integer(c_size_t), value :: edge_count
      real(c_double), intent(out) :: edges(*)
      type(gstage_error), intent(inout) :: error
      real(c_double), intent(in), optional :: range(2)
    end subroutine

    subroutine gstage_c_histogram(reader, name, edge_count, edges, bins, counts, error) &
        bind(c, name="gstage_fortran_histogram")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      integer(c_size_t), value :: edge_count, bins
      real(c_double), intent(in) :: edges(*)
      integer(c_int64_t), intent(out) :: counts(*)
      type(gstage_error), intent(inout) :: error
    end subroutine

    subroutine gstage_c_get_attribute(reader, name, values, error, variable, type) &
        bind(c, name="gstage_fortran_get_attribute")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      type(*), intent(inout) :: values(..)
      type(gstage_error), intent(inout) :: error
      character(*, c_char), intent(in), optional :: variable
      integer(c_int), intent(in), optional :: type
    end subroutine

    subroutine gstage_find_attribute(reader, name, attribute, error, variable) &
        bind(c, name="gstage_fortran_find_attribute")
      import
      type(gstage_reader), intent(in) :: reader
      character(*, c_char), intent(in) :: name
      type(gstage_attribute), intent(out) :: attribute
      type(gstage_error), intent(inout) :: error
      character(*, c_char), intent(in), optional :: variable
    end subroutine

    subroutine gstage_attribute_name(reader, index, name, variable, error) &
        bind(c, name="gstage_fortran_attribute_name")
      import
      type(gstage_reader), intent(in) :: reader
      integer(c_int), value :: index
      character(*, c_char), intent(out) :: name, variable
      type(gstage_error), intent(inout) :: error
    end subroutine
  end interface

contains

  include "specifics.inc"

  subroutine gstage_reserve(writer, name, type, count, data, error, shape, start, joined, static, &
                            memory, stream, local)
    type(gstage_writer), intent(in) :: writer
    character(*), intent(in) :: name
    integer(c_int), intent(in) :: type
    type(*), intent(in) :: count(..)
    type(c_ptr), intent(out) :: data
    type(gstage_error), intent(inout) :: error
    type(*), intent(in), optional :: shape(..), start(..)
    type(c_ptr), intent(in), optional :: stream
    logical, intent(in), optional :: joined, static, local
    integer(c_int), intent(in), optional :: memory
    call gstage_c_reserve(writer, name, type, count, data, error, shape, start, is_set(joined), &
                   is_set(static), is_set(local), memory, stream)
  end subroutine

  subroutine gstage_put_string(writer, name, text, error, joined, static)
    type(gstage_writer), intent(in) :: writer
    character(*), intent(in) :: name, text
    type(gstage_error), intent(inout) :: error
    logical, intent(in), optional :: joined, static
    call gstage_c_put_string(writer, name, text, error, is_set(joined), is_set(static))
  end subroutine

  subroutine gstage_find_statistics(reader, name, statistics, error, start, count)
    type(gstage_reader), intent(in) :: reader
    character(*), intent(in) :: name
    type(gstage_statistics), intent(out) :: statistics
    type(gstage_error), intent(inout) :: error
    type(*), intent(in), optional :: start(..), count(..)
    call gstage_c_find_statistics(reader, name, statistics, error, start, count)
  end subroutine

  subroutine gstage_find_edges(reader, name, edges, error, range)
    type(gstage_reader), intent(in) :: reader
    character(*), intent(in) :: name
    real(c_double), intent(out) :: edges(:)
    type(gstage_error), intent(inout) :: error
    real(c_double), intent(in), optional :: range(2)
    call gstage_c_find_edges(reader, name, size(edges, kind=c_size_t), edges, error, range)
  end subroutine

  subroutine gstage_histogram(reader, name, edges, counts, error)
    type(gstage_reader), intent(in) :: reader
    character(*), intent(in) :: name
    real(c_double), intent(in) :: edges(:)
    integer(c_int64_t), intent(out) :: counts(:)
    type(gstage_error), intent(inout) :: error
    call gstage_c_histogram(reader, name, size(edges, kind=c_size_t), edges, &
                            size(counts, kind=c_size_t), counts, error)
  end subroutine

  pure logical(c_bool) function is_set(flag)
    logical, intent(in), optional :: flag
    is_set = .false.
    if (present(flag)) is_set = flag
  end function

  pure integer function message_length(error)
    type(gstage_error), intent(in) :: error
    message_length = 0
    if (error%status /= GSTAGE_OK) message_length = findloc(error%text, c_null_char, 1) - 1
  end function

  ! What went wrong; empty if nothing did.
  pure function gstage_message(error) result(text)
    type(gstage_error), intent(in) :: error
    character(message_length(error)) :: text ! gfortran keeps a deferred length in a static variable
    integer :: i
    do i = 1, len(text)
      text(i:i) = error%text(i)
    end do
  end function

end module
