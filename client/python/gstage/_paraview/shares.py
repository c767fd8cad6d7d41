"""What one rank fetches of a mesh."""

from typing import Any, NamedTuple, Self

import numpy as np
from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as _Pipeline

from .._meshes import Dataset, Mesh, Partition
from .._meshes.cells import DUPLICATE_CELL, DUPLICATE_POINT
from .._meshes.grids import Rectilinear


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


def _grown(own: Partition, whole: Partition, layers: int) -> Partition:
    spans = zip(own.start, own.dims, own.stride, strict=True)
    grown = whole.cut(
        [slice(max(at - layers * by, at % by), at + (n + layers) * by, by) for at, n, by in spans]
    )
    assert grown
    return grown


def _duplicates(mesh: Mesh, dims: tuple[int, ...], owned: list[slice], bit: int) -> Any:
    """Marks that have `bit` outside of the box `owned`."""
    marks = np.full(dims, bit, np.uint8)
    marks[tuple(owned)] = 0
    if isinstance(mesh, Rectilinear):  # Its datasets are turned so that their coordinates rise.
        marks = np.flip(marks, tuple(d for d, at in enumerate(mesh.coordinates) if at[0] > at[-1]))
    return marks.ravel("F")


def _mark_duplicates(mesh: Mesh, dataset: Dataset, own: Partition, whole: Partition) -> None:
    """The points between two ranks' cells belong to the later rank."""
    grown, points, cells = dataset.partition, [], []
    for d in range(3):
        first = (own.start[d] - grown.start[d]) // own.stride[d]
        is_last = (own.start[d] - whole.start[d]) // own.stride[d] + own.dims[d] == whole.dims[d]
        points.append(slice(first, first + own.dims[d] - (not is_last)))
        cells.append(slice(first, first + own.cell_dims[d]))
    marks = _duplicates(mesh, grown.dims, points, DUPLICATE_POINT)
    dataset.point_ghosts = marks if dataset.point_ghosts is None else marks | dataset.point_ghosts
    marks = _duplicates(mesh, grown.cell_dims, cells, DUPLICATE_CELL)
    dataset.cell_ghosts = marks if dataset.cell_ghosts is None else marks | dataset.cell_ghosts


def fetch_share(mesh: Mesh, subset: Subset, piece: Piece) -> list[Dataset]:
    """Where one grid is cut up among the ranks, filters are given what hides the cuts."""
    share = subset.share_of(mesh, piece.number, piece.total)
    if piece.total == 1 or mesh.dims is None or len(share) != 1 or len(mesh.partitions) != 1:
        return mesh.fetch(share)
    (own,), (whole,) = share, subset.share_of(mesh)
    (dataset,) = mesh.fetch([_grown(own, whole, piece.ghost_layers)])
    _mark_duplicates(mesh, dataset, own, whole)
    return [dataset]
