"""`replay` of live SST streams.

GSTAGE_TEST_ADIOS2 can list conda prefixes named adios2-VERSION, with that ADIOS2, as
.ci/slow.d/sst makes them.
"""

import os
import signal
import sys
from pathlib import Path

import gstage
import pytest
from commands import COMMAND, fails, launch, needs
from harness import ROOT, need_program, run, wait_until
from test_files import contents, workplace  # noqa: F401
from test_stored_blocks import write_all_kinds

pytestmark = needs("adios2", "tqdm")
LOOPBACK = ("--parameter", "ControlInterface=lo", "--parameter", "DataInterface=lo")
OTHERS = [Path(p) for p in os.environ.get("GSTAGE_TEST_ADIOS2", "").split(":") if p]
MARSHALS = pytest.mark.parametrize("marshal", ["BP5", "BP"])

#: It writes a step for each line of its input, and then closes the stream.
WRITER = """
import sys, adios2, numpy as np
api = getattr(adios2, "bindings", adios2)
adios = api.ADIOS()
io = adios.DeclareIO("io")
io.SetEngine("SST")
io.SetParameters({"ControlInterface": "lo", "DataInterface": "lo", "DataTransport": "WAN"})
io.SetParameter("MarshalMethod", sys.argv[1])
values = np.zeros(1000)
u = io.DefineVariable("u", values, [1000], [0], [1000])
io.DefineAttribute("units", "K", "u")
engine = io.Open("flow", api.Mode.Write)
for number, _ in enumerate(sys.stdin):
    engine.BeginStep()
    engine.Put(u, values + number, api.Mode.Sync)
    engine.EndStep()
    print(flush=True)
engine.Close()
"""


def python_of(prefix):
    return prefix / "bin/python" if prefix else sys.executable


def fitting(prefix):
    """A prefix whose ADIOS2 reads from this one's, or None for that of the tests."""
    version = prefix and prefix.name.removeprefix("adios2-")
    fits = {"2.8": "2.8", "2.9": "2.10", "2.10": "2.10"}.get(version)
    return fits and prefix.with_name(f"adios2-{fits}")


def named(prefixes):
    return [pytest.param(p, id=p.name if p else "ours") for p in prefixes]


@pytest.fixture(autouse=True)
def alone(network):
    with network.entered():
        yield


class Job:
    """Starts writers of one version of ADIOS2, and replays of a version that fits."""

    def __init__(self, cleanup, prefix):
        self.cleanup, self.prefix = cleanup, prefix

    def writer(self, marshal="BP"):
        if marshal != "BP" and "2.8" in str(self.prefix and self.prefix.name):
            pytest.skip("the Python bindings of 2.8 list blocks only in its default encoding")
        return launch(self.cleanup, python_of(self.prefix), "-c", WRITER, marshal)

    def replay(self, *options, stream="s", program=COMMAND[1:]):
        words = (*program, "replay", "flow.sst", stream, *LOOPBACK, *options)
        return launch(self.cleanup, python_of(fitting(self.prefix)), *words)


@pytest.fixture(params=named([None, *OTHERS]))
def job(request, start, cleanup):
    start()
    return Job(cleanup, request.param)


def write(writer, steps):
    for _ in range(steps):
        print(file=writer.stdin, flush=True)
        assert writer.stdout.readline()


def finish(process, status=0):
    """Closes its input, and returns its standard error."""
    said = process.communicate(timeout=60)[1]
    assert process.returncode == status, said
    assert "Traceback" not in said
    return said


def checked(step, from_the_start=True):
    assert step["u"].attrs == {"units": "K"} or not from_the_start
    assert set(step["u"][...]) == {step.number}
    return step.number


@MARSHALS
def test_a_dead_writer_is_lost_and_the_next_is_waited_for(job, reader, marshal):
    writer = job.writer(marshal)
    wait_until(Path("flow.sst").exists, 60)
    replay, steps = job.replay(), reader(timeout=60)
    write(writer, 2)
    assert [checked(steps.next_step()) for _ in range(2)] == [0, 1]
    writer.kill()
    with pytest.raises(gstage.WriterLost):
        steps.next_step()
    assert "its writer went away after 2 steps" in finish(replay, 1)

    replay = job.replay(stream="second")
    assert "does not answer; waiting for another" in replay.stderr.readline()
    write(writer := job.writer(marshal), 3)
    finish(writer)
    assert "3 steps written" in finish(replay)
    assert list(map(checked, reader("second"))) == [0, 1, 2]


def test_the_writer_outlives_an_interrupted_replay_and_another_can_join(job, reader):
    replay, steps = job.replay(), reader(timeout=60)
    assert "waiting for a writer to make flow.sst" in replay.stderr.readline()
    write(writer := job.writer(), 1)
    assert checked(steps.next_step()) == 0
    replay.terminate()
    finish(replay, 128 + signal.SIGTERM)
    with pytest.raises(gstage.WriterLost):
        steps.next_step()

    write(writer, 2)
    replay, steps = job.replay(stream="late"), reader("late", timeout=60)

    def next_step():
        write(writer, 1)
        try:
            return steps.next_step(0.05)
        except gstage.Timeout:
            return None

    first = wait_until(next_step, 60)
    assert checked(first, from_the_start=False) == first.missed
    finish(writer)
    assert "SST has left out steps" in finish(replay)


@pytest.mark.parametrize("marshal", ["BP5", "BP", "FFS"])
def test_a_step_whose_writer_dies_before_it_is_read_is_not_delivered(job, reader, marshal):
    writer = job.writer(marshal)
    code = f"""if True:
        import os, sys, time
        from gstage import __main__, _adios2_step
        end_step = _adios2_step.StepReader.end_step
        def kill_first(*arguments):
            os.kill({writer.pid}, 9)
            while open("/proc/{writer.pid}/stat").read().split()[2] != "Z":
                time.sleep(0.01)
            return end_step(*arguments)
        _adios2_step.StepReader.end_step = kill_first
        sys.exit(__main__.main())"""
    replay = job.replay(program=("-c", code))
    print(file=writer.stdin, flush=True)
    assert "Writer failed before returning data" in finish(replay, 1)
    with pytest.raises(gstage.WriterLost):
        reader().next_step()


def test_all_kinds_come_through_export_and_replay(start, cleanup):
    write_all_kinds(start())
    export = launch(cleanup, *COMMAND, "export", "s", "flow.sst", *LOOPBACK)
    wait_until(Path("flow.sst").exists, 60)
    finish(launch(cleanup, *COMMAND, "replay", "flow", "again", *LOOPBACK))
    finish(export)
    assert contents("again") == contents("s")


def test_a_list_of_strings_that_sst_has_emptied_is_named(start, cleanup):
    start()
    source = WRITER.replace('"units", "K"', '"dims", ["x"]')
    writer, replay = (
        launch(cleanup, sys.executable, "-c", source, "BP5"),
        Job(cleanup, None).replay(),
    )
    write(writer, 1)
    finish(writer)
    assert "attribute 'dims' of 'u' is empty" in finish(replay)


def test_what_is_no_stream_is_explained(start):
    start()
    Path("notes.sst").write_text("These are some notes, and no contact.")
    assert "add .sst to its name" in fails("replay", "flow", "s")
    assert "a writer did not come in 0.2 s" in fails("replay", "flow.sst", "s", "--timeout", 0.2)
    assert "is no contact file" in fails("replay", "notes.sst", "t", *LOOPBACK)


@pytest.mark.parametrize("prefix", named(p for p in OTHERS if fitting(p) and "2.8" not in p.name))
def test_a_version_that_does_not_fit_is_named(start, cleanup, reader, prefix):
    start()
    writer = Job(cleanup, prefix).writer()
    said = finish(Job(cleanup, None).replay(), -signal.SIGTERM)
    assert "run replay with the writer's version" in said
    with pytest.raises(gstage.WriterLost):
        reader().next_step()
    assert writer.poll() is None


@MARSHALS
@pytest.mark.parametrize("prefix", named(p for p in OTHERS if (p / "bin/mpif90").exists()))
def test_two_ranks_in_fortran(start, cleanup, reader, prefix, marshal):
    start()
    variables = {"OMPI_FC": need_program("gfortran"), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    source, libraries = ROOT / "tests/system/sst_writer.f90", ("fortran_mpi", "fortran")
    flags = (f"-I{prefix}/include/adios2/fortran", *(f"-ladios2_{name}" for name in libraries))
    built = run(prefix / "bin/mpif90", source, *flags, environment=variables)
    assert built.returncode == 0, built.stderr
    mpirun = (prefix / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2)
    variables |= {"OMPI_MCA_plm_rsh_agent": "false", "OMPI_MCA_mpi_yield_when_idle": "1"}
    writer = launch(cleanup, *mpirun, "./a.out", marshal, environment=variables)
    said = finish(Job(cleanup, prefix).replay())
    finish(writer)
    step = reader().seek(2)
    column = step["u"][:, 0].tolist()
    assert column.pop(3) in ([121] if marshal == "BP5" else [30, 121])  # BP's reads race.
    assert column == [21, 24, 27, 124, 127, 130]
    assert step["u"].attrs == {"units": "K", "gstage_overlap": "last"}
    assert step["cells"].read(block=1).tolist() == [[101, 102, 103], [104, 105, 106]]
    assert step["cells"].blocks[0].shape == (2, 2)
    assert (step["label"][...], step["counts"][...].tolist()) == ("rank 0", [7, 1000007])
    if marshal == "BP" or fitting(prefix):
        assert step["hosts"][...].tolist() == ["rank 0", "rank 1"]
    else:
        assert "'hosts' is left out" in said
    if marshal == "BP5":
        assert step["shares"][...].tolist() == [0, 1 / 3]
    else:
        assert "'shares' is left out" in said
