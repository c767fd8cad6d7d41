"""Real daemons and client processes for the tests."""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import gstage
import numpy as np
import pytest

MIB = 2**20
STEPS_LOST = 74
SANITIZED = "LD_PRELOAD" in os.environ
ROOT = Path(__file__).parents[2]


def wait_until(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was not met in time"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def within(seconds):
    """For deadlines that the product promises, not for speed."""
    began = time.monotonic()
    yield
    assert time.monotonic() - began < seconds


@functools.cache
def cupy_or_none():
    try:
        import cupy

        return cupy if cupy.cuda.runtime.getDeviceCount() else None
    except (ImportError, RuntimeError):
        return None


def need_gpu():
    return cupy_or_none() or pytest.skip("needs a GPU and CuPy")


def need_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def need_plugin(name):
    if not list(Path(shutil.which("gstaged")).parents[1].glob(f"lib*/libgstage_{name}.so")):
        pytest.skip(f"the plugin {name} was not built")


def values(step, size=4096, rank=0):
    """What a test's writer puts: noise, so that sizes in the store are known."""
    first = np.uint32((step * 1009 + rank * 7 + 1) * 2654435761 % 2**32)
    return _noise(size) ^ first


@functools.cache
def _noise(size):
    return np.random.default_rng(size).integers(0, 2**32, size // 4, np.uint32)


def check_step(step, size=4096):
    expected = np.concatenate([values(step.number, size, rank) for rank in range(step.writers)])
    u = step["u"]
    assert (u.min, u.max) == (expected.min(), expected.max())
    assert np.array_equal(u[...], expected)
    return step.number


def write_steps(writer, numbers, size=4096, rank=0, move=np.asarray):
    for number in numbers:
        with writer.step() as step:
            step.put("u", move(values(number, size, rank)), joined=True)


def program_environment(**variables):
    """For our own programs, which bring their sanitizer along and are checked for leaks."""
    dropped = ("LD_PRELOAD", "ASAN_OPTIONS")
    return {key: value for key, value in os.environ.items() if key not in dropped} | variables


def run(*command, environment=None, **options):
    return subprocess.run(
        [str(word) for word in command],
        env=program_environment(**(environment or {})),
        capture_output=True,
        text=True,
        check=False,
        **({"timeout": 120} | options),
    )


class Daemon:
    def __init__(self, directory, config, node=None, prefix=(), environment=None):
        self.directory, self.prefix = directory, list(prefix)
        self.variables = ({"GSTAGE_NODE": node} if node else {}) | (environment or {})
        self.node = node or os.uname().nodename
        self.config = directory.parent / f"{self.node}.yaml"
        self.log = directory.parent / f"{self.node}.log"
        self.config.write_text(json.dumps(config))
        self.start()

    def start(self):
        stale = self.contact
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self.prefix, "gstaged", "--config", self.config],
                env=program_environment(**self.variables),
                stderr=log,
            )
        wait_until(lambda: self.contact not in (stale, {}) or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log.read_text()

    @property
    def contact(self):
        try:
            text = (self.directory / f"{self.node}.contact").read_text()
        except FileNotFoundError:
            return {}
        return dict(line.split(" = ", 1) for line in text.splitlines())

    def status(self):
        done = run("gstage", "status", "--json", environment=self.variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def stream(self, name="s"):
        return next((s for s in self.status()["streams"] if s["name"] == name), None)

    def writer(self, stream="s", **options):
        """On this daemon's node."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GSTAGE_NODE", self.node)
            return gstage.Writer(stream, **({"timeout": 30} | options))

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def resident(self, key="VmRSS"):
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{key}:\s*(\d+)", text)[1]) * 1024

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """A daemon must never crash, and never upset a sanitizer."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            code = self.process.wait(60)
        finally:
            self.process.kill()
        assert code in (0, STEPS_LOST, -signal.SIGKILL), self.log.read_text()


class Actor:
    """A Python process that runs `code`, with this module's names, and talks by lines."""

    def __init__(self, code, prefix=(), environment=None):
        preamble = "from harness import *\nsay = functools.partial(print, flush=True)\n"
        path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-c", preamble + textwrap.dedent(code)],
            env=os.environ
            | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
            | (environment or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def hear(self):
        return self.process.stdout.readline().strip()

    def tell(self):
        print(file=self.process.stdin, flush=True)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def finish(self):
        rest = self.process.stdout.read()
        assert self.process.wait() == 0
        return rest.split()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()
