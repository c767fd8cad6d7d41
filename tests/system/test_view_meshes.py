"""What `python -m gstage view` draws of each kind of mesh."""

# ruff: noqa: F811

import functools
import os

import gstage
import numpy as np
import pytest
import sample_meshes
from commands import fails, needs, step_of, succeeds  # noqa: F401
from gstage import mesh
from pictures import drawn, picture, shown_at
from sample_meshes import grid_points, height, heights, hexahedra, write_ranks

pytestmark = needs("matplotlib")


@pytest.fixture
def sample(start, reader):
    daemon = start()

    @functools.cache
    def write_and_open(name):
        sample_meshes.write(daemon, name, name)
        return reader(name).next_step()

    return write_and_open


@pytest.fixture
def step_with(start, reader, cleanup):
    """Takes a function that fills a step, and opens that step."""
    writer, steps = cleanup.enter_context(start().writer()), reader()

    def write_and_open(put):
        with writer.step() as step:
            put(step)
        return steps.next_step()

    write_and_open.reader = steps
    return write_and_open


def test_values_lie_at_their_coordinates(sample):
    """Each row has a place in the picture, and the point whose height is to be found there."""
    for name, variable, along, place, point in [
        ("uniform", "u", None, (1.9, 2.2), (2, 2, 7)),
        ("uniform", "c", None, (1.9, 2.2), (1.75, 2.5, 8)),
        ("ghost_layers", "c", 1, (1.1, 6.9), (1.25, 3.5, 6)),
        ("patch", "c", 0, (4.9, 10.9), (1.75, 4.5, 10)),
        ("rectilinear", "u", None, (2.6, 3.9), (4, 2, 5)),
        ("rectilinear", "c", 0, (-2.9, 8.6), (2.5, -2, 9.25)),
        ("curvilinear", "u", None, (4.6, 3.3), (4.6, 3.3, 7)),
        ("curvilinear", "c", None, (4.6, 3.3), (4.75, 3.5, 8)),
        ("multiblock", "u", None, (4.6, 3.3), (4.6, 3.3, 9)),
        ("tets", "u", 1, (1.3, 7.7), (1.3, 3.5, 7.7)),
        ("global", "c", None, (1.3, 4.2), (1.25, 4.5, 8)),
        ("polygons", "u", 0, (2.9, 0.6), (2.9, 0.6, 0)),
        ("flat_amr", "c", None, (0.1, 1.9), (0.125, 1.875, 0)),
        ("flat_amr", "c", None, (1.1, 1.9), (1.25, 1.75, 0)),
        ("amr", "u", None, (0.63, 0.88), (0.625, 0.875, 1)),
    ]:
        plot = drawn(sample(name), variable, along=along)
        assert shown_at(plot, *place) == pytest.approx(height(*point), abs=0.03), (name, variable)


def test_a_cut_through_mixed_cells_has_the_true_value_in_every_pixel(sample):
    rng = np.random.default_rng(0)
    low, high = np.reshape(sample_meshes.BOUNDS, (3, 2)).T
    for along, shift in zip(
        (0, 1, 2, 2, 2, 2), (*rng.integers(-25, 25, 2), -99, -7, 6, 20), strict=True
    ):
        (image,) = drawn(sample("mixed"), "u", along=along, shift=shift).images
        values = image.get_array()
        shares = [(np.arange(len(values)) + 0.5) / len(values)] * 3
        shares[along] = np.array([0.5 + max(shift, -25) / 50])
        points = low + (high - low) * grid_points(*shares[::-1]).squeeze()
        assert np.allclose(values.filled(np.nan), heights(points))


def test_ghost_cells_are_neither_drawn_nor_in_the_colour_scale(sample):
    (image,) = drawn(sample("tets"), "c", along=0).images
    assert 14 < image.norm.vmin <= image.get_array().min() and not image.get_array().mask.any()


def test_of_a_closed_surface_the_near_side_is_seen(step_with):
    latitude, longitude = np.meshgrid(np.linspace(-1, 1, 41), np.linspace(-2, 2, 81))
    angles = np.pi / 2 * latitude, np.pi / 2 * longitude
    points = np.stack([np.cos(angles[0]) * f(angles[1]) for f in (np.cos, np.sin)], -1)
    points = np.dstack([points, np.sin(angles[0]) / 2])
    step = step_with(lambda s: mesh.structured(s, "globe", points, vertex={"u": points[..., 2]}))
    plot = drawn(step)
    assert shown_at(plot, 0.6, 0) == pytest.approx(0.4, abs=0.01)
    assert np.isnan(shown_at(plot, 0.9, 0.9))


def test_triangles_on_top_of_each_other_get_a_coarser_image(step_with):
    rng = np.random.default_rng(0)
    points, cells = rng.random((500, 2)), rng.integers(500, size=(20_000, 3))
    fields = {"u": points[:, 0]}
    step = step_with(lambda s: mesh.unstructured(s, "heap", points, cells, "tri", vertex=fields))
    plot = drawn(step)
    assert len(plot.images[0].get_array()) < 100
    assert shown_at(plot, 0.3, 0.5) == pytest.approx(0.3, abs=0.02)


def test_particles_are_points_and_many_are_thinned(step_with):
    rng = np.random.default_rng(0)
    points, speed = rng.random((2, 400_000, 3))
    step = step_with(lambda s: mesh.particles(s, "ions", points, {"v": speed, "id": speed[:, 0]}))
    plot = drawn(step, along=1)
    assert (plot.get_title(), plot.get_ylabel()) == ("|ions/v|, 1 in 8 points", "z")
    assert np.array_equal(plot.collections[0].get_offsets(), points[::8, ::2])
    assert np.allclose(plot.collections[0].get_array(), np.linalg.norm(speed[::8], axis=1))
    assert step_with.reader.traffic.data_bytes < 1.1 * (points.nbytes + speed.nbytes)
    for name in ("ions", "ions/points"):
        (dots,) = drawn(step, name).collections
        assert np.array_equal(dots.get_offsets(), points[::8, :2]) and dots.get_array() is None
    (line,) = drawn(step, "ions/id", (slice(9),)).lines
    assert np.array_equal(line.get_ydata(), speed[:9, 0])


def test_connectivity_is_drawn_only_on_request(step_with):
    points, cells = grid_points(*[np.arange(6.0)] * 3).reshape(-1, 3), hexahedra((6, 6, 6))
    fields = {"u": heights(points)}

    def undeclared(step):
        step.put_many({"position": points, "cells": cells, **fields})

    assert drawn(step_with(undeclared)).get_title() == "u"
    step = step_with(lambda s: mesh.unstructured(s, "m", points, cells, "hex", vertex=fields))
    assert drawn(step).get_title() == "u at z = 2.5"
    assert np.array_equal(drawn(step, "m/connectivity").images[0].get_array(), cells)
    step = step_with(lambda s: mesh.unstructured(s, "m", points, cells, "hex"))
    assert np.array_equal(drawn(step).collections[0].get_offsets(), points[:, :2])
    step = step_with(lambda s: mesh.unstructured(s, "m", points, cells + 1, "hex", vertex=fields))
    for name in (None, "u"):
        with pytest.raises(gstage.Invalid, match="index_base"):
            drawn(step, name)


def test_the_plane_of_a_hierarchy_goes_through_its_finest_level_and_fetches_no_more(step_with):
    rng = np.random.default_rng(0)
    coarse, fine = rng.random((128, 128, 128)), 2 + rng.random((64, 128, 128))

    def put(step):
        mesh.amr(step, "u", 0, [((0, 0, 0), coarse)], cells=[128] * 3, spacing=[2] * 3)
        mesh.amr(step, "u", 1, [((8, 16, 32), fine)], cells=[256] * 3, spacing=[1] * 3)

    step = step_with(put)
    plot = drawn(step)
    assert plot.get_title() == "u[20, :, :], 2 of 2 levels"
    assert [shown_at(plot, x, 16.5) for x in (31.5, 32.5)] == [coarse[20, 8, 15], fine[33, 0, 0]]
    assert plot.images[0].get_clim() == plot.images[1].get_clim() == (coarse.min(), fine.max())
    assert step_with.reader.traffic.data_bytes < (coarse.nbytes + fine.nbytes) / 8
    assert drawn(step, "u", (100,)).get_title() == "u[100, :, :], 1 of 2 levels"
    (image,) = drawn(step, "u_lvl1").images
    assert (image.get_extent(), image.get_array()[0, 0]) == ([32, 160, 16, 144], fine[32, 0, 0])
    lines = drawn(step, "u", (20, 8)).lines
    assert [line.get_xydata()[0].tolist() for line in lines] == [
        [1, coarse[20, 8, 0]],
        [32.5, fine[33, 1, 0]],
    ]


def test_any_order_of_axes_and_any_slice_lie_in_their_place(step_of):
    rng = np.random.default_rng(0)
    for _ in range(12):
        names = [*rng.permutation(["x", "y"])]
        spacing = dict(zip("xy", rng.choice([-2, -0.5, 0.5, 2], 2), strict=True))
        is_in_cells = rng.random(2) < 0.5
        field = rng.random((5, 7))
        attributes = {"dims": names, "spacing": [spacing[name] for name in names], "origin": 3}
        attributes["association"] = [("vertex", "element")[int(each)] for each in is_in_cells]
        step = step_of({"u": field}, {("u", key): value for key, value in attributes.items()})
        key = tuple(slice(None, None, int(rng.choice([-2, -1, 1, 2]))) for _ in names)
        index = 2 * rng.integers(3, size=2)
        place = dict(zip(names, 3 + attributes["spacing"] * (index + is_in_cells / 2), strict=True))
        assert shown_at(drawn(step, "u", key), place["x"], place["y"]) == field[tuple(index)]


def test_a_profile_follows_its_coordinate(step_of):
    step = step_of({"t": [5.0, 6, 7], "depth": [9.0, 3, 1]}, {("t", "dims"): ["depth"]})
    assert drawn(step, "t").lines[0].get_xydata().tolist() == [[9, 5], [3, 6], [1, 7]]


def test_openpmd_fields_are_found_again_in_each_iteration(step_with):
    def put(number, step):
        step.put_attribute("/openPMD", "1.1.0")
        path = f"/data/{number}/meshes/E"
        step.put_attribute(f"{path}/axisLabels", ["z", "x"])
        step.put_attribute(f"{path}/gridSpacing", [2.0, 1.0])
        for scale, axis in enumerate("xyz", 1):
            step.put(f"{path}/{axis}", np.full((3, 4), number * scale))

    drawings = {name: picture(name) for name in (None, "E", "E/y")}
    for number in (10, 20):
        step = step_with(functools.partial(put, number))
        assert all(drawing.show(step) for drawing, _ in drawings.values())
    plots = [figure.axes[0] for _, figure in drawings.values()]
    assert [(plot.get_title(), shown_at(plot, 3, 4)) for plot in plots] == [
        ("E/x[:, :]", 20),
        ("E/x[:, :]", 20),
        ("E/y[:, :]", 40),
    ]


def test_the_command_draws_meshes_that_empty_and_fill_again(start, tmp_path):
    daemon = start()
    counts = iter([4, 0, 1, 4])

    def put(step, rank):
        points = np.float32([[0, 0], [1, 0], [0, 1], [1, 1]])[: (count := next(counts))]
        fields = {"u": np.arange(count)}
        cells = np.array([[0, 1, 2], [1, 3, 2]])[: count // 2]
        mesh.unstructured(step, "m", points, cells, "tri", vertex=fields, static=True)
        step.put_many(fields, local=True) if not count else None
        step.put_many({"position": points, "mass": points[:, 0]}, joined=True)
        step.put("note", "text")

    write_ranks(daemon, put, steps=4, ranks=1)
    for name in ("u", "mass"):
        done = succeeds("view", "s", name, "--along", "Y", "--all", "--png", tmp_path / name)
        assert len(os.listdir(tmp_path / name)) == 4 and not done.stderr
    assert "'note' is text" in fails("view", "s", "note", "--png", tmp_path / "note")
