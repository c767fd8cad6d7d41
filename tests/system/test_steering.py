"""The example in which an analysis steers an MPI simulation."""

import re
import signal
import sys

import gstage
import pytest
from commands import launch, needs
from harness import ROOT, check_step, need_program, run, within, write_steps
from test_cluster import MPI

pytestmark = needs()


def simulation(*arguments):
    return [need_program("mpiexec"), "-n", "3", need_program("gstage-steered"), *arguments]


def test_all_ranks_take_a_parameter_in_the_same_iteration():
    """No step counts as lost, though the simulation leaves some of the steering unread."""
    script = f"'{sys.executable}' '{ROOT}/examples/steer.py' & \"$@\" && wait $!"
    done = run("gstage", "run", "--", "sh", "-c", script, "-", *simulation(), environment=MPI)
    assert done.returncode == 0, done.stderr
    changes = re.findall(r"rank (\d) has power (\S+) from iteration (\d+)", done.stdout)
    assert sorted(rank for rank, _, _ in changes) == ["0", "1", "2"]
    assert len({change[1:] for change in changes}) == 1 and changes[0][1] == "5"
    assert "the rod ended at 50" in done.stdout


@pytest.mark.parametrize("mishap", ["silence", "wrong name", "death"])
def test_the_simulation_waits_for_no_analysis(start, reader, cleanup, mishap):
    daemon = start()
    running = launch(cleanup, *simulation("300"), environment=MPI)
    steps = reader("rod")
    with daemon.writer(steps.next_step().attrs["steering"]) as steering:
        if mishap == "wrong name":
            with steering.step() as order:
                order.put("pwoer", 3.0)
        if mishap == "death":
            steering.close(abort=True)
        printed, complaints = running.communicate(timeout=60)
    assert running.returncode == 0 and "power" not in printed
    assert mishap == "wrong name" or "ignored" not in complaints
    assert [step["power"][()] for step in steps] == [1] * 59


def test_polls_stop_waiting_for_a_daemon_that_is_silent(start, reader):
    own, other = start(node="own"), start(node="other")
    steering = reader("steering")
    other.process.send_signal(signal.SIGSTOP)
    with within(15):  # Each poll would otherwise wait a second for it.
        for _ in range(100):
            with pytest.raises(gstage.Timeout):
                steering.next_step(0)
    with own.writer("steering") as writer:
        write_steps(writer, [0])
    assert check_step(steering.next_step()) == 0
