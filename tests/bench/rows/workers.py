"""Groups of workers: an ensemble that feeds trainers, small steps, and many streams."""

import importlib.util
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

import adios2_peer
from figures import Figure, Row
from machine import Machine
from processes import Skip, run_together
from streams import MIB, Result

ENSEMBLE = Path(__file__).parents[1] / "ensemble.py"
#: What gstage has done in this run, for the peers' rows to compare with.
ours: Result = {}


def need_module(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise Skip(f"needs the Python package {name}")


def run_ensemble(machine: Machine, way: str, environment: dict[str, str]) -> Result:
    need_module("torch")
    where = ["cuda", "64"] if machine.gpu else ["cpu", "4"]
    [[result]] = run_together([[sys.executable, ENSEMBLE, way, *where]], environment)
    return result


def ensemble(machine: Machine) -> Iterator[Figure]:
    ours.update(run_ensemble(machine, "gstage", machine.daemon().environment))
    yield Figure("rate", ours["rate"], "GB/s")
    yield Figure("lost", ours["lost_ms"], "ms")


def peer(name: str, way: str, has_goal: bool = True) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        if machine.options.no_peers:
            raise Skip("peers are left out")
        is_adios2 = way.startswith("sst")
        if is_adios2:
            need_module("adios2")
        result = run_ensemble(
            machine, way, os.environ | (adios2_peer.ENVIRONMENT if is_adios2 else {})
        )
        yield Figure("rate", result["rate"], "GB/s")
        yield Figure("lost", result["lost_ms"], "ms")
        if ours:
            rate, lost = (2, 10) if has_goal and machine.gpu else (None, None)
            yield Figure("gstage's rate is", ours["rate"] / result["rate"], "times", at_least=rate)
            yield Figure(
                "it loses", result["lost_ms"] / ours["lost_ms"], "times less", at_least=lost
            )

    return Row(f"ensemble/{name}", measure, True)


def deal(
    machine: Machine, streams: int, workers: int, steps: int, timing: str, host: str = "8G"
) -> Result:
    """The daemon's CPU time includes taking the steps in."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with machine.new_daemon(backend="host", log="error", memory={"host": host}) as daemon:
        idle_seconds, idle_bytes = daemon.cpu_seconds(), daemon.peak_memory()
        command = ["bench_workers", str(streams), str(workers), str(steps), timing]
        [[result]] = run_together([command], daemon.environment)
        result["daemon_cpu_seconds"] = daemon.cpu_seconds() - idle_seconds
        result["daemon_bytes"] = daemon.peak_memory() - idle_bytes
    return result


def costs(result: Result) -> Iterator[Figure]:
    for side in ("daemon", "worker"):
        seconds = result[f"{side}_cpu_seconds"] / result["steps"]
        yield Figure(f"{side}'s CPU time", seconds * 1e6, "us a step")


def small_steps(timing: str) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        result = deal(machine, 4, 16, 15_000, timing)
        rate = result["steps"] / result["seconds"]
        yield Figure("rate", rate, "steps/s", result, at_least=20_000)
        yield from costs(result)

    return Row(f"workers/small-steps/{timing}", measure, True)


def scale(streams: int, workers: int) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        result = deal(machine, streams, workers, 20, "live")
        yield Figure("time", result["seconds"] / result["steps"] * 1e6, "us a step", result)
        yield from costs(result)
        yield Figure("daemon's memory", result["daemon_bytes"] / streams / 1024, "KiB a stream")
        yield Figure("a worker's memory", result["worker_bytes"] / MIB, "MiB")

    return Row(f"workers/scale/{streams}-streams/{workers}-workers", measure, streams <= 1000)


def full_store(streams: int, workers: int) -> Row:
    """The store holds less than half of the steps, so that the writers wait for the workers."""

    def measure(machine: Machine) -> Iterator[Figure]:
        result = deal(machine, streams, workers, 50_000 // streams, "live", "400M")
        yield Figure("time", result["seconds"] / result["steps"] * 1e6, "us a step", result)
        yield from costs(result)

    return Row(f"workers/full-store/{streams}-streams/{workers}-workers", measure, True)


ROWS = [
    Row("ensemble/gstage", ensemble, True),
    peer("torch-queue", "queue"),
    peer("adios2-ucx", "sst-UCX"),
    peer("adios2-tcp", "sst-WAN"),
    peer("pinned-ring", "ring", has_goal=False),
    *map(small_steps, ("live", "stored")),
    *(scale(125 * factor, 8 * factor) for factor in (1, 2, 4, 8, 16)),
    full_store(125, 8),
    full_store(1000, 64),
]
