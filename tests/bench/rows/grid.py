"""Rate and lost time for many kinds of work, beside ADIOS2. A cell varies one or two things."""

import contextlib
from collections.abc import Iterator
from typing import Any

import adios2_peer
from figures import Figure, Row
from machine import Machine
from processes import Skip
from streams import GIB, KIB, MIB, Result, size_text

FIELDS = ("noise", "constant", "turbulence", "shock", "ocean_velocity", "mesh")
SIZES = (4 * KIB, 64 * KIB, 512 * KIB, 2 * MIB, 16 * MIB, 64 * MIB)
CELLS: list[dict[str, Any]] = [
    *({"size": size} for size in SIZES),
    {"size": 400 * KIB, "variables": 100},
    {"size": 16 * MIB, "variables": 1000},
    {"variables": 30},
    *({"field": field} for field in FIELDS),
    {"field": "simulation", "edge": 64},
    {"field": "particles", "edge": 3},
    {"field": "particles", "edge": 0, "layout": "struct"},
    {"edge": 251, "offset": 4},
    *({"layout": layout, "edge": 251} for layout in ("ghost", "column", "struct")),
    *({"compression": name} for name in ("lossless", "none", "absolute", "relative")),
    *({"program": program} for program in ("Python", "Fortran")),
    {"ranks": 8},
    {"readers": 8},
    {"ranks": 4, "readers": 4, "size": 2 * MIB},
    *({"plane": axis} for axis in range(3)),
    {"above": 80},
    {"statistics": 0},
    {"ingest": "ucx"},
    {"backend": "kokkos"},
]
DAEMON_KEYS = {"ingest", "backend"}
# These change nothing for a writer, or make several simulations share the GPU.
WITHOUT_LOST_TIME = {"ranks", "readers", "plane", "above"}


def beside_peer(
    machine: Machine, figure: Figure, key: str, best: Any, settings: dict[str, Any]
) -> Figure:
    """Adds ADIOS2's best over its transports."""
    results: dict[str, Result] = {}
    for transport in adios2_peer.SST:
        # Small steps are so slow over TCP that a full stretch would take minutes.
        few = {"steps": min(settings["steps"], 40)} if transport == "TCP" else {}
        with contextlib.suppress(Skip):
            results[transport] = adios2_peer.stream(machine, transport, **(settings | few))
    if results:
        winner = best(results, key=lambda transport: results[transport][key])
        figure.peer_name, figure.peer_details = f"ADIOS2 over {winner}", results[winner]
        figure.peer = results[winner][key]
    return figure


def cell_row(cell: dict[str, Any]) -> Row:
    config = {key: cell[key] for key in cell.keys() & DAEMON_KEYS}
    work = {"size": 64 * MIB} | {key: cell[key] for key in cell.keys() - DAEMON_KEYS}
    cost = (work["size"] + 200 * KIB * work.get("variables", 1)) * work.get("readers", 1)

    def measure(machine: Machine) -> Iterator[Figure]:
        daemon = machine.daemon(**config)
        rated = work | {"steps": max((2 * GIB if machine.gpu else 512 * MIB) // cost, 3)}
        result = machine.stream(daemon=daemon, **rated)
        figure = Figure("rate", result["steps_per_second"], "steps/s", result)
        figure = beside_peer(machine, figure, "steps_per_second", max, rated)
        if not machine.gpu and not config and not cell.keys() & {"compression", "statistics"}:
            figure.at_least = figure.peer
        yield figure
        if machine.gpu and not WITHOUT_LOST_TIME & set(cell):
            paced = work | {"steps": 8, "compute_ms": 330 * cost / GIB + 8}
            result = machine.stream(daemon=daemon, **paced)
            yield beside_peer(
                machine, Figure("lost", result["lost_ms"], "ms"), "lost_ms", min, paced
            )

    words = [f"{key}={value}" for key, value in cell.items() if key != "size"]
    return Row("/".join(["grid", size_text(work["size"]), *words]), measure, timeout=180)


ROWS = list(map(cell_row, CELLS))
