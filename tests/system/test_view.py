"""`python -m gstage view` on plain arrays, and its window. test_view_meshes.py has the meshes."""

# ruff: noqa: F811

import os
import sys
import textwrap

import gstage
import numpy as np
import pytest
from commands import fails, launch, needs, step_of, succeeds  # noqa: F401
from gstage._follow import Follower
from harness import MIB, need_program, wait_until, write_steps
from pictures import picture

MATPLOTLIB = needs("matplotlib")


def test_a_follower_keeps_its_step_and_goes_on_across_runs_and_daemons(start, cleanup):
    follower = Follower("s")
    cleanup.callback(follower.close)
    assert not follower.has_news(0.05)
    daemon = start()
    for count in (3, 1, 2):
        if count == 2:
            daemon.kill()
            daemon.start()
        with daemon.writer() as writer:
            write_steps(writer, range(count))
        run = follower.step and follower.step.run
        while not follower.step or (follower.step.run == run or follower.step.number < count - 1):
            assert follower.has_news(20)
            follower.advance()
        wait_until(lambda: isinstance(follower.trouble, gstage.EndOfStream))
        assert not follower.has_news()
        assert follower.step["u"][...].shape == (1024,)


@MATPLOTLIB
def test_only_the_slice_is_fetched_and_it_lies_where_the_attributes_say(step_of):
    drawing, figure = picture()
    field = np.random.default_rng(0).random((128, 128, 256), "f4")
    for scale in (1, 2):
        attributes = {(None, "spacing"): [1, 2, 0.5], (None, "origin"): [0, 10, 20]}
        assert drawing.show(step_of({"small": field[0], "u": field * scale}, attributes))
    plot, history, bins, bar = figure.axes
    (image,) = plot.images
    assert np.array_equal(image.get_array(), 2 * field[64])
    assert image.get_extent() == [19.75, 147.75, 9, 265]
    assert bar.get_ylim() == (2 * field.min(), 2 * field.max())
    assert history.lines[0].get_xydata().tolist() == [[0, field.max()], [1, 2 * field.max()]]
    assert history.lines[1].get_ydata() == pytest.approx(np.array([1, 2]) * field.mean(dtype="f8"))
    counts, edges, _ = bins.patches[0].get_data()
    assert counts.sum() == field.size and np.array_equal(counts, np.histogram(2 * field, edges)[0])
    assert step_of.reader.traffic.data_bytes < 4 * field[64].nbytes < MIB


@MATPLOTLIB
def test_holes_and_fill_values_are_left_blank(step_of):
    drawing, figure = picture("u", (1,))
    drawing.show(step_of({"u": np.full((2, 1, 2), 5, "i2")}, shape=(2, 2, 3), start=(0, 1, 1)))
    assert figure.axes[0].images[0].get_array().tolist() == [[None] * 3, [None, 5, 5]]
    drawing.show(
        step_of({"u": np.tile(np.float32([1, 1e20]), (2, 2, 1))}, {("u", "_FillValue"): 1e20})
    )
    assert figure.axes[0].images[0].get_array().tolist() == [[1, None]] * 2


@MATPLOTLIB
def test_odd_arrays_are_drawn_one_after_another(start, tmp_path):
    arrays = [
        *(np.ones((3, 4, 5, 3), "f2"), np.float32(1), np.arange(99999), np.zeros((0, 3, 3))),
        *(np.full((4, 4), np.nan), np.array([[1, np.inf]] * 2), np.ones((2, 5000), "c8")),
        np.array([[-1e308, 1e308]] * 2),
    ]
    with start().writer() as writer:
        for array in arrays:
            with writer.step() as step:
                step.put(r"$\odd{$", array)
    done = succeeds("view", "s", "--all", "--png", tmp_path / "all")
    assert done.stdout.split() == [str(tmp_path / f"all/{n:06}.png") for n in range(len(arrays))]
    assert (tmp_path / "all/000000.png").read_bytes().startswith(b"\x89PNG")
    succeeds("view", "s", "--png", tmp_path / "newest")
    assert os.listdir(tmp_path / "newest") == ["000007.png"]


@MATPLOTLIB
def test_bad_requests_are_explained(start, tmp_path):
    with start().writer() as writer, writer.step() as step:
        step.put("u", np.ones((3, 3, 3)))
    for words, message in {
        "w": 'no variable "w"; it has "u"',
        "--slice 3": "out of bounds",
        "--slice :": "more than two dimensions",
        "--slice 0,0,0,0": "has shape (3, 3, 3)",
        "--slice ::0": "not an index",
        "--range 2 1": "the lower one first",
        "--colormap plaid": "no colour map",
    }.items():
        assert message in fails("view", "s", *words.split(), "--png", tmp_path / "out")
    assert "exists already" in fails("view", "s", "--png", tmp_path)
    assert "use --png" in fails("view", "s", environment={"MPLBACKEND": "agg"})


@needs("matplotlib", "tkinter")
def test_the_window_follows_the_stream_and_the_keys(start, cleanup):
    code = """
        import sys
        from gstage import __main__, _picture
        from matplotlib import backend_bases, pyplot

        def show(self, step, show=_picture.Picture.show):
            show(self, step)
            figure = pyplot.gcf()
            print(step.number, figure.axes[0].get_title(), flush=True)
            if step.number == 1:
                key = "q" if self.shift else "up"
                event = backend_bases.KeyEvent("key_press_event", figure.canvas, key)
                figure.canvas.callbacks.process(event.name, event)

        _picture.Picture.show = show
        sys.exit(__main__.main())"""
    writer = cleanup.enter_context(start().writer())
    command = (sys.executable, "-c", textwrap.dedent(code), "view", "s", "--timeout", 60)
    view = launch(cleanup, need_program("xvfb-run"), "-a", *command)
    for number in range(2):
        with writer.step() as step:
            step.put("u", np.ones((4, 4, 4)))
        assert view.stdout.readline() == f"{number} u[2, :, :]\n"
    assert view.communicate(timeout=60) == ("1 u[3, :, :]\n", "")
    assert view.returncode == 0


@MATPLOTLIB
def test_steps_that_lack_the_variable_are_passed_over(start, tmp_path):
    with start().writer() as writer:
        for names in ([], ["u"], ["u", "v"], ["u"], ["v"]):
            with writer.step() as step:
                step.put_many(dict.fromkeys(names, np.ones((2, 2))))
    succeeds("view", "s", "v", "--all", "--png", tmp_path / "v", "--range", "-1e3", "1e3")
    assert sorted(os.listdir(tmp_path / "v")) == ["000002.png", "000004.png"]
    succeeds("view", "s", "--all", "--png", tmp_path / "any", "--slice", "-1,:")
    assert sorted(os.listdir(tmp_path / "any")) == ["000001.png", "000002.png", "000003.png"]
