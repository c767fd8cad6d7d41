"""Steps that outlive memory, the daemon and the job."""

import json
import os
import shutil
import signal
import stat

import gstage
import numpy as np
import pytest
from disks import (  # noqa: F401
    STORE,
    check_described,
    disk,
    files_of,
    read_to_the_end,
    remount,
    room_taken,
    small_file_system,
    start_on_disk,
    write_described,
)
from harness import MIB, STEPS_LOST, check_step, run, values, wait_until, write_steps
from jobs import python
from mock_gpus import GpuArray, MockGpus, with_mock_driver

# ruff: noqa: F811
WHOLE, CUT_SHORT = gstage.EndOfStream, gstage.WriterLost
RECORD = {"s": {"record": True}}


def job_config(disk, limit="1G", **more):
    return {"memory": {"host": "32M"}, "disk": {"directory": str(disk), "limit": limit}} | more


def simulation(steps, size, then=""):
    return python(f"""
        from disks import write_described
        with gstage.Writer("s", timeout=30) as writer:
            write_described(writer, range({steps}), {size})
            {then}""")


def analysis(size, options=""):
    return python(f"""
        from disks import check_described
        with gstage.Reader("s", timeout=30, {options}) as steps:
            say(*(check_described(step, {size}) for step in steps))""")


def counted(count):
    return [str(number) for number in range(count)]


def test_an_analysis_after_the_job_gets_ten_times_the_store(job, disk):
    steps, size = 10 * STORE // (2 * MIB), 2 * MIB
    first = job(simulation(steps, size), job_config(disk))
    assert first.finish() == 0, first.errors
    assert f'{steps} steps of stream "s" stay in' in first.errors
    assert "drain_timeout" not in first.errors
    for path in [disk, *disk.rglob("*")]:
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    second = job(analysis(size), job_config(disk), GSTAGE_NODE="another")
    assert (second.finish(), second.lines) == (0, counted(steps)), second.errors
    assert not files_of(disk)


def test_a_reader_that_keeps_up_leaves_the_disk_alone(start_on_disk, reader, disk):
    daemon, steps = start_on_disk(), reader()
    with daemon.writer() as writer:
        for number in range(40):
            write_steps(writer, [number], MIB)
            check_step(steps.next_step(), MIB)
    assert (daemon.status()["disk"]["written_bytes"], files_of(disk)) == (0, [])


def test_the_index_does_not_limit_a_run(start_on_disk, reader):
    daemon, count = start_on_disk(), 6000  # whose index is several times its budget
    with daemon.writer() as writer:
        write_described(writer, range(count), 64)
    assert daemon.stream()["disk_steps"] > count / 2
    assert read_to_the_end(reader(), 64) == (list(range(count)), WHOLE)


def test_a_step_may_be_larger_than_memory(start_on_disk, reader):
    daemon, size = start_on_disk(), 3 * STORE
    with daemon.writer() as writer:
        write_described(writer, range(2), size)
    steps = reader()
    step = steps.next_step()
    assert np.array_equal(step["u"][5::1000], values(0, size)[5::1000])
    assert read_to_the_end(steps, size) == ([1], WHOLE)


@with_mock_driver
def test_steps_from_a_gpu_spill_once_they_have_landed(start, mock_gpu, reader, disk, tmp_path):
    gpus = MockGpus(start, mock_gpu, tmp_path)
    streams = {"s": {"compression": "none"}}
    daemon = gpus.start(host="32M", disk={"directory": str(disk)}, streams=streams)
    steps, sizes = reader(), [5 * MIB] * 12 + [2 * STORE]
    with daemon.writer() as writer:
        for number, size in enumerate(sizes):
            write_steps(writer, [number], size, move=GpuArray)
    assert [check_step(step, sizes[step.number]) for step in steps] == list(range(13))


def test_an_open_step_may_leave_memory(start_on_disk, reader):
    daemon, steps = start_on_disk(), reader()
    with daemon.writer() as writer:
        write_described(writer, [0], 4 * MIB)
        step = steps.next_step()
        write_described(writer, range(1, 15), 4 * MIB)
    check_described(step, 4 * MIB)
    assert read_to_the_end(steps, 4 * MIB) == (list(range(1, 15)), WHOLE)


def test_steps_on_the_disk_can_be_read_in_any_order(start_on_disk, reader):
    daemon = start_on_disk()
    with daemon.writer() as writer:
        write_described(writer, range(150), 300_000)
    steps = reader(viewer=True)
    for number in (149, 3, 70, 69, 148, 0, 64, 63, 63, 141):
        assert check_described(steps.seek(number), 300_000) == number
    every = [check_described(step, 300_000) for step in reader(every=7)]
    assert every == list(range(0, 150, 7))


@pytest.mark.parametrize("streams", [{}, RECORD])
def test_a_rank_may_come_after_the_steps_of_another_have_left(start_on_disk, reader, disk, streams):
    daemon = start_on_disk(streams=streams)
    for rank in (1, 0):
        with daemon.writer(rank=rank, size=2) as writer:
            write_described(writer, range(70), MIB // 2, rank)
    with gstage.Reader("s", viewer=True) as steps:
        assert read_to_the_end(steps, MIB // 2) == (list(range(70)), WHOLE)
    daemon.stop()
    daemon.start()
    assert read_to_the_end(reader(), MIB // 2) == (list(range(70)), WHOLE)
    if streams:
        assert read_to_the_end(reader(recording=disk), MIB // 2) == (list(range(70)), WHOLE)


def test_places_outlast_a_stop(start_on_disk, reader, disk):
    daemon = start_on_disk(streams={"s": {"readers": ["late"]}}, reader_timeout=0)
    with daemon.writer() as writer:
        write_described(writer, range(30))
    with gstage.Reader("s", name="early") as steps:
        (run_id,) = {steps.next_step().run for _ in range(12)}
    daemon.stop()
    assert daemon.process.returncode == 0
    daemon.start()
    (listed,) = gstage.streams()[0]["runs"]
    assert (listed["run"], listed["disk_steps"], listed["state"]) == (run_id, 30, "ended")
    assert {r["name"]: r["next_step"] for r in listed["readers"]} == {"early": 11, "late": 0}
    assert "30 on the disk" in run("gstage", "streams").stdout
    assert read_to_the_end(reader(name="early")) == (list(range(11, 30)), WHOLE)
    assert read_to_the_end(reader(name="late")) == (list(range(30)), WHOLE)
    daemon.stop()
    assert not files_of(disk)


def test_a_killed_daemon_leaves_what_it_has_reported(start_on_disk, actor, reader):
    daemon = start_on_disk()
    writer = actor("""
        from disks import write_described
        writer = gstage.Writer("s")
        write_described(writer, range(10))
        writer.flush_to_disk()
        say(writer.on_disk)
        write_described(writer, range(10, 14))
        writer.flush()
        say(writer.on_disk)
        input()
        with pytest.raises(gstage.DaemonLost):
            writer.flush_to_disk()
        write_described(writer, range(14, 20))
        writer.close()""")
    assert (writer.hear(), writer.hear()) == ("10", "10")
    daemon.kill()
    daemon.start()
    steps = reader()
    assert [check_described(steps.next_step()) for _ in range(10)] == list(range(10))
    writer.tell()
    step = steps.next_step()
    assert (check_described(step), step.missed, step.missed_because) == (14, 4, ("daemon lost",))
    assert read_to_the_end(steps) == (list(range(15, 20)), WHOLE)


def test_a_run_whose_writer_has_died_too_ends_as_lost(start_on_disk, actor, reader):
    daemon = start_on_disk()
    writer = actor("""
        writer = gstage.Writer("s")
        write_steps(writer, range(3))
        writer.flush_to_disk()
        say()
        input()""")
    writer.hear()
    daemon.kill()
    daemon.start()
    writer.kill()
    assert read_to_the_end(reader(), check=check_step) == ([0, 1, 2], CUT_SHORT)


def test_a_writer_that_has_given_up_is_not_waited_for(start_on_disk, reader):
    daemon = start_on_disk()
    writer = daemon.writer()
    write_steps(writer, range(3))
    writer.flush_to_disk()
    daemon.kill()
    with pytest.raises(gstage.DaemonLost):
        writer.close()
    daemon.start()
    assert read_to_the_end(reader(), check=check_step) == ([0, 1, 2], CUT_SHORT)


def test_waiting_for_the_disk_needs_one(start):
    with start().writer() as writer, pytest.raises(gstage.BadState, match=r"disk\.directory"):
        writer.flush_to_disk()


def test_only_a_full_disk_blocks(start_on_disk, reader, disk):
    daemon = start_on_disk("16M")
    with daemon.writer(timeout=1.5) as writer:
        with pytest.raises(gstage.Timeout, match=r"disk is full.*first reader"):
            write_steps(writer, range(100), MIB)
        assert writer.progress.stored >= 33
        assert 13 * MIB < room_taken(disk) <= 16 * MIB
        with pytest.raises(gstage.Timeout, match="disk is full"):
            writer.flush_to_disk()
        steps, ended = reader(), writer.progress.stored
        assert [check_step(steps.next_step(), MIB) for _ in range(ended)] == list(range(ended))
    assert read_to_the_end(steps, MIB, check_step)[1] == WHOLE
    wait_until(lambda: not files_of(disk))


def test_a_full_disk_drops_the_oldest(start_on_disk, reader, disk):
    daemon = start_on_disk("16M", streams={"s": {"on_full": "drop"}})
    with daemon.writer() as writer:
        write_steps(writer, range(80), MIB)
    steps = reader()
    first = steps.next_step()
    assert first.missed_because == ("dropped",)
    assert 35 < first.number < 55
    assert read_to_the_end(steps, MIB, check_step) == (list(range(first.number + 1, 80)), WHOLE)


def test_a_full_disk_drops_an_open_step_last(start_on_disk, reader):
    daemon, steps = start_on_disk("16M", streams={"s": {"on_full": "drop"}}), reader()
    with daemon.writer() as writer:
        write_steps(writer, range(30), MIB)
        first = steps.next_step()
        write_steps(writer, range(30, 60), MIB)
    assert check_step(first, MIB) == 0
    assert any(step.missed_because == ("dropped",) for step in steps)
    steps.close()
    step = reader(viewer=True).next_step()
    gstage.discard("s")
    wait_until(lambda: not daemon.status()["disk"]["spilled_bytes"])
    with pytest.raises(gstage.StepGone):
        check_step(step, MIB)


def test_room_comes_back_beside_steps_that_stay(start_on_disk, reader, disk):
    daemon, steps = start_on_disk("8M"), reader()
    with daemon.writer("unread") as parked, daemon.writer() as writer:
        for number in range(60):
            write_steps(parked, [number])
            write_steps(writer, [number], MIB // 2)
            writer.flush_to_disk()
            parked.flush_to_disk()
            check_step(steps.next_step(), MIB // 2)
    assert read_to_the_end(reader("unread"), check=check_step) == (list(range(60)), WHOLE)


def test_steps_that_fit_nowhere_fail_the_job(job, disk):
    first = job(simulation(20, MIB), job_config(disk, "8M", drain_timeout=0))
    assert first.finish() == STEPS_LOST
    assert "which has not come, and the disk is full" in first.errors
    code = """
        steps = gstage.Reader("s", timeout=30)
        say(len([check_step(step, MIB) for step in steps]), steps.end.missed)"""
    second = job(python(code), job_config(disk, "8M"))
    assert (second.finish(), second.lines) == (0, ["7", "13"]), second.errors


def test_a_file_system_that_fills_up_or_is_read_only(start_on_disk, reader, disk):
    daemon = start_on_disk(prefix=small_file_system(disk, "8m"))
    assert remount(daemon, disk, "ro")
    with daemon.writer(timeout=1.5) as writer:
        write_steps(writer, range(15), MIB)
        with pytest.raises(gstage.Timeout, match="Read-only"):
            writer.flush_to_disk()
        assert remount(daemon, disk, "rw")
        wait_until(lambda: "No space" in daemon.status()["disk"].get("trouble", ""))
        assert 5 <= writer.on_disk < 8
        steps = reader()
        assert [check_step(steps.next_step(), MIB) for _ in range(10)] == list(range(10))
        wait_until(lambda: writer.on_disk == 15)
    assert read_to_the_end(steps, MIB, check_step) == (list(range(10, 15)), WHOLE)


def test_a_directory_that_vanishes_is_a_loss_that_is_told(start_on_disk, reader, disk):
    daemon = start_on_disk()
    with daemon.writer() as writer:
        write_described(writer, range(40), MIB)
        writer.flush_to_disk()
        shutil.rmtree(disk)
        write_described(writer, range(40, 80), MIB)
    steps = reader()
    first = steps.next_step()
    assert (first.missed, first.missed_because) == (first.number, ("damaged",))
    assert read_to_the_end(steps, MIB) == (list(range(first.number + 1, 80)), WHOLE)
    daemon.stop()
    assert (daemon.process.returncode, "removed or moved" in daemon.log.read_text()) == (74, True)


def test_a_file_in_place_of_the_directory_is_a_gap(start_on_disk, reader, disk):
    daemon = start_on_disk()
    with daemon.writer() as writer:
        write_described(writer, range(40), MIB)
        writer.flush_to_disk()
        shutil.rmtree(disk)
        disk.touch()
        first = reader().next_step()
        assert (first.missed, first.missed_because) == (first.number, ("damaged",))


def test_an_interrupted_job_leaves_its_steps_on_request(job, disk):
    first = job(simulation(5, 4096, "writer.flush(); say(); time.sleep(60)"), job_config(disk))
    first.hear()
    first.signal(signal.SIGTERM)
    assert first.finish() == 128 + signal.SIGTERM
    assert "include_ended" in first.errors
    code = """
        from disks import read_to_the_end
        with pytest.raises(gstage.Timeout, match="left behind"):
            gstage.Reader("s", timeout=0.2).next_step()
        say(*read_to_the_end(gstage.Reader("s", include_ended=True))[0])"""
    second = job(python(code), job_config(disk))
    assert (second.finish(), second.lines) == (0, counted(5)), second.errors


def test_daemons_share_a_directory(start_on_disk, reader, disk):
    daemons = [start_on_disk(node=node) for node in "abc"]
    for rank, daemon in enumerate(daemons):
        with daemon.writer(rank=rank, size=3, run=7) as writer:
            write_described(writer, range(30), MIB, rank)
    for daemon in daemons[:2]:
        daemon.stop()
    # This one takes the steps of those that have stopped, and leaves the third its own.
    other = start_on_disk(node="d")
    assert not other.status()["streams"]
    with gstage.Reader("s", name="first") as steps:
        assert [check_described(steps.next_step(), MIB) for _ in range(11)] == list(range(11))
    for daemon in (other, daemons[2]):
        daemon.stop()
    start_on_disk(node="e")
    assert gstage.streams()[0]["runs"][0]["ranks"] == 3
    assert read_to_the_end(reader(name="first"), MIB) == (list(range(10, 30)), WHOLE)


def test_a_new_run_is_not_mixed_with_one_on_the_disk(start_on_disk, reader):
    first = start_on_disk(node="a")
    for rank in (0, 1):
        with first.writer(rank=rank, size=2, run=7) as writer:
            write_steps(writer, range(2), rank=rank)
    first.stop()
    first.start()
    for rank, daemon in enumerate([first, start_on_disk(node="b")]):
        with daemon.writer(rank=rank, size=2, run=7) as writer:
            write_steps(writer, range(3), 8192, rank)
    steps = reader()
    assert read_to_the_end(steps, check=check_step) == ([0, 1], WHOLE)
    assert read_to_the_end(steps, 8192, check_step) == ([0, 1, 2], WHOLE)


def test_discarding_frees_the_disk(start_on_disk, disk):
    daemon = start_on_disk()
    with daemon.writer("../s") as writer:
        write_steps(writer, range(5))
    daemon.stop()
    assert [path.parent.name for path in files_of(disk)] == [f"spill-{os.geteuid()}"] * 2
    start_on_disk(node="other")
    assert "gave up 5 steps" in run("gstage", "discard", "../s").stdout
    wait_until(lambda: not files_of(disk))


def test_a_recording_has_every_step_when_the_job_ends(start_on_disk, job, reader, disk):
    daemon = start_on_disk(streams=RECORD)
    live = job(analysis(MIB))
    written = job(simulation(60, MIB))
    assert written.finish() == 0, written.errors
    assert (live.finish(), live.lines) == (0, counted(60)), live.errors
    usage = daemon.status()["disk"]
    assert 60 * MIB < usage["recorded_bytes"] < 61 * MIB
    assert usage["spilled_bytes"] < MIB
    daemon.kill()
    assert len([path for path in disk.iterdir() if path.is_file()]) == 2
    assert read_to_the_end(reader(recording=disk), MIB) == (list(range(60)), WHOLE)
    assert run("gstage", "verify", disk).returncode == 0


def test_a_recording_tells_of_cancelled_steps_and_a_lost_writer(start_on_disk, reader, disk):
    daemon = start_on_disk(streams=RECORD)
    with pytest.raises(KeyError), daemon.writer() as writer:
        write_steps(writer, [0])
        with pytest.raises(KeyError), writer.step():
            raise KeyError
        write_steps(writer, [2])
        raise KeyError
    steps = reader(recording=disk)
    assert [steps.next_step().missed_because for _ in range(2)] == [(), ("cancelled",)]
    with pytest.raises(gstage.WriterLost):
        steps.next_step()


def test_recordings_count_towards_the_limit_until_they_are_moved(start_on_disk, disk, tmp_path):
    daemon = start_on_disk("8M", streams=RECORD)
    with daemon.writer() as writer:
        write_steps(writer, range(6), MIB)
    daemon.stop()
    earlier = [path for path in disk.iterdir() if path.is_file()]
    daemon.start()
    with daemon.writer(timeout=1.5) as writer:
        write_steps(writer, range(6), MIB)
        with pytest.raises(gstage.Timeout, match="disk is full"):
            writer.flush_to_disk()
        for path in earlier:
            path.rename(tmp_path / path.name)
        wait_until(lambda: writer.on_disk == 6)
    daemon.stop()
    assert daemon.process.returncode == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("streams: {s: {record: true}}", "needs a place"),
        ("disk: {dir: /tmp}", "did you mean directory"),
        ("disk: {directory: /dev/null/x}", "cannot write in"),
        ("disk: {directory: /tmp, limit: 500}", "below the minimum"),
    ],
)
def test_mistakes_in_the_settings(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    done = run("gstage", "check", tmp_path / "c.yaml")
    assert (done.returncode != 0, message in done.stderr) == (True, True), done.stderr


@pytest.mark.parametrize("typed", ["out", "./out/", "{directory: ~/out}", "{Directory: .//out/.}"])
def test_spellings_of_the_directory(tmp_path, typed):
    (tmp_path / "c.yaml").write_text(f"disk: {typed}")
    done = run("gstage", "check", "c.yaml", cwd=tmp_path, environment={"HOME": str(tmp_path)})
    assert f"directory: {json.dumps(str(tmp_path / 'out'))}" in done.stdout, done.stderr
    assert not (tmp_path / "out").exists()
