"""The plugin's properties, in ParaView's own pvpython."""

# ruff: noqa: F811 (fixtures of other files)

import numpy as np
from commands import needs
from harness import need_program, wait_until
from paraviews import paraview  # noqa: F401 (a fixture)

pytestmark = needs()
FIELD = np.random.default_rng(0).random((48, 64, 80), "f4")
POINTS = np.random.default_rng(1).random((50, 3))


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
    check_scene(
        *ask(f"s = gstageStream(Stream='s'); refresh_until_shown(s); {both}"),
        0,
        FIELD[:3, :4, :5],
        "flow/v.1",
    )
    assert not ask("result = needs_update(s)")
    write_scene(writer, 1, FIELD[:5, :2, :7])
    wait_until(lambda: ask("result = needs_update(s)"))
    check_scene(*ask(both), 1, FIELD[:5, :2, :7], "flow/v.1")
    ask("s.Follow = 0")
    write_scene(writer, 2, FIELD[:2, :2, :2])
    assert not ask("import time; time.sleep(0.3); result = needs_update(s)")
    wait_until(lambda: ask("s.Refresh(); result = output(s)")["fields"]["gstage_step"] == [2], 60)
    check_scene(*ask(both), 2, FIELD[:2, :2, :2], "flow/v.1")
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

    grid, size = fetched("s = gstageStream(Stream='s', Arrays=['u']); refresh_until_shown(s)")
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
    assert "gstage: " in "".join(ask.waits)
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
    ask("s = gstageStream(Stream='s'); refresh_until_shown(s); ColorBy(Show(s), ('POINTS', 'u'))")
    ask("GetColorTransferFunction('u').RGBPoints = [0, 0, 0, 1, 1, 1, 0, 0]; Render()")
    ask(f"SaveScreenshot({str(tmp_path / 'u.png')!r}, ImageResolution=[200, 200])")
    (red, _, blue), (later_red, _, later_blue) = imread(tmp_path / "u.png")[100, [50, 150], :3]
    assert min(blue - red, later_red - later_blue) > 0.3


def test_missing_data_is_out_of_paraviews_range(start, paraview):
    ask = paraview()
    field = np.arange(2 * 3 * 10).reshape(1, 2, 3, 10)
    with start().writer() as writer, writer.step() as step:
        for dtype in ("i2", "f4"):
            step.put_attribute("missing_value", -9999, variable=dtype)
            step.put(dtype, np.where(field, field, -9999).astype(dtype))
    found = ask("s = gstageStream(Stream='s'); refresh_until_shown(s); result = summary(s)")
    assert found["point_data"] == {"i2": [1, 59], "f4": [1, 59]}
