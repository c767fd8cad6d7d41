"""What only a GPU can show. Tests elsewhere with the `way` and `space` fixtures use it too."""

import functools
import gc
import types
import weakref

import numpy as np
import pytest
from gpu_work import need_jax, occupy
from harness import MIB, check_step, need_gpu, need_program, run, write_steps


@pytest.fixture(autouse=True)
def cupy():
    return need_gpu()


@pytest.mark.parametrize(
    "config", [{"backend": "cuda"}, {"ingest": "ucx"}, {"backend": "host"}], ids=str
)
def test_allocators_streams_and_layouts(start, config):
    start("1G", **config)
    done = run(need_program("test_gpu_memory"))
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("backend", ["cuda", "host"])
@pytest.mark.parametrize("test", ["reset_*", "another_thread_*"])
def test_a_reset_and_a_capture_in_a_process_that_has_pinned_nothing_yet(start, backend, test):
    start("1G", backend=backend)
    done = run(need_program("test_gpu_memory"), test)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_gpu_hidden_from_the_daemon(start, reader, cupy):
    daemon = start(environment={"CUDA_VISIBLE_DEVICES": ""})
    with daemon.writer() as writer:
        write_steps(writer, range(2), 8 * MIB, move=cupy.asarray)
        writer.flush()
        assert daemon.stream()["writers"][0]["path"] == "host-staged"
    assert [check_step(step, 8 * MIB) for step in reader()] == [0, 1]


def test_a_gpu_that_is_not_among_the_daemons(start, reader, cupy, mock_gpu):
    daemon = start(environment=mock_gpu)
    with daemon.writer() as writer:
        write_steps(writer, range(2), 8 * MIB, move=cupy.asarray)
        writer.flush()
        assert daemon.stream()["writers"][0]["path"] == "host-staged"
    assert [check_step(step, 8 * MIB) for step in reader()] == [0, 1]


def test_a_full_gpu_stages_through_the_host(start, reader, cupy):
    daemon = start()
    array = cupy.asarray(np.arange(4 * MIB))
    hoard = cupy.cuda.runtime.malloc(cupy.cuda.runtime.memGetInfo()[0] - 64 * MIB)
    try:
        with daemon.writer() as writer:
            with writer.step() as step:
                step.put("u", array)
            writer.flush()
            assert daemon.stream()["writers"][0]["path"] == "host-staged"
    finally:
        cupy.cuda.runtime.free(hoard)
    assert np.array_equal(reader().next_step()["u"][...], np.arange(4 * MIB))


def test_a_gpu_that_is_full_at_the_start_is_used_once_it_has_room(start, reader, cupy):
    cupy.empty(4 * MIB, "i4")[...] = 3  # loads the kernel while there is room for it
    hoard = cupy.cuda.runtime.malloc(cupy.cuda.runtime.memGetInfo()[0] - 64 * MIB)
    try:
        daemon = start(backend="cuda")
        with daemon.writer("early") as writer, writer.step() as step:
            cupy.asarray(step.reserve("u", 4 * MIB, "i4", gpu=True))[...] = 3
    finally:
        cupy.cuda.runtime.free(hoard)
    assert reader("early").next_step()["u"].min == 3
    with daemon.writer() as writer:
        write_steps(writer, [0], 8 * MIB, move=cupy.asarray)
        writer.flush()
        assert daemon.stream()["writers"][0]["path"] == "cuda-ipc"


def test_writers_share_the_device_budget(start, reader, cupy):
    daemon = start(device="128M")
    steps = reader()
    writers = []
    for rank in range(6):
        writers.append(daemon.writer(rank=rank, size=6))
        write_steps(writers[-1], [0], 24 * MIB, rank, cupy.asarray)
    assert check_step(steps.next_step(), 24 * MIB) == 0
    gpu = daemon.status()["gpus"][0]
    assert gpu["peak_arena_bytes"] + gpu["scratch_bytes"] <= 128 * MIB
    for writer in writers:
        writer.close()


def test_small_steps_run_no_kernel_and_compress_as_well(start, reader, cupy):
    field = np.cumsum(np.random.default_rng(1).normal(size=(5, 250, 500)), 2).astype("f4")
    field[1, 2, 3] = np.nan
    ratios = {}
    for where in ("cpu", "gpu"):
        daemon = start(threads=4, small_steps=where)
        with daemon.writer(where) as writer:
            for number in range(3):
                with writer.step() as step:
                    for i, plane in enumerate(cupy.asarray(field + number)):
                        step.put(f"u{i}", plane, static=i == 2)
                writer.flush()
        assert (daemon.status()["gpus"][0]["busy_seconds"] > 0) == (where == "gpu")
        ratios[where] = daemon.stream(where)["ratio"]
        steps = reader(where)
        for number in range(3):
            step = steps.next_step()
            for i, plane in enumerate(field + number):
                assert np.array_equal(step[f"u{i}"][...], plane, equal_nan=True)
                assert (step[f"u{i}"].max, step[f"u{i}"].nan_count) == (np.nanmax(plane), i == 1)
        daemon.stop()
    assert ratios["cpu"] > 0.98 * ratios["gpu"] > 1.1


@pytest.mark.parametrize("fill", [None, -9])
def test_an_uncompressed_step_runs_a_kernel_only_for_a_fill_value(start, reader, cupy, fill):
    daemon = start(streams={"s": {"compression": "none", "fill_value": fill or "none"}})
    values = np.arange(8 * MIB + 3, dtype="f4")
    values[[0, 5 * MIB, -1]] = -9, np.nan, np.inf
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", cupy.asarray(values))
    u = reader().next_step()["u"]
    assert (u.min, u.max, u.nan_count) == (1 if fill else -9, np.inf, 1)
    assert np.array_equal(u[...], values, equal_nan=True)
    assert (daemon.status()["gpus"][0]["busy_seconds"] > 0) == bool(fill)


@pytest.mark.parametrize("compression", ["lossless", "none", {"relative_bound": 1e-3}], ids=str)
def test_steps_that_are_many_times_the_budget(start, reader, cupy, compression):
    daemon = start("2G", device="96M", streams={"s": {"compression": compression}})
    field = cupy.cumsum(cupy.random.default_rng(1).standard_normal((250, 501, 499), "f4"), 2)
    with daemon.writer() as writer:
        for number in range(3):
            with writer.step() as step:
                step.put("u", field + number)
        writer.flush()
        gpu = daemon.status()["gpus"][0]
        assert gpu["arena_bytes"] + gpu["scratch_bytes"] <= gpu["budget_bytes"]
    steps = reader()
    for number in range(3):
        u, expected = steps.next_step()["u"], (field + number).get()
        assert (u.min, u.max) == (expected.min(), expected.max())
        assert np.abs(u[...] - expected).max() <= u.error_bound <= 1e-3 * np.ptp(expected)
        assert (u.error_bound > 0) == isinstance(compression, dict)


def test_cupy_on_a_stream_of_its_own(start, reader, cupy):
    with start().writer() as writer, cupy.cuda.Stream(non_blocking=True):
        for _ in range(2):  # the second time, nothing is being set up
            array = cupy.zeros((2048, 2048), "f4")
            for _ in range(200):
                array += 1
            with writer.step() as step:
                step.put("u", array.T[::2])
            array[...] = -1
        out = cupy.zeros((1024, 2048), "f4")
        writer.flush()
        reader().seek(1)["u"].read(out=out)
        assert bool((out == 200).all())


def test_pytorch_on_a_stream_of_its_own(start, reader):
    torch = pytest.importorskip("torch")
    with start().writer() as writer, torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            tensor = torch.zeros(2048, 2048, device="cuda", dtype=torch.bfloat16)
            for _ in range(200):
                tensor += 1
            with writer.step() as step:
                step.put("u", tensor.requires_grad_().T[::2])
                step.put("z", torch.full((300, 300), 1 + 2j, device="cuda").conj())
            tensor.detach().fill_(-1)
        writer.flush()
        step = reader().seek(1)
        out = step["u"].read(out=torch.zeros(1024, 2048, device="cuda", dtype=torch.bfloat16))
        assert (step["u"].min, step["u"].max, bool((out == 200).all())) == (200, 200, True)
        assert (step["z"][...] == 1 - 2j).all()


def test_jax_arrays_that_are_dropped_at_once(start, reader):
    jnp = need_jax().numpy
    with start().writer() as writer:
        for number in range(5):
            with writer.step() as step:
                step.put("u", jnp.full((2048, 2048), number, "float32") @ jnp.eye(2048))
    assert [(step["u"].min, step["u"].max) for step in reader()] == [(n, n) for n in range(5)]


def test_the_cuda_array_interface_names_the_stream_and_the_array_is_kept(start, reader, cupy):
    class Foreign(types.SimpleNamespace):
        pass

    stream = cupy.cuda.Stream(non_blocking=True)
    with start().writer() as writer:
        for number in range(2):
            with stream:
                array = cupy.full((1024, 1024), -1, "f4")
                occupy(stream, 0.3)
                array.fill(number)
                foreign = Foreign(
                    keeps=array, __cuda_array_interface__=array.__cuda_array_interface__
                )
            with writer.step() as step:
                step.put("u", foreign)
                alive = weakref.ref(foreign)
                del foreign, array
                gc.collect()
                assert alive()
            writer.flush()
            assert not alive()
    assert [(step["u"].min, step["u"].max) for step in reader()] == [(0, 0), (1, 1)]


@pytest.mark.parametrize("library", ["cupy", "torch", "jax"])
def test_booleans_make_the_round_trip(start, reader, cupy, library):
    expected = (np.arange(MIB).reshape(1024, 1024) % 3 == 0).T[::2]
    if library == "torch":
        adopt = functools.partial(pytest.importorskip("torch").as_tensor, device="cuda")
    else:
        adopt = cupy.asarray if library == "cupy" else need_jax().numpy.asarray
    with start().writer() as writer, writer.step() as step:
        step.put("mask", adopt(expected.base).reshape(1024, 1024).T[::2])
    mask = reader().next_step()["mask"]
    assert (mask.dtype, np.array_equal(mask[...], expected)) == (bool, True)
    if library != "jax":
        assert mask.read(out=adopt(~expected)).tolist() == expected.tolist()
