"""No stream starves another, a blocked writer is explained, and there are commands to free it."""

import json
import os
import signal
import socket
import threading
import time

import gstage
import numpy as np
import pytest
from harness import MIB, check_step, run, values, wait_until, within, write_steps


def fill_store(daemon, stream, size=MIB):
    """Leaves a run that has ended, unread, with as much as the daemon lets it have."""
    with pytest.raises(gstage.Timeout), daemon.writer(stream, timeout=1.5) as writer:
        write_steps(writer, range(100_000), size)


def read_in_step(daemon, steps, count, size, stream="s", between=lambda number: None):
    with daemon.writer(stream, timeout=20) as writer:
        for number in range(count):
            between(number)
            write_steps(writer, [number], size)
            step = steps.next_step()
            assert check_step(step, size) == number
            step.finish()


@pytest.mark.parametrize("size", [MIB, 20 * MIB])
def test_steps_that_may_be_dropped_give_way_to_any_stream(start, reader, size):
    daemon = start("64M", streams={"flow": {"readers": ["a"]}, "preview*": {"on_full": "drop"}})
    with daemon.writer("preview") as preview:
        write_steps(preview, range(60), MIB)
        steps = reader("flow", name="a")
        read_in_step(daemon, steps, 10, size, "flow", lambda _: write_steps(preview, range(8), MIB))
    assert daemon.status()["lost_steps"] == 0


@pytest.mark.parametrize("hog", [MIB, 64])
def test_an_unread_stream_leaves_room_for_one_that_is_read(start, reader, hog):
    """With the smaller steps, it is the index that fills."""
    daemon = start("64M")
    fill_store(daemon, "flwo", hog)
    kept = daemon.stream("flwo")["kept_steps"]
    read_in_step(daemon, reader(), 30, 2 * MIB)
    assert daemon.stream("flwo")["owed_steps"] >= kept
    assert daemon.status()["lost_steps"] == 0


def test_a_stream_whose_reader_keeps_up_takes_what_it_needs_and_the_loss_is_told(start, reader):
    daemon = start("64M")
    fill_store(daemon, "flwo")
    read_in_step(daemon, reader(), 5, 24 * MIB)
    assert daemon.status()["lost_steps"] > 0
    assert 'steps of stream "flwo" from 0 on are lost' in daemon.log.read_text()
    assert reader("flwo").next_step().missed == daemon.status()["lost_steps"]


def test_a_slow_reader_loses_nothing_to_another_stream(start, reader, actor):
    daemon = start("64M")
    actor("""
        with gstage.Writer("slow") as writer:
            write_steps(writer, range(60), MIB)""")
    slow = actor('say(*(s.number for s in gstage.Reader("slow") if not time.sleep(0.1)))')
    wait_until(lambda: daemon.stream("slow") and daemon.stream("slow")["blocked_seconds"])
    read_in_step(daemon, reader(), 4, 20 * MIB)
    assert slow.finish() == [str(n) for n in range(60)]


def test_discard_frees_a_stream_on_every_daemon(start, reader):
    daemons = [start(node=node) for node in "ab"]
    for rank, daemon in enumerate(daemons):
        with daemon.writer("flwo", rank=rank, size=2, run=9) as writer:
            write_steps(writer, range(5), MIB, rank)
    ((listed,),) = (
        s["runs"] for s in json.loads(run("gstage", "streams", "--json").stdout)["streams"]
    )
    assert (
        listed | {"run": 9, "state": "ended", "ranks": 2, "daemons": 2, "owed_steps": 5} == listed
    )
    assert [(r["state"], r["owed_steps"]) for r in listed["readers"]] == [("first", 5)]
    assert "5 steps are owed to its first reader" in run("gstage", "streams").stdout
    assert "gave up 5 steps" in run("gstage", "discard", "flwo").stdout
    assert [daemon.status()["memory"]["store_bytes"] for daemon in daemons] == [0, 0]
    with pytest.raises(gstage.Timeout):
        reader("flwo", timeout=0.2).next_step()
    for words in (["flow"], ["flwo", "--reader", "nobody"]):
        failed = run("gstage", "discard", *words)
        assert (failed.returncode, "no daemon has" in failed.stderr) == (1, True)


def test_an_attached_reader_is_told_of_discarded_steps(start, reader):
    with start().writer() as writer:
        steps = reader(mode="latest")
        write_steps(writer, range(3))
        writer.flush()
        assert gstage.discard("s") == 3
        write_steps(writer, [3])
        step = steps.next_step()
        assert (step.number, "discarded" in step.missed_because) == (3, True)


def test_the_listing_keeps_text_as_text_and_names_silent_daemons(start, reader):
    with pytest.raises(gstage.NotFound, match="no daemon"):
        gstage.streams()
    start()
    start(node="dead").kill()
    name = 'a"\\\n\x1b温%s'
    reader(name, name=name)
    listing = json.loads(run("gstage", "streams", "--json").stdout)
    (stream,) = listing["streams"]
    assert (stream["name"], stream["runs"], stream["readers"][0]["name"]) == (name, [], name)
    assert listing["silent_nodes"] == ["dead"]


def test_an_idle_reader_is_named_logged_and_removed(start, reader):
    daemon = start("64M")
    notebook = reader()
    with daemon.writer(timeout=1.5) as writer:
        write_steps(writer, [0], 4 * MIB)
        notebook.next_step()
        with pytest.raises(gstage.Timeout) as blocked:
            write_steps(writer, range(1, 30), 4 * MIB)
        host = socket.gethostname()
        for text in (str(blocked.value), daemon.log.read_text()):
            assert f'pid {os.getpid()} on "{host}"' in text and '("python' in text
            assert f'gstage discard "s" --reader "{host}:{os.getpid()}"' in text
        assert run("gstage", "discard", "s", "--reader", f"{host}:{os.getpid()}").returncode == 0
        write_steps(writer, range(30), 4 * MIB)
    with pytest.raises(gstage.Refused, match="gstage discard"):
        list(notebook)
    assert daemon.status()["lost_steps"] == 0


def test_a_blocked_writer_leaves_its_with_block_at_once(start):
    daemon = start("64M")
    with pytest.raises(gstage.Timeout), daemon.writer(timeout=3) as writer:
        try:
            write_steps(writer, range(30), 4 * MIB)
        finally:
            timed_out = time.monotonic()
    assert time.monotonic() - timed_out < 2


def test_ctrl_c_ends_a_blocked_writer_at_once(start, actor):
    daemon = start("64M")
    blocked = actor("""
        with contextlib.suppress(KeyboardInterrupt), gstage.Writer("s", timeout=60) as writer:
            write_steps(writer, range(30), 4 * MIB)""")
    wait_until(lambda: daemon.stream() and daemon.stream()["blocked_seconds"] > 0.3)
    blocked.process.send_signal(signal.SIGINT)
    with within(10):
        blocked.finish()


def test_an_attribute_too_large_for_the_daemon_harms_nothing_else(start, reader):
    daemon = start("256M")
    with daemon.writer() as writer:
        with pytest.raises(gstage.TooLarge, match='attribute "big".*raise memory.host'):
            writer.put_attribute("big", np.zeros(14 * MIB, "u1"))
        write_steps(writer, range(3))
    read_in_step(daemon, reader("t"), 3, 4096, "t")
    assert [(check_step(step), step.attrs) for step in reader()] == [(n, {}) for n in range(3)]


def test_attributes_that_outgrow_their_share_cost_no_other_stream(start, reader):
    daemon = start("64M")
    with daemon.writer("greedy") as greedy:
        own = reader("greedy")
        with pytest.raises(gstage.TooLarge, match="share of the daemon's"):
            for number in range(100):
                with greedy.step() as step:
                    step.put_attribute(f"a{number}", values(number, 100_000))
                greedy.flush()
                assert len(own.next_step().attrs) == number + 1
        read_in_step(daemon, reader(), 2000, 64)


def test_a_tiny_step_with_a_relative_bound_does_not_wait_for_the_next_tick(start):
    """The daemon's timer would let one through each second."""
    daemon = start(streams={"s": {"compression": {"relative_bound": 1e-3}}})
    with daemon.writer() as writer, within(10):
        for _ in range(30):
            with writer.step() as step:
                step.put("u", np.linspace(0, 1, 512))
            writer.flush()


@pytest.mark.parametrize("side", ["reader", "writer"])
@pytest.mark.parametrize("by", ["handler", "thread"])
def test_closing_during_a_wait_ends_it_with_an_error(start, actor, reader, side, by):
    if (side, by) == ("reader", "thread"):
        pytest.skip("threads that share a reader take turns")
    start("64M")
    waiting = actor(f"""
        import threading
        client = gstage.{side.title()}("s", timeout=60)
        signal.signal(signal.SIGALRM, lambda *_: client.close())
        signal.alarm(2) if "{by}" == "handler" else threading.Timer(2, client.close).start()
        with pytest.raises(gstage.BadState, match="closed"):
            client.next_step() if "{side}" == "reader" else write_steps(client, range(99), 4 * MIB)
        client.close()""")
    with within(30):
        waiting.finish()
    if side == "writer":
        assert len([check_step(step, 4 * MIB) for step in reader()]) > 5


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("limit, daemons", [(8, 1), (28, 8), (40, 8)])
def test_a_reader_short_of_descriptors_gets_more_or_says_so(start, actor, hard, limit, daemons):
    for rank in range(daemons):
        with start("32M", node=f"n{rank}", threads=1).writer(
            rank=rank, size=daemons, run=1
        ) as writer:
            write_steps(writer, [0], MIB, rank)
    short = actor(f"""
        import resource
        values(0, MIB)
        resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit if hard else 4096}))
        try:
            with gstage.Reader("s", timeout=20) as steps:
                say(check_step(steps.next_step(), MIB))
        except gstage.Error as error:
            say(error)""")
    said = short.finish()
    # At 40 it depends on how many connections are being made at once.
    assert (said == ["0"] and (not hard or limit == 40)) or (hard and "descriptors:" in said)


@pytest.mark.parametrize("mode", ["all", "latest"])
def test_a_timeout_of_0_polls(start, reader, mode):
    with start().writer() as writer:
        polling, patient = reader(timeout=0, mode=mode), reader(mode=mode)
        for number in range(50):
            for poll in (polling.next_step, lambda: patient.next_step(0)):
                with within(0.9), pytest.raises(gstage.Timeout, match="have ended step"):
                    poll()
            write_steps(writer, [number], MIB)
            writer.flush()
            assert check_step(polling.next_step(), MIB) == number
            assert check_step(patient.next_step(timeout=0), MIB) == number
        later = threading.Timer(0.3, write_steps, (writer, [50]))
        later.start()
        assert polling.next_step(None).number == 50
        later.join()
