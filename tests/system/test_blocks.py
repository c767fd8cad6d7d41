"""Blocks that overlap or have ghost layers, local arrays, and strings."""

import itertools
import pickle

import gstage
import numpy as np
import pytest
from recordings import record, recording  # noqa: F401 (fixtures)


def write_ranks(daemon, *ranks):
    """Each rank is a function that fills its one step."""
    for rank, fill in enumerate(ranks):
        with daemon.writer(rank=rank, size=len(ranks)) as writer, writer.step() as step:
            fill(step)


def box_of(start, shape):
    return tuple(slice(s, s + n) for s, n in zip(start, shape, strict=True))


def random_blocks(rng, shape, dtype):
    blocks = []
    for _ in range(rng.integers(1, 9)):
        start = [int(rng.integers(n)) * int(rng.random() < 0.7) for n in shape]
        count = [int(rng.integers(1, n - s + 1)) for n, s in zip(shape, start, strict=True)]
        values = (rng.normal(size=count) * 10 ** rng.integers(1, 4)).astype(dtype)
        if dtype == "f8" and rng.random() < 0.3:
            values.flat[rng.integers(values.size)] = np.nan
        blocks.append((start, values))
    return blocks


def paint(shape, blocks, ghosts, winner):
    """The global array by the rules of docs/blocks.md, and the layers of each block."""
    whole = np.ma.masked_all(shape, blocks[0][1].dtype)
    layers = []
    for start, values in blocks:
        ends = []
        for first, count, size, (low, high) in zip(start, values.shape, shape, ghosts, strict=True):
            below = min(low, count) if first else 0
            ends.append((below, min(high, count - below) if first + count < size else 0))
        layers.append(tuple(ends))
    painted = list(zip(blocks, layers, strict=True))
    for (start, values), ends in painted if winner == "last" else reversed(painted):
        inner = tuple(
            slice(low, n - high) for (low, high), n in zip(ends, values.shape, strict=True)
        )
        corner = [s + low for s, (low, _) in zip(start, ends, strict=True)]
        whole[box_of(corner, values[inner].shape)] = values[inner]
    return whole, layers


def check_global_array(u, expected, rng):
    assert np.array_equal(u.read(fill=7), expected.filled(7), equal_nan=True)
    for _ in range(5):
        key = tuple(
            slice(*sorted(rng.integers(n + 1, size=2)), int(rng.integers(1, 4))) for n in u.shape
        )
        assert np.array_equal(u.read(key, fill=7), expected[key].filled(7), equal_nan=True)
        if np.ma.getmaskarray(expected[key]).any():
            with pytest.raises(gstage.Hole):
                u[key]
    times = np.zeros(u.shape, int)
    for piece in u.pieces:
        times[piece.slices] += 1
    assert np.array_equal(times, ~np.ma.getmaskarray(expected))
    values = expected.compressed()
    numbers = values[~np.isnan(values)]
    assert (u.nan_count, u.valid_count) == (len(values) - len(numbers), len(numbers))
    if not len(numbers):
        assert u.min is None
        return
    assert (u.min, u.max) == (numbers.min(), numbers.max())
    assert (u.mean, u.std) == pytest.approx((numbers.mean(), numbers.std()), abs=1e-9)
    assert np.array_equal(u.histogram(9)[0], np.histogram(numbers, 9)[0])
    tiles = u.tiles(5)
    found = sum(int((part >= 5).sum()) for part in u.read_many(tiles))
    assert found == (numbers >= 5).sum()


@pytest.mark.parametrize("compression", ["none", "lossless"])
def test_random_blocks_give_the_array_that_painting_them_does(start, reader, space, compression):
    rng = np.random.default_rng(19)
    daemon = start(streams={"s": {"compression": compression}}, **space.config)
    writers = [daemon.writer(rank=rank, size=2) for rank in range(2)]
    steps = reader()
    for number in range(60):
        shape = tuple(int(n) for n in rng.integers(1, 13, rng.integers(1, 4)))
        shape = (70, 90, 110) if number % 20 == 19 else shape
        blocks = random_blocks(rng, shape, rng.choice(["f8", "i4"]))
        ghosts = (rng.integers(3, size=(len(shape), 2)) * (number % 2)).tolist()
        winner = ["first", "last"][rng.integers(2)]
        half = len(blocks) // 2
        for writer, own in zip(writers, (blocks[:half], blocks[half:]), strict=True):
            writer.put_attribute("gstage_ghosts", ghosts, variable="u")
            with writer.step() as step:
                step.put_attribute("gstage_overlap", winner)
                for corner, values in own:
                    step.put("u", space.move(values), shape=shape, start=corner)
        u = steps.next_step()["u"]
        expected, layers = paint(shape, blocks, ghosts, winner)
        check_global_array(u, expected, rng)
        for block, (corner, values), ends in zip(u.blocks, blocks, layers, strict=True):
            assert (block.start, u.ghosts_of(block)) == (tuple(corner), ends)
            assert np.array_equal(u[block], values, equal_nan=True)
            assert np.array_equal(u.read(-1, block=block.block), values[-1], equal_nan=True)
            if not np.isnan(values).all():
                assert (block.max, block.mean) == pytest.approx(
                    (np.nanmax(values), np.nanmean(values))
                )
    for writer in writers:
        writer.close()


def test_boxes_that_share_faces_are_one_piece_each(start, reader, space):
    whole = np.random.default_rng(1).random((65, 65, 65))
    with start().writer() as writer, writer.step() as step:
        for corner in itertools.product(range(0, 64, 16), repeat=3):
            part = whole[box_of(corner, [17] * 3)]
            step.put("u", part, shape=whole.shape, start=corner, overlap="first")
    steps = reader()
    (u,) = steps.next_step().values()
    assert (len(u.blocks), steps.traffic.data_bytes) == (64, 0)
    assert (u.overlaps, len(u.pieces), u.min, u.max) == (True, 64, whole.min(), whole.max())
    assert steps.traffic.data_bytes < whole.nbytes / 8
    assert (u.read(out=space.xp.empty(whole.shape)) == space.xp.asarray(whole)).all()


def test_ghosts_are_cut_from_blocks_of_many_slabs(start, reader):
    whole = np.arange(12 << 20, dtype="f4").reshape(192, 256, 256)
    with start().writer() as writer, writer.step() as step:
        for first, end, ghost in ((0, 129, -1), (127, 256, 0)):
            part = whole[..., first:end].copy()
            part[..., ghost] = -1
            step.put("u", part, shape=whole.shape, start=(0, 0, first), ghosts=1)
    u = reader().next_step()["u"]
    assert np.array_equal(u[...], whole)
    assert (u.min, [block.min for block in u.blocks]) == (0, [-1, -1])


def test_an_undeclared_overlap_is_an_error_that_leaves_the_blocks(start, reader):
    write_ranks(
        start(),
        lambda step: step.put("u", np.zeros(4), shape=7),
        lambda step: step.put("u", np.ones(4), shape=7, start=3),
    )
    u = reader().next_step()["u"]
    assert [part.tolist() for part in u.read_many(u.blocks)] == [[0] * 4, [1] * 4]
    assert (u.overlaps, u.blocks[1].mean) == (True, 1)
    asked = (u.read, u.tiles, u.histogram, lambda: u.mean, lambda: u.pieces, lambda: u[:2])
    for ask in asked:
        with pytest.raises(gstage.Conflict, match=r"rank 0 and rank 1 overlap at \(3\).*gstage_o"):
            ask()


def test_a_patch_can_follow_the_whole_array_once_that_is_declared(start, reader):
    with start().writer() as writer, writer.step() as step:
        step.put("u", np.zeros(4))
        with pytest.raises(gstage.Conflict):
            step.put("u", np.ones(2), shape=4, start=1)
        step.put("u", np.ones(2), shape=4, start=1, overlap="Last")
    assert reader().next_step()["u"][...].tolist() == [0, 1, 1, 0]


def test_a_static_variable_follows_the_streams_rule_of_each_step(start, reader):
    with start().writer() as writer:
        for winner in ("first", "last"):
            with writer.step() as step:
                step.put_attribute("gstage_overlap", winner)
                for value in (1, 2) if winner == "first" else ():
                    step.put("u", np.array([value]), static=True)
    assert [step["u"][0] for step in reader()] == [1, 2]


def test_bad_declarations_name_their_cause(start, reader):
    with start().writer() as writer, writer.step() as step:
        for bad in ({"overlap": "mean"}, {"overlap": 1}, {"ghosts": -1}, {"ghosts": 0.5}):
            with pytest.raises(gstage.Invalid, match=f"gstage_{next(iter(bad))} must be"):
                step.put("u", np.zeros(4), **bad)
        with pytest.raises(gstage.Invalid, match="belongs to a variable"):
            step.put_attribute("gstage_ghosts", 1)
        step.put("u", np.zeros((4, 4)), ghosts=[1, 1, 1])
        step.put("j", np.zeros(4), joined=True, ghosts=1)
    step = reader().next_step()
    for name, cause in (("u", "2 axes, but .* 3 numbers"), ("j", "cannot be joined")):
        with pytest.raises(gstage.Conflict, match=cause):
            step[name][...]
        assert not step[name].read(block=0).any()
    with pytest.raises(gstage.OutOfBounds, match="no block 1"):
        step["u"].read(block=1)


def test_a_lattice_of_blocks_is_refused_past_the_limit(start, reader):
    size, bar = 2400, np.zeros((1, 2400), "u1")
    with start().writer() as writer, writer.step() as step:
        for index in range(0, size, 2):
            step.put("u", bar, shape=(size, size), start=(index, 0), overlap="first")
        for index in range(0, size, 2):
            step.put("u", bar.T, shape=(size, size), start=(0, index))
    u = reader().next_step()["u"]
    with pytest.raises(gstage.TooLarge, match="cut each other"):
        u.read(fill=0)
    assert u.read(block=-1).shape == (size, 1)


def test_local_blocks_have_shapes_of_their_own(start, reader, space):
    parts = [np.arange(6.0).reshape(2, 3), np.zeros((0, 9)), np.arange(4.0).reshape(1, 4) - 9]
    puts = [lambda step, part=part: step.put("a", space.move(part), local=True) for part in parts]
    write_ranks(start(**space.config), *puts)
    a = reader().next_step()["a"]
    assert (a.local, a.joined, a.shape, a.min, a.max) == (True, True, (3, 9), -9, 5)
    assert a.mean == pytest.approx(-1.5)
    assert [a[block].tolist() for block in a.blocks] == [part.tolist() for part in parts]
    assert a.read((1, slice(1, None)), block=0).tolist() == [4, 5]
    with pytest.raises(gstage.Hole, match="local blocks differ"):
        a[...]


TEXTS = ["naïve ✓", "", "a\0b", "x" * 100_000, b"caf\xe9".decode(errors="surrogateescape")]


def put_texts(rank):
    def fill(step):
        step.put("list", TEXTS[rank], joined=True)
        step.put("one", f"rank {rank}" * (rank + 1))

    return fill


def test_strings(start, reader):
    write_ranks(start(), *map(put_texts, range(len(TEXTS))))
    step = reader().next_step()
    texts, one = step["list"], step["one"]
    assert (texts.is_text, texts.shape, one.shape, one.min, one.mean) == (
        True,
        (5,),
        (),
        None,
        None,
    )
    assert (one[...], texts[0], texts[...].tolist()) == ("rank 0", TEXTS[0], TEXTS)
    assert [texts[block].tolist() for block in texts.blocks] == [[text] for text in TEXTS]
    assert step.read()["list"][::-2].tolist() == texts[::-2].tolist() == TEXTS[::-2]
    assert pickle.loads(pickle.dumps(texts))[3] == TEXTS[3]


def test_strings_that_are_put_wrongly(start, reader):
    def first(step):
        step.put("s", "text")
        with pytest.raises(gstage.Conflict, match="already in this step"):
            step.put("s", "more")
        with pytest.raises(gstage.Invalid, match="no shape or start"):
            step.put("t", "text", shape=9)

    write_ranks(start(), first, lambda step: step.put("s", np.zeros(4, "u1")))
    with pytest.raises(gstage.Conflict, match="rank 0 puts a string"):
        reader().next_step()["s"]


def test_all_of_them_come_from_a_recording_and_a_pickle(record, recording, reader):  # noqa: F811
    with record().writer() as writer:
        with writer.step() as step:
            step.put("u", np.array([1, 2, -9]), shape=4, ghosts=1)
            step.put("u", np.array([-9, 3, 4]), shape=4, start=1)
            step.put("a", np.ones((1, 2)), local=True)
            step.put("a", np.ones((1, 3)), local=True)
            step.put("s", "text")
        writer.flush_to_disk()
    live = reader().next_step()
    with gstage.Reader("s", recording=recording) as steps:
        for step in (steps.next_step(), pickle.loads(pickle.dumps(live))):
            assert (step["u"][...].tolist(), step["u"].min) == ([1, 2, 3, 4], 1)
            assert (step["a"].read(block=1).shape, step["s"][...]) == ((1, 3), "text")


def test_a_winner_settles_scalars_that_differ(start, reader):
    def put_scalars(rank):
        return lambda step: [step.put(rule, rank + 5, overlap=rule) for rule in ("first", "last")]

    write_ranks(start(), *map(put_scalars, range(3)))
    found = [(v[...], v.min, v.max, v.mean, v.read(block=1)) for v in reader().next_step().values()]
    assert found == [(5, 5, 5, 5, 6), (7, 7, 7, 7, 6)]


def test_a_shape_may_grow_from_put_to_put_but_not_shrink(start, reader):
    start()
    with gstage.Writer("s") as writer, writer.step() as step:
        for name, shapes in [("grows", (3, 4)), ("shrinks", (5, 4))]:
            for first, shape in zip((0, 2), shapes, strict=True):
                step.put(name, np.arange(first, first + 2), shape=shape, start=first)
    step = reader().next_step()
    assert step["grows"][...].tolist() == [0, 1, 2, 3]
    with pytest.raises(gstage.Conflict, match=r"\(5\), but rank 0 puts int64 \(4\)"):
        step["shrinks"]
