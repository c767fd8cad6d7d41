"""`export` and `replay` with odd values, old files, damaged files and full disks."""

# ruff: noqa: F811

import json
import os
import shutil
import textwrap
from pathlib import Path

import gstage
import numpy as np
import pytest
from commands import fails, needs, script, succeeds
from gstage._npy import in_numeric_order
from harness import MIB, check_step, run, write_steps
from specimens import ATTRIBUTES, described
from test_files import ADIOS2, ALL_KINDS, KINDS, round_trip, workplace  # noqa: F401

pytestmark = needs("tqdm")


@pytest.mark.parametrize("kind", KINDS)
def test_what_releases_have_stored_opens_whole(start, reader, kind):
    released = Path(os.environ.get("GSTAGE_TEST_DATA", "/nonexistent")).parent / "released"
    samples = sorted(released.glob("*/flow.bp" if kind == "bp" else "*/flow"))
    if not samples:
        pytest.skip("needs the directory `released` beside GSTAGE_TEST_DATA")
    start()
    for sample in samples:
        succeeds("replay", sample, sample.parent.name)
        numbers = []
        for step in reader(sample.parent.name):
            u, x, mesh = step["u"], step["x"], step["mesh"]
            expected = np.arange(24, dtype="f4").reshape(2, 3, 4) + step.number
            assert (described(u[...]), u.attrs) == (described(expected), {"units": "m/s"})
            assert (x[...].tolist(), x.joined) == (list(range(step.number + 1)), True)
            assert (mesh[...].tolist(), mesh.static) == (list(range(5)), True)
            assert (len(step), step.attrs["spacing"].tolist()) == (3, [0.5, 0.25, 0.25])
            numbers.append(step.number)
        assert numbers == [0, 1, 2]


@pytest.mark.parametrize("kind", KINDS)
def test_attributes_come_back_even_as_their_types_change(start, reader, kind):
    names, values = list(ATTRIBUTES), list(ATTRIBUTES.values())
    steps = [dict(zip(names, values[n:] + values[:n], strict=True)) for n in range(len(names))]
    with start().writer() as writer:
        for attributes in steps:
            with writer.step() as step:
                for name, value in attributes.items():
                    step.put_attribute(name, value)
    round_trip(kind)
    for step, attributes in zip(reader("again", include_ended=True), steps, strict=True):
        for name, value in step.attrs.items():
            assert described(value) == described(attributes.pop(name)), (step.number, name)
        assert not attributes


@pytest.mark.parametrize("kind", KINDS)
def test_a_configured_fill_value_survives_export_and_replay(start, reader, kind):
    daemon = start(streams={"s": {"fill_value": -9999}})
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", np.float32([1, -9999, 3]))
    round_trip(kind)
    u = reader("again", include_ended=True).next_step()["u"]
    assert (u.min, u.attrs, u[1]) == (1, {"_FillValue": -9999}, -9999)


def test_npy_files_are_replayed_in_numeric_order(start, reader):
    start()
    for number in range(12):
        np.save(f"u_{number}.npy", number)
    succeeds("replay", *sorted(os.listdir()), "s", "--as", "u")
    assert [step["u"][...] for step in reader()] == list(range(12))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("u_0 u_10 u_11 u_1 u_2", "u_0 u_1 u_2 u_10 u_11"),  # as a shell sorts in English
        ("t0.25 t0.5 t10.0 t2.0", "t0.25 t0.5 t2.0 t10.0"),
        ("10/u 9/u", "9/u 10/u"),
        ("u_2 u_1 u_0", "u_2 u_1 u_0"),
        ("u_1 u_1 u_0", "u_1 u_1 u_0"),
        ("start1 end2", "start1 end2"),
    ],
)
def test_only_a_shells_order_is_changed(given, expected):
    paths = [Path(f"{name}.npy") for name in given.split()]
    assert [str(path)[:-4] for path in in_numeric_order(paths)] == expected.split()


@ADIOS2
@pytest.mark.parametrize("engine", ["BP4", "BP5"])
def test_what_the_bindings_cannot_read_is_named_and_the_rest_is_replayed(start, reader, engine):
    """ADIOS2's C library writes what its Python bindings cannot."""
    import adios2

    library = next(Path(adios2.__file__).parent.glob("libadios2_c.so*"), None)
    if not library:
        pytest.skip("needs the C library of ADIOS2's wheel")
    code = f"""
        from ctypes import *
        library = CDLL({str(library)!r})
        def call(name, *arguments):
            function = getattr(library, "adios2_" + name)
            function.restype = c_void_p
            return c_void_p(function(*arguments))
        STRING, DOUBLE, LONG_DOUBLE, SYNC = 0, 2, 13, 5
        io = call("declare_io", call("init_serial"), b"io")
        call("set_engine", io, b"{engine}")
        file = call("open", io, b"theirs.bp", 1)
        call("begin_step", file, 0, c_float(-1), byref(c_int()))
        third, none = byref(c_longdouble(1 / 3)), c_size_t(0)
        call("define_attribute", io, b"wide", LONG_DOUBLE, third)
        call("define_attribute", io, b"u/units", STRING, b"\\xb0C")
        call("define_attribute_array", io, b"species", STRING, (c_char_p * 1)(b"e"), c_size_t(1))
        for name, kind, value in (b"u", DOUBLE, byref(c_double(2))), (b"v", LONG_DOUBLE, third):
            variable = call("define_variable", io, name, kind, none, None, None, None, 0)
            call("put", file, variable, value, SYNC)
        each = byref(c_size_t(-3))
        host = call("define_variable", io, b"host", STRING, c_size_t(1), each, None, None, 0)
        call("put", file, host, b"node0", SYNC)
        call("end_step", file)
        call("close", file)"""
    script(textwrap.dedent(code))
    start()
    said = succeeds("replay", "theirs.bp", "s").stderr
    for part in (
        "'wide' is a long double",
        "'units' of 'u' is not UTF-8",
        "'v' is of long doubles",
    ):
        assert part in said
    step = reader().next_step()
    assert (step["u"][...], step["u"].attrs, step["v"][...]) == (2, {"units": "°C"}, 1 / 3)
    assert step.attrs["species"] == ["e"]
    assert step.attrs["wide"] == pytest.approx(1 / 3)
    assert step["host"][...] == ["node0"] if engine == "BP4" else "'host' is left out" in said
    assert "host" not in succeeds("replay", "theirs.bp", "u", "--variables", "u").stderr


def whole_steps(stream):
    numbers = []
    with gstage.Reader(stream, timeout=30) as steps, pytest.raises(gstage.WriterLost):
        numbers.extend(map(check_step, steps))
    return numbers


@ADIOS2
def test_a_bp_file_whose_metadata_is_cut_gives_its_whole_steps_and_an_error(start):
    with start().writer() as writer:
        write_steps(writer, range(5))
    succeeds("export", "s", "whole.bp")
    size = {path.name: path.stat().st_size for path in Path("whole.bp").iterdir()}
    record = 41  # of a step, in the index
    cuts = [
        ("md.idx", 0, 0),
        ("md.idx", 40, 0),
        ("md.idx", size["md.idx"] // 2, 1),
        ("md.idx", size["md.idx"] - record, 4),
        ("md.0", 0, 0),
        ("md.0", size["md.0"] - 1, 4),
        ("mmd.0", size["mmd.0"] // 2, 0),
    ]
    for number, (name, length, steps) in enumerate(cuts):
        shutil.copytree("whole.bp", f"{number}.bp")
        os.truncate(f"{number}.bp/{name}", length)
        said = fails("replay", f"{number}.bp", f"cut{number}")
        assert f"{number}.bp is damaged" in said and name in said
        assert whole_steps(f"cut{number}") == list(range(steps)) if steps else "no step" in said


@pytest.fixture
def small_disk(workplace, cleanup):
    (workplace / "disk").mkdir()
    if run("mount", "-t", "tmpfs", "-o", "size=3M", "none", workplace / "disk").returncode:
        pytest.skip("mounting is not permitted")
    cleanup.callback(run, "umount", workplace / "disk")


@pytest.mark.parametrize("size", [4096, MIB])
@pytest.mark.parametrize("kind", ALL_KINDS)
def test_a_full_disk_is_named_and_the_whole_steps_are_kept(start, reader, small_disk, kind, size):
    Path("disk/other").write_bytes(bytes(3 * MIB - 60 * size if size < MIB else 0))
    with start().writer() as writer:
        write_steps(writer, range(70 if size < MIB else 4), size)
    said = fails("export", "s", f"disk/out.{kind}")
    assert "No space left" in said and f"disk/out.{kind}" in said
    assert not list(Path("disk").rglob("*.partial"))
    written = int(said.split()[1])
    if kind == "vtkhdf":
        listed = json.loads(Path("disk/out.vtkhdf/fields.hdf.series").read_text())["files"]
        assert len(listed) == written > 0
    else:
        succeeds("replay", f"disk/out.{kind}", "again")
        assert [check_step(step, size) for step in reader("again")] == list(range(written)) != []
