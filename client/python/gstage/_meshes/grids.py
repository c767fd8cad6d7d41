"""Grids whose arrays are global: uniform and rectilinear ones, and what curvilinear ones share."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import Invalid
from ..variable import Variable
from . import boxes
from .layout import Layout, read_box
from .model import (
    Dataset,
    Fetch,
    Field,
    Kind,
    Mesh,
    Partition,
    Triple,
    Vector,
    box_partition,
    dealt,
)
from .reads import Reads


def written_boxes(layouts: Sequence[Layout]) -> Any:
    """Disjoint boxes of the cells in which any of the arrays has values."""
    in_order = sorted(layouts, key=lambda layout: -sum(layout.in_cells))
    return boxes.disjoint(np.concatenate([layout.written_cells() for layout in in_order]))


def box_partitions(cells: Any, dims: Triple, first_number: int = 0, level: int = 0) -> Any:
    """A partition for each box of cells of a grid that has `dims` points."""
    points = np.where(np.array(dims) > 1, cells[:, 1] - cells[:, 0] + 1, 1)
    spans = zip(cells[:, 0].tolist(), points.tolist(), strict=True)
    return [
        box_partition(number, tuple(start), tuple(counts), level)
        for number, (start, counts) in enumerate(spans, first_number)
    ]


def _slab(whole: Partition, rank: int, size: int) -> Partition | None:
    """A rank's part of a box, which shares a plane of points with each of its neighbours."""
    longest = max((2, 1, 0), key=lambda direction: whole.dims[direction])
    cells = whole.cell_dims[longest]
    first, last = -(-cells * rank // size), -(-cells * (rank + 1) // size)
    start, dims = list(whole.start), list(whole.dims)
    start[longest] += first * whole.stride[longest]
    dims[longest] = min(last - first + 1, dims[longest])
    own = box_partition(whole.number, tuple(start), tuple(dims), stride=whole.stride)
    return own if first < last else None


class Grid(Mesh):
    """Global arrays that share their points, or the cells between them."""

    dims: Triple

    def __init__(self, name: str, kind: Kind, dims: Triple) -> None:
        super().__init__(name, kind)
        self.dims = dims

    def layouts(self, field: Field) -> list[Layout]:
        return list(field.parts)

    def _covering(self) -> list[Layout]:
        """The arrays whose blocks say where the grid has data."""
        return [layout for field in self.fields for layout in field.parts]

    def _list_partitions(self) -> list[Partition]:
        layouts = self._covering()
        if layouts and all(layout.has_holes for layout in layouts):
            return list(box_partitions(written_boxes(layouts), self.dims))
        return [box_partition(0, (0, 0, 0), self.dims)]

    def share(
        self, rank: int = 0, size: int = 1, *, window: Sequence[slice] = (), every: int = 1
    ) -> list[Partition]:
        parts = zip(self.dims, window or [slice(None)] * 3, strict=True)
        inside = [slice(*part.indices(count)) for count, part in parts]
        chosen = [found for partition in self.partitions if (found := partition.cut(inside))]
        if len(chosen) != 1:
            return dealt(chosen, rank, size)
        return [own] if (own := _slab(chosen[0], rank, size)) else []

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        arrays = [read_box(reads, field.parts, partition) for field in fields]
        yield
        dataset = Dataset(partition)
        for field, values in zip(fields, arrays, strict=True):
            dataset.data_of(field)[field.name] = values()
        return dataset


class Uniform(Grid):
    origin: Vector
    spacing: Vector

    def __init__(self, name: str, dims: Triple, origin: Vector, spacing: Vector) -> None:
        super().__init__(name, "uniform", dims)
        self.origin, self.spacing = origin, spacing

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        dataset = yield from super()._fetch(partition, fields, reads)
        start, stride = partition.start, partition.stride
        dataset.origin = tuple(self.origin[d] + self.spacing[d] * start[d] for d in range(3))
        dataset.spacing = tuple(self.spacing[d] * stride[d] for d in range(3))
        return dataset


class Ticks(NamedTuple):
    """The coordinates along an axis: those of a variable, or else evenly spaced ones."""

    variable: Variable | None
    origin: float = 0.0
    spacing: float = 1.0
    is_longitude: bool = False


class Rectilinear(Grid):
    def __init__(self, name: str, dims: Triple, ticks: Sequence[Ticks]) -> None:
        super().__init__(name, "rectilinear", dims)
        self._ticks = ticks
        self.geometry = [each.variable for each in ticks if each.variable is not None]

    @functools.cached_property
    def coordinates(self) -> list[Any]:
        """Fetches those of all points along x, y and z, in the order of the indices."""
        reads = Reads()
        pending = {variable.name: reads.shown(variable) for variable in self.geometry}
        reads.fetch()
        given = {name: values().astype(np.float64) for name, values in pending.items()}
        return [
            ticks.origin + ticks.spacing * np.arange(count)
            if ticks.variable is None
            else _checked(ticks.variable.name, given[ticks.variable.name], ticks.is_longitude)
            for ticks, count in zip(self._ticks, self.dims, strict=True)
        ]

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        dataset = yield from super()._fetch(partition, fields, reads)
        spans = zip(
            self.coordinates, partition.start, partition.dims, partition.stride, strict=True
        )
        own = [values[first::stride][:count] for values, first, count, stride in spans]
        ways = [slice(None, None, -1 if values[0] > values[-1] else 1) for values in own]
        dataset.coordinates = [values[way].copy() for values, way in zip(own, ways, strict=True)]
        for field in fields:
            dims = partition.dims if field.association == "vertex" else partition.cell_dims
            data = dataset.data_of(field)
            values = data[field.name]
            turned = values.reshape(*dims[::-1], values.shape[1])[tuple(ways[::-1])]
            data[field.name] = np.ascontiguousarray(turned).reshape(values.shape)
        return dataset


def _checked(name: str, values: Any, is_longitude: bool) -> Any:
    if not np.isfinite(values).all():
        place = np.isfinite(values).argmin()
        raise Invalid(f"the coordinate {name!r} is missing or not finite at index {place}")
    if _turn(values) is not None and is_longitude:  # such as 350, 355, 0, 5
        values = np.unwrap(values, period=360)
    if (turn := _turn(values)) is not None:
        raise Invalid(f"the coordinate {name!r} has to rise or to fall, but turns at index {turn}")
    return values


def _turn(values: Any) -> int | None:
    rises, falls = values[1:] > values[:-1], values[1:] < values[:-1]
    return int(max(rises.argmax(), falls.argmax())) if rises.any() and falls.any() else None
