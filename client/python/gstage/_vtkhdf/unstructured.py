"""Any mesh as the points and cells of one unstructured grid.

That is also the form of rectilinear and curvilinear grids, for which the VTKHDF of ParaView 6.0
has no types of their own.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._meshes import Dataset, Partition
from .._meshes.cells import SHAPES
from .hdf5 import Regular

_BATCH = 2**17  # points or cells
#: By the number of a box's directions: the shape of its cells, and their corners in VTK's order.
_BOX_CELLS = (
    ("point", [()]),
    ("line", [(0,), (1,)]),
    ("quad", [(0, 0), (1, 0), (1, 1), (0, 1)]),
    ("hex", [(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]),
)


def _index_type(largest: int) -> Any:
    return np.int32 if largest < 2**31 else np.int64


def point_count(dataset: Dataset) -> int:
    return dataset.partition.point_count if dataset.points is None else len(dataset.points)


def cell_count(dataset: Dataset) -> int:
    return dataset.partition.cell_count if dataset.types is None else len(dataset.types)


def _joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _batches(count: int, size: int = _BATCH) -> Iterator[Any]:
    """The numbers below `count`, some at a time."""
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def _rows(dims: Sequence[int]) -> Iterator[tuple[Any, Any]]:
    """The indices along z and y of a box's rows, some at a time. Each is a column."""
    for numbers in _batches(dims[1] * dims[2], _BATCH // dims[0] or 1):
        yield divmod(numbers[:, None], dims[1])


def _axes(dataset: Dataset) -> list[Any]:
    """The coordinates along x, y and z of a uniform or rectilinear box."""
    if dataset.coordinates is not None:
        return dataset.coordinates
    assert dataset.origin is not None and dataset.spacing is not None
    along = zip(dataset.origin, dataset.spacing, dataset.partition.dims, strict=True)
    return [origin + spacing * np.arange(count) for origin, spacing, count in along]


def _points_of_boxes(datasets: list[Dataset]) -> Iterator[Any]:
    for dataset in datasets:
        x, y, z = _axes(dataset)
        for k, j in _rows(dataset.partition.dims):
            yield np.stack(np.broadcast_arrays(x, y[j], z[k]), axis=-1).reshape(-1, 3)


def sources_of_points(datasets: list[Dataset]) -> list[Any]:
    return [array for d in datasets for array in (_axes(d) if d.points is None else [d.points])]


def points(datasets: list[Dataset]) -> dict[str, Any]:
    count = sum(map(point_count, datasets))
    return {
        "NumberOfPoints": [count],
        "Points": Regular((count, 3), np.float64, _points_of_boxes(datasets))
        if datasets[0].points is None
        else _joined([dataset.points for dataset in datasets]),
    }


def _listed(types: Any, offsets: Any, connectivity: Any) -> dict[str, Any]:
    return {
        "NumberOfCells": [types.shape[0]],
        "NumberOfConnectivityIds": [connectivity.shape[0]],
        "Types": types,
        "Offsets": offsets,
        "Connectivity": connectivity,
    }


def _box_cell(dims: Sequence[int]) -> tuple[int, Any]:
    """VTK's type of a box's cells, and how far each corner's number is from the first's."""
    strides = [math.prod(dims[:axis]) for axis in range(3) if dims[axis] > 1]
    shape, corners = _BOX_CELLS[len(strides)]
    return SHAPES[shape].vtk_type, np.dot(corners, strides).astype(int)


def _cells_of_boxes(boxes: list[Partition]) -> dict[str, Any]:
    kinds = [_box_cell(box.dims) for box in boxes]
    count = sum(box.cell_count for box in boxes)
    sizes = [box.cell_count * len(corners) for box, (_, corners) in zip(boxes, kinds, strict=True)]
    index = _index_type(sum(sizes))

    def types() -> Iterator[Any]:
        for box, (vtk_type, _) in zip(boxes, kinds, strict=True):
            yield np.full(box.cell_count, vtk_type, np.uint8)

    def offsets() -> Iterator[Any]:
        yield np.zeros(1, index)
        firsts = itertools.accumulate(sizes, initial=0)
        for box, (_, corners), first in zip(boxes, kinds, firsts, strict=False):
            for numbers in _batches(box.cell_count):
                yield (first + (numbers + 1) * len(corners)).astype(index)

    def connectivity() -> Iterator[Any]:
        firsts = itertools.accumulate((box.point_count for box in boxes), initial=0)
        for box, (_, corners), first in zip(boxes, kinds, firsts, strict=False):
            in_row = (np.arange(box.cell_dims[0])[:, None] + corners).ravel().astype(index)
            for k, j in _rows(box.cell_dims):
                yield ((first + (k * box.dims[1] + j) * box.dims[0]).astype(index) + in_row).ravel()

    return _listed(
        Regular((count,), np.uint8, types()),
        Regular((count + 1,), index, offsets()),
        Regular((sum(sizes),), index, connectivity()),
    )


def sources_of_cells(datasets: list[Dataset]) -> list[Any]:
    if datasets[0].types is None:
        return [np.array([dataset.partition.dims for dataset in datasets])]
    return [a for d in datasets for a in (d.types, d.offsets, d.connectivity, point_count(d))]


def cells(datasets: list[Dataset]) -> dict[str, Any]:
    if datasets[0].types is None:
        return _cells_of_boxes([dataset.partition for dataset in datasets])
    index = _index_type(sum(max(len(d.connectivity), len(d.points)) for d in datasets))
    offsets, connectivity = [np.zeros(1, index)], []
    first_point = first_id = 0
    for dataset in datasets:
        offsets.append(np.add(dataset.offsets[1:], first_id, dtype=index))
        connectivity.append(np.add(dataset.connectivity, first_point, dtype=index))
        first_point += len(dataset.points)
        first_id += len(dataset.connectivity)
    types = _joined([dataset.types for dataset in datasets])
    return _listed(types, np.concatenate(offsets), _joined(connectivity))


def nothing() -> dict[str, Any]:
    """One empty cell. ParaView 6.0 reads a file without any as -1 cells, and its filters crash."""
    empty = _listed(np.zeros(1, np.uint8), np.zeros(2, np.int32), np.zeros(0, np.int32))
    return {"NumberOfPoints": [0], "Points": np.zeros((0, 3))} | empty


def vertices(places: Any) -> dict[str, Any]:
    """Points with a cell for each, without which ParaView would draw nothing."""
    count = len(places)
    offsets = np.arange(count + 1, dtype=_index_type(count + 1))
    types = np.full(count, SHAPES["point"].vtk_type, np.uint8)
    return {"NumberOfPoints": [count], "Points": places} | _listed(types, offsets, offsets[:-1])
