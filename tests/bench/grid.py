"""Steps a second for many kinds of work, each beside ADIOS2. A cell varies one or two things."""

from running import GIB, MIB, adios2, daemon, report, size_text

KIB = 1024
CELLS = [
    *({"bytes": size} for size in (64 * KIB, 512 * KIB, 2 * MIB, 16 * MIB)),
    {"bytes": 400 * KIB, "variables": 100},
    {"bytes": 16 * MIB, "variables": 1000},
    {"variables": 30},
    *({"field": field} for field in ("noise", "constant", "shock", "ocean_velocity", "mesh")),
    {"edge": 251, "offset": 4},
    *({"layout": layout, "edge": 251} for layout in ("ghost", "column", "struct")),
    {"ranks": 8},
    {"readers": 8},
    {"ranks": 4, "readers": 4, "bytes": 2 * MIB},
    *({"plane": axis} for axis in range(3)),
    {"above": 250},
]


def bench_grid(options):
    memory, total = ("gpu", 8 * GIB) if options.gpu else ("host", 768 * MIB)
    with daemon(options) as running:
        running.cycle_store(256 * MIB, memory=memory)
        for cell in CELLS:
            work = {"memory": memory, "bytes": 64 * MIB, "warm": 5} | cell
            cost = (work["bytes"] + 200 * KIB * work.get("variables", 1)) * work.get("readers", 1)
            steps = total // cost + 8
            result = running.run(steps=steps, **work)
            peer = adios2(options, "steps_per_second", max, steps=steps // 5 + 8, **work)
            words = "".join(f", {key} {value}" for key, value in cell.items() if key != "bytes")
            name = size_text(work["bytes"]) + words
            report(name, "1/s", result["steps_per_second"], *peer, **result)
