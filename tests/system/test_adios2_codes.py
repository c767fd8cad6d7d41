"""Real codes, with conda-forge's builds of ADIOS2, give the engine what they give BP files.

.ci/slow.d/adios2 installs them, and sets WARPX_PREFIX and ADIOS2_MPI_PREFIX.
"""

import os
import pickle
import shlex
from pathlib import Path

import numpy as np
import pytest
from adios2_programs import PROGRAMS, Comparison, must, plugin, sample
from harness import SANITIZED, need_program

pytestmark = pytest.mark.skipif(SANITIZED, reason="these programs have no sanitizer")


def need_prefix(variable):
    return Path(os.environ.get(variable) or pytest.skip(f"needs {variable}; see .ci/slow.d/adios2"))


@pytest.fixture
def prefix(monkeypatch):
    found = need_prefix("ADIOS2_MPI_PREFIX")
    monkeypatch.setenv("PATH", f"{found / 'bin'}:{os.environ['PATH']}")
    return found


@pytest.fixture
def comparison(start, tmp_path):
    start()
    return Comparison(tmp_path)


def python(script):
    return f"python {shlex.quote(str(PROGRAMS / script))} flow.bp"


def test_cpp_on_two_ranks(prefix, comparison, tmp_path):
    libraries = ["-ladios2_cxx_mpi", "-ladios2_cxx", "-lmpi"]
    flags = ["-DADIOS2_USE_MPI=1", "-DOMPI_SKIP_MPICXX", f"-I{prefix}/include"]
    flags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", *libraries]
    must(need_program("g++"), PROGRAMS / "ghosts.cpp", "-o", "ghosts", *flags, cwd=tmp_path)
    write, read = (f"mpiexec -n 2 ../ghosts {task} flow.bp" for task in ("write", "read"))
    assert "hosts: node0 node1" in comparison.expect_the_same(write, read, "gstage.xml")
    comparison.expect_the_same(write, "mpiexec -n 3 ../ghosts columns flow.bp")


def test_fortran_on_two_ranks(prefix, comparison, tmp_path):
    (compiler,) = prefix.glob("bin/*-conda-linux-gnu-gfortran")
    libraries = ["-ladios2_fortran_mpi", "-ladios2_fortran", "-lmpi_mpifh"]
    flags = [f"-I{prefix}/{each}" for each in ("include/adios2/fortran", "include", "lib")]
    flags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", *libraries]
    must(compiler, PROGRAMS / "columns.f90", "-o", "columns", *flags, cwd=tmp_path)
    write, read = (f"mpiexec -n 2 ../columns {task} flow.bp" for task in ("write", "read"))
    assert comparison.expect_the_same(write, read, "gstage.xml").count("a run") == 3
    assert "'Shape': '3, 8, 5'" in comparison.expect_the_same(write, python("contents.py"))


@pytest.mark.parametrize(
    ("script", "name"), [("slabs.py", "nodes"), ("elements.py", "connectivity")]
)
def test_python_on_two_ranks(prefix, comparison, script, name):
    seen = comparison.expect_the_same(f"mpiexec -n 2 {python(script)}", python("contents.py"))
    assert seen.count(f"'{name}': [") == 3


@pytest.mark.parametrize("way", ["options", "wrapper"])
def test_warpx_reaches_an_openpmd_reader(start, tmp_path, way):
    programs = need_prefix("WARPX_PREFIX") / "bin"
    plugin()
    start()
    inputs = (PROGRAMS / "warpx.inputs").read_text()

    def simulate_and_read(job, keys, name, options="{}", **environment):
        place = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        place.mkdir()
        (place / "inputs").write_text(inputs + keys)
        simulate = [programs / "warpx.3d", "inputs"]
        read = [programs / "python", PROGRAMS / "series.py", name, options, "read.pickle"]
        script = " && ".join(shlex.join(map(str, each)) for each in (simulate, read))
        must(*job, "sh", "-c", script, cwd=place, OMP_NUM_THREADS="1", **environment)
        assert bool(list(place.glob("diags/*/*.bp*"))) == (not job)
        return pickle.loads((place / "read.pickle").read_bytes())

    files = simulate_and_read([], "diag.openpmd_backend = bp5", "diags/diag/openpmd.bp5")
    series = "diags/diag/openpmd.sst"
    if way == "wrapper":
        job = ["gstage", "run", "--adios2", "openpmd", "--"]
        streamed = simulate_and_read(job, "diag.openpmd_backend = bp5", series)
    else:
        streamed = simulate_and_read(
            ["gstage", "run", "--"],
            sample("diag.format"),
            series,
            sample('{"adios2"'),
            OPENPMD_ADIOS2_PRETEND_ENGINE="sst",
        )
    assert list(files) == [0, 2, 4, 6]
    assert {"E", "E_lvl1", "rho", "electrons/position", "electrons/id"} <= files[6].keys()
    assert np.ptp(files[6]["E_lvl1"]["z"][-1][0]) > 0
    np.testing.assert_equal(streamed, files)
