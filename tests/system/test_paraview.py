"""The plugin and VTKHDF exports, in ParaView's own pvpython."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import launch, needs, succeeds
from harness import need_program, wait_until

pytestmark = needs()
FIELD = np.random.default_rng(0).random((48, 64, 80), "f4")
POINTS = np.random.default_rng(1).random((50, 3))


@pytest.fixture
def paraview(cleanup):
    """Returns a function that runs code there, with the plugin loaded, and gives its `result`."""

    def start_paraview(*prefix):
        command = [need_program("pvpython"), Path(__file__).with_name("in_paraview.py")]
        unset = {"PYTHONPATH": "", "LD_LIBRARY_PATH": ""}
        process = launch(cleanup, *prefix, *command, environment=unset, stderr=subprocess.STDOUT)

        @cleanup.callback
        def finish():
            said, _ = process.communicate(timeout=60)
            assert process.returncode == 0, said

        def ask(code):
            print(json.dumps(code), file=process.stdin, flush=True)
            while not (line := process.stdout.readline()).startswith("= "):
                assert line, "".join(ask.said)
                ask.said.append(line)
            return json.loads(line[2:])

        ask.said = []
        ask(f"LoadPlugin({succeeds('paraview').stdout.strip()!r}, ns=globals())")
        return ask

    return start_paraview


def write_scene(writer, number, field=FIELD):
    with writer.step() as step:
        step.put_attribute("origin", [3, 2, 1])
        step.put_attribute("spacing", [0.5, 0.25, 0.125])
        step.put_attribute("title", "scène")
        step.put("time", number / 2 + 10)
        step.put("u", field + number)
        step.put("flow/v.1", np.stack([field, -field, field], -1).astype("f2"))
        step.put("position", POINTS[: len(POINTS) - 25 * number], joined=True)
        step.put("id", np.arange(len(POINTS) - 25 * number), joined=True)
    writer.flush()


def check_scene(grid, particles, number, field, vector_name):
    assert (grid["size"], grid["origin"]) == (list(field.shape[::-1]), [1, 2, 3])
    assert (grid["spacing"], grid["fields"]["time"]) == ([0.125, 0.25, 0.5], [number / 2 + 10])
    assert np.array_equal(grid["arrays"]["u"], (field + number).ravel())
    assert np.array_equal(np.array(grid["arrays"][vector_name])[:, 1], -field.ravel().astype("f2"))
    count = len(POINTS) - 25 * number
    assert (particles["points"], particles["cells"]) == (POINTS[:count].tolist(), count)
    assert particles["arrays"].get("id", []) == list(range(count))


def test_the_source_follows_the_newest_step(start, cleanup, paraview):
    ask, daemon = paraview(), start()
    writer = cleanup.enter_context(daemon.writer())
    write_scene(writer, 0, FIELD[:3, :4, :5])
    both = "result = output(s), output(s, 1)"
    check_scene(*ask(f"s = gstageStream(Stream='s'); {both}"), 0, FIELD[:3, :4, :5], "flow/v.1")
    assert not ask("result = needs_update(s)")
    write_scene(writer, 1, FIELD[:5, :2, :7])
    wait_until(lambda: ask("result = needs_update(s)"))
    check_scene(*ask(both), 1, FIELD[:5, :2, :7], "flow/v.1")
    ask("s.Follow = 0")
    write_scene(writer, 2, FIELD[:2, :2, :2])
    assert not ask("import time; time.sleep(0.3); result = needs_update(s)")
    check_scene(*ask(f"s.Refresh(); {both}"), 2, FIELD[:2, :2, :2], "flow/v.1")
    assert not ask.said
    ask("Delete(s); del s; import gc; gc.collect()")
    wait_until(lambda: ask("time.sleep(0.1)") or not daemon.stream()["readers"])


def test_only_what_is_chosen_is_fetched(start, paraview):
    ask = paraview()
    with start().writer() as writer:
        write_scene(writer, 0)

    def fetched(change):
        grid = ask(f"{change}; result = output(s)")
        return grid, grid["fields"]["gstage_fetched_bytes"][0]

    grid, size = fetched("s = gstageStream(Stream='s', Arrays=['u'])")
    assert list(grid["arrays"]) == ["u"]
    assert FIELD.nbytes / 2 < size < 1.01 * FIELD.nbytes
    grid, size = fetched("s.Extent = [8, 39, 0, -1, 40, 99]; s.Stride = [2, 4, 1]")
    part = FIELD[40:, ::4, 8:40:2]
    assert np.array_equal(grid["arrays"]["u"], part.ravel())
    assert (grid["origin"], grid["spacing"]) == ([2, 2, 23], [0.25, 1, 0.5])
    assert size < 2 * part.nbytes
    grid, size = fetched("s.Arrays = ['id']; s.ParticleStride = 10")
    assert (grid["arrays"], ask("result = output(s, 1)")["points"]) == ({}, POINTS[::10].tolist())
    assert size < 2 * POINTS.nbytes
    offered = ask("s.UpdatePipelineInformation(); result = list(s.Arrays.Available)")
    assert offered == ["flow/v.1", "id", "position", "u"]
    assert not ask.said


def test_a_source_that_is_made_before_the_stream(start, paraview):
    ask = paraview()
    assert ask("s = gstageStream(Stream='s'); result = output(s)")["arrays"] == {}
    assert "gstage: " in "".join(ask.said)
    with start().writer() as writer, writer.step() as step:
        step.put_attribute("_FillValue", -9, variable="u")
        step.put("u", [[1, -9]], shape=(2, 2))
    wait_until(lambda: ask("result = needs_update(s)"))
    assert np.array_equal(ask("result = output(s)")["arrays"]["u"], [1] + [np.nan] * 3, True)


@needs("matplotlib")
def test_the_rendered_picture(start, paraview, tmp_path):
    from matplotlib.image import imread

    ask = paraview(need_program("xvfb-run"), "-a")
    with start().writer() as writer, writer.step() as step:
        step.put("u", np.tile(np.linspace(0, 1, 40), (30, 1)))
    ask("ColorBy(Show(gstageStream(Stream='s')), ('POINTS', 'u'))")
    ask("GetColorTransferFunction('u').RGBPoints = [0, 0, 0, 1, 1, 1, 0, 0]; Render()")
    ask(f"SaveScreenshot({str(tmp_path / 'u.png')!r}, ImageResolution=[200, 200])")
    (red, _, blue), (later_red, _, later_blue) = imread(tmp_path / "u.png")[100, [50, 150], :3]
    assert min(blue - red, later_red - later_blue) > 0.3


@needs("h5py", "tqdm")
def test_paraview_reads_exports(start, paraview, tmp_path):
    from gstage._transfer import safe_name

    ask = paraview()
    fields = [FIELD[:3, :4, :5], FIELD[1:4, :4, :5], FIELD[:5, :2, :7]]
    with start().writer() as writer:
        for number, field in enumerate(fields):
            write_scene(writer, number, field)
    succeeds("export", "s", tmp_path / "out.vtkhdf")
    for number, field in enumerate(fields):
        found = []
        for name in ("grid-*-" + "x".join(map(str, field.shape[::-1])), "particles-*", "fields"):
            (series,) = (tmp_path / "out.vtkhdf").glob(f"{name}.hdf.series")
            ask(f"s = OpenDataFile({str(series)!r})")
            found.append(ask(f"result = output(s, 0, {number / 2 + 10})"))
        grid, particles, rest = found
        check_scene(
            grid | {"fields": rest["fields"]}, particles, number, field, safe_name("flow/v.1")
        )
        assert (rest["fields"]["title"], rest["fields"]["gstage_step"]) == (["scène"], [number])
    assert ask("result = list(s.TimestepValues)") == [10, 10.5, 11]
    assert not ask.said


@needs("h5py", "tqdm")
def test_paraview_reads_exports_of_flat_grids_and_every_type(start, paraview, tmp_path):
    ask = paraview()
    shapes = [(4, 1, 5), (4, 5, 1), (5, 1, 1)]
    if ask("result = GetParaViewVersion().minor != 11"):  # 5.11 crashes on any flat image
        shapes += [(4, 5), (1, 4, 5), (1, 5), (5, 1), (1, 1, 1)]
    types = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
    with start().writer() as writer:
        for shape in shapes:
            with writer.step() as step:
                step.put("table", np.arange(3) * 1j)
                step.put("nothing", np.zeros((0, 2)))
                for dtype in types:
                    step.put(dtype, np.arange(np.prod(shape)).reshape(shape).astype(dtype))
        with writer.step() as step:
            step.put("alone", 5)
        with writer.step() as step:
            step.put("many", np.zeros((2,) * 5))
    assert "is no grid that VTK can hold" in succeeds("export", "s", tmp_path / "o.vtkhdf").stderr

    def opened(pattern):
        (path,) = tmp_path.glob(f"o.vtkhdf/{pattern}.hdf")
        return ask(f"result = output(OpenDataFile({str(path)!r}))")

    for number, shape in enumerate(shapes):
        grid = opened(f"grid-*-{number:06}")
        numbers = np.arange(np.prod(shape)).reshape(shape)
        expected = np.broadcast_to(numbers, grid["size"][::-1]).ravel().tolist()
        assert grid["arrays"] == {t: [[n, 0] if "c" in t else n for n in expected] for t in types}
    assert opened("fields-000000")["fields"]["table"] == [[0, 0], [0, 1], [0, 2]]
    assert opened(f"fields-{len(shapes):06}")["fields"]["alone"] == [5]
    many = opened(f"fields-{len(shapes) + 1:06}")["fields"]
    assert (many["many"], many["many_shape"]) == ([0] * 32, [2] * 5)
    assert not ask.said


@needs("h5py", "tqdm")
def test_missing_data_is_out_of_paraviews_range(start, paraview, tmp_path):
    ask = paraview()
    field = np.arange(2 * 3 * 10).reshape(1, 2, 3, 10)
    with start().writer() as writer, writer.step() as step:
        for dtype in ("i2", "f4"):
            step.put_attribute("missing_value", -9999, variable=dtype)
            step.put(dtype, np.where(field, field, -9999).astype(dtype))
    succeeds("export", "s", tmp_path / "o.vtkhdf")
    (series,) = tmp_path.glob("o.vtkhdf/grid-*-10x3x2.hdf.series")
    for source in (f"OpenDataFile({str(series)!r})", "gstageStream(Stream='s')"):
        ask(f"s = {source}; s.UpdatePipeline()")
        assert ask("result = [s.PointData[n].GetRange() for n in ('i2', 'f4')]") == [[1, 59]] * 2
