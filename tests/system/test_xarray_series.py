"""A run as one dataset: through xarray's backend, and exported to Zarr and NetCDF."""

# ruff: noqa: F811

import pickle
import shutil
import signal
from pathlib import Path

import gstage
import numpy as np
import pytest
from commands import COMMAND, fails, launch, needs, succeeds
from harness import MIB, ROOT, values, wait_until, write_steps
from recordings import SAMPLE, record, recording, sample_field  # noqa: F401
from test_formats import small_disk, workplace  # noqa: F401
from test_xarray_puts import weather, xr  # noqa: F401

pytestmark = needs("xarray")
FILES = [pytest.param(k, marks=needs(m, "tqdm")) for k, m in (("zarr", "zarr"), ("nc", "netCDF4"))]


@pytest.fixture(params=["backend", *FILES])
def as_dataset(request, xr, record, recording, tmp_path):
    """Records what a function writes, and opens it in one of the three ways."""

    def write_and_open(write, *options):
        daemon = record()
        with daemon.writer() as writer:
            write(writer)
        daemon.stop()
        if request.param == "backend":
            return xr.open_dataset(recording)
        path = tmp_path / f"out.{request.param}"
        write_and_open.said = succeeds(
            "export", "s", path, "--recording", recording, *options
        ).stderr
        return xr.load_dataset(path, **({"auto_complex": True} if request.param == "nc" else {}))

    write_and_open.is_backend = request.param == "backend"
    return write_and_open


def write_each(datasets):
    def write(writer):
        for dataset in datasets:
            with writer.step() as step:
                step.put(dataset)

    return write


@pytest.mark.parametrize("keys", [[0, 1, 2], [[0], [1, 2]]], ids=["scalar", "dimension"])
def test_the_steps_of_a_dataset_are_that_dataset(xr, as_dataset, keys):
    original = weather(xr).assign_coords(time=np.arange(3).astype("M8[D]").astype("M8[ns]"))
    timeless = [name for name in original.data_vars if "time" not in original[name].dims]

    def write(writer):
        for number, key in enumerate(keys):
            with writer.step() as step:
                if not number:
                    step.put(original[timeless], static=True)
                step.put(original[["T", "age"]].isel(time=key).assign_coords(unused=[1, 2]))

    got = as_dataset(write)
    assert got.step.values.tolist() == list(range(len(keys)))
    got = got.drop_vars("step")
    if as_dataset.is_backend:
        xr.testing.assert_identical(got, original)
        return
    texts = ["note", "raw"]
    xr.testing.assert_equal(got.drop_vars(texts), xr.decode_cf(original.drop_vars(texts)))
    assert got.note.values.tolist() == ["a", "", "", "é$"] and got.raw.values[2] == "\\xff"
    assert (got["T"].units, got.title, got.land.dtype) == ("K", "<b>", bool)


@needs("cftime")
def test_a_calendar(xr, as_dataset):
    times = xr.date_range("0100-02-29", periods=3, calendar="360_day", use_cftime=True)
    original = xr.Dataset({"a": ("time", [1, 2, 3])}, {"time": times})
    got = as_dataset(write_each(original.isel(time=n) for n in range(3)))
    xr.testing.assert_identical(got.drop_vars("step"), original)


def test_steps_that_differ(as_dataset):
    counts = [2, 300, 0, 5]

    def write(writer):
        writer.put_attribute("dims", ["y", "x"], variable="u")
        writer.put_attribute("spacing", 0.5, variable="u")
        for number, count in enumerate(counts):
            with writer.step() as step:
                step.put_attribute("time", number / 4)
                step.put_attribute("dt", 1.0 if number < 2 else 2.0)
                step.put("u", np.full((2, 3), number, "f2"))
                step.put("id", np.arange(count), joined=True)
                step.put("a/b", np.ma.array([1, 2, 3], mask=[0, number == 2, 0], dtype="i2"))
                step.put("count", count)
                step.put_attribute("scale", number // 3, variable="count")
                step.put("patch", np.ones((number + 1, 2 + number // 2), "i4"))
                if number % 2:
                    step.put("sometimes", np.int32([number]))
                if number in (0, 2):
                    step.put("mesh", np.arange(4.0) + number, static=True)

    got = as_dataset(write)
    assert got.time.values.tolist() == [0, 0.25, 0.5, 0.75] and got.x.values.tolist() == [0, 0.5, 1]
    assert got["dt"].values.tolist() == [1, 1, 2, 2] and "dt" not in got.attrs
    assert got.count_scale.values.tolist() == [0, 0, 0, 1] and not got["count"].attrs
    patches = [v.sum(v.dims[1:]) for name, v in got.items() if name.startswith("patch")]
    assert len(patches) <= 3 and sum(patches).values.tolist() == [2, 4, 9, 12]
    assert got.u.dims == ("time", "y", "x") and got.u[:, 1, 2].values.tolist() == [0, 1, 2, 3]
    assert got["count"].dtype == np.int64 and got["count"].values.tolist() == counts
    assert got.id.count("row").values.tolist() == counts
    assert got.id.sum("row").values.tolist() == [sum(range(count)) for count in counts]
    np.testing.assert_array_equal(got.sometimes[:, 0], [np.nan, 1, np.nan, 3])
    (masked,) = (v for name, v in got.items() if v.attrs.get("gstage_name", name) == "a/b")
    np.testing.assert_array_equal(masked[:, 1], [2, 2, np.nan, 2])
    if as_dataset.is_backend:
        assert got.mesh[:, 0].values.tolist() == [0, 0, 2, 2]
    else:
        assert "'mesh' has changed, and goes on as 'mesh_1'" in as_dataset.said
        np.testing.assert_array_equal(got.mesh_1[:, 0], [np.nan, np.nan, 2, 2])


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def test_a_selection_reads_only_its_tiles(xr, record, recording):
    field = np.random.default_rng(0).integers(0, 2**32, (4, 128, 256, 256), np.uint32)
    daemon = record(streams={"s": {"record": True, "compression": "lossless"}})
    with daemon.writer() as writer:
        write_each(xr.Dataset({"u": (("z", "y", "x"), each)}) for each in field)(writer)
    daemon.stop()
    xr.open_dataset(recording)  # imports what it needs
    before = bytes_read()
    u = xr.open_dataset(recording, engine="gstage").u
    assert bytes_read() - before < MIB
    for key, share in (({"time": 2, "x": 7}, 16), ({"time": [0, 3], "y": [1, 255], "z": 5}, 8)):
        before = bytes_read()
        got = u.isel(key).values
        assert got.nbytes < bytes_read() - before < 1.1 * field.nbytes / share
        assert np.array_equal(got, xr.DataArray(field, dims=u.dims).isel(key))


@pytest.mark.parametrize("keys", [range(6), [[0, 1], [2], [3, 4, 5]]], ids=["scalar", "dimension"])
def test_random_selections(xr, record, recording, keys):
    rng = np.random.default_rng(3)
    original = xr.Dataset({"u": (("time", "y", "x"), rng.random((6, 7, 9)))}, {"time": range(6)})
    original["v"] = (
        original.u if isinstance(keys, range) else original.u.transpose("x", "time", "y")
    )
    with record().writer() as writer:
        write_each(original.isel(time=key) for key in keys)(writer)
        writer.flush_to_disk()
        got = pickle.loads(pickle.dumps(xr.open_dataset(recording, cache=False))).drop_vars("step")

    def part(size):
        a, b, step = *rng.integers(-size, size, 2), rng.choice([1, 2, -1, -3])
        cut = slice(a, b, step) if range(size)[a:b:step] else slice(0)  # xarray fails on others
        return [a, cut, rng.integers(-size, size, 4), slice(None)][rng.integers(4)]

    for _ in range(100):
        key = {dim: part(size) for dim, size in original.sizes.items()}
        xr.testing.assert_identical(got.isel(key), original.isel(key))


def test_holes_are_blank(xr, record, recording):
    with record().writer() as writer:
        with writer.step() as step:
            step.put("u", np.arange(2), shape=6, start=3)
        writer.flush_to_disk()
    u = xr.open_dataset(recording).u
    np.testing.assert_array_equal(u[0, 1::2], [np.nan, 0, np.nan])


@needs("dask")
def test_a_stored_recording_with_dask(xr):
    flow = xr.open_dataset(SAMPLE, stream="flow", chunks={})
    assert flow.u.chunks[:2] == ((1, 1, 1), (4, 4)) and flow.time.values.tolist() == [0, 0.5, 1]
    assert np.array_equal(flow.u, [sample_field(number) for number in range(3)])


def test_a_choice_is_asked_for_and_a_replaced_recording_is_noticed(xr, record, recording):
    for options, words in (
        ({}, "stream="),
        ({"stream": "mixed/é"}, r"\[11, 12\].*run="),
        ({"stream": "x"}, "flow"),
    ):
        with pytest.raises(gstage.Error, match=words):
            xr.open_dataset(SAMPLE, **options)
    lazy = []
    for value in (1, 2):
        shutil.rmtree(recording, ignore_errors=True)
        daemon = record()
        with daemon.writer(run=7) as writer, writer.step() as step:
            step.put("u", np.full(9, value))
        daemon.stop()
        lazy.append(xr.open_dataset(recording, cache=False).u)
        assert lazy[-1].sum() == 9 * value
    with pytest.raises(gstage.StepGone, match="replaced"):
        lazy[0].load()


def test_the_wheel_and_cmake_name_the_same_backend():
    (line,) = (
        (Path(gstage.__file__).parents[1] / "gstage.dist-info/entry_points.txt")
        .read_text()
        .splitlines()[1:]
    )
    assert 'gstage = "{}"'.format(line.split(" = ")[1]) in (ROOT / "pyproject.toml").read_text()


def check_whole(xr, path, size):
    dataset = xr.load_dataset(path, **({"consolidated": False} if "zarr" in str(path) else {}))
    steps = dataset.step.values.tolist()
    assert np.array_equal(dataset.u, [values(number, size) for number in steps])
    assert steps == list(range(len(steps))) != []
    return len(steps)


@pytest.mark.parametrize("size", [4096, MIB])
@pytest.mark.parametrize("kind", FILES)
def test_a_full_disk_is_named_and_the_whole_steps_are_kept(xr, start, small_disk, kind, size):
    Path("disk/other").write_bytes(bytes(3 * MIB - 60 * size if size < MIB else 0))
    with start().writer() as writer:
        write_steps(writer, range(70 if size < MIB else 4), size)
    said = fails("export", "s", f"disk/out.{kind}")
    assert "No space left" in said and f"disk/out.{kind}" in said
    assert not list(Path("disk").rglob("*.partial"))
    assert check_whole(xr, f"disk/out.{kind}", size) == int(said.split()[1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("kind", FILES)
def test_an_interrupt_leaves_whole_steps_that_are_not_overwritten(
    xr, start, cleanup, tmp_path, kind, number
):
    path = tmp_path / f"out.{kind}"
    with start().writer() as writer:
        write_steps(writer, range(100), MIB)
        export = launch(cleanup, *COMMAND, "export", "s", path)
        wait_until(lambda: writer.progress.delivered > 1, 60)
        export.send_signal(number)
        said = export.communicate(timeout=60)[1]
    assert export.returncode == 128 + number
    assert "exists already" in fails("export", "s", path)
    assert check_whole(xr, path, MIB) - int(said.split()[1]) in (0, 1)
