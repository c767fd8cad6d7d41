"""What is put is what is read, with exact ranges: from each kind of memory, by each way in."""

import os
import threading
from pathlib import Path

import gstage
import numpy as np
import pytest
from harness import MIB, SANITIZED

TYPES = "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905


@pytest.fixture(params=["auto", "lossless"])
def trip(start, reader, cleanup, way, request):
    """Puts an array as a step of its own, and returns the reader's variable."""
    daemon = start(streams={"s": {"compression": request.param}}, **way.config)
    writer = cleanup.enter_context(daemon.writer())
    steps = reader()

    def put_and_open(array, **placement):
        with writer.step() as step:
            step.put("a", way.move(array), **placement)
        return steps.next_step()["a"]

    return put_and_open


def same_bits(got, expected):
    return (got.shape, got.dtype, got.tobytes()) == (
        expected.shape,
        expected.dtype,
        expected.tobytes(),
    )


@pytest.mark.parametrize("copies", [1, 100_000], ids=["tiny", "large"])
def test_special_values(trip, copies):
    def facts(numbers):
        array = np.tile(np.array(numbers, np.float32), copies)
        array.view(np.uint32)[np.isnan(array)] = 0xFFC01234
        a = trip(array)
        assert same_bits(a[...], array)
        return a.min, a.max, a.nan_count // copies

    for place in range(4):
        assert facts(np.insert([3.0, 1, 7], place, np.nan)) == (1, 7, 1)
    assert facts([np.nan, np.nan]) == (None, None, 2)
    assert facts([np.inf] * 10) == (np.inf, np.inf, 0)
    assert facts([-2, -1, -3]) == (-3, -1, 0)


def test_integer_ranges_are_exact(trip):
    a = trip(np.array([2**64 - 1, 2**63 + 1], np.uint64))
    assert (a.min, a.max) == (2**63 + 1, 2**64 - 1)
    a = trip(np.array([-(2**63), 2**63 - 1], np.int64))
    assert (a.min, a.max) == (-(2**63), 2**63 - 1)


def test_complex_values_have_the_range_of_their_modulus(trip):
    a = trip(np.array([3 + 4j, -5e300 + 12e300j, complex(1, np.nan)]))
    assert (a.min, a.nan_count) == (5, 1)
    assert a.max == pytest.approx(13e300, rel=1e-15)


@pytest.mark.parametrize("scale", [1, 200], ids=["tiny", "large"])
def test_interior_of_a_pitched_buffer(trip, scale):
    buffer = np.full((2 * scale + 2, 3 * scale + 2), 999, np.float32)
    buffer[1:-1, 1:-1] = np.tile(np.arange(1, 7).reshape(2, 3), (scale, scale))
    a = trip(buffer[1:-1, 1:-1])
    assert (a.min, a.max) == (1, 6)
    assert same_bits(a[...], buffer[1:-1, 1:-1])


@pytest.mark.parametrize("order", "CF")
def test_an_index_means_the_same_in_any_layout(trip, order):
    array = np.array([[0, 1, 2], [10, 11, 12]], np.int32, order=order)
    assert trip(array)[1, 2] == 12


def test_one_member_of_an_array_of_structs(trip):
    particles = np.zeros(200_000, [("flag", "u1"), ("x", "<f8"), ("id", "<i4")])
    particles["x"] = np.arange(len(particles)) / 4
    particles["id"] = -1
    a = trip(particles["x"])
    assert (a.min, a.max) == (0, 49999.75)
    assert same_bits(a[...], particles["x"])


def test_bounds_and_holes(trip):
    a = trip(np.arange(4), shape=10)
    with pytest.raises(gstage.OutOfBounds, match="10"):
        a[10]
    with pytest.raises(gstage.OutOfBounds, match="4 elements from 8"):
        a[gstage.Region((8,), (4,), None, None, 0, 0)]
    with pytest.raises(gstage.Hole, match=r'"a".*index \(4\)'):
        a[2:6]
    assert a.read(np.s_[2:6], fill=-1).tolist() == [2, 3, -1, -1]
    assert a[:4].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("trip", ["lossless"], indirect=True)
def test_public_fields(trip):
    paths = sorted(Path(os.environ.get("GSTAGE_TEST_DATA", "/nonexistent")).glob("*.npy"))
    if not paths:
        pytest.skip("GSTAGE_TEST_DATA is not set")
    for path in paths:
        field = np.load(path)
        a = trip(field)
        assert (a.min, a.max, a.nan_count) == (field.min(), field.max(), 0)
        assert a.stored_bytes < a.nbytes
        assert same_bits(a[...], field)


@pytest.mark.parametrize("compression", ["lossless", "none"])
def test_an_array_larger_than_the_arena(start, reader, way, compression):
    daemon = start("128M", device="16M", streams={"s": {"compression": compression}}, **way.config)
    array = np.random.default_rng(0).integers(0, 1000, (3, 701, 2999)).astype(np.float64)
    with daemon.writer() as writer, writer.step() as step:
        step.put("a", way.move(array[:, ::-1]))
    a = reader().next_step()["a"]
    assert len(a.blocks) == 1
    assert (a.stored_bytes > a.nbytes) == (compression == "none")
    assert same_bits(a[...], array[:, ::-1])


@pytest.mark.skipif(SANITIZED, reason="too slow under a sanitizer")
def test_more_than_four_gibibytes_in_one_put(start, reader, space):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 10 * 2**30:
        pytest.skip("needs 10 GiB of memory")
    daemon = start("1G", **space.config)
    period = np.arange(1, 255, dtype=np.uint8)
    array = np.tile(period, 2**32 // 254 + 2)[: 2**32 + 17]
    array[-2:] = 0, 255
    with daemon.writer(timeout=200) as writer, writer.step() as step:
        step.put("a", space.xp.asarray(array))
    a = reader().next_step()["a"]
    assert (a.shape, a.min, a.max) == ((2**32 + 17,), 0, 255)
    array[:] = 0
    a.read(out=array)
    assert array[-2:].tolist() == [0, 255]
    piece = np.tile(period, 2**16)
    for at in range(0, len(array) - 2, len(piece)):
        got = array[at : min(at + len(piece), len(array) - 2)]
        assert np.array_equal(got, piece[: len(got)])


def test_reserved_spans_never_move(start, reader, way):
    with start(**way.config).writer() as writer, writer.step() as step:
        options = {"gpu": way.on_gpu}
        rows = [
            step.reserve("rows", (1, 100), "f8", shape=(10, 100), start=(i, 0), **options)
            for i in range(10)
        ]
        way.xp.asarray(step.reserve("large", 20 * MIB, "u1", **options))[...] = 5
        for i, row in enumerate(rows):
            way.xp.asarray(row)[...] = i
    step = reader().next_step()
    assert np.array_equal(step["rows"][...], np.repeat(np.arange(10.0)[:, None], 100, 1))
    assert (step["large"].min, step["large"].max) == (5, 5)


def test_a_span_past_the_arena_is_refused(start):
    with start("64M").writer() as writer, writer.step() as step:
        with pytest.raises(gstage.TooLarge, match=r"memory\.host"):
            step.reserve("a", 64 * MIB, "u1")
        step.reserve("a", MIB, "u1")


def test_threads_put_into_one_step(start, reader, way):
    def put_rows(first):
        for row in range(first, 64, 4):
            writer.put(
                "a", way.move(array[row : row + 1].copy()), shape=array.shape, start=(row, 0)
            )

    array = np.random.default_rng(1).random((64, 70_000))
    with start("128M", **way.config).writer() as writer, writer.step():
        threads = [threading.Thread(target=put_rows, args=(i,)) for i in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert same_bits(reader().next_step()["a"][...], array)


def test_ranks_with_nothing_to_put(start, reader, way):
    daemon = start(**way.config)
    for rank, own in enumerate([[5, 6], [], [7]]):
        with daemon.writer(rank=rank, size=3) as writer:
            for numbers in (own, []):
                with writer.step() as step:
                    step.put("a", way.move(np.array(numbers, np.int32)), joined=True)
    steps = reader()
    a = steps.next_step()["a"]
    assert (a[...].tolist(), a.min, a.max) == ([5, 6, 7], 5, 7)
    assert [(b.rank, a[b].tolist()) for b in a.blocks] == [(0, [5, 6]), (1, []), (2, [7])]
    a = steps.next_step()["a"]
    assert (a.shape, a.min, a.max, a[...].size) == ((0,), None, None, 0)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"array": np.ones(4, "f4"), "shape": 8, "start": 4}, "rank 0.*float64.*rank 1.*float32"),
        ({"array": np.ones(4), "shape": 9, "start": 4}, r"rank 0.*\(8\).*rank 1.*\(9\)"),
        ({"array": np.ones(4), "joined": True}, "rank 1 puts joined"),
    ],
)
def test_ranks_that_disagree(start, reader, second, message):
    daemon = start()
    for rank, block in enumerate([{"array": np.ones(4), "shape": 8}, second]):
        with daemon.writer(rank=rank, size=2) as writer, writer.step() as step:
            with pytest.raises(gstage.OutOfBounds, match=rf'"a", rank {rank}.*outside'):
                step.put("a", np.ones(4), shape=8, start=5)
            step.put("a", **block)
            step.put("same", 1.5)
            step.put("different", rank)
    step = reader().next_step()
    with pytest.raises(gstage.Conflict, match=f'"a".*{message}'):
        step["a"]
    with pytest.raises(gstage.Conflict, match="ranks 0 and 1"):
        step["different"]
    assert step["same"][...] == 1.5


def random_blocks(rng, start, count, pieces):
    axes = [axis for axis, n in enumerate(count) if n > 1]
    if pieces == 1 or not axes:
        return [(start, count)]
    axis = rng.choice(axes)
    cut = np.zeros_like(count)
    cut[axis] = rng.integers(1, count[axis])
    first = np.where(cut, cut, count)
    return random_blocks(rng, start, first, pieces // 2) + random_blocks(
        rng, start + cut, count - cut, pieces - pieces // 2
    )


def random_view(rng, shape, dtype):
    """An array of this shape that is padded, permuted, reversed and spread out."""
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    odds = min(0.3, 1 / max(len(shape), 1))
    steps = [int(rng.choice([-1, 2])) if rng.random() < odds else 1 for _ in shape]
    pads = [int(rng.random() < odds) for _ in shape]
    whole = np.full([shape[a] * abs(steps[a]) + pads[a] for a in order], 99, dtype)
    whole = whole.transpose(np.argsort(order))
    return whole[(*(slice(p, None) for p in pads), ...)][
        (*(slice(None, None, s) for s in steps), ...)
    ]


def random_key(rng, shape):
    def one(n):
        low, high = sorted(rng.integers(0, n + 1, 2).tolist())
        choices = [slice(None), slice(low, high), int(rng.integers(n)), slice(None, None, -1)]
        return [*choices, slice(low, None, int(rng.integers(2, 40)))][rng.integers(5)]

    return (*map(one, shape), ...)


def test_random_decompositions_agree_with_numpy(start, reader, cleanup, way):
    """Three ranks on two daemons; the shape and the type change with every step."""
    plain = {"s": {"variables": {"plain": {"compression": "none"}}}}
    daemons = [start(node=node, streams=plain, **way.config) for node in "ab"]
    writers = [cleanup.enter_context(daemons[r % 2].writer(rank=r, size=3)) for r in range(3)]
    steps = reader()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        ndim = int(rng.integers(1, 9 if seed % 4 == 0 else 4))
        longest = int(2 * (10 ** rng.uniform(2, 6)) ** (1 / ndim))
        shape = tuple(rng.integers(1, max(longest, 3), ndim).tolist())
        dtype, name = np.dtype(TYPES[seed % len(TYPES)]), "plain" if seed % 5 == 0 else "a"
        array = rng.integers(1, 90, shape).astype(dtype)
        blocks = random_blocks(rng, np.zeros(ndim, int), np.array(shape), int(rng.integers(1, 12)))
        for writer in writers:
            writer.begin_step()
        for corner, count in blocks:
            view = random_view(rng, count, dtype)
            view[...] = array[tuple(slice(s, s + n) for s, n in zip(corner, count, strict=True))]
            writers[rng.integers(3)].put(name, way.move(view), shape=shape, start=corner)
        for writer in writers:
            writer.end_step()

        a = steps.next_step()[name]
        assert (a.shape, a.dtype, len(a.blocks)) == (shape, dtype, len(blocks)), seed
        for region in (a, *a.blocks, *a.tiles()):
            part = array if region is a else array[region.slices]
            assert (region.min, region.max) == (part.real.min(), part.real.max()), seed
        for key in [..., *(random_key(rng, shape) for _ in range(4))]:
            out = way.move(random_view(rng, array[key].shape, dtype))
            a.read(key, out=out)
            assert np.array_equal(out.get() if way.on_gpu else out, array[key]), (seed, key)
