"""A reader gets the run that its user meant, and steps of two runs never mix."""

import signal
import time

import gstage
import numpy as np
import pytest
from commands import fails, needs, succeeds
from harness import STEPS_LOST, check_step, run, wait_until, write_steps
from jobs import analysis, python, simulation, together


def write_run(daemon, tag, steps=2, **options):
    with daemon.writer(**options) as writer:
        write_tagged(writer, tag, steps)


def write_tagged(writer, tag, steps):
    for _ in range(steps):
        with writer.step() as step:
            step.put("tag", np.array([tag]), joined=True)


def tags(steps):
    return [step["tag"][...].tolist() for step in steps]


def runs_of(stream="s"):
    try:
        return next((s["runs"] for s in gstage.streams() if s["name"] == stream), [])
    except gstage.NotFound:
        return []


def test_each_analysis_waits_for_the_simulation_that_starts_beside_it(start, reader):
    daemon = start()
    for tag in range(4):
        with reader() as steps:
            with pytest.raises(gstage.Timeout, match="ended and been read" if tag else "no writer"):
                steps.next_step(0.1)
            write_run(daemon, tag)
            assert tags(steps) == [[tag]] * 2


def test_unread_runs_go_to_readers_in_turn(start, reader):
    daemon = start()
    for tag in range(3):
        write_run(daemon, tag)
    assert [tags(reader())[0] for _ in range(3)] == [[0], [1], [2]]
    assert tags(reader(include_ended=True)) == [[2]] * 2


def test_readers_that_attach_together_each_get_every_run(start, reader):
    daemon = start()
    quick, slow = reader(), reader()
    for tag in range(3):
        write_run(daemon, tag)
        assert tags(quick) == [[tag]] * 2
    assert [tags(slow)[0] for _ in range(3)] == [[0], [1], [2]]


def test_a_second_reader_joins_a_live_run(start, reader):
    with start().writer() as writer:
        write_steps(writer, range(2))
        first = reader()
        assert [first.next_step().number for _ in range(2)] == [0, 1]
        assert reader().next_step().number == 0


@pytest.mark.parametrize("daemon", ["transient", "the user's"])
def test_a_job_that_is_run_again_after_two_interrupts_reads_its_own(start, job, daemon):
    if daemon == "the user's":
        start()
    old = job(together(simulation(1, 1000, pause=0.02), analysis(pause=0.3)))
    assert old.hear() == "1:0"
    for _ in range(2):
        old.signal(signal.SIGINT)
        time.sleep(0.02)
    new = job(together(simulation(2, delay=1), analysis()))
    assert (new.finish(), new.lines) == (0, ["2:0", "2:1", "2:2"])


def test_what_an_interrupted_job_leaves_is_given_only_on_request(start, job, reader):
    start()
    old = job(simulation(1, 1000, pause=0.02))
    wait_until(lambda: runs_of() and runs_of()[0]["steps"] > 1)
    old.signal(signal.SIGTERM)
    assert old.finish() == 128 + signal.SIGTERM
    with pytest.raises(gstage.Timeout, match="left behind.*include_ended"):
        reader(timeout=0.2).next_step()
    assert reader(mode="latest").next_step().ended
    assert reader(include_ended=True).next_step()["tag"][0] == 1
    assert runs_of()[0]["state"] == "left behind"


def test_a_simulation_and_analysis_that_died_together_leave_their_run_behind(start, actor, reader):
    daemon = start()
    both = actor("""
        writer, steps = gstage.Writer("s"), gstage.Reader("s")
        write_steps(writer, range(5))
        say(steps.next_step().number)
        input()""")
    both.hear()
    both.kill()
    steps = reader()
    with pytest.raises(gstage.Timeout):
        steps.next_step(1.5)
    write_run(daemon, 2)
    assert tags(steps) == [[2]] * 2


@pytest.mark.parametrize("nodes", ["aa", "ab"])
def test_each_ranks_kth_open_is_run_k(start, reader, nodes):
    daemons = {node: start(node=node) for node in set(nodes)}
    steps = reader()
    for rank, node in enumerate(nodes):
        for tag in (1, 2):
            write_run(daemons[node], tag, rank=rank, size=2)
        if not rank:
            with pytest.raises(gstage.Timeout, match="1 of 2 ranks"):
                steps.next_step(0.3)
    assert tags(steps) == [[1, 1]] * 2
    first = steps.end.run
    assert tags(steps) == [[2, 2]] * 2
    assert [listed["run"] for listed in runs_of()] == [first, steps.end.run]


def test_a_rank_never_joins_a_run_that_had_failed_before_it_started(start, actor, reader):
    daemon = start()
    old = daemon.writer(rank=0, size=2)
    write_tagged(old, 1, 2)
    old.close(abort=True)
    for rank in (1, 0):
        actor(f"""
            with gstage.Writer("s", rank={rank}, size=2) as writer, writer.step() as step:
                step.put("tag", np.array([2]), joined=True)""").finish()
    steps = reader()
    with pytest.raises(gstage.WriterLost):
        steps.next_step()
    assert tags(steps) == [[2, 2]]


@pytest.mark.parametrize(
    ("order", "error", "message"),
    [
        ((1, 0), gstage.WriterLost, "cannot be told from.*give the ranks a new `run`"),
        ((0, 1), gstage.Timeout, "1 of 2 ranks"),
    ],
)
def test_ranks_whose_daemons_have_counted_different_runs_never_make_a_step(
    start, reader, order, error, message
):
    daemons = [start(node=node) for node in "ab"]
    for tag in (1, 2):
        for rank in order:
            write_run(daemons[rank], tag, rank=rank, size=2)
            time.sleep(0.05)
        if tag == 1:
            assert tags(reader()) == [[1, 1]] * 2
            time.sleep(0.2)
            daemons[1].kill()
            daemons[1].start()
    with pytest.raises(error, match=message):
        tags(reader(timeout=2))


@pytest.mark.parametrize("options", [{}, {"run": 1}])
@pytest.mark.parametrize("size", [1, 2])
def test_a_new_job_on_a_new_daemon_never_continues_the_old_run(start, reader, options, size):
    daemon = start()
    old = [daemon.writer(rank=rank, size=size, **options) for rank in range(size)]
    for writer in old:
        write_tagged(writer, 1, 3)
    steps = reader()
    assert [steps.next_step().number for _ in range(3)] == [0, 1, 2]
    daemon.kill()
    daemon.start()
    for rank in range(size):
        write_run(daemon, 2, 5, rank=rank, size=size, **options)
    with pytest.raises(gstage.DaemonLost):
        steps.next_step()
    assert [(s.number, s.missed, s["tag"][0]) for s in steps] == [(n, 0, 2) for n in range(5)]
    for writer in old:
        with pytest.raises(gstage.DaemonLost):
            writer.close()


@pytest.mark.parametrize("ranks", ["in one job", "each a job"])
def test_a_reader_outlives_jobs_of_two_ranks(job, actor, ranks):
    watcher = actor("""
        steps = gstage.Reader("s")
        for _ in range(2):
            say(*(step["tag"][...].sum() for step in steps), steps.end.run)""")
    seen = []
    for tag in (1, 2):
        commands = [simulation(tag, 2, options=f"rank={rank}, size=2") for rank in range(2)]
        scripts = [together(*commands)] if ranks == "in one job" else commands
        assert {each.finish() for each in [job(script) for script in scripts]} == {0}
        *sums, run_id = watcher.hear().split()
        assert sums == [str(2 * tag)] * 2
        seen.append(run_id)
    assert seen[0] != seen[1]


def test_any_run_id_is_accepted_after_any_other(start, reader):
    daemon = start()
    ids = [0, int(time.time()), 5, 5]
    for tag, run_id in enumerate(ids):
        write_run(daemon, tag, run=run_id)
    steps, seen = reader(), []
    for tag in range(4):
        assert tags(steps) == [[tag]] * 2
        seen.append(steps.end.run)
    assert seen[1:3] == ids[1:3] and len(set(seen)) == 4


FIELD = """
    field = np.random.default_rng(0).random(100_000)
    with gstage.Writer("{0}") as writer, writer.step() as step:
        step.put("u", field)
    with gstage.Reader("{0}") as steps:
        say(*(np.array_equal(step["u"][...], field) for step in steps))
"""


def test_a_jobs_settings_apply_to_its_streams_alone(job, reader):
    lossy = {"streams": {"*": {"compression": {"relative_bound": 1e-2}}}}
    first = job(python(FIELD.format("a")) + "; sleep 60", lossy)
    assert first.hear() == "False"
    for config in (None, {"streams": {"b": {"on_full": "drop"}}, "drain_timeout": 5}):
        second = job(python(FIELD.format("b")), config)
        assert (second.finish(), second.lines) == (0, ["True"])
    with gstage.Writer("c") as writer, writer.step() as step:
        step.put("u", np.linspace(0, 1, 100_000))
    assert [step["u"].error_bound for step in reader("c")] == [0]
    other_node = job("echo ran", {"memory": {"host": "64M"}})
    assert (other_node.finish(), other_node.lines) == (1, [])
    assert "another configuration" in other_node.errors


def test_the_settings_of_the_users_daemon_apply_to_every_job(start, job):
    start(streams={"*": {"compression": {"relative_bound": 1e-2}}})
    inside = job(python(FIELD.format("a")))
    assert (inside.finish(), inside.lines) == (0, ["False"])


@pytest.mark.parametrize("size", [1, 2])
def test_two_jobs_with_one_stream_name_each_read_their_own(job, size):
    def script(tag, steps, delay):
        ranks = [f"rank={rank}, size={size}" for rank in range(size)]
        writers = [simulation(tag, steps, delay=delay, pause=0.05, options=r) for r in ranks]
        return together(*writers, analysis())

    first = job(script(1, 100, 0))
    assert first.hear() == "1:" * size + "0"
    second = job(script(2, 3, 0.5))
    assert (second.finish(), second.lines) == (0, ["2:" * size + str(n) for n in range(3)])
    assert first.finish() == 0
    assert {line.rpartition(":")[0] for line in first.lines} == {":".join("1" * size)}


def test_an_analysis_in_a_job_of_its_own_reads_another_jobs_run(job):
    writing, reading = job(simulation(1)), job(analysis())
    assert (reading.finish(), reading.lines, writing.finish()) == (0, ["1:0", "1:1", "1:2"], 0)


def test_a_reader_that_took_another_jobs_run_for_its_own_fails(job, reader):
    other = job(simulation(1, 100, pause=0.05))
    wait_until(runs_of)
    both = job(
        python("""
            steps = gstage.Reader("s")
            say(steps.next_step()["tag"][0])
            with gstage.Writer("s"):
                list(steps)""")
    )
    assert (both.finish(), both.lines) == (1, ["1"])
    assert "were another job's" in both.errors
    assert len(tags(reader())) == 100
    assert other.finish() == 0


def test_each_job_hears_of_its_own_steps(job):
    first = job(
        python("say('up'); time.sleep(1.5)") + ";" + simulation(stream="a"), {"drain_timeout": 1}
    )
    assert first.hear() == "up"
    second = job(together(simulation(2, 60, pause=0.1), analysis()))
    assert first.finish() == STEPS_LOST
    assert second.process.poll() is None
    assert '3 steps of stream "a" were not delivered' in first.errors
    assert (second.finish(), len(second.lines), second.errors) == (0, 60, "")


def test_the_commands_take_an_ended_run_on_request(start, reader):
    with start().writer() as writer:
        write_steps(writer, range(2))
    assert [check_step(step) for step in reader()] == [0, 1]
    watched = run("gstage", "watch", "s")
    assert (watched.returncode, "has already ended" in watched.stderr) == (0, True)
    assert '"ended": true' in run("gstage", "watch", "s", "--json", "--include-ended").stdout


@needs("tqdm")
def test_export_says_how_to_get_a_run_that_was_read(start, reader, tmp_path):
    write_run(start(), 1)
    assert len(tags(reader())) == 2
    export = ["export", "s", tmp_path / "out.npy", "--timeout", "1"]
    assert "--include-ended" in fails(*export)
    succeeds(*export, "--include-ended")


def test_ranks_of_named_jobs_are_never_matched_across_daemons(start, reader, monkeypatch):
    daemons = [start(node=node) for node in "ab"]
    for tag, rank in ((1, 0), (2, 1), (2, 0), (1, 1)):
        with monkeypatch.context() as patch:
            patch.setenv("GSTAGE_JOB", f"job {tag}")
            write_run(daemons[rank], tag, rank=rank, size=2)
    steps = reader()
    assert sorted([tags(steps), tags(steps)]) == [[[1, 1]] * 2, [[2, 2]] * 2]
