"""Points without cells."""

from collections.abc import Callable, Sequence

import numpy as np

from .model import Dataset, Field, Mesh, Partition, Source, as_columns, as_points
from .reads import Pending, Reads


class Particles(Mesh):
    """Arrays that have a row for each of `count` points. `offsets` are added to `positions`."""

    def __init__(
        self, name: str, count: int, positions: list[Source], offsets: Sequence[Source] = ()
    ) -> None:
        super().__init__(name, "points")
        self.count, self._positions, self._offsets = count, positions, offsets
        self.geometry = [s.variable for s in (*positions, *offsets) if s.variable is not None]
        self._sources: dict[str, list[Source]] = {}

    def add(self, name: str, sources: list[Source]) -> None:
        variables = [source.variable for source in sources if source.variable is not None]
        self.fields.append(Field(name, "vertex", variables))
        self._sources[name] = sources

    @property
    def partitions(self) -> list[Partition]:
        return self.share()

    def share(
        self, rank: int = 0, size: int = 1, *, window: Sequence[slice] = (), every: int = 1
    ) -> list[Partition]:
        taken = range(0, self.count, every)
        rows = taken[len(taken) * rank // size : len(taken) * (rank + 1) // size]
        own = Partition(0, len(rows), len(rows), start=(rows.start, 0, 0), stride=(every, 1, 1))
        return [own] if rows else []

    def _plan(
        self, partitions: list[Partition], fields: list[Field], reads: Reads
    ) -> Callable[[], list[Dataset]]:
        plans = [self._plan_one(partition, fields, reads) for partition in partitions]
        return lambda: [finish() for finish in plans]

    def _plan_one(
        self, partition: Partition, fields: list[Field], reads: Reads
    ) -> Callable[[], Dataset]:
        count, first, stride = partition.point_count, partition.start[0], partition.stride[0]
        rows = slice(first, first + count * stride, stride)

        def columns(sources: Sequence[Source]) -> Pending:
            parts = [source.read(reads, rows, (count,)) for source in sources]
            return lambda: as_columns([part() for part in parts], count)

        positions = columns(self._positions)
        offsets = columns(self._offsets) if self._offsets else None
        arrays = {field.name: columns(self._sources[field.name]) for field in fields}

        def finish() -> Dataset:
            places = np.add(positions(), offsets(), dtype=np.float64) if offsets else positions()
            data = {name: values() for name, values in arrays.items()}
            return Dataset(partition, points=as_points(places), point_data=data)

        return finish
