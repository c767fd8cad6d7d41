! The staging of staging.h through the Fortran module. The values, which may be in a GPU's memory,
! are seen as a Fortran array and put as a section of it.
module staging_fortran
  use, intrinsic :: iso_c_binding
  use gstage
  implicit none
  private

  type, bind(c) :: c_array
    type(c_ptr) :: data
    integer(c_int) :: type, ndim
    integer(c_int64_t) :: count(GSTAGE_MAX_DIMS)
    type(c_ptr) :: strides
    integer(c_int) :: memory
    type(c_ptr) :: stream
  end type

  ! The start of the struct in workload.h.
  type, bind(c) :: workload
    type(c_ptr) :: stream, recording
    integer(c_int) :: rank, ranks
    integer(c_size_t) :: variables
    type(c_array) :: block
    integer(c_size_t) :: pitch
    integer(c_int64_t) :: start(3), count(3)
  end type

  type(gstage_writer) :: writer
  type(gstage_reader) :: reader
  type(gstage_error) :: error

contains

  subroutine check()
    if (error%status /= GSTAGE_OK) error stop "bench: "//gstage_message(error)
  end subroutine

  function stream_of(w) result(text)
    type(workload), intent(in) :: w
    character(GSTAGE_MAX_NAME) :: text
    character(kind=c_char), pointer :: letters(:)
    integer :: i
    call c_f_pointer(w%stream, letters, [len(text)])
    text = ""
    do i = 1, len(text)
      if (letters(i) == c_null_char) exit
      text(i:i) = letters(i)
    end do
  end function

  character(24) function name_of(variable)
    integer(c_size_t), intent(in) :: variable
    write (name_of, "('u', i0)") variable
  end function

  type(c_ptr) function moved(pointer, bytes)
    type(c_ptr), intent(in) :: pointer
    integer(c_size_t), intent(in) :: bytes
    moved = transfer(transfer(pointer, 0_c_intptr_t) + bytes, pointer)
  end function

  subroutine staging_open_writer(w) bind(c)
    type(workload), intent(in) :: w
    call gstage_open(writer, stream_of(w), error, rank=w%rank, size=w%ranks)
    call check()
  end subroutine

  subroutine put(w, values, variable)
    type(workload), intent(in) :: w
    type(c_ptr), intent(in) :: values
    integer(c_size_t), intent(in) :: variable
    integer(c_int32_t), pointer :: narrow(:, :, :)
    integer(c_int64_t), pointer :: wide(:, :, :), strides(:)
    integer(c_int64_t) :: n(3), outer(3), gap, bytes
    n = w%block%count(3:1:-1)
    bytes = merge(8, 4, w%block%type == GSTAGE_FLOAT64)
    outer = n
    gap = 1
    if (c_associated(w%block%strides)) then
      call c_f_pointer(w%block%strides, strides, [3])
      if (strides(1) < strides(3)) error stop "bench: in Fortran, the dense layout is by column"
      outer(1:2) = [strides(2)/bytes, strides(1)/strides(2)]
      gap = strides(3)/bytes
    end if
    select case (bytes)
    case (4)
      call c_f_pointer(moved(values, variable*w%pitch), narrow, outer)
      call gstage_put(writer, name_of(variable), narrow(:n(1)*gap:gap, :n(2), :), error, &
                      joined=.true., type=w%block%type, memory=w%block%memory, stream=w%block%stream)
    case (8)
      call c_f_pointer(moved(values, variable*w%pitch), wide, outer)
      call gstage_put(writer, name_of(variable), wide(:n(1)*gap:gap, :n(2), :), error, &
                      joined=.true., type=w%block%type, memory=w%block%memory, stream=w%block%stream)
    end select
  end subroutine

  subroutine staging_write(w, values) bind(c)
    type(workload), intent(in) :: w
    type(c_ptr), value :: values
    integer(c_size_t) :: i
    call gstage_begin_step(writer, error)
    do i = 0, w%variables - 1
      call put(w, values, i)
    end do
    call gstage_end_step(writer, error)
    call check()
  end subroutine

  subroutine staging_flush(w) bind(c)
    type(workload), intent(in) :: w
    if (c_associated(w%recording)) error stop "bench: recordings are measured in C only"
    call gstage_flush(writer, error)
    call check()
  end subroutine

  subroutine staging_close_writer() bind(c)
    call gstage_close(writer, error)
    call check()
  end subroutine

  subroutine staging_open_reader(w) bind(c)
    type(workload), intent(in) :: w
    call gstage_open(reader, stream_of(w), error)
    call check()
  end subroutine

  type(c_ptr) function staging_read(w, values) bind(c)
    type(workload), intent(in) :: w
    type(c_ptr), value :: values
    integer(c_int32_t), pointer :: narrow(:, :, :)
    integer(c_int64_t), pointer :: wide(:, :, :)
    integer(c_size_t) :: i
    call gstage_next_step(reader, error)
    staging_read = c_null_ptr
    if (error%status == GSTAGE_END_OF_STREAM) return
    do i = 0, w%variables - 1
      if (w%block%type == GSTAGE_FLOAT64) then
        call c_f_pointer(moved(values, i*w%pitch), wide, w%count(3:1:-1))
        call gstage_get(reader, name_of(i), wide, error, type=w%block%type, memory=w%block%memory)
      else
        call c_f_pointer(moved(values, i*w%pitch), narrow, w%count(3:1:-1))
        call gstage_get(reader, name_of(i), narrow, error, type=w%block%type, memory=w%block%memory)
      end if
    end do
    call check()
    staging_read = values
  end function

  subroutine staging_close_reader() bind(c)
    call gstage_close(reader, error)
    call check()
  end subroutine

end module
