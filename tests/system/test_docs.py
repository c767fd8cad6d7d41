"""The samples in the documentation run."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import needs
from harness import ROOT, SANITIZED, need_plugin, need_program, run
from test_cluster import MPI
from test_deploy import slurm  # noqa: F401 (a fixture)

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
#: Its samples build on each other, so they have tests of their own.
TUTORIAL = ROOT / "docs/tutorial.md"
BUILD = Path(shutil.which("gstaged")).parents[1]
#: A shell sample with one of these is skipped.
NEEDS_A_CLUSTER = r"^(ssh|scp|sbatch|srun|systemctl|spack|module|apptainer) "
#: Such lines are left out: they are this suite, take minutes, or have tests of their own.
RUNS_ELSEWHERE = (
    r"^(\./dev (test|bench)|.*\bpip (install|wheel)|cmake |git clone|cd gstage"
    r"|.*-m gstage view(?!.*--png)).*\n"
)
#: What the shell samples take for granted, on the scale of one machine.
SHELL_PREAMBLE = f"""
set -e
./dev() {{ GSTAGE_BUILD='{BUILD}' '{ROOT}/dev' "$@"; }}
mpirun() {{ mpiexec -n 2 "${{@:3}}"; }}
SCRATCH=$PWD
"""
KOKKOS_PROJECT = f"""
cmake_minimum_required(VERSION 3.24)
project(sample C CXX)
find_package(Kokkos REQUIRED COMPONENTS separable_compilation)
include(GNUInstallDirs)
include("{ROOT}/cmake/Conventions.cmake")
add_executable(sample sample.cpp)
target_link_libraries(sample PRIVATE gstage_writer gstage_reader)
gstage_use_kokkos(sample sample.cpp)
"""
KOKKOS_PROGRAM = """
#include <gstage/kokkos.hpp>
int main() {
    Kokkos::ScopeGuard guard;
    Kokkos::View<double **> view("T", 3, 4);
    Kokkos::DefaultExecutionSpace space;
    gstage_placement placement = {};
    gstage_selection selection = {};
    gstage_error error = {};
    gstage_writer *writer;
    gstage_reader *reader;
    gstage_writer_open("other", nullptr, &writer, &error);
    gstage_begin_step(writer, &error);
    gstage_reader_open("s", nullptr, &reader, &error);
    gstage_next_step(reader, nullptr, &error);
    SAMPLE
    auto host = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), view);
    printf("%g %s", host(2, 1), error.text);
}
"""
#: Stands for the tutorial's simulation: u[i, j, k] is i plus the step, inside ghost cells of -1.
TUTORIAL_MAIN = """
int main(int argc, char **argv) {
    enum { N = 8 };
    static float u[N + 2][N + 2][N + 2];
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int planes = N / size, first = rank * planes;
    output_open();
    for (int step = 0; step < 3; step++) {
        for (int i = 0; i < planes + 2; i++)
            for (int j = 0; j < N + 2; j++)
                for (int k = 0; k < N + 2; k++) {
                    bool is_inside = i % (planes + 1) && j % (N + 1) && k % (N + 1);
                    u[i][j][k] = is_inside ? first + i - 1 + step : -1;
                }
        output_step(&u[0][0][0], N, first, planes, step, NULL);
    }
    output_close();
    return MPI_Finalize();
}
"""
TUTORIAL_RESULTS = [f"step {n}: mean {3.5 + n}, max {7 + n}" for n in range(3)]


def samples_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def samples(language):
    return [text for page in PAGES if page != TUTORIAL for text in samples_of(page, language)]


def tutorial_commands(word):
    (found,) = (text for text in samples_of(TUTORIAL, "sh") if word in text)
    return found


def cases(language, **libraries):
    """`libraries` gives a pattern for the samples that need each."""
    for index, text in enumerate(samples(language)):
        wanted = [name for name, pattern in libraries.items() if re.search(pattern, text)]
        yield pytest.param(text, id=str(index), marks=needs(*wanted) if wanted else ())


def must(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_shell(lines, directory):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    script = SHELL_PREAMBLE + lines + "for job in $(jobs -p); do wait $job; done"
    return must("bash", "-c", script, cwd=directory, environment=MPI | {"PATH": path})


def run_the_demo():
    must(need_program("gstage-simulation"), 16, 3, 2)


def test_every_language_has_a_test():
    """test_config.py loads the YAML."""
    used = {word for page in PAGES for word in re.findall(r"```(\w+)", page.read_text())}
    assert used <= {"c", "cpp", "fortran", "python", "sh", "text", "yaml"}


@pytest.mark.parametrize(
    "sample", list(cases("python", distributed="to_dask", torch="torch", xarray="xarray"))
)
def test_python_samples(start, actor, sample):
    start()
    if "from paraview" in sample:
        if SANITIZED:
            pytest.skip("ParaView cannot load a package that is built with a sanitizer")
        pvpython = need_program("pvpython")
        run_the_demo()
        mended = "import inspect; inspect.getargspec = inspect.getfullargspec\n"
        assert must(pvpython, "-c", mended + sample)
    else:
        assert actor(sample).finish()


@needs()
@pytest.mark.parametrize(
    "sample",
    list(
        cases(
            "sh",
            adios2=r"\.bp",
            h5py="vtkhdf",
            matplotlib="--png",
            tqdm="export flow",
            xarray="xarray",
            zarr=r"\.zarr",
            netCDF4=r"\.nc\b",
        )
    ),
)
def test_shell_samples(start, tmp_path, sample):
    """Each finds a daemon that has the demo's stream."""
    if re.search(NEEDS_A_CLUSTER, sample, re.M):
        pytest.skip("needs a cluster")
    if not (lines := re.sub(RUNS_ELSEWHERE, "", sample, flags=re.M)).strip():
        pytest.skip("its commands have tests of their own")
    if "gstage-steered" in lines:
        need_program("gstage-steered")
        (tmp_path / "examples").symlink_to(ROOT / "examples")
    if "./simulation" in lines:
        (tmp_path / "gstage.yaml").write_text("memory: {host: 256M}")
        suffix = "-mpi" if "mpirun" in lines else ""
        for name in ("simulation", "analysis"):
            (tmp_path / name).symlink_to(need_program(f"gstage-{name}{suffix}"))
    start()
    run_the_demo()
    run_shell(lines, tmp_path)


@pytest.fixture
def tutorial(tmp_path):
    """A directory with the files that the tutorial has its reader make."""
    need_program("gstage-simulation-mpi")
    (output,), (analysis,), (config,) = (samples_of(TUTORIAL, x) for x in ("c", "python", "yaml"))
    (tmp_path / "analysis.py").write_text(analysis)
    (tmp_path / "gstage.yaml").write_text(config.replace("ib0", "lo"))
    shutil.copy(ROOT / "deploy/job.sbatch", tmp_path)
    compiler = {"OMPI_CC": need_program("cc"), "MPICH_CC": need_program("cc")}
    command = [need_program("mpicc"), "-Wall", "-Werror", "-xc", "-", "-o", tmp_path / "simulation"]
    libraries = ["-lgstage_mpi", "-lgstage_writer"]
    must(*command, *libraries, input=output + TUTORIAL_MAIN, environment=compiler)
    return tmp_path


@needs("tqdm")
def test_the_tutorial_on_one_node(tutorial):
    assert run_shell(tutorial_commands("mpirun"), tutorial).count("8x8x8") == 3
    exported = [np.load(path) for path in sorted(tutorial.glob("arrays/*/u.npy"))]
    np.testing.assert_array_equal(exported, [np.indices((8, 8, 8))[0] + n for n in range(3)])


@needs("mpi4py", "matplotlib")
def test_the_analysis_and_the_viewer_of_the_tutorial(start, tutorial):
    start()
    view = tutorial_commands("gstage view").splitlines()[-1]
    lines = f"mpiexec -n 2 ./simulation\n{view} --png frames\nmpiexec -n 3 python analysis.py\n"
    printed = run_shell(lines, tutorial)
    assert re.findall(r"step \d+: .*", printed) == TUTORIAL_RESULTS
    assert list(tutorial.glob("frames/*.png"))


@needs("mpi4py")
def test_the_job_of_the_tutorial_on_a_real_slurm(slurm, tutorial):  # noqa: F811
    """This cluster has one node, no GPU, and no way to join the ranks of an MPI program."""
    lines = tutorial_commands("sbatch").replace("sbatch -N 4", "sbatch --wait -o out -N 1")
    lines = re.sub(r"-n \d+", "-n 1", re.sub(r" --gpus\S+", "", lines))
    lines = lines.replace("python", sys.executable)
    variables = [f"{name}={value}" for name, value in MPI.items()]
    done = slurm("env", "-u", "GSTAGE_DIR", *variables, "bash", "-c", lines)
    printed = done.stderr + (tutorial / "out").read_text()
    assert done.returncode == 0, printed
    assert re.findall(r"step \d+: .*", printed) == TUTORIAL_RESULTS


@needs()
def test_fortran_samples(start, tmp_path):
    need_plugin("fortran")
    start()
    command = [need_program(os.environ.get("FC", "gfortran")), "x.f90", f"-I{BUILD}/fortran"]
    for source in samples_of(ROOT / "docs/fortran.md", "fortran"):  # Other pages test theirs.
        (tmp_path / "x.f90").write_text(source)
        must(*command, "-lgstage_fortran", "-lgstage_writer", "-lgstage_reader", cwd=tmp_path)
        printed = must(tmp_path / "a.out")
    assert printed == "step 0: 1.0 to 1.0\n"


@needs()
def test_the_kokkos_sample(start, tmp_path):
    (sample,) = samples("cpp")
    (tmp_path / "sample.cpp").write_text(KOKKOS_PROGRAM.replace("SAMPLE", sample))
    (tmp_path / "CMakeLists.txt").write_text(KOKKOS_PROJECT)
    configured = run(need_program("cmake"), "-B", "build", cwd=tmp_path)
    if "KokkosConfig.cmake" in configured.stderr and "Could not find" in configured.stderr:
        pytest.skip("needs Kokkos")
    assert configured.returncode == 0, configured.stderr
    must("cmake", "--build", "build", cwd=tmp_path)
    with start().writer() as writer, writer.step() as step:
        step.put("T", np.arange(12.0).reshape(3, 4))
    assert must(tmp_path / "build/bin/sample") == "9 "


@pytest.mark.skipif(SANITIZED, reason="the libraries need a sanitizer's runtime")
def test_c_samples(start, tmp_path):
    start()
    sources = [text for text in samples("c") if "worker.h" not in text]  # test_workers.py has that.
    for name, source in zip(("writer", "reader"), sources, strict=True):
        assert source.count("\n") < 15
        command = [need_program("cc"), "-Wall", "-Werror", "-xc", "-", f"-lgstage_{name}"]
        built = run(*command, "-o", tmp_path / name, input=source)
        assert built.returncode == 0, built.stderr
        done = run(tmp_path / name)
        assert done.returncode == 0, done.stderr
    assert done.stdout == "0\n"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


def test_the_files_that_are_named_exist():
    pattern = (
        r"`((?:\.ci|client|common|daemon|deploy|docs|examples|include|plugins|tests)/[\w./]*)`"
    )
    named = {path for page in PAGES for path in re.findall(pattern, page.read_text())}
    assert named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_the_table_of_slab_states_is_the_daemons():
    rows = re.findall(r"^\| `(\w+)` \|.*\| (`.*)", (ROOT / "docs/states.md").read_text(), re.M)
    coded = re.findall(r"\[SLAB_(\w+)\] = (TO[^,]*)", (ROOT / "daemon/ingest/slab.c").read_text())
    assert coded
    assert {state: re.findall(r"`(\w+)`", after) for state, after in rows} == {
        state: re.findall(r"TO\((\w+)\)", after) for state, after in coded
    }


def test_the_messages_that_are_explained_exist():
    paths = [
        path
        for directory in ("client", "common", "daemon")
        for path in (ROOT / directory).rglob("*")
        if path.suffix in (".c", ".py")
    ]
    source = re.sub(r'"\s+"', "", "".join(path.read_text() for path in paths))
    messages = re.findall(r"^\| `(.*?)` \|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    pieces = [piece.strip() for message in messages for piece in message.split("…")]
    assert pieces
    assert [piece for piece in pieces if piece not in source] == []


def test_a_reader_written_from_the_protocol_page(start, space, reader):
    for module in ("blosc2", "msgpack", "xxhash", "zmq"):
        pytest.importorskip(module)
    daemon = start(**space.config, streams={"s": {"compression": {"error_bound": 0.1}}})
    array = np.arange(3 * 500 * 700.0).reshape(3, 500, 700)
    with daemon.writer() as writer:
        writer.put_attribute("title", "open")
        for number in range(2):
            with writer.step() as step:
                step.put("u", space.move(array + number))
    script, contact = ROOT / "examples/open_reader.py", daemon.directory / f"{daemon.node}.contact"
    lines = run(sys.executable, script, contact, "s").stdout.splitlines()
    sums = [float(line.removeprefix(f"{n} {{'u': ")[:-1]) for n, line in enumerate(lines)]
    read = [step["u"][...].sum() for step in reader(include_ended=True)]
    assert len(sums) == 2 and sums == pytest.approx(read, rel=1e-14)
