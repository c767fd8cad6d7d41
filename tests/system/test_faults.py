"""Deaths, freezes and shortages."""

import signal
import threading
import time

import gstage
import numpy as np
import pytest
from harness import (
    MIB,
    STEPS_LOST,
    check_step,
    need_program,
    run,
    values,
    wait_until,
    within,
    write_steps,
)


@pytest.mark.parametrize("nodes", ["aa", "ab"])
def test_a_rank_killed_between_put_and_end_of_step(start, reader, actor, way, nodes):
    daemons = {node: start(node=node, **way.config) for node in set(nodes)}
    victim = actor(
        f"""
        writer = gstage.Writer("s", rank=1, size=2)
        write_steps(writer, range(3), MIB, 1, {way.move_code})
        writer.flush()
        writer.begin_step()
        writer.put("u", {way.move_code}(values(3, MIB, 1)), joined=True)
        say("put")
        input()""",
        environment={"GSTAGE_NODE": nodes[1]},
    )
    with daemons["a"].writer(size=2) as survivor:
        write_steps(survivor, range(5), MIB)
        victim.hear()
        victim.kill()
        steps = reader()
        assert [check_step(steps.next_step(), MIB) for _ in range(3)] == [0, 1, 2]
        with within(5), pytest.raises(gstage.WriterLost, match="rank 1 went away after 3 steps"):
            steps.next_step()
        write_steps(survivor, range(5, 300), MIB)  # more than the store holds


def test_writers_killed_in_mid_put_leave_nothing_behind(start, reader, actor, way):
    daemon = start(**way.config)
    steps = reader()
    descriptors = []
    for delay in (0.01, 0.04, 0.09):
        victim = actor(f"""
            writer = gstage.Writer("s")
            write_steps(writer, [0], 24 * MIB, move={way.move_code})
            writer.flush()
            say("started")
            write_steps(writer, range(1, 1000), 24 * MIB, move={way.move_code})""")
        victim.hear()
        time.sleep(delay)
        victim.kill()
        seen = []
        with within(8), pytest.raises(gstage.WriterLost):
            seen.extend(check_step(step, 24 * MIB) for step in steps)
        assert seen == list(range(max(len(seen), 1)))
        wait_until(lambda: not daemon.stream()["writers"])
        descriptors.append(daemon.descriptors())
    status = daemon.status()
    assert sum(owner["arena_bytes"] for owner in [status["memory"], *status["gpus"]]) == 0
    assert descriptors[-1] <= descriptors[0]


def test_a_frozen_writer_is_a_timeout_and_then_goes_on(start, reader, actor):
    start()
    writer = actor("""
        with gstage.Writer("s") as writer:
            say("open")
            write_steps(writer, range(40), 8 * MIB)""")
    writer.hear()
    writer.freeze()
    steps = reader(timeout=1)
    seen = []
    with pytest.raises(gstage.Timeout):
        seen.extend(check_step(step, 8 * MIB) for step in steps)
    writer.thaw()
    seen.extend(check_step(step, 8 * MIB) for step in steps)
    assert seen == list(range(40))


def test_the_daemon_dies_and_is_restarted(start, reader, way):
    daemon = start(**way.config)
    steps = reader()
    with daemon.writer() as writer:
        writer.put_attribute("units", "m")
        write_steps(writer, range(6), MIB, move=way.move)
        assert [check_step(steps.next_step(), MIB) for _ in range(2)] == [0, 1]
        step = steps.next_step()
        wait_until(lambda: writer.progress == (6, 6, 2))
        daemon.kill()
        with within(5), pytest.raises(gstage.DaemonLost, match="steps 2 to 5 may not"):
            writer.begin_step()
        with within(5), pytest.raises(gstage.DaemonLost):
            step["u"][...]
        daemon.start()
        write_steps(writer, range(6, 9), MIB, move=way.move)
    got = [(check_step(s, MIB), s.missed, s.missed_because, s.run, s.attrs) for s in steps]
    assert got[0] == (6, 3, ("daemon lost",), step.run, {"units": "m"})
    assert [number for number, *_ in got] == [6, 7, 8]
    assert int(way.xp.arange(5).sum()) == 10


def test_the_daemon_dies_under_a_busy_writer_and_a_waiting_reader(start, reader, way):
    daemon = start("64M", device="16M", streams={"s": {"readers": ["absent"]}}, **way.config)
    waiting = reader("other")
    threading.Timer(1, daemon.kill).start()
    with within(6), pytest.raises(gstage.DaemonLost), daemon.writer() as writer:
        write_steps(writer, range(1000), 8 * MIB, move=way.move)
    with within(5), pytest.raises(gstage.DaemonLost):
        waiting.next_step()
    assert int(way.xp.arange(5).sum()) == 10


def test_a_frozen_daemon_is_reported_and_loses_nothing(start, reader):
    daemon = start()
    steps = reader()
    with daemon.writer(timeout=1) as writer:
        write_steps(writer, [0])
        assert steps.next_step().number == 0
        daemon.process.send_signal(signal.SIGSTOP)
        write_steps(writer, [1])
        with pytest.raises(gstage.Timeout, match="frozen"):
            writer.flush()
        with within(5), pytest.raises(gstage.DaemonLost):
            steps.next_step()
        daemon.process.send_signal(signal.SIGCONT)
        writer.flush()
    assert [(check_step(step), step.missed) for step in steps] == [(1, 0)]


def test_a_second_daemon_never_displaces_a_live_one(start, reader):
    daemon = start()
    contact = daemon.contact
    second = run("gstaged")
    assert second.returncode == 3
    assert "already running" in second.stderr
    assert daemon.contact == contact
    with daemon.writer() as writer:
        write_steps(writer, [0])
    assert check_step(reader().next_step()) == 0


def test_the_files_of_a_dead_daemon_are_no_obstacle(start, reader):
    start(node="dead").kill()
    with start().writer() as writer:
        write_steps(writer, range(2))
    assert [check_step(step) for step in reader()] == [0, 1]


def test_sigterm_drains_to_attached_readers(start, reader):
    daemon = start(drain_timeout=20)
    steps = reader()
    for stream in ("s", "unread"):
        with daemon.writer(stream) as writer:
            write_steps(writer, range(5), MIB)
    daemon.process.terminate()
    time.sleep(0.5)
    assert [check_step(step, MIB) for step in steps] == list(range(5))
    assert daemon.process.wait(5) == STEPS_LOST
    assert '5 steps of stream "unread" were not delivered' in daemon.log.read_text()
    assert not daemon.contact


def test_sigterm_gives_up_at_the_deadline(start, reader):
    daemon = start(drain_timeout="1s")
    reader()
    with daemon.writer() as writer:
        write_steps(writer, range(5))
    daemon.process.terminate()
    assert daemon.process.wait(5) == STEPS_LOST
    assert '5 steps of stream "s" were not delivered' in daemon.log.read_text()


def test_a_step_larger_than_the_store_is_refused(start, reader, space):
    daemon = start("64M", **space.config)
    steps = reader()
    with daemon.writer() as writer:
        with within(5), pytest.raises(gstage.TooLarge, match=r"step 0.*raise memory\.host"):
            write_steps(writer, [0], 200 * MIB, move=space.move)
            writer.flush()
        writer.begin_step()
        writer.put("u", values(1))
        writer.end_step()
    step = steps.next_step()
    assert (check_step(step), step.missed, step.missed_because) == (1, 1, ("refused",))


def test_a_daemon_out_of_descriptors_recovers(start, reader):
    daemon = start(backend="host", threads=1)
    limit = daemon.descriptors() + 6
    assert run(need_program("prlimit"), "--pid", daemon.process.pid, f"-n{limit}").returncode == 0
    writers = []
    with pytest.raises(gstage.Error, match="Too many open files|does not answer"):
        writers.extend(daemon.writer(f"crowd{i}", timeout=2) for i in range(20))
    for writer in writers:
        writer.close()
    with daemon.writer() as writer:
        write_steps(writer, [0])
    assert check_step(reader().next_step()) == 0


def test_a_writer_out_of_descriptors_gets_an_error(start, actor):
    start()
    writer = actor("""
        import resource
        writer = gstage.Writer("s", timeout=5)
        writer.begin_step()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        array = np.ones(5)
        try:
            writer.put("u", array)
        except gstage.Error as error:
            say(error)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        writer.put("u", array)
        writer.end_step()
        writer.close()""")
    assert "out of descriptors" in " ".join(writer.finish())


def test_a_daemon_out_of_shared_memory_says_so_and_recovers(start, reader):
    def limit_files(soft):
        done = run(need_program("prlimit"), "--pid", daemon.process.pid, f"--fsize={soft}:")
        assert done.returncode == 0

    daemon = start()
    with daemon.writer() as writer:
        limit_files(MIB)
        with pytest.raises(gstage.Error, match="cannot make 4 MiB of shared memory"):
            write_steps(writer, [0], MIB)
        limit_files("unlimited")
        write_steps(writer, [1])
    assert check_step(reader().next_step()) == 1


def test_a_writer_gives_arena_back_to_later_ones_while_it_closes(start, reader, actor):
    daemon = start("128M", streams={"s": {"readers": ["late"]}})
    first = actor("""
        with gstage.Writer("s") as writer:
            write_steps(writer, range(24), 4 * MIB)
            say("closing")""")
    first.hear()
    second = actor("""
        with gstage.Writer("t") as writer:
            write_steps(writer, range(9), 4 * MIB)""")
    wait_until(lambda: daemon.stream("t") and daemon.stream("t")["writers"][0]["put_bytes"])
    assert [check_step(step, 4 * MIB) for step in reader(name="late")] == list(range(24))
    assert first.finish() == second.finish() == []


def test_more_writers_than_the_arena_has_room_for(start, reader):
    daemon = start("32M")
    writers = [daemon.writer(rank=rank, size=12, timeout=5) for rank in range(12)]
    steps = reader()
    for number in range(3):
        for rank, writer in enumerate(writers):
            write_steps(writer, [number], 65536, rank)
        assert check_step(steps.next_step(), 65536) == number
    for writer in writers:
        writer.close()


def test_a_bad_pointer_is_an_error(start):
    with start().writer() as writer, writer.step() as step:
        interface = {"shape": (100,), "typestr": "<f4", "data": (4096, True), "version": 3}
        nowhere = type("Nowhere", (), {"__array_interface__": interface})()
        with pytest.raises(gstage.Invalid, match="not host memory"):
            step.put("u", np.asarray(nowhere))


@pytest.mark.parametrize("ending", ["close", "kill"])
def test_a_writers_forked_children_change_nothing(start, reader, actor, ending):
    start()
    parent = actor(f"""
        writer = gstage.Writer("s")
        if not os.fork():
            with pytest.raises(gstage.BadState, match="forked"):
                writer.begin_step()
            sys.exit()
        assert os.wait()[1] == 0
        if not os.fork():
            sys.stdin.read()
            os._exit(0)
        write_steps(writer, [0])
        writer.flush()
        writer.close() if "{ending}" == "close" else os.kill(os.getpid(), signal.SIGKILL)""")
    steps = reader()
    assert check_step(steps.next_step()) == 0
    with within(5), pytest.raises(gstage.EndOfStream if ending == "close" else gstage.WriterLost):
        steps.next_step()
    parent.kill()


def test_a_relative_directory_survives_a_change_of_directory(start, reader, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    daemon = start()
    steps = reader(directory="contact")
    monkeypatch.chdir("/")
    daemon.kill()
    daemon.start()
    with daemon.writer() as writer:
        write_steps(writer, [0])
    assert check_step(steps.next_step()) == 0


def test_ctrl_c_ends_a_wait(start, actor):
    start()
    waiting = actor("""
        steps = gstage.Reader("s", timeout=None)
        try:
            say("waiting")
            steps.next_step()
        except KeyboardInterrupt:
            say("interrupted")""")
    waiting.hear()
    time.sleep(0.3)
    waiting.process.send_signal(signal.SIGINT)
    assert waiting.finish() == ["interrupted"]


def test_a_dead_rank_that_waits_for_room_does_not_hold_up_the_next_run(start, actor, reader):
    daemon = start("64M")
    stuck = actor("""
        write_steps(gstage.Writer("s", rank=0, size=2, run=1), range(1000), MIB)""")
    wait_until(lambda: daemon.status()["streams"] and daemon.stream()["blocked_seconds"] > 0.2)
    steps = reader(timeout=1)
    with pytest.raises(TimeoutError, match="1 of 2 ranks"):
        steps.next_step()
    stuck.kill()
    with daemon.writer(run=2) as writer:
        with pytest.raises(gstage.WriterLost, match="a new run has begun"):
            steps.next_step()
        write_steps(writer, [0])
        assert check_step(steps.next_step()) == 0
