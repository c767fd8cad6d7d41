"""The Fortran module, against Python's writers and readers."""

import os
import random
import re
import shutil
from pathlib import Path

import gstage
import numpy as np
import pytest
from harness import ROOT, SANITIZED, STEPS_LOST, need_plugin, need_program, run, write_steps
from test_cluster import MPI

PROGRAM = """
program test
  use {module}
  use iso_c_binding
  use iso_fortran_env
  implicit none
  type(gstage_writer) :: w
  type(gstage_reader) :: r
  type(gstage_error) :: e
  integer :: i
  {body}
  if (e%status /= GSTAGE_OK) error stop gstage_message(e)
contains
  subroutine expect(status)
    integer, intent(in) :: status
    if (e%status /= status) error stop "another status: "//gstage_message(e)
    print "(a)", gstage_message(e)
    e%status = GSTAGE_OK
  end subroutine
  subroutine show(values)
    integer(int64), intent(in) :: values(:)
    print "(*(i0, :, ' '))", values
  end subroutine
  {more}
end program
"""
KINDS = {
    **{f"i{n}": f"integer(int{8 * n})" for n in (1, 2, 4, 8)},
    **{f"f{n}": f"real(real{8 * n})" for n in (4, 8)},
    **{f"c{2 * n}": f"complex(real{8 * n})" for n in (4, 8)},
}
COMPILER = os.environ.get("FC", "gfortran")


def program(body, module="gstage", more=""):
    return PROGRAM.format(body=body, module=module, more=more)


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def build(tmp_path):
    need_plugin("fortran")
    tree = Path(shutil.which("gstaged")).parents[1]
    preloaded = os.environ.get("LD_PRELOAD", "")
    runtimes = {"libasan": "-fsanitize=address,undefined", "libtsan": "-fsanitize=thread"}
    flags = [flag for runtime, flag in runtimes.items() if runtime in preloaded]

    def compile_program(source, *extra, compiler=COMPILER):
        (tmp_path / "test.f90").write_text(source)
        succeed(
            *(need_program(compiler), "test.f90", f"-I{tree}/fortran", f"-L{tree}/lib"),
            *(*flags, *extra, "-lgstage_fortran", "-o", "test"),
            cwd=tmp_path,
            environment={"OMPI_FC": COMPILER, "MPICH_FC": COMPILER},
        )
        return tmp_path / "test"

    return compile_program


@pytest.fixture
def fortran(build):
    """Runs statements, and returns the lines that they print."""

    def run_statements(body, *extra, more=""):
        done = succeed(build(program(body, more=more), *extra))
        assert not done.stderr
        return done.stdout.splitlines()

    return run_statements


@pytest.fixture
def mpi(build):
    need_plugin("fortran_mpi")
    if "gfortran" not in COMPILER:
        pytest.skip("needs an mpi_f08 for this compiler")

    def run_ranks(source, ranks):
        built = build(source, "-lgstage_fortran_mpi", compiler="mpifort")
        return succeed(need_program("mpiexec"), "-n", ranks, built, environment=MPI, input="")

    return run_ranks


def sections(seed):
    """Arrays of every type and rank, each with a section in Fortran's words and in NumPy's."""
    choose = random.Random(seed)
    for index in range(36):
        code, ndim = choose.choice(list(KINDS)), index % 8 + 1
        shape = [choose.randint(1, 2 + 24 // ndim**2) for _ in range(ndim)]
        triplets, key = [], []
        for size in shape:
            first, last = sorted(choose.randint(1, size) for _ in range(2))
            step = choose.choice([1, 1, 2, 3, -1, -2])
            if (step < 0) != (choose.random() < 0.03):
                first, last = last, first
            triplets.append(f"{first}:{last}:{step}")
            key.append(list(range(first - 1, last - 1 + np.sign(step), step)))
        values = (np.arange(1, np.prod(shape) + 1) % 127).reshape(shape, order="F").astype(code)
        name = f"a{index}"
        yield (
            name,
            f"{KINDS[code]} :: {name}{tuple(shape)}".replace(",)", ")"),
            (f"{name}({','.join(triplets)})"),
            values,
            np.ix_(*key),
        )


def test_sections_of_every_type_and_rank_reach_python(start, reader, fortran):
    start()
    cases = list(sections(1))
    lines = [declaration for _, declaration, *_ in cases]
    lines += ['call gstage_open(w, "s", e)', "call gstage_begin_step(w, e)"]
    for name, _, section, *_ in cases:
        lines.append(f"do i = 1, size({name})")
        lines.append(f"{name}({element(name, cases)}) = mod(i, 127)\nend do")
        lines.append(f'call gstage_put(w, "{name}", {section}, e)')
    fortran("\n".join([*lines, "call gstage_end_step(w, e)", "call gstage_close(w, e)"]))
    step = reader().next_step()
    for name, _, _, values, key in cases:
        np.testing.assert_array_equal(step[name][...], values[key].T, strict=True)


def element(name, cases):
    """The subscripts of the i-th element."""
    shape = next(values.shape for other, _, _, values, _ in cases if other == name)
    before = np.cumprod([1, *shape])
    return ", &\n".join(f"mod((i - 1)/{b}, {n}) + 1" for b, n in zip(before, shape, strict=False))


def test_gets_fill_sections_and_nothing_else(start, fortran):
    cases = list(sections(2))
    with start().writer() as writer, writer.step() as step:
        for name, _, _, values, key in cases:
            step.put(name, values[key].T)
    lines = [declaration for _, declaration, *_ in cases]
    lines += ['call gstage_open(r, "s", e)', "call gstage_next_step(r, e)"]
    for name, _, section, *_ in cases:
        lines += [f"{name} = -1", f'call gstage_get(r, "{name}", {section}, e)']
        lines.append(f"call show([int({name}, int64)])")
    printed = fortran("\n".join([*lines, "call gstage_close(r, e)"]))
    for line, (_, _, _, values, key) in zip(printed, cases, strict=True):
        expected = np.full(values.shape, -1)
        expected[key] = values[key].real
        assert [int(word) for word in line.split()] == expected.ravel("F").tolist()


def test_a_writer_waits_for_the_disk(start, fortran, tmp_path):
    start(disk=str(tmp_path / "disk"))
    printed = fortran("""
        type(gstage_progress) :: before, after
        call gstage_open(w, "s", e)
        call gstage_begin_step(w, e)
        call gstage_put(w, "a", [1, 2, 3], e)
        call gstage_end_step(w, e)
        call gstage_flush(w, e)
        call gstage_writer_progress(w, before)
        call gstage_flush_to_disk(w, e)
        call gstage_writer_progress(w, after)
        call show([before%on_disk, after%on_disk])
        call gstage_close(w, e)""")
    assert printed == ["0 1"]


def test_placements_and_attributes_reach_python(start, reader, fortran):
    start()
    printed = fortran("""
        real(real64) :: a(3, 2) = reshape([(i, i=1, 6)], [3, 2])
        real(real32), pointer :: span(:, :)
        character(12) :: padded = "a"
        type(c_ptr) :: data
        type(gstage_progress) :: progress
        call gstage_open(w, "s  ", e, timeout=30d0, run=2_int64**40)
        call gstage_put_attribute(w, "title", "é t  ", e)
        call gstage_put_attribute(w, "axes", [character(4) :: "x", "", "long"], e, variable=padded)
        call gstage_put_attribute(w, "row", a(3, 2:1:-1), e)
        call gstage_put_attribute(w, "n", -1_int16, e, type=GSTAGE_UINT16)
        call gstage_begin_step(w, e)
        call gstage_put(w, padded, a, e, shape=[3, 4], start=[1_int64, 3_int64], static=.true.)
        call gstage_put(w, padded, -a, e, shape=[3, 4], static=.true.)
        call gstage_cancel_step(w, e)
        call gstage_begin_step(w, e)
        call gstage_put(w, "joined", a, e, joined=.true., static=.false.)
        call gstage_put(w, "joined", a(:, 1:1), e, joined=.true.)
        call gstage_put(w, "scalar", (1.5, -2.0), e)
        call gstage_put(w, "bytes", [-1_int8], e, type=GSTAGE_UINT8)
        call gstage_reserve(w, "span", GSTAGE_FLOAT32, [3, 2], data, e)
        call c_f_pointer(data, span, [3, 2])
        span = real(a)
        call gstage_await_copies(w, e)
        call gstage_end_step(w, e)
        call gstage_flush(w, e)
        call gstage_writer_progress(w, progress)
        call show([progress%ended, progress%stored])
        call gstage_close(w, e)""")
    assert printed == ["2 2"]
    step, a = reader().next_step(), np.arange(1, 7).reshape(2, 3)
    assert (step.number, step.missed, step.run) == (1, 1, 2**40)
    assert np.array_equal(step["a"][...], np.vstack([-a, a]))
    assert np.array_equal(step["joined"][...], np.vstack([a, a[:1]]))
    assert np.array_equal(step["span"][...], a)
    assert (step["scalar"][...], step["bytes"][0]) == (1.5 - 2j, 255)
    assert (step.attrs["title"], list(step.attrs["row"]), step.attrs["n"]) == ("é t", [6, 3], 65535)
    assert list(step["a"].attrs["axes"]) == ["x", "", "long"]


def test_a_reader_sees_what_python_wrote(start, fortran):
    u = np.arange(60).reshape(3, 4, 5) + 2**60
    with start().writer() as writer:
        writer.put_attribute("axes", ["x", "long"], variable="u")
        writer.put_attribute("spacing", [0.5, 2.0])
        for _ in range(3):
            with writer.step() as step:
                step.put("u", u[1:], shape=u.shape, start=(1, 0, 0))
                step.put("v", np.array([np.nan, -2, 7], "f4"))
    printed = fortran("""
        type(gstage_step) :: s
        type(gstage_variable) :: v
        type(gstage_attribute) :: a
        type(gstage_region), allocatable :: found(:)
        integer(int64) :: box(2, 2, 3)
        real(real64) :: spacing(2)
        character(5) :: name, owner, axes(2)
        call gstage_open(r, "s", e, name="f", every=2, mode=GSTAGE_MODE_ALL, skip_ended=.false.)
        call gstage_next_step(r, e)
        call gstage_next_step(r, e, s)
        call show([integer(int64) :: s%number, s%writers, s%variable_count, s%attribute_count])
        call gstage_seek_step(r, 1, e, s)
        call gstage_find_variable(r, "u", v, e)
        call show([integer(int64) :: s%number, v%ndim, v%shape(:4), v%range%integer_min, v%bytes])
        call gstage_find_blocks(r, "u", found, e)
        call show([size(found, kind=int64), found(1)%start(:3), found(1)%count(:3)])
        call gstage_get(r, "u", box, e, start=[2, 1, 1], stride=[3, 2, 1], fill=-1_int64)
        call show([box])
        call gstage_variable_name(r, 2, name, e)
        call gstage_find_variable(r, name, v, e)
        call show([integer(int64) :: v%range%min, v%range%max, v%range%nan_count, v%error_bound])
        do i = 7, 8
          call gstage_find_tiles(r, "v", real(i, real64), 9d0, found, e)
          call show([size(found, kind=int64)])
        end do
        do i = 1, 2
          call gstage_attribute_name(r, i, name, owner, e)
          if (owner /= "") print "(3a)", name, owner, "|"
          call expect(merge(GSTAGE_OK, GSTAGE_INVALID, owner /= ""))
        end do
        call gstage_find_attribute(r, "axes", a, e, variable="u")
        call gstage_get_attribute(r, "axes", axes, e, variable="u")
        call gstage_get_attribute(r, "spacing", spacing(2:1:-1), e)
        print "(2i2, 2a, 2f4.1)", a%count, a%length, axes, spacing
        deallocate (found)
        call gstage_finish_step(r, e)
        call gstage_next_step(r, e)
        if (e%status /= GSTAGE_END_OF_STREAM) error stop
        call gstage_close(r, e)""")
    box = np.where(np.arange(3)[:, None, None], u, -1)[:, ::2, 1::3]
    assert printed[:7] == [
        "2 1 2 2",
        f"1 3 5 4 3 1 {2**60 + 20} 320",
        "1 1 1 2 5 4 2",
        " ".join(map(str, box.ravel())),
        "-2 7 1 0",
        "1",
        "0",
    ]
    assert {"axes u    |", '"spacing" has 7 characters, but there is room for 5'} < set(printed)
    assert printed[-1] == " 2 4x    long  2.0 0.5"


def test_components_of_derived_types(start, fortran):
    start()
    assert fortran("""
        type :: particle
          integer :: id, cell
          real(real64) :: x
        end type
        type(particle), allocatable :: p(:)
        p = [(particle(i, 10*i, -i), i=1, 3)]
        call gstage_open(w, "s", e)
        call gstage_begin_step(w, e)
        call gstage_put(w, "cell", p%cell, e)
        call gstage_put_attribute(w, "x", p%x, e)
        call gstage_end_step(w, e)
        call gstage_close(w, e)
        p = particle(7, 0, 0)
        call gstage_open(r, "s", e)
        call gstage_next_step(r, e)
        call gstage_get(r, "cell", p%cell, e)
        call gstage_get_attribute(r, "x", p(3:1:-1)%x, e)
        call gstage_close(r, e)
        call show([integer(int64) :: p%id, p%cell, p%x])
        deallocate (p)""") == ["7 7 7 10 20 30 -3 -2 -1"]


def test_threads_put_at_once(start, reader, fortran):
    if SANITIZED:
        pytest.skip("the OpenMP runtime is not built with the sanitizer")
    start()
    body = """
        character(40) :: name
        call gstage_open(w, "s", e)
        call gstage_begin_step(w, e)
        !$omp parallel do num_threads(4) private(name) firstprivate(e)
        do i = 1, 400
          write (name, "(a, i0)") repeat("v", mod(i, 30)), i
          call gstage_put(w, trim(name), [i], e)
          call gstage_put_attribute(w, "n", i, e, variable=trim(name))
          if (e%status /= GSTAGE_OK) error stop
        end do
        call gstage_end_step(w, e)
        call gstage_close(w, e)"""
    fortran(body, "-fopenmp")
    found = {name: (v[0], v.attrs["n"]) for name, v in reader().next_step().items()}
    assert found == {f"{'v' * (i % 30)}{i}": (i, i) for i in range(1, 401)}


SPY = r"""
#include <gstage/reader.h>
#include <gstage/writer.h>
#include <stdio.h>

static gstage_status tell(const gstage_array *a) {
    printf("%zu %zu %d", (size_t)a->data, (size_t)a->stream, a->memory);
    for (int i = 0; i < a->ndim; i++)
        printf(" %ldx%ld", (long)a->count[i], (long)a->strides[i]);
    puts("");
    return GSTAGE_OK;
}
gstage_status gstage_put(gstage_writer *w, const char *name, const gstage_array *array,
                         const gstage_placement *where, gstage_error *e) { return tell(array); }
gstage_status gstage_read(gstage_reader *r, const char *name, const gstage_selection *selection,
                          const gstage_array *array, gstage_error *e) { return tell(array); }
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_device_memory_is_described_and_never_touched(start, fortran, tmp_path, level):
    """The C calls are stand-ins, and nothing is mapped at the address: a copy would crash."""
    with start().writer() as writer, writer.step() as step:
        step.put("u", np.zeros(9))
    spy = tmp_path / "spy.o"
    succeed(need_program("cc"), "-xc", "-c", f"-I{ROOT}/include", "-", "-o", spy, input=SPY)
    body = """
        real(real32), pointer :: u(:, :)
        real(real64), pointer :: p(:, :), x(:)
        type(c_ptr) :: address
        address = transfer(4096_c_intptr_t, address)
        call c_f_pointer(address, u, [10, 6])
        call c_f_pointer(address, p, [3, 5])
        x => p(3, :)
        call gstage_open(w, "t", e)
        call gstage_put(w, "u", u(2:9, 5:1:-2), e, stream=address, memory=GSTAGE_MEMORY_GPU)
        call gstage_put(w, "u", p(2, :), e, stream=transfer(2_c_intptr_t, address))
        call gstage_put(w, "u", x, e)
        call gstage_open(r, "s", e)
        call gstage_next_step(r, e)
        call gstage_get(r, "u", p(3, 2:4), e, start=[1], stream=address)
        call gstage_close(w, e)
        call gstage_close(r, e)"""
    assert fortran(body, spy, level, "-rdynamic") == [
        f"{4096 + 4 * 41} 4096 2 3x-80 8x4",
        "4104 2 0 5x24",
        "4112 0 0 5x24",
        "4136 4096 0 3x24",
    ]


MISTAKES = [
    ('open(w, "t", e)', "BAD_STATE", "the writer is already open"),
    ('put(w, "x", a, e, shape=[3])', "INVALID", '"x" has 2 dimensions, but `shape` has 1'),
    ('put(w, "x", a, e, shape=[3, -2])', "INVALID", "shape(2) must be an integer of at least 0"),
    ('put(w, "x", a, e, shape=[3., 2.])', "INVALID", "shape(1) must be an integer"),
    ('put(w, "x", a, e, start=[0, 1])', "INVALID", "start(1) must be an integer of at least 1"),
    (
        'put(w, "x", a, e, shape=[4, 9], start=[3, 1])',
        "OUT_OF_BOUNDS",
        "a block of (3, 2) at (3, 1) is outside the shape (4, 9)",
    ),
    ('put(w, "x", a, e, type=GSTAGE_UINT8)', "INVALID", "4 bytes cannot be taken as uint8"),
    ('put(w, "x", nine, e)', "INVALID", "has 9 dimensions"),
    ('put(w, "x", nowhere, e)', "INVALID", "not allocated or associated"),
    ('put(w, repeat("x", 5000), a, e)', "TOO_LARGE", "longer than 255"),
    ('put_attribute(w, "x", a, e)', "INVALID", "a list has one dimension, not 2"),
    ('get(r, "u", a, e)', "INVALID", "has shape (4, 2), but the array has (3, 2)"),
    ('get(r, "u", a, e, start=[1, 1])', "HOLE", "(axes in C's order, from 0)"),
    (
        'get(r, "u", a, e, start=[3, 1])',
        "OUT_OF_BOUNDS",
        "(3, 2) elements from (3, 1) in strides of (1, 1) are outside the shape (4, 2)",
    ),
    ('get(r, "u", a, e, stride=[1, 0])', "INVALID", "stride(2) must be an integer of at least 1"),
    ('get(r, "w", a, e)', "NOT_FOUND", 'no variable "w"'),
    ('get_attribute(r, "n", i, e)', "INVALID", "holds 1 of int64, not 1 of int32"),
    ("variable_name(r, 0, name, e)", "NOT_FOUND", "no variable 0; they count from 1"),
    ("seek_step(r, -1, e)", "INVALID", "not negative"),
]


def test_mistakes_are_named_in_fortrans_terms(start, reader, fortran):
    with start().writer() as writer, writer.step() as step:
        writer.put_attribute("n", 1)
        step.put("u", np.zeros((1, 4), "f4"), shape=(2, 4))
    calls = "\n".join(f"call gstage_{c}\ncall expect(GSTAGE_{s})" for c, s, _ in MISTAKES)
    body = f"""
        real :: a(3, 2) = 0, nine(1, 1, 1, 1, 1, 1, 1, 1, 1) = 0
        real, pointer :: nowhere(:) => null()
        character(8) :: name
        call gstage_open(w, "t", e)
        call gstage_begin_step(w, e)
        call gstage_open(r, "s", e)
        call gstage_next_step(r, e)
        {calls}
        call put_assumed_size(a)
        call expect(GSTAGE_INVALID)
        call gstage_end_step(w, e)
        call gstage_close(w, e)
        call gstage_close(w, e)
        call gstage_close(r, e)
        call gstage_next_step(r, e)
        call expect(GSTAGE_BAD_STATE)"""
    more = """subroutine put_assumed_size(b)
        real :: b(3, *)
        call gstage_put(w, "x", b, e)
        end subroutine"""
    texts = [text for *_, text in MISTAKES] + ["pass a section", "the reader is not open"]
    for line, text in zip(fortran(body, more=more), texts, strict=True):
        assert text in line
    assert not list(reader("t").next_step())


def test_a_failure_that_nobody_checks_is_told_and_tears_no_step(start, reader, build):
    start()
    done = succeed(
        build(
            program("""
        call gstage_open(w, "s", e)
        do i = 1, 3
          call gstage_begin_step(w, e)
          call gstage_put(w, "u", [i], e, joined=.true.)
          if (i == 2) call gstage_put(w, "u", [i], e, joined=.true., start=[1])
          call gstage_end_step(w, e)
        end do
        call gstage_close(w, e)
        call expect(GSTAGE_INVALID)
        call gstage_open(w, "t", e)
        call gstage_begin_step(w, e)
        call gstage_close(w, e)
        call expect(GSTAGE_BAD_STATE)""")
        )
    )
    assert done.stderr.splitlines() == [f"gstage: {line}" for line in done.stdout.splitlines()]
    assert "a joined block" in done.stderr and "step 0 was still open" in done.stderr
    steps = reader()
    assert steps.next_step()["u"][0] == 1
    with pytest.raises(gstage.WriterLost):
        steps.next_step()


def test_a_program_that_ignores_a_full_store_fails_its_job(job, build):
    careless = program("""
        real(real64), allocatable :: u(:)
        allocate(u(131072))
        call gstage_open(w, "s", e, timeout=0.5d0)
        do i = 1, 200
          call random_number(u)
          call gstage_begin_step(w, e)
          call gstage_put(w, "u", u, e)
          call gstage_end_step(w, e)
        end do
        call gstage_close(w, e)
        stop""")
    writing = job(str(build(careless)), {"memory": {"host": "64M"}, "drain_timeout": 0})
    assert (writing.finish(), "not delivered" in writing.errors) == (STEPS_LOST, True)


def test_a_best_effort_writer_needs_no_daemon(fortran):
    assert fortran("""
        type(gstage_progress) :: progress
        character(16) :: name
        call gstage_open(w, "s", e, best_effort=.true.)
        do i = 1, 3
          call gstage_begin_step(w, e)
          call gstage_put(w, "mesh", [i], e, static=.true.)
          call gstage_end_step(w, e)
        end do
        call gstage_writer_progress(w, progress)
        call show([progress%ended, progress%skipped])
        do i = 1, 2
          call gstage_lost_static(w, i, name, e)
          print "(a)", "<"//trim(name)//">"
        end do
        call gstage_close(w, e)""") == ["3 3", "<mesh>", "<>"]


def test_a_reader_polls_and_asks_for_a_run_that_was_read(start, reader, fortran):
    with start().writer() as writer:
        write_steps(writer, range(2))
    assert len(list(reader())) == 2
    message, found = fortran("""
        type(gstage_step) :: step
        call gstage_open(r, "s", e)
        call gstage_next_step(r, e, timeout=0d0)
        call expect(GSTAGE_TIMEOUT)
        call gstage_close(r, e)
        call gstage_open(r, "s", e, include_ended=.true.)
        call gstage_next_step(r, e, step, timeout=0d0)
        print "(i0, l2)", step%number, step%ended
        call gstage_close(r, e)""")
    assert ("include_ended" in message, found) == (True, "0 T")


def test_constants_are_those_of_the_headers(fortran, tmp_path):
    headers = "".join(
        (ROOT / f"include/gstage/{name}.h").read_text() for name in ("types", "reader")
    )
    names = re.findall(r"^(?:    |#define )(GSTAGE_(?!API|DEFAULT)\w+)[ ,]", headers, re.M)
    prints = "".join(f'printf("%d\\n", {name});' for name in names)
    source = f"#include <gstage/reader.h>\n#include <stdio.h>\nint main(void) {{{prints}}}"
    succeed(need_program("cc"), "-xc", f"-I{ROOT}/include", "-", "-o", tmp_path / "c", input=source)
    expected = succeed(tmp_path / "c").stdout.split()
    assert len(expected) > 40
    assert fortran("\n".join(f'print "(i0)", {name}' for name in names)) == expected


def test_the_mpi_example(start, reader, mpi):
    start()
    mpi((ROOT / "examples/simulation.f90").read_text(), 3)
    j, i = np.ogrid[1:193, 1:257]
    for step in reader("wave"):
        assert [block.rank for block in step["u"].blocks] == [0, 1, 2]
        expected = np.sin(0.1 * (i - step.number)) * np.cos(0.05 * j)
        np.testing.assert_allclose(step["u"][...], expected, atol=1e-5)
    assert step.number == 4


def test_mpi_readers_share_what_python_wrote(start, mpi):
    with start().writer() as writer:
        for number in range(2):
            with writer.step() as step:
                step.put("u", np.arange(6).reshape(3, 2) + 10 * number)
    body = """
        integer(int64) :: column(2, 1)
        call gstage_mpi_open(w, "t", MPI_COMM_WORLD, e)
        if (e%status /= GSTAGE_BAD_STATE) error stop "MPI does not run yet"
        e%status = GSTAGE_OK
        call MPI_Init()
        call MPI_Comm_rank(MPI_COMM_WORLD, i)
        call gstage_mpi_open(r, "s", MPI_COMM_WORLD%MPI_VAL, e, timeout=30d0, name="all")
        do
          call gstage_next_step(r, e)
          if (e%status /= GSTAGE_OK) exit
          call gstage_get(r, "u", column, e, start=[1, i + 1])
          call show([column])
        end do
        call gstage_close(r, e)
        call MPI_Finalize()"""
    printed = mpi(program(body, "gstage_mpi\nuse mpi_f08"), 3).stdout
    assert set(printed.splitlines()) == {f"{n} {n + 1}" for n in (0, 2, 4, 10, 12, 14)}


def test_local_arrays_ghosts_and_strings(start, reader, fortran):
    start()
    lines = fortran("""
        type(gstage_variable) :: v
        type(gstage_region), allocatable :: blocks(:)
        integer(int64) :: a(3, 1), u(4)
        character(8) :: text
        character(2) :: short
        call gstage_open(w, "s", e)
        call gstage_begin_step(w, e)
        call gstage_put(w, "a", reshape([1_int64, 2_int64], [2, 1]), e, local=.true.)
        call gstage_put(w, "a", reshape([3_int64, 4_int64, 5_int64], [3, 1]), e, local=.true.)
        call gstage_put_attribute(w, "gstage_ghosts", 1, e, variable="u")
        call gstage_put(w, "u", [1_int64, 2_int64, -9_int64], e, shape=[4], start=[1])
        call gstage_put(w, "u", [-9_int64, 3_int64, 4_int64], e, shape=[4], start=[2])
        call gstage_put_string(w, "s", "first  ", e, joined=.true.)
        call gstage_put_string(w, "s", "second", e, joined=.true.)
        call gstage_end_step(w, e)
        call gstage_close(w, e)
        call gstage_open(r, "s", e, viewer=.true.)
        call gstage_next_step(r, e)
        call gstage_find_variable(r, "a", v, e)
        call gstage_find_blocks(r, "a", blocks, e)
        if (.not. v%local .or. v%overlaps) error stop "flags"
        call gstage_get(r, "a", a, e, block=blocks(2)%block)
        call gstage_get(r, "u", u, e)
        call show([a(:, 1), u])
        call gstage_get_string(r, "s", text, e, block=1)
        print "(a)", "["//text//"]"
        call gstage_get(r, "a", a, e, block=1)
        call expect(GSTAGE_INVALID)
        call gstage_get(r, "a", a, e, block=0)
        call expect(GSTAGE_NOT_FOUND)
        call gstage_get_string(r, "s", short, e, block=2)
        call expect(GSTAGE_INVALID)
        call gstage_get_string(r, "s", text, e)
        call expect(GSTAGE_INVALID)
        call gstage_close(r, e)
        deallocate(blocks)""")
    assert lines[:2] == ["3 4 5 1 2 3 4", "[first   ]"]
    assert "shape (2, 1), but the array has (3, 1)" in lines[2]
    assert reader().next_step()["s"][...].tolist() == ["first", "second"]
