"""How an array lies on a grid, and reading it for a box of that grid."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import boxes
from .model import Field, Partition, Source, Triple, as_columns, variables_of
from .reads import Pending, Reads

#: What an axis of an array can be, apart from the directions 0 to 2.
COMPONENTS, SPARE = 3, 4


@dataclasses.dataclass(frozen=True)
class Layout:
    """An array on a grid.

    Attributes:
        shape: That of the array.
        roles: What each of its axes is.
        in_cells: For x, y and z, whether its values lie between the grid's points.
        corner: Where it begins in its variable, if it is one block of that.
        level: Its level in an AMR mesh.
        first: The index in that level of its first point.
    """

    source: Source
    shape: tuple[int, ...]
    roles: tuple[int, ...]
    in_cells: tuple[bool, ...]
    corner: tuple[int, ...] = ()
    level: int = 0
    first: Triple = (0, 0, 0)

    @property
    def association(self) -> str:
        """A staggered array is averaged to the centres of the cells."""
        return "element" if any(self.in_cells) else "vertex"

    @property
    def dims(self) -> Triple:
        """The numbers of points of the grid that it fills."""
        sizes = dict(zip(self.roles, self.shape, strict=True))
        return tuple(sizes.get(axis, 1) + self.in_cells[axis] for axis in range(3))

    @property
    def has_holes(self) -> bool:
        return self.source.variable is not None and self.source.variable._has_holes

    def _blocks(self) -> Any:
        """The indices that each block has along x, y and z, as a list of boxes."""
        variable = self.source.variable
        whole = [((0,) * len(self.shape), self.shape)]
        spans = whole if variable is None else [block[:2] for block in variable._interiors]
        ends = np.array(spans, np.int64).reshape(-1, 2, len(self.shape)).cumsum(axis=1)
        ends = ends[(ends[:, 0] < ends[:, 1]).all(axis=1)]
        found = np.tile(np.array([[0, 0, 0], [1, 1, 1]]), (len(ends), 1, 1))
        for axis, role in enumerate(self.roles):
            if role < COMPONENTS:
                found[:, :, role] = ends[:, :, axis]
        return boxes.distinct(found)

    def written_cells(self) -> Any:
        """Boxes of cells that have all the values which were written. They may overlap."""
        blocks = self._blocks()
        cells = blocks.copy()
        on_points = [d for d in range(3) if not self.in_cells[d] and self.dims[d] > 1]
        if not on_points:
            return cells + self.first
        cells[:, 1, on_points] -= 1
        if len(boxes.meeting(blocks, blocks)) == len(blocks):
            # The blocks share no points, so there is a layer of cells between neighbours.
            for direction in on_points:
                beyond = blocks.copy()
                beyond[:, :, direction] = blocks[:, 1, direction, None] + (0, 1)
                cells[np.unique(boxes.meeting(beyond, blocks)[:, 0]), 1, direction] += 1
        # A block that is one point thick gets the cells on one of its sides.
        cells[:, 0] = np.minimum(cells[:, 0], np.maximum(np.array(self.dims) - 2, 0))
        cells[:, 1] = np.maximum(cells[:, 1], cells[:, 0] + 1)
        return cells + self.first

    def _span(self, partition: Partition, direction: int, size: int) -> range:
        first = partition.start[direction] - self.first[direction]
        count, stride = partition.dims[direction], partition.stride[direction]
        if self.in_cells[direction]:  # A plane of points shows the cells that begin there.
            first, count = (first, count - 1) if count > 1 else (min(first, size - 1), 1)
        return range(first, first + (count - 1) * stride + 1, stride)

    def read(self, reads: Reads, partition: Partition) -> Pending:
        """The result has the axes z, y, x and component."""
        spans = [
            range(size) if role >= COMPONENTS else self._span(partition, role, size)
            for role, size in zip(self.roles, self.shape, strict=True)
        ]
        corner = self.corner or (0,) * len(spans)
        key = tuple(
            slice(first + span.start, first + span.stop, span.step)
            for first, span in zip(corner, spans, strict=True)
        )
        values = self.source.read(reads, key, tuple(map(len, spans)))
        return lambda: self._arranged(values())

    def _arranged(self, values: Any) -> Any:
        order = sorted(range(values.ndim), key=lambda axis: (4, 3, 2, 5, 0)[self.roles[axis]])
        sizes = dict(zip(self.roles, values.shape, strict=True))
        values = values.transpose(order).reshape([sizes.get(r, 1) for r in (2, 1, 0, COMPONENTS)])
        for direction in range(3) if any(self.in_cells) else ():
            if not self.in_cells[direction] and values.shape[2 - direction] > 1:
                along = np.moveaxis(values, 2 - direction, 0)
                values = np.moveaxis(along[:-1] / 2 + along[1:] / 2, 0, 2 - direction)
        return values


def grid_field(name: str, layouts: list[Layout]) -> Field:
    """A field whose components are those of the arrays."""
    directions = tuple(role if role < COMPONENTS else None for role in layouts[0].roles)
    variables = variables_of(layout.source for layout in layouts)
    return Field(name, layouts[0].association, variables, directions, layouts)


def read_box(reads: Reads, layouts: Sequence[Layout], partition: Partition) -> Pending:
    """The result has a row for each place, with the components of all the arrays."""
    pending = [layout.read(reads, partition) for layout in layouts]

    def finish() -> Any:
        parts = [part() for part in pending]
        rows = math.prod(parts[0].shape[:3])
        return as_columns([part.reshape(rows, part.shape[3]) for part in parts], rows)

    return finish
