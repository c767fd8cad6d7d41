"""Recordings: what they cost the simulation, how fast they grow, and what it takes to read them."""

import concurrent.futures
import contextlib
import mmap
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import adios2_peer
import gstage
import numpy as np
from figures import Figure, Row
from machine import Machine
from processes import Daemon, Failure, Skip
from streams import MIB, Result, run_stream

RECORDED = {"recorded-*": {"record": True}}
ONCE = {"stored": 1, "warm": 0, "rounds": 1}


def scratch(machine: Machine) -> tempfile.TemporaryDirectory[str]:
    """Earlier writes must not compete with the ones that are timed."""
    os.sync()
    return tempfile.TemporaryDirectory(dir=machine.options.disk)


def evict(directory: str) -> None:
    for path in filter(Path.is_file, Path(directory).rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Recording:
    """Writes steps into a directory: through gstage, or with these parameters through BP5."""

    def __init__(self, machine: Machine, directory: str, bp5: str = "", **given: Any) -> None:
        self.directory = directory
        self.settings = machine.settings(given | {"compression": "recorded"})
        self.settings |= {"recording": directory, "parameters": bp5}
        self.program, self.environment = ("ADIOS2", adios2_peer.ENVIRONMENT) if bp5 else ("C", {})
        if bp5:
            self.written = run_stream(self.program, self.environment, self.settings, reading=None)
            return
        with machine.new_daemon(disk={"directory": directory}, streams=RECORDED) as daemon:
            machine.fill_store(daemon)
            before = daemon.cpu_seconds()
            self.written = run_stream("C", daemon.environment, self.settings, reading=None)
            self.written["daemon_cpu_seconds"] = daemon.cpu_seconds() - before
            ratios = {stream["name"]: stream["ratio"] for stream in daemon.status()["streams"]}
            self.written["ratio"] = ratios[self.settings["stream"]]

    def read(self, **selection: Any) -> Result:
        """Checks every step, with no daemon running."""
        return run_stream(self.program, self.environment, self.settings | selection, writing=None)


def record_and_check(machine: Machine, bp5: str = "", **settings: Any) -> Result:
    with scratch(machine) as directory:
        recording = Recording(machine, directory, bp5, **settings)
        recording.read()
        return recording.written


def bp5_setups(machine: Machine) -> dict[str, str]:
    with contextlib.suppress(Skip):
        adios2_peer.need(machine)
        return adios2_peer.BP5
    return {}


def lost_time(machine: Machine) -> Iterator[Figure]:
    """The disk catches up between rounds. The steadier loop lets a tenth be told from noise."""
    plan = {"stored": 1, "loop": "compute", "steps": 2, "compute_ms": 110}
    without = machine.stream(compression="lossless", **plan)["lost_ms"]
    yield Figure("lost, not recording", without, "ms")
    ours = record_and_check(machine, **plan)["lost_ms"]
    yield Figure("lost, recording", ours, "ms", at_most=1.1 * without if machine.gpu else None)
    # An asynchronous write has time to end before the next step begins.
    plan |= {"steps": 1, "rounds": 1, "compute_ms": 400}
    theirs = []
    for name, parameters in bp5_setups(machine).items():
        theirs.append(record_and_check(machine, parameters, **plan)["lost_ms"])
        yield Figure(f"lost, BP5 {name}", theirs[-1], "ms")
    if theirs and machine.gpu:
        yield Figure("BP5's best against ours", min(theirs) / ours, "times", at_least=20)


def disk_rate(machine: Machine, in_flight: int) -> float:
    """GB/s of direct writes of 16 MiB into one file, from so many threads."""
    block, count = mmap.mmap(-1, 16 * MIB), 2 * machine.large // (16 * MIB) + 32
    block.write(os.urandom(len(block)))
    with (
        scratch(machine) as directory,
        concurrent.futures.ThreadPoolExecutor(in_flight) as pool,
        open(os.open(f"{directory}/file", os.O_WRONLY | os.O_CREAT | os.O_DIRECT), "wb") as file,
    ):
        began = time.monotonic()
        os.posix_fallocate(file.fileno(), 0, count * len(block))
        written = pool.map(lambda i: os.pwrite(file.fileno(), block, i * len(block)), range(count))
        size = sum(written)
        os.fsync(file.fileno())
        return size * 1e-9 / (time.monotonic() - began)


def sustained(machine: Machine) -> Iterator[Figure]:
    """The time runs from the first put until the last step is on the disk."""

    def record(label: str, steps: int, bp5: str = "") -> Figure:
        result = record_and_check(machine, bp5, steps=steps, **ONCE)
        gigabytes = steps * result["step_gb"]
        result["daemon_cpu_per_gb"] = result.get("daemon_cpu_seconds", 0) / gigabytes
        result |= machine.place(None).describe()
        return Figure(label, gigabytes / result["write_seconds"], "GB/s", result)

    own = max(disk_rate(machine, in_flight) for in_flight in (1, 4))
    yield Figure("the disk alone", own, "GB/s")
    yield (ours := record("recording", 8 if machine.gpu else 16))
    share = 100 * ours.value / ours.details["ratio"] / own
    yield Figure("of the disk's rate times the ratio", share, "%", at_least=85)
    for name, parameters in bp5_setups(machine).items():
        yield record(f"BP5 {name}", 3 if machine.gpu else 8, parameters)


def cold_planes(machine: Machine) -> Iterator[Figure]:
    """The bytes are those that the kernel fetched from the disk, with its read-ahead."""

    def megabytes(bp5: str = "") -> Iterator[float]:
        with scratch(machine) as directory:
            recording = Recording(machine, directory, bp5, size=4 * 512**3, steps=1, **ONCE)
            for axis in range(3):
                evict(directory)
                if not (fetched := recording.read(plane=axis)["disk_bytes"]):
                    raise Skip(f"the kernel counts no reads from {directory}")
                yield fetched * 1e-6

    theirs = list(megabytes(adios2_peer.BP5["synchronous"])) if bp5_setups(machine) else []
    goal = max(theirs) / 4 if theirs else None
    for axis, ours in enumerate(megabytes()):
        peer = theirs[axis] if theirs else None
        yield Figure(f"across axis {axis}", ours, "MB", {}, peer, "BP5", at_most=goal)


def record_numbers(directory: str, nodes: int, steps: int) -> None:
    """Each node has one rank, whose block holds the numbers of the step and of that rank."""
    config = {"backend": "host", "threads": 1, "memory": {"host": "256M"}, "log": "error"}
    config |= {"disk": {"directory": directory}, "streams": RECORDED}
    with tempfile.TemporaryDirectory() as contact, contextlib.ExitStack() as daemons:
        for rank in range(nodes):
            daemon = daemons.enter_context(Daemon(contact, config, f"n{rank}"))
            with (
                mock.patch.dict(os.environ, daemon.environment),
                gstage.Writer("recorded-numbers", rank=rank, size=nodes, run=1) as writer,
            ):
                for number in range(steps):
                    with writer.step() as step:
                        step.put("u", np.array([[number, rank]]), joined=True)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def opening(nodes: int, steps: int, main: bool = False) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        with scratch(machine) as directory:
            record_numbers(directory, nodes, steps)
            evict(directory)
            began, before = time.monotonic(), resident_bytes()
            with gstage.Reader("recorded-numbers", recording=directory) as reader:
                reader.seek(steps - 1)["u"][...]
                seconds, grown = time.monotonic() - began, resident_bytes() - before
                found = [step["u"][...].tolist() for step in reader]
        if found != [[[number, rank] for rank in range(nodes)] for number in range(steps)]:
            raise Failure("the recording does not hold what was written")
        yield Figure("opened cold, and the last step read, in", seconds, "s", at_most=1)
        yield Figure("memory", grown * 1e-6, "MB")

    return Row(f"recording/open/{nodes}-nodes/{steps}-steps", measure, main)


ROWS = [
    Row("recording/lost", lost_time, True, timeout=120),
    Row("recording/sustained", sustained, True, timeout=120),
    Row("recording/planes", cold_planes, True),
    opening(1, 10_000),
    opening(1, 100_000, True),
    opening(16, 100),
    opening(64, 100, True),
]
