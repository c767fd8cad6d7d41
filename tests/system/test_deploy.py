"""The files of deploy/."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import gstage
import pytest
from harness import ROOT, SANITIZED, need_program, program_environment, run, wait_until
from test_install import check_readme_job, must, plain


def test_the_systemd_unit_is_valid(tmp_path):
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/gstaged").symlink_to(shutil.which("gstaged"))
    home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    unit = ROOT / "deploy/gstaged.service"
    done = run(need_program("systemd-analyze"), "--user", "verify", unit, environment=home)
    assert (done.returncode, "gstaged" in done.stderr) == (0, False), done.stderr


@pytest.fixture
def slurm(tmp_path, cleanup, namespaces):
    """A cluster of one node, in a network namespace. Returns a runner of its commands."""
    programs = {name: need_program(name) for name in ("slurmctld", "slurmd", "sbatch")}
    prefix, _ = namespaces.add_host()
    if not prefix:
        pytest.skip("needs network namespaces")
    host = socket.gethostname().partition(".")[0]
    (tmp_path / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        AuthType=auth/none
        CredType=cred/none
        SlurmUser=root
        ProctrackType=proctrack/pgid
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_Core
        SlurmdParameters=config_overrides
        StateSaveLocation={tmp_path}/state
        SlurmdSpoolDir={tmp_path}/spool
        SlurmctldPidFile={tmp_path}/controller.pid
        SlurmdPidFile={tmp_path}/node.pid
        NodeName={host} NodeAddr=127.0.0.1 CPUs=8
        PartitionName=all Nodes=ALL Default=YES
    """)
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # named, and never used
    (tmp_path / "spool").mkdir()
    variables = {"SLURM_CONF": str(tmp_path / "slurm.conf"), "HOME": str(tmp_path)}
    for name in ("slurmctld", "slurmd"):
        log = cleanup.enter_context((tmp_path / f"{name}.log").open("w"))
        process = subprocess.Popen(
            [*prefix, programs[name], "-D"], env=program_environment(**variables), stderr=log
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.terminate)

    def command(*words):
        return run(*prefix, *words, environment=variables, cwd=tmp_path)

    wait_until(lambda: "idle" in command("sinfo").stdout, 40)
    return command


STEP = "srun --exact -n 1"


def submit(slurm, simulation, analysis):
    """Returns the job's exit status and its output. It is the cluster's first, so its id is 1."""
    options = ["--wait", "--exclusive", "-o", "out", "--export=ALL,GSTAGE_CORES=2"]
    done = slurm("sbatch", *options, ROOT / "deploy/job.sbatch", simulation, analysis)
    return done.returncode, done.stderr + Path(slurm("pwd").stdout.strip(), "out").read_text()


def rows_of(output):
    return [line.split() for line in output.splitlines() if line.startswith("   ")]


def test_the_job_script_on_a_real_slurm(slurm, tmp_path, monkeypatch):
    monkeypatch.delenv("GSTAGE_DIR")
    monkeypatch.setenv("GSTAGE_CONFIG", str(tmp_path / "c.yaml"))
    (tmp_path / "c.yaml").write_text("streams: {'*': {compression: none}}")
    status, output = submit(slurm, f"{STEP} gstage-simulation 32 5 1", f"{STEP} gstage-analysis")
    assert status == 0, output
    assert [row[0] for row in rows_of(output)] == list("01234")
    assert all(float(row[4]) <= 1 for row in rows_of(output)), "the configuration did not apply"
    assert f"{tmp_path}/.gstage/job-" in output
    assert not os.listdir(tmp_path / ".gstage")


def test_a_later_job_analyses_what_one_has_left_on_the_disk(slurm, tmp_path, monkeypatch):
    monkeypatch.delenv("GSTAGE_DIR")
    monkeypatch.setenv("GSTAGE_CONFIG", str(tmp_path / "c.yaml"))
    (tmp_path / "c.yaml").write_text(f"disk: {tmp_path}/disk")
    status, output = submit(slurm, f"{STEP} gstage-simulation 32 5 1", "")
    assert status == 0, output
    status, output = submit(slurm, "", f"{STEP} gstage-analysis")
    assert (status, [row[0] for row in rows_of(output)]) == (0, list("01234")), output


def test_a_requeued_job_waits_for_live_daemons(slurm, tmp_path, monkeypatch):
    monkeypatch.delenv("GSTAGE_DIR")
    left = tmp_path / ".gstage/job-1"
    (left / "live.before").mkdir(parents=True)
    for name in ("dead.contact", "live.before/mark"):
        (left / name).write_text("")
    status, output = submit(slurm, "gstage status", "true")
    assert status == 0, output
    assert not left.exists()


@pytest.mark.parametrize("signals", ["-s USR1 $J; scancel -b -s USR1 $J", "-s TERM $J"])
def test_the_job_script_carries_on_after_a_warning(slurm, monkeypatch, signals):
    """scancel sends them as `sbatch --signal` does: to every step, or to the batch shell."""
    monkeypatch.delenv("GSTAGE_DIR")
    simulation = f"J=$SLURM_JOB_ID; gstage-simulation 32 3 1; scancel {signals}; sleep 2; touch go"
    analysis = "until [ -e go ]; do sleep 0.1; done; gstage status >/dev/null && gstage-analysis"
    status, output = submit(slurm, simulation, analysis)
    assert (status, [row[0] for row in rows_of(output)]) == (0, list("012")), output


def test_the_container_pins_its_image_and_packages_and_has_its_sources():
    text = (ROOT / "deploy/gstage.def").read_text().replace("\\\n", " ")
    assert re.search(r"^From: \S+:\d", text, re.M)
    pins = dict(word.split("=") for word in re.search("-c conda-forge(.*)", text)[1].split())
    needed = set(re.findall(r"^  - ([\w-]+)", (ROOT / "environment.yml").read_text(), re.M))
    assert needed - set(pins) == {"conda-forge", "cmocka", "pip", "pytest", "pytest-timeout"}
    built = set(re.findall(r"add_subdirectory\((\w+)", (ROOT / "CMakeLists.txt").read_text()))
    assert built - set(re.findall(r"(\S+) /opt/source/$", text, re.M)) == {"tests"}


@pytest.mark.parametrize("name", ["conda/recipe.yaml", "spack/package.py", "gstage.def"])
def test_recipes_name_this_version_and_its_options(name):
    text = (ROOT / "deploy" / name).read_text()
    assert set(re.findall(r'version[:(] ?"?([\d.]+)', text)) <= {gstage.__version__}
    cmake = [ROOT / "cmake/Features.cmake", ROOT / "client/python/CMakeLists.txt"]
    declared = r"(?:gstage_feature\(|(?:option|set)\(GSTAGE_)(\w+)"
    options = set(re.findall(declared, "".join(path.read_text() for path in cmake)))
    named = {word.upper() for word in re.findall(r'(?:GSTAGE_|variant\(")(\w+)', text)} - {"DIR"}
    assert {"FORTRAN", "TESTS"} < named < options


@pytest.mark.skipif(SANITIZED, reason="it makes a build of its own")
@pytest.mark.timeout(900)
def test_the_conda_package_runs_the_main_job(tmp_path):
    builder, installer = need_program("rattler-build"), need_program("micromamba")
    channel, prefix = tmp_path / "channel", tmp_path / "prefix"
    recipe = ["--recipe", ROOT / "deploy/conda", "--output-dir", channel]
    must(builder, "build", *recipe, "-c", "conda-forge", **plain())
    must(installer, "create", "-y", "-p", prefix, "-c", channel, "-c", "conda-forge", "gstage")
    check_readme_job(prefix)
