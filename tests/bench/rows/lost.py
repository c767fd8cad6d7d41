"""Lost time: what an output takes from the simulation, and how soon a reader has it."""

import time
from collections.abc import Iterator
from typing import Any

import adios2_peer
from figures import Figure, Row
from machine import Machine
from streams import GIB, MIB, Result

#: Outputs are far enough apart for a reader at 10 GB/s.
PACED: dict[str, Any] = {"steps": 4, "compute_ms": 110, "warm": 2}


def lost_time(result: Result, at_most: float | None = None) -> Figure:
    spread = f"ms, spread {result['lost_spread_ms']:.2f}"
    return Figure("lost", result["lost_ms"], spread, without_cost(result), at_most=at_most)


def without_cost(result: Result) -> Result:
    """The simulation spins while it waits for the GPU, so its CPU time says nothing here."""
    return {key: value for key, value in result.items() if key != "writer_cpu_per_gb"}


def lost(
    name: str,
    main: bool = False,
    at_most: float | None = None,
    arrives_within: float | None = None,
    **given: Any,
) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        machine.need_gpu()
        settings = PACED | given
        if config := settings.pop("config", None):
            settings["daemon"] = machine.daemon(**config)
        result = machine.stream(**settings)
        yield lost_time(result, at_most)
        yield Figure(
            "in the reader's array after", result["latency_ms"], "ms", at_most=arrives_within
        )

    return Row(name, measure, main or at_most is not None)


def peer_lost(name: str, main: bool = False, **given: Any) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        machine.need_gpu()
        settings = {"steps": 2, "compute_ms": 330, "rounds": 1} | given
        result = adios2_peer.stream(machine, "UCX", **settings)
        yield lost_time(result)
        yield Figure("in the reader's array after", result["latency_ms"], "ms")

    return Row(name, measure, main)


def latency_when_idle(machine: Machine) -> Iterator[Figure]:
    """No simulation takes turns with the reader on the GPU."""
    machine.need_gpu()
    result = machine.stream(into="gpu", steps=4, warm=2, pause_ms=40)
    yield Figure("in the reader's array after", result["latency_ms"], "ms", at_most=5)


def first_fill(machine: Machine) -> Iterator[Figure]:
    """A daemon that has just started, and how much memory and idle time it then takes."""
    machine.need_gpu()
    with machine.new_daemon() as daemon:
        yield lost_time(machine.stream(daemon=daemon, **(PACED | {"steps": 2, "warm": 0})))
        machine.stream(daemon=daemon, compression="lossless", rounds=1)
        status = daemon.status()
        host = 100 * daemon.peak_memory() / status["memory"]["budget_bytes"]
        yield Figure("peak host memory", host, "% of the budget")
        for gpu in status["gpus"]:
            held = gpu["peak_arena_bytes"] + gpu["scratch_bytes"]
            yield Figure("peak GPU memory", 100 * held / gpu["budget_bytes"], "% of the budget")
        time.sleep(1.5)
        before = daemon.cpu_seconds()
        time.sleep(1)
        yield Figure("idle", 100 * (daemon.cpu_seconds() - before), "% of a core")


LOSSLESS: dict[str, Any] = {"compression": "lossless"}
COMPUTE: dict[str, Any] = {"loop": "compute"}
SMALL: dict[str, Any] = {"size": 16 * MIB, "steps": 30, "compute_ms": 8}
LARGE: dict[str, Any] = {"steps": 1, "warm": 1, "config": {"memory": {"host": None}}}
VARIANTS: dict[str, dict[str, Any]] = {
    "python": {"program": "Python"},
    "fortran": {"program": "Fortran"},
    **{layout: {"layout": layout} for layout in ("reserve", "ghost", "column", "struct")},
    "1000-puts": {"variables": 1000, "edge": 64},
    "1000-in-one-call": {"variables": 1000, "edge": 64, "batch": 1},
    "simulation": {"field": "simulation", "edge": 256},
    "particles": {"field": "particles", "edge": 3},
    "16MiB": SMALL,
    "ucx": {"config": {"ingest": "ucx"}},
    "4GiB-through-1G": LARGE | {"size": 4 * GIB, "config": {"memory": {"device": "1G"}}},
}

ROWS = [
    lost("lost/host/defaults", at_most=1.0, cores=2),
    lost("lost/host/defaults/compute-bound", at_most=1.0, cores=2, **COMPUTE),
    lost("lost/host/lossless", True, **LOSSLESS),
    lost("lost/host/lossless/compute-bound", **LOSSLESS, **COMPUTE),
    lost("lost/host/absolute", compression="absolute"),
    lost("lost/host/relative", True, compression="relative"),
    peer_lost("lost/host/adios2", True),
    lost("lost/gpu/defaults", at_most=2.5, arrives_within=5, into="gpu"),
    lost("lost/gpu/defaults/compute-bound", at_most=2.5, arrives_within=5, into="gpu", **COMPUTE),
    lost("lost/gpu/lossless", True, into="gpu", **LOSSLESS),
    lost("lost/gpu/python", into="gpu", program="Python"),
    Row("latency/gpu/idle", latency_when_idle, True),
    *(
        lost(f"lost/{name}/{compression}", compression=compression, **settings)
        for name, settings in VARIANTS.items()
        for compression in ("defaults", "lossless")
    ),
    peer_lost("lost/16MiB/adios2", **SMALL),
    Row("lost/new-daemon", first_fill),
    lost("lost/4GiB/lossless", at_most=20, size=4 * GIB, **LOSSLESS, **LARGE),
    lost("lost/4GiB/defaults", size=4 * GIB, **LARGE),
    lost("lost/16GiB/relative", at_most=80, size=16 * GIB, compression="relative", **LARGE),
    lost("lost/16GiB/absolute", size=16 * GIB, compression="absolute", **LARGE),
]
