"""Delivered rates: how fast steps arrive in a reader's array, and what that costs the CPUs."""

from collections.abc import Iterator
from typing import Any

import adios2_peer
from figures import Figure, Row
from machine import ELSEWHERE, Machine
from streams import KIB, MIB


def rate(name: str, main: bool = False, at_least: float | None = None, **given: Any) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        settings = dict(given)
        if settings.get("into") == "gpu":
            machine.need_gpu()
        if config := settings.pop("config", None):
            settings["daemon"] = machine.daemon(**config)
        result = machine.stream(**settings)
        goal = at_least if machine.gpu else None
        if settings.keys() & {"plane", "above"}:
            yield Figure("one read", 1e3 / result["steps_per_second"], "ms", result)
        else:
            yield Figure("rate", result["rate"], "GB/s", result, at_least=goal)

    return Row(name, measure, main or at_least is not None)


def peer_rate(name: str, transport: str, main: bool = False, **given: Any) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        if given.get("into") == "gpu":
            machine.need_gpu()
        result = adios2_peer.stream(machine, transport, **({"steps": 4, "rounds": 1} | given))
        yield Figure("rate", result["rate"], "GB/s", result)

    return Row(name, measure, main)


def lossless_into_host(machine: Machine) -> Iterator[Figure]:
    result = machine.stream(compression="lossless")
    yield Figure("rate", result["rate"], "GB/s", result)
    yield Figure("reader's CPU time", result["reader_cpu_per_gb"], "s/GB", at_most=0.35)


def bounded_on_one_core(machine: Machine) -> Iterator[Figure]:
    settings = STORED | {"size": machine.large // 4, "warm": 1}
    result = machine.stream(cores=1, daemon=machine.daemon(), compression="relative", **settings)
    per_core = 1 / result["reader_cpu_per_gb"]
    yield Figure("decoded", per_core, "GB per CPU second", result, at_least=2)


def new_arrays(name: str, at_least: float | None = None, **given: Any) -> Row:
    """Python's reads that return new arrays, against those into `out`. Keeping a stretch of the
    former for checking would stop their memory from being recycled, so the steps are stored."""

    def measure(machine: Machine) -> Iterator[Figure]:
        if given.get("into") == "gpu":
            machine.need_gpu()
        settings = {"program": "Python", **STORED, **given}
        filled = machine.stream(**settings)
        yield Figure("out=", filled["rate"], "GB/s", filled)
        new = machine.stream(allocate=1, **settings)
        yield Figure("new array", new["rate"], "GB/s", new)
        yield Figure("new against out=", 100 * new["rate"] / filled["rate"], "%", at_least=at_least)

    return Row(name, measure, at_least is not None)


def small_steps(program: str) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        for label, unit, key, settings in (
            ("rate", "steps/s", "steps_per_second", {"steps": 3000}),
            ("in the calls", "ms", "call_ms", {"steps": 200, "pause_ms": 0.3}),
        ):
            if program == "ADIOS2":
                result = adios2_peer.stream(machine, "UCX", size=4 * KIB, **settings)
            else:
                result = machine.stream(program=program, size=4 * KIB, **settings)
            yield Figure(label, result[key], unit, result)

    return Row(f"rate/4KiB/{program.lower()}", measure)


def host_put(machine: Machine) -> Iterator[Figure]:
    paced = {"from": "host", "size": 128 * MIB, "steps": 3, "pause_ms": 150, "memcpy": 1}
    result = machine.stream(**paced)
    yield Figure("128 MiB", result["call_ms"], "ms", result, result["memcpy_ms"], "memcpy")


# Four large steps fit into the store. The rounds that are not timed pass over all of it.
STORED: dict[str, Any] = {"stored": 1, "steps": 4, "warm": 2}
LOSSLESS: dict[str, Any] = {"compression": "lossless"}
INTO_GPU: dict[str, Any] = {"into": "gpu"}
BOUNDED_STORE = STORED | INTO_GPU | {"cores": 2, "steps": 16, "warm": 6}
TCP: dict[str, Any] = {"reading": ELSEWHERE}
ENCRYPTED = TCP | {"config": {"listen": {"interface": "lo", "encrypt": True}}, "rounds": 1}
MEDIUM: dict[str, Any] = {"size": 64 * MIB, "steps": 24}
MPI: dict[str, Any] = {"program": "MPI", "readers": 4, "split": 1}
SIDE_BY_SIDE: dict[str, dict[str, Any]] = {
    "rate/gpu": INTO_GPU,
    "rate/gpu/python": INTO_GPU | {"program": "Python"},
    "rate/64MiB": MEDIUM,
    "rate/64MiB/tcp": MEDIUM | TCP,
    "rate/python": {"program": "Python"},
    "rate/fortran": {"program": "Fortran"},
    "rate/mpi": MPI,
    "rate/8-writers": {"ranks": 8},
    "rate/1000-variables": {"variables": 1000},
    "rate/from-host": {"from": "host"},
    "rate/simulation": {"field": "simulation", "edge": 256},
    "rate/particles": {"field": "particles", "edge": 3},
    **{f"store/plane-{axis}": STORED | {"plane": axis} for axis in range(3)},
    "store/range-query": STORED | {"above": 80},
}

ROWS = [
    rate("rate/host/2-cores/defaults", at_least=12, cores=2),
    rate("rate/host/2-cores/lossless", True, cores=2, steps=4, **LOSSLESS),
    peer_rate("rate/host/2-cores/adios2", "UCX", True, cores=2),
    rate("store/gpu/2-cores/defaults", cores=2, **STORED, **INTO_GPU),
    rate("store/gpu/2-cores/lossless", at_least=50, cores=2, **STORED, **INTO_GPU, **LOSSLESS),
    rate("store/gpu/2-cores/relative", at_least=200, compression="relative", **BOUNDED_STORE),
    rate("store/gpu/2-cores/absolute", compression="absolute", **BOUNDED_STORE),
    rate("rate/host/all-cores/defaults", at_least=40),
    Row("rate/host/all-cores/lossless", lossless_into_host, True),
    Row("store/host/1-core/relative", bounded_on_one_core, True),
    rate("rate/host/all-cores/relative", compression="relative"),
    peer_rate("rate/host/all-cores/adios2", "UCX", True),
    peer_rate("rate/gpu/adios2", "UCX", **INTO_GPU),
    peer_rate("rate/64MiB/adios2", "UCX", **MEDIUM),
    rate("rate/tcp/host/defaults", at_least=16, **TCP),
    rate("rate/tcp/gpu/defaults", at_least=22, **TCP, **INTO_GPU),
    rate("rate/tcp/host/relative", compression="relative", **TCP),
    peer_rate("rate/tcp/host/adios2", "TCP", True),
    new_arrays("store/python/host/defaults", 85),
    new_arrays("store/python/host/lossless", **LOSSLESS),
    new_arrays("store/python/gpu/lossless", **INTO_GPU, **LOSSLESS),
    *(
        rate(f"{name}/{compression}", compression=compression, **settings)
        for name, settings in SIDE_BY_SIDE.items()
        for compression in ("defaults", "lossless")
    ),
    *map(small_steps, ("C", "Python", "Fortran", "ADIOS2")),
    Row("put/host", host_put),
    rate("rate/tcp/encrypted/defaults", **ENCRYPTED),
]
