"""Single grids: uniform, rectilinear and curvilinear."""

from collections.abc import Callable, Sequence

from .layout import Layout, flattened
from .model import Dataset, Field, Kind, Mesh, Partition, Triple, Vector, box_partition
from .reads import Reads


class Grid(Mesh):
    """Global arrays that share their points, or the cells between them."""

    dims: Triple

    def __init__(self, name: str, kind: Kind, dims: Triple) -> None:
        super().__init__(name, kind)
        self.dims = dims
        self._layouts: dict[str, list[Layout]] = {}

    def add(self, name: str, layouts: list[Layout]) -> None:
        variables = [v for layout in layouts if (v := layout.source.variable) is not None]
        directions = tuple(role if role < 3 else None for role in layouts[0].roles)
        self.fields.append(Field(name, layouts[0].association, variables, directions))
        self._layouts[name] = layouts

    @property
    def partitions(self) -> list[Partition]:
        return [box_partition(0, (0, 0, 0), self.dims)]

    def share(
        self, rank: int = 0, size: int = 1, *, window: Sequence[slice] = (), every: int = 1
    ) -> list[Partition]:
        parts = window or [slice(None)] * 3
        spans = [range(count)[part] for count, part in zip(self.dims, parts, strict=True)]
        longest = max((2, 1, 0), key=lambda direction: len(spans[direction]))
        cells = max(len(spans[longest]) - 1, 1)
        first, last = cells * rank // size, cells * (rank + 1) // size
        spans[longest] = spans[longest][first : last + 1]
        if first == last or not all(spans):
            return []
        start, dims, stride = zip(*((s.start, len(s), s.step) for s in spans), strict=True)
        return [box_partition(0, start, dims, stride=stride)]


class Uniform(Grid):
    origin: Vector
    spacing: Vector

    def __init__(self, name: str, dims: Triple, origin: Vector, spacing: Vector) -> None:
        super().__init__(name, "uniform", dims)
        self.origin, self.spacing = origin, spacing

    def _plan(
        self, partitions: list[Partition], fields: list[Field], reads: Reads
    ) -> Callable[[], list[Dataset]]:
        plans = [
            [[layout.read(reads, p) for layout in self._layouts[f.name]] for f in fields]
            for p in partitions
        ]

        def finish() -> list[Dataset]:
            datasets = []
            for p, plan in zip(partitions, plans, strict=True):
                origin = tuple(self.origin[d] + self.spacing[d] * p.start[d] for d in range(3))
                spacing = tuple(self.spacing[d] * p.stride[d] for d in range(3))
                datasets.append(Dataset(p, origin, spacing))
                for field, parts in zip(fields, plan, strict=True):
                    datasets[-1].data_of(field)[field.name] = flattened([part() for part in parts])
            return datasets

        return finish
