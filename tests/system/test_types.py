"""Arrays of the types that the C API lacks, and masked arrays."""

# ruff: noqa: F811

import gstage
import numpy as np
import pytest
from commands import fails, needs, step_of, succeeds  # noqa: F401
from specimens import ARRAYS, PARTICLE, PARTICLES, described
from test_files import KINDS, round_trip, workplace  # noqa: F401


def check_arrays(step):
    assert {n: described(a) for n, a in step.read().items()} == {
        n: described(a) for n, a in ARRAYS.items()
    }
    assert not any(variable.attrs for variable in step.values())


def test_arrays_come_back_with_their_types(step_of):
    step = step_of(ARRAYS)
    check_arrays(step)
    for name, array in ARRAYS.items():
        assert (step[name].shape, step[name].dtype) == (array.shape, array.dtype)
        for key in [np.s_[::-2], np.s_[..., None], -1] if array.size > 1 else []:
            assert described(step[name][key]) == described(array[key])
    assert repr((step["flags"].min, step["flags"].max)) == "(False, True)"
    dates = step["dates"]
    assert (dates.min, dates.max) == (np.datetime64("1969"), np.datetime64("2024-02-29"))
    assert dates.tiles("2024-01-01") and not dates.tiles(np.datetime64("2025"))
    assert (step["particles"].min, step["particles"].blocks[0].shape) == (None, (3, 2))


def test_blocks_holes_and_given_arrays(step_of):
    step = step_of({"p": PARTICLES, "b": np.ones((3, 2), bool)}, shape=(4, 2), start=(1, 0))
    out = np.zeros((2, 3), PARTICLE).T
    step["p"].read(np.s_[1:], out=out)
    assert described(out) == described(PARTICLES)
    assert step["p"].read(fill=0)["id"].tolist() == [[0, 0], [0, 1], [2, 3], [4, 5]]
    assert step["b"].read(fill=False)[:, 0].tolist() == [False, True, True, True]
    with pytest.raises(gstage.Invalid, match="is bool"):
        step["b"].read(fill=False, out=np.zeros((4, 2), "u1"))


def test_the_tiles_of_a_large_structured_array_cover_it_once(step_of):
    particles = np.tile(PARTICLES.ravel(), 40_000)
    p = step_of({"p": particles}, joined=True)["p"]
    tiles = sorted(p.tiles())
    assert len(tiles) > 1
    assert np.concatenate(p.read_many(tiles), dtype=PARTICLE).tobytes() == particles.tobytes()


def test_a_name_can_change_its_type_from_step_to_step(step_of):
    arrays = [np.array([True]), np.uint8([2]), np.array([3], "M8[s]"), np.array([3], "m8[h]")]
    for array in [*arrays, np.int64([-(2**63)]), np.uint8([[1, 255]])]:
        a = step_of({"a": array})["a"]
        assert (described(a[...]), a.min, a.attrs) == (described(array), array.min(), {})


def test_a_static_variable_keeps_its_type_behind_a_steps_own(step_of):
    step_of({"a": np.array([True])}, static=True)
    assert [step_of(arrays)["a"].dtype for arrays in ({"a": np.uint8([7])}, {})] == ["u1", bool]


def test_ranks_whose_dates_differ_in_unit_conflict(start, reader):
    daemon = start()
    for rank, unit in enumerate(["s", "ms"]):
        with daemon.writer(rank=rank, size=2) as writer, writer.step() as step:
            step.put("t", np.array([1], f"M8[{unit}]"), joined=True)
    step = reader().next_step()
    assert "t" in step and "other" not in step and 5 not in step
    with pytest.raises(gstage.Conflict, match=r"datetime64\[s\].*datetime64\[ms\]"):
        step["t"]


def test_booleans_and_dates_can_be_reserved(start, reader):
    with start().writer() as writer, writer.step() as step:
        step.reserve("b", 2, bool)[...] = True
        step.reserve("t", 1, "M8[D]")[...] = "2020-01-01"
    got = reader().next_step().read()
    assert (repr(got["b"].tolist()), str(got["t"][0])) == ("[True, True]", "2020-01-01")


def test_a_masked_place_is_marked_and_out_of_the_range(step_of):
    a = step_of({"a": np.ma.array([5, 6, 7], "u1", mask=[0, 1, 0])})["a"]
    assert (a.min, a.max, a[1]) == (5, 7, a.attrs["_FillValue"])
    a = step_of({"a": np.uint8([5, 255])})["a"]
    assert (a.max, a.attrs) == (255, {})
    a = step_of({"a": np.ma.array([5, 6], "u1", mask=[0, 1])}, {("a", "_FillValue"): 9})["a"]
    assert (a[...].tolist(), a.max, a.attrs) == ([5, 9], 5, {"_FillValue": 9})


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">i2", "i4", "u8", "f2", "f8", "c8", "m8[s]"])
def test_random_masked_arrays_come_back(step_of, dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        values = rng.integers(0, 100, 12).astype(dtype)
        if values.dtype.kind in "iu":  # the values that a mask would be given first
            limits = np.iinfo(values.dtype)
            values[:4] = limits.min, limits.max, limits.max - 1, min(999999, limits.max)
        array = np.ma.array(values, mask=rng.random(12) < 0.4)
        a = step_of({"a": array})["a"]
        assert a.read(masked=True).tolist() == array.tolist()
        assert (a.min, a.max) == (array.compressed().min(), array.compressed().max())


def test_a_mask_never_hides_another_blocks_values(start, reader):
    daemon = start()
    masked, plain = np.ma.array([1, 2], "u1", mask=[0, 1]), np.uint8([255])
    with daemon.writer("one") as writer, writer.step() as step:
        step.put("a", masked, joined=True)
        with pytest.raises(gstage.Invalid, match="255, which stands for the mask"):
            step.put("a", plain, joined=True)
        with pytest.raises(gstage.Invalid, match="no value of uint8 free"):
            step.put("b", np.ma.masked_where(np.arange(257) > 255, np.arange(257).astype("u1")))
    for rank, block in enumerate([masked, plain]):
        with daemon.writer(rank=rank, size=2) as writer, writer.step() as step:
            step.put("a", block, joined=True)
    with pytest.raises(gstage.Conflict, match="255 marks missing data"):
        reader().next_step()["a"]


@needs("tqdm")
@pytest.mark.parametrize("kind", KINDS)
def test_types_and_masks_survive_export_and_replay(start, reader, kind):
    masks = [np.ma.array([1, 2], "u1", mask=[0, 1]), np.uint8([1, 255])] * 2
    with start().writer() as writer:
        for arrays in (ARRAYS, *({"a": array} for array in masks)):
            with writer.step() as step:
                step.put_many(arrays)
    round_trip(kind)
    steps = reader("again", include_ended=True)
    check_arrays(steps.next_step())
    assert [step["a"].read(masked=True).tolist() for step in steps] == [a.tolist() for a in masks]


@needs("tqdm", "h5py", "matplotlib", "xarray")
def test_every_type_goes_through_the_viewers(start, reader):
    with start().writer() as writer, writer.step() as step:
        step.put_many(ARRAYS)
    assert "'particles'" in succeeds("export", "s", "out.vtkhdf").stderr
    assert succeeds("view", "s", "--png", "flags").stdout
    assert succeeds("view", "s", "dates", "--png", "dates").stdout
    assert "cannot be drawn" in fails("view", "s", "particles", "--png", "particles")
    dataset = reader(include_ended=True).seek(0).to_xarray()
    assert (dataset.flags.dtype, int(dataset.dates.count())) == (bool, 3)


def test_strings_that_are_objects_or_masked(step_of):
    masked = np.ma.array([b"a", b"b"], mask=[0, 1])
    got = step_of({"objects": np.array(["a", "bc"], object), "masked": masked}).read()
    assert (got["objects"].tolist(), got["masked"].tolist()) == (["a", "bc"], [b"a", b""])
