import contextlib
import ctypes
import os
import resource
import shutil
import signal
from pathlib import Path

import gstage
import numpy as np
import pytest
from gstage import _references
from harness import Actor, Daemon, need_gpu, need_plugin, run
from jobs import Job


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell's background job ignores SIGINT, and so would every process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    """Every test has a contact directory of its own."""
    for name in ("GSTAGE_CONFIG", "GSTAGE_NODE", "GSTAGE_DAEMON", "GSTAGE_JOB"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GSTAGE_DIR", str(tmp_path / "contact"))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return tmp_path / "contact"


@pytest.fixture(autouse=True)
def no_idle_readers():
    """Those that served pickled variables would count as a later test's mappings and sockets."""
    yield
    _references._pool.close_idle(0)


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(directory, cleanup):
    """Starts a daemon; keywords are its configuration."""

    def start_daemon(host="256M", node=None, prefix=(), environment=None, device="5%", **config):
        defaults = {"memory": {"host": host, "device": device}, "drain_timeout": 0}
        daemon = Daemon(directory, defaults | config, node, prefix, environment)
        cleanup.callback(daemon.stop)
        return daemon

    return start_daemon


@pytest.fixture
def actor(cleanup):
    def start_actor(code, **options):
        started = Actor(code, **options)
        cleanup.callback(started.kill)
        return started

    return start_actor


@pytest.fixture
def job(cleanup, tmp_path):
    """Starts a shell script under `gstage run`; keywords are its environment."""

    def start_job(script, config=None, **environment):
        started = Job(script, config, tmp_path, environment)
        cleanup.callback(started.kill)
        return started

    return start_job


@pytest.fixture
def reader(cleanup):
    def open_reader(stream="s", **options):
        return cleanup.enter_context(gstage.Reader(stream, **({"timeout": 30} | options)))

    return open_reader


@pytest.fixture
def mock_gpu(tmp_path):
    """The environment of a daemon whose CUDA backend reports one GPU, which no writer has."""
    need_plugin("backend_mock")
    daemon = Path(shutil.which("gstaged"))
    for name in ("bin", "lib"):
        (tmp_path / name).mkdir()
    shutil.copy(daemon, tmp_path / "bin")
    for plugin in daemon.parents[1].glob("lib*/libgstage_*.so"):
        if not plugin.name.endswith("_cuda.so"):
            (tmp_path / "lib" / plugin.name.replace("mock", "cuda")).symlink_to(plugin)
    return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}


PATHS = {
    "host": "shared-memory",
    "host-ucx": "ucx-host",
    "gpu": "cuda-ipc",
    "gpu-kernels": "cuda-ipc",
    "gpu-ucx": "ucx-gpu",
    "gpu-staged": "host-staged",
}


class Way:
    """Where a writer's arrays live, and how they come in."""

    def __init__(self, name):
        self.on_gpu = "gpu" in name
        self.xp = need_gpu() if self.on_gpu else np
        backend = "cuda" if self.on_gpu and "staged" not in name else "host"
        self.config = {"backend": backend, "ingest": "ucx" if "ucx" in name else "ipc"}
        self.config["small_steps"] = "gpu" if name == "gpu-kernels" else "cpu"
        self.move_code = "need_gpu().asarray" if self.on_gpu else "np.asarray"
        self.environment = {} if self.on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
        self.path = PATHS[name]
        if "ucx" in name:
            need_plugin("transport_ucx")

    def move(self, array):
        """Keeps the strides of a view."""
        if not self.on_gpu:
            return array
        base = array if array.base is None else array.base
        raw = self.xp.asarray(base.ravel("K").view(np.uint8))
        offset = array.ctypes.data - base.ctypes.data if array.size else 0
        return self.xp.ndarray(array.shape, array.dtype, raw.data + offset, array.strides)


@pytest.fixture(params=PATHS)
def way(request):
    return Way(request.param)


@pytest.fixture(params=["host", "gpu-kernels"])
def space(request):
    return Way(request.param)


class Network:
    """Hosts in network namespaces of the test's own, joined by a bridge in another."""

    def __init__(self, cleanup):
        self.cleanup, self.hosts = cleanup, 0
        self.name = f"gstage{os.getpid()}"
        try:
            self.works = run("ip", "netns", "add", self.name).returncode == 0
        except FileNotFoundError:
            self.works = False
        if self.works:
            cleanup.callback(run, "ip", "netns", "delete", self.name)
            self.works = (
                run(*f"ip -n {self.name} link add hub up type bridge".split()).returncode == 0
            )

    def ip(self, namespace, words):
        done = run("ip", "-n", namespace, *words.split())
        assert done.returncode == 0, done.stderr

    def add_host(self):
        """Returns the prefix that runs a command there, and the host's interface."""
        if not self.works:
            return [], "lo"
        self.hosts += 1
        host = f"{self.name}-{self.hosts}"
        assert run("ip", "netns", "add", host).returncode == 0
        self.cleanup.callback(run, "ip", "netns", "delete", host)
        self.ip(self.name, f"link add port{self.hosts} type veth peer name eth0 netns {host}")
        self.ip(self.name, f"link set port{self.hosts} master hub up")
        self.ip(host, f"address add 10.77.0.{self.hosts}/24 dev eth0")
        self.ip(host, "link set eth0 up")
        self.ip(host, "link set lo up")
        return ["ip", "netns", "exec", host], "eth0"

    @contextlib.contextmanager
    def entered(self):
        """This thread, and the threads and processes that it starts, are on a new host."""
        prefix, _ = self.add_host()
        if not prefix:
            yield
            return
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{prefix[-1]}") as away:
            assert setns(away.fileno(), 0) == 0
            try:
                yield
            finally:
                setns(home.fileno(), 0)

    def set_connected(self, host_number, connected):
        self.ip(
            self.name, f"link set port{host_number} {'master hub' if connected else 'nomaster'}"
        )


@pytest.fixture
def network(cleanup):
    """Where namespaces are not permitted, every host is this one, on loopback ports."""
    return Network(cleanup)


@pytest.fixture
def namespaces(network):
    return network if network.works else pytest.skip("network namespaces are not permitted")
