"""The ADIOS2 engine gives a reader what BP files give it, or refuses by name."""

import contextlib
import importlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

import gstage
import numpy as np
import pytest
from adios2_programs import PROGRAMS, Comparison, must, plugin, sample
from harness import SANITIZED, STEPS_LOST, need_program, run, wait_until
from mock_gpus import DRIVER, GpuArray, MockGpus, with_mock_driver

adios2 = pytest.importorskip("adios2")
Mode, Status = adios2.bindings.Mode, adios2.bindings.StepStatus
TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16"]
as_program = pytest.mark.skipif(SANITIZED, reason="the program would need the sanitizer")


@pytest.fixture
def declare():
    """Declares an IO with the engine and these parameters, or for BP files."""
    library, names = adios2.Adios(), map(str, range(1000))
    # With the mock driver, the plugin has to find the libraries in that directory.
    path = Path(DRIVER).with_name(plugin().name) if DRIVER else plugin()

    def declare_io(files=False, **parameters):
        io = library.declare_io(next(names))
        if not files:
            io.set_engine("plugin")
            io.set_parameters({"PluginName": "gstage", "PluginLibrary": str(path)} | parameters)
        return io

    return declare_io


@pytest.fixture
def contents(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS)
    return importlib.import_module("contents").contents


def put_at_random(io, engine, name, rng):
    """Global arrays get overlaps and holes, and each kind keeps its type from step to step."""
    own = np.random.default_rng(list(name.encode()))
    kind, dtype, ndim = own.integers(6), np.dtype(own.choice(TYPES)), int(own.integers(1, 4))
    shape = rng.integers(1, 6, ndim).tolist()
    joined = int(own.integers(ndim))
    dims = [
        (shape, [0] * ndim, shape),
        ([], [], shape),
        ([adios2.JoinedDim if i == joined else n for i, n in enumerate(shape)], [], shape),
        ([adios2.LocalValueDim], [], []),
        ([], [], []),
        (),
    ][kind]
    if kind == 5:
        variable = io.inquire_variable(name) or io.define_variable(name)
        return engine.put(variable, "é" * int(rng.integers(4)))
    variable = io.inquire_variable(name) or io.define_variable(name, np.zeros(1, dtype), *dims)
    if kind in (0, 2):
        variable.set_shape(dims[0])
    for _ in range(rng.integers(1, 4) if kind < 3 else 1):
        count = [int(rng.integers(1, n + 1)) for n in shape]
        start = [int(rng.integers(n - c + 1)) for n, c in zip(shape, count, strict=True)]
        if kind == 2:
            count = [count[i] if i == joined else n for i, n in enumerate(shape)]
        if kind < 3:
            variable.set_selection([start if kind == 0 else [], count])
        values = rng.integers(0, 70, count if kind < 3 else 1).astype(dtype)
        engine.put(variable, values, rng.choice([Mode.Sync, Mode.Deferred]))
    return None


def write_at_random(io, name, seed):
    rng = np.random.default_rng(seed)
    engine = io.open(name, Mode.Write)
    for step in range(3):
        engine.begin_step()
        for index in np.flatnonzero(rng.random(30) < 0.8):
            put_at_random(io, engine, variable := f"group/v{seed}-{index}", rng)
            if index % 7 == step:
                io.define_attribute("scale", np.ones(index % 2 + 1, TYPES[index % 10]), variable)
        io.define_attribute(f"group/note{step}", ["a", "", "ü"][: step + 1])
        io.define_attribute(f"title{step}", "text")
        engine.end_step()
    engine.close()


@pytest.mark.parametrize("seed", range(int(os.environ.get("GSTAGE_ADIOS2_SEEDS", "5"))))
def test_a_reader_sees_what_it_sees_in_bp_files(start, declare, contents, tmp_path, seed):
    start()
    name = str(tmp_path / "flow.bp")
    write_at_random(declare(), name, seed)
    streamed = list(contents(declare(), name))
    assert not os.path.exists(name)
    write_at_random(declare(files=True), name, seed)
    expected = list(contents(declare(files=True), name))
    assert len(streamed) == len(expected) == 3
    for ours, theirs in zip(streamed, expected, strict=True):
        assert (ours[0], ours[1].keys(), ours[2]) == (theirs[0], theirs[1].keys(), theirs[2])
        for key in ours[1]:
            assert ours[1][key] == theirs[1][key], key


@as_program
def test_cpp_with_ghost_cells_and_spans(start, tmp_path, reader):
    comparison = Comparison(tmp_path)
    package = Path(adios2.__file__).parent
    if not (package / "include").exists():
        pytest.skip("needs the headers in PyPI's adios2")
    flags = [f"-I{package}/include", f"-L{package}", "-ladios2_cxx"]
    flags.append(f"-Wl,-rpath,{package},--allow-shlib-undefined")
    must(need_program("g++"), PROGRAMS / "ghosts.cpp", "-o", "ghosts", *flags, cwd=tmp_path)
    start()
    (comparison.streams / "gstage.yaml").write_text(sample("- IO:"))
    write = "../ghosts write flow.bp"
    for task, config in [("read", "gstage.xml"), ("read", "gstage.yaml"), ("columns", None)]:
        seen = comparison.expect_the_same(write, f"../ghosts {task} flow.bp", config)
        assert seen.count("order: z y x") == 3

    step = reader(str(comparison.streams / "flow"), include_ended=True).next_step()
    assert np.array_equal(step["inside"][...], np.arange(42).reshape(6, 7)[1:-1, 1:-1])
    assert step["inside"].attrs["units"] == "K"
    assert step.attrs["third"]["value"] == np.longdouble(1) / 3


def test_a_reader_takes_a_stream_of_gstages_own(start, declare, capfd):
    start()
    u = np.arange(12.0).reshape(3, 4)
    with gstage.Writer("s") as writer, writer.step() as step:
        step.put("u", u)
        step.put_attribute("units", "K", variable="u")
        step.put("half", u.astype("f2"))
    with adios2.Stream(declare(Stream="s"), "elsewhere/t.sst", "r") as stream:
        for _ in stream.steps():
            assert list(stream.available_variables()) == ["u"]
            assert np.array_equal(stream.read("u", [1, 1], [2, 2]), u[1:, 1:3])
            assert stream.read_attribute("units", "u") == "K"
    assert '"half" is left out' in capfd.readouterr().err


def test_a_reader_is_told_of_a_pause_and_of_a_lost_writer(start, declare):
    start()
    reading = declare().open("s", Mode.Read)
    assert reading.begin_step(adios2.bindings.StepMode.Read, 0.0) == Status.NotReady
    io = declare()
    with pytest.raises(RuntimeError, match="outside the shape"), adios2.Stream(io, "s", "w") as out:
        for _ in out.steps(2):
            out.write("u", np.ones(4), [4], [3 * out.current_step()], [4])
    assert reading.begin_step() == Status.OK
    reading.end_step()
    assert reading.begin_step() == reading.begin_step() == Status.OtherError
    reading.close()


def test_a_writer_with_a_timeout_gives_up_on_a_stalled_reader(start, declare, reader):
    start(host="32M", streams={"s": {"compression": "none"}})
    stalled, values = reader(), np.ones(2**19)
    out = adios2.Stream(declare(Timeout="0.2", Stream="s"), "s", "w")
    while not out.engine.between_step_pairs():  # the daemon may be slow to answer
        with contextlib.suppress(RuntimeError):
            out.begin_step()
    with pytest.raises(RuntimeError, match="timed out"), out:
        for _ in range(1000):
            out.write("u", values)
            out.end_step()
    with pytest.raises(gstage.WriterLost):
        for step in stalled:
            assert np.array_equal(step["u"][...], values)


def test_a_program_without_steps_writes_one(start, declare, reader):
    start()
    with adios2.Stream(declare(stream="s", TIMEOUT=" 30 "), "other.bp", "w") as stream:
        stream.write("u", np.arange(3))
    assert [step["u"][...].tolist() for step in reader()] == [[0, 1, 2]]


def test_a_shape_may_grow_within_a_step(start, declare, tmp_path):
    start()
    name, seen = str(tmp_path / "flow.bp"), []
    for files in (False, True):
        with adios2.Stream(declare(files), name, "w") as stream:
            for _ in stream.steps(2):
                for first, end in [(0, 3), (3, 7), (7, 10)]:
                    stream.write("u", np.arange(first, end), [end], [first], [end - first])
                stream.write("local", np.arange(3), [], [], [3])
        io = declare(files)
        with adios2.Stream(io, name, "r") as stream:
            for _ in stream.steps():
                seen.append((stream.read("u").tolist(), stream.inquire_variable("local").start()))
    assert seen == [(list(range(10)), [])] * 4


def test_a_reader_leaves_the_programs_own_variable_alone(start, declare):
    start()
    with adios2.Stream(declare(), "s.bp", "w") as stream:
        stream.write("u", np.arange(3))
    io = declare()
    io.define_variable("u", np.zeros(7), [7], [0], [7])
    engine = io.open("s.bp", Mode.Read)
    with pytest.raises(ValueError, match="already defined"):
        engine.begin_step()
    engine.close()
    assert io.inquire_variable("u").shape() == [7]


def test_appending_begins_a_run_which_can_be_read_again(start, declare, capfd):
    start()
    for number, mode in enumerate("wa"):
        with adios2.Stream(declare(), "s.bp", mode) as stream:
            stream.write("u", np.array([number]))
    assert capfd.readouterr().err.count("appending begins a new run") == 1
    for number, again in [(0, "off"), (1, "off"), (1, "on")]:
        with adios2.Stream(declare(IncludeEnded=again), "s.bp", "r") as stream:
            assert [stream.read("u").tolist() for _ in stream.steps()] == [[number]]


def test_a_reader_takes_a_recording(start, declare, tmp_path):
    daemon = start(disk={"directory": str(tmp_path / "disk")}, streams={"*/s": {"record": True}})
    with adios2.Stream(declare(), "s.bp", "w") as stream:
        stream.write("u", np.arange(3))
    daemon.stop()
    with adios2.Stream(declare(Recording=str(tmp_path / "disk")), "s.bp", "r") as stream:
        assert [stream.read("u").tolist() for _ in stream.steps()] == [[0, 1, 2]]


def test_programs_share_a_stream_just_if_they_would_share_the_file(
    start, declare, tmp_path, monkeypatch
):
    start()
    places = [
        tmp_path / each for each in ("run1", "run2", "é" * 120 + "/a/run", "é" * 120 + "/b/run")
    ]
    places += [tmp_path / first / ("x" * 250) for first in "ab"]
    outputs = []
    for place in places:
        place.mkdir(parents=True)
        monkeypatch.chdir(place)
        outputs.append(adios2.Stream(declare(), "out.bp", "w"))
    for number, output in enumerate(outputs):
        output.write("u", np.array([number]))
    for output in outputs:
        output.close()
    monkeypatch.chdir(tmp_path)
    for number, place in reversed(list(enumerate(places))):
        os.symlink(place, f"link{number}")
        with adios2.Stream(declare(), f"run1/../link{number}/out.bp/", "r") as stream:
            assert [stream.read("u").tolist() for _ in stream.steps()] == [[number]]


@as_program
def test_the_user_is_told_what_became_of_a_file(tmp_path):
    plugin()
    (tmp_path / "write.py").write_text("""if True:
        import adios2, numpy
        with adios2.Stream("./flow.bp/", "w") as stream:
            stream.write("u", numpy.arange(3))
    """)
    (tmp_path / "hurry.yaml").write_text("drain_timeout: 100ms")

    def write(pattern):
        options = ["--config", "hurry.yaml", "--adios2", pattern]
        return run("gstage", "run", *options, sys.executable, "write.py", cwd=tmp_path, timeout=120)

    mistyped = write("flwo.bp")
    assert mistyped.returncode == 0
    assert '"./flow.bp/" matches no pattern of --adios2, and stays a file' in mistyped.stderr
    unread = write(tmp_path / "flow.bp")
    assert unread.returncode == STEPS_LOST
    assert f'not written as a file. Its steps go to the stream "{tmp_path}/flow"' in unread.stderr
    assert '"./flow.bp/" is from an earlier run' in unread.stderr


def test_what_cannot_be_done_is_refused_by_name(start, declare, capfd):
    start()
    with pytest.raises(ValueError, match='Timeout is "soon"'):
        declare(Timeout="soon").open("s", Mode.Write)
    first, second = (declare(Stream="s").open(f"{each}.bp", Mode.Write) for each in "ab")
    first.begin_step()
    with pytest.raises(ValueError, match='would both be the stream "s"'):
        second.begin_step()
    with pytest.raises(ValueError, match="has an open step"):
        first.begin_step()
    first.close()
    second.close()
    declare().open("t", Mode.ReadRandomAccess).close()
    assert '"t" has shown nothing' in capfd.readouterr().err

    with adios2.Stream(declare(), "t", "w") as stream:
        stream.write("u", np.arange(3))
    with adios2.Stream(declare(), "t", "r") as stream:
        stream.begin_step()
        variable = stream.inquire_variable("u")
        variable.set_step_selection([1, 1])
        with pytest.raises(ValueError, match='"u" has a step selection'):
            stream.engine.get(variable, np.zeros(3, int))
        stream.end_step()


@as_program
def test_the_wrapper_leaves_other_files_and_programs_alone(start, reader, tmp_path):
    plugin()
    start()
    program = """if True:
        import adios2, numpy
        library = adios2.Adios()
        io = library.declare_io("both")
        for name in ("out/a b.bp", "checkpoint.bp", "t.sst"):
            with adios2.Stream(io, name, "w") as stream:
                stream.write("u", numpy.arange(3))
        try:
            adios2.FileReader("t.sst")
        except ValueError as refusal:
            print(refusal)
    """
    patterns = ["--adios2", "./a *.bp/", "--adios2=t"]
    script = f"ls && {shlex.join([sys.executable, '-c', program])}"
    said = must("gstage", "run", *patterns, "--", "sh", "-c", script, cwd=tmp_path)
    assert '"t.sst" is opened for random access' in said
    assert [path.name for path in tmp_path.rglob("*.bp")] == ["checkpoint.bp"]
    for name in ("out/a b", "t"):
        step = reader(str(tmp_path / name), include_ended=True).next_step()
        assert step["u"][...].tolist() == [0, 1, 2]
    assert "takes the name of a file" in run("gstage", "run", "--adios2", "--", "true").stderr


def test_another_adios2_is_refused(tmp_path):
    """This program stands for one that has ADIOS2 linked statically, or in another version."""
    (tmp_path / "other.cpp").write_text("""
        #include <dlfcn.h>
        #include <stdexcept>
        #include <stdio.h>
        int main(int, char **argv) try {
            void *create = dlsym(dlopen(argv[1], RTLD_LAZY), "EngineCreate");
            ((void (*)(void *, void *, int))create)(0, 0, 0);
        } catch (const std::runtime_error &error) { puts(error.what()); }
    """)
    subprocess.run([need_program("g++"), "other.cpp", "-ldl"], cwd=tmp_path, check=True)
    assert "needs ADIOS2 2.12 as a shared library" in must("./a.out", plugin(), cwd=tmp_path)


class GpuProgram:
    """Puts arrays from the mock GPU, through the bindings' calls that take an address."""

    def __init__(self, io, count):
        io.set_parameter("Stream", "s")
        self.engine = io.open("s", Mode.Write)
        size = [1000]
        self.variables = [
            io.define_variable(f"u{i}", np.zeros(1, "f4"), size, [0], size) for i in range(count)
        ]

    def put(self, index, array):
        address = GpuArray(array).__cuda_array_interface__["data"][0]
        self.engine.impl.Put(self.variables[index].impl, address, Mode.Deferred)


@pytest.fixture
def gpus(start, mock_gpu, tmp_path):
    return MockGpus(start, mock_gpu, tmp_path)


@with_mock_driver
def test_gpu_arrays_share_a_launch_and_are_free_after_the_step(gpus, declare):
    daemon = gpus.start()
    program, arrays = GpuProgram(declare(), 20), np.zeros((20, 1000), "f4")
    gpus.pause()
    costs = []
    for step in range(6):
        launches, waits = gpus.count("copy_launches"), gpus.count("waits")
        program.engine.begin_step()
        for index, array in enumerate(arrays):
            array[:] = 100 * step + index
            program.put(index, array)
        program.engine.end_step()
        arrays[:] = -1
        wait_until(lambda step=step: daemon.stream()["steps"] == step + 1)
        costs.append((gpus.count("copy_launches") - launches, gpus.count("waits") - waits))
    # A batch is cut where it has to wait for room, as in the first steps.
    assert costs[0] == (20, 40)
    assert min(costs) == (1, 2)
    program.engine.close()

    io = declare(Stream="s")
    engine = io.open("s", Mode.Read)
    for step in range(6):
        assert engine.begin_step() == Status.OK
        for index, array in enumerate(arrays):
            address = GpuArray(array).__cuda_array_interface__["data"][0]
            engine.impl.Get(io.inquire_variable(f"u{index}").impl, address, Mode.Deferred)
        engine.end_step()
        assert (arrays == 100 * step + np.arange(20)[:, None]).all()
    engine.close()


@with_mock_driver
def test_one_gpu_buffer_may_serve_several_puts(gpus, declare, reader):
    """The variables that share it begin only in the third step."""
    gpus.start()
    program, own, scratch = GpuProgram(declare(), 3), np.zeros(1000, "f4"), np.zeros(1000, "f4")
    gpus.pause()
    for step in range(4):
        program.engine.begin_step()
        for index, array in enumerate([own, scratch, scratch][: 1 if step < 2 else 3]):
            array[:] = 10 * step + index
            program.put(index, array)
        program.engine.end_step()
    program.engine.close()
    found = [np.unique(step[name][...]).item() for step in reader() for name in step]
    assert found == [0, 10, 20, 21, 22, 30, 31, 32]


@with_mock_driver
def test_a_gpu_buffer_that_is_overwritten_while_its_put_waits_is_refused(gpus, declare, reader):
    def write(io):
        program, memory = GpuProgram(io, 2), np.zeros(2000, "f4")
        for step, offset in enumerate([1000, 1000, 500]):
            program.engine.begin_step()
            try:
                for index, array in enumerate([memory[:1000], memory[offset:][:1000]]):
                    array[:] = 10 * step + index
                    program.put(index, array)
            except ValueError:
                program.engine.close()
                raise
            program.engine.end_step()
        program.engine.close()

    gpus.start()
    steps, found = reader(), []
    with pytest.raises(ValueError, match='"u1" is put from the GPU memory of "u0"'):
        write(declare())
    with pytest.raises(gstage.WriterLost):
        found += (step["u0"].max for step in steps)
    write(declare(DeferGPUPuts="off"))
    assert found + [step["u0"].max for step in steps] == [0, 10, 0, 10, 20]


@with_mock_driver
def test_a_program_on_the_default_stream_need_not_wait(gpus, declare, reader):
    gpus.start()
    program, array = GpuProgram(declare(WaitForGPU="off"), 1), np.ones(1000, "f4")
    waits = gpus.count("waits")
    for _ in range(2):
        program.engine.begin_step()
        program.put(0, array)
        program.engine.end_step()
    assert gpus.count("waits") == waits
    program.engine.close()
    assert [step["u0"][...].sum() for step in reader()] == [1000, 1000]
