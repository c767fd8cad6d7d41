#!/usr/bin/env python3
"""The Python twin of bench_stream_gstage, for dense arrays: `stream.py write|read KEY=VALUE...`.

It takes the same settings, makes the same values and prints the same JSON; stream.c has the method.
"""

import json
import os
import statistics
import sys
import time
from pathlib import Path

# Idle BLAS threads would count as the reader's CPU time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gstage
import numpy as np

SKIPPED = 77
ROUNDS = 3
DEFAULTS = {
    **{"stream": "bench", "field": "turbulence", "memory": "host", "layout": ""},
    **{"rank": 0, "ranks": 1, "variables": 1, "bytes": 2**30, "edge": 512},
    **{"steps": 10, "warm": 1, "compute_ms": 0, "pause_us": 0, "batch": 0},
}
COMPUTE = """
extern "C" __global__ void compute(unsigned *result) {
    unsigned state = threadIdx.x;
    for (int i = 0; i < 5000; i++)
        state = (state ^ state >> 7) * 2654435761U;
    if (state == 1)
        *result = state;
}"""


def skip(reason):
    print(f"bench: {reason}", file=sys.stderr)
    sys.exit(SKIPPED)


def make_source(settings):
    """One array for each variable: a public field, repeated to size."""
    paths = sorted(Path(os.environ.get("GSTAGE_TEST_DATA", ".")).glob("*.npy"))
    path = next((p for p in paths if settings["field"] in p.stem), None)
    field = np.load(path or skip(f"GSTAGE_TEST_DATA has no field {settings['field']}"))
    count = settings["bytes"] // settings["variables"] // settings["ranks"] // field.itemsize
    edge = settings["edge"]
    while edge**3 > 2 * count * settings["ranks"]:
        edge //= 2
    return np.resize(field, (settings["variables"], count // edge**2, edge, edge))


def need_cupy():
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        skip(f"needs a GPU and CuPy: {error}")
    return cupy


def seconds_of(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def measure_lost_time(write, steps, compute_seconds):
    cupy = need_cupy()
    kernel, result = cupy.RawKernel(COMPUTE, "compute"), cupy.zeros(1, "u4")

    def run_loop(output, iterations, kernels):
        began = time.perf_counter()
        for _ in range(iterations):
            if output:
                write()
            for _ in range(kernels):
                kernel((2048,), (256,), (result,))
            cupy.cuda.runtime.deviceSynchronize()
        return (time.perf_counter() - began) / iterations

    run_loop(False, 1, 500)
    kernels = int(compute_seconds / run_loop(False, 1, 200) * 200) + 1
    run_loop(True, 3, 2 * kernels)
    lost = [
        1e3 * (run_loop(True, steps, kernels) - run_loop(False, steps // 2 + 1, kernels))
        for _ in range(ROUNDS)
    ]
    return {"lost_ms": statistics.median(lost), "lost_spread_ms": max(lost) - min(lost)}


def write_steps(write, source, steps, pause):
    calls = []
    for _ in range(steps):
        calls.append(seconds_of(write))
        if pause:
            time.sleep(pause)
    result = {"call_ms": 1e3 * statistics.median(calls)}
    if pause and isinstance(source, np.ndarray):
        copy = np.ones_like(source)
        times = [seconds_of(np.copyto, copy, source) for _ in range(ROUNDS)]
        result["memcpy_ms"] = 1e3 * statistics.median(times)
    return result


def run_writer(settings, source):
    if settings["memory"] == "gpu":
        source = need_cupy().asarray(source)
    arrays = {f"u{i}": array for i, array in enumerate(source)}
    with gstage.Writer(settings["stream"], rank=settings["rank"], size=settings["ranks"]) as writer:

        def write():
            with writer.step() as step:
                if settings["batch"]:
                    step.put_many(arrays, joined=True)
                else:
                    for name, array in arrays.items():
                        step.put(name, array, joined=True)

        if settings["compute_ms"]:
            return measure_lost_time(write, settings["steps"], settings["compute_ms"] / 1e3)
        return write_steps(write, source, settings["steps"], settings["pause_us"] / 1e6)


def run_reader(settings, source):
    variables, planes, *plane = source.shape
    values = np.full((variables, settings["ranks"], planes, *plane), -1, source.dtype)
    out = {f"u{i}": array.reshape(-1, *plane) for i, array in enumerate(values)}
    steps, warm = 0, settings["warm"]
    began, cpu = time.perf_counter(), time.process_time()
    with gstage.Reader(settings["stream"]) as reader:
        for step in reader:
            step.read(out=out)
            ended = time.perf_counter()
            if (steps := steps + 1) == warm:
                values.fill(-1)
                began, cpu = time.perf_counter(), time.process_time()
        cpu = time.process_time() - cpu
    if steps <= warm or not (values == source[:, None]).all():
        sys.exit("bench: what arrived is not what was written")
    gigabytes = (steps - warm) * values.nbytes / 1e9
    return {
        "rate": gigabytes / (ended - began),
        "steps_per_second": (steps - warm) / (ended - began),
        "reader_cpu_per_gb": cpu / gigabytes,
        "gb": steps * values.nbytes / 1e9,
    }


def main(role, *words):
    given = dict(word.split("=", 1) for word in words)
    settings = {key: type(value)(given.get(key, value)) for key, value in DEFAULTS.items()}
    if settings["layout"] or given.keys() & {"offset", "plane", "above", "rounded"}:
        skip("the Python benchmark has only dense arrays, read whole and exactly")
    run = {"write": run_writer, "read": run_reader}[role]
    print(json.dumps(run(settings, make_source(settings))))


if __name__ == "__main__":
    main(*sys.argv[1:])
