"""Structured meshes, which give the coordinates of each point of a grid."""

import dataclasses
from typing import Any

import numpy as np

from .._axes import COMPONENT, setting
from ..errors import Invalid
from ..variable import Variable
from .cells import HIDDEN_CELL
from .domains import filled, partners
from .grids import Grid
from .layout import COMPONENTS, Layout, grid_field, read_box
from .model import Dataset, Fetch, Field, Mesh, Partition, Source, as_points, box_partition
from .reads import Reads


def _roles(variable: Variable, space: int) -> tuple[int, ...]:
    """The last axis in space is the fastest. One more axis, by default the last, has components."""
    roles = list(range(space))[::-1]
    if variable.ndim == space + 1:
        names = setting(variable, "dims", {variable.ndim}, True) or []
        roles.insert(names.index(COMPONENT) if COMPONENT in names else space, COMPONENTS)
    elif variable.ndim != space:
        raise Invalid(
            f"{variable.name!r} has shape {variable.shape}, but the grid has {space} axes"
        )
    return tuple(roles)


def _fitted(layout: Layout, points: Layout, association: str | None) -> Layout:
    """Finds along which directions an array that lies on points by default lies in the cells."""
    lacking = [all_of_them - own for all_of_them, own in zip(points.dims, layout.dims, strict=True)]
    fitted = dataclasses.replace(layout, in_cells=tuple(count == 1 for count in lacking))
    if not set(lacking) <= {0, 1} or association not in (None, fitted.association):
        assert layout.source.variable is not None
        sizes = tuple(n for n, role in zip(points.shape, points.roles, strict=True) if role < 3)
        raise Invalid(
            f"{layout.source.variable.name!r} has shape {layout.shape}, which does not fit the "
            f"{ {'vertex': 'points', 'element': 'cells', None: 'points or cells'}[association] } "
            f"of a grid of {sizes} points"
        )
    return fitted


def _on_points(variable: Variable, space: int) -> Layout:
    return Layout(Source(variable), variable.shape, _roles(variable, space), (False,) * 3)


def _point_layouts(coordinates: list[Variable]) -> list[Layout]:
    first = coordinates[0]
    space = first.ndim - (len(coordinates) == 1)
    layouts = [_on_points(v, space) for v in coordinates] if 1 <= space <= 3 else []
    widths = [n for a in layouts for n, r in zip(a.shape, a.roles, strict=True) if r == COMPONENTS]
    if not layouts or len({v.shape for v in coordinates}) > 1 or not set(widths) <= {1, 2, 3}:
        raise Invalid(
            f"the coordinates have the shapes {[v.shape for v in coordinates]}; they have to be "
            "one array whose last axis is x, y and z, or an array for each, over up to three axes"
        )
    return layouts


def _set_points(dataset: Dataset, columns: Any) -> None:
    """Cells at a point without coordinates are hidden, and the point is moved out of the way."""
    dataset.points = points = as_points(columns)
    if (is_known := np.isfinite(points).all(axis=1)).all():
        return
    points[~is_known] = points[is_known.argmax()] if is_known.any() else 0
    is_lost = ~is_known.reshape(dataset.partition.dims[::-1])
    for axis in range(3):
        if is_lost.shape[axis] > 1:
            is_lost = np.delete(is_lost, 0, axis) | np.delete(is_lost, -1, axis)
    dataset.cell_ghosts = is_lost.ravel() * np.uint8(HIDDEN_CELL)


class Curvilinear(Grid):
    """One grid, whose arrays are global."""

    def __init__(self, name: str, coordinates: list[Variable]) -> None:
        self._points = _point_layouts(coordinates)
        super().__init__(name, "structured", self._points[0].dims)
        self.geometry = list(coordinates)
        self.axis_names = ("i", "j", "k")

    def field_of(self, variable: Variable, association: str | None) -> Field:
        """Raises `Invalid` unless the variable fits. Without an association, its shape decides."""
        space = sum(role < COMPONENTS for role in self._points[0].roles)
        layout = _fitted(_on_points(variable, space), self._points[0], association)
        return grid_field(variable.name, [layout])

    def _covering(self) -> list[Layout]:
        return self._points

    def _list_partitions(self) -> list[Partition]:
        return super()._list_partitions() if all(self.dims) else []

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        points = read_box(reads, self._points, partition)
        dataset = yield from super()._fetch(partition, fields, reads)
        _set_points(dataset, points())
        return dataset


class Multiblock(Mesh):
    """Grids of their own, one for each put of local arrays."""

    def __init__(self, name: str, coordinates: list[Variable]) -> None:
        super().__init__(name, "structured")
        self.geometry = list(coordinates)
        self.axis_names = ("i", "j", "k")
        wholes = _point_layouts(coordinates)
        self._space = sum(role < COMPONENTS for role in wholes[0].roles)
        self._points = list(zip(*map(self._blocks_of, coordinates), strict=True))
        for first, *others in self._points:
            for layout in others:
                _fitted(layout, first, "vertex")

    def _blocks_of(self, variable: Variable) -> list[Layout]:
        whole = _on_points(variable, self._space)
        blocks = partners(self.geometry[0], variable)
        if len(filled(blocks)) != len(filled(variable.blocks)):
            raise Invalid(f"{variable.name!r} has blocks where {self.geometry[0].name!r} has none")
        return [dataclasses.replace(whole, shape=b.shape, corner=b.start) for b in blocks]

    def field_of(self, variable: Variable, association: str | None) -> Field:
        """Raises `Invalid` unless the variable fits. Without an association, its shape decides."""
        layouts = []
        for layout, points in zip(self._blocks_of(variable), self._points, strict=True):
            layouts.append(_fitted(layout, points[0], association))
            association = layouts[-1].association
        field = grid_field(variable.name, layouts[:1] or [_on_points(variable, self._space)])
        return dataclasses.replace(field, parts=layouts)

    def layouts(self, field: Field) -> list[Layout]:
        return list(field.parts)

    def _list_partitions(self) -> list[Partition]:
        return [box_partition(n, (0, 0, 0), own[0].dims) for n, own in enumerate(self._points)]

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        points = read_box(reads, self._points[partition.number], partition)
        arrays = [read_box(reads, [field.parts[partition.number]], partition) for field in fields]
        yield
        dataset = Dataset(partition)
        _set_points(dataset, points())
        for field, values in zip(fields, arrays, strict=True):
            dataset.data_of(field)[field.name] = values()
        return dataset
