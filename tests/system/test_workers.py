"""Groups of workers: each step of every matching stream goes to one of them."""

import concurrent.futures
import contextlib
import time

import gstage
import numpy as np
import pytest
from harness import (
    MIB,
    ROOT,
    SANITIZED,
    STEPS_LOST,
    check_step,
    need_program,
    run,
    values,
    wait_until,
    within,
    write_steps,
)
from jobs import python


@pytest.fixture
def worker(cleanup):
    def open_worker(pattern="m*", **options):
        given = {"group": "train", "timeout": 30} | options
        return cleanup.enter_context(gstage.Worker(pattern, **given))

    return open_worker


def write(daemon, stream, count, size=4096):
    with daemon.writer(stream) as writer:
        write_steps(writer, range(count), size)


def write_ranks(daemons, stream, counts, size=4096):
    for rank, (daemon, count) in enumerate(zip(daemons, counts, strict=True)):
        with daemon.writer(stream, rank=rank, size=len(daemons)) as writer:
            write_steps(writer, range(count), size, rank)


def take_all(worker, size=4096):
    return [(step.stream, check_step(step, size)) for step in worker]


def share(workers, meanwhile=lambda: None, size=4096):
    with concurrent.futures.ThreadPoolExecutor(len(workers)) as pool:
        results = [pool.submit(take_all, each, size) for each in workers]
        meanwhile()
        return sorted(step for result in results for step in result.result())


def all_steps(streams, count):
    return sorted((stream, number) for stream in streams for number in range(count))


def owed(*daemons):
    return sum(s["owed_steps"] for daemon in daemons for s in daemon.status()["streams"])


def test_each_step_goes_to_one_worker_of_each_group(start, worker, reader):
    daemon = start()
    write(daemon, "m0", 20)
    write(daemon, "other", 3)
    beside = reader("m1")
    groups = [[worker(group=name, expect=3) for _ in range(3)] for name in ("train", "plot")]
    later = [share(groups[0], lambda: [write(daemon, name, 20) for name in ("m1", "m2")])]
    assert later[0] == share(groups[1]) == all_steps(["m0", "m1", "m2"], 20)
    assert [check_step(step) for step in beside] == list(range(20))
    assert groups[0][0].end.number == 3
    assert owed(daemon) == 3


def test_steps_of_different_streams_keep_their_own_attributes(start, worker):
    daemon = start()
    for name in ("m0", "m1"):
        with daemon.writer(name) as writer:
            for number in range(3):
                with writer.step() as step:
                    if not number:
                        step.put(f"grid of {name}", values(int(name[1])), static=True)
                        step.put_attribute(name, 1)
                    step.put_attribute("time", number)
    for step in worker(expect=2):
        assert step.attrs == {step.stream: 1, "time": step.number}
        assert list(step) == [f"grid of {step.stream}"]
        assert np.array_equal(step[f"grid of {step.stream}"][...], values(int(step.stream[1])))


def test_a_slow_worker_keeps_its_step_and_holds_up_no_other(start, worker):
    daemon = start(host="64M", reader_timeout=0.2)
    slow, quick = worker(expect=1), worker(expect=1)
    with daemon.writer("m0") as writer, concurrent.futures.ThreadPoolExecutor() as pool:
        write_steps(writer, [0], MIB)
        held = slow.next_step()
        rest = pool.submit(take_all, quick, MIB)
        write_steps(writer, range(1, 100), MIB)
        writer.close()
        time.sleep(1.2)
        assert not rest.done()
        assert check_step(held, MIB) == 0
        held.finish()
        assert rest.result() == [("m0", number) for number in range(1, 100)]


HOLDER = """
    worker = gstage.Worker("m*", "train", 1)
    say(worker.next_step().number)
    input()
    say(len(list(worker)))
"""


def test_the_step_of_a_killed_worker_goes_to_another(start, worker, actor):
    daemon = start()
    write(daemon, "m0", 3)
    doomed = actor(HOLDER)
    assert doomed.hear() == "0"
    doomed.kill()
    with within(5):
        assert sorted(take_all(worker(expect=1))) == all_steps(["m0"], 3)
    assert "step 0 goes to another" in daemon.log.read_text()


@pytest.mark.parametrize("patience", [60, 0.1])
def test_a_frozen_worker_keeps_its_step_for_the_reader_timeout(start, worker, actor, patience):
    daemon = start(reader_timeout=patience)
    write(daemon, "m0", 1)
    frozen = actor(HOLDER)
    assert frozen.hear() == "0"
    frozen.freeze()
    other = worker(expect=1, timeout=6.5 if patience > 1 else 30)
    if patience > 1:
        with pytest.raises(gstage.Timeout, match="0 of the 1 expected streams have ended, and 1"):
            other.next_step()
    else:
        assert take_all(other) == [("m0", 0)]
    frozen.thaw()
    frozen.tell()
    assert frozen.finish() == ["0"]
    assert patience < 1 or not take_all(other)


def test_leaving_the_loop_returns_the_open_step(start, worker):
    daemon = start()
    write(daemon, "m0", 3)
    with pytest.raises(ZeroDivisionError):
        for step in gstage.Worker("m*", "train"):
            step.number / (1 - step.number)
    same = worker(expect=1)
    for step in same:
        assert step.number == 1
        break
    for step in same:
        assert step.number == 1
        step.finish()
        break
    assert take_all(same) == [("m0", 2)]


def test_a_worker_that_has_timed_out_is_dealt_nothing(start, worker):
    daemon = start()
    idle = worker()
    with pytest.raises(gstage.Timeout, match="without `expect`"):
        idle.next_step(0)
    write(daemon, "m0", 2)
    assert take_all(worker(expect=1)) == all_steps(["m0"], 2)
    write(daemon, "m1", 1)
    assert idle.next_step(0).stream == "m1"


def test_steps_wait_for_a_group_whose_workers_have_left(start, worker, reader):
    daemon = start(host="64M", reader_timeout=0.1)
    with daemon.writer("m0", timeout=1.5) as writer:
        write_steps(writer, [0], MIB)
        with gstage.Worker("m*", "train") as first:
            first.next_step().finish()
        with pytest.raises(gstage.Timeout, match='kept for group "train", which has closed'):
            write_steps(writer, range(1, 200), MIB)
        second = worker()
        assert [check_step(second.next_step(), MIB) for _ in range(30)] == list(range(1, 31))
        gstage.discard("m*", "train")
        with pytest.raises(gstage.Refused, match="gstage discard"):
            list(second)


def test_a_second_ensemble_with_the_same_names_is_a_new_round(start, worker, actor):
    daemon = start()
    late = actor('say(); input(); say(len(list(gstage.Worker("m*", "train", 2))))')
    late.hear()
    for count in (2, 3):
        with gstage.Worker("m*", "train", 2) as own:
            with pytest.raises(gstage.Timeout, match="0 of the 2"):
                own.next_step(0)
            for name in ("m0", "m1"):
                write(daemon, name, count)
            assert sorted(take_all(own)) == all_steps(["m0", "m1"], count)
    late.tell()
    assert late.finish() == ["0"]
    time.sleep(0.02)
    fresh = actor('w = gstage.Worker("m*", "train", 2); say(); say(len(list(w)))')
    fresh.hear()
    write(daemon, "m0", 1)
    write(daemon, "m1", 0)
    assert fresh.finish() == ["1"]


def test_an_earlier_ensemble_does_not_count_although_no_worker_came_to_its_end(start, worker):
    daemon = start()
    with gstage.Worker("m*", "train") as earlier:
        for name in ("m0", "m1"):
            write(daemon, name, 1)
            earlier.next_step().finish()
    time.sleep(0.05)
    write(daemon, "m0", 2)
    own = worker(expect=2, age=0.01)
    assert [own.next_step().number for _ in range(2)] == [0, 1]
    with pytest.raises(gstage.Timeout, match="1 of the 2"):
        own.next_step(0)
    write(daemon, "m1", 1)
    assert take_all(own) == [("m1", 0)]


def crash(actor, stream):
    code = f"w = gstage.Writer({stream!r}); write_steps(w, range(2)); w.flush(); say(); input()"
    doomed = actor(code)
    doomed.hear()
    doomed.kill()


def test_a_stream_that_was_cut_short_is_reported_unless_it_ran_again(start, worker, actor):
    daemon = start()
    for name in ("m0", "m1"):
        crash(actor, name)
    write(daemon, "m0", 2)
    got = []
    with pytest.raises(gstage.WriterLost, match=r'2 streams .* but in 1 .* "m1"'):
        got.extend((step.stream, step.run, step.number) for step in worker(expect=2))
    assert len(set(got)) == 6


def test_workers_are_told_of_steps_that_none_gets(start, worker):
    daemon = start()
    with daemon.writer("m0") as writer:
        for number in range(6):
            with contextlib.suppress(KeyError), writer.step():
                if number in (1, 2, 5):
                    raise KeyError
    own = worker(expect=1)
    got = [(step.number, step.missed, step.missed_because) for step in own]
    assert got == [(0, 0, ()), (3, 2, ("cancelled",)), (4, 0, ())]
    assert (own.end.missed, own.end.missed_because) == (1, ("cancelled",))


def test_ranks_on_many_daemons_one_of_which_starts_later(start, worker):
    daemons = [start(host="64M", node=name) for name in "ab"]
    workers = [worker(expect=3) for _ in range(3)]

    def write_rank(stream, rank, daemon):
        with daemon as writer:
            write_steps(writer, range(40), MIB, rank)

    def simulate():
        daemons.append(start(host="64M", node="c"))
        ranks = [
            (name, rank, daemons[(first + rank) % 3].writer(name, rank=rank, size=4))
            for first, name in enumerate(["m0", "m1", "m2"])
            for rank in range(4)
        ]
        with concurrent.futures.ThreadPoolExecutor(len(ranks)) as pool:
            list(pool.map(lambda arguments: write_rank(*arguments), ranks))

    assert share(workers, simulate, MIB) == all_steps(["m0", "m1", "m2"], 40)
    assert owed(*daemons) == 0


def test_a_rank_that_is_behind_holds_up_no_other_stream(start, worker):
    a, b = start(node="a"), start(node="b")
    own = worker(expect=2)
    with a.writer("m0", rank=0, size=2) as writer:
        write_steps(writer, range(3))
    write(a, "m1", 3)
    assert [own.next_step().stream for _ in range(3)] == ["m1"] * 3
    with pytest.raises(gstage.Timeout, match='1 of 2 ranks have ended step 0 of stream "m0"'):
        own.next_step(0.2)
    with b.writer("m0", rank=1, size=2) as writer:
        write_steps(writer, range(3), rank=1)
    assert take_all(own) == all_steps(["m0"], 3)


def test_a_stream_that_was_behind_gets_its_turns_again_beside_a_backlog(start, worker):
    a, b = start(node="a"), start(node="b")
    own = worker()
    with a.writer("m0", rank=0, size=2) as writer:
        write_steps(writer, range(3))
    write(a, "m1", 400)
    assert own.next_step().stream == "m1"
    with b.writer("m0", rank=1, size=2) as writer:
        write_steps(writer, range(3), rank=1)
    time.sleep(0.05)
    assert [own.next_step().stream for _ in range(8)].count("m0") == 3


@pytest.mark.parametrize("counts", [(5, 3), (3, 5)])
def test_ranks_that_leave_unevenly_cut_the_stream_short(start, worker, counts):
    daemons = [start(node=name) for name in "ab"]
    write_ranks(daemons, "m0", counts)
    got = []
    with pytest.raises(gstage.WriterLost):
        for step in worker(expect=1):
            got.append(check_step(step))
    assert got == [0, 1, 2]
    assert owed(*daemons) == 0


def test_a_worker_that_closes_releases_its_steps_on_all_daemons(start):
    daemons = [start(node=name) for name in "ab"]
    write_ranks(daemons, "m0", (3, 3))
    with gstage.Worker("m*") as own:
        own.next_step()
        own.next_step().finish()
    assert [owed(each) for each in daemons] == [1, 1]


def test_streams_count_after_their_daemon_has_stopped(start, worker):
    stays = start(node="stays")
    first = worker(expect=2)
    passing = start(node="passing")
    write(passing, "m0", 1)
    first.next_step().finish()
    wait_until(lambda: not owed(passing))
    passing.stop()
    with pytest.raises(gstage.Timeout, match="1 of the 2"):
        first.next_step(0.1)
    first.close()
    write(stays, "m1", 1)
    assert take_all(worker(expect=2)) == [("m1", 0)]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_group_goes_on_from_the_disk_and_after_a_restart(start, worker, tmp_path, ranks):
    disk = {"directory": str(tmp_path / "disk"), "limit": "2G"}
    daemons = [start(host="64M", node=name, disk=disk) for name in "ab"[:ranks]]
    for name in ("m0", "m1"):
        write_ranks(daemons, name, [40] * ranks, MIB)
    with gstage.Worker("m*", "train") as first, gstage.Worker("m*", "train") as second:
        first.next_step()
        got = [
            (step.stream, check_step(step, MIB)) for _ in range(9) if (step := second.next_step())
        ]
        second.next_step()
    for daemon in daemons:
        daemon.stop()
        assert daemon.process.returncode == 0
        daemon.start()
    got += share([worker(expect=2), worker(expect=2)], size=MIB)
    assert sorted(got) == all_steps(["m0", "m1"], 40)


def test_the_loss_of_a_daemon_is_reported_once(start, worker):
    a, b = start(node="a"), start(node="b")
    own = worker(expect=1)
    b.kill()
    with pytest.raises(gstage.DaemonLost, match="the daemon of b"):
        own.next_step()
    write(a, "m0", 1)
    assert take_all(own) == [("m0", 0)]


def test_status_and_streams_show_the_group(start, worker):
    daemon = start()
    workers = [worker(), worker()]
    assert 'awaited by group "train", which has 2 workers' in run("gstage", "streams").stdout
    with daemon.writer("m0") as writer:
        write_steps(writer, range(3))
        writer.flush()
        workers[0].next_step().finish()
        wait_until(lambda: daemon.stream("m0")["readers"][0]["lag_steps"] == 2)
        assert daemon.stream("m0")["compression_because"] == "all readers are on this node"
        (claim,) = gstage.streams()[0]["runs"][0]["readers"]
        assert (claim["name"], claim["mode"], claim["workers"]) == ("train", "group", 2)
        assert gstage.discard("m0", "train") == 2
        assert take_all(worker(expect=1)) == []


def test_a_reader_does_not_take_the_place_of_a_group_of_its_name(start, worker, reader):
    daemon = start(streams={"m*": {"readers": ["train"]}})
    with daemon.writer("m0") as writer:
        write_steps(writer, range(3))
        with gstage.Worker("m*", "train") as first:
            first.next_step().finish()
        namesake = reader("m0", name="train")
    assert [step.number for step in namesake] == [0, 1, 2]
    assert take_all(worker(expect=1)) == [("m0", 1), ("m0", 2)]
    assert owed(daemon) == 0


def test_mistakes_get_clear_errors(start, worker):
    with pytest.raises(gstage.Timeout, match="no daemon answers"):
        worker(timeout=0.1)
    start()
    own = worker()
    with pytest.raises(gstage.Conflict, match=r'follow "m\*", and this one "n\*"'):
        worker("n*")
    with pytest.raises(gstage.BadState, match="cannot seek"):
        own.seek(0)
    for wrong in ({"expect": 0}, {"expect": "3"}, {"group": ""}, {"pattern": ""}):
        with pytest.raises(gstage.Invalid):
            worker(**wrong)


def test_two_jobs_with_the_same_names_keep_apart(start, worker, monkeypatch):
    daemon = start()
    workers = {}
    for job, count in (("a", 2), ("b", 3)):
        monkeypatch.setenv("GSTAGE_JOB", job)
        write(daemon, "m0", count)
        workers[count] = worker(expect=1)
    for count, own in workers.items():
        assert take_all(own) == all_steps(["m0"], count)


def member(name, count=3):
    return python(f"with gstage.Writer({name!r}) as w: write_steps(w, range({count}))")


def test_members_in_jobs_of_their_own_feed_a_worker_that_outlives_their_daemons(job, worker):
    jobs = [job(member("m0"), GSTAGE_NODE="a")]
    own = worker(expect=2)
    got = [(step.stream, step.number) for _ in range(3) if (step := own.next_step())]
    with pytest.raises(gstage.Timeout):
        own.next_step(0)
    assert jobs[0].finish() == 0, jobs[0].errors
    jobs.append(job(member("m1"), GSTAGE_NODE="b"))
    assert got + take_all(own) == all_steps(["m0", "m1"], 3)
    assert jobs[1].finish() == 0, jobs[1].errors


def test_a_job_fails_if_its_group_leaves_steps_unfinished(job):
    one_step = python('with gstage.Worker("m*", "train") as w: w.next_step().finish()')
    started = job(f"{member('m0')}\n{one_step}", {"drain_timeout": 0})
    assert started.finish() == STEPS_LOST
    assert '2 steps of stream "m0" were not delivered to group "train"' in started.errors


def test_a_worker_on_another_node_has_steps_compressed(start, worker, monkeypatch):
    daemon = start(listen={"interface": "lo"})
    with daemon.writer("m0") as writer:
        monkeypatch.setenv("GSTAGE_NODE", "elsewhere")
        own = worker()
        monkeypatch.delenv("GSTAGE_NODE")
        assert daemon.stream("m0")["compression_because"] == "a reader is on another node"
        write_steps(writer, [0], MIB)
        assert check_step(own.next_step(), MIB) == 0


@pytest.mark.skipif(SANITIZED, reason="the libraries need a sanitizer's runtime")
def test_the_c_sample(start, tmp_path):
    daemon = start()
    source = (ROOT / "docs/workers.md").read_text().split("```c\n")[1].split("```")[0]
    command = [need_program("cc"), "-Wall", "-Werror", "-xc", "-", "-lgstage_reader"]
    built = run(*command, "-o", tmp_path / "sample", input=source)
    assert built.returncode == 0, built.stderr
    for name in "abc":
        write(daemon, f"member-{name}", 1)
    done = run(tmp_path / "sample")
    assert (done.returncode, done.stdout) == (0, "member-a 0\nmember-b 0\nmember-c 0\n")
