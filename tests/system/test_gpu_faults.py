"""A GPU that cannot serve: found at the start, in `doctor` or later, and survived."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import gstage
import numpy as np
import pytest
from harness import MIB, check_step, need_gpu, need_program, run, write_steps

# The driver must then compile every kernel from PTX, and may not.
NO_KERNELS = {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1"}


@pytest.fixture
def fault(tmp_path):
    return tmp_path / "fault"


@pytest.fixture(params=["kernel", "wrong", "real"])
def broken(request, mock_gpu, fault):
    """The environment of a daemon whose GPU is listed, and cannot encode."""
    if request.param == "real":
        return need_gpu() and NO_KERNELS
    fault.write_text(request.param)
    return mock_gpu | {"MOCK_GPU_FAULT": str(fault)}


def test_it_is_found_at_the_start(start, reader, broken):
    with pytest.raises(AssertionError, match="backend cuda cannot start"):
        start(node="named", environment=broken, backend="cuda")
    daemon = start(environment=broken)
    assert "backend: host, since" in daemon.log.read_text()
    move = need_gpu().asarray if broken is NO_KERNELS else np.asarray
    with daemon.writer() as writer:
        write_steps(writer, range(2), 24 * MIB, move=move)
    assert [check_step(step, 24 * MIB) for step in reader()] == [0, 1]


@pytest.mark.parametrize(("backend", "mark"), [("auto", "note"), ("cuda", "FAIL")])
def test_doctor_finds_it(tmp_path, broken, backend, mark):
    (tmp_path / "doctor.yaml").write_text(f"backend: {backend}")
    done = run("gstaged", "--doctor", "-c", tmp_path / "doctor.yaml", environment=broken)
    assert [line.split()[0] for line in done.stdout.splitlines() if line[6:9] == "GPU"] == [mark]
    assert "CMAKE_CUDA_ARCHITECTURES" in done.stdout
    assert done.returncode == (mark == "FAIL")


def test_a_gpu_that_is_only_full_at_the_start_is_kept(start, mock_gpu, fault):
    fault.write_text("memory")
    daemon = start(environment=mock_gpu | {"MOCK_GPU_FAULT": str(fault)}, backend="cuda")
    assert [gpu["name"] for gpu in daemon.status()["gpus"]] == ["Mock GPU"]


def test_the_trial_leaves_no_context_behind(start):
    need_gpu()
    daemon = start(backend="cuda")

    def device_mappings():
        return Path(f"/proc/{daemon.process.pid}/maps").read_text().count("/dev/nvidia")

    idle = device_mappings()
    with daemon.writer() as writer:
        write_steps(writer, [0], 8 * MIB, move=need_gpu().asarray)
        assert idle < device_mappings() / 2


@pytest.fixture
def failing(start, mock_gpu, fault):
    """Starts a daemon on the real GPU, which fails once `fault` says how."""
    need_gpu()
    real = next(Path(shutil.which("gstaged")).parents[1].glob("lib*/libgstage_backend_cuda.so"))
    variables = mock_gpu | {"MOCK_GPU_FAULT": str(fault), "MOCK_GPU_REAL": str(real)}
    return lambda **config: start("1G", environment=variables, small_steps="gpu", **config)


@pytest.mark.parametrize("kind", ["kernel", "late", "memory"])
def test_the_host_takes_over_what_the_gpu_fails_to_encode(failing, reader, fault, kind):
    daemon = failing(
        streams={"s": {"variables": {"near": {"compression": {"relative_bound": 1e-3}}}}}
    )
    field = np.random.default_rng(1).normal(size=(70, 150, 333)).astype("f4")
    on_gpu = need_gpu().asarray(field)
    with daemon.writer() as writer:
        for number in range(4):
            with writer.step() as step:
                step.put_many({"exact": on_gpu + number, "near": on_gpu + number})
            writer.flush()
            fault.write_text(kind)
        assert (daemon.status()["gpus"][0]["arena_bytes"] > 0) == (kind == "memory")
    steps = reader()
    for number in range(4):
        step, expected = steps.next_step(), field + number
        assert np.array_equal(step["exact"][...], expected)
        assert (step["exact"].min, step["exact"].max) == (expected.min(), expected.max())
        assert 0 < np.abs(step["near"][...] - expected).max() <= 1e-3 * np.ptp(field) * 1.001
    assert daemon.log.read_text().count("from now on") == (kind != "memory")


def test_a_ruined_context_costs_one_step_and_says_so(failing, reader, fault):
    daemon, move = failing(), need_gpu().asarray
    with daemon.writer() as writer:
        write_steps(writer, [0], 8 * MIB, move=move)
        writer.flush()
        fault.write_text("sticky")
        with pytest.raises(gstage.Error, match="step 1 .* is not kept.*illegal"):
            write_steps(writer, [1], 8 * MIB, move=move)
            writer.flush()
        write_steps(writer, [2, 3], 8 * MIB, move=move)
    assert [(check_step(s, 8 * MIB), s.missed) for s in reader()] == [(0, 0), (2, 1), (3, 0)]


@pytest.mark.parametrize("backend", ["cuda", "host"])
def test_a_client_without_kernels_makes_plain_copies(start, backend):
    need_gpu()
    start("1G", backend=backend)
    done = run(need_program("test_gpu_memory"), "plain_*", environment=NO_KERNELS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "[  PASSED  ] 4 test(s)" in done.stdout + done.stderr


def test_the_daemon_keeps_out_of_mps(start, tmp_path_factory):
    """The service is a socket that nobody answers on, and the driver's call on it is the sign."""
    need_gpu()
    pipes = tmp_path_factory.mktemp("mps")
    variables = {"CUDA_MPS_PIPE_DIRECTORY": str(pipes)}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as service:
        service.bind(str(pipes / "control"))
        service.listen()
        service.setblocking(False)
        start(environment=variables, backend="cuda")
        assert run("gstage", "doctor", environment=variables).returncode == 0
        with pytest.raises(BlockingIOError):
            service.accept()
        service.settimeout(20)
        ordinary = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
        with subprocess.Popen(
            [sys.executable, "-c", ordinary], env=os.environ | variables
        ) as client:
            try:
                service.accept()[0].close()
            finally:
                client.kill()
