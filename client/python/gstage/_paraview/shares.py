"""What one rank fetches of a mesh."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as _Pipeline

from .._meshes import Dataset, Mesh, Partition
from .._meshes.cells import DUPLICATE_CELL, DUPLICATE_POINT
from .._meshes.grids import Rectilinear
from .._meshes.model import Triple, box_partition


class Piece(NamedTuple):
    """Which of how many pieces a filter asks for, and with how many layers of ghost cells."""

    number: int = 0
    total: int = 1
    ghost_layers: int = 0

    @classmethod
    def asked_by(cls, information: Any) -> Self:
        return cls(
            information.Get(_Pipeline.UPDATE_PIECE_NUMBER()),
            max(information.Get(_Pipeline.UPDATE_NUMBER_OF_PIECES()), 1),
            information.Get(_Pipeline.UPDATE_NUMBER_OF_GHOST_LEVELS()),
        )


class Subset(NamedTuple):
    """The properties that thin out grids and particles."""

    extent: tuple[int, ...] = (0, -1) * 3
    stride: tuple[int, ...] = (1, 1, 1)
    particle_stride: int = 1

    def share_of(self, mesh: Mesh, rank: int = 0, size: int = 1) -> list[Partition]:
        ends = zip(self.extent[::2], self.extent[1::2], self.stride, strict=True)
        window = [slice(first, last + 1 or None, stride) for first, last, stride in ends]
        return mesh.share(rank, size, window=window, every=self.particle_stride)


def _inside(part: Partition, whole: Partition) -> list[int]:
    """The index of a part's first point among the points that are fetched."""
    return [(part.start[d] - whole.start[d]) // whole.stride[d] for d in range(3)]


def _grown(own: Partition, whole: Partition, layers: int) -> Partition:
    start, dims = [], []
    for d, before in enumerate(_inside(own, whole)):
        first, end = max(before - layers, 0), min(before + own.dims[d] + layers, whole.dims[d])
        start.append(whole.start[d] + first * whole.stride[d])
        dims.append(end - first)
    return box_partition(own.number, tuple(start), tuple(dims), stride=own.stride)


def _corner(mesh: Mesh, part: Partition, whole: Partition) -> list[int]:
    """As `_inside`, for VTK, to which a rectilinear grid is turned so that its coordinates rise."""
    corner = _inside(part, whole)
    for d, coordinates in enumerate(mesh.coordinates if isinstance(mesh, Rectilinear) else ()):
        if coordinates[0] > coordinates[-1]:
            corner[d] = whole.dims[d] - corner[d] - part.dims[d]
    return corner


def _marked(marks: Any, dims: Triple, first: list[int], counts: Triple, bit: int) -> Any:
    """Sets `bit` outside of a box."""
    added = np.full(dims, bit, np.uint8)
    added[tuple(slice(at, at + count) for at, count in zip(first, counts, strict=True))] = 0
    return added.ravel("F") if marks is None else added.ravel("F") | marks


class Share(NamedTuple):
    """A rank's datasets. Of a grid that is cut up, `corner` is the index of its first point."""

    datasets: list[Dataset]
    corner: Sequence[int] = (0, 0, 0)


def fetch_share(mesh: Mesh, subset: Subset, piece: Piece) -> Share:
    """A part of a grid always has ghost cells: some filters need them, and ask for none."""
    parts = subset.share_of(mesh, piece.number, piece.total)
    if piece.total == 1 or mesh.dims is None or not parts or len(mesh.partitions) != 1:
        return Share(mesh.fetch(parts))
    (own,), (whole,) = parts, subset.share_of(mesh)
    (dataset,) = mesh.fetch([grown := _grown(own, whole, max(piece.ghost_layers, 1))])
    corner = _corner(mesh, grown, whole)
    first = np.subtract(_corner(mesh, own, whole), corner).tolist()
    dataset.point_ghosts = _marked(
        dataset.point_ghosts, grown.dims, first, own.dims, DUPLICATE_POINT
    )
    dataset.cell_ghosts = _marked(
        dataset.cell_ghosts, grown.cell_dims, first, own.cell_dims, DUPLICATE_CELL
    )
    return Share([dataset], corner)
