"""The description of a step's meshes that ParaView, VTKHDF and `view` share."""

import contextlib
import itertools
import os
import pickle
import re

import gstage
import numpy as np
import pytest
import sample_meshes
from commands import needs, step_of  # noqa: F401 (a fixture)
from gstage import mesh
from gstage._meshes import Scene, boxes, openpmd, time_of
from gstage._meshes.cells import COVERED_CELL, HIDDEN_CELL
from sample_meshes import SAMPLES, check, grid_points, heights, measure, points_of

# ruff: noqa: F811


@pytest.fixture
def written(start, reader):
    """Writes a run in which `put(step, rank)` fills each rank's part, and opens its step."""
    daemon, numbers = start(), itertools.count()

    def write_and_open(put, ranks=1):
        sample_meshes.write_ranks(daemon, put, stream := f"s{next(numbers)}", ranks=ranks)
        write_and_open.reader = reader(stream, include_ended=True)
        return write_and_open.reader.next_step()

    return write_and_open


def only_mesh(step, names=None):
    scene = Scene(step, names)
    assert not scene.problems
    (found,) = scene.meshes
    return found


def names(things):
    return " ".join(each.name for each in things)


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_is_whole_however_many_readers_share_it(written, name):
    sample = SAMPLES[name]
    step, steps = written(sample.put, sample_meshes.RANKS), written.reader
    for seen in (step, pickle.loads(pickle.dumps(step))):
        before = steps.traffic.data_bytes
        scene = Scene(seen)
        assert (scene.problems, scene.others) == ([], [])
        (found,) = scene.meshes
        assert found.kind == sample.kind and found.partitions
        assert steps.traffic.data_bytes == before
        check(measure(found.fetch()), sample)
    for size in (2, 3, 7):
        shares = [found.share(rank, size) for rank in range(size)]
        check(measure([dataset for own in shares for dataset in found.fetch(own)]), sample)


def test_any_order_of_axes_gives_vtks(step_of):
    rng = np.random.default_rng(0)
    sizes = {"z": 3, "y": 4, "x": 5, "component": 2}
    field = rng.random(list(sizes.values()))
    for order in itertools.permutations(range(4)):
        dims = [list(sizes)[axis] for axis in order]
        spacing = [{"x": 0.1, "y": 0.2, "z": 0.3}[dim] for dim in dims if dim != "component"]
        attributes = {("u", "dims"): dims, (None, "spacing"): spacing, ("u", "origin"): 7}
        grid = only_mesh(step_of({"u": field.transpose(order)}, attributes))
        assert (grid.dims, grid.origin, grid.spacing) == ((5, 4, 3), (7, 7, 7), (0.1, 0.2, 0.3))
        x, y, z = (slice(rng.integers(2), None, rng.integers(1, 3)) for _ in range(3))
        (dataset,) = grid.fetch(grid.share(window=[x, y, z]))
        assert np.array_equal(dataset.point_data["u"], field[z, y, x].reshape(-1, 2))
        assert dataset.origin == (7 + 0.1 * x.start, 7 + 0.2 * y.start, 7 + 0.3 * z.start)


def test_axes_of_size_one_give_way(step_of):
    field = np.random.default_rng(0).random((1, 3, 4, 5))
    for dims in (["time", "lev", "lat", "lon"], [b"time", b"z", b"y", b"x"]):
        grid = only_mesh(step_of({"u": field}, {("u", "dims"): dims, ("u", "spacing"): [3, 2, 1]}))
        assert (grid.dims, grid.spacing) == ((5, 4, 3), (1, 2, 3))
        assert np.array_equal(grid.fetch()[0].point_data["u"][:, 0], field.ravel())


def test_variables_are_sorted_into_grids_and_particles(step_of):
    shapes = {"a": (4, 5, 6), "b": (4, 5, 6, 3), "flat": (5, 6), "line": (6,), "many": (2,) * 5}
    shapes |= {"position": (20, 3), "mass": (20,), "ion/x": (7,), "ion/y": (7,), "ion/v": (7, 2)}
    attributes = {(name, "positions"): ["ion/x", "ion/y"] for name in shapes if "ion/" in name}
    attributes |= {("flat", "level"): 500, ("wrong", "spacing"): [1, 2, 3]}
    arrays = {name: np.zeros(shape) for name, shape in shapes.items()}
    step = step_of(arrays | {"wrong": np.zeros((2, 2)), "note": "text"}, attributes)
    scene = Scene(step)
    assert {m.name: (m.kind, m.dims, names(m.fields), names(m.geometry)) for m in scene.meshes} == {
        "a": ("uniform", (6, 5, 4), "a b", ""),
        "flat": ("uniform", (6, 5, 1), "flat", ""),
        "ion/x": ("points", None, "ion/v", "ion/x ion/y"),
        "position": ("points", None, "mass", "position"),
    }
    assert names(scene.others) == "line many note"
    assert "'spacing' of 'wrong' must be 2 numbers" in str(*scene.problems)
    chosen = only_mesh(step, ["b"])
    assert (chosen.name, names(chosen.fields)) == ("a", "b")


def test_time(step_of):
    assert [time_of(step_of({})), time_of(step_of({"time": np.ones(3)}))] == [0, 1]
    assert time_of(step_of({}, {(None, "time"): 2.5})) == 2.5
    assert time_of(step_of({"time": np.float32(9)})) == 9


def test_staggered_arrays_are_averaged_to_the_cells(step_of):
    edges = [np.arange(n + 1.0) for n in (2, 3, 4)]
    middles = [each[:-1] + 0.5 for each in edges]
    for is_nodal in itertools.product((False, True), repeat=3):
        places = [(middles, edges)[nodal][axis] for axis, nodal in enumerate(is_nodal)]
        words = [("element", "Vertex ")[nodal] for nodal in is_nodal]
        grid = only_mesh(
            step_of({"u": heights(grid_points(*places))}, {("u", "association"): words})
        )
        (dataset,) = grid.fetch()
        values = (dataset.point_data if all(is_nodal) else dataset.cell_data)["u"]
        wanted = heights(grid_points(*(edges if all(is_nodal) else middles)))
        assert grid.dims == (5, 4, 3) and np.array_equal(values[:, 0], wanted.ravel())


def test_coordinate_variables_make_a_rectilinear_grid(step_of):
    """Longitude comes first and passes 360, latitude falls, and a date is no coordinate."""
    arrays = {"lon": np.array([350, 355, 0, 10]), "lat": np.array([60.0, 50, 20])}
    arrays |= {"day": np.array(["2020-01-01"], "M8[ns]"), "p": np.array([1000, 500, 100.0])}
    arrays["t"] = np.add.outer(2 * arrays["lat"], [350, 355, 360, 370]).T[None]
    arrays["rain"] = np.array([[1.0, 2, 3], [4, 5, 6]])
    dims = {("t", "dims"): ["day", "lon", "lat"], ("rain", "dims"): ["p", "lon"]}
    scene = Scene(step_of(arrays, dims))
    assert (scene.problems, names(scene.others)) == ([], "day")
    grid, _ = scene.find("t")
    (dataset,) = grid.fetch()
    assert grid.axis_names == ["lon", "lat", "day"]
    assert [c.tolist() for c in dataset.coordinates] == [[350, 355, 360, 370], [20, 50, 60], [0]]
    assert np.array_equal(dataset.point_data["t"][:, 0], heights(points_of(dataset)))
    (cells,) = scene.find("rain")[0].fetch()
    assert cells.cell_data["rain"][:, 0].tolist() == [4, 5, 6, 1, 2, 3]


@needs("xarray")
def test_an_xarray_dataset_needs_no_attribute(start, actor, reader):
    start()
    actor("""
        import xarray
        coords = {"pressure": [850, 500], "latitude": [10.0, 5.0, -5.0], "longitude": [0, 1, 2, 9]}
        ones = xarray.DataArray(np.ones((2, 3, 4)), coords)
        u = ones * (ones.longitude + 2 * ones.latitude + 3 * ones.pressure)
        with gstage.Writer("s") as w, w.step() as s:
            s.put("u", u)
            s.put("v", u[:, 1:])
    """).finish()
    scene = Scene(reader(include_ended=True).next_step())
    assert [(m.kind, m.dims) for m in scene.meshes] == [("rectilinear", (4, n, 2)) for n in (3, 2)]
    for grid in scene.meshes:
        (dataset,) = grid.fetch()
        assert np.array_equal(dataset.point_data[grid.name][:, 0], heights(points_of(dataset)))


def random_boxes(rng, count, room, longest):
    low = rng.integers(0, room, (count, 3))
    return np.stack([low, low + rng.integers(1, longest + 1, (count, 3))], axis=1)


def painted(spans, size):
    counts = np.zeros((size,) * 3, int)
    for low, high in spans:
        counts[tuple(map(slice, low[::-1], high[::-1]))] += 1
    return counts


@pytest.mark.parametrize("seed", range(4))
def test_boxes_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    a, b = random_boxes(rng, 500, 30, 6), random_boxes(rng, 400, 30, 2 + 10 * seed)
    meet = ((a[:, None, 0] < b[None, :, 1]) & (b[None, :, 0] < a[:, None, 1])).all(axis=2)
    assert np.array_equal(boxes.meeting(a, b), np.argwhere(meet))
    assert np.array_equal(painted(boxes.disjoint(a), 36), painted(a, 36) > 0)


@pytest.mark.parametrize("seed", range(6))
def test_a_sparse_grid_has_each_written_point_and_each_whole_cell_once(written, seed):
    rng = np.random.default_rng(seed)
    blocks = boxes.disjoint(random_boxes(rng, 12, 8, 5))
    u = rng.integers(1, 99, (12,) * 3)

    def put(step, _):
        for low, high in blocks[:, :, ::-1]:
            step.put("u", u[tuple(map(slice, low, high))], shape=u.shape, start=tuple(low))

    grid, has = only_mesh(written(put)), painted(blocks, 12) > 0
    seen = np.full(u.shape, np.nan)
    for dataset in grid.fetch():
        start, dims = dataset.partition.start, dataset.partition.dims
        own = tuple(slice(start[d], start[d] + dims[d]) for d in (2, 1, 0))
        seen[own] = dataset.point_data["u"].reshape(dims[::-1])
    np.testing.assert_array_equal(seen, np.where(has, u, np.nan))
    cells = painted([(p.start, np.add(p.start, p.cell_dims)) for p in grid.partitions], 11)
    is_whole = np.lib.stride_tricks.sliding_window_view(has, (2, 2, 2)).all(axis=(3, 4, 5))
    assert cells.max() == 1 and cells[is_whole].all()


@pytest.mark.parametrize("seed", range(4))
def test_the_visible_cells_of_a_hierarchy_fill_its_domain_once(written, seed):
    """The fields have different boxes, level 1 is absent, and the ratios differ by direction."""
    rng, ratio = np.random.default_rng(seed), np.array([2, 3, 4])
    own = {name: boxes.disjoint(random_boxes(rng, 4, 4, 3))[:, :, ::-1] * ratio for name in "ab"}

    def put(step, _):
        for name, fine in own.items():
            mesh.amr(
                step, name, 0, [((0, 0, 0), np.ones((6,) * 3))], cells=[6] * 3, spacing=[1] * 3
            )
            arrays = [(low, np.ones(high - low, np.int32)) for low, high in fine]
            mesh.amr(step, name, 2, arrays, cells=6 * ratio, spacing=1 / ratio)

    hierarchy = only_mesh(written(put))
    assert [level.ratio for level in hierarchy.levels] == [(1, 1, 1), (4, 3, 2)]
    datasets = hierarchy.fetch()
    volumes = [np.prod(d.spacing) * (d.cell_ghosts == 0) for d in datasets]
    assert sum(each.sum() for each in volumes) == pytest.approx(216)
    for name, fine in own.items():
        count = sum(np.nansum(d.cell_data[name]) for d in datasets[1:])
        assert count == np.prod(fine[:, 1] - fine[:, 0], axis=1).sum()
    window = [slice(1, None, 2), slice(None), slice(3, 4)]
    (plane,) = hierarchy.fetch([hierarchy.partitions[0].cut(window)])
    assert np.array_equal(
        plane.cell_ghosts, datasets[0].cell_ghosts.reshape(6, 6, 6)[3, :, 1:4:2].ravel()
    )


def test_levels_come_and_go(step_of):
    attributes = {("fine", key): value for key, value in {"level": 1, "field": "u"}.items()}
    attributes |= {(None, "association"): "element", ("fine", "spacing"): 0.5}
    attributes |= {("fine", "origin"): [1, 2], ("v", "level"): 0}
    coarse = {"u": np.ones((4, 4)), "v": np.ones((4, 4))}
    hierarchy = only_mesh(step_of(coarse | {"fine": np.ones((2, 4))}, attributes))
    assert [(p.level, p.start, p.dims) for p in hierarchy.partitions[1:]] == [
        (1, (4, 2, 0), (5, 3, 1))
    ]
    base, patch = hierarchy.fetch()
    assert np.argwhere(base.cell_ghosts.reshape(4, 4) == COVERED_CELL).tolist() == [[1, 2], [1, 3]]
    assert patch.origin == (2, 1, 0) and np.isnan(patch.cell_data["v"]).all()
    later = only_mesh(step_of(coarse, {("u", "level"): 0}))
    assert (later.kind, later.name, len(later.levels)) == ("amr", hierarchy.name, 1)
    assert not later.fetch()[0].cell_ghosts.any()


def test_a_static_mesh_takes_the_fields_of_later_steps(start, reader):
    points = np.array([[0, 0], [1, 0], [0, 1.0]])
    with start().writer() as writer:
        steps = reader()
        for number in range(3):
            with writer.step() as step:
                if not number:
                    mesh.unstructured(step, "m", points, [[0, 1, 2]], "tri", static=True)
                mesh.fields(step, "m", element={"c": [number]})
            (dataset,) = only_mesh(steps.next_step()).fetch()
            assert (dataset.cell_data["c"].tolist(), len(dataset.points)) == ([[number]], 3)


def test_a_reader_fetches_only_the_points_that_its_cells_use(written):
    count = 1 << 19
    points = np.random.default_rng(0).random((count, 2))
    cells = np.arange(count - 2)[:, None] + np.arange(3)
    cells[0] = 0, count // 2, count - 1

    def put(step, rank):
        own = np.array_split(points, 2)[rank], np.array_split(cells, 2)[rank]
        mesh.unstructured(step, "m", *own, "tri", numbering="global")

    found = only_mesh(written(put, 2))
    (dataset,) = found.fetch(found.share(0, 16))
    assert written.reader.traffic.data_bytes < (points.nbytes + cells.nbytes) / 3
    wanted = points[cells[: len(dataset.types)]].reshape(-1, 2)
    assert np.array_equal(dataset.points[dataset.connectivity, :2], wanted)


SQUARE = {
    "xy": np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]]),
    "cells": np.array([[0, 1, 2], [0, 2, 3]]),
    "image": np.ones((20, 20)),
}
MIXED = {"shape": "mixed", "shapes": "kinds"}


def put_square(step, arrays=(), joined=True, **changes):
    """A key with a slash is an attribute's whole name."""
    step.put_attribute("topologies/m/type", "unstructured")
    step.put_attribute("coordsets/m/values", "xy")
    for key, value in ({"shape": "tri", "connectivity": "cells"} | changes).items():
        is_whole = key.startswith(("topologies", "coordsets"))
        step.put_attribute(key if is_whole else f"topologies/m/elements/{key}", value)
    for name, array in (SQUARE | dict(arrays)).items():
        if name == "u":
            step.put_attribute("topology", "m", variable="u")
        if name == "image":
            step.put_attribute("gstage_overlap", "first", variable=name)
        step.put(name, np.asarray(array), joined=joined and name != "image")


@pytest.mark.parametrize(
    ("arrays", "changes"),
    [
        ({"cells": [0, 1, 2, 0, 2, 3]}, {}),
        ({"cells": np.uint8([[1, 2, 3], [1, 3, 4]])}, {"index_base": 1, "shape": "TRI  "}),
        ({"cells": [0, 1, 2, 0, 2, 3], "kinds": [5, 5]}, MIXED),
        ({"cells": [[0, 1, 2, -1], [0, 2, 3, -1]], "kinds": [5, 5]}, MIXED),
        ({"cells": [0, 1, 2, 0, 2, 3], "at": [0, 3]}, {"shape": "polygonal", "offsets": "at"}),
        ({"cells": [0, 1, 2, 0, 2, 3], "at": [0, 3, 6]}, {"shape": "polygonal", "offsets": "at"}),
        (
            {"cells": [0, 2, 3, 99, 0, 1, 2], "at": [4, 0], "n": [3, 3]},
            {"shape": "polygonal", "offsets": "at", "sizes": "n"},
        ),
        ({"x": [0, 1, 1, 0], "y": [0, 0, 1, 1]}, {"coordsets/m/values": ["x", "y"]}),
        (
            {"x": [0, 1, 1, 0], "y": [0, 0, 1, 1]},
            {"coordsets/m/values": "", "coordsets/m/values/x": "x", "coordsets/m/values/y": "y"},
        ),
    ],
)
def test_the_ways_to_list_two_triangles(written, arrays, changes):
    step = written(lambda s, rank: put_square(s, arrays | {"c": [rank, 7]}, **changes), 2)
    found, _ = Scene(step).find("c")
    for datasets in (found.fetch(), [d for n in range(4) for d in found.fetch(found.share(n, 4))]):
        corners = np.concatenate([d.points[d.connectivity, :2] for d in datasets])
        assert np.array_equal(corners, np.tile(SQUARE["xy"][SQUARE["cells"].ravel()], (2, 1)))
        assert np.concatenate([d.cell_data["c"][:, 0] for d in datasets]).tolist() == [0, 7, 1, 7]
        assert {size for d in datasets for size in np.diff(d.offsets)} == {3}


def faults_of(step):
    """What a viewer would report. The image beside the broken mesh has to be there."""
    scene, faults = Scene(step), []
    assert scene.find("image")[0].fetch()[0].point_data["image"].all()
    assert [each.name for each in scene.meshes if each.kind == "uniform"] == ["image"]
    for each in scene.meshes:
        try:
            each.fetch()
        except gstage.Invalid as error:
            faults.append(error)
    return "\n".join(map(str, scene.problems + faults))


FLAT = [0, 1, 2, 0, 2, 3]
POLYGONS = {"shape": "polygonal", "sizes": "n"}


def test_a_wrong_unstructured_mesh_is_named_and_hides_no_other(written):
    for arrays, changes, message in [
        ({"cells": [[1, 2, 3], [1, 3, 4]]}, {}, "1 to 4, but the rank has 4.*'index_base' to 1"),
        ({}, {"index_base": 1}, "set 'index_base' to 0"),
        ({"cells": [[4, 5, 6], [4, 6, 7]]}, {}, "set 'numbering' to 'global'"),
        ({"cells": [[0, 1, 8]]}, {"numbering": "global"}, "0 to 8, but the mesh has 8"),
        ({"cells": np.uint64([[0, 1, 2**63]])}, {}, "use vertices"),
        ({"cells": [[0, 1, -5, -1]], "kinds": [5]}, MIXED, "use vertices -5 to 1"),
        ({"cells": [[0.0, 1, 2]]}, {}, "'cells' has to be a list of integers"),
        ({"cells": [0, 1, 2, 3]}, {}, "no multiple of a tri's 3"),
        ({}, {"shape": "quad"}, "has 3 vertices in 'cells', but a quad has 4"),
        ({"cells": [[0, 1, 2, 3]]}, {"shape": "lagrange_tri"}, r"has one of \(3, 6, 10"),
        ({}, {"shape": "triangle"}, "is 'triangle'; it has to be one of point, line, tri"),
        ({}, {"connectivity": "cels"}, "names 'cels', which the step lacks"),
        ({}, {"connectivity": 3}, "has to be set to the name of a variable"),
        ({}, {"index_base": "1"}, "has to be an integer"),
        ({}, {"topologies/m/type": "uniform"}, "needs no topology"),
        ({}, {"topologies/m/coordset": "other"}, "'coordsets/other/values' has to be set"),
        ({"xy": np.ones((2, 4))}, {}, r"'xy' is float64 with shape \(4, 4\)"),
        ({"xy": SQUARE["xy"] * [1, np.nan]}, {}, "missing or not finite in 'xy'"),
        ({"u": [1, 2, 3]}, {}, "rank 0 put 3 rows of 'u', but has 4 vertices; .* 2 cells"),
        ({"g": [0]}, {"ghosts": "g"}, "1 rows of 'g', but has 2 cells"),
        ({"cells": FLAT}, {"shape": "polygonal"}, "need 'sizes' or 'offsets'"),
        ({"cells": FLAT}, {"shape": "mixed"}, "elements/shapes' has to be set"),
        ({"cells": FLAT, "kinds": [5, 42]}, MIXED, "put 42 into 'kinds'"),
        ({"cells": FLAT, "kinds": [5, 9]}, MIXED, "7 vertices in all"),
        ({"cells": FLAT, "kinds": [5, 7]}, MIXED, "need 'sizes'"),
        ({"cells": FLAT, "kinds": [5, 5], "n": [3]}, MIXED | {"sizes": "n"}, "1 entries of 'n'"),
        ({"cells": FLAT, "kinds": [1, 1]}, MIXED | {"shape_map/trio": 1}, "none of the shapes"),
        ({"cells": FLAT, "n": [2, 4]}, POLYGONS, "a polygonal has at least 3"),
        ({"cells": FLAT, "n": [2**62] * 4 + [6]}, POLYGONS, "does not fit"),
        ({"cells": FLAT, "n": [3, 3], "at": [6, 9]}, POLYGONS | {"offsets": "at"}, "its own 6"),
    ]:
        step = written(lambda s, _, a=arrays, c=changes: put_square(s, a, **c), 2)
        assert re.search(message, faults_of(step)), (message, faults_of(step))


def test_a_wrong_grid_is_named_and_hides_no_other(written):
    u, level = np.ones((3, 4)), {("u_lvl1", "level"): 1}
    bent = {(None, "topologies/m/type"): "structured", (None, "coordsets/m/values"): ["X", "Y"]}
    axis = {("u", "dims"): ["j", "lon"]}
    for arrays, attributes, message in [
        ({"u": u}, {("u", "association"): "cell"}, "not 'vertex' or 'element'"),
        ({"u": u}, {("u", "spacing"): np.nan}, "not finite"),
        ({"u": u}, {("u", "topology"): "m"}, "no attribute 'topologies/m/type'"),
        ({"u": u, "lon": np.arange(7)}, axis, "'lon' needs 4 coordinates; it has 7"),
        ({"u": u, "lon": np.arange(4)}, axis | {("u", "association"): "element"}, "needs 5"),
        ({"u": u, "lon": np.array([0, 2, 1, 3])}, axis, "turns at index 1"),
        ({"u": u, "lon": np.array([0, 1, np.nan, 3])}, axis, "not finite at index 2"),
        ({"u": u, "u_lvl1": u}, level, "set 'spacing' on each level's variable"),
        ({"u": u, "u_lvl1": u}, level | {("u_lvl1", "spacing"): 0.4}, "no whole fraction"),
        ({"u": u, "u_lvl1": u}, level | {("u_lvl1", "spacing"): 0}, "positive spacing"),
        (
            {"u": u, "u_lvl1": u},
            level | {("u_lvl1", "spacing"): 0.5, ("u_lvl1", "origin"): 0.2},
            "no whole number of cells",
        ),
        ({"u_lvl1": u}, {("u_lvl1", "level"): -1}, "from 0 to 63"),
        ({"X": u, "Y": u.T}, bent, "the coordinates have the shapes"),
        ({"X": u, "Y": u, "u": u.T}, bent | {("u", "topology"): "m"}, "does not fit the points"),
    ]:

        def put(step, _, arrays=arrays, attributes=attributes):
            for (owner, name), value in attributes.items():
                step.put_attribute(name, value, variable=owner)
            step.put_many(arrays | {"image": SQUARE["image"]})

        assert re.search(message, faults := faults_of(written(put))), (message, faults)


def test_an_undeclared_overlap_leaves_out_only_its_field(written):
    def put(step, rank):
        step.put("u", np.ones((2, 3)), shape=(3, 3), start=(rank, 0))
        step.put("v", np.ones((rank + 1, 3)), shape=(3, 3), start=(rank, 0))

    scene = Scene(written(put, 2))
    assert [type(problem) for problem in scene.problems] == [gstage.Conflict]
    assert list(scene.meshes[0].fetch()[0].point_data) == ["v"]


def test_cells_at_points_without_coordinates_are_hidden(written):
    points = grid_points(np.arange(3.0), np.arange(4.0))
    points[0, 0] = np.nan
    (dataset,) = only_mesh(written(lambda step, _: mesh.structured(step, "m", points))).fetch()
    assert dataset.cell_ghosts.tolist() == [HIDDEN_CELL] + [0] * 5
    assert np.isfinite(dataset.points).all()


def test_ghost_marks_of_a_curvilinear_grid(step_of):
    y, x = np.indices((2, 3))
    paths = {"topologies/m/type": "structured", "coordsets/m/values": ["X", "Y"]}
    paths |= {"topologies/m/elements/ghosts": "cell", "coordsets/m/ghosts": "node"}
    arrays = {"X": x, "Y": y, "cell": np.array([[0, 5]]), "node": x == 2, "u": np.ones((1, 2, 3))}
    found = only_mesh(step_of(arrays, {(None, path): value for path, value in paths.items()}))
    (dataset,) = found.fetch()
    assert (dataset.cell_ghosts.tolist(), dataset.point_ghosts.tolist()) == ([0, 1], [0, 0, 1] * 2)
    assert (dataset.cell_ghosts.dtype, dataset.point_ghosts.dtype) == (np.uint8, np.uint8)
    assert (list(dataset.point_data), dataset.cell_data["u"].shape) == ([], (2, 3))


def test_particles_of_two_kinds(written):
    def put(step, rank):
        for kind, count in (("ions", 5 * rank), ("dust", 0)):
            mesh.particles(step, kind, np.ones((count, 2)), {"id": np.arange(count)})

    ions = only_mesh(written(put, 3))
    (dataset,) = ions.fetch(ions.share(1, 2, every=3))
    assert (ions.name, dataset.point_data["ions/id"][:, 0].tolist()) == ("ions", [1, 4, 7])


def test_the_helpers_name_what_is_wrong(start):
    points = np.ones((4, 2))
    with start().writer() as writer, writer.step() as s:
        for call, message in [
            (lambda: mesh.unstructured(s, "m", points, SQUARE["cells"]), "say which shape"),
            (lambda: mesh.unstructured(s, "m", points, [[0, 1, 2]]), "say which shape"),
            (lambda: mesh.unstructured(s, "m", points, SQUARE["cells"].T, "tri"), "a row for each"),
            (lambda: mesh.unstructured(s, "m", points.T, [[0, 1, 2]], "tri"), r"not \(N, 2\)"),
            (lambda: mesh.unstructured(s, "m", points, {"triangle": []}), "is none of point"),
            (lambda: mesh.uniform(s, 0.1, vertex={"u": points}), "a number for each"),
            (lambda: mesh.uniform(s, (1, 1, 1), vertex={"u": points}), "the grid has 3 axes"),
            (
                lambda: mesh.uniform(s, (1, 1), vertex={"u": points}, start=(1, 0)),
                "needs the shape",
            ),
            (lambda: mesh.amr(s, "u", 0, [], cells=[4], spacing=[1, 1]), "a number of cells"),
        ]:
            with pytest.raises(gstage.Invalid, match=message):
                call()


def flattened(groups):
    """openPMD's attributes, as they come through ADIOS2 if they belong to no variable."""
    return {(None, f"{path}/{k}"): v for path, own in groups.items() for k, v in own.items()}


@pytest.mark.parametrize("encoding", ["/data", "/data/{}"])
def test_an_openpmd_series(step_of, encoding):
    grid = {"axisLabels": ["x", "z"], "gridSpacing": [1, 2], "gridGlobalOffset": [5, 6]}
    grid["gridUnitSI"] = 0.5
    values = np.arange(6.0).reshape(2, 3)
    for number, count in ((10, 4), (20, 3)):
        it = encoding.format(number)
        fields, ions = f"{it}/fields", f"{it}/particles/ions"
        arrays = {f"{fields}/{name}": values for name in ("E/x", "E/z", "J/x", "J/y")}
        arrays |= {f"{ions}/position/{axis}": np.arange(count) for axis in "xz"}
        groups = {
            "": {"openPMD": "1.1.0", "meshesPath": "fields/", "particlesPath": "particles/"},
            it: {"time": number, "timeUnitSI": 0.25},
            f"{fields}/E": grid,
            f"{fields}/E/y": {"value": 7.0, "shape": [2, 3], "position": [0.5, 0.5]},
            f"{fields}/J": grid | {"dataOrder": "F", "axisLabels": ["z", "x"]},
            f"{fields}/broken": {"value": 1.0, "shape": [2], "axisLabels": ["x"]},
            f"{ions}/positionOffset/x": {"value": 2, "shape": count, "unitSI": 100.0},
            f"{ions}/charge": {"value": -1.0, "shape": count, "unitSI": 3.0},
        }
        own = {(f"{fields}/E/{axis}", "position"): [0.5, 0.5] for axis in "xz"}
        own |= {(f"{fields}/J/x", "position"): [0, 0.5], (f"{fields}/E/z", "unitSI"): 10.0}
        own[f"{ions}/position/x", "unitSI"] = 2.0
        step = step_of(arrays, flattened(groups) | own)
        scene = Scene(step)
        assert (time_of(step), scene.others) == (number / 4, [])
        assert "broken/gridSpacing' has to be 1 numbers" in str(*scene.problems)
        assert {m.name: (m.dims, m.origin, m.spacing) for m in scene.meshes} == {
            "E": ((3, 1, 4), (2.5, 0, 3), (0.5, 1, 1)),
            "J/x": ((2, 1, 3), (3.5, 0, 2.5), (1, 1, 0.5)),
            "J/y": ((2, 1, 3), (3, 0, 2.5), (1, 1, 0.5)),
            "ions": (None, None, None),
        }
        vectors = scene.find(f"{fields}/E/z")[0].fetch()[0].cell_data["E"]
        assert vectors.tolist() == [[value, 7, 10 * value] for value in values.T.flat]
        (dataset,) = scene.find("ions/charge")[0].fetch()
        assert dataset.points.tolist() == [[200 + 2 * n, 0, n] for n in range(count)]
        assert dataset.point_data["charge"].tolist() == [[-3]] * count
    old = {"/data/10/time", "__openPMD_groups/data/10"} if "{}" in encoding else set()
    assert openpmd.other_iterations(step, [*old, f"{it}/time", "/openPMD", "/data/snapshot"]) == old
    assert openpmd.lasting_name(f"{fields}/E/x") == "/data/fields/E/x"


def test_the_mesh_of_a_vtk_xml_attribute(written):
    """Both ranks have the second triangle, as DOLFINx writes a ghost cell."""
    xml = """<VTKFile type="UnstructuredGrid"><UnstructuredGrid><Piece>
        <Points><DataArray Name="geometry"/></Points>
        <PointData><DataArray Name="TIME">step</DataArray><DataArray Name="u"/></PointData>
        </Piece></UnstructuredGrid></VTKFile>"""

    def put(step, rank):
        ids, cells = [([0, 1, 2, 3], [[3, 0, 1, 2], [3, 0, 2, 3]]), ([3, 2, 0], [[3, 2, 1, 0]])][
            rank
        ]
        step.put_attribute("vtk.xml", xml)
        step.put_many({"types": 69, "step": 0.5})
        points = SQUARE["xy"][ids]
        arrays = {"geometry": points, "connectivity": cells, "vtkOriginalPointIds": ids}
        for name, array in (arrays | {"u": heights(points)[:, None]}).items():
            step.put(name, np.asarray(array), local=True)

    step = written(put, 2)
    assert time_of(step) == 0.5
    assert measure(only_mesh(step).fetch(), c=None) == (2, (0, 1, 0, 1, 0, 0), 1, 1.5, 0, 1)


class Garbler:
    """Stands for a writer's step, and spoils a few of the attributes and arrays that pass."""

    def __init__(self, step, rng):
        self._step, self._rng = step, rng

    def _choose(self, right, *wrong):
        return wrong[self._rng.integers(len(wrong))] if self._rng.random() < 0.06 else right

    def put_attribute(self, name, value, variable=None):
        wrong = ("", "u", "mixed", "element", ["c", "u"], 0, -1, 2, 1e300, np.nan, [1, 2], [], 1j)
        if not name.startswith("gstage"):
            value = self._choose(value, *wrong)
        self._step.put_attribute(name, value, variable=variable)

    def put(self, name, array, **options):
        a = np.asarray(array)
        with np.errstate(all="ignore"):
            wrong = (
                a[1:],
                a[:0],
                a.T,
                a.ravel(),
                a[..., None],
                a[..., :1],
                a + 1,
                a * np.int64(-7),
                a * 1j,
            )
            array = self._choose(a, *wrong, a.astype(np.uint8), a.astype(np.float16), a != 0)
        with contextlib.suppress(gstage.Error):
            self._step.put(name, array, **options)

    def put_many(self, arrays, **options):
        for name, array in arrays.items():
            self.put(name, array, **options)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_garbled_mesh_gives_an_error_or_datasets_that_vtk_can_take(start, reader, name):
    daemon = start()
    for seed in range(int(os.environ.get("GSTAGE_GARBLED_MESHES", "8"))):

        def put(step, rank, seed=seed):  # With odd seeds, the ranks agree on their mistakes.
            SAMPLES[name].put(Garbler(step, np.random.default_rng([seed, seed % 2 or rank])), rank)

        sample_meshes.write_ranks(daemon, put, f"s{seed}")
        with reader(f"s{seed}", include_ended=True) as steps:
            for found in Scene(steps.next_step()).meshes:
                shares = [*found.partitions, *found.share(1, 5)]
                with contextlib.suppress(gstage.Invalid):
                    for dataset in found.fetch(shares):
                        check_sizes(dataset)


def check_sizes(dataset):
    points, cells = len(points_of(dataset)), dataset.partition.cell_count
    assert all(len(a) == points for a in dataset.point_data.values())
    assert all(len(a) == cells for a in dataset.cell_data.values())
    assert dataset.cell_ghosts is None or dataset.cell_ghosts.shape == (cells,)
    if dataset.types is not None:
        assert (len(dataset.types), len(dataset.offsets)) == (cells, cells + 1)
        assert dataset.offsets[-1] == len(dataset.connectivity)
        assert 0 <= dataset.connectivity.min() <= dataset.connectivity.max() < points
