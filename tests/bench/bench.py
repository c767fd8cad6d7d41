"""Benchmarks gstage beside its peers, and prints a table. docs/performance.md has the terms."""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from grid import bench_grid
from link import bench_link
from running import (
    ELSEWHERE,
    GIB,
    MIB,
    PROGRAMS,
    SST_SETUPS,
    Daemon,
    Skip,
    adios2,
    daemon,
    json_lines,
    report,
    report_lost,
    report_rate,
    rows,
    size_text,
)


def bench_encoder(options):
    backend, size = ("cuda", 1024) if options.gpu else ("host", 64)
    backend = backend if options.backend == "auto" else options.backend
    ours = json_lines("bench_encoder", backend, str(size))
    has_peers = options.gpu and not options.no_peers and shutil.which("bench_gpu_peers")
    peers = json_lines("bench_gpu_peers", str(size)) if has_peers else [{}] * len(ours)

    def mean(results, key):
        found = [result[key] for result in results if key in result]
        return statistics.geometric_mean(found) if found else None

    for own, peer in zip(ours, peers, strict=True):
        name = f"  {own['field']}, ratio {own['ratio']:.2f}"
        report(name, "GB/s", own["speed"], peer.get("ans_speed"), "nvCOMP ANS", **(own | peer))
    for name, unit, key, peer_key, peer_name in (
        ("Statistics + encoding, mean", "GB/s", "speed", "ans_speed", "nvCOMP ANS"),
        ("  the same in planes of 512 x 512", "GB/s", "planes_speed", "ans_speed", "nvCOMP ANS"),
        ("Lossless ratio, mean", "", "ratio", "ans_ratio", "nvCOMP ANS"),
        ("Statistics alone, mean", "GB/s", "range_speed", "thrust_speed", "Thrust"),
    ):
        report(name, unit, mean(ours, key), mean(peers, peer_key), peer_name)
    floats = [own for own in ours if "bounded_ratio" in own]
    for own in floats:
        name = f"  {own['field']}, ratio {own['bounded_ratio']:.2f}"
        report(name, "GB/s", own["bounded_speed"], own["speed"], "lossless")
    for name, unit in (("speed", "GB/s"), ("ratio", "")):
        bounded, lossless = mean(floats, f"bounded_{name}"), mean(floats, name)
        report(
            f"With a bound of 1/1000 of the range, mean {name}", unit, bounded, lossless, "lossless"
        )


def bench_headline(options):
    size = GIB if options.gpu else 256 * MIB
    memory = "gpu" if options.gpu else "host"
    with daemon(options) as running:
        if options.gpu:
            report_lost(options, running, ", while the store first fills", size)
        capacity = running.cycle_store(size, memory=memory)
        report_rate(options, running, "", size, (3 if options.gpu else 1.5) * capacity)
        if options.gpu:
            report_lost(options, running, "", size, with_peer=True)
        status = running.status()
        budget = status["memory"]["budget_bytes"]
        report("Daemon's peak host memory", "% budget", 100 * running.peak_memory() / budget)
        for gpu in status["gpus"]:
            held = gpu["peak_arena_bytes"] + gpu["scratch_bytes"]
            report("Daemon's peak GPU memory", "% budget", 100 * held / gpu["budget_bytes"])
        time.sleep(1.5)
        before = running.cpu_seconds()
        time.sleep(2)
        report("Idle daemon", "% core", 100 * (running.cpu_seconds() - before) / 2)


def bench_lost(options):
    if not options.gpu:
        raise Skip("lost time needs a GPU")
    with daemon(options) as running:
        running.cycle_store(GIB, memory="gpu")
        report_lost(options, running, "", GIB)
        for stream in ("none", "absolute", "relative"):
            report_lost(options, running, f", compression {stream}", GIB, stream=stream)
        for layout in ("reserve", "ghost", "column", "struct"):
            report_lost(options, running, f", layout {layout}", GIB, layout=layout)
        report_lost(options, running, " as 1,000 variables", GIB, variables=1000, edge=64)
        report_lost(options, running, "  in one call", GIB, variables=1000, edge=64, batch=1)
        report_lost(options, running, "", 16 * MIB, with_peer=True)


def bench_limited(options):
    if not options.gpu:
        raise Skip("lost time needs a GPU")
    with daemon(options, ingest="ucx") as running:
        running.cycle_store(GIB, memory="gpu")
        report_lost(options, running, ", ingest: ucx", GIB)
    with daemon(options, memory={"device": "1G"}) as running:
        running.cycle_store(GIB, memory="gpu")
        report_lost(options, running, " through memory.device: 1G", 8 * GIB)


def bench_rates(options):
    total = 24 * GIB if options.gpu else 3 * GIB
    large = GIB if options.gpu else 256 * MIB
    with daemon(options) as running:
        running.cycle_store(large, memory="gpu" if options.gpu else "host")
        report_rate(options, running, "", large, total, with_peer=False)
        report_rate(options, running, "", 64 * MIB, total)
        for stream in ("none", "relative"):
            report_rate(
                options, running, f", compression {stream}", large, total, False, stream=stream
            )
        report_rate(options, running, " as 1,000 variables", large, total, False, variables=1000)
        if options.gpu:
            report_rate(options, running, " from host memory", large, total, memory="host")
        paced = {"memory": "host", "bytes": 256 * MIB, "steps": 8, "pause_us": 500000}
        result = running.run(**paced)
        report("Host put, 256 MiB", "ms", result["call_ms"], result["memcpy_ms"], "memcpy")


def bench_tcp(options):
    """A reader that takes itself to be on another node, over loopback."""
    large, total = (GIB, 24 * GIB) if options.gpu else (256 * MIB, 2 * GIB)
    for name, encrypt in ((" over TCP", False), (" over TCP, encrypted", True)):
        with daemon(options, listen={"interface": "lo", "encrypt": encrypt}) as running:
            running.cycle_store(large, memory="gpu" if options.gpu else "host")
            for size in (large, 64 * MIB):
                amount = total // (3 if encrypt else 1)
                report_rate(options, running, name, size, amount, False, reading=ELSEWHERE)


def bench_languages(options):
    size, memory = (GIB, "gpu") if options.gpu else (256 * MIB, "host")
    with daemon(options) as running:
        running.cycle_store(size, memory=memory)
        for program in ("C", "Python", "Fortran"):
            if not shutil.which(PROGRAMS[program][0]):
                print(f"{program}: skipped: it was not built")
                continue
            report_rate(options, running, f", {program}", size, 40 * size, False, program=program)
            if options.gpu:
                report_lost(options, running, f", {program}", size, program=program)
            small = running.run(program=program, memory=memory, bytes=4096, steps=20000, warm=100)
            report(f"4 KiB steps, {program}", "1/s", small["steps_per_second"])


def bench_writers(options):
    """The same step from one writer and from eight, in turns, since the machine drifts.

    The steps after `last` are read while the writers' processes are being torn down.
    """
    size, memory = (GIB, "gpu") if options.gpu else (256 * MIB, "host")
    results = {1: [], 8: []}
    with daemon(options) as running:
        running.cycle_store(size, memory=memory)
        for ranks in [1, 8] * 3:
            result = running.run(memory=memory, bytes=size, steps=44, warm=8, last=34, ranks=ranks)
            results[ranks].append(result)
    for ranks, runs in results.items():
        middle = sorted(runs, key=lambda result: result["rate"])[1]
        report(
            f"Delivered rate, {size_text(size)}, writers: {ranks}", "GB/s", middle["rate"], **middle
        )


def bench_small(options):
    small = {"memory": "gpu" if options.gpu else "host", "bytes": 4096, "warm": 100}
    with daemon(options) as running:
        rate = running.run(steps=30000, **small)["steps_per_second"]
        peer = adios2(options, "steps_per_second", max, steps=5000, **small)
        report("4 KiB steps, rate", "1/s", rate, *peer)
        paced = small | {"steps": 1000, "pause_us": 300}
        peer = adios2(options, "call_ms", min, **paced)
        report("4 KiB steps, time in the calls", "ms", running.run(**paced)["call_ms"], *peer)


def bench_scale(options):
    """The cost of a step's index, against the number of blocks and of daemons."""
    cases = [
        (1, 1000),
        (1, 10_000),
        (1, 100_000),
        (1, 400_000),
        (4, 6400),
        (16, 25_600),
        (64, 102_400),
    ]
    for daemons, blocks in cases:
        with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
            config = {"backend": "host", "threads": 1, "memory": {"host": "16G"}}
            for node in range(daemons):
                running = Daemon(directory, config, f"n{node}")
                stack.callback(running.process.wait)
                stack.callback(running.process.kill)
            command = ["bench_index", str(daemons), str(blocks)]
            result = json.loads(subprocess.check_output(command, env=running.environment))
            stored = running.status()["memory"]["index_bytes"] * daemons / result["steps"]
        name = f"Index of {blocks:,} blocks on {daemons} daemons"
        report(f"{name}, time", "ms", result["index_ms"], **result)
        report("  on the wire", "B/block", result["wire_bytes"] / blocks)
        report("  in the reader", "B/block", result["reader_bytes"] / blocks)
        report("  in the daemons", "B/block", stored / blocks)


GROUPS = {
    "encoder": bench_encoder,
    "headline": bench_headline,
    "lost": bench_lost,
    "limited": bench_limited,
    "rates": bench_rates,
    "tcp": bench_tcp,
    "languages": bench_languages,
    "writers": bench_writers,
    "small": bench_small,
    "grid": bench_grid,
    "link": bench_link,
    "scale": bench_scale,
}


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}, or all")
    parser.add_argument("--json", type=Path, help="where to write the results too")
    parser.add_argument("--host", help="memory.host, in place of the default")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--compression", default="lossless", choices=["lossless", "none"])
    parser.add_argument("--cells", default="", help="a regular expression for the grid's names")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--sst", nargs="+", choices=SST_SETUPS, default=list(SST_SETUPS))
    options = parser.parse_args()
    groups = list(GROUPS) if options.groups == ["all"] else options.groups or list(GROUPS)[:2]
    if set(groups) - set(GROUPS):
        parser.error(f"the groups are {', '.join(GROUPS)}")
    if not os.environ.get("GSTAGE_TEST_DATA"):
        sys.exit("skipped: set GSTAGE_TEST_DATA to a directory of .npy fields")
    with daemon(options) as running:
        gpus = [gpu["name"] for gpu in running.status()["gpus"]]
    options.gpu = bool(gpus)
    machine = f"{gpus[0] if gpus else 'no GPU'}, {len(os.sched_getaffinity(0))} cores"
    print(f"{machine:<66}{'gstage':>10}{'peer':>10}")
    for group in groups:
        try:
            GROUPS[group](options)
        except Skip as reason:
            print(f"{group}: skipped: {reason}", flush=True)
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "results": rows}, indent=1))


if __name__ == "__main__":
    main()
