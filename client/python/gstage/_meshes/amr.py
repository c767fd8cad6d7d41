"""Hierarchies of uniform grids, each of which refines parts of the one before."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ..errors import Invalid
from . import boxes
from .cells import COVERED_CELL
from .grids import box_partitions, written_boxes
from .layout import COMPONENTS, Layout, grid_field, read_box
from .model import Dataset, Fetch, Field, Level, Mesh, Partition, Triple, Vector
from .reads import Reads

_TOLERANCE = 1e-3  # of a cell, which leaves room for attributes in single precision
_MOST_CELLS = 2**48  # along a direction, so that floats count them exactly


class Placed(NamedTuple):
    """A field's components on a uniform grid."""

    layouts: list[Layout]
    origin: Vector
    spacing: Vector

    @property
    def dims(self) -> Triple:
        return self.layouts[0].dims

    @property
    def components(self) -> int:
        """As VTK counts them, with two for a complex number."""
        return sum(
            dict(zip(layout.roles, layout.shape, strict=True)).get(COMPONENTS, 1)
            * (2 if (v := layout.source.variable) is not None and v.dtype.kind == "c" else 1)
            for layout in self.layouts
        )

    def has_grid_of(self, other: "Placed") -> bool:
        own, others = (np.array([p.origin, np.multiply(p.spacing, p.dims)]) for p in (self, other))
        is_near = np.abs(own - others) <= _TOLERANCE * np.abs(self.spacing)
        return self.dims == other.dims and bool(is_near.all())


def _ratio(coarse: Placed, fine: Placed) -> Triple | None:
    exact = [coarse.spacing[d] / fine.spacing[d] if fine.dims[d] > 1 else 1 for d in range(3)]
    ratio = tuple(map(round, exact))
    is_whole = all(math.isclose(a, b, rel_tol=1e-5) for a, b in zip(exact, ratio, strict=True))
    return ratio if is_whole and max(ratio) > 1 else None


def _first(base: Placed, level: Placed) -> Triple | None:
    """The index of a level's first point, counted in its own cells from the base's origin."""
    exact = np.subtract(level.origin, base.origin) / level.spacing
    is_whole = np.abs(exact - exact.round()).max() <= _TOLERANCE
    return tuple(int(index) for index in exact.round()) if is_whole else None


def _fault(levels: dict[int, Placed]) -> str | None:
    """Why the levels are no hierarchy."""
    numbers = sorted(levels)
    base = levels[numbers[0]]
    for number in numbers:
        level = levels[number]
        if not all(0 < x < math.inf for x in level.spacing) or not np.isfinite(level.origin).all():
            return f"level {number} needs a positive spacing and a finite origin"
        if [count > 1 for count in level.dims] != [count > 1 for count in base.dims]:
            return f"levels {numbers[0]} and {number} have different axes"
        reach = (
            (abs(level.origin[d] - base.origin[d]) + base.spacing[d] * base.dims[d])
            / level.spacing[d]
            for d in range(3)
        )
        if max(reach) > _MOST_CELLS:
            return f"the domain is more than 2^48 of level {number}'s cells wide"
    for before, number in itertools.pairwise(numbers):
        if not _ratio(levels[before], levels[number]):
            return (
                f"the spacing of level {number}, {levels[number].spacing} along x, y and z, is no "
                f"whole fraction of level {before}'s, {levels[before].spacing}; set 'spacing' on "
                "each level's variable"
            )
        if not _first(base, levels[number]):
            return (
                f"the origin of level {number} is no whole number of cells from the first level's"
            )
    return None


def amr_field(name: str, levels: dict[int, Placed]) -> Field:
    """Raises `Invalid` unless the levels make a hierarchy."""
    layouts = [layout for number in sorted(levels) for layout in levels[number].layouts]
    if len({(p.layouts[0].association, p.components) for p in levels.values()}) > 1:
        raise Invalid(f"the levels of {name!r} differ in their association or their components")
    if fault := _fault(levels):
        raise Invalid(f"{name!r}: {fault}")
    return dataclasses.replace(grid_field(name, layouts), parts=levels)


class Hierarchy(Mesh):
    """Its levels are those that its fields have, numbered from 0 without gaps."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "amr")

    def _grids(self) -> dict[int, Placed]:
        """A field of each level, by the writer's number for that."""
        found = {n: placed for field in self.fields[::-1] for n, placed in field.parts.items()}
        return dict(sorted(found.items()))

    def takes(self, field: Field) -> bool:
        """Whether the field shares a level with the others, and agrees with them on all."""
        grids = self._grids()
        shared = [grids[n].has_grid_of(placed) for n, placed in field.parts.items() if n in grids]
        return bool(shared) and all(shared) and not _fault(field.parts | grids)

    def complete(self) -> None:
        grids = self._grids()
        self._placed = list(grids.values())
        base = self._placed[0]
        self.origin, self.spacing = base.origin, base.spacing
        ratios = [_ratio(*pair) for pair in itertools.pairwise([base, *self._placed])]
        self.levels = [
            Level(level.spacing, ratio or (1, 1, 1))
            for level, ratio in zip(self._placed, ratios, strict=True)
        ]
        firsts = [_first(base, level) or (0, 0, 0) for level in self._placed]
        self._layouts = {
            field: [
                [
                    dataclasses.replace(layout, level=level, first=firsts[level])
                    for layout in (field.parts[number].layouts if number in field.parts else ())
                ]
                for level, number in enumerate(grids)
            ]
            for field in self.fields
        }

    def layouts(self, field: Field) -> list[Layout]:
        return list(itertools.chain(*self._layouts[field]))

    @functools.cached_property
    def _boxes(self) -> list[Any]:
        """The boxes of cells of each level."""
        by_level = zip(*self._layouts.values(), strict=True)
        return [written_boxes(list(itertools.chain(*layouts))) for layouts in by_level]

    def _list_partitions(self) -> list[Partition]:
        found: list[Partition] = []
        for level, cells in enumerate(self._boxes):
            found += box_partitions(cells, self._placed[level].dims, len(found), level)
        return found

    @functools.cached_property
    def _covers(self) -> dict[int, list[Any]]:
        """For each partition's number, the boxes of cells whose centres a finer level has."""
        covers = defaultdict(list)
        first_number = 0
        for level, cells in enumerate(self._boxes):
            ratio = np.ones(3, np.int64)
            for finer in range(level + 1, len(self.levels)):
                ratio *= self.levels[finer].ratio
                coarse = -((ratio // 2 - self._boxes[finer]) // ratio)
                for own, other in boxes.meeting(cells, coarse).tolist():
                    covers[first_number + own].append(coarse[other].tolist())
            first_number += len(cells)
        return covers

    def _blanking(self, partition: Partition) -> Any:
        bits = np.zeros(partition.cell_dims[::-1], np.uint8)
        whole = self.partitions[partition.number]
        # As with the values, a plane of points at the end of a box shows the cells before it.
        start = [min(partition.start[d], whole.start[d] + whole.cell_dims[d] - 1) for d in range(3)]
        for cover in self._covers.get(partition.number, ()):
            ends = (
                [max(-((start[d] - end[d]) // partition.stride[d]), 0) for end in cover]
                for d in (2, 1, 0)
            )
            bits[tuple(slice(*pair) for pair in ends)] = COVERED_CELL
        return bits.ravel()

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        layouts = (self._layouts[field][partition.level] for field in fields)
        arrays = [read_box(reads, own, partition) if own else None for own in layouts]
        yield
        corner, size = self._placed[0].origin, self.levels[partition.level].spacing
        origin = tuple(corner[d] + size[d] * partition.start[d] for d in range(3))
        spacing = tuple(size[d] * partition.stride[d] for d in range(3))
        dataset = Dataset(partition, origin, spacing, cell_ghosts=self._blanking(partition))
        for field, values in zip(fields, arrays, strict=True):
            dataset.data_of(field)[field.name] = values() if values else _blank(field, partition)
        return dataset


def _blank(field: Field, partition: Partition) -> Any:
    """Stands for a field on a level that it lacks."""
    rows = partition.point_count if field.association == "vertex" else partition.cell_count
    return np.full((rows, next(iter(field.parts.values())).components), np.nan, np.float32)
