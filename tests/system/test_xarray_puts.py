"""A Dataset or DataArray that is put comes back identical."""

import datetime
import pickle

import gstage
import numpy as np
import pytest
from commands import needs, succeeds
from harness import need_gpu

pytestmark = needs("xarray")


@pytest.fixture
def xr():
    import xarray

    return xarray


@pytest.fixture
def through(start, reader, cleanup):
    """Puts each of its arguments into the next step, and opens that."""
    writer, steps = cleanup.enter_context(start().writer()), reader()

    def write_and_open(*values, **options):
        with writer.step() as step:
            for value in values:
                step.put(*(value if isinstance(value, tuple) else [value]), **options)
        return steps.next_step()

    return write_and_open


def check(xr, got, expected):
    xr.testing.assert_identical(got, expected)
    variables = getattr(expected, "variables", expected.coords)
    assert {name: got[name].dtype for name in variables} == {
        name: each.dtype for name, each in variables.items()
    }


def weather(xr):
    rng = np.random.default_rng(1)
    heat = rng.random((3, 4, 6), "f4")
    heat[0, 1] = np.nan
    return xr.Dataset(
        {
            "T": (("time", "y", "x"), heat, {"units": "K", "valid_range": np.float32([0, 400])}),
            "packed": (("y", "x"), np.int16(rng.integers(-2, 3, (4, 6))), {"_FillValue": -1}),
            "land": (("x", "y"), rng.random((6, 4)) < 0.5, {"dims": "mine", "origin": "ERA5"}),
            "age": ("time", np.array([1, "NaT", 3], "m8[s]")),
            "wave": ((), 1 + 2j),
            "nothing": ("empty", np.zeros(0)),
            "note": ("y", np.array(["a", None, np.nan, "é$"], object)),
            "raw": ("y", np.array([b"a", b"", b"\xff", b"abc"])),
        },
        {
            "time": np.array(["2024-02-28", "2024-02-29", "NaT"], "M8[ns]"),
            "x": ("x", np.arange(6) / 2, {"units": "km"}),
            "y": np.array(["south", "b", "", "north"], object),
            "lat": (("y", "x"), rng.random((4, 6)), {"units": "degrees_north"}),
            "height": ((), 2.0, {"positive": "up"}),
            "model": "ω",
            "start": np.datetime64("2024-01-01T06", "s"),
            "unused": [1, 2],
        },
        {
            "title": "<b>",
            "levels": [1, 2],
            "one": ["a"],
            "none": None,
            "mixed": [1, "a", (2.5, None)],
            "nested": {"a": {"b": np.float32(3)}, 4: b"\0"},
            "made": datetime.datetime(2024, 1, 2, 3),
            "huge": 2**70,
            "blank": "",
            "empty": [],
            7: "a number for a name",
        },
    )


def test_a_dataset_and_each_of_its_arrays(xr, through):
    original = weather(xr)
    step = through(original)
    check(xr, step.to_xarray(), original)
    for name in original.data_vars:
        check(xr, step[name].to_xarray(), original[name])
        check(xr, pickle.loads(pickle.dumps(step[name])).to_xarray(), original[name])
    assert step["T"].attrs["units"] == "K" and step["T"].attrs["dims"] == ["time", "y", "x"]
    assert "gstage_xarray" not in step["T"].attrs | step.attrs
    assert step["packed"].missing == (-1,)
    for name in original.variables:
        check(xr, through(original[name])[name].to_xarray(), original[name])
    check(
        xr, through(("u", original["T"].rename(None)))["u"].to_xarray(), original["T"].rename(None)
    )


@needs("dask")
def test_lazy_datasets_go_in_and_come_out(xr, through):
    original = weather(xr)
    lazy = through(original.chunk({"x": 2})).to_xarray(lazy=True)
    assert lazy["T"].chunks and lazy.lat.chunks
    check(xr, lazy.compute(), original)


@needs("cftime")
@pytest.mark.parametrize("calendar", ["noleap", "360_day", "julian", "standard", "all_leap"])
def test_calendars(xr, through, calendar):
    times = xr.date_range(
        "0001-02-27T00:00:00.000001", periods=4, freq="400D", calendar=calendar, use_cftime=True
    )
    original = xr.Dataset({"a": ("time", np.arange(4))}, {"time": times, "first": times[0]})
    original["bounds"] = ("time", "side"), np.stack([times, times.shift(1, "D")], 1), {"units": "?"}
    step = through(original.assign_attrs(since=times[1]))
    check(xr, step.to_xarray(), original.assign_attrs(since=times[1]))
    assert step["time"].attrs["calendar"] == calendar


def test_the_indexes_and_types_of_pandas(xr, through):
    import pandas as pd

    base = xr.Dataset(
        {"a": (("x", "y"), np.arange(6.0).reshape(2, 3))}, {"x": ["p", "q"], "y": [1, 2, 3]}
    )
    frame = pd.DataFrame(
        {
            "kind": pd.Categorical(["b", None, "a"]),
            "count": pd.array([1, None, 3]),
            "s": list("abc"),
        },
        pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo", name="t"),
    )
    for original in (
        base.stack(cell=["x", "y"]),
        base.groupby_bins("y", [0, 1.5, 3]).mean(),
        base.drop_indexes("x").assign_coords(label=("y", [7, 8, 9])).set_xindex("label"),
        base.assign_coords(y=pd.period_range("2020", periods=3, freq="M")),
        xr.Dataset.from_dataframe(frame),
    ):
        step = through(original)
        xr.testing.assert_identical(step.to_xarray(), original)
        name = next(iter(original))
        xr.testing.assert_identical(step[name].to_xarray(), original[name])


def test_nothing_of_an_earlier_step_comes_back(xr, through):
    first = xr.Dataset({"a": ("x", [1, 2], {"_FillValue": 1, "units": "m"})}, {"b": 1}, {"t": 1})
    second = xr.Dataset({"a": ("y", [1, 2]), "b": 1})
    for original in (first, second, first):
        step = through(original)
        check(xr, step.to_xarray(), original)
        assert step["a"].min == (2 if original is first else 1)


def test_arrays_share_coordinates_only_if_they_are_the_same(xr, through):
    p = xr.DataArray([1, 2], {"x": [0.0, 1.0], "level": 1}, "x", "p")
    arrays = [p, p.rename("q"), p.assign_coords(x=[0.5, 1.5], level=2).rename("u"), p.x]
    step = through(*arrays)
    assert set(step) == {"p", "q", "u", "x", "level", "u.x", "u.level"}
    for array in arrays:
        check(xr, step[array.name].to_xarray(), array)
    assert step.to_xarray().u.dims == ("u.x",)


def test_ranks_put_their_parts(xr, start, reader):
    original = weather(xr).drop_vars("note")
    particles = xr.Dataset({"v": (("p", "c"), np.eye(4, 3))}, {"c": list("xyz"), "p": [5, 6, 7, 8]})
    particles["word"] = "p", np.array(["a", "bb", "ccc", ""], object)
    daemon = start()
    for rank in range(4):
        corner = {"y": rank // 2 * 2, "x": rank % 2 * 3}
        part = original.isel(
            y=slice(corner["y"], corner["y"] + 2), x=slice(corner["x"], corner["x"] + 3)
        )
        with daemon.writer(rank=rank, size=4) as writer:
            with writer.step() as step:
                step.put(part, shape={"y": 4, "x": 6}, start=corner)
            with writer.step() as step:
                step.put(particles.isel(p=[rank]), joined="p")
    steps = reader()
    check(xr, steps.next_step().to_xarray(), original)
    check(xr, steps.next_step().to_xarray(), particles)


def test_joined_arrays_share_their_coordinate_block_by_block(xr, through):
    whole = xr.Dataset({"a": ("p", [1, 2, 3]), "b": ("p", [4, 5, 6])}, {"p": [7, 7, 9], "t": 0})
    parts = [whole[name].isel(p=[n]) for name in "ab" for n in range(3)]
    check(xr, through(*parts, joined=True).to_xarray(), whole)


def test_a_put_that_failed_leaves_its_coordinates_to_the_next(xr, start, reader):
    array = xr.DataArray([1.0, 2.0], {"x": [3, 4]}, "x", "a")
    with start().writer() as writer, writer.step() as step:
        with pytest.raises(gstage.Invalid):
            step.put(array.astype(np.longdouble))
        step.put(array)
    check(xr, reader().next_step()["a"].to_xarray(), array)


def test_mistakes_are_named_and_the_writer_goes_on(xr, through):
    original = weather(xr)
    for value, options, words in (
        (("name", original), {}, r"put\(dataset\)"),
        (original["T"].rename(None), {}, "no name"),
        (original.assign_attrs(f=print), {}, "attribute 'f'.*builtin"),
        (original.rename(T=3), {}, "must be strings"),
        (original, {"start": {"z": 1}}, "'z'"),
        (original, {"shape": (4, 6)}, "names of the dimensions"),
        (original, {"joined": "x"}, "transpose"),
    ):
        with pytest.raises(gstage.Invalid, match=words):
            through(value, **options)
    check(xr, through(original).to_xarray(), original)


@needs("tqdm")
def test_it_survives_export_and_replay(xr, start, reader, tmp_path):
    with start().writer() as writer, writer.step() as step:
        step.put(weather(xr))
    succeeds("export", "s", tmp_path / "out.npy")
    succeeds("replay", tmp_path / "out.npy", "again")
    check(xr, reader("again").next_step().to_xarray(), weather(xr))


def test_arrays_of_cupy(xr, through):
    array = weather(xr)["T"]
    on_gpu = array.copy(data=need_gpu().asarray(array.data))
    check(xr, through(on_gpu)["T"].to_xarray(), array)
