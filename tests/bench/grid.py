"""Rate and lost time for many kinds of work, beside ADIOS2. A cell varies one or two things."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import gstage
import numpy as np
from running import GIB, KIB, MIB, PROGRAMS, Skip, adios2, daemon, measure_lost, report, size_text

FIELDS = ("noise", "constant", "shock", "ocean_velocity", "mesh")
SIZES = (4 * KIB, 64 * KIB, 512 * KIB, 2 * MIB, 16 * MIB, 64 * MIB)
USUAL = [
    *({"bytes": size} for size in SIZES),
    {"bytes": 400 * KIB, "variables": 100},
    {"bytes": 16 * MIB, "variables": 1000},
    {"variables": 30},
    *({"field": field} for field in FIELDS),
    {"field": "simulation", "edge": 64},
    {"field": "particles", "edge": 0},
    {"field": "particles", "edge": 0, "layout": "struct"},
    {"edge": 251, "offset": 4},
    *({"layout": layout, "edge": 251} for layout in ("ghost", "column", "struct")),
    *({"stream": stream} for stream in ("none", "absolute", "relative")),
    *({"program": program} for program in ("Python", "Fortran")),
    {"ranks": 8},
    {"readers": 8},
    {"ranks": 4, "readers": 4, "bytes": 2 * MIB},
    *({"plane": axis} for axis in range(3)),
    {"above": 250},
]
# A daemon's settings, and its cells.
ANYWHERE = [({}, USUAL), ({"ingest": "ucx"}, [{}]), ({"backend": "kokkos"}, [{}])]
WITH_GPU = [({"backend": "host"}, [{}]), ({"memory": {"host": "20G"}}, [{"bytes": 8 * GIB}])]
# These change nothing for a writer, or make several simulations share the GPU.
WITHOUT_LOST_TIME = {"ranks", "readers", "plane", "above"}


def name_of(config, cell):
    words = [
        f"{key} {value}" for key, value in (config | cell).items() if key not in ("bytes", "memory")
    ]
    return ", ".join([size_text(cell.get("bytes", 64 * MIB)), *words])


def save_late_step(running, directory):
    """The example's field once its pattern has filled the grid."""
    command = ["gstage-simulation", "64", "2", "1500"]
    subprocess.run(command, env=running.environment, stdout=subprocess.DEVNULL, check=True)
    with mock.patch.dict(os.environ, running.environment), gstage.Reader("flow") as reader:
        np.save(Path(directory, "simulation.npy"), [step["v"][...] for step in reader][-1])


def bench_cell(options, running, name, cell):
    memory, total = ("gpu", 8 * GIB) if options.gpu else ("host", 768 * MIB)
    work = {"memory": memory, "bytes": 64 * MIB} | cell
    cost = (work["bytes"] + 200 * KIB * work.get("variables", 1)) * work.get("readers", 1)
    warm = 1 if cost > GIB else 5
    steps = total // cost
    result = running.run(steps=steps + warm + 3, warm=warm, **work)
    peer = adios2(options, "steps_per_second", max, steps=steps // 5 + warm + 2, warm=warm, **work)
    report(name, "1/s", result["steps_per_second"], *peer, **result)
    if options.gpu and cost < GIB and not WITHOUT_LOST_TIME & set(cell):
        result, peer = measure_lost(options, running, work.pop("bytes"), True, **work)
        report(name, "ms", result["lost_ms"], *peer, **result)


def bench_cells(options, config, cells):
    with daemon(options, **config) as running, tempfile.TemporaryDirectory() as directory:
        running.cycle_store(256 * MIB, memory="gpu" if options.gpu else "host")
        for cell in cells:
            program = PROGRAMS[cell.get("program", "C")][0]
            if not shutil.which(program):
                print(f"{name_of(config, cell)}: skipped: {program} was not built")
                continue
            data = {}
            if cell.get("field") == "simulation":
                save_late_step(running, directory)
                data = {"GSTAGE_TEST_DATA": directory}
            with mock.patch.dict(os.environ, data), mock.patch.dict(running.environment, data):
                bench_cell(options, running, name_of(config, cell), cell)


def bench_grid(options):
    for config, cells in ANYWHERE + (WITH_GPU if options.gpu else []):
        chosen = [cell for cell in cells if re.search(options.cells, name_of(config, cell))]
        try:
            if chosen:
                bench_cells(options, config, chosen)
        except Skip as reason:
            print(f"grid, {json.dumps(config)}: skipped: {reason}", flush=True)
