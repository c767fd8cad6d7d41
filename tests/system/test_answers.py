"""Means, standard deviations and histograms, against NumPy's of the same values."""

# ruff: noqa: F811

import json
import pickle
import signal
import struct

import gstage
import numpy as np
import pytest
from commands import needs, step_of, succeeds  # noqa: F401
from disks import disk, start_on_disk  # noqa: F401
from harness import MIB, run
from recordings import SAMPLE, record, recording, sample_field  # noqa: F401
from test_fortran import build, program, succeed  # noqa: F401

TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
COMPRESSIONS = {"none": "none", "lossless": "lossless", "bounded": {"error_bound": 0.05}}
STREAMS = {name: {"compression": each} for name, each in COMPRESSIONS.items()}


def counted(values, missing=()):
    """The values that statistics are of, in a flat array."""
    values = np.ravel(values)
    values = values[~np.isnan(values) & ~np.isin(values.real, missing)]
    return np.abs(values.astype("c16")) if values.dtype.kind == "c" else values


def check_statistics(subject, values, missing=()):
    numbers = counted(values, missing).astype("f8")
    assert subject.valid_count == numbers.size
    if not numbers.size:
        assert (subject.mean, subject.std) == (None, None)
        return
    distances = numbers - numbers[0]
    spread, last_place = distances.std(), 4 * np.spacing(np.abs(numbers).max())
    assert abs(subject.mean - (numbers[0] + distances.mean())) <= 1e-9 * spread + last_place
    assert abs(subject.std - spread) <= 1e-8 * spread + last_place


def check_everywhere(variable, values, missing=()):
    check_statistics(variable, values, missing)
    for region in variable.blocks + variable.tiles():
        check_statistics(region, values[region.slices], missing)


def check_histogram(variable, values, *arguments):
    """`values` are those that count. Where NumPy refuses, so must we."""
    try:
        expected = np.histogram(values, *arguments)
    except ValueError:
        with pytest.raises(gstage.Invalid):
            variable.histogram(*arguments)
        return
    for found, wanted in zip(variable.histogram(*arguments), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def field(rng, dtype, shape):
    """Smooth or noisy, with plateaus that fill whole tiles."""
    size = int(np.prod(shape))
    wave = np.sin(np.linspace(0, rng.uniform(0, 9), size)).clip(-0.7, rng.uniform(0.5, 1))
    values = 60 + 50 * wave + rng.choice([0, 3]) * rng.uniform(-1, 1, size)
    if np.dtype(dtype).kind == "c":
        values = values * np.exp(1j * wave)
    return values.astype(dtype).reshape(shape)


def fetched(steps):
    return steps.traffic.data_bytes


@pytest.mark.parametrize("stream", STREAMS)
def test_statistics_come_with_the_index_on_every_path(start, reader, way, stream):
    rng = np.random.default_rng(1)
    arrays = {
        dtype: field(rng, dtype, (37, 8192))[:, : rng.choice([8192, 8187])] for dtype in TYPES
    }
    arrays["f4"][::5, 3::7] = arrays["f8"][:20] = arrays["c8"][5, 5] = np.nan
    arrays["far"] = 1e7 + rng.standard_normal((3, 400_000))
    arrays["far32"] = (1e7 + rng.standard_normal(700_001)).astype("f4")
    arrays["filled"] = np.where(rng.random(500_000) < 0.3, -999, field(rng, "f4", 500_000))
    arrays["small"], arrays["scalar"] = field(rng, "f4", 9), np.array(2.5)
    daemon = start(streams=STREAMS, environment=way.environment, **way.config)
    with daemon.writer(stream) as writer, writer.step() as step:
        step.put_attribute("_FillValue", -999.0, variable="filled")
        for name, values in arrays.items():
            step.put(name, way.move(values))
    steps = reader(stream)
    step = steps.next_step()
    for name, values in arrays.items():
        check_everywhere(step[name], values, [-999])
    assert fetched(steps) == 0
    check_histogram(step["far32"], step["far32"][...], 4)


@pytest.mark.parametrize("seed", range(4))
def test_random_variables(start, reader, cleanup, seed):
    """Two daemons have a block each. Missing values are declared in time, late or by one rank."""
    rng = np.random.default_rng(seed)
    daemons = [start(node=f"n{rank}", streams=STREAMS) for rank in range(2)]
    for stream in STREAMS:
        writers = [
            cleanup.enter_context(each.writer(stream, rank=rank, size=2))
            for rank, each in enumerate(daemons)
        ]
        steps = reader(stream)
        for dtype in rng.permutation(TYPES)[:7]:
            shape = [(3,), (900,), (200_000,), (300, 700), (40, 50, 110)][rng.integers(5)]
            values = field(rng, dtype, shape)
            missing = rng.choice([0, 55, 127], rng.integers(3), replace=False).tolist()
            for value in missing + [np.nan] * (values.dtype.kind in "fc" and rng.random() < 0.5):
                values[rng.random(shape) < rng.choice([0.001, 0.4])] = value
            is_careless = stream != "bounded" and rng.random() < 0.5
            blocks = np.split(values, [rng.integers(shape[0] + 1)])
            for rank, (writer, block) in enumerate(zip(writers, blocks, strict=True)):
                with writer.step() as step:
                    if missing and not (is_careless and rank):
                        step.put_attribute("missing_value", missing, variable=dtype)
                    step.put(dtype, block, joined=True)
            u = steps.next_step()[dtype]
            check_everywhere(u, values, missing)
            check_random_histograms(rng, u, counted(u[...], missing))


def check_random_histograms(rng, u, values):
    low, high = sorted(rng.uniform(0, 120, 2).tolist())
    edges = np.sort(rng.uniform(0, 120, rng.integers(2, 40)).round(rng.integers(3)))
    check_histogram(u, values, edges)
    check_histogram(u, values, int(rng.integers(1, 20)), (low, high))
    check_histogram(u, values, 12, (0, 120))
    if u.dtype.kind != "c":
        check_histogram(u, values, int(rng.choice([1, 3, 64])))
        return
    counts, edges = u.histogram(64)  # NumPy's own moduli differ in the last place
    assert counts.sum() == values.size
    np.testing.assert_allclose(edges, np.histogram_bin_edges(values, 64), rtol=1e-14)


@pytest.mark.parametrize("stream", STREAMS)
def test_only_the_bins_travel(start, reader, stream):
    values = np.random.default_rng(2).standard_normal((64, 256, 256), "f4")
    with start(streams=STREAMS).writer(stream) as writer, writer.step() as step:
        step.put("u", values)
    steps = reader(stream)
    u = steps.next_step()["u"]
    assert u.histogram([-99, 99, 100])[0].tolist() == [values.size, 0]
    assert fetched(steps) == 0
    counts, _ = u.histogram(64)
    assert counts.sum() == values.size and 0 < fetched(steps) < 1000
    read = u[...]
    for bins in (64, 4096, 4097, 10_000, [-np.inf, -1, -1, 0, 1e-3, np.inf, np.inf]):
        check_histogram(u, read, bins)


def test_many_tiles_and_the_most_bins(start, reader):
    values = np.random.default_rng(3).integers(0, 2**16, (700, 500), "u2")
    with start().writer() as writer, writer.step() as step:
        for row in values:
            step.put("u", row, joined=True)
    u = reader().next_step()["u"]
    check_statistics(u, values)
    check_histogram(u, values, np.arange(2**16 + 1))
    check_histogram(u, values, np.repeat([5, 900, 901, 70_000], 4096))


def test_infinities_and_extreme_numbers(step_of):
    ones = np.ones(400_000, "f4")
    step = step_of(
        {
            "up": np.append(ones, np.float32([np.inf, np.nan])),
            "both": np.concatenate([[-np.inf], ones, [np.inf]]),
            "half": np.float16([1, -np.inf]),
            "scalar": np.array(np.inf),
            "large": np.float32([3e38, -3e38] * 50),
            "u8": np.array([2**64 - 1, 2**64 - 2**13], "u8"),
            "nothing": np.zeros((0, 3)),
            "nan": np.full(5, np.nan, "f4"),
            "constant": np.full(400_000, 0.1),
        }
    )
    found = {name: (u.mean, u.std) for name, u in step.items()}
    expected = {
        "up": (np.inf, np.nan),
        "both": (np.nan, np.nan),
        "half": (-np.inf, np.nan),
        "scalar": (np.inf, np.nan),
        "large": (0, float(np.float32(3e38))),
        "u8": (2.0**64 - 2**12, 2**12),
        "nothing": (None, None),
        "nan": (None, None),
        "constant": (0.1, 0),
    }
    assert found.pop("large") == pytest.approx(expected.pop("large"), abs=1e26)
    np.testing.assert_equal(found, expected)
    for u in step.values():
        for arguments in [(5,), (4, (0, 2)), ([-np.inf, 1, np.inf],)][u.name == "large" :]:
            check_histogram(u, counted(u[...]), *arguments)


def test_other_types_masks_and_holes(step_of):
    dates = np.array(["2000-01-01", "NaT", "2000-01-05"], "M8[D]")
    masked = np.ma.masked_greater(np.arange(10), 4)
    step = step_of({"d": dates, "b": np.arange(4) < 1, "s": np.array([b"ab"]), "m": masked})
    assert (step["d"].mean, step["d"].std) == (np.datetime64("2000-01-03"), np.timedelta64(2, "D"))
    assert (step["b"].mean, step["b"].histogram(2)[0].tolist()) == (0.25, [3, 1])
    assert (step["s"].mean, step["s"].blocks[0].std, step["m"].mean) == (None, None, 2)
    check_histogram(step["m"], masked.compressed(), 5)
    with pytest.raises(gstage.Invalid, match="no histogram"):
        step["s"].histogram()
    u = step_of({"u": np.arange(4.0)}, shape=(10,), start=(3,))["u"]
    assert (u.mean, u.valid_count, u.histogram(2)[0].tolist(), np.size(u)) == (1.5, 4, [2, 2], 10)


def test_mistakes(step_of):
    step = step_of({"u": np.arange(5.0), "i": np.arange(5)})
    u, block = step["u"], step["u"].blocks[0]
    for arguments in [
        (0,),
        (-1,),
        ("auto",),
        (2.5,),
        ([1],),
        ([2, 1],),
        ([0, np.nan],),
        ([0, 1j],),
    ]:
        with pytest.raises(gstage.Invalid):
            u.histogram(*arguments)
    for limits in [(1, 0), (0, np.inf), (np.nan, 1), 3]:
        with pytest.raises(gstage.Invalid):
            u.histogram(4, limits)
    for bins in (10**12, np.arange(70_000)):
        with pytest.raises(gstage.TooLarge, match="65536 bins"):
            u.histogram(bins)
    with pytest.raises(gstage.Invalid, match="as floats"):
        step["i"].histogram([0, 2**60])
    assert block.mean == pickle.loads(pickle.dumps(block)).mean == np.mean(u) == 2
    step_of({})
    with pytest.raises(gstage.BadState, match="left step 0"):
        u.histogram()


def test_a_daemon_that_stops_or_dies(start, reader):
    daemon, values = start(), np.arange(MIB, dtype="f4")
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", np.random.default_rng(4).permutation(values))
    u = reader(timeout=1).next_step()["u"]
    daemon.process.send_signal(signal.SIGSTOP)
    with pytest.raises(gstage.Timeout, match="histogram"):
        u.histogram(7)
    daemon.process.send_signal(signal.SIGCONT)
    check_histogram(u, values, 9)
    daemon.kill()
    with pytest.raises((gstage.DaemonLost, gstage.Timeout)):
        u.histogram(7)


def test_a_pickled_variable_and_a_step_that_is_gone(start, reader):
    values = np.random.default_rng(7).random(MIB, "f4")
    with start("32M").writer() as writer:
        with writer.step() as step:
            step.put("u", values)
        steps = reader()
        u = pickle.loads(pickle.dumps(steps.next_step()["u"]))
        check_everywhere(u, values)
        check_histogram(u, values, 64)
        for _ in range(12):
            with writer.step() as step:
                step.put("u", values)
            steps.next_step()
    with pytest.raises(gstage.StepGone):
        u.histogram(64)


def test_a_daemon_checks_requests_for_bins(start, cleanup):
    zmq, msgpack = pytest.importorskip("zmq"), pytest.importorskip("msgpack")
    contact = start().contact
    socket = cleanup.enter_context(cleanup.enter_context(zmq.Context()).socket(zmq.DEALER))
    socket.plain_username, socket.plain_password = b"reader", contact["secret"].encode()
    socket.rcvtimeo, socket.linger = 20_000, 0
    socket.connect(contact["local"].split(",")[0])

    def ask(kind=11, edges=(0, 1), tiles=((99, 0, 0, 8),)):
        fields = [12, kind, b"", struct.pack(f"<{len(edges)}d", *edges), struct.pack("<d", 2)]
        fields += [len(tiles), *(field for tile in tiles for field in tile)]
        socket.send(b"".join(map(msgpack.packb, fields)))
        unpacker = msgpack.Unpacker()
        unpacker.feed(socket.recv())
        return list(unpacker)[:2]

    bins, reject, gone, corrupt = 25, 19, 13, 14
    for wrong in (
        *({"kind": kind} for kind in (0, 15)),
        *({"edges": edges} for edges in ((1, 0), (0, np.nan), range(4097))),
        *({"tiles": tiles} for tiles in ((), [(99, 0, 0, 2**20)], [(99, 0, 0, 8)] * 257)),
    ):
        assert ask(**wrong) == [reject, corrupt]
    assert ask() == ask(tiles=[(99, 0, 0, 8)] * 256) == [bins, gone]


def test_steps_on_the_disk(start_on_disk, reader):
    daemon, steps = start_on_disk(), reader()
    arrays = [np.random.default_rng(n).random(MIB, "f4") for n in range(10)]
    with pytest.raises(gstage.Timeout):
        steps.next_step(timeout=0.05)
    with daemon.writer() as writer:
        for values in arrays:
            with writer.step() as step:
                step.put("u", values)
    for values, step in zip(arrays, steps, strict=True):
        check_statistics(step["u"], values)
        check_histogram(step["u"], values, 64)
    assert fetched(steps) < 10_000


def test_a_recording_gives_the_same_answers(record, recording, reader):
    values = np.random.default_rng(5).standard_normal((3000, 1000), "f4")
    daemon = record(streams={"s": STREAMS["bounded"] | {"record": True}})
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", values)
    live = reader().next_step()["u"]
    answers = live.mean, live.std, live.histogram(64)
    daemon.stop()
    steps = reader(recording=recording)
    u = steps.next_step()["u"]
    assert (u.mean, u.std, fetched(steps)) == (*answers[:2], 0)
    np.testing.assert_equal(u.histogram(64), answers[2])
    check_histogram(u, u[...], 64)


def test_a_recording_without_moments_has_them_taken_from_its_data(reader):
    step = reader("flow", recording=SAMPLE).next_step()
    check_everywhere(step["u"], sample_field(0))
    check_everywhere(step["wave"], step["wave"][...])
    check_histogram(step["u"], sample_field(0), [-1, 100])


def test_watch_shows_means(start):
    with start().writer() as writer, writer.step() as step:
        step.put("u", np.float32([1, 2, np.nan, 6.5, 0.5]))
        step.put("v", np.float32([np.nan]))
    head, first, _ = (line.split() for line in run("gstage", "watch", "s").stdout.splitlines())
    assert first[head.index("mean")] == "2.5"
    u, v = json.loads(run("gstage", "watch", "s", "--json").stdout)["variables"]
    assert (u["mean"], u["std"]) == pytest.approx((2.5, 5.625**0.5))
    assert (v["mean"], v["std"]) == (None, None)


@needs("matplotlib")
def test_view_finds_bins_for_odd_values(start, tmp_path):
    arrays = [
        *(np.array([2**63 - 1, 2**63 - 2]), np.array([-(2**63), 2**63 - 1]), np.arange(4) < 1),
        *(np.arange(3).astype("M8[ns]"), np.array([0, 5e-324]), np.array([-np.inf, np.inf])),
    ]
    with start().writer() as writer:
        for array in arrays:
            with writer.step() as step:
                step.put("u", array)
    done = succeeds("view", "s", "--all", "--png", tmp_path / "frames")
    assert (len(done.stdout.split()), done.stderr) == (len(arrays), "")


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_fortran_and_the_edges_of_the_c_library(start, build, dtype):
    values = field(np.random.default_rng(6), dtype, (600, 500)) * 7
    with start().writer() as writer, writer.step() as step:
        step.put("u", values)
    body = """
    type(gstage_statistics) :: s
    real(real64) :: edges(78), spaced(2, 78)
    integer(int64) :: counts(77)
    call gstage_open(r, "s", e)
    call gstage_next_step(r, e)
    call gstage_find_statistics(r, "u", s, e)
    print *, s
    call gstage_find_statistics(r, "u", s, e, start=[3, 11], count=[400, 580])
    print *, s
    call gstage_find_edges(r, "u", edges, e)
    call gstage_histogram(r, "u", edges, counts, e)
    print *, edges, counts
    call gstage_find_edges(r, "u", spaced(1, :), e, range=[100.1d0, 600.7d0])
    call gstage_histogram(r, "u", spaced(1, :), counts, e)
    print *, spaced(1, :), counts
    call gstage_histogram(r, "u", edges(2:), counts, e)
    call expect(GSTAGE_INVALID)
    call gstage_find_edges(r, "u", edges, e, range=[1d0, 0d0])
    call expect(GSTAGE_INVALID)
    call gstage_find_statistics(r, "u", s, e, count=[501, 1])
    call expect(GSTAGE_OUT_OF_BOUNDS)
    call gstage_close(r, e)
    """
    lines = succeed(build(program(body))).stdout.splitlines()
    whole, box, *histograms = (np.array(line.split(), "f8") for line in lines[:4])
    for found, part in ((whole, values), (box, values[10:590, 2:402])):
        assert found == pytest.approx([part.size, part.mean(dtype="f8"), part.std(dtype="f8")])
    for found, limits in zip(histograms, (None, (100.1, 600.7)), strict=True):
        assert found.tolist() == np.concatenate(np.histogram(values, 77, limits)[::-1]).tolist()
    assert lines[4] == "77 counts need 78 edges, not 77"
