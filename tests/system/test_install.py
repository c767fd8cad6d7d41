"""An installed gstage serves outside projects, with its source and build trees gone."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, SANITIZED, need_program, run

pytestmark = [
    pytest.mark.skipif(SANITIZED, reason="it makes builds of its own"),
    pytest.mark.timeout(900),
]
LEAN = [f"-DGSTAGE_{part}=OFF" for part in ("CUDA", "KOKKOS", "MPI", "TESTS", "EXAMPLES")]
PROJECT = """
cmake_minimum_required(VERSION 3.24)
project(outside {name})
{get}
foreach(side writer reader)
  add_executable(${{side}} ${{side}}.{suffix})
  target_link_libraries(${{side}} gstage::{target})
endforeach()
"""
LANGUAGES = {
    "c": {"name": "C", "page": "c-api.md", "suffix": "c", "target": "${side}"},
    "fortran": {"name": "Fortran", "page": "fortran.md", "suffix": "f90", "target": "fortran"},
}


def must(*command, **options):
    done = run(*command, **({"timeout": 800} | options))
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def plain(**variables):
    """No trace of the build tree, of CUDA or of Kokkos."""
    tools = Path(need_program("cmake")).parent
    empty = dict.fromkeys(("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PYTHONPATH"), "")
    return {"environment": empty | {"PATH": f"{tools}:/usr/bin:/bin"} | variables}


def build(source, into, *arguments, **variables):
    must("cmake", "-S", source, "-B", into, *arguments, **plain(**variables))
    must("cmake", "--build", into, "--parallel", "2", **plain(**variables))
    return into


def copy_source(into):
    shutil.copytree(ROOT, into, ignore=shutil.ignore_patterns(".*", "build*", "__pycache__"))
    return into


def make_repository(into):
    copy_source(into)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        must(need_program("git"), *words, cwd=into)
    return into


def write_project(into, get, language="c"):
    into.mkdir()
    about = LANGUAGES[language]
    page = (ROOT / "docs" / about["page"]).read_text()
    sources = re.findall(rf"```{language}\n(.*?)```", page, re.S)
    for side, source in zip(("writer", "reader"), sources[:2], strict=True):
        (into / f"{side}.{about['suffix']}").write_text(source)
    (into / "CMakeLists.txt").write_text(PROJECT.format(get=get, **about))
    return into


def check_main_job(gstage, programs, expected="0\n"):
    script = f"{programs}/writer && {programs}/reader"
    assert must(gstage, "run", "--", "sh", "-c", script, **plain()) == expected


def inside(prefix, script, **variables):
    return must(
        "sh", "-c", script, cwd=prefix, **plain(PATH=f"{prefix}/bin:/usr/bin:/bin", **variables)
    )


def check_readme_job(prefix, **variables):
    sample = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    (prefix / "job.py").write_text(sample)
    assert len(inside(prefix, "gstage run -- python job.py", **variables).splitlines()) == 3


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Holds an installation that has been moved, and an unpacked CPack archive."""
    top = tmp_path_factory.mktemp("made")
    tree = build(copy_source(top / "source"), top / "build", *LEAN, "-DCMAKE_INSTALL_LIBDIR=lib")
    must("cmake", "--install", tree, "--prefix", top / "elsewhere")
    (top / "elsewhere").rename(top / "installed")
    must("cpack", cwd=tree)
    shutil.unpack_archive(next(tree.glob("*.tar.gz")), top, filter="tar")
    next(top.glob("gstage-*")).rename(top / "archive")
    shutil.rmtree(tree)
    shutil.rmtree(top / "source")
    return top


@pytest.mark.parametrize("kind", ["installed", "archive"])
def test_find_package(made, tmp_path, kind):
    project = write_project(tmp_path / "project", "find_package(gstage 0.1 REQUIRED)")
    programs = build(project, tmp_path / "build", f"-Dgstage_ROOT={made / kind}")
    check_main_job(made / kind / "bin/gstage", programs)


def test_pkg_config_and_python(made, tmp_path):
    prefix = made / "installed"
    project = write_project(tmp_path / "project", "")
    for side in ("writer", "reader"):
        found = plain(PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
        flags = must("pkg-config", "--cflags", "--libs", f"gstage-{side}", **found).split()
        must(
            "gcc",
            f"{side}.c",
            "-o",
            side,
            *flags,
            f"-Wl,-rpath,{prefix}/lib",
            cwd=project,
            **plain(),
        )
    check_main_job(prefix / "bin/gstage", project)
    code = "import gstage; gstage.Writer('s').close(); print(gstage.__file__)"
    python = plain(PYTHONPATH=str(prefix / "lib/python"))
    assert str(prefix) in must(
        prefix / "bin/gstage", "run", need_program("python3"), "-c", code, **python
    )


def test_fortran_through_cmake_and_pkg_config(made, tmp_path):
    prefix = made / "installed"
    compiler = need_program(os.environ.get("FC", "gfortran"))
    flags = must(
        *("pkg-config", "--cflags", "--libs", "gstage-fortran"),
        **plain(PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")),
    ).split()
    project = write_project(tmp_path / "project", "find_package(gstage 0.1 REQUIRED)", "fortran")
    for side in ("writer", "reader"):
        command = [compiler, f"{side}.f90", "-o", side, *flags, f"-Wl,-rpath,{prefix}/lib"]
        must(*command, cwd=project, **plain())
    for programs in (project, build(project, tmp_path / "build", f"-Dgstage_ROOT={prefix}")):
        check_main_job(prefix / "bin/gstage", programs, "step 0: 1.0 to 1.0\n")


@pytest.mark.parametrize("name", ["gstage", "gstaged", "gstage.yaml"])
def test_man_pages_are_whole_and_lead_to_the_docs(made, name):
    prefix = made / "installed"
    settings = {"MANPATH": str(prefix / "share/man"), "MANWIDTH": "1000", "LC_ALL": "C"}
    shown = run(need_program("man"), "--warnings=w", name, environment=settings)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert (prefix / "share/doc/gstage" / re.search(r"docs/\w+\.md", shown.stdout)[0]).exists()
    if name == "gstage.yaml":
        sample = re.search(r"EXAMPLES\n(.*)\nSEE ALSO", shown.stdout, re.S)[1]
        assert "on_full: drop" in must("gstage", "check", "/dev/stdin", input=sample)
        return
    usage = must(name, "--help")
    commands = re.findall(r"^  ([a-z]+)  ", usage, re.M) if name == "gstage" else []
    usage += "".join(must(name, command, "--help").partition("example")[0] for command in commands)
    options = re.findall(r"(?<=[ \[])--[a-z]+(?![-a-z])", usage)
    assert options and not [word for word in commands + options if word not in shown.stdout]


def test_fetch_content(tmp_path):
    source = make_repository(tmp_path / "source")
    get = f"""include(FetchContent)
        FetchContent_Declare(gstage GIT_REPOSITORY file://{source} GIT_TAG main)
        FetchContent_MakeAvailable(gstage)"""
    programs = build(write_project(tmp_path / "project", get), tmp_path / "build")
    check_main_job(programs / "_deps/gstage-build/bin/gstage", programs)


def test_an_option_that_cannot_be_met_is_an_error(tmp_path):
    configure = ["cmake", "-S", ROOT, "-B", tmp_path, *LEAN, "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"]
    assert "libgstage_mpi: off (no MPI was found" in must(*configure, "-DGSTAGE_MPI=AUTO")
    assert "GSTAGE_MPI is ON, but no MPI was found" in run(*configure, "-DGSTAGE_MPI=ON").stderr


def test_libraries_export_only_their_own_names_and_need_little():
    libraries = list(Path(shutil.which("gstaged")).parents[1].glob("lib*/libgstage_*.so"))
    assert len(libraries) >= 3
    for library in libraries:
        if "emulated" in library.name:
            continue
        names = must("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
        own = ("gstage_", "__gstage_MOD_", "_QMgstage")  # as gfortran and flang name a module's
        if library.stem == "libgstage_adios2":  # ADIOS2 calls these, and every program preloads it
            own = ("EngineCreate", "EngineDestroy", "_ZN6adios24core2IO4Open")
            assert "libstdc" not in must("readelf", "-d", library)
        assert all(name.startswith(own) for name in names), library
        if library.stem in ("libgstage_writer", "libgstage_reader"):
            dynamic = must("readelf", "-d", library)
            assert f"[{library.name}.1]" in dynamic
            assert not re.search(r"\[lib(cuda|ucp|mpi|stdc|kokkos)", dynamic)


def build_example(name, made, tmp_path, package, **variables):
    arguments = ["-S", ROOT / "examples" / name, "-B", tmp_path, f"-Dgstage_ROOT={made}/installed"]
    done = run("cmake", *arguments, **plain(**variables))
    if f'"Find{package}.cmake"' in done.stderr:
        pytest.skip(f"needs {package}")
    return build(ROOT / "examples" / name, tmp_path, **variables)


def test_a_tpetra_vector(made, start, reader, tmp_path):
    """Tpetra comes with an MPI of its own, which need not be the one that gstage was built with."""
    system = {"PATH": "/usr/bin:/bin", "CMAKE_PREFIX_PATH": "", "PKG_CONFIG_PATH": ""}
    needed = ("bin/mpiexec", "bin/cmake", "include/trilinos/Tpetra_Core.hpp")
    if not all(Path("/usr", each).exists() for each in needed):
        pytest.skip("needs the system's Tpetra, MPI and CMake")
    program = build_example("tpetra", made, tmp_path / "build", "Tpetra", **system) / "vector"
    start()
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    must("mpiexec", "--oversubscribe", "-n", 3, program, **plain(**system, **as_root))
    for number, step in enumerate(reader("solver")):
        assert [block.rank for block in step["x"].blocks] == [0, 1, 2]
        assert np.array_equal(step["x"][...], np.arange(100_000) * 2.0 ** (number + 1))
    assert number == 2


def test_hpx_tasks(made, start, reader, tmp_path):
    prefix = os.environ.get("HPX_ROOT") or pytest.skip("needs HPX_ROOT")
    program = build_example("hpx", made, tmp_path / "build", "HPX", CMAKE_PREFIX_PATH=prefix)
    start()
    must(program / "tasks", **plain())
    rows = reader("tasks").next_step()["rows"]
    assert np.array_equal(rows[...], np.arange(32 * 50_000).reshape(32, -1))
