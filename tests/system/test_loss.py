"""Every owed step arrives, or the job concerned fails."""

import signal
import subprocess
import threading
import time

import gstage
import numpy as np
import pytest
from harness import (
    MIB,
    STEPS_LOST,
    check_step,
    program_environment,
    values,
    wait_until,
    write_steps,
)
from jobs import analysis, python, simulation, together

SMALL = {"memory": {"host": "64M"}, "drain_timeout": 1}


def has_stream(name="s"):
    try:
        return any(s["name"] == name and s["runs"] for s in gstage.streams())
    except gstage.NotFound:
        return False


@pytest.mark.parametrize("pause, steps", [(0.1, 40), (1.5, 3)])
def test_a_reader_that_makes_progress_is_never_cut_off(job, actor, pause, steps):
    slow = actor(f"""
        say("waiting")
        for step in gstage.Reader("s"):
            say(step.number)
            time.sleep({pause})""")
    slow.hear()
    writing = job(simulation(steps=steps, delay=0.5), {"drain_timeout": 1})
    assert slow.finish() == [str(n) for n in range(steps)]
    assert writing.finish() == 0


def test_a_stopping_daemon_serves_a_reader_that_makes_progress(start, reader):
    daemon = start(drain_timeout=0.5)
    with daemon.writer() as writer:
        write_steps(writer, range(20))
    steps = reader()
    daemon.process.terminate()
    assert [check_step(step) for step in steps if not time.sleep(0.15)] == list(range(20))
    assert daemon.process.wait(10) == 0


def test_a_reader_that_idles_is_given_up_by_name(job, reader):
    writing = job(simulation(steps=5), {"drain_timeout": 0.5, "streams": {"s": {"readers": ["x"]}}})
    reader(name="x").next_step()
    assert writing.finish() == STEPS_LOST
    assert 'steps of stream "s" were not delivered to reader "x" ("python' in writing.errors


@pytest.mark.parametrize("ending, status", [("", STEPS_LOST), ("; exit 3", 3)])
def test_steps_that_are_given_up_fail_the_job(job, ending, status):
    assert job(simulation() + ending, {"drain_timeout": 0.2}).finish() == status


def test_steps_that_may_be_dropped_are_no_failure(job):
    dropping = job(simulation(), {"drain_timeout": 0.2, "streams": {"s": {"on_full": "drop"}}})
    assert (dropping.finish(), "no failure" in dropping.errors) == (0, True)
    assert job(simulation(options="best_effort=True"), {"drain_timeout": 0.2}).finish() == 0


def test_a_refused_step_fails_the_job_and_the_daemon(start, job):
    daemon = start("64M")
    careless = job(
        python("""
            with contextlib.suppress(gstage.TooLarge), gstage.Writer("s") as writer:
                write_steps(writer, [0], 100 * MIB)""")
    )
    assert (careless.finish(), "is not kept" in careless.errors) == (STEPS_LOST, True)
    daemon.process.terminate()
    assert daemon.process.wait(10) == STEPS_LOST


@pytest.mark.parametrize("options, status", [("", STEPS_LOST), ("best_effort=True", 0)])
def test_the_daemons_death_fails_a_job_that_had_steps_in_it(start, job, options, status):
    daemon = start()
    writing = job(simulation(options=options) + "; echo written; sleep 1")
    assert writing.hear() == "written"
    daemon.kill()
    assert writing.finish() == status


def test_a_writer_that_ignores_a_full_store_fails_its_job(job):
    """Its steps are delivered in the end, as far as it has written them."""
    careless = python("""
        with contextlib.suppress(gstage.Timeout), gstage.Writer("s", timeout=0.5) as writer:
            write_steps(writer, range(200), MIB)
        with contextlib.suppress(gstage.WriterLost), gstage.Reader("s") as steps:
            for step in steps:
                say(step.number)""")
    writing = job(careless, SMALL)
    assert (writing.finish(), 30 < len(writing.lines) < 200) == (STEPS_LOST, True)
    assert "steps that it had yet to write" in writing.errors


@pytest.mark.parametrize("viewer", [["watch", "s"], ["watch", "s", "--all"], "latest"])
def test_looking_uses_up_nothing(job, reader, viewer):
    writing = job(simulation(steps=40, pause=0.02))
    wait_until(has_stream)
    if viewer == "latest":
        assert list(reader(mode="latest"))
    else:
        done = subprocess.run(
            ["gstage", *viewer], env=program_environment(), capture_output=True, check=True
        )
        assert b"tag" in done.stdout
    time.sleep(1)
    assert [step.number for step in reader()] == list(range(40))
    assert writing.finish() == 0


def test_a_full_store_waits_for_the_analysis_once_the_viewer_has_left(start, reader):
    daemon = start("64M")
    seen = []
    late = threading.Timer(2, lambda: seen.extend(check_step(s, 4 * MIB) for s in reader()))
    with daemon.writer() as writer:
        write_steps(writer, [0], 4 * MIB)
        with reader(mode="latest") as viewer:
            viewer.next_step()
        late.start()
        write_steps(writer, range(1, 30), 4 * MIB)
    late.join()
    assert seen == list(range(30))


@pytest.mark.parametrize("leaves", [False, True])
def test_a_run_with_only_a_viewer_never_fails(job, leaves):
    only_viewed = python(f"""
        with gstage.Writer("s", timeout={5 if leaves else 3}) as writer:
            viewer = gstage.Reader("s", mode="latest")
            write_steps(writer, [0], 4 * MIB)
            viewer.next_step()
            if {leaves}:
                viewer.close()
            write_steps(writer, range(1, 40), 4 * MIB)""")
    writing = job(only_viewed, SMALL | {"reader_timeout": 1 if leaves else 60})
    assert writing.finish() == 0, writing.errors


FAILURES = {
    "with": "with gstage.Reader('s') as steps:\n  for step in steps:\n    1 // (2 - step.number)",
    "no with": "for step in gstage.Reader('s'):\n  1 // (2 - step.number)",
    "exit": "steps = gstage.Reader('s')\nfor step in steps:\n  step.number < 2 or sys.exit(1)",
    "kill": "for step in gstage.Reader('s'):\n  step.number < 2 or os.kill(os.getpid(), 9)",
}


@pytest.mark.parametrize("how", FAILURES)
def test_a_reader_keeps_its_claim_however_it_fails(start, actor, reader, how):
    daemon = start("64M")
    writer = actor("""
        with gstage.Writer("s") as writer:
            write_steps(writer, range(30), 4 * MIB)""")
    assert actor(FAILURES[how]).process.wait() != 0
    wait_until(lambda: [r["state"] for r in daemon.stream()["readers"]] == ["away"])
    time.sleep(0.5)
    assert [check_step(step, 4 * MIB) for step in reader()][-28:] == list(range(2, 30))
    writer.finish()


@pytest.mark.parametrize("rest", ["", "; time.sleep(3)"])
def test_a_reader_that_has_seen_enough_is_owed_nothing(job, rest):
    enough = python(f"next(iter(gstage.Reader('s'))){rest}")
    done = job(together(simulation(steps=10), enough), {"drain_timeout": 1})
    assert done.finish() == 0, done.errors


def test_an_analysis_that_fails_for_good_fails_the_job(job):
    crashing = python(FAILURES["with"])
    done = job(f"{simulation(steps=10)} & {crashing}; wait", {"drain_timeout": 0.5})
    assert (done.finish(), "which has failed" in done.errors) == (STEPS_LOST, True)


def test_a_viewer_does_not_take_the_place_of_its_namesake(start, reader):
    daemon = start("64M", streams={"s": {"readers": ["analysis"]}})
    with daemon.writer(timeout=1) as writer:
        write_steps(writer, [0], 4 * MIB)
        reader(mode="latest", name="analysis").next_step()
        with pytest.raises(gstage.Timeout, match='kept for reader "analysis"'):
            write_steps(writer, range(1, 30), 4 * MIB)
        assert check_step(reader(name="analysis").next_step(), 4 * MIB) == 0
        writer.close(abort=True)


def test_a_quick_restart_is_told_and_a_lost_static_variable_is_an_error(start, reader):
    def write(mesh=None):
        with writer.step() as step:
            if mesh is not None:
                step.put("mesh", mesh, static=True)
            step.put("u", 1)

    daemon = start()
    steps = reader()
    with daemon.writer() as writer:
        write(values(1))
        assert np.array_equal(steps.next_step()["mesh"][...], values(1))
        daemon.kill()
        daemon.start()
        with pytest.raises(gstage.DaemonLost, match='put these static variables again: "mesh"'):
            write()
        write()
        assert writer.lost_static == ["mesh"]
        write(values(2))
        assert writer.lost_static == []
    with pytest.raises(gstage.DaemonLost):
        steps.next_step()
    step = steps.next_step()
    with pytest.raises(gstage.StepGone, match="rank 0 has not put it again"):
        step["mesh"]
    assert list(step) == ["mesh", "u"]
    assert np.array_equal(steps.next_step()["mesh"][...], values(2))


def test_a_static_variable_whose_put_times_out_keeps_its_earlier_version(start, reader):
    writer = start("64M").writer(timeout=1.5)
    with writer.step() as step:
        step.put("mesh", values(0, 8 * MIB), static=True)
        step.put("u", values(0, 30 * MIB))
    with writer.step() as step, pytest.raises(gstage.Timeout):
        step.put("mesh", values(1, 32 * MIB), static=True)
    steps = reader()
    for number in range(3):
        if number == 2:
            write_steps(writer, [2])
        assert np.array_equal(steps.next_step()["mesh"][...], values(0, 8 * MIB))
    writer.close()


@pytest.mark.parametrize("joined", [False, True])
def test_a_static_variable_changes_as_a_whole_or_not_at_all(start, reader, joined):
    def put_half(name, half, value):
        where = {"joined": True} if joined else {"shape": 8, "start": 4 * half}
        writer.put(name, np.full(4, value), static=True, **where)

    with start().writer() as writer:
        with writer.step():
            put_half("mesh", 0, 1), put_half("mesh", 1, 1)
        writer.begin_step()
        put_half("mesh", 0, 2), put_half("new", 0, 2)
        writer.put("whole", np.arange(3), static=True)
        writer.cancel_step()
        assert writer.lost_static == ["new"]
        write_steps(writer, [2])
        writer.begin_step()
        put_half("mesh", 0, 3), put_half("mesh", 1, 3)
        writer.cancel_step()
        write_steps(writer, [4])
    steps = reader()
    step = steps.seek(2)
    assert (step["mesh"][...].tolist(), step["whole"][...].tolist()) == ([1] * 8, [0, 1, 2])
    with pytest.raises(gstage.StepGone):
        step["new"]
    assert steps.seek(4)["mesh"][...].tolist() == [3] * 8
    assert steps.seek(0)["mesh"][...].tolist() == [1] * 8


def test_a_variable_that_is_put_twice_fails_in_the_writer(start, reader):
    with start().writer() as writer, writer.step() as step:
        step.put("a", np.arange(3))
        for again in ({}, {"shape": 6, "start": 3}):
            with pytest.raises(gstage.Conflict, match='"a" is already in this step'):
                step.put("a", np.zeros(3, int), **again)
    assert reader().next_step()["a"][...].tolist() == [0, 1, 2]


@pytest.mark.parametrize("finishing", ["step.finish()", "steps.next_step()"])
def test_a_named_reader_that_is_killed_at_once_never_repeats_a_step(start, actor, finishing):
    with start().writer() as writer:
        write_steps(writer, range(50))
    killed = actor(f"""
        for _ in range(40):
            if not os.fork():
                steps = gstage.Reader("s", name="x", threads=1)
                step = steps.next_step()
                say(step.number)
                {finishing}
                os.kill(os.getpid(), signal.SIGKILL)
            os.wait()""")
    assert killed.finish() == [str(n) for n in range(40)]


@pytest.mark.parametrize("first", [0, 3])
def test_finishing_a_step_that_was_sought_releases_it(start, actor, reader, first):
    start("64M")
    writer = actor("""
        with gstage.Writer("s", timeout=20) as writer:
            write_steps(writer, range(40), 4 * MIB)""")
    steps = reader()
    for number in range(first, 40):
        step = steps.seek(number)
        assert check_step(step, 4 * MIB) == number
        step.finish()
    writer.finish()
    assert [step.number for step in steps][:first] == list(range(first))


def test_closing_again_after_a_timeout_tries_again(start, reader):
    writer = start("64M").writer(timeout=1.5)
    write_steps(writer, range(12), 4 * MIB)
    for _ in range(2):
        with pytest.raises(gstage.Timeout, match="store is full"):
            writer.close()
    steps = reader()
    assert [check_step(steps.next_step(), 4 * MIB) for _ in range(12)] == list(range(12))
    writer.close()
    with pytest.raises(gstage.EndOfStream):
        steps.next_step()


def test_an_interrupted_job_does_not_wait_for_a_first_reader(job):
    writing = job(simulation(steps=1000, pause=0.02), {"drain_timeout": 100})
    wait_until(has_stream)
    writing.signal(signal.SIGINT)
    assert writing.finish(20) == 128 + signal.SIGINT
    again = job(together(simulation(2), analysis()))
    assert (again.finish(), again.lines) == (0, ["2:0", "2:1", "2:2"])
