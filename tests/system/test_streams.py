"""The delivery rules."""

import threading
import time

import gstage
import numpy as np
import pytest
from harness import MIB, SANITIZED, check_step, values, wait_until, write_steps


def test_a_reader_that_comes_after_the_writer_has_closed(start, reader, way):
    with start(**way.config).writer() as writer:
        write_steps(writer, range(3), MIB, move=way.move)
    time.sleep(1)
    steps = reader()
    assert [check_step(step, MIB) for step in steps] == [0, 1, 2]
    assert (steps.end.number, steps.end.missed) == (3, 0)


def test_clients_may_start_before_the_daemon(start, actor):
    writer = actor("""
        say("waiting")
        with gstage.Writer("s") as writer:
            write_steps(writer, range(3))""")
    analysis = actor("""
        say("waiting")
        say(*map(check_step, gstage.Reader("s")))""")
    assert writer.hear() == analysis.hear() == "waiting"
    time.sleep(0.3)
    start()
    assert analysis.finish() == ["0", "1", "2"]


def test_without_a_daemon_opening_times_out_and_says_what_to_do():
    for client in (gstage.Writer, gstage.Reader):
        with pytest.raises(gstage.Timeout, match="no daemon.*gstage run"):
            client("s", timeout=0.2)


def test_a_long_pause_is_a_timeout_and_never_an_end(start, reader):
    """The pause is longer than every interval by which gstage judges that a peer is dead."""
    with start(reader_timeout=1).writer() as writer:
        impatient, patient = reader(timeout=0.5), reader()
        write_steps(writer, [0])
        assert impatient.next_step().number == patient.next_step().number == 0
        late = threading.Timer(7, write_steps, (writer, [1]))
        late.start()
        for _ in range(3):
            with pytest.raises(gstage.Timeout, match="0 of 1 ranks have ended step 1"):
                impatient.next_step()
        assert check_step(patient.next_step()) == check_step(impatient.next_step()) == 1
        late.join()


def test_a_named_reader_killed_twenty_times(start, reader, actor):
    daemon = start("64M", streams={"s": {"readers": ["fragile", "steady"]}})
    writer = actor("""
        with gstage.Writer("s") as writer:
            write_steps(writer, range(70), 2 * MIB)""")
    steady = actor('say(*(check_step(s, 2 * MIB) for s in gstage.Reader("s", name="steady")))')
    seen, descriptors = [], []
    for _ in range(20):
        fragile = actor("""
            for count, step in enumerate(gstage.Reader("s", name="fragile")):
                say(check_step(step, 2 * MIB))
                while count == 3:
                    step["u"][...]""")
        seen += [int(fragile.hear()) for _ in range(4)][:3]
        fragile.kill()
        descriptors.append(daemon.descriptors())
    seen += [check_step(step, 2 * MIB) for step in reader(name="fragile")]
    assert seen == [int(n) for n in steady.finish()] == list(range(70))
    writer.finish()
    assert descriptors[-1] <= descriptors[1] + 4
    assert SANITIZED or daemon.resident("VmHWM") < 64 * MIB * 1.1 + 16 * MIB


def test_a_frozen_viewer_holds_up_nobody(start, reader, actor):
    daemon = start("64M")
    viewer = actor("""
        steps = gstage.Reader("s", mode="latest")
        say("attached")
        step = steps.next_step()
        say(step.number)
        with contextlib.suppress(gstage.StepGone):
            while True:
                check_step(step, 8 * MIB)
        step = steps.next_step()
        say(check_step(step, 8 * MIB), step.missed, step.missed_because[0])""")
    analysis = reader()
    viewer.hear()
    with daemon.writer(timeout=3) as writer:
        for number in range(60):
            write_steps(writer, [number], 8 * MIB)
            assert check_step(analysis.next_step(), 8 * MIB) == number
            if number == 0:
                assert viewer.hear() == "0"
                viewer.freeze()
            if number == 30:
                wait_until(lambda: len(daemon.stream()["readers"]) == 1)
    viewer.thaw()
    assert viewer.finish() == ["59", "58", "skipped"]


def test_a_paused_reader_loses_nothing_and_memory_stays_within_budget(start, actor):
    size, budget = (8 * MIB, 128) if SANITIZED else (64 * MIB, 1024)
    daemon = start(f"{budget}M", backend="host")
    analysis = actor(f"""
        steps = gstage.Reader("s")
        say("attached")
        say(*(check_step(step, {size}) for step in steps))""")
    analysis.hear()
    analysis.freeze()
    threading.Timer(10, analysis.thaw).start()
    with daemon.writer() as writer:
        write_steps(writer, range(100), size)
    assert analysis.finish() == [str(n) for n in range(100)]
    assert daemon.stream()["blocked_seconds"] > 1
    assert SANITIZED or daemon.resident("VmHWM") < 1.1 * budget * MIB


def test_a_reader_frozen_for_good_is_given_up_and_then_told(start, actor):
    daemon = start("64M", reader_timeout=1)
    analysis = actor("""
        steps = gstage.Reader("s")
        say("attached")
        input()
        last = -1
        for step in steps:
            with contextlib.suppress(gstage.StepGone):
                check_step(step, 4 * MIB)
            assert step.number == last + 1 + step.missed
            last = step.number
            say(*step.missed_because)
        say(last)""")
    analysis.hear()
    analysis.freeze()
    with daemon.writer() as writer:
        write_steps(writer, range(40), 4 * MIB)
    analysis.thaw()
    analysis.tell()
    assert analysis.finish() == ["expired", "39"]


def test_a_late_viewer_gets_the_newest_step_with_mesh_and_attributes(start, reader):
    daemon = start("64M")
    reader(mode="latest")
    with daemon.writer() as writer:
        writer.put_attribute("units", "m")
        for number in range(6):
            with writer.step() as step:
                if number == 0:
                    step.put("mesh", values(99, MIB), static=True)
                step.put("u", values(number, 12 * MIB))
        writer.flush()
        assert daemon.stream()["kept_steps"] < 6
        step = reader(mode="latest", timeout=2).next_step()
        assert (check_step(step, 12 * MIB), step.attrs) == (5, {"units": "m"})
        assert np.array_equal(step["mesh"][...], values(99, MIB))


def test_a_second_writer_of_a_rank_is_refused(start, reader):
    daemon = start()
    with daemon.writer() as first:
        with pytest.raises(gstage.Refused, match="already has a writer of rank 0"):
            daemon.writer()
        write_steps(first, range(2))
    assert [check_step(step) for step in reader()] == [0, 1]


def test_calls_out_of_order(start, reader):
    writer = start().writer()
    for call in (writer.end_step, lambda: writer.put("u", 1)):
        with pytest.raises(gstage.BadState, match="gstage_begin_step"):
            call()
    with writer.step() as step:
        with pytest.raises(gstage.BadState, match="still open"):
            writer.begin_step()
        step.put("u", values(0))
    writer.close()
    with pytest.raises(gstage.BadState):
        writer.end_step()
    writer.close()
    steps = reader()
    step = steps.next_step()
    with pytest.raises(gstage.EndOfStream):
        steps.next_step()
    for call in (step.finish, lambda: step["u"]):
        with pytest.raises(gstage.BadState):
            call()


def test_a_full_store_blocks_says_for_whom_and_can_be_retried(start, reader, space):
    daemon = start("64M", device="16M", streams={"s": {"readers": ["slow"]}}, **space.config)
    writer = daemon.writer(timeout=5 if space.on_gpu else 1.5)
    with pytest.raises(gstage.Timeout, match='step 0 of stream "s" is kept for reader "slow"'):
        for number in range(20):
            writer.begin_step()
            writer.put("u", space.move(values(number, 18 * MIB)))
            writer.end_step()
    assert "slow" in daemon.stream()["writers"][0]["blocked"]
    steps = reader(name="slow")
    assert [check_step(steps.next_step(), 18 * MIB) for _ in range(number)] == list(range(number))
    writer.put("u", space.move(values(number, 18 * MIB)))
    writer.end_step()
    assert check_step(steps.next_step(), 18 * MIB) == number
    writer.close()


def test_drop_never_blocks_and_reports_the_gap(start, reader):
    daemon = start("64M", streams={"*": {"on_full": "drop"}})
    steps = reader()
    with daemon.writer(timeout=5) as writer:
        write_steps(writer, range(30), 4 * MIB)
    got = [(check_step(step, 4 * MIB), step.missed, step.missed_because) for step in steps]
    assert got[-1][0] == 29
    assert len(got) + sum(missed for _, missed, _ in got) == 30
    assert {because for _, missed, because in got if missed} == {("dropped",)}
    assert daemon.stream()["dropped_steps"] == 30 - len(got)


def test_any_kept_step_opens_by_number(start, reader):
    daemon = start("64M")
    steps = reader(mode="latest", timeout=1)
    with daemon.writer() as writer:
        write_steps(writer, range(20), 4 * MIB)
        writer.flush()
        assert [check_step(steps.seek(n), 4 * MIB) for n in (18, 15, 19)] == [18, 15, 19]
        with pytest.raises(gstage.StepGone, match="step 2 "):
            steps.seek(2)
        with pytest.raises(gstage.Timeout):
            steps.seek(20)
        write_steps(writer, [20], 4 * MIB)
        assert check_step(steps.seek(20), 4 * MIB) == 20
    with pytest.raises(gstage.EndOfStream):
        steps.seek(21)


def test_seeking_leaves_the_order_of_steps_alone(start, reader):
    with start().writer() as writer:
        write_steps(writer, range(200))
    steps = reader()
    order = []
    for step in steps:
        order.append(check_step(step))
        if step.number % 50 == 20:
            assert check_step(steps.seek(3)) == 3
    assert order == list(range(200))


def test_readers_tell_a_new_run_from_the_old(start, reader):
    daemon = start()
    steps = reader()
    runs = []
    for count in (2, 0, 3):
        with daemon.writer() as writer:
            write_steps(writer, range(count))
    for count in (2, 0, 3):
        assert [check_step(step) for step in steps] == list(range(count))
        runs.append(steps.end.run)
    assert len(set(runs)) == 3
    assert reader(include_ended=True).next_step().run == runs[-1]
    assert reader(mode="latest").next_step().ended
    for options in ({}, {"mode": "latest", "skip_ended": True}):
        with pytest.raises(gstage.Timeout, match="ended and been read.*include_ended"):
            reader(timeout=0.3, **options).next_step()


def test_a_step_that_raises_is_missed_and_never_torn(start, reader):
    with start().writer() as writer:
        with pytest.raises(ZeroDivisionError), writer.step() as step:
            step.put("u", values(0) + 1 // int(step.put("v", 1) or 0))
        write_steps(writer, [1])
    step = reader().next_step()
    assert (check_step(step), step.missed, step.missed_because) == (1, 1, ("cancelled",))


def test_a_rank_that_runs_ahead_leaves_room_for_the_others(start, reader, actor):
    start("64M")
    code = """
        with gstage.Writer("s", rank={0}, size=2) as writer:
            write_steps(writer, range(30), 4 * MIB, {0})"""
    fast = actor(code.format(0))
    steps = reader()
    time.sleep(1.5)
    slow = actor(code.format(1))
    assert [check_step(step, 4 * MIB) for step in steps] == list(range(30))
    assert fast.finish() == slow.finish() == []


@pytest.mark.parametrize("nodes", ["aa", "ab"])
def test_a_step_is_whole_only_with_every_rank(start, reader, nodes):
    daemons = {node: start(node=node) for node in set(nodes)}
    first, second = (daemons[node].writer(rank=rank, size=2) for rank, node in enumerate(nodes))
    steps, viewer = reader(timeout=0.5), reader(mode="latest", timeout=5)
    write_steps(first, range(6))
    with pytest.raises(gstage.Timeout):
        steps.next_step()
    write_steps(second, range(4), rank=1)
    first.close()
    second.flush()
    assert check_step(viewer.next_step()) == 3
    assert [check_step(steps.next_step()) for _ in range(4)] == [0, 1, 2, 3]
    second.close()
    with pytest.raises(gstage.WriterLost, match="rank 1 went away after 4 steps"):
        steps.next_step()


def test_a_reader_with_a_taken_name_replaces_the_older(start, reader):
    with start().writer() as writer:
        older = reader(name="one")
        write_steps(writer, range(3))
        assert [older.next_step().number for _ in range(2)] == [0, 1]
        assert reader(name="one").next_step().number == 1
        with pytest.raises(gstage.Refused, match="taken the name"):
            list(older)  # Step 2 may have come ahead of the news.
