"""`python -m gstage export` and `replay`."""

import json
import os
import pty
import signal
import termios
import textwrap

import gstage
import numpy as np
import pytest
from commands import COMMAND, fails, launch, needs, script, succeeds
from harness import check_step, wait_until, write_steps
from specimens import described

pytestmark = needs("tqdm")
ADIOS2 = needs("adios2")
KINDS = [pytest.param("bp", marks=ADIOS2), "npy"]
ALL_KINDS = [*KINDS, pytest.param("vtkhdf", marks=needs("h5py"))]
NAMES = ["../up", "/etc/x", "a/b", "a_b", ".", "..", "-rf", "wärme 温度", "é" * 127, "x.npy", "*"]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


def facts(v):
    """Each block as it was put, and the global array if there is one."""
    blocks = v.blocks
    parts = [(b.start, described(a)) for b, a in zip(blocks, v.read_many(blocks), strict=True)]
    try:
        whole = v.read(fill=1).tobytes()
    except gstage.Conflict:
        whole = None
    kind = v.dtype, v.static, v.joined, v.local, v.is_text, v.overlaps
    return v.shape, kind, v.min, whole, parts if v.ndim else None


def contents(stream):
    """All that a reader can learn of a stream, but for which rank put what."""
    found = []
    with gstage.Reader(stream, timeout=30, include_ended=True) as steps:
        for step in steps:
            variables = {name: facts(v) for name, v in step.items()}
            attributes = {
                (owner, name): (values.dtype, repr(values.tolist()))
                for owner, given in step._attributes.items()
                for name, values in given.items()
            } | {
                (owner, name): (values.dtype, repr(values.tolist()))
                for owner, variable in step.items()
                for name, values in variable._attributes.items()
            }
            found.append((step.number, step.missed, variables, attributes))
    return found


def round_trip(kind, *options):
    succeeds("export", "s", f"out.{kind}", "--include-ended", *options)
    succeeds("replay", f"out.{kind}", "again")
    return contents("again")


@pytest.mark.parametrize("kind", KINDS)
def test_all_that_a_stream_holds_comes_back(start, kind, workplace):
    daemon = start()
    rng = np.random.default_rng(0)
    for rank in range(2):
        with daemon.writer(rank=rank, size=2) as writer:
            writer.put_attribute("title", "Größe")
            writer.put_attribute("odd", [np.nan, -np.inf, -0.0])
            writer.put_attribute("large", np.uint64(2**64 - 1))
            writer.put_attribute("z", np.complex64(1 - 2j))
            writer.put_attribute("none", np.zeros(0, "i2"))
            writer.put_attribute("dims", ["y", "x"], variable="a/b")
            writer.put_attribute("units", "m", variable="late")
            for number in range(5):
                writer.begin_step()
                writer.put_attribute("cycle", np.int32(number // 2))
                writer.put_attribute("creeps", 1 + number * 1e-15)
                writer.put("time", number / 4)
                writer.put("ids", rng.integers(0, 99, (rank * number, 3)), joined=True)
                rows = rng.random((number + 1, 4))
                writer.put("grows", rows, shape=(2 * len(rows), 4), start=(rank * len(rows), 0))
                if number in (0, 3):
                    writer.put("mesh", np.full(3, rank + number), joined=True, static=True)
                if rank and number == 4:
                    writer.put("late", np.ones(2, "u1"))
                for index, name in enumerate(NAMES if rank else []):
                    writer.put(name, np.full((2, 2), index + number, "f4"))
                (writer.cancel_step if number == 1 else writer.end_step)()
    expected = contents("s")
    assert [step[:2] for step in expected] == [(0, 0), (2, 1), (3, 0), (4, 0)]
    assert round_trip(kind) == expected
    assert os.listdir(workplace) == [f"out.{kind}"]


@needs("ml_dtypes")
@pytest.mark.parametrize("kind", KINDS)
def test_random_arrays_of_every_type_come_back(start, kind):
    from gstage._arrays import TYPE_NAMES, dtype_of

    rng = np.random.default_rng(1)
    ndims = rng.integers(0, 6, len(TYPE_NAMES))
    with start().writer() as writer:
        for _ in range(6):
            with writer.step() as step:
                for code in rng.permutation(range(1, len(TYPE_NAMES)))[:11].tolist():
                    values = rng.uniform(0, 127, rng.integers(0, 5, ndims[code]))
                    values = values * 2 if TYPE_NAMES[code] == "uint8" else values
                    step.put(TYPE_NAMES[code], np.asarray(values).astype(dtype_of(code)))
    assert round_trip(kind) == contents("s")


@pytest.mark.parametrize("kind", KINDS)
def test_a_replay_tells_that_values_were_rounded(start, reader, kind):
    daemon = start(streams={"s": {"compression": {"error_bound": 0.25}}})
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", np.linspace(0, 9, 1000))
    round_trip(kind)
    first, again = (
        reader(stream, include_ended=True).next_step()["u"] for stream in ("s", "again")
    )
    assert (first.error_bound, again.attrs) == (0.25, {"earlier_error_bound": 0.25})
    assert np.array_equal(first, again)


def write_with_a_hole(daemon):
    with daemon.writer() as writer:
        with writer.step() as step:
            step.put("u", np.ones((4, 2), "i4"))
        with writer.step() as step:
            step.put("u", np.ones((2, 2), "i4"), shape=(4, 2), start=(1, 0))
            step.put("void", np.ones((0, 2)), shape=(4, 2))


@ADIOS2
def test_holes_stay_holes_in_bp(start, reader):
    write_with_a_hole(start())
    assert round_trip("bp") == contents("s")
    assert [block.start for block in reader("again", include_ended=True).seek(1)["u"].blocks] == [
        (1, 0)
    ]
    assert reader("again", include_ended=True).seek(1)["void"].nbytes == 0


@pytest.mark.parametrize("kind", KINDS[1:])
def test_holes_need_a_fill_value_elsewhere_and_nothing_is_lost(start, kind, workplace):
    write_with_a_hole(start())
    export = ("export", "s", "--to", kind, "--name", "exporter")
    assert "step 1: no rank wrote a part of 'u'" in fails(*export, "first")
    assert not [name for name in os.listdir("first") if "000001" in name]
    assert "nan does not fit 'u', which is int32" in fails(*export, "rest", "--fill", "nan")
    assert "1 step written" in succeeds(*export, "rest", "--fill", "-1").stderr
    if kind == "npy":
        assert np.load("rest/000001/u.npy")[:, 0].tolist() == [-1, 1, 1, -1]


def test_npy_files_are_plain_and_a_static_variable_is_stored_once(start, workplace):
    with start().writer() as writer:
        for number in range(5):
            with writer.step() as step:
                step.put("u", np.arange(3.0) + number)
                step.put("other", 1)
                if not number:
                    step.put("mesh", np.arange(9), static=True)
    succeeds(
        *[
            "export",
            "s",
            "out",
            "--to",
            "npy",
            "--every",
            "2",
            "--steps",
            "2",
            "--variables",
            "u",
            "m*",
        ]
    )
    assert sorted(os.listdir("out")) == ["000000", "000002"]
    assert sorted(os.listdir("out/000002")) == ["mesh.npy", "step.json", "u.npy"]
    assert np.load("out/000002/u.npy").tolist() == [2, 3, 4]
    assert os.path.samefile("out/000000/mesh.npy", "out/000002/mesh.npy")
    assert "no variable matches 'w'" in fails(
        "export", "s", "none.npy", "--variables", "w", "--include-ended"
    )


@pytest.mark.parametrize("kind", [*ALL_KINDS, pytest.param("sst", marks=ADIOS2)])
def test_files_are_never_overwritten(kind, workplace):
    (workplace / f"file.{kind}").write_text("mine")
    (workplace / f"full.{kind}").mkdir()
    (workplace / f"full.{kind}/data.0").write_text("mine")
    (workplace / f"link.{kind}").symlink_to("nowhere")
    for name in ("file", "full", "link"):
        assert "exists already" in fails("export", "s", f"{name}.{kind}")
    assert "is no directory" in fails("export", "s", f"file.{kind}/in.{kind}")
    assert [path.read_text() for path in workplace.rglob("*") if path.is_file()] == ["mine"] * 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_writer_is_an_error_and_its_steps_are_kept(start, reader, kind):
    writer = start().writer()
    write_steps(writer, range(2))
    writer.begin_step()
    writer.cancel_step()
    writer.close(abort=True)
    message = fails("export", "s", f"out.{kind}")
    for part in ("missed 1 step before step 3", "2 steps written", "went away"):
        assert part in message
    succeeds("replay", f"out.{kind}", "again")
    assert [check_step(step) for step in reader("again")] == [0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_an_export_that_is_stopped_leaves_whole_files(start, cleanup, reader, kind):
    daemon = start()
    writer = cleanup.enter_context(daemon.writer())
    export = launch(cleanup, *COMMAND, "export", "s", f"out.{kind}")
    write_steps(writer, range(3))
    wait_until(lambda: writer.progress.delivered == 3)
    export.terminate()
    assert export.wait(30) == 128 + signal.SIGTERM
    succeeds("replay", f"out.{kind}", "again")
    assert [check_step(step) for step in reader("again")] == [0, 1, 2]


def test_progress_is_shown_on_a_terminal(start, cleanup):
    with start().writer() as writer:
        write_steps(writer, range(3))
    for words in (["export", "s", "out.npy", "--steps", 3], ["replay", "out.npy", "again"]):
        ours, theirs = (cleanup.enter_context(open(end, "rb", 0)) for end in pty.openpty())  # noqa: SIM115
        termios.tcsetwinsize(theirs, (24, 100))
        assert launch(cleanup, *COMMAND, *words, stderr=theirs).wait(30) == 0
        shown = b""
        while b"written" not in shown:
            shown += ours.read(4096)
        assert b"100%" in shown
        assert b"3/3" in shown


def test_replay_of_plain_npy_files(start, reader):
    start()
    for number in range(3):
        np.save(f"u{number}.npy", np.asfortranarray(np.arange(6).reshape(2, 3) + number, ">f4"))
    succeeds("replay", "u0.npy", "u1.npy", "u2.npy", "files", "--as", "u")
    assert [step["u"][1, 0] for step in reader("files")] == [3, 4, 5]
    succeeds("replay", "u1.npy", "rows", "--split", "--interval", "0.01")
    assert [step["u1"][...].tolist() for step in reader("rows")] == [[1, 2, 3], [4, 5, 6]]


def test_bad_input_is_explained(start, workplace):
    start()
    np.save("deep.npy", np.zeros((1,) * 9))
    np.save("pickled.npy", np.array([{}], object))
    np.save("cut.npy", np.zeros(1000))
    os.truncate("cut.npy", 500)
    (workplace / "empty.npy").touch()
    (workplace / "broken/0").mkdir(parents=True)
    (workplace / "broken/0/step.json").write_text("[]")
    for words, message in {
        "replay absent.bp s": "does not exist",
        "replay . s": "is no BP file",
        "replay deep.npy s": "variable 'deep' is left out",
        "replay pickled.npy s": "pickled.npy is not a whole .npy file",
        "replay cut.npy s": "cut.npy is not a whole .npy file",
        "replay empty.npy s": "empty.npy is not a whole .npy file",
        "replay broken s": "step.json is damaged",
        "replay deep.npy s --variables u": "no variable matches 'u'",
        "export s out.txt": "give --to",
        "export s out.npy --every 0": "from 1 up",
        "export s out.npy --timeout nan": "invalid seconds",
        "export absent out.npy --timeout 0.2": "no writer has opened it",
    }.items():
        assert message in fails(*words.split())
    assert not os.path.exists("out.npy")


@pytest.mark.parametrize(
    ("words", "module"),
    [
        ("export s o.bp", "adios2"),
        ("export s o.vtkhdf", "h5py"),
        ("export s o.npy", "tqdm"),
        ("view s", "matplotlib"),
    ],
)
def test_a_missing_library_is_named(words, module, workplace):
    (workplace / f"{module}.py").write_text("raise ImportError('hidden')")
    assert f"pip install {module}" in fails(*words.split())


@ADIOS2
def test_adios2_reads_an_export(start):
    with start().writer() as writer:
        writer.put_attribute("units", "K", variable="u")
        for number in range(3):
            with writer.step() as step:
                step.put("u", np.full((2, 3), number, "f2"))
                step.put("changes", np.zeros(2, "f4" if number < 2 else "i4"))
    assert "'changes' changes from 1-D float32 to 1-D int32" in fails("export", "s", "out.bp")
    code = """
        import adios2
        with adios2.Stream("out.bp", "r") as s:
            for _ in s.steps():
                print(s.read("gstage_step"), s.read("u").dtype, s.read("u").sum(), end=" ")
                print(s.read_attribute("units", "u"))"""
    assert script(textwrap.dedent(code)).splitlines() == ["0 float32 0.0 K", "1 float32 6.0 K"]


@ADIOS2
def test_adios2_reads_a_stream_relayed_through_sst(start, cleanup, network):
    with network.entered():
        with start().writer() as writer:
            for number in range(6):
                with writer.step() as step:
                    step.put("u", np.arange(number + 1))
                    step.put_attribute("dims", ["y", "x"])
                    step.put_attribute("cycle", number)
                    if not number:
                        step.put("mesh", np.arange(3), static=True)
        local = ("--parameter", "ControlInterface=lo", "--parameter", "DataInterface=lo")
        export = launch(cleanup, *COMMAND, "export", "s", "relay.sst", *local)
        code = """
            import adios2
            io = adios2.Adios().declare_io("io")
            io.set_engine("SST")
            io.set_parameters({"ControlInterface": "lo", "DataInterface": "lo"})
            with adios2.Stream(io, "relay", "r") as s:
                sums = []
                for _ in s.steps():
                    assert s.read_attribute("dims") == ["y", "x"]
                    sums.append(int(s.read("u").sum() + s.read("mesh").sum()))
                print(sums)"""
        assert json.loads(script(textwrap.dedent(code))) == [3, 4, 6, 9, 13, 18]
        assert export.wait(30) == 0


@ADIOS2
@pytest.mark.parametrize("engine", ["BP4", "BP5"])
def test_replay_of_what_adios2_wrote(start, reader, engine):
    start()
    code = f"""
        import adios2, numpy as np
        io = adios2.Adios().declare_io("io")
        io.set_engine("{engine}")
        with adios2.Stream(io, "theirs.bp", "w") as s:
            for n in range(2):
                s.begin_step()
                s.write("label", f"step {{n}}")
                s.write("count", n)
                s.write("bytes", np.arange(250, 256, dtype="u1"))
                for rank in range(2):
                    s.write("ghosts", np.arange(4.0) + 2 * rank, [6], [2 * rank], [4])
                    s.write("local", np.full((rank + 1, 2), n), [], [], [rank + 1, 2])
                    s.write("pixels", np.full(2, 200 + rank, "u1"), [], [], [2])
                    s.write("ragged", np.ones((1, rank + 1)), [], [], [1, rank + 1])
                    s.write("sparse", np.ones(2), [9], [rank], [2])
                s.write_attribute("units", "m", "ghosts")
                s.write_attribute(f"time{{n}}", n / 3)
                s.end_step()"""
    script(textwrap.dedent(code))
    assert succeeds("replay", "theirs.bp", "s").stderr == "replay: 2 steps written to s\n"
    steps = reader()
    assert steps.next_step().attrs == {"time0": 0}
    step = steps.next_step()
    whole = set(step) - {"ragged", "sparse"}
    assert {name: values.tolist() for name, values in step.read(whole).items()} == {
        "bytes": list(range(250, 256)),
        "count": 1,
        "ghosts": list(range(6)),
        "label": "step 1",
        "local": [[1, 1]] * 3,
        "pixels": [200, 200, 201, 201],
    }
    assert [block.shape for block in step["ragged"].blocks] == [(1, 1), (1, 2)]
    assert step["sparse"].read(fill=0).tolist() == [1, 1, 1, 0, 0, 0, 0, 0, 0]
    assert [name for name in step if step[name].local] == ["local", "pixels", "ragged"]
    assert [block.start for block in step["ghosts"].blocks] == [(0,), (2,)]
    assert step.attrs == {"time0": 0, "time1": 1 / 3}
    assert step["ghosts"].attrs == {"units": "m", "gstage_overlap": "last"}


@ADIOS2
@pytest.mark.parametrize("engine", ["BP3", "BP4", "BP5"])
def test_many_blocks_have_the_values_that_adios2_reads(start, reader, engine):
    start()
    code = f"""
        import adios2, json, numpy as np
        rng, io = np.random.default_rng(0), adios2.Adios().declare_io("io")
        io.set_engine("{engine}")
        with adios2.Stream(io, "theirs.bp", "w") as s:
            for name, size in ("apart", 1), ("tiled", 2), ("nodal", 3):
                for at in rng.permutation(list(np.ndindex(9, 9))) * 2:
                    s.write(name, rng.random((size, size)), [19, 19], at.tolist(), [size, size])
        io, found = adios2.Adios().declare_io("io"), {{}}
        io.set_parameter("Threads", "1")
        with adios2.Stream(io, "theirs.bp", "rra") as s:
            for name in s.available_variables():
                s.engine.get(s.inquire_variable(name), values := np.zeros((19, 19)))
                found[name] = values.tolist()
        print(json.dumps(found))"""
    expected = json.loads(script(textwrap.dedent(code)))
    succeeds("replay", "theirs.bp", "s")
    step = reader().next_step()
    assert {name: u.read(fill=0).tolist() for name, u in step.items()} == expected
    assert [len(u.blocks) for u in step.values()] == [81] * 3


@ADIOS2
def test_a_damaged_bp_file_is_explained(start):
    with start().writer() as writer:
        write_steps(writer, range(2), 2**20)
    succeeds("export", "s", "out.bp")
    os.truncate("out.bp/data.0", 2**20 + 5000)
    assert "out.bp: ADIOS2 says" in fails("replay", "out.bp", "again")
    os.mkdir("empty.bp")
    assert "empty.bp" in fails("replay", "empty.bp", "again")
