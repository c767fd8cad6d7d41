"""The mock GPUs of tests/support, as a test sees them."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, need_plugin

TAG_SHIFT = 52  # as in mock_gpu.h
DRIVER = os.environ.get("MOCK_GPU_DRIVER")


def with_mock_driver(test):
    """Runs a test in a process of its own, since a process keeps the first driver that it finds."""

    @functools.wraps(test)
    def run_in_child(**_):
        need_plugin("client_mock")
        name = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        with tempfile.TemporaryDirectory() as scratch:
            # The client libraries look for their plugins beside themselves.
            for library in Path(shutil.which("gstaged")).parents[1].glob("lib*/libgstage_*.so*"):
                if library.name != "libgstage_client_cuda.so":
                    link = library.name.replace("client_mock", "client_cuda")
                    Path(scratch, link).symlink_to(library)
            driver = Path(scratch, "libcuda.so.mock")
            driver.symlink_to("libgstage_client_cuda.so")
            Path(scratch, "libcuda.so.1").symlink_to(driver.name)  # which the package loads
            variables = {
                "MOCK_GPU_DRIVER": str(driver),
                "LD_LIBRARY_PATH": f"{scratch}:{os.environ.get('LD_LIBRARY_PATH', scratch)}",
                "PYTEST_ADDOPTS": f"--basetemp={scratch}/t --capture=sys",
                "OPENBLAS_NUM_THREADS": "1",
            }
            command = [sys.executable, "-m", "pytest", "-q", name]
            done = subprocess.run(
                command, env=os.environ | variables, cwd=ROOT, capture_output=True, check=False
            )
        output = (done.stdout + done.stderr).decode()
        if done.returncode:
            pytest.fail(output, pytrace=False)
        if skipped := re.search(r"^SKIPPED .*?: (.*)", output, re.MULTILINE):
            pytest.skip(skipped[1])

    return test if DRIVER else run_in_child


@functools.cache
def _driver():
    return ctypes.CDLL(DRIVER)


class GpuArray:
    """gstage sees an array on a GPU, and the test sees the same memory as `host`."""

    def __init__(self, host, gpu=0):
        _driver()
        self.host = host
        address = host.ctypes.data | (gpu + 1) << TAG_SHIFT
        self.__cuda_array_interface__ = host.__array_interface__ | {
            "data": (address, False),
            "stream": 1,
        }


def on_host(span):
    """A NumPy array of a reserved span, which does not keep the span alive."""
    interface = span.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), interface["shape"]
    raw = ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)
    return np.ndarray(shape, dtype, raw.from_address(interface["data"][0] % (1 << TAG_SHIFT)))


class MockGpus:
    """Starts a daemon with mock GPUs, and controls both its side of them and this process's."""

    def __init__(self, start, environment, directory):
        self._start, self._fault, self._log = start, directory / "fault", directory / "calls"
        self._environment = environment | {
            "MOCK_GPU_FAULT": str(self._fault),
            "MOCK_GPU_LOG": str(self._log),
        }

    def start(self, count=1, finds_bounds=True, **config):
        """Other keywords are the daemon's configuration. Its trial's calls are not in the log."""
        _driver()
        environment = self._environment | {"MOCK_GPU_COUNT": str(count)}
        if not finds_bounds:
            environment["MOCK_GPU_NO_BOUNDS"] = "1"
        defaults = {"backend": "cuda", "device": "128M", "threads": 2}
        daemon = self._start(environment=environment, **(defaults | config))
        self._log.write_text("")
        return daemon

    def set_fault(self, words):
        """mock_backend.c lists the faults."""
        fresh = self._fault.with_suffix(".new")
        fresh.write_text(words)
        fresh.replace(self._fault)

    def calls(self, kind, gpu=0):
        """The numbers that mock_backend.c has logged for the daemon's calls of this kind."""
        lines = map(str.split, self._log.read_text().splitlines())
        return [int(amount) for *call, amount in lines if call == [kind, str(gpu)]]

    @staticmethod
    def pause(pauses=True):
        """Holds up this process's work on the GPUs, until somebody waits for it."""
        _driver().gstage_mock_pause(pauses)

    def set_current(self, gpu):
        ctypes.c_int.in_dll(_driver(), "gstage_mock_current_gpu").value = gpu

    def forbid_import(self):
        ctypes.c_bool.in_dll(_driver(), "gstage_mock_cannot_import").value = True

    def count(self, what):
        """This process's "copy_launches", "flag_launches" or "waits" so far."""
        return ctypes.c_int.in_dll(_driver(), f"gstage_mock_{what}").value
