"""Libraries, by calls, by kinds of stream: none races with a slow kernel before or after it."""

import concurrent.futures
import contextlib
import functools
import itertools
import types
import weakref

import gstage
import numpy as np
import pytest
from gpu_work import (
    CuPy,
    DLPack,
    Interface,
    PyTorch,
    SilentInterface,
    make_stream,
    need_jax,
    occupy,
)
from harness import MIB, Daemon, need_gpu, need_plugin

ROUTES = {"ipc": {"backend": "cuda"}, "staged": {"backend": "host"}, "ucx": {"ingest": "ucx"}}
LIBRARIES = [CuPy, PyTorch, Interface, SilentInterface, DLPack]
COUNTS = {"large": MIB, "small": 1000}  # which take different ways

# Every step has a value of its own, so that what an earlier one left in the arena cannot pass.
fresh_values = itertools.count(1)


@pytest.fixture(scope="module", params=ROUTES)
def daemon(request, tmp_path_factory):
    """One daemon serves many tests, since its context is slow to make."""
    need_gpu()
    if request.param == "ucx":
        need_plugin("transport_ucx")
    directory = tmp_path_factory.mktemp("order") / "contact"
    config = ROUTES[request.param] | {"memory": {"host": "512M"}, "drain_timeout": 0}
    with contextlib.ExitStack() as stack:
        stack.callback(Daemon(directory, config, environment={"GSTAGE_DIR": str(directory)}).stop)
        yield types.SimpleNamespace(directory=directory, names=map(str, itertools.count()))


@pytest.fixture
def ends(daemon):
    """A new writer has not yet kept a reserved array, which would change the way of later ones."""
    name, options = next(daemon.names), {"directory": daemon.directory, "timeout": 30}
    with gstage.Writer(name, **options) as writer, gstage.Reader(name, **options) as reader:
        yield writer, reader


@pytest.fixture(params=["legacy", "per-thread", "blocking", "non-blocking"])
def stream(request):
    return make_stream(request.param)


@pytest.fixture
def worker():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        yield lambda work, *arguments: pool.submit(work, *arguments).result()


def run_here(work, *arguments):
    return work(*arguments)


def new_arrays(library):
    cupy = need_gpu()
    arrays = {name: cupy.full(count, -2, "f4") for name, count in COUNTS.items()}
    cupy.cuda.runtime.deviceSynchronize()
    return {name: library.adopt(array) for name, array in arrays.items()}


def check_step(reader, value):
    step = reader.next_step()
    for name in COUNTS:
        assert np.unique(step[name][...]).tolist() == [value]
    return step


def put_each(step, arrays, **options):
    for name, array in arrays.items():
        step.put(name, array, **options)


def put_many(step, arrays, **options):
    step.put_many(arrays, **options)


@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize("put", [put_each, put_many])
def test_a_put_follows_the_fill_and_precedes_the_next(ends, worker, stream, kind, put):
    (writer, reader), library = ends, kind()
    arrays, other = new_arrays(library), make_stream("non-blocking")

    def fill_and_put(step, value, slow, given):
        occupy(slow)
        with library.working_on(stream):
            for array in arrays.values():
                library.fill(array, value)
            put(step, {name: library.hand_over(a) for name, a in arrays.items()}, stream=given)
            for array in arrays.values():
                library.fill(array, -1)

    # The first round sets things up, which waits for the GPU, and so could hide a race.
    rounds = [(stream, None), (stream, None), (make_stream("legacy"), None), (stream, stream)]
    if kind is not SilentInterface:  # of which gstage can only believe the stream that is given
        rounds += [(stream, other), (other, other)]
    for (slow, given), run in [*itertools.product(rounds, [run_here]), (rounds[0], worker)]:
        with writer.step() as step:
            run(fill_and_put, step, value := next(fresh_values), slow, given)
        check_step(reader, value)
        need_gpu().cuda.runtime.deviceSynchronize()


@pytest.mark.parametrize("kind", [CuPy, PyTorch])
@pytest.mark.parametrize("named", [False, True], ids=["unnamed", "named"])
@pytest.mark.parametrize("kept", [False, True], ids=["dropped", "kept"])
def test_a_step_has_what_fills_its_spans(ends, worker, stream, kind, named, kept):
    (writer, reader), library = ends, kind()
    other, alive = make_stream("non-blocking"), weakref.WeakSet()

    def reserve_and_fill(step, value):
        options = {"gpu": True} | ({"stream": stream} if named else {})
        with library.working_on(stream):
            spans = [step.reserve(name, count, "f4", **options) for name, count in COUNTS.items()]
            alive.update(spans)
            arrays = [library.adopt(span) for span in spans]
            occupy(stream)
            for array in arrays:
                library.fill(array, value)
        return arrays if kept else []

    for run in (run_here, run_here, worker, worker):
        with writer.step() as step:
            arrays = run(reserve_and_fill, step, value := next(fresh_values))
            assert bool(alive) == kept
        with library.working_on(other):
            for late in arrays:
                library.fill(late, -1)
        check_step(reader, value)


@pytest.mark.parametrize("kind", LIBRARIES)
def test_a_read_follows_the_work_on_its_destination(ends, worker, stream, kind):
    (writer, reader), library = ends, kind()
    arrays, cupy = new_arrays(library), need_gpu()

    def spoil(array):
        occupy(stream)
        with library.working_on(stream):
            library.fill(array, -1)
            return library.hand_over(array)

    # Only these two can tell of work on another thread's own stream.
    spoilers = [run_here, run_here] + [worker] * (kind in (Interface, SilentInterface))
    for run in spoilers:
        value = next(fresh_values)
        with writer.step() as step:
            put_each(step, {name: np.full(count, value, "f4") for name, count in COUNTS.items()})
        step = reader.next_step()
        for name, array in arrays.items():
            out = run(spoil, array)
            with library.working_on(stream):
                step[name].read(out=out)
            cupy.cuda.runtime.deviceSynchronize()
            assert bool((array == value).all())


@pytest.mark.parametrize("put", [put_each, put_many])
def test_jax_may_donate_what_it_has_put(ends, stream, put):
    (writer, reader), jax = ends, need_jax()
    arrays = {name: jax.numpy.zeros(count, "float32") for name, count in COUNTS.items()}
    for number, given in enumerate([None, None, stream, stream], 1):
        arrays = slow_increment(jax)(arrays)
        occupy(stream if number % 2 else make_stream("legacy"))
        with writer.step() as step:
            put(step, arrays, stream=given)
    donated, _ = arrays, slow_increment(jax)(arrays)
    assert all(array.is_deleted() for array in donated.values())
    for number in range(1, 5):
        check_step(reader, number)


@functools.cache
def slow_increment(jax):
    def increment(arrays):
        def churn(_, matrix):
            return jax.numpy.tanh(matrix @ matrix)

        matrix = jax.numpy.full((4096, 4096), arrays["small"][0] + 1)
        one = jax.lax.fori_loop(0, 20, churn, matrix)[0, 0].round()
        return {name: array + one for name, array in arrays.items()}

    return jax.jit(increment, donate_argnums=0)


def test_a_pinned_tensor_is_put_after_the_copy_that_fills_it(ends, stream):
    (writer, reader), library = ends, PyTorch()
    arrays = new_arrays(library)
    pinned = {name: array.cpu().pin_memory() for name, array in arrays.items()}
    for value in itertools.islice(fresh_values, 2):
        occupy(stream)
        with library.working_on(stream), writer.step() as step:
            for name, array in arrays.items():
                pinned[name].copy_(array.fill_(value), non_blocking=True)
            put_each(step, pinned)
        check_step(reader, value)


def test_a_tensor_need_not_be_on_the_current_gpu(ends, monkeypatch):
    """With one GPU, PyTorch can only be made to believe that another is current."""
    (writer, reader), library = ends, PyTorch()
    cuda = library.torch.cuda
    arrays = {name: array.fill_(5) for name, array in new_arrays(library).items()}
    with contextlib.ExitStack() as stack:
        if cuda.device_count() > 1:
            stack.enter_context(cuda.device(1))
        else:
            monkeypatch.setattr(cuda, "current_device", lambda: 1)
        with writer.step() as step:
            put_each(step, arrays)
        check_step(reader, 5)["large"].read(out=arrays["large"].zero_())
    assert bool((arrays["large"] == 5).all())
