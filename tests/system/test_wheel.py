"""pip gives the whole of gstage, to a Python that has none of its libraries."""

import platform
import re
import sys
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, SANITIZED, need_plugin, need_program, run
from test_install import check_readme_job, inside, make_repository, must

pytestmark = [
    pytest.mark.skipif(SANITIZED, reason="it makes builds of its own"),
    pytest.mark.timeout(900),
]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
BUILDING = {"PYTHONPATH": "", "CUDAARCHS": "90-real"}
LEAN = "--config-settings=cmake.define.GSTAGE_CUDA=OFF"
MACHINES_OWN = r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    top = tmp_path_factory.mktemp("repository")
    if run(*PIP, "download", "--retries=0", "--no-deps", "-d", top, "patchelf").returncode:
        pytest.skip("needs pip and a package index")
    return make_repository(top / "source")


@pytest.fixture(scope="module")
def wheel(repository):
    must(
        *PIP,
        "wheel",
        "--no-deps",
        "-w",
        repository.parent / "dist",
        repository,
        environment=BUILDING,
    )
    (built,) = (repository.parent / "dist").iterdir()
    return built


def install(into, *what):
    must(sys.executable, "-m", "venv", "--without-pip", into)
    must(*PIP, "--python", into / "bin/python", "install", *what, environment=BUILDING)
    return into


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("venv"), wheel)


def test_a_wheel_runs_the_main_job(wheel, venv):
    assert "-cp311-abi3-" in wheel.name
    check_readme_job(venv)
    assert (venv / "share/man/man1/gstage.1").exists()
    assert inside(venv, "gstaged --version").split()[1] == wheel.name.split("-")[1]


def audit(wheel, into):
    """Returns the glibc 2.x that the wheel needs, on which its name and auditwheel must agree."""
    verdict = must(install(into, "auditwheel") / "bin/auditwheel", "show", wheel)
    tag = re.search(r'platform\s+tag:\s+"(manylinux_2_(\d+)_\w+)"', verdict)
    assert tag and tag[1] in wheel.name, verdict
    return int(tag[2])


def test_auditwheel_accepts_a_wheel(wheel, tmp_path):
    assert audit(wheel, tmp_path) >= 17


def test_a_wheel_has_every_module_and_plugin(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    sources = ROOT / "client/python"
    files = [path for path in sources.glob("gstage/**/*.*") if path.suffix != ".pyc"]
    assert {str(path.relative_to(sources)) for path in files} < names
    assert "gstage/lib/libgstage_backend_host.so" in names
    need_plugin("backend_cuda")
    assert {f"gstage/lib/libgstage_{name}_cuda.so" for name in ("backend", "client")} < names


def test_a_wheel_carries_its_libraries(venv):
    (package,) = venv.glob("lib/*/site-packages/gstage")
    carried = {path.name for path in package.glob("lib/**/*.so*")}
    assert any(name.startswith("libzmq-gstage") for name in carried)
    for file in [*package.glob("bin/*"), *package.glob("lib/*.so*"), *package.glob("*.so")]:
        dynamic = must("readelf", "-d", file)
        assert re.search(r"(?:rpath|runpath): \[(:?\$ORIGIN[./a-z]*)+\]", dynamic), file
        for needed in re.findall(r"Shared library: \[(.*)\]", dynamic):
            assert needed in carried or re.match(MACHINES_OWN, needed), (file, needed)


def check_adios2_job(venv):
    """The engine's error also has to come through the program's C++ runtime."""
    if platform.machine() != "x86_64":
        return
    must(*PIP, "--python", venv / "bin/python", "install", "adios2==2.12.*", environment=BUILDING)
    (venv / "adios2_job.py").write_text("""if True:
        import adios2, gstage, numpy, os
        with adios2.Stream("flow.bp", "w") as output:
            output.write("u", numpy.arange(5))
        with gstage.Reader(os.path.abspath("flow")) as reader:
            print([int(step["u"][...].sum()) for step in reader])
        try:
            adios2.FileReader("flow.bp")
        except ValueError as refusal:
            print(refusal)
    """)
    said = inside(venv, "gstage run --adios2 flow.bp -- python adios2_job.py")
    assert said.startswith('[10]\ngstage: "flow.bp" is opened for random access')


def test_a_wheel_uses_the_machines_ucx(venv):
    need_plugin("transport_ucx")
    (venv / "ucx.yaml").write_text("ingest: ucx")
    libraries = Path(must("pkg-config", "--variable=libdir", "ucx").strip())
    check_readme_job(venv, GSTAGE_CONFIG="ucx.yaml", LD_LIBRARY_PATH=str(libraries))


def test_a_command_inherits_nothing_from_the_launcher(venv):
    ignored = "grep SigIgn /proc/self/status"
    assert inside(venv, f"gstage run -- {ignored}") == inside(venv, ignored)


def test_a_git_url(repository, tmp_path):
    without_engine = "--config-settings=cmake.define.GSTAGE_ADIOS2=OFF"
    check_readme_job(install(tmp_path / "venv", LEAN, without_engine, f"git+file://{repository}"))


def test_without_the_libraries_a_git_url_gives_a_portable_wheel(repository, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/micromamba").symlink_to(need_program("micromamba"))
    bare = BUILDING | dict.fromkeys(("CMAKE_PREFIX_PATH", "CPATH", "LD_LIBRARY_PATH"), "")
    bare |= {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "LIBRARY_PATH": ""}
    bare |= {"PKG_CONFIG_PATH": "", "PKG_CONFIG_LIBDIR": str(tmp_path)}
    dist = tmp_path / "dist"
    must(*PIP, "wheel", "--no-deps", "-w", dist, LEAN, f"git+file://{repository}", environment=bare)
    (built,) = dist.iterdir()
    assert audit(built, tmp_path / "auditor") <= 28
    check_readme_job(venv := install(tmp_path / "venv", built))
    check_adios2_job(venv)
