"""What the Python package adds to the C API."""

import json
import sys

import numpy as np
import pytest
from harness import ROOT, SANITIZED, need_program, run


@pytest.mark.skipif(SANITIZED, reason="runs the package without the sanitizer's runtime")
@pytest.mark.parametrize("writes", [True, False], ids=["python-to-c", "c-to-python"])
def test_the_benchmark_is_a_twin_of_the_one_in_c(start, tmp_path, writes):
    start()
    np.save(tmp_path / "turbulence.npy", np.random.default_rng(0).random(1001, "f4"))
    programs = [[sys.executable, ROOT / "tests/bench/stream.py"]]
    programs.insert(writes, [need_program("bench_stream_gstage")])
    settings = ["bytes=3000000", "variables=3", "steps=4"]
    results = {}
    for program, role in zip(programs, ("write", "read"), strict=True):
        done = run(*program, role, *settings, environment={"GSTAGE_TEST_DATA": str(tmp_path)})
        assert done.returncode == 0, done.stderr
        results |= json.loads(done.stdout)
    assert set(results) == {"call_ms", "rate", "steps_per_second", "reader_cpu_per_gb", "gb"}
    assert results["gb"] == pytest.approx(4 * 3 * 61 * 64 * 64 * 4e-9, rel=1e-3)
