"""An unchanged ADIOS2 program under gstage's engine, beside gstage's own API and SST."""

from collections.abc import Iterator
from typing import Any

import adios2_peer
from figures import Figure, Row
from machine import Machine
from rows.lost import PACED, lost_time
from streams import KIB


def lost(name: str, main: bool = False, **given: Any) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        machine.need_gpu()
        settings = PACED | given
        own = machine.stream(batch=1, **settings)["lost_ms"]
        result = machine.stream(program="engine", **settings)
        yield lost_time(result)
        ours = result["lost_ms"]
        yield Figure(
            "that is",
            ours / own,
            "times the own API's",
            at_most=1.2,
            peer=own,
            peer_name="own API, ms:",
        )
        unwaited = machine.stream(program="engine", parameters="WaitForGPU=off", **settings)
        yield Figure("with WaitForGPU=off", unwaited["lost_ms"], "ms")
        slowly = settings | {"steps": 2, "compute_ms": 330, "rounds": 1, "warm": 1}
        theirs = adios2_peer.stream(machine, "UCX", **slowly)["lost_ms"]
        yield Figure(
            "SST loses",
            theirs / ours,
            "times as much",
            at_least=25,
            peer=theirs,
            peer_name="SST, ms:",
        )

    return Row(name, measure, main, timeout=120)


def host(name: str, **settings: Any) -> Row:
    """The writer's CPU time with host arrays shows what the engine adds to a put."""

    def measure(machine: Machine) -> Iterator[Figure]:
        given = {"from": "host", "compression": "none"} | settings
        own, ours = (machine.stream(program=each, **given) for each in ("C", "engine"))
        for side in ("writer", "reader"):
            key = f"{side}_cpu_per_gb"
            yield Figure(side, ours[key], "CPU s/GB", peer=own[key], peer_name="own API")

    return Row(name, measure)


ROWS = [
    lost("lost/engine", True),
    lost("lost/engine/1000-puts", variables=1000, edge=64),
    host("engine/host"),
    host("engine/host/1000-puts", variables=1000, size=1000 * KIB, steps=50),
]
