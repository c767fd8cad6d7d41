"""Reading what daemons have recorded: during the run, afterwards, and after damage."""

# ruff: noqa: F811 (fixtures of other files)

import ast
import contextlib
import json
import os
import shutil
import struct
import sys
import textwrap

import gstage
import numpy as np
import pytest
from commands import fails, launch, needs, succeeds
from harness import MIB, ROOT, check_step, need_program, run, values, wait_until, write_steps
from mock_gpus import GpuArray, with_mock_driver
from recordings import (  # noqa: F401 (fixtures)
    SAMPLE,
    SAMPLE_BOUND,
    SAMPLE_STREAMS,
    fingerprint,
    kept,
    record,
    recording,
    sample_field,
    sample_wave,
    write_sample,
)
from test_fortran import build, fortran, mpi, program  # noqa: F401 (fixtures)


def check_sample(directory):
    with gstage.Reader("flow", recording=directory) as reader:
        for number in (2, 0, 1):
            step, field = reader.seek(number), sample_field(number)
            before = reader.traffic.data_bytes
            assert (step["u"].min, step["u"].max, step.writers) == (field.min(), field.max(), 2)
            assert (step.attrs["time"], step["u"].attrs["units"]) == (number / 2, "m/s")
            assert reader.traffic.data_bytes == before
            assert np.array_equal(step["u"][...], field)
            assert np.array_equal(step["u"][1::3, 5, ::-2], field[1::3, 5, ::-2])
            assert abs(step["wave"][...] - field / 7).max() <= SAMPLE_BOUND
            assert step["id"][...].tolist() == [*range(number), *range(number + 1)]
            assert step["x"][...].tolist() == [0, 1, 2, 1, 2, 3]
        assert [(step.number, step.missed) for step in reader] == [(0, 0), (1, 0), (2, 0)]
    with gstage.Reader("mixed/é", recording=directory) as reader:
        for run_id in (11, 12):
            step = reader.next_step()
            assert (step.run, step["wave32"].error_bound) == (run_id, SAMPLE_BOUND)
            for name, dtype in (("wave32", "f4"), ("wave64", "f8")):
                got, put = step[name][...], sample_wave(run_id, dtype)
                np.testing.assert_allclose(got, put, rtol=0, atol=SAMPLE_BOUND)
            assert got[0, 0, 2] == -999
            assert step["plain"][1].tolist() == [3j, 4j, 5j]
            assert not list(reader)
        with pytest.raises(gstage.NotFound, match="no further run"):
            reader.next_step()
    assert run("gstage", "verify", directory).stdout.endswith("nothing is damaged\n")


def test_the_sample_of_version_1_opens():
    check_sample(SAMPLE)


def test_two_nodes_are_read_after_a_move_and_nothing_changes(record, recording, tmp_path):
    daemons = [record(node, SAMPLE_STREAMS) for node in "ab"]
    write_sample(daemons)
    for daemon in daemons:
        daemon.stop()
    moved = recording.rename(tmp_path / "somewhere else")
    before = fingerprint(moved)
    check_sample(moved)
    assert fingerprint(moved) == before
    assert {file.stat().st_mode & 0o077 for file in moved.iterdir()} == {0}


def test_a_read_only_mount_is_read(tmp_path):
    script = f"mount -o bind,ro '{SAMPLE}' '{tmp_path}' || exit 77; gstage verify '{tmp_path}'"
    done = run(need_program("unshare"), "--mount", "sh", "-c", script)
    if done.returncode == 77 or "unshare" in done.stderr:
        pytest.skip("mount namespaces are not permitted")
    assert done.returncode == 0, done.stderr


@needs("blosc2", "msgpack", "xxhash", "zmq")
def test_the_example_reads_without_gstage(reader):
    done = run(sys.executable, "-E", ROOT / "examples/open_recording.py", SAMPLE, "flow")
    for step, line in zip(reader("flow", recording=SAMPLE), done.stdout.splitlines(), strict=True):
        n = step.number
        expected = {"@time": [n / 2], "id": n * n, "u": sample_field(n).sum(), "u@units": "m/s"}
        expected |= {"x": 9, "wave": pytest.approx(step["wave"][...].sum())}
        assert ast.literal_eval(line.removeprefix(f"{n} ")) == expected


def test_runs_are_chosen_by_id_and_mistakes_are_named(reader, tmp_path, monkeypatch):
    def first_run(**options):
        return reader("mixed/é", recording=SAMPLE, **options).next_step().run

    assert (first_run(), first_run(run=12), first_run(viewer=True)) == (11, 12, 12)
    assert reader("flow", recording=SAMPLE, mode="latest").next_step().number == 2
    assert [step.number for step in reader("flow", recording=SAMPLE, every=2)] == [0, 2]
    monkeypatch.chdir(SAMPLE)
    relative = reader("flow", recording=".")
    monkeypatch.chdir(tmp_path)
    assert relative.next_step()["x"][0] == 0
    os.utime(tmp_path, (0, 0))
    for kind, text, options in [
        (gstage.NotFound, 'no stream "flwo"; it has .*"flow"', {"stream": "flwo"}),
        (gstage.NotFound, "no run 5", {"run": 5}),
        (gstage.NotFound, "No such file", {"recording": tmp_path / "absent"}),
        (gstage.NotFound, "there is no recording", {"recording": tmp_path}),
        (gstage.Invalid, "empty", {"recording": ""}),
        (gstage.Invalid, "cannot have a name", {"name": "a"}),
    ]:
        with pytest.raises(kind, match=text):
            reader(**({"stream": "flow", "recording": SAMPLE} | options))


def test_a_run_is_followed_to_its_end_and_never_half_a_step(record, recording, reader):
    writers = [record(node).writer(rank=rank, size=2) for rank, node in enumerate("ab")]
    follower = reader(recording=recording)
    for number in range(3):
        write_steps(writers[0], [number])
        writers[0].flush()
        with pytest.raises(gstage.Timeout, match="waiting for stream"):
            follower.next_step(0.1)
        write_steps(writers[1], [number], rank=1)
        step = follower.next_step()
        assert (check_step(step), step.missed, step.ended) == (number, 0, False)
    for writer in writers:
        writer.close()
    assert not list(follower)
    assert (follower.end.number, follower.end.missed) == (3, 0)
    assert check_step(follower.seek(1)) == 1


def test_a_follower_learns_that_a_daemon_has_died_and_goes_on_with_the_next(
    record, recording, reader
):
    daemons = [record(node) for node in "ab"]
    writers = [each.writer(rank=rank, size=2) for rank, each in enumerate(daemons)]
    follower = reader(recording=recording)
    for rank, writer in enumerate(writers):
        write_steps(writer, range(2), rank=rank)
    assert [check_step(follower.next_step()) for _ in range(2)] == [0, 1]
    daemons[1].kill()
    with pytest.raises(gstage.WriterLost, match='the daemon of "b" ended after recording 2 steps'):
        follower.next_step()
    assert "without closing the run" in run("gstage", "verify", recording).stdout
    daemons[1].start()
    with contextlib.suppress(gstage.DaemonLost):
        write_steps(writers[1], [2], rank=1)
    for rank, writer in enumerate(writers):
        write_steps(writer, range(writer.progress.ended, 5), rank=rank)
        writer.close()
    rest = [(check_step(step), step.missed) for step in follower]
    assert rest[-1] == (4, 0)
    assert sum(1 + missed for _, missed in rest) == 3
    assert len(kept(recording)) == 1


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "copy")


def test_a_node_that_is_missing_is_an_error(copy, reader):
    journal = min(copy.glob("*.journal"), key=lambda file: file.stat().st_size)
    journal.unlink()
    with pytest.raises(gstage.WriterLost, match="only 1 of its 2 ranks"):
        reader("flow", recording=copy).next_step()
    done = run("gstage", "verify", copy)
    assert (done.returncode, f"{journal.name} is missing" in done.stdout) == (1, True)


@needs("xxhash")
def test_a_newer_version_is_refused_by_name_and_later_kinds_are_skipped(copy):
    def append(contents):
        code = f"import xxhash; print(xxhash.xxh3_64_intdigest({contents!r}))"
        checksum = int(run(sys.executable, "-c", code).stdout)
        with next(copy.glob("*.journal")).open("ab") as file:
            file.write(b"\x93\xa6gstage\xcf" + struct.pack(">QBI", checksum, 0xC6, len(contents)))
            file.write(contents)

    append(bytes([1, 99, 0, 0, 1, 2, 3]))
    check_sample(copy)
    append(bytes([2, 0xC0]))
    with pytest.raises(gstage.Refused, match=r"version 2 of the format.*use a newer gstage"):
        gstage.Reader("flow", recording=copy)
    assert "version 2" in run("gstage", "verify", copy).stderr


def flip(directory, pattern):
    """Changes a bit where the data files have these bytes."""
    for file in directory.glob("*.data"):
        if (at := (contents := bytearray(file.read_bytes())).find(pattern)) >= 0:
            contents[at] ^= 1
            return file.write_bytes(contents)
    pytest.fail("the bytes are in no file")


@pytest.fixture
def damaged(record, recording):
    """Step 1 has a damaged chunk, and step 3 a damaged attribute."""
    daemon = record(streams={"s": {"record": True, "compression": "none"}})
    with daemon.writer() as writer:
        for number in range(5):
            writer.put_attribute("title", f"title of step {number}")
            write_steps(writer, [number])
    daemon.stop()
    flip(recording, values(1).tobytes()[100:120])
    flip(recording, b"title of step 3")
    return recording


def test_damage_costs_only_the_steps_that_it_touches(damaged, reader):
    steps = reader(recording=damaged)
    assert check_step(steps.next_step()) == 0
    with pytest.raises(
        gstage.Corrupt, match=r'"u", step 1: .* offset \d+ of .*\.data" are damaged'
    ):
        steps.next_step()["u"][...]
    assert check_step(steps.next_step()) == 2
    with pytest.raises(gstage.Corrupt, match="step 3 of"):
        steps.next_step()
    step = steps.next_step()
    assert (check_step(step), step.missed, step.missed_because) == (4, 1, ("damaged",))
    assert step.attrs["title"] == "title of step 4"
    done = run("gstage", "verify", damaged)
    found = [line.split(":")[0].strip() for line in done.stdout.splitlines()[2:5]]
    assert found == ["step 1 is damaged", "step 3 is damaged", "3 of 5 steps are whole"]
    assert done.returncode == 1
    done = run("gstage", "watch", "s", "--json", "--recording", damaged)
    assert [json.loads(line)["step"] for line in done.stdout.splitlines()] == [0, 1, 2, 4]
    assert done.returncode == 1


@needs("tqdm")
def test_export_goes_on_after_damage(damaged, tmp_path):
    said = fails("export", "s", tmp_path / "out.npy", "--recording", damaged)
    assert "3 steps written" in said
    assert "2 missed" in said


@needs("tqdm", "matplotlib")
def test_the_commands_need_no_daemon(tmp_path):
    listed = run("gstage", "streams", "--recording", SAMPLE).stdout
    assert '"mixed/é"\n  run 11: ended' in listed
    assert (kept(SAMPLE, "flow"), kept(SAMPLE, "mixed/é")) == ([[[0, 3]]], [[[0, 1]]] * 2)
    watched = run("gstage", "watch", "mixed/é", "--json", "--recording", SAMPLE, "--run", 11)
    assert (json.loads(watched.stdout)["run"], watched.returncode) == (11, 0)
    done = succeeds("export", "mixed/é", tmp_path / "out.npy", "--recording", SAMPLE)
    assert "has 2 runs" in done.stderr
    assert list((tmp_path / "out.npy").rglob("plain*.npy"))
    done = succeeds("view", "flow", "--png", tmp_path / "frames", "--recording", SAMPLE)
    assert len(done.stdout.splitlines()) == 3


@needs("matplotlib", "tkinter")
def test_the_keys_of_the_window_go_from_step_to_step(cleanup):
    code = """
        import sys
        from gstage import __main__, _picture
        from matplotlib import backend_bases, pyplot

        def show(self, step, show=_picture.Picture.show, keys=iter(["left", "left", "right", "q"])):
            show(self, step)
            print(step.number)
            event = backend_bases.KeyEvent("key_press_event", pyplot.gcf().canvas, next(keys))
            event.canvas.callbacks.process(event.name, event)

        _picture.Picture.show = show
        sys.exit(__main__.main())"""
    command = (sys.executable, "-c", textwrap.dedent(code), "view", "flow", "--recording", SAMPLE)
    view = launch(cleanup, need_program("xvfb-run"), "-a", *command)
    assert view.communicate(timeout=60) == ("2\n1\n0\n1\n", "")


@pytest.mark.parametrize("compression", ["auto", "none"])
def test_a_plane_across_any_axis_reads_a_small_share(record, recording, reader, compression):
    field = values(0, 32 * MIB).reshape(32, 512, 512)
    daemon = record(streams={"s": {"record": True, "compression": compression}})
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", field)
    steps = reader(recording=recording)
    u = steps.next_step()["u"]
    for key in (np.s_[:, 300], np.s_[:, :, 300]):
        before = steps.traffic.data_bytes
        assert np.array_equal(u[key], field[key])
        assert compression == "none" or steps.traffic.data_bytes - before < u.stored_bytes / 7
    assert np.array_equal(u[...], field)
    assert len(u.tiles(int(field.max()), 2**32)) == 1


@with_mock_driver
def test_a_recording_is_read_onto_a_gpu(reader):
    out = GpuArray(np.zeros((8, 24, 40), "f4"))
    reader("flow", recording=SAMPLE).seek(1)["u"].read(out=out)
    assert np.array_equal(out.host, sample_field(1))


def test_fortran_reads_a_recording(fortran):
    body = f"""
        type(gstage_step) :: step
        call gstage_recording_open(r, "nowhere", "flow", e)
        call expect(GSTAGE_NOT_FOUND)
        call gstage_recording_open(r, "{SAMPLE}", "mixed/é", e, run=12)
        call gstage_next_step(r, e, step)
        call show([step%run])
        call gstage_close(r, e)"""
    assert fortran(body, "-ffree-line-length-none")[1:] == ["12"]


def test_the_ranks_of_an_mpi_reader_follow_a_recording_together(record, recording, mpi):
    writer = record().writer()
    for number in range(2):
        with writer.step() as step:
            step.put("u", np.arange(3) + 10 * number)
    wait_until(lambda: kept(recording) == [[[0, 2]]])
    body = """
        integer(int64) :: own(1)
        character(1000) :: path
        call MPI_Init()
        call MPI_Comm_rank(MPI_COMM_WORLD, i)
        call get_environment_variable("GSTAGE_DIR", path)
        path = path(:index(path, "/", back=.true.))//"recording"
        call gstage_mpi_recording_open(r, path, "other", MPI_COMM_WORLD, e, threads=-i)
        call expect(GSTAGE_INVALID)
        call gstage_mpi_recording_open(r, path, "s", MPI_COMM_WORLD, e, timeout=0.3d0)
        do
          call gstage_next_step(r, e)
          if (e%status /= GSTAGE_OK) exit
          call gstage_get(r, "u", own, e, start=[i + 1])
          call show(own)
        end do
        call expect(GSTAGE_TIMEOUT)
        call gstage_close(r, e)
        call MPI_Finalize()"""
    printed = mpi(program(body, "gstage_mpi\nuse mpi_f08"), 3).stdout.splitlines()
    assert sorted(int(line) for line in printed if line.isdigit()) == [0, 1, 2, 10, 11, 12]
    writer.close()


def test_a_reader_that_was_closed_at_exit_fails_when_it_is_used(actor):
    code = f"""
        reader = gstage.Reader("flow", recording={str(SAMPLE)!r})
        u = reader.next_step()["u"]
        import atexit; atexit._run_exitfuncs()
        for call in reader.next_step, lambda: u[...]:
            with pytest.raises(gstage.BadState):
                call()
            say("refused")"""
    assert actor(code).finish() == ["refused"] * 2


def test_gaps_and_a_lost_rank_are_told_as_by_a_daemon(record, recording, reader):
    daemon = record()
    first = daemon.writer(rank=0, size=2)
    write_steps(first, range(2))
    first.flush()
    wait_until(lambda: gstage.streams(recording=recording))
    second = daemon.writer(rank=1, size=2)  # after the other's steps may have gone to the disk
    write_steps(second, range(4), rank=1)
    with contextlib.suppress(ZeroDivisionError), first.step():
        raise ZeroDivisionError
    write_steps(first, range(3, 5))
    first.close()
    second.flush()
    second.close(abort=True)

    def history(steps):
        found = []
        with pytest.raises(gstage.WriterLost, match="rank 1 went away after 4 steps"):
            found.extend((s.run, check_step(s), s.missed, s.missed_because) for s in steps)
        return found

    recorded = history(reader(recording=recording))
    assert [each[1:] for each in recorded] == [(0, 0, ()), (1, 0, ()), (3, 1, ("cancelled",))]
    assert recorded == history(reader())
    assert run("gstage", "verify", recording).returncode == 0


def test_a_run_outlasts_a_daemon_that_is_stopped_and_started(record, recording, reader):
    daemon = record()
    writer = daemon.writer()
    writer.put_attribute("title", "one run")
    write_steps(writer, range(2))
    writer.flush()
    daemon.stop()
    daemon.start()
    with contextlib.suppress(gstage.DaemonLost):
        write_steps(writer, [2])
    write_steps(writer, range(writer.progress.ended, 5))
    writer.close()
    daemon.stop()
    steps = [(check_step(s), s.missed, s.attrs["title"]) for s in reader(recording=recording)]
    assert steps[:2] + steps[-1:] == [(number, 0, "one run") for number in (0, 1, 4)]
    assert sum(1 + missed for _, missed, _ in steps) == 5
    assert len(kept(recording)) == 1
