"""Variables that are pickled, and Dask arrays."""

# ruff: noqa: F811

import copy
import itertools
import multiprocessing
import pickle
import re
import signal

import gstage
import numpy as np
import pytest
from commands import needs, step_of  # noqa: F401
from harness import MIB, values, write_steps
from recordings import SAMPLE, record, recording, sample_field  # noqa: F401

DASK = needs("dask", "distributed")


def again(value):
    return pickle.loads(pickle.dumps(value))


def forbid_mapping(daemon):
    """Its readers then fetch through ZeroMQ, where the daemon counts the bytes."""
    path = daemon.directory / f"{daemon.node}.contact"
    path.write_text(re.sub(r"(?m)^store = .*\n", "", path.read_text()))
    return daemon


def sent(daemons):
    return np.array([daemon.status()["out_bytes"] for daemon in daemons])


def write_blocks(daemons, field, boxes):
    """Box n is that of rank n, and the ranks take turns among the daemons."""
    for rank, box in enumerate(boxes):
        daemon, corner = daemons[rank % len(daemons)], [part.start for part in box]
        with daemon.writer(rank=rank, size=len(boxes)) as writer, writer.step() as step:
            step.put("u", field[box], shape=field.shape, start=corner)


def test_a_pickled_variable_is_the_same_and_has_no_data(step_of, actor, directory):
    arrays = {"u": np.random.default_rng(0).random((300, 1000)), "s": np.array(["a", "é"])}
    arrays |= {"m": np.ma.array([1, 2, 3], mask=[0, 1, 0]), "c": np.array(2j), "e": np.ones((0, 2))}
    step = step_of(
        arrays, {("u", "units"): "K", (None, "spacing"): 2, (None, "big"): np.ones(10**5)}
    )
    for name in arrays:
        one, other = step[name], copy.deepcopy(again(step[name]))
        assert (repr(one), one.attrs, one.blocks) == (repr(other), other.attrs, other.blocks)
        assert (one.tiles(), one.missing) == (other.tiles(), other.missing)
        assert np.array_equal(one[...], other[...])
    one, other = step["u"], again(step["u"])
    assert (one.mean, one.std) == (other.mean, other.std)
    assert np.array_equal(one.histogram(7)[0], other.histogram(7)[0])
    pickled = pickle.dumps(step["u"])
    secret = next(directory.glob("*.contact")).read_text().split("secret = ")[1][:20]
    assert len(pickled) < 3000 and secret.encode() not in pickled
    code = f"import pickle; say(pickle.loads({pickled!r})[7, 9])"
    assert actor(code, environment={"GSTAGE_DIR": "/nowhere"}).finish() == [str(arrays["u"][7, 9])]


def test_a_step_is_pickled_too(step_of):
    step = step_of({"u": np.arange(3), "v": 2.5}, {(None, "title"): "x" * 5000})
    other = again(step)
    assert (other.number, other.attrs, list(other)) == (0, step.attrs, ["u", "v"])
    assert other.read()["u"].tolist() == [0, 1, 2] and "w" not in other
    with pytest.raises(gstage.BadState, match="by its reader"):
        other.finish()


def test_joined_and_static_blocks_of_several_daemons(start, reader):
    for rank, daemon in enumerate([start(node="a"), start(node="b")]):
        with daemon.writer(rank=rank, size=2) as writer:
            for number in range(2):
                with writer.step() as step:
                    if not number or rank:
                        step.put("x", np.arange(rank + 2) + number, joined=True, static=not number)
    steps = reader()
    for expected in ([0, 1, 0, 1, 2], [0, 1, 1, 2, 3]):
        assert again(steps.next_step()["x"])[...].tolist() == expected


def test_a_process_on_a_third_host_needs_only_the_daemon_of_its_block(
    start, network, reader, actor
):
    hosts = [network.add_host() for _ in range(3)]
    daemons = [
        start(node=node, prefix=prefix, listen={"interface": interface})
        for node, (prefix, interface) in zip("ab", hosts, strict=False)
    ]
    field = values(0, 2 * MIB)
    write_blocks(daemons, field, [np.s_[0:1000,], np.s_[1000 : len(field),]])
    with network.entered(), gstage.Reader("s") as steps:
        pickled = pickle.dumps(steps.next_step()["u"])
        daemons[0].process.send_signal(signal.SIGSTOP)
        far = actor(
            f"import pickle; say(pickle.loads({pickled!r})[1000:].sum())", prefix=hosts[2][0]
        )
        assert far.finish() == [str(field[1000:].sum())]
        daemons[0].process.send_signal(signal.SIGCONT)


def test_a_workers_variable_is_pickled_too(start):
    with start().writer("member") as writer:
        write_steps(writer, range(2))
    with gstage.Worker("mem*", expect=1, timeout=30) as worker:
        got = {step.number: again(step["u"])[...] for step in worker}
    assert all(np.array_equal(got[number], values(number)) for number in range(2))


@needs()
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_reads_one(step_of):
    u = again(step_of({"u": np.arange(5)})["u"])
    assert u[...].sum() == 10  # The parent now has a reader of references.
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(np.sum, [u]) == 10


@pytest.mark.parametrize("is_mapped", [True, False])
def test_a_step_that_was_left_is_right_or_gone_and_holds_nobody_up(start, reader, is_mapped):
    daemon = start(host="64M")
    daemon = daemon if is_mapped else forbid_mapping(daemon)
    steps, kept = reader(), []
    with daemon.writer() as writer:
        for number in range(30):
            write_steps(writer, [number], 4 * MIB)
            u = steps.next_step()["u"]
            kept.append(again(u))
            assert np.array_equal(kept[-1][...], values(number, 4 * MIB))
        assert len(daemon.stream()["readers"]) == 1
    assert list(steps) == []
    with pytest.raises(gstage.BadState, match="left step 29"):
        pickle.dumps(u)
    gone = 0
    for number, each in enumerate(kept):
        try:
            assert np.array_equal(each[...], values(number, 4 * MIB))
        except gstage.StepGone as error:
            assert "before the reader moves on" in str(error)
            gone += 1
    assert 10 < gone < 30


def test_another_daemons_step_is_never_taken_for_it(start, reader):
    daemon, kept = start(), []
    for number in range(2):
        with daemon.writer(run=7) as writer, gstage.Reader("s") as steps:
            write_steps(writer, [number])
            kept.append(again(steps.next_step()["u"]))
        if not number:
            daemon.kill()
            daemon.start()
    assert np.array_equal(kept[1][...], values(1))
    with pytest.raises(gstage.DaemonLost, match="has stopped"):
        kept[0][...]


def test_a_damaged_reference_is_an_error(step_of):
    from gstage._references import Address

    u = again(step_of({"u": np.arange(1000)})["u"])
    whole = u._step.address.reference
    for size in range(0, len(whole), 7):
        u._step.address = Address(0, whole[:size])
        with pytest.raises(gstage.Error):
            u[...]


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    options = {"dashboard_address": None, "host": "127.0.0.1", "worker_dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=2, set_as_default=False, **options) as started:
        yield started


QUARTERS = [np.s_[y : y + 1024, x : x + 1024] for y in (0, 1024) for x in (0, 1024)]
STAGGERED = [
    np.s_[0:700, 0:1500],
    np.s_[0:700, 1500:2048],
    np.s_[700:2048, 0:300],
    np.s_[700:2048, 300:2048],
]


@DASK
@pytest.mark.parametrize("limit", ["128MiB", "1.5MiB"])
@pytest.mark.parametrize("boxes", [QUARTERS, STAGGERED], ids=["grid", "staggered"])
def test_each_byte_is_fetched_once_from_four_daemons(start, reader, client, boxes, limit):
    import dask

    daemons = [forbid_mapping(start(node=f"n{number}", threads=1)) for number in range(4)]
    field = values(0, 16 * MIB).reshape(2048, 2048)
    write_blocks(daemons, field, boxes)
    u = reader().next_step()["u"]
    with dask.config.set({"array.chunk-size": limit}):
        lazy = u.to_dask()
    if boxes is QUARTERS:
        assert (lazy.chunks == ((1024, 1024),) * 2) == (limit == "128MiB")
    before = sent(daemons)
    assert client.gather(client.compute([lazy.sum(), lazy.max()])) == [field.sum(), field.max()]
    fetched = sent(daemons) - before
    assert fetched / [field[box].nbytes for box in boxes] == pytest.approx([1] * 4, abs=0.002)
    before = sent(daemons)
    assert client.compute(lazy[:10, -10:].sum()).result() == field[:10, -10:].sum()
    assert (sent(daemons) - before > 2000).tolist() in ([False, True, False, False], [False] * 4)
    assert np.array_equal(client.submit(np.sum, u, 0).result(), field.sum(0))
    assert all(len(daemon.stream()["readers"]) == 1 for daemon in daemons)


@DASK
def test_a_recording_is_computed_after_its_reader_has_closed(client, monkeypatch):
    import dask.array

    monkeypatch.chdir(SAMPLE.parent)
    with gstage.Reader("flow", recording=SAMPLE.name) as steps:
        lazy = dask.array.stack([step["u"].to_dask() for step in steps])
    assert np.array_equal(client.compute(lazy).result(), [sample_field(n) for n in range(3)])


@DASK
def test_names_tell_steps_apart_and_any_type_or_shape_works(step_of):
    first, second = (step_of({"u": np.full(3, n)})["u"].to_dask() for n in (1, 2))
    assert (first - second).sum().compute() == -3
    arrays = {
        "s": np.array(2.5),
        "e": np.ones((0, 3)),
        "t": np.array(["ab", "c"]),
        "b": np.eye(2) > 0,
    }
    arrays |= {"d": np.arange(2).astype("M8[D]"), "r": np.ones(2, "i4,f8"), "w": np.array("word")}
    step = step_of(arrays)
    for name, array in arrays.items():
        lazy = step[name].to_dask()
        assert lazy.name == step[name].to_dask().name
        assert lazy.dtype == array.dtype and np.array_equal(lazy.compute(), array)


@DASK
def test_random_blocks_with_holes(start, reader):
    rng = np.random.default_rng(5)

    def cut(box, depth):
        axis = rng.integers(3)
        low, high = box[axis].start, box[axis].stop
        if not depth or high - low < 2:
            return [box]
        edges = itertools.pairwise([low, int(rng.integers(low + 1, high)), high])
        return [
            b for e in edges for b in cut((*box[:axis], slice(*e), *box[axis + 1 :]), depth - 1)
        ]

    with start().writer() as writer:
        steps = reader()
        for number in range(12):
            field, expected = rng.integers(0, 99, (20, 30, 40)), np.full((20, 30, 40), -1)
            boxes = cut(np.s_[0:20, 0:30, 0:40], 1 + number // 2)[number % 2 :]
            with writer.step() as step:
                for box in boxes:
                    step.put("u", field[box], shape=field.shape, start=[p.start for p in box])
                    expected[box] = field[box]
            u = steps.next_step()["u"]
            assert u.to_dask().npartitions <= 4 * len(boxes) + 16
            assert np.array_equal(u.to_dask(fill=-1).compute(), expected)
            if number % 2:
                with pytest.raises(gstage.Hole):
                    u.to_dask().compute()
