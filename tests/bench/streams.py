"""One measurement of a stream: starts its writers and readers, and joins what they report.

The programs are in stream/, and take these settings. A reader checks every value of every step.

| Setting | Meaning |
|---|---|
| `field`, `shape`, `variables` | The values' .npy file; a block's counts; the blocks of a writer |
| `from`, `into` | `host` or `gpu`, for the writers' arrays and for the readers' |
| `layout`, `offset` | `ghost`, `column`, `struct` or `reserve`; bytes off the alignment |
| `batch`, `allocate` | All puts in one call; Python's reads return new arrays |
| `ranks`, `readers`, `split` | The processes; whether the readers divide the array among them |
| `plane`, `above` | Readers take one plane across that axis, or the tiles that reach a value |
| `bound` | How far a value may be off |
| `warm`, `rounds`, `steps` | Rounds that are not timed; those that are; the steps of each |
| `stored` | Readers begin when a round's steps are all in the store |
| `pause_ms`, `compute_ms`, `loop` | A sleep or a simulation after a step; `memory` or `compute` |
| `recording` | The directory of a recording, which is read in place of a stream |
| `parameters`, `statistics` | For ADIOS2: its engine's parameters, and its StatsLevel |
| `direct` | ADIOS2 gets GPU arrays even if it was built without CUDA, as under gstage's engine |
| `plant` | `stale`, `swap` or `value`: the writer makes this fault, which has to be noticed |
"""

import math
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from processes import Words, need_program, run_together

KIB, MIB, GIB = 2**10, 2**20, 2**30
PROGRAMS: dict[str, Words] = {
    "C": ["bench_stream_gstage"],
    "MPI": ["bench_stream_mpi"],
    "Fortran": ["bench_stream_fortran"],
    "Python": [sys.executable, Path(__file__).parent / "stream" / "staging.py"],
    "ADIOS2": ["bench_stream_adios2"],
    "engine": ["bench_stream_engine"],
}
# The ranks share a node, and are placed as the other programs are. A container may have only root.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "^tcp",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

Result = dict[str, Any]


def size_text(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:.4g}{['B', 'KiB', 'MiB', 'GiB'][power]}"


def block_shape(elements: int, edge: int, ranks: int) -> tuple[int, ...]:
    """Rows have `edge` elements, or fewer in a small array. An edge of 0 makes a list."""
    if edge <= 3:
        return (elements // edge, edge) if edge else (elements,)
    while edge**3 > 2 * elements * ranks:
        edge //= 2
    return (elements // edge**2, edge, edge)


def reader_commands(program: str, count: int, prefix: Words, words: list[str]) -> list[Words]:
    commands = [[*prefix, *PROGRAMS[program], "read", f"reader={i}", *words] for i in range(count)]
    if program != "MPI":
        return list(commands)
    need_program("mpiexec")
    return [["mpiexec", *[word for each in commands for word in (":", "-n", "1", *each)][1:]]]


def under_the_engine() -> dict[str, str]:
    """What `gstage run --adios2 '*'` sets. The programs then need no job around them."""
    (wrapper,) = Path(shutil.which("gstaged") or "").parents[1].glob("lib*/libgstage_adios2.so")
    return {"LD_PRELOAD": str(wrapper), "GSTAGE_ADIOS2": "*"}


def summarize(writers: list[Result], readers: list[Result], step_gb: float, steps: int) -> Result:
    """The slowest reader sets the rate, and CPU times add up."""
    result = {"step_gb": step_gb} | (writers[0] if writers else {})
    if readers:
        result |= min(readers, key=lambda reader: reader["steps_per_second"])
        result["rate"] = result["steps_per_second"] * step_gb
    for side, ends in (("writer", writers), ("reader", readers), ("daemon", readers[:1])):
        if seconds := sum(end[f"{side}_cpu_seconds"] for end in ends):
            result[f"{side}_cpu_seconds"] = seconds
            result[f"{side}_cpu_per_gb"] = seconds / (step_gb * steps)
    return result


def run_stream(
    program: str,
    environment: dict[str, str],
    settings: dict[str, Any],
    *,
    writing: Words | None = (),
    reading: Words | None = (),
) -> Result:
    """`writing` and `reading` are prefixes for the commands; None leaves that side out.

    In place of `shape`, the settings have the `size` of a step in bytes, and may have an `edge`.
    """
    need_program(PROGRAMS[program][0])
    settings = {"ranks": 1, "readers": 1, "variables": 1, "rounds": 3, "edge": 512} | settings
    if program == "engine":
        settings["direct"] = 1
        environment = environment | under_the_engine()
    itemsize = np.load(settings["field"], "r").itemsize
    blocks = settings["variables"] * settings["ranks"]
    shape = block_shape(settings["size"] // blocks // itemsize, settings["edge"], settings["ranks"])
    writers = 0 if writing is None else settings["ranks"]
    readers = settings["readers"] = 0 if reading is None else settings["readers"]
    with tempfile.TemporaryDirectory() as directory:
        settings |= {"shape": ",".join(map(str, shape)), "contact": directory}
        settings |= {"board": Path(directory, "board"), "parties": writers + readers}
        words = [f"{key}={value}" for key, value in settings.items()]
        writer = PROGRAMS["C" if program == "MPI" else program]
        commands: list[Words] = [
            [*(writing or ()), *writer, "write", f"rank={rank}", *words] for rank in range(writers)
        ]
        commands += reader_commands(program, readers, reading or (), words) if readers else []
        outputs = run_together(commands, os.environ | MPI_SETTINGS | environment)
    lines = [line for output in outputs for line in output]
    assert len(lines) == writers + readers, "a program reported nothing"
    step_gb = math.prod(shape) * itemsize * blocks * 1e-9
    steps = settings["steps"] * settings["rounds"]
    return summarize(lines[:writers], lines[writers:], step_gb, steps)
