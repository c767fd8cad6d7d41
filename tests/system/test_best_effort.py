"""A best-effort writer never waits for a reader, and never fails for lack of a daemon."""

import signal
import time

import gstage
import numpy as np
import pytest
from harness import MIB, check_step, values, wait_until, within, write_steps


def write_until_taken(writer, size=4096, move=np.asarray):
    """Returns the number of the first step that is not skipped."""

    def is_taken():
        before = writer.skipped
        write_steps(writer, [writer.progress.ended], size, move=move)
        return writer.skipped == before

    wait_until(is_taken)
    return writer.progress.ended - 1


def test_without_a_daemon_every_call_succeeds(space):
    with within(20), gstage.Writer("s", best_effort=True) as writer:
        for number in range(100):
            with writer.step() as step:
                step.put_attribute("time", number)
                step.put("u", space.move(values(number)))
                step.put_many({"a": space.move(values(0)), "b": space.move(values(1))})
                span = step.reserve("r", 1000, "f4", gpu=space.on_gpu)
                space.xp.asarray(span)[...] = 1
            writer.flush()
        with pytest.raises(gstage.OutOfBounds), writer.step() as step:
            step.put("u", np.zeros(4), shape=3)
    assert writer.skipped == 101


def test_writing_begins_and_resumes_by_itself_and_readers_hear_of_the_gaps(start, reader, space):
    with gstage.Writer("s", best_effort=True) as writer:
        writer.put_attribute("units", "m")
        write_steps(writer, range(5), MIB, move=space.move)
        daemon = start(**space.config)
        steps = reader()
        first = write_until_taken(writer, MIB, space.move)
        step = steps.next_step()
        assert (check_step(step, MIB), step.missed, step.attrs) == (first, first, {"units": "m"})
        writer.flush()  # A step that it does not know to be stored would count as skipped later.
        daemon.kill()
        write_steps(writer, range(first + 1, first + 6), MIB, move=space.move)
        writer.put_attribute("units", "km")
        daemon.start()
        second = write_until_taken(writer, MIB, space.move)
    with pytest.raises(gstage.DaemonLost):
        steps.next_step()
    later = steps.next_step()
    assert (check_step(later, MIB), later.run, later.attrs) == (second, step.run, {"units": "km"})
    assert (later.missed, writer.skipped) == (second - first - 1, second - 1)


def test_a_full_store_costs_steps_and_no_time(start, reader, space):
    daemon = start("64M", device="64M", streams={"s": {"readers": ["absent"]}}, **space.config)
    with within(30), daemon.writer(best_effort=True) as writer:
        write_steps(writer, range(60), 4 * MIB, move=space.move)
    steps = reader(name="absent")
    got = [(check_step(step, 4 * MIB), step.missed) for step in steps]
    assert len(got) + sum(missed for _, missed in got) + steps.end.missed == 60
    assert writer.skipped == 60 - len(got) > 40
    assert daemon.status()["lost_steps"] == 0


@pytest.mark.parametrize("frozen", ["before the open", "later"])
def test_a_frozen_daemon_is_waited_for_once(start, reader, frozen):
    daemon = start("64M")
    if frozen == "before the open":
        daemon.process.send_signal(signal.SIGSTOP)
    with daemon.writer(best_effort=True) as writer:
        write_steps(writer, [0], MIB)
        daemon.process.send_signal(signal.SIGSTOP)
        with within(10):  # A quarter of a second for each would be far more.
            write_steps(writer, range(1, 300), MIB)
            writer.flush()
        daemon.process.send_signal(signal.SIGCONT)
        last = write_until_taken(writer, MIB)
    got = [(check_step(step, MIB), step.missed) for step in reader()]
    assert (got[-1][0], len(got) + sum(missed for _, missed in got)) == (last, last + 1)
    assert writer.skipped == last + 1 - len(got) > 250


def test_a_step_that_can_never_fit_is_skipped(start, reader):
    with start("64M").writer(best_effort=True) as writer:
        write_steps(writer, [0], 100 * MIB)
        writer.flush()
        last = write_until_taken(writer)
    assert ([check_step(step) for step in reader()], writer.skipped) == ([last], last)


def test_a_static_variable_of_a_skipped_step_is_never_shown_outdated(start, reader):
    def write(mesh):
        with writer.step() as step:
            step.put("mesh", mesh, static=True)

    daemon = start("64M")
    with daemon.writer(best_effort=True) as writer:
        write(1)
        daemon.process.send_signal(signal.SIGSTOP)
        while not writer.skipped:
            write_steps(writer, [0], MIB)
        write(2)
        daemon.process.send_signal(signal.SIGCONT)
        resumed = write_until_taken(writer)
        assert writer.lost_static == ["mesh"]
        write(3)
    steps = reader()
    with pytest.raises(gstage.StepGone, match="has not put it again"):
        steps.seek(resumed)["mesh"]
    assert (steps.seek(0)["mesh"][...], steps.seek(resumed + 1)["mesh"][...]) == (1, 3)


def test_ranks_that_skip_different_steps_still_make_whole_ones(start, reader):
    daemons = [start("64M", node=node) for node in "ab"]
    writers = [d.writer(rank=r, size=2, run=3, best_effort=True) for r, d in enumerate(daemons)]
    for number in range(100):
        if number in (10, 60):
            daemons[1].process.send_signal(signal.SIGSTOP if number == 10 else signal.SIGCONT)
        for rank, writer in enumerate(writers):
            write_steps(writer, [number], MIB // 2, rank)
        time.sleep(0.03 * (number >= 60))
    for writer in writers:
        writer.close()
    seen = [check_step(step, MIB // 2) for step in reader()]
    assert seen[-1] == 99 and len(seen) < 100
