"""Points without cells."""

from collections.abc import Sequence

import numpy as np

from .._axes import MOST_COMPONENTS
from ..errors import Invalid
from ..variable import Variable
from .model import (
    Dataset,
    Fetch,
    Field,
    Mesh,
    Partition,
    Source,
    as_points,
    read_columns,
    variables_of,
)
from .reads import Reads


def is_table(variable: Variable) -> bool:
    """Whether it looks like an array with a row for each of some things, and not like an image."""
    is_narrow = variable.ndim == 2 and (variable.joined or variable.shape[1] <= MOST_COMPONENTS)
    return variable.ndim == 1 or is_narrow


def row_field(name: str, sources: list[Source]) -> Field:
    return Field(name, "vertex", variables_of(sources), parts=sources)


class Particles(Mesh):
    """Arrays that have a row for each of `count` points. `offsets` are added to `positions`."""

    def __init__(
        self, name: str, count: int, positions: list[Source], offsets: Sequence[Source] = ()
    ) -> None:
        super().__init__(name, "points")
        self.count, self._positions, self._offsets = count, positions, offsets
        self.geometry = variables_of((*positions, *offsets))

    def field_of(self, variable: Variable, association: str | None) -> Field:
        """Raises `Invalid` unless the variable fits. A particle is a vertex and an element."""
        if variable.shape[:1] != (self.count,):
            raise Invalid(
                f"{variable.name!r} has shape {variable.shape}, but {self.name!r} has "
                f"{self.count} points"
            )
        return row_field(variable.name, [Source(variable)])

    def _list_partitions(self) -> list[Partition]:
        return self.share()

    def share(
        self, rank: int = 0, size: int = 1, *, window: Sequence[slice] = (), every: int = 1
    ) -> list[Partition]:
        taken = range(0, self.count, every)
        rows = taken[len(taken) * rank // size : len(taken) * (rank + 1) // size]
        own = Partition(0, len(rows), len(rows), start=(rows.start, 0, 0), stride=(every, 1, 1))
        return [own] if rows else []

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        first, stride = partition.start[0], partition.stride[0]
        rows = range(first, first + partition.point_count * stride, stride)
        positions = read_columns(reads, self._positions, rows)
        offsets = read_columns(reads, self._offsets, rows) if self._offsets else None
        arrays = {field.name: read_columns(reads, field.parts, rows) for field in fields}
        yield
        places = np.add(positions(), offsets(), dtype=np.float64) if offsets else positions()
        data = {name: values() for name, values in arrays.items()}
        return Dataset(partition, points=as_points(places), point_data=data)
