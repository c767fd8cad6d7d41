"""How an array lies on a grid, and reading it for a box of that grid."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .model import Partition, Source, Triple, as_columns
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
        first: The index in the grid of its first value.
    """

    source: Source
    shape: tuple[int, ...]
    roles: tuple[int, ...]
    in_cells: tuple[bool, ...]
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
        key = tuple(slice(span.start, span.stop, span.step) for span in spans)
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


def flattened(parts: Sequence[Any]) -> Any:
    """Makes one array with a row for each place, of arrays as `Layout.read` gives them."""
    rows = math.prod(parts[0].shape[:3])
    return as_columns([part.reshape(rows, part.shape[3]) for part in parts], rows)
