"""Particles and unstructured meshes, seen along one direction. Cells with a volume are cut."""

import re
from typing import Any

import numpy as np

from .._meshes import Dataset, Field, Mesh, read_shown
from .._meshes.cells import SHAPES
from .raster import DEPTH, between, image_of, runs
from .sketch import Dots, Sketch, column, directions_along, drawable, ends_of
from .subject import Subject

_MOST_DOTS = 50_000
#: So many presses of a key move the cut from one side of the mesh to the other.
_CUTS = 50
#: Divide a cell, by the places of its vertices in VTK's order. One of higher order starts with its
#: corners, and is drawn by them unless it has a row of its own.
_SIMPLICES = {
    "tri": [(0, 1, 2)],
    "tri6": [(0, 3, 5), (3, 1, 4), (5, 4, 2), (3, 4, 5)],
    "quad": [(0, 1, 2), (0, 2, 3)],
    "tet": [(0, 1, 2, 3)],
    "pyramid": [(0, 1, 2, 4), (0, 2, 3, 4)],
    "wedge": [(0, 1, 2, 3), (1, 2, 3, 4), (2, 3, 4, 5)],
    "hex": [(0, a, b, 6) for a, b in ((1, 2), (2, 3), (3, 7), (7, 4), (4, 5), (5, 1))],
}
_DIVISIONS = {
    shape.vtk_type: np.array(table)
    for name, shape in SHAPES.items()
    if (table := _SIMPLICES.get(name) or _SIMPLICES.get(re.sub(r"lagrange_|\d", "", name)))
}
_VOLUMES = [vtk_type for vtk_type, table in _DIVISIONS.items() if table.shape[1] == 4]
_SURFACES = [SHAPES["polygonal"].vtk_type, *(_DIVISIONS.keys() - _VOLUMES)]
#: With a tetrahedron's corners sorted by depth, and one, two or three of them behind the plane:
#: the triangles of the cut, by the edges on which their corners lie.
_CUT_TRIANGLES = {
    1: [((0, 1), (0, 2), (0, 3))],
    2: [((0, 2), (0, 3), (1, 3)), ((0, 2), (1, 3), (1, 2))],
    3: [((0, 3), (1, 3), (2, 3))],
}


def _directions(points: list[Any], along: int | None) -> list[int]:
    """Points that lie in a plane are seen from the front, whatever `along` says."""
    filled, wanted = [part for part in points if len(part)], 2 if along is None else along
    flat = (n for n in (wanted, 2, 1, 0) if all((p[:, n] == filled[0][0, n]).all() for p in filled))
    return directions_along(next(flat, wanted))


def _labels(directions: list[int]) -> tuple[str, str]:
    return "xyz"[directions[0]], "xyz"[directions[1]]


def _thinning(every: int) -> str:
    return "" if every == 1 else f", 1 in {every} points"


def of_points(subject: Subject, mesh: Mesh, along: int | None) -> Sketch:
    """Particles, or the vertices of a mesh that is shown bare."""
    count = sum(partition.point_count for partition in mesh.partitions)
    every = -(-count // _MOST_DOTS) or 1
    if mesh.kind == "points":
        parts = [dataset.points for dataset in mesh.fetch(mesh.share(every=every), fields=[])]
    else:
        parts = [dataset.points[::every] for dataset in mesh.fetch(fields=[])]
    points = drawable(np.concatenate([np.zeros((0, 3)), *parts]))
    values, is_modulus = None, False
    if subject.field and count:
        values, is_modulus = column(read_shown(subject.variable, slice(None, None, every)))
    directions = _directions([points], along)
    dots = Dots(points[:, directions[0]], points[:, directions[1]], values)
    return Sketch(_thinning(every), _labels(directions), [dots], is_modulus=is_modulus)


class _Part:
    """The cells of a dataset without its ghosts, and a value for each vertex or each cell."""

    def __init__(self, dataset: Dataset, field: Field, directions: list[int]) -> None:
        self._dataset = dataset
        self.points = dataset.points[:, directions]
        self._is_of_cells = field.association == "element"
        self._values, self.is_modulus = column(dataset.data_of(field)[field.name])
        self._is_own = True if dataset.cell_ghosts is None else dataset.cell_ghosts == 0

    def own_values(self) -> Any:
        """Ghost cells can hold anything."""
        return self._values[self.cells()] if self._is_of_cells else self._values

    def cells(self, types: list[int] | None = None) -> Any:
        return np.flatnonzero(np.isin(self._dataset.types, types or range(256)) & self._is_own)

    def _corners(self, cells: Any, places: Any) -> Any:
        """`places` has a row of places within each cell. The result is as `image_of` takes it."""
        ids = self._dataset.connectivity[self._dataset.offsets[cells, None] + places]
        corners = np.empty((*ids.shape, 4))
        corners[..., :3] = self.points[ids]
        corners[..., 3] = self._values[cells, None] if self._is_of_cells else self._values[ids]
        return corners

    def _simplices(self, cells: Any) -> list[Any]:
        found, types = [], self._dataset.types[cells]
        for vtk_type in np.unique(types).tolist():
            chosen = cells[types == vtk_type]
            if vtk_type in _DIVISIONS:
                found += [self._corners(chosen, places) for places in _DIVISIONS[vtk_type]]
            else:  # A polygon is a fan.
                owners, second = runs(1, np.diff(self._dataset.offsets)[chosen] - 2)
                found += [self._corners(chosen[owners], np.c_[0 * second, second, second + 1])]
        return found

    def surface(self) -> list[Any]:
        return self._simplices(self.cells(_SURFACES))

    def cut(self, depth: float) -> list[Any]:
        offsets, cells = self._dataset.offsets, self.cells(_VOLUMES)
        if not len(cells):
            return []
        is_before = (self.points[:, DEPTH] > depth)[self._dataset.connectivity]
        has_some, has_all = (
            test.reduceat(is_before, offsets[:-1])[cells]
            for test in (np.logical_or, np.logical_and)
        )
        triangles = []
        for each in self._simplices(cells[has_some & ~has_all]):
            tets = np.take_along_axis(each, np.argsort(each[:, :, DEPTH], axis=1)[:, :, None], 1)
            behind = (tets[:, :, DEPTH] <= depth).sum(1)
            for count, table in _CUT_TRIANGLES.items():
                own = tets[behind == count]
                triangles += [
                    np.stack([between(own[:, a], own[:, b], DEPTH, depth) for a, b in edges], 1)
                    for edges in table
                ]
        return triangles

    def dots(self) -> Any:
        """The vertices of the cells, with the axes point and `ACROSS` to `VALUE`."""
        cells = self.cells()
        owners, places = runs(0, np.diff(self._dataset.offsets)[cells])
        return self._corners(cells[owners], places[:, None])[:, 0]


def of_cells(mesh: Mesh, field: Field, along: int | None, shift: int) -> Sketch:
    datasets = mesh.fetch(fields=[field])
    directions = _directions([dataset.points for dataset in datasets], along)
    parts = [_Part(dataset, field, directions) for dataset in datasets]
    sketch = Sketch("", _labels(directions), [], is_modulus=any(p.is_modulus for p in parts))
    sketch.ends = ends_of(np.concatenate([np.zeros(0), *(part.own_values() for part in parts)]))
    if any(len(part.cells(_VOLUMES)) for part in parts):
        depths = np.concatenate([part.points[:, DEPTH] for part in parts])
        low, high = float(np.nanmin(depths)), float(np.nanmax(depths))
        sketch.shift = min(max(shift, -_CUTS // 2), _CUTS // 2 - 1)
        depth = (low + high) / 2 + (high - low) * sketch.shift / _CUTS
        sketch.note = f" at {'xyz'[directions[2]]} = {depth:.4g}"
        triangles = [found for part in parts for found in part.cut(depth)]
    elif not (triangles := [found for part in parts for found in part.surface()]):
        corners = np.concatenate([np.zeros((0, 4)), *(part.dots() for part in parts)])
        every = -(-len(corners) // _MOST_DOTS) or 1
        across, up, _, values = drawable(corners[::every]).T
        sketch.note, sketch.layers = _thinning(every), [Dots(across, up, values)]
    if image := image_of(triangles):
        sketch.layers = [image]
    return sketch
