"""What the Python package adds to the C API."""

# ruff: noqa: F811

import concurrent.futures
import json
import sys
import time
import tracemalloc
import types

import gstage
import numpy as np
import pytest
from commands import needs, script, step_of  # noqa: F401
from gstage import _arrays
from harness import MIB, write_steps
from test_cluster import mpirun, output_of  # noqa: F401


class ThroughDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class ThroughInterface:
    def __init__(self, array):
        self.array, self.__array_interface__ = array, array.__array_interface__


@pytest.mark.parametrize(
    "wrap", [np.asarray, np.ma.asarray, ThroughDlpack, ThroughInterface, memoryview]
)
def test_strided_arrays_are_put_without_a_copy(start, reader, wrap):
    view = np.arange(MIB, dtype="f8").reshape(1024, -1).T[::-1, 3::2]
    given = wrap(view)
    with start().writer() as writer, writer.step() as step:
        tracemalloc.start()
        step.put("u", given, shape=view.shape)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < view.nbytes / 20
    assert np.array_equal(reader().next_step()["u"], view)


def test_arrays_that_need_converting(step_of):
    numbers = np.arange(1, 7).reshape(2, 3)
    swapped = {kind: numbers.astype(f">{kind}").T for kind in ("i2", "u8", "f2", "f4", "f8", "c8")}
    masked = np.ma.masked_equal(numbers.astype(">f4"), 2)
    step = step_of(swapped | {"masked": masked, "list": [1.5, 2]}, {(None, "a"): swapped["f4"][0]})
    for kind in swapped:
        assert (step[kind].dtype, step[kind][...].tolist()) == (kind, numbers.T.tolist())
    assert np.array_equal(step["masked"], masked.filled(np.nan), equal_nan=True)
    assert (step["list"][0], step.attrs["a"].tolist()) == (1.5, [1, 4])
    assert (step["f4"].error_bound, step["f4"].static) == (0.0, False)


def test_an_address_that_nothing_can_read_is_refused(start):
    with start().writer() as writer, writer.step() as step:
        for address in (3, 4096, 2**60 + 1):
            interface = {"data": (address, False), "shape": (1,), "typestr": "|u1", "version": 3}
            with pytest.raises(gstage.Invalid, match="is not host memory"):
                step.put("u", types.SimpleNamespace(__cuda_array_interface__=interface))


def test_what_cannot_be_put_is_refused_by_name(start):
    with start().writer() as writer, writer.step() as step:
        for array, options, message in [
            (np.ones(2, np.longdouble), {}, "'u': float128 is not an element type"),
            (np.zeros(2, "i4,O"), {}, "'u': .* not plain bytes"),
            (np.zeros((1,) * 9), {}, "dimensions"),
            (np.zeros(2), {"shape": (2, 2)}, "has 1 dimensions, but shape"),
            (np.zeros(2), {"shape": 2, "start": -1}, "must be from 0"),
        ]:
            with pytest.raises(gstage.Invalid, match=message):
                step.put("u", array, **options)


def test_many_puts_at_once(start, reader, space):
    arrays = {f"u{n}": np.full((2, 3), n, "f4" if n % 2 else "i8")[:, ::-1] for n in range(50)}
    with start(**space.config).writer() as writer, writer.step() as step:
        step.put_many({name: space.move(a) for name, a in arrays.items()}, shape=(4, 3))
        step.put_many({"list": [1, 2], "swapped": np.ones(2, ">f8")}, joined=True)
        with pytest.raises(gstage.OutOfBounds, match="long") as caught:
            step.put_many({"short": [1], "long": [1, 2, 3], "late": [1]}, shape=2)
    step = reader().next_step()
    assert (caught.value.done, set(step) - set(arrays)) == (1, {"list", "swapped", "short"})
    assert all(np.array_equal(step[name][:2], array) for name, array in arrays.items())
    assert (step["list"][...].tolist(), step["swapped"].joined) == ([1, 2], True)


def test_gpu_arrays_are_described_with_their_producers_stream(monkeypatch):
    interface = {"shape": (2, 3), "typestr": "<f4", "data": (4096, False), "strides": (4, 8)}
    array = types.SimpleNamespace(__cuda_array_interface__=interface | {"stream": 77})
    float32 = _arrays.type_named("float32")
    assert _arrays.describe(array) == ((4096, float32, (2, 3), (4, 8), _arrays.GPU, 77), array)
    assert _arrays.describe(array, types.SimpleNamespace(cuda_stream=5))[0].stream == 5
    array.__cuda_array_interface__["typestr"] = ">f4"
    with pytest.raises(gstage.Invalid, match="byte order"):
        _arrays.describe(array)


def test_reading_into_given_arrays(step_of):
    u = np.arange(12.0).reshape(3, 4)
    step = step_of({"u": u, "n": 5})
    out = np.zeros((4, 6)).T[::-2]
    assert step.read(out={"u": out}).keys() == {"u"}
    assert np.array_equal(out, u)
    row = np.zeros(4)
    step["u"].read(1, out=ThroughDlpack(row))
    assert row.tolist() == [4, 5, 6, 7]
    assert step.read(["u", "n"], out={"u": out})["n"] == 5
    for wrong, message in [
        (np.zeros((3, 3)), r"has shape \(3, 4\), but out \(3, 3\)"),
        (np.zeros((3, 4), "f4"), "float32"),
        (np.zeros((3, 4), ">f8"), "byte order"),
        (np.broadcast_to(0.0, (3, 4)), "writable"),
        ([0.0] * 12, "must be an array"),
    ]:
        with pytest.raises(gstage.Invalid, match=message):
            step["u"].read(out=wrong)
    with pytest.raises(gstage.Invalid, match=r"0\.5 does not fit 'n'"):
        step["n"].read(fill=0.5)


@needs("xarray")
def test_to_xarray(step_of):
    attributes = {(None, "spacing"): [2, 0.5], (None, "dims"): ["lat", "lon"]}
    attributes |= {("u", "origin"): [10, 0], ("u", "units"): "K"}
    step = step_of({"u": np.arange(6).reshape(2, 3), "time": 4.0, "line": [1, 2, 3]}, attributes)
    dataset = step.to_xarray()
    assert (dataset.u.sel(lat=12, lon=1.0), dataset.u.units, dataset.time) == (5, "K", 4)
    assert (dataset.line.dims, list(dataset.coords)) == (("x_3",), ["lat", "lon"])


def test_a_wait_lets_other_threads_run(start, reader):
    daemon = start()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(reader(timeout=60).next_step)
        time.sleep(0.2)
        with daemon.writer() as writer:
            write_steps(writer, [0])
        assert waiting.result().number == 0


def test_threads_that_share_a_reader_take_turns(step_of):
    u = np.random.default_rng(0).random((64, 20_000))
    variable = step_of({"u": u})["u"]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(variable.read, range(64))), u)


def test_ctrl_c_ends_a_writers_wait(start, actor):
    start("64M")
    writer = actor("""
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        writer = gstage.Writer("s", timeout=None)
        signal.alarm(1)
        try:
            write_steps(writer, range(1000), MIB)
        except KeyboardInterrupt:
            say("interrupted")
            os._exit(0)""")
    assert writer.finish() == ["interrupted"]


@needs()
def test_a_program_can_end_while_a_daemon_thread_waits(start):
    start()
    code = "threading.Thread(target=gstage.Reader('s').next_step, daemon=True).start()"
    assert script(f"import gstage, threading, time; {code}; time.sleep(0.2); print(1)") == "1\n"


@needs("mpi4py")
def test_mpi4py_communicators(start, mpirun):
    start()
    code = """if True:
        import gstage
        from mpi4py.MPI import COMM_WORLD as comm
        with gstage.Writer("s", comm=comm) as writer:
            for number in range(2):
                with writer.step() as step:
                    step.put("u", [10 * number + comm.rank], joined=True)
        with gstage.Reader("s", comm=comm) as reader:
            found = comm.gather([int(step["u"][2 - comm.rank]) for step in reader])
        if found:
            print(found)"""
    assert json.loads(output_of(mpirun("-n", 3, sys.executable, "-c", code))) == [
        [2, 12],
        [1, 11],
        [0, 10],
    ]
