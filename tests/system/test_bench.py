"""The benchmark runs, and notices wrong values. Nothing here looks at its figures."""

import importlib
import sys

import numpy as np
import pytest
from harness import ROOT, SANITIZED, need_program, run

BENCH = ROOT / "tests/bench"
QUICK = {"size": 600_000, "variables": 2, "steps": 3, "warm": 0, "rounds": 2}

pytestmark = pytest.mark.skipif(SANITIZED, reason="the benchmark never frees its arrays")


@pytest.fixture
def stream(start, space, tmp_path, monkeypatch):
    """Runs a short stream, and returns the number of steps that were found right."""
    monkeypatch.syspath_prepend(BENCH)
    streams = importlib.import_module("streams")
    field = tmp_path / "field.npy"
    np.save(field, np.random.default_rng(0).random(100003, "f4"))
    start(streams={"bounded": {"compression": {"error_bound": 0.01}}}, **space.config)

    def run_stream(program="C", **settings):
        need_program(streams.PROGRAMS[program][0])
        memory = "gpu" if space.on_gpu else "host"
        usual = QUICK | {"field": field, "from": memory, "into": memory}
        try:
            return streams.run_stream(program, {}, usual | settings)["checked_steps"]
        except importlib.import_module("processes").Failure:
            return None

    return run_stream


@pytest.mark.parametrize(
    ("program", "settings"),
    [
        ("C", {"layout": "column", "plane": 2, "ranks": 2}),
        ("C", {"layout": "reserve", "compute_ms": 1}),
        ("C", {"variables": 1, "above": 0.99, "edge": 0, "offset": 4}),
        ("C", {"stream": "bounded", "bound": 0.01}),
        ("Fortran", {"layout": "ghost"}),
        ("Fortran", {"layout": "struct"}),
        ("Python", {"batch": 1}),
        ("MPI", {"readers": 2, "split": 1}),
        ("engine", {"plane": 1}),
    ],
)
def test_every_step_is_checked(stream, program, settings):
    assert stream(program, **settings) == (6 if "compute_ms" in settings else 8)


@pytest.mark.parametrize(
    ("program", "settings", "step"),
    [
        ("C", {"plant": "stale"}, 7),
        ("C", {"plant": "swap"}, 6),
        ("C", {"plant": "value"}, 7),
        ("C", {"plant": "stale", "stream": "bounded", "bound": 0.01}, 7),
        ("C", {"plant": "swap", "variables": 1, "above": 0.99}, 6),
        ("C", {"stream": "bounded", "bound": 0.001}, 0),
        ("Fortran", {"plant": "swap"}, 6),
        ("Python", {"plant": "stale", "stored": 1}, 5),
        ("ADIOS2", {"plant": "swap", "parameters": "DataTransport=WAN"}, 6),
    ],
)
def test_a_wrong_step_fails(stream, capfd, program, settings, step):
    assert stream(program, **settings) is None
    assert f"of step {step} is not what was written" in capfd.readouterr().err


def test_a_failed_row_fails_the_benchmark_and_the_next_still_runs():
    rows = ["scale/1-daemons/10000-blocks", "scale/1-daemons/1000-blocks"]
    done = run(sys.executable, BENCH / "bench.py", *rows, "--timeout", 0.001)
    assert done.returncode == 1, done.stderr
    assert done.stdout.splitlines()[-1].split() == ["FAILED:", *rows]
