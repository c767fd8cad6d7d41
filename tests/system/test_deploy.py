"""The files of deploy/."""

import os
import re
import shutil
import socket
import subprocess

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


def test_the_job_script_on_a_real_slurm(slurm, tmp_path, monkeypatch):
    monkeypatch.delenv("GSTAGE_DIR")
    monkeypatch.setenv("GSTAGE_CORES", "2")
    step = "srun --exact -n 1"
    programs = [f"{step} gstage-simulation 32 5 1", f"{step} gstage-analysis"]
    done = slurm(
        "sbatch", "--wait", "--exclusive", "-o", "out", ROOT / "deploy/job.sbatch", *programs
    )
    output = (tmp_path / "out").read_text()
    assert done.returncode == 0, done.stderr + output
    assert [line.split()[0] for line in output.splitlines() if line.startswith("   ")] == list(
        "01234"
    )
    assert f"{tmp_path}/.gstage/job-" in output
    assert not os.listdir(tmp_path / ".gstage")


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
