"""The plugin in a parallel pvbatch and pvserver."""

# ruff: noqa: F811 (fixtures of other files)

import numpy as np
import pytest
from commands import needs
from harness import wait_until
from paraviews import own_network, paraview  # noqa: F401 (fixtures)
from recordings import kept, record, recording  # noqa: F401 (fixtures)
from sample_meshes import write_ranks

pytestmark = [needs(), pytest.mark.usefixtures("own_network")]
RANKS = 3
NOISE = np.random.default_rng(0).random((97, 64, 64))
POINTS = np.random.default_rng(1).random((3000, 3))


def write_step(writer, number):
    with writer.step() as step:
        for first in range(0, len(NOISE), 4):  # Of a recording, a rank reads whole tiles.
            block = NOISE[first : first + 4] + number
            step.put("u", block, shape=NOISE.shape, start=(first, 0, 0))
        step.put("position", POINTS, joined=True)
        step.put("stamp", np.full(len(POINTS), number), joined=True)
    writer.flush()


def trapezoid(values):
    while values.ndim:
        values = (values[1:] + values[:-1]).sum(axis=0) / 2
    return values


def check_step(ask, number, time=None):
    """A rank that showed another step would spoil the ranges and the integral."""
    grid, particles = ask(f"result = summary(s, 0, {time}), summary(s, 1, {time})")
    ghost_layers = 2 * (RANKS - 1)  # ParaView asks for one at each side of a cut.
    assert (grid["cells"], grid["datasets"]) == ((96 + ghost_layers) * 63 * 63, RANKS)
    assert grid["integrals"]["Volume"] == pytest.approx(96 * 63 * 63)
    assert grid["bounds"] == [0, 63, 0, 63, 0, 96]
    assert grid["point_data"]["u"] == [NOISE.min() + number, NOISE.max() + number]
    assert grid["integrals"]["u"] == pytest.approx(trapezoid(NOISE + number), rel=1e-9)
    assert (particles["points"], particles["point_data"]["stamp"]) == (len(POINTS), [number] * 2)
    least, most = grid["fields"]["gstage_fetched_bytes"]
    share = (NOISE.nbytes + POINTS.nbytes) / RANKS
    assert 0.7 * share < least <= most < 1.4 * share


@pytest.mark.parametrize("server", [False, True], ids=["pvbatch", "pvserver"])
def test_all_ranks_follow_the_stream_and_fetch_their_shares(start, cleanup, paraview, server):
    ask = paraview(ranks=RANKS, server=server)
    assert ask("s = gstageStream(Stream='s'); result = summary(s)")["cells"] == 0
    assert "gstage: " in "".join(ask.waits)
    writer = cleanup.enter_context(start().writer())
    for number in range(2):
        write_step(writer, number)
        wait_until(lambda: ask("result = needs_update(s)"), 60)
        check_step(ask, number)
    write_step(writer, 2)
    ask("s.ParticleStride = 2; s.UpdatePipeline(); s.ParticleStride = 1")
    check_step(ask, 1)
    ask("s.Follow = 0")
    wait_until(
        lambda: ask("s.Refresh(); result = summary(s)")["fields"]["gstage_step"] == [2, 2], 60
    )
    check_step(ask, 2)
    assert not ask.said


def test_all_ranks_go_to_the_recorded_step(record, recording, paraview):
    ask = paraview(ranks=RANKS)
    with record().writer() as writer:
        for number in range(3):
            write_step(writer, number)
    wait_until(lambda: kept(recording) == [[[0, 3]]], 60)
    ask(f"s = gstageStream(Stream='s', Recording={str(recording)!r})")
    for number in (1, 0, 2):
        check_step(ask, number, time=number)
    assert not ask.said


def test_any_part_of_a_grid_is_shared_out(start, paraview):
    """Some of the parts have fewer cells than there are ranks."""
    ask, field = paraview(ranks=RANKS), NOISE[:11, :9, :14]
    with start().writer() as writer, writer.step() as step:
        step.put("u", field)
    ask(
        "s = gstageStream(Stream='s'); refresh_until_shown(s); squares = Calculator(Function='u*u')"
    )
    random = np.random.default_rng(0)
    for _ in range(12):
        ends = np.sort(random.integers(0, [[14], [9], [11]], (3, 2)))
        strides = random.integers(1, 4, 3)
        ask(f"s.Extent = {ends.ravel().tolist()}; s.Stride = {strides.tolist()}")
        axes = [np.arange(a, b + 1, n) for (a, b), n in zip(ends, strides, strict=True)]
        part = field[np.ix_(*axes[::-1])]
        found = ask("result = summary(squares)")
        assert found["bounds"] == [end for axis in axes for end in axis[[0, -1]]]
        assert found["point_data"]["u"] == [part.min(), part.max()]
        if part.size > 1:
            size = np.prod(strides[np.array(part.shape[::-1]) > 1])
            expected = size * trapezoid(part.squeeze() ** 2)
            assert found["integrals"]["Result"] == pytest.approx(expected)
    assert not ask.said


def test_variables_on_which_writers_clash_hide_no_others(start, paraview):
    def put(step, rank):
        step.put("time", 1.0 + rank)
        step.put("overlapping", np.ones((3, 4)), shape=(4, 4), start=(rank, 0))
        for name, dtype in (("mistyped", "fd"[rank]), ("sound", "d")):
            step.put(name, np.ones((2, 4), dtype), shape=(4, 4), start=(2 * rank, 0))

    ask = paraview(ranks=2)
    write_ranks(start(), put, ranks=2)
    found = ask("s = gstageStream(Stream='s'); refresh_until_shown(s); result = summary(s)")
    assert (found["integrals"]["sound"], found["fields"]["time"]) == (9, [0, 0])
    for name in ("time", "overlapping", "mistyped"):
        assert len([line for line in ask.said if name in line]) == 1
