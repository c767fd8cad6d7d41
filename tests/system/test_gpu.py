"""What only a GPU can show. Tests elsewhere with the `way` and `space` fixtures use it too."""

import os

import numpy as np
import pytest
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
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jnp = pytest.importorskip("jax.numpy")
    with start().writer() as writer:
        for number in range(5):
            with writer.step() as step:
                step.put("u", jnp.full((2048, 2048), number, "float32") @ jnp.eye(2048))
    assert [(step["u"].min, step["u"].max) for step in reader()] == [(n, n) for n in range(5)]
