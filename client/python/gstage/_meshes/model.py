"""What all kinds of meshes have in common. Every triple is in the order x, y, z."""

import abc
import dataclasses
import functools
import itertools
import math
from collections.abc import Generator, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..variable import Variable
from .cells import DUPLICATE_CELL, DUPLICATE_POINT
from .reads import Fill, Pending, Reads, for_vtk

Kind = Literal["uniform", "rectilinear", "structured", "unstructured", "points", "amr"]
Triple = tuple[int, ...]
Vector = tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Source:
    """A variable that holds values of a field, or else one value that holds everywhere."""

    variable: Variable | None
    scale: float = 1.0
    constant: Any = None

    def read(self, reads: Reads, key: Any, shape: tuple[int, ...]) -> Pending:
        """`shape` is that of the selection, which a constant cannot know."""
        if self.variable is None:
            return lambda: self._scaled(np.full(shape, self.constant))
        values = reads.shown(self.variable, key)
        return lambda: self._scaled(values())

    def read_rows(self, reads: Reads, rows: Any) -> Pending:
        """`rows` is a range, or an array of their numbers."""
        if isinstance(rows, range):
            return self.read(reads, slice(rows.start, rows.stop, rows.step), (len(rows),))
        assert self.variable is not None
        values = reads.rows(self.variable, rows)
        return lambda: self._scaled(values())

    def _scaled(self, values: Any) -> Any:
        return values if self.scale == 1 else values * np.float64(self.scale)


def variables_of(sources: Iterable[Source]) -> list[Variable]:
    return [source.variable for source in sources if source.variable is not None]


@dataclasses.dataclass(eq=False)
class Field:
    """An array on a mesh.

    Attributes:
        name: That of its variable. A field of several variables has the name that they share.
        association: "vertex" for point data, or "element" for cell data.
        variables: Those that hold it: one, or one for each component and level.
        directions: On a grid, for each axis of those variables, 0 to 2 if it runs along x to z.
        parts: Where its values are, in the terms of its mesh.
    """

    name: str
    association: str
    variables: list[Variable]
    directions: tuple[int | None, ...] = ()
    parts: Any = dataclasses.field(default=None, repr=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Partition:
    """A part of a mesh that can be fetched alone.

    Attributes:
        number: Its place in `Mesh.partitions`. The parts that `share` cuts from one keep it.
        point_count: An upper bound for cells that use some of a longer list of points.
        cell_count: Includes ghost cells.
        level: Its level in an AMR mesh.
        start: For grids, the index of its first point in its level. Otherwise `start[0]` is its
            first particle, or its first cell among those of the partition that it is cut from.
        dims: For grids, its numbers of points; 1 along a direction that the grid lacks.
        stride: The distance between the points, or rows, that are fetched.
    """

    number: int
    point_count: int
    cell_count: int
    level: int = 0
    start: Triple = (0, 0, 0)
    dims: Triple = (1, 1, 1)
    stride: Triple = (1, 1, 1)

    @property
    def cell_dims(self) -> Triple:
        return tuple(max(count - 1, 1) for count in self.dims)

    def cut(self, window: Sequence[slice]) -> "Partition | None":
        """The points of a grid's partition that a window has, in the indices of its level.

        The window has a slice for x, y and z, without negative numbers. Where it is one point
        thick, the cell data are those of the cells that begin at that point.
        """
        spans = []
        for first, count, part in zip(self.start, self.dims, window, strict=True):
            low, stride = first if part.start is None else part.start, part.step or 1
            low += -(min(low - first, 0) // stride) * stride
            high = first + count if part.stop is None else min(part.stop, first + count)
            spans.append(range(low, high, stride))
        start, dims, strides = zip(*((s.start, len(s), s.step) for s in spans), strict=True)
        return box_partition(self.number, start, dims, self.level, strides) if all(dims) else None


def box_partition(
    number: int, start: Triple, dims: Triple, level: int = 0, stride: Triple = (1, 1, 1)
) -> Partition:
    cells = math.prod(max(count - 1, 1) for count in dims)
    return Partition(number, math.prod(dims), cells, level, start, dims, stride)


@dataclasses.dataclass
class Dataset:
    """A partition that has been fetched. All arrays are contiguous, and of types that VTK has.

    Attributes:
        origin, spacing: Of a uniform grid or an AMR box. The origin is the partition's first point.
        coordinates: Of a rectilinear grid: three arrays of float64, which rise.
        points: Of any other mesh, with the shape (N, 3).
        types, offsets, connectivity: Of an unstructured mesh: VTK's type of each cell as uint8;
            where each cell starts in `connectivity`, and then its length; and rows of `points`.
            The last two are int64.
        point_data, cell_data: The fields by name, each with the shape (N, components). On a grid,
            x runs fastest.
        point_ghosts, cell_ghosts: VTK's ghost bits as uint8 (see cells.py), if the mesh has any.
    """

    partition: Partition
    origin: Vector | None = None
    spacing: Vector | None = None
    coordinates: list[Any] | None = None
    points: Any = None
    types: Any = None
    offsets: Any = None
    connectivity: Any = None
    point_data: dict[str, Any] = dataclasses.field(default_factory=dict)
    cell_data: dict[str, Any] = dataclasses.field(default_factory=dict)
    point_ghosts: Any = None
    cell_ghosts: Any = None

    def data_of(self, field: Field) -> dict[str, Any]:
        return self.point_data if field.association == "vertex" else self.cell_data


#: Makes a dataset. It adds to a `Reads`, and yields whenever it needs those to be fetched.
Fetch = Generator[None, None, Dataset]


class Level(NamedTuple):
    """A level of an AMR mesh."""

    spacing: Vector
    ratio: Triple  # by which it refines the level before; ones for the first


def as_columns(parts: Sequence[Any], rows: int) -> Any:
    """Sets arrays of `rows` rows side by side, as the components of one."""
    columns = [for_vtk(part.reshape(rows, math.prod(part.shape[1:]))) for part in parts]
    return columns[0] if len(columns) == 1 else np.hstack(columns)


def read_columns(reads: Reads, sources: Sequence[Source], rows: Any) -> Pending:
    parts = [source.read_rows(reads, rows) for source in sources]
    return lambda: as_columns([part() for part in parts], len(rows))


def dealt(partitions: list[Partition], rank: int, size: int) -> list[Partition]:
    """The partitions whose middles lie in a rank's part of all their cells."""
    ends = list(itertools.accumulate(partition.cell_count for partition in partitions))
    return [
        partition
        for partition, end in zip(partitions, ends, strict=True)
        if (2 * end - partition.cell_count) * size // (2 * ends[-1]) == rank
    ]


def as_points(columns: Any) -> Any:
    """Gives points three coordinates, and a type that VTK takes for them."""
    dtype = np.promote_types(columns.dtype, np.float32)
    if columns.shape[1] == 3:
        return columns.astype(dtype, copy=False)
    points = np.zeros((len(columns), 3), dtype)
    points[:, : columns.shape[1]] = columns
    return points


def _run(fetches: list[Fetch], reads: Reads) -> list[Dataset]:
    """Takes all fetches forward in step, so that they share their round trips."""
    done: dict[int, Dataset] = {}
    while len(done) < len(fetches):
        for number, fetch in enumerate(fetches):
            try:
                if number not in done:
                    next(fetch)
            except StopIteration as end:
                done[number] = end.value
        reads.fetch()
    return [done[number] for number in range(len(fetches))]


def _mark_ghosts(dataset: Dataset, marks: Field) -> None:
    is_ghost = (dataset.data_of(marks).pop(marks.name) != 0).any(axis=1)
    if marks.association == "vertex":
        earlier = 0 if dataset.point_ghosts is None else dataset.point_ghosts
        dataset.point_ghosts = earlier | is_ghost * np.uint8(DUPLICATE_POINT)
    else:
        earlier = 0 if dataset.cell_ghosts is None else dataset.cell_ghosts
        dataset.cell_ghosts = earlier | is_ghost * np.uint8(DUPLICATE_CELL)


class Mesh(abc.ABC):
    """A mesh of one step. Only `fetch` moves data.

    Attributes:
        name: Unique in its scene, and the same from step to step.
        kind: "structured" is curvilinear, and "points" are particles.
        fields: The arrays on it.
        geometry: The variables that hold its coordinates, cells and ghost marks.
        axis_names: What the writer calls x, y and z.
        dims: For a single grid, its numbers of points.
        origin, spacing: For a uniform grid, and for the first level of an AMR mesh.
        levels: For an AMR mesh. All levels count their indices from `origin`.
    """

    axis_names: Sequence[str] = ("x", "y", "z")
    dims: Triple | None = None
    origin: Vector | None = None
    spacing: Vector | None = None
    levels: Sequence[Level] = ()

    def __init__(self, name: str, kind: Kind) -> None:
        self.name, self.kind = name, kind
        self.fields: list[Field] = []
        self.geometry: list[Variable] = []
        self._ghosts: list[Field] = []

    def add_ghosts(self, marks: Field) -> None:
        """Takes a field that is not 0 for each ghost."""
        name = f"\0{len(self._ghosts)}"  # No variable can have it.
        self._ghosts.append(dataclasses.replace(marks, name=name))
        self.geometry += marks.variables

    def layouts(self, field: Field) -> list[Any]:
        """On grids, a `Layout` for each of a field's components, levels or local blocks."""
        return []

    def complete(self) -> None:  # noqa: B027 (most kinds have nothing to do)
        """The scene calls this once the mesh has all its fields."""

    @functools.cached_property
    def partitions(self) -> list[Partition]:
        """The parts of the mesh, none of which is empty. AMR boxes are in the order of levels.

        A grid without holes is one partition, and so are particles.
        """
        return self._list_partitions()

    @abc.abstractmethod
    def _list_partitions(self) -> list[Partition]: ...

    def share(
        self, rank: int = 0, size: int = 1, *, window: Sequence[slice] = (), every: int = 1
    ) -> list[Partition]:
        """What one of `size` readers fetches, so that all have about as many cells.

        Args:
            window: For a single grid, the points to take along x, y and z.
            every: For particles, the distance between those to take.
        """
        return dealt(self.partitions, rank, size)

    def fetch(
        self,
        partitions: Iterable[Partition] | None = None,
        fields: Iterable[Field] | None = None,
        fill: Fill | None = None,
    ) -> list[Dataset]:
        """Fetches partitions together; by default all of them, with all fields.

        Holes and missing values become NaN, unless `fill` gives a value for the holes. It raises
        `Invalid` if the data contradict the mesh's description.
        """
        wanted = list(self.fields if fields is None else fields)
        reads = Reads(fill)
        chosen = self.partitions if partitions is None else partitions
        datasets = _run([self._fetch(p, wanted + self._ghosts, reads) for p in chosen], reads)
        for dataset, marks in itertools.product(datasets, self._ghosts):
            _mark_ghosts(dataset, marks)
        for field in wanted:  # NaN may have made floats of the integers in some partitions.
            data = [dataset.data_of(field) for dataset in datasets]
            if len(dtypes := {arrays[field.name].dtype for arrays in data}) > 1:
                for arrays in data:
                    arrays[field.name] = arrays[field.name].astype(np.result_type(*dtypes))
        return datasets

    @abc.abstractmethod
    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch: ...

    def __repr__(self) -> str:
        return f"<{self.kind} mesh {self.name!r} with {[field.name for field in self.fields]}>"
