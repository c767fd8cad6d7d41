"""Small meshes of every kind, with what a viewer has to find in each.

`write(daemon, name)` writes one as a step of the stream "s", from RANKS ranks of which the last has
nothing. Each has the fields "u" on its points and "c" in its cells, unless it is of particles. "u"
is `height` of the point, which is linear, so that any filter integrates it exactly.
"""

import contextlib
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gstage import mesh
from gstage._meshes.cells import DUPLICATE_CELL, HIDDEN_CELL

RANKS = 3


class Sample(NamedTuple):
    put: Callable  # takes the open step and the rank
    kind: str
    cells: int  # without ghosts, and without those that a finer level covers
    bounds: tuple  # the least and greatest x, then y, then z
    volume: float  # or the area; None for particles
    u_integral: float  # for particles, the sum
    c_integral: float
    marked_cells: int = 0  # the ghosts and the covered ones


def height(x, y, z=0):
    return x + 2 * y + 3 * z


def grid_points(*axes):
    """Takes the coordinates along z, y and x. The result's last axis has x, y and z."""
    return np.stack(np.meshgrid(*axes, indexing="ij")[::-1], axis=-1)


def heights(points):
    return height(*np.moveaxis(points, -1, 0))


def centres(edges):
    return (edges[1:] + edges[:-1]) / 2


def box_fields(*axes):
    """The field "c" is the height of each cell's centre, so it has the integral of "u" too."""
    return heights(grid_points(*axes)), heights(grid_points(*map(centres, axes)))


def box_sample(put, kind, cells, bounds, marked_cells=0):
    low, high = np.reshape(bounds, (3, 2)).T
    volume = float(np.prod((high - low)[high > low]))
    integral = volume * float(height(*(low + high) / 2))
    return Sample(put, kind, cells, bounds, volume, integral, integral, marked_cells)


def halves(rank, u, c):
    """Ranks 0 and 1 have half of the cells each, and share the points between them."""
    cuts = [0, len(c) // 2, len(c), len(c)]
    first, end = cuts[rank : rank + 2]
    points = slice(first, end + (end > first))
    fields = {"vertex": {"u": u[points]}, "element": {"c": c[first:end]}}
    return points, fields | {"start": (first, *[0] * (u.ndim - 1))}


Z, Y, X = 3 + np.arange(5) * 2.0, 2 + np.arange(4) * 1.0, 1 + np.arange(3) * 0.5
BOUNDS = (1, 2, 2, 5, 3, 11)


def put_uniform(step, rank):
    u, c = box_fields(Z, Y, X)
    mesh.uniform(step, (2, 1, 0.5), (3, 2, 1), shape=u.shape, **halves(rank, u, c)[1])


def put_plane(step, rank):
    u, c = box_fields(Y, X)
    mesh.uniform(step, (1, 0.5), (2, 1), shape=u.shape, **halves(rank, u, c)[1])


def put_ghost_layers(step, rank):
    """The ghost layers hold nonsense."""
    u, c = box_fields(Z, Y, X)
    step.put_attribute("spacing", (2, 1, 0.5))
    step.put_attribute("origin", (3, 2, 1))
    step.put_attribute("association", "element", variable="c")
    for name, whole in (("u", u), ("c", c)) if rank < 2 else ():
        block = (whole[:3], whole[1:])[rank].copy()
        block[rank - 1] = -999
        step.put(name, block, shape=whole.shape, start=(rank, 0, 0), ghosts=1)


def put_patch(step, rank):
    """A small part of a large grid."""
    u, c = box_fields(Z, Y, X)
    fields = halves(rank, u, c)[1]
    fields["start"] = np.add(fields["start"], 100)
    mesh.uniform(step, (2, 1, 0.5), (-197, -98, -49), shape=(256, 256, 256), **fields)


def put_rectilinear(step, rank):
    """Pressure and latitude fall."""
    axes = {"pressure": [10, 8.5, 5, 2, 1], "lat": [6, 2, -1, -3], "lon": [0, 1, 4]}
    axes = {name: np.array(values, float) for name, values in axes.items()}
    mesh.rectilinear(step, axes, **halves(rank, *box_fields(*axes.values()))[1])


def sheared():
    """The box, with x shifted by y. Its volume is the same."""
    points, middles = grid_points(Z, Y, X), grid_points(*map(centres, (Z, Y, X)))
    for each in (points, middles):
        each[..., 0] += each[..., 1]
    return points, heights(points), heights(middles)


def put_curvilinear(step, rank):
    points, u, c = sheared()
    own, fields = halves(rank, u, c)
    mesh.structured(step, "bent", points[own], shape=u.shape, **fields)


def put_multiblock(step, rank):
    """Three blocks of different shapes."""
    points, u, c = sheared()
    blocks = [[(0, 2, 0, 3)], [(2, 4, 0, 1), (2, 4, 1, 3)], []][rank]
    for k, k_end, j, j_end in blocks:
        own = np.s_[k : k_end + 1, j : j_end + 1]
        fields = {"vertex": {"u": u[own]}, "element": {"c": c[k:k_end, j:j_end]}}
        mesh.structured(step, "bent", points[own], **fields)


def hexahedra(shape):
    """The cells of a grid of points, in VTK's order."""
    n = np.arange(np.prod(shape)).reshape(shape)
    ends = (slice(None, -1), slice(1, None))
    square = ((0, 0), (0, 1), (1, 1), (1, 0))
    corners = [n[ends[k], ends[j], ends[i]].ravel() for k in (0, 1) for j, i in square]
    return np.stack(corners, axis=1)


TETS = [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]]
WEDGES = [[0, 2, 1, 4, 6, 5], [0, 3, 2, 4, 7, 6]]
PYRAMIDS = [[0, 1, 2, 3, 6], [0, 4, 5, 1, 6], [0, 3, 7, 4, 6]]


def split(cubes, pattern):
    return cubes[:, pattern].reshape(-1, len(pattern[0]))


def centre_heights(points, cells, shape=""):
    """The height of each cell's centroid."""
    weights = np.array([3, 3, 3, 3, 4]) if shape == "pyramid" else np.ones(cells.shape[1])
    return heights(points)[cells] @ weights / weights.sum()


def put_tets(step, rank):
    """Each rank numbers its own points, and has a layer of ghost cells."""
    points = grid_points([Z[:4], Z[1:], Z[:0]][rank], Y, X)
    cells, points = split(hexahedra(points.shape[:3]), TETS), points.reshape(-1, 3)
    ghosts = (points[cells, 2].mean(axis=1) > Z[2]) == (rank == 0)
    fields = {"u": heights(points)}, {"c": np.where(ghosts, -999, centre_heights(points, cells))}
    mesh.unstructured(
        step, "solid", points, cells, "tet", vertex=fields[0], element=fields[1], ghosts=ghosts
    )


def put_global(step, rank):
    """Each rank has some points, in no order, and its cells use those of both."""
    order = np.random.default_rng(0).permutation(60)
    points = grid_points(Z, Y, X).reshape(-1, 3)[order]
    cells = np.argsort(order)[hexahedra((5, 4, 3))][[slice(10), slice(10, 24), slice(0)][rank]]
    own = points[[slice(35), slice(35, 60), slice(0)][rank]]
    fields = {"vertex": {"u": heights(own)}, "element": {"c": centre_heights(points, cells)}}
    mesh.unstructured(step, "solid", own, cells, "hex", numbering="global", **fields)


def put_mixed(step, rank):
    """A layer each of hexahedra, tetrahedra, wedges and pyramids."""
    points = grid_points([Z[:3], Z[2:], Z[:0]][rank], Y, X)
    cubes, points = hexahedra(points.shape[:3]), points.reshape(-1, 3)
    cells = [
        {"hex": cubes[:6], "tet": split(cubes[6:], TETS)},
        {"wedge": split(cubes[:6], WEDGES), "pyramid": split(cubes[6:], PYRAMIDS)},
        {},
    ][rank]
    c = [value for shape, each in cells.items() for value in centre_heights(points, each, shape)]
    mesh.unstructured(step, "solid", points, cells, vertex={"u": heights(points)}, element={"c": c})


def put_polygons(step, rank):
    """By attributes alone, as from Fortran: a square, two triangles and a pentagon in a row."""
    for name, value in {
        "coordsets/nodes/values": ["px", "py"],
        "topologies/flat/type": "unstructured",
        "topologies/flat/coordset": "nodes",
        "topologies/flat/elements/shape": "mixed",
        "topologies/flat/elements/index_base": 1,
        **{f"topologies/flat/elements/{key}": key for key in ("shapes", "sizes", "offsets")},
        "topologies/flat/elements/connectivity": "cells",
        "topologies/flat/elements/shape_map/tri": 1,
        "topologies/flat/elements/shape_map/quad": 2,
        "topologies/flat/elements/shape_map/polygonal": 3,
    }.items():
        step.put_attribute(name, value)
    if rank == 0:
        x, y = np.array([[0, 1, 2, 3, 0, 1, 2, 3, 3], [0, 0, 0, 0, 1, 1, 1, 1, 0.5]])
        arrays = {"px": x, "py": y, "u": height(x, y), "c": [1.5, 7 / 3, 8 / 3, 3.5]}
        arrays["cells"] = [1, 2, 6, 5, 2, 3, 7, 2, 7, 6, 3, 4, 9, 8, 7]
        arrays |= {"shapes": [2, 1, 1, 3], "sizes": [4, 3, 3, 5], "offsets": [1, 5, 8, 11]}
        step.put_many(arrays)


#: For each level, the first cell and the size of each box, along z, y and x.
AMR_BOXES = [
    [((0, 0, 0), (4, 8, 8)), ((4, 0, 0), (4, 8, 8))],
    [((4, 4, 4), (4, 8, 4)), ((4, 4, 8), (4, 8, 4)), ((8, 4, 4), (4, 4, 4))],
    [((12, 12, 12), (4, 4, 8))],
]


FLAT_AMR_BOXES = [[((0, 0), (8, 8))], [((4, 4), (8, 4)), ((4, 8), (4, 4))]]


def put_amr(step, rank, levels=AMR_BOXES):
    """The boxes of "u" share faces."""
    for level, boxes in enumerate(levels):
        h, space = 0.5 / 2**level, range(len(boxes[0][0]))
        made = [
            (first, box_fields(*(h * (first[d] + np.arange(size[d] + 1)) - 1 for d in space)))
            for first, size in (boxes[rank::2] if rank < 2 else [])
        ]
        where = {"cells": [8 << level for _ in space], "spacing": [h for _ in space], "origin": -1}
        mesh.amr(step, "u", level, [(at, u) for at, (u, _) in made], association="vertex", **where)
        mesh.amr(step, "c", level, [(at, c) for at, (_, c) in made], **where)


def put_flat_amr(step, rank):
    put_amr(step, rank, FLAT_AMR_BOXES)


def put_particles(step, rank):
    points = grid_points(Z, Y, X).reshape(-1, 3)[[slice(25), slice(25, 60), slice(0)][rank]]
    step.put_attribute("positions", "place")
    step.put_many({"place": points, "u": heights(points)}, joined=True)


SHEARED = box_sample(None, "structured", 24, BOUNDS)._replace(
    bounds=(3, 7, 2, 5, 3, 11), u_integral=792.0, c_integral=792.0
)
SAMPLES = {
    "uniform": box_sample(put_uniform, "uniform", 24, BOUNDS),
    "plane": box_sample(put_plane, "uniform", 6, (1, 2, 2, 5, 0, 0)),
    "ghost_layers": box_sample(put_ghost_layers, "uniform", 24, BOUNDS),
    "patch": box_sample(put_patch, "uniform", 24, BOUNDS),
    "rectilinear": box_sample(put_rectilinear, "rectilinear", 24, (0, 4, -3, 6, 1, 10)),
    "curvilinear": SHEARED._replace(put=put_curvilinear),
    "multiblock": SHEARED._replace(put=put_multiblock),
    "tets": box_sample(put_tets, "unstructured", 144, BOUNDS, marked_cells=72),
    "global": box_sample(put_global, "unstructured", 24, BOUNDS),
    "mixed": box_sample(put_mixed, "unstructured", 6 + 36 + 12 + 18, BOUNDS),
    "polygons": box_sample(put_polygons, "unstructured", 4, (0, 3, 0, 1, 0, 0)),
    "amr": box_sample(put_amr, "amr", 512 + 320 + 128 - 56, (-1, 3) * 3, marked_cells=40 + 16),
    "flat_amr": box_sample(put_flat_amr, "amr", 64 + 48 - 12, (-1, 3, -1, 3, 0, 0), 12),
    "particles": Sample(put_particles, "points", 60, BOUNDS, None, 60 * 29.5, None),
}


def write_ranks(daemon, put, stream="s", steps=1, ranks=RANKS):
    """Writes a whole run, in which `put(step, rank)` fills each rank's part of each step."""
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(daemon.writer(stream, rank=rank, size=ranks))
            for rank in range(ranks)
        ]
        for _, rank in itertools.product(range(steps), range(ranks)):
            with writers[rank].step() as step:
                put(step, rank)


def write(daemon, name, stream="s", steps=1):
    """Writes a sample as a whole run, and returns what is known of it."""
    write_ranks(daemon, SAMPLES[name].put, stream, steps)
    return SAMPLES[name]


# What follows measures the datasets of gstage._meshes, without VTK.

SIMPLICES = {
    10: [[0, 1, 2, 3]],
    12: TETS,
    13: [[0, 2, 1, 3], [2, 1, 3, 4], [2, 4, 3, 5]],
    14: [[0, 1, 2, 4], [0, 2, 3, 4]],
}


def points_of(dataset):
    if dataset.points is not None:
        return dataset.points
    dims = dataset.partition.dims
    axes = dataset.coordinates or [
        dataset.origin[d] + dataset.spacing[d] * np.arange(dims[d]) for d in range(3)
    ]
    return grid_points(*axes[::-1]).reshape(-1, 3)


def cells_of(dataset):
    """VTK's type and the vertices of each cell."""
    if dataset.types is not None:
        cells = np.split(dataset.connectivity, dataset.offsets[1:-1])
        return list(zip(dataset.types, cells, strict=True))
    shape = [count for count in dataset.partition.dims[::-1] if count > 1]
    if len(shape) == 3:
        return [(12, cell) for cell in hexahedra(shape)]
    return [(9, cell[:4]) for cell in hexahedra((2, *shape))]


def measure(datasets, u="u", c="c"):
    """Returns what a Sample has after its kind."""
    everywhere = np.concatenate([points_of(dataset) for dataset in datasets])
    bounds = tuple(np.stack([everywhere.min(0), everywhere.max(0)], axis=1).ravel().tolist())
    if datasets[0].types is None and datasets[0].partition.dims == (1, 1, 1):
        return len(everywhere), bounds, None, sum(d.point_data[u].sum() for d in datasets), None, 0
    count, marked, sums = 0, 0, np.zeros(3)
    for dataset in datasets:
        points, ghosts = points_of(dataset), dataset.cell_ghosts
        for number, (vtk_type, cell) in enumerate(cells_of(dataset)):
            if ghosts is not None and ghosts[number] & (DUPLICATE_CELL | HIDDEN_CELL):
                marked += 1
                continue
            count += 1
            fan = [[0, corner, corner + 1] for corner in range(1, len(cell) - 1)]
            corners = cell[np.array(SIMPLICES.get(vtk_type, fan))]
            edges = points[corners[:, 1:]] - points[corners[:, :1]]
            if vtk_type in SIMPLICES:
                sizes = np.abs(np.linalg.det(edges)) / 6
            else:
                sizes = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2
            on_points = dataset.point_data[u][corners, 0].mean(axis=1) @ sizes if u else 0
            sums += (
                sizes.sum(),
                on_points,
                dataset.cell_data[c][number, 0] * sizes.sum() if c else 0,
            )
    return count, bounds, *sums.tolist(), marked


def check(found, sample):
    """Compares what `measure` returns, or the same numbers from a viewer, with a sample's."""
    for name, value in zip(Sample._fields[2:], found, strict=True):
        wanted = getattr(sample, name)
        assert value is wanted is None or np.allclose(value, wanted), (name, value, wanted)
