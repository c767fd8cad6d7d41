"""What the rows share: the machine's CPUs and GPU, the fields, and daemons with warm stores."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import fields
import numpy as np
from processes import Daemon, Failure, Skip, Words, pinned
from streams import GIB, MIB, Result, run_stream

RELATIVE_BOUND = 1e-3
ABSOLUTE_BOUND = RELATIVE_BOUND * fields.SMOOTH_RANGE
COMPRESSIONS = {
    "lossless": "lossless",
    "none": "none",
    "absolute": {"error_bound": ABSOLUTE_BOUND},
    "relative": {"relative_bound": RELATIVE_BOUND},
}
#: A prefix that makes a reader take itself to be on another node.
ELSEWHERE = ("env", "GSTAGE_NODE=elsewhere")


class Placement(NamedTuple):
    """The CPUs of each side. Either they are all different, or all sides share the same."""

    reader: list[int]
    daemon: list[int]
    writer: list[int]

    def describe(self) -> Result:
        counts = {f"{side}_cores": len(cpus) for side, cpus in self._asdict().items()}
        return counts | {"cores_are_shared": self.reader == self.daemon}


def cpus_by_core() -> list[int]:
    """One hardware thread of every core comes before the second of any."""

    def is_later_thread(cpu: int) -> bool:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        first = siblings.read_text().replace("-", ",").split(",")[0] if siblings.exists() else cpu
        return int(first) != cpu

    return sorted(sorted(os.sched_getaffinity(0)), key=is_later_thread)


@functools.cache
def range_of(field: Path) -> float:
    values = np.load(field, "r")
    return float(values.max()) - float(values.min())


def find_gpu() -> str:
    """Returns its name, or nothing if there is none or this build cannot use it."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Daemon(directory, {"log": "error"}) as daemon,
    ):
        return str(next((gpu["name"] for gpu in daemon.status()["gpus"]), ""))


class Machine:
    def __init__(self, options: Any) -> None:
        self.options = options
        self.build = Path(shutil.which("gstaged") or "").parents[1]
        self.gpu = find_gpu()
        self.cpus = cpus_by_core()
        self.name = f"{self.gpu or 'no GPU'}, {len(self.cpus)} cores"
        #: The size of a large step, and where a simulation has it.
        self.large, self.memory = (GIB, "gpu") if self.gpu else (128 * MIB, "host")
        self._daemons: dict[str, tuple[Daemon, contextlib.ExitStack]] = {}
        self._streams = itertools.count()

    def need_gpu(self) -> None:
        if not self.gpu:
            raise Skip("needs a GPU")

    def need_plugins(self, config: dict[str, Any]) -> None:
        """A daemon fails if its configuration names a plugin that was not built."""
        for name in (config[key] for key in config.keys() & {"ingest", "backend"}):
            if not any(self.build.glob(f"lib*/libgstage_*_{name}.so")):
                raise Skip(f"the plugin {name} was not built")

    def place(self, cores: int | None) -> Placement:
        """The reader and the daemon get `cores` each, and the writer one, if there are enough."""
        if not cores or len(self.cpus) <= 2 * cores:
            return Placement(self.cpus, self.cpus, self.cpus)
        return Placement(self.cpus[1 : cores + 1], self.cpus[cores + 1 :][:cores], self.cpus[:1])

    def field(self, name: str) -> Path:
        """One of fields.py, which is made once and kept in the build; or of GSTAGE_TEST_DATA."""
        if name not in fields.MAKERS:
            found = sorted(Path(os.environ.get("GSTAGE_TEST_DATA", "")).glob(f"*{name}*.npy"))
            if not found:
                raise Skip(f"GSTAGE_TEST_DATA has no field {name}")
            return found[0]
        path = self.build / "fields" / f"{name}.{self.memory}.npy"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            subprocess.run([sys.executable, fields.__file__, name, path, self.memory], check=True)
        return path

    def settings(self, given: dict[str, Any]) -> dict[str, Any]:
        """Fills in the usual settings of streams.py: large steps of smooth noise, into the host."""
        usual = {"size": self.large, "field": "smooth", "from": self.memory, "steps": 8}
        settings = usual | given
        settings["field"] = self.field(settings["field"])
        compression = settings.pop("compression", "defaults")
        if compression == "absolute":
            settings["bound"] = ABSOLUTE_BOUND
        if compression == "relative":
            settings["bound"] = RELATIVE_BOUND * range_of(settings["field"])
        return settings | {"stream": f"{compression}-{next(self._streams)}"}

    @contextlib.contextmanager
    def new_daemon(self, prefix: Words = (), **config: Any) -> Iterator[Daemon]:
        """A stream's name says how it is compressed. A budget of None is the default one."""
        streams = {f"{name}-*": {"compression": value} for name, value in COMPRESSIONS.items()}
        streams |= config.pop("streams", {})
        memory = {"host": self.options.host or ("8G" if self.gpu else "1G")}
        memory = {key: size for key, size in (memory | config.pop("memory", {})).items() if size}
        usual = {"streams": streams, "memory": memory, "backend": self.options.backend}
        with (
            tempfile.TemporaryDirectory() as directory,
            Daemon(directory, usual | config, prefix=prefix) as daemon,
        ):
            yield daemon

    def fill_store(self, daemon: Daemon) -> None:
        """The steady state begins when the daemon has touched all the memory of its store."""
        size = self.large // 2
        steps = daemon.status()["memory"]["store_capacity_bytes"] // size + 2
        filling = {"compression": "none", "size": size, "plane": 0, "pause_ms": 0.001}
        settings = self.settings(filling | {"steps": steps, "warm": 0, "rounds": 1})
        run_stream("C", daemon.environment, settings)

    def daemon(self, cores: int | None = None, **config: Any) -> Daemon:
        """Returns a daemon with a warm store, which later rows use too."""
        self.need_plugins(config)
        cpus = self.place(cores).daemon
        config = {"listen": {"interface": "lo", "encrypt": False}} | config
        key = json.dumps([cpus, config], sort_keys=True)
        if key not in self._daemons:
            while len(self._daemons) >= 3:
                self._daemons.pop(next(iter(self._daemons)))[1].close()
            stack = contextlib.ExitStack()
            daemon = stack.enter_context(self.new_daemon(pinned(cpus), **config))
            self._daemons[key] = daemon, stack
            self.fill_store(daemon)
        self._daemons[key] = self._daemons.pop(key)
        return self._daemons[key][0]

    def stream(
        self,
        *,
        program: str = "C",
        cores: int | None = None,
        daemon: Daemon | None = None,
        reading: Words = (),
        **given: Any,
    ) -> Result:
        """Measures a stream through gstage. The reader and the daemon have `cores` each."""
        settings, placed = self.settings(given), self.place(cores)
        daemon = daemon or self.daemon(cores)
        result = run_stream(
            program,
            daemon.environment,
            settings | {"daemon": daemon.process.pid},
            writing=pinned(placed.writer),
            reading=[*reading, *pinned(placed.reader)],
        )
        if daemon.process.poll() is not None:
            raise Failure(f"the daemon ended with {daemon.process.returncode}")
        ratios = {stream["name"]: stream["ratio"] for stream in daemon.status()["streams"]}
        return result | placed.describe() | {"ratio": ratios[settings["stream"]]}

    def stop_daemons(self, failure: BaseException | None = None) -> None:
        """Raises a Failure if one has crashed, unless there has been one already."""
        with contextlib.ExitStack() as all_daemons:
            while self._daemons:
                stack = self._daemons.popitem()[1][1]
                if failure:
                    stack.__exit__(type(failure), failure, None)
                else:
                    all_daemons.push(stack)
