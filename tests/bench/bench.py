"""Benchmarks gstage beside its peers, and prints a table. docs/performance.md has the terms."""

import argparse
import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MIB = 2**20
GIB = 2**30
SKIPPED = 77
# ADIOS2 is up to three times faster with these, so it gets them.
TUNED_MALLOC = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736:"
    "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"
)
SST_SETUPS = {
    "UCX": {"BENCH_SST_TRANSPORT": "UCX", "UCX_TLS": "sm,self"},
    "TCP": {"BENCH_SST_TRANSPORT": "WAN"},
}

rows = []


class Skip(Exception):
    pass


def report(name, unit, ours, peer=None, peer_name="", **details):
    rows.append(
        {"name": name, "unit": unit, "gstage": ours, "peer": peer, "peer_name": peer_name} | details
    )
    beside = "" if peer is None else f"{peer:>10.5g}  {peer_name}"
    print(f"{name:<58}{unit:<8}{ours:>10.5g}{beside}", flush=True)


def json_lines(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode == SKIPPED:
        raise Skip(f"{command[0]} cannot run here")
    done.check_returncode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def run_pair(program, environment, ranks=1, readers=1, **settings):
    """Returns what the first writer and the first reader measured."""
    words = [f"{key}={value}" for key, value in settings.items()] + [f"ranks={ranks}"]
    roles = [["read"]] * readers + [["write", f"rank={rank}"] for rank in range(ranks)]
    processes = [
        subprocess.Popen([program, *role, *words], stdout=subprocess.PIPE, env=environment)
        for role in roles
    ]
    try:
        deadline = time.monotonic() + 300
        while None in (codes := [p.poll() for p in processes]) and not any(codes):
            if time.monotonic() > deadline:
                raise Skip(f"{program} hangs")
            time.sleep(0.02)
        if any(codes):
            raise Skip(f"{program} ended with {codes}")
        lines = [processes[i].stdout.read().splitlines()[-1] for i in (0, readers)]
        return json.loads(lines[0]) | json.loads(lines[1])
    finally:
        for process in processes:
            process.kill()
            process.communicate()


class Daemon:
    def __init__(self, directory, config, node="bench"):
        self.environment = os.environ | {"GSTAGE_DIR": directory, "GSTAGE_NODE": node}
        path = Path(directory, "gstage.yaml")
        path.write_text(json.dumps({"log": "warning"} | config))
        self.process = subprocess.Popen(["gstaged", "--config", path], env=self.environment)
        while not Path(directory, f"{node}.contact").exists():
            if self.process.poll() is not None:
                raise Skip("the daemon did not start")
            time.sleep(0.02)
        self.runs = 0

    def status(self):
        return json.loads(
            subprocess.check_output(["gstage", "status", "--json"], env=self.environment)
        )

    def cpu_seconds(self):
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(path.read_text().split()[0]) for path in tasks) * 1e-9

    def peak_memory(self):
        text = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", text)[1]) * 1024

    def run(self, stream="bench", **settings):
        self.runs += 1
        before = self.cpu_seconds()
        result = run_pair(
            "bench_stream_gstage", self.environment, stream=f"{stream}-{self.runs}", **settings
        )
        return result | {"daemon_cpu_per_gb": (self.cpu_seconds() - before) / result["gb"]}

    def cycle_store(self, size, **settings):
        """The steady state begins once the store has been filled."""
        capacity = self.status()["memory"]["store_capacity_bytes"]
        self.run(bytes=size, steps=int(1.3 * capacity / size) + 2, **settings)
        return capacity


@contextlib.contextmanager
def daemon(options, **config):
    streams = {"none-*": {"compression": "none"}}
    memory = config.pop("memory", {}) | ({"host": options.host} if options.host else {})
    with tempfile.TemporaryDirectory() as directory:
        running = Daemon(
            directory, {"streams": streams, "memory": memory, "backend": options.backend} | config
        )
        try:
            yield running
        finally:
            running.process.terminate()
            running.process.wait()


def adios2(options, key, best, **settings):
    """ADIOS2's best figure over its data planes, and the name of that one."""
    results = {}
    for name, variables in SST_SETUPS.items():
        if options.no_peers or not shutil.which("bench_stream_adios2") or name not in options.sst:
            continue
        with tempfile.TemporaryDirectory() as directory, contextlib.suppress(Skip):
            extra = {"GSTAGE_DIR": directory, "GLIBC_TUNABLES": TUNED_MALLOC} | variables
            results[name] = run_pair("bench_stream_adios2", os.environ | extra, **settings)[key]
    if not results:
        return None, ""
    winner = best(results, key=results.get)
    return results[winner], f"ADIOS2 SST over {winner}"


def size_text(size):
    return f"{size // GIB} GiB" if size >= GIB else f"{size // MIB} MiB"


def bench_encoder(options):
    backend, size = ("cuda", 1024) if options.gpu else ("host", 64)
    backend = backend if options.backend == "auto" else options.backend
    ours = json_lines("bench_encoder", backend, str(size))
    has_peers = options.gpu and not options.no_peers and shutil.which("bench_gpu_peers")
    peers = json_lines("bench_gpu_peers", str(size)) if has_peers else [{}] * len(ours)

    def mean(results, key):
        return statistics.geometric_mean(r[key] for r in results) if key in results[0] else None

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


def report_rate(options, running, name, size, total, with_peer=True, **settings):
    common = {"memory": "gpu" if options.gpu else "host", "bytes": size} | settings
    result = running.run(steps=int(total / size) + 3, warm=2, **common)
    common.pop("stream", None)
    steps = int(min(total, 8 * GIB) / size) + 3
    peer = adios2(options, "rate", max, steps=steps, warm=2, **common) if with_peer else ()
    report(f"Delivered rate, {size_text(size)}{name}", "GB/s", result["rate"], *peer, **result)


def report_lost(options, running, name, size, with_peer=False, **settings):
    common = {"memory": "gpu", "bytes": size} | settings
    per_gib = size / GIB
    steps = 4 if size > GIB else 6 if size == GIB else 40
    result = running.run(steps=steps, compute_ms=int(130 * per_gib) + 5, **common)
    slower = {"steps": min(steps, 20) // 2, "compute_ms": int(330 * per_gib) + 8}
    peer = adios2(options, "lost_ms", min, **slower, **common) if with_peer else ()
    report(f"Lost time, {size_text(size)}{name}", "ms", result["lost_ms"], *peer, **result)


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
        report_lost(options, running, ", compression: none", GIB, stream="none")
        for layout in ("reserve", "ghost", "column", "struct"):
            report_lost(options, running, f", layout {layout}", GIB, layout=layout)
        report_lost(options, running, " as 1,000 variables", GIB, variables=1000, edge=64)
        report_lost(options, running, "", 16 * MIB, with_peer=True)


def bench_limited(options):
    if not options.gpu:
        raise Skip("lost time needs a GPU")
    with daemon(options, ingest="ucx") as running:
        running.cycle_store(GIB, memory="gpu")
        report_lost(options, running, ", ingest: ucx", GIB)


def bench_rates(options):
    total = 24 * GIB if options.gpu else 3 * GIB
    large = GIB if options.gpu else 256 * MIB
    with daemon(options) as running:
        running.cycle_store(large, memory="gpu" if options.gpu else "host")
        report_rate(options, running, "", large, total, with_peer=False)
        report_rate(options, running, "", 64 * MIB, total)
        report_rate(options, running, ", compression: none", large, total, False, stream="none")
        report_rate(options, running, " as 1,000 variables", large, total, False, variables=1000)
        if options.gpu:
            report_rate(options, running, " from host memory", large, total, memory="host")
        paced = {"memory": "host", "bytes": 256 * MIB, "steps": 8, "pause_us": 500000}
        result = running.run(**paced)
        report("Host put, 256 MiB", "ms", result["call_ms"], result["memcpy_ms"], "memcpy")


def bench_writers(options):
    """The same step from one writer and from eight, in turns, since the machine drifts."""
    size, memory = (GIB, "gpu") if options.gpu else (256 * MIB, "host")
    rates = {1: [], 8: []}
    with daemon(options) as running:
        running.cycle_store(size, memory=memory)
        for ranks in [1, 8] * 3:
            result = running.run(memory=memory, bytes=size, steps=30, warm=5, ranks=ranks)
            rates[ranks].append(result["rate"])
    name = f"Delivered rate, {size_text(size)} from 8 writers"
    report(name, "GB/s", statistics.median(rates[8]), statistics.median(rates[1]), "one writer")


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
            config = {"backend": "host", "threads": 1, "memory": {"host": "4G"}}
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
    "writers": bench_writers,
    "small": bench_small,
    "scale": bench_scale,
}


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}, or all")
    parser.add_argument("--json", type=Path, help="where to write the results too")
    parser.add_argument("--host", help="memory.host, in place of the default")
    parser.add_argument("--backend", default="auto")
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
