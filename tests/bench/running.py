"""Runs daemons, writers, readers and peers, and reports what they measured."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KIB = 2**10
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
# The peer gets the same bytes as dense arrays from one writer.
OURS_ALONE = ("stream", "layout", "reading", "program", "above", "ranks", "batch")
ELSEWHERE = ("env", "GSTAGE_NODE=elsewhere")
PROGRAMS = {
    "C": ["bench_stream_gstage"],
    "Fortran": ["bench_stream_fortran"],
    "Python": [sys.executable, Path(__file__).with_name("stream.py")],
    "ADIOS2": ["bench_stream_adios2"],
}

rows = []


class Skip(Exception):
    """The machine lacks what a measurement needs."""


class Failure(Exception):
    """A program crashed, hung or read wrong values."""


def report(name, unit, ours, peer=None, peer_name="", **details):
    rows.append(
        {"name": name, "unit": unit, "gstage": ours, "peer": peer, "peer_name": peer_name} | details
    )
    beside = "" if peer is None else f"{peer:>10.5g}  {peer_name}"
    if "reader_cpu_per_gb" in details and unit in ("GB/s", "1/s"):
        cpu = (details["daemon_cpu_per_gb"], details["reader_cpu_per_gb"])
        beside = f"{beside:<34}CPU s/GB: daemon {cpu[0]:.3f}, reader {cpu[1]:.3f}"
    print(f"{name:<58}{unit:<8}{ours:>10.5g}{beside}", flush=True)


def json_lines(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode == SKIPPED:
        raise Skip(f"{command[0]} cannot run here")
    done.check_returncode()
    return [json.loads(line) for line in done.stdout.splitlines()]


def run_pair(program, environment, ranks=1, readers=1, reading=(), **settings):
    """What the first writer and reader measured. `reading` is a prefix for readers."""
    words = [f"{key}={value}" for key, value in settings.items()] + [
        f"ranks={ranks}",
        f"readers={readers}",
    ]
    commands = [[*reading, *PROGRAMS[program], "read"]] * readers
    commands += [[*PROGRAMS[program], "write", f"rank={rank}"] for rank in range(ranks)]
    processes = [
        subprocess.Popen([*command, *words], stdout=subprocess.PIPE, env=environment)
        for command in commands
    ]
    try:
        deadline = time.monotonic() + 300
        while None in (codes := [p.poll() for p in processes]) and not any(codes):
            if time.monotonic() > deadline:
                raise Failure(f"{program} hangs")
            time.sleep(0.02)
        if SKIPPED in codes:
            raise Skip(f"{program} cannot run here")
        if any(codes):
            raise Failure(f"{program} ended with {codes}")
        lines = [processes[i].stdout.read().splitlines()[-1] for i in (0, readers)]
        return json.loads(lines[0]) | json.loads(lines[1])
    finally:
        for process in processes:
            process.kill()
            process.communicate()


class Daemon:
    def __init__(self, directory, config, node="bench", prefix=()):
        self.environment = os.environ | {"GSTAGE_DIR": directory, "GSTAGE_NODE": node}
        path = Path(directory, "gstage.yaml")
        path.write_text(json.dumps({"log": "warning"} | config))
        self.process = subprocess.Popen(
            [*prefix, "gstaged", "--config", path], env=self.environment
        )
        while not Path(directory, f"{node}.contact").exists():
            if self.process.poll() is not None:
                raise Failure("the daemon did not start")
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

    def run(self, stream="bench", program="C", **settings):
        self.runs += 1
        settings |= {"rounded": 1} if stream in ("absolute", "relative") else {}
        before = self.cpu_seconds()
        result = run_pair(program, self.environment, stream=f"{stream}-{self.runs}", **settings)
        return result | {"daemon_cpu_per_gb": (self.cpu_seconds() - before) / result["gb"]}

    def cycle_store(self, size, **settings):
        """The steady state begins once the store has been filled."""
        capacity = self.status()["memory"]["store_capacity_bytes"]
        self.run(bytes=size, steps=int(1.3 * capacity / size) + 2, **settings)
        return capacity


@contextlib.contextmanager
def daemon(options, prefix=(), **config):
    streams = {
        "bench-*": {"compression": options.compression},
        "none-*": {"compression": "none"},
        "absolute-*": {"compression": {"error_bound": 0.25}},
        "relative-*": {"compression": {"relative_bound": 1e-3}},
    }
    memory = ({"host": options.host} if options.host else {}) | config.pop("memory", {})
    with tempfile.TemporaryDirectory() as directory:
        defaults = {"streams": streams, "memory": memory, "backend": options.backend}
        running = Daemon(directory, defaults | config, prefix=prefix)
        try:
            yield running
        finally:
            running.process.terminate()
            running.process.wait()
        if running.process.returncode < 0:
            raise Failure(f"the daemon ended with {running.process.returncode}")


def adios2(options, key, best, **settings):
    """ADIOS2's best figure over its data planes, and the name of that one."""
    results = {}
    settings = {name: value for name, value in settings.items() if name not in OURS_ALONE}
    for name, variables in SST_SETUPS.items():
        if options.no_peers or not shutil.which("bench_stream_adios2") or name not in options.sst:
            continue
        with tempfile.TemporaryDirectory() as directory:
            extra = {"GSTAGE_DIR": directory, "GLIBC_TUNABLES": TUNED_MALLOC} | variables
            try:
                results[name] = run_pair("ADIOS2", os.environ | extra, **settings)[key]
            except (Skip, Failure) as reason:
                print(f"no figure for SST over {name}: {reason}", flush=True)
    if not results:
        return None, ""
    winner = best(results, key=results.get)
    return results[winner], f"ADIOS2 SST over {winner}"


def size_text(size):
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:.4g} {['B', 'KiB', 'MiB', 'GiB'][power]}"


def report_rate(options, running, name, size, total, with_peer=True, **settings):
    common = {"memory": "gpu" if options.gpu else "host", "bytes": size} | settings
    result = running.run(steps=int(total / size) + 3, warm=2, **common)
    steps = int(min(total, 8 * GIB) / size) + 3
    peer = adios2(options, "rate", max, steps=steps, warm=2, **common) if with_peer else ()
    report(f"Delivered rate, {size_text(size)}{name}", "GB/s", result["rate"], *peer, **result)


def measure_lost(options, running, size, with_peer, **settings):
    """Our result, and the peer's figure and name. Each computes until its reader has kept up."""
    common = {"memory": "gpu", "bytes": size} | settings
    per_gib = (size + 200 * KIB * settings.get("variables", 1)) / GIB
    steps = 2 if size > GIB else 6 if size == GIB else 8 if per_gib > 0.05 else 30
    result = running.run(steps=steps, compute_ms=int(130 * per_gib) + 5, **common)
    slower = {"steps": min(steps, 30) // 2, "compute_ms": int(330 * per_gib) + 8}
    return result, adios2(options, "lost_ms", min, **slower, **common) if with_peer else ()


def report_lost(options, running, name, size, with_peer=False, **settings):
    result, peer = measure_lost(options, running, size, with_peer, **settings)
    report(f"Lost time, {size_text(size)}{name}", "ms", result["lost_ms"], *peer, **result)
