"""Any mesh as the points and cells of one unstructured grid.

That is also the form of rectilinear and curvilinear grids, for which the VTKHDF of ParaView 6.0
has no types of their own.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._meshes import Dataset
from .._meshes.cells import SHAPES
from .hdf5 import Regular

#: By the number of a box's directions: the shape of its cells, and their corners in VTK's order.
_BOX_CELLS = (
    ("point", [()]),
    ("line", [(0,), (1,)]),
    ("quad", [(0, 0), (1, 0), (1, 1), (0, 1)]),
    ("hex", [(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]),
)


def _index_type(largest: int) -> Any:
    return np.int32 if largest < 2**31 else np.int64


def _joined(parts: Sequence[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _axes(dataset: Dataset) -> list[Any]:
    """The coordinates along x, y and z of a uniform or rectilinear box."""
    if dataset.coordinates is not None:
        return dataset.coordinates
    assert dataset.origin is not None and dataset.spacing is not None
    along = zip(dataset.origin, dataset.spacing, dataset.partition.dims, strict=True)
    return [origin + spacing * np.arange(count) for origin, spacing, count in along]


def _points_of(dataset: Dataset) -> Any:
    if dataset.points is not None:
        return dataset.points
    x, y, z = _axes(dataset)
    found = np.empty((len(z), len(y), len(x), 3))
    found[..., 0], found[..., 1], found[..., 2] = x, y[:, None], z[:, None, None]
    return found.reshape(-1, 3)


def sources_of_points(datasets: list[Dataset]) -> list[Any]:
    return [array for d in datasets for array in (_axes(d) if d.points is None else [d.points])]


def points(datasets: list[Dataset]) -> dict[str, Any]:
    found = _joined([_points_of(dataset) for dataset in datasets])
    is_regular = datasets[0].points is None
    return {"NumberOfPoints": [len(found)], "Points": Regular(found) if is_regular else found}


def point_count(dataset: Dataset) -> int:
    return math.prod(dataset.partition.dims) if dataset.points is None else len(dataset.points)


def cell_count(dataset: Dataset) -> int:
    return dataset.partition.cell_count if dataset.types is None else len(dataset.types)


def _cells_of_box(dims: Sequence[int], index: Any) -> tuple[Any, Any, Any]:
    """Returns the types, the offsets and the connectivity."""
    numbers = np.arange(math.prod(dims), dtype=index).reshape(dims[::-1])
    firsts = numbers[tuple(slice(max(count - 1, 1)) for count in dims[::-1])].ravel()
    strides = [math.prod(dims[:axis]) for axis in range(3) if dims[axis] > 1]
    shape, corners = _BOX_CELLS[len(strides)]
    connectivity = (firsts[:, None] + np.dot(corners, strides).astype(index)).ravel()
    offsets = np.arange(0, len(connectivity) + 1, len(corners), dtype=index)
    return np.full(len(firsts), SHAPES[shape].vtk_type, np.uint8), offsets, connectivity


def _listed(types: Any, offsets: Any, connectivity: Any, is_regular: bool) -> dict[str, Any]:
    arrays = {"Types": types, "Offsets": offsets, "Connectivity": connectivity}
    return {"NumberOfCells": [len(types)], "NumberOfConnectivityIds": [len(connectivity)]} | {
        name: Regular(values) if is_regular else values for name, values in arrays.items()
    }


def sources_of_cells(datasets: list[Dataset]) -> list[Any]:
    return [
        array
        for d in datasets
        for array in (
            [np.array(d.partition.dims)]
            if d.types is None
            else [d.types, d.offsets, d.connectivity, np.array(len(d.points))]
        )
    ]


def cells(datasets: list[Dataset]) -> dict[str, Any]:
    most_ids = sum(8 * point_count(d) if d.types is None else len(d.connectivity) for d in datasets)
    index = _index_type(max(most_ids, sum(map(point_count, datasets))))
    types, offsets, connectivity = [], [np.zeros(1, index)], []
    first_point = first_id = 0
    for dataset in datasets:
        own = dataset.types, dataset.offsets, dataset.connectivity
        own = _cells_of_box(dataset.partition.dims, index) if dataset.types is None else own
        types.append(own[0])
        offsets.append(np.add(own[1][1:], first_id, dtype=index))
        connectivity.append(np.add(own[2], first_point, dtype=index))
        first_point, first_id = first_point + point_count(dataset), first_id + len(own[2])
    return _listed(
        _joined(types),
        np.concatenate(offsets),
        _joined(connectivity),
        is_regular=datasets[0].types is None,
    )


def nothing() -> dict[str, Any]:
    """One empty cell. ParaView 6.0 reads a file without any as -1 cells, and its filters crash."""
    return {"NumberOfPoints": [0], "Points": np.zeros((0, 3))} | _listed(
        np.zeros(1, np.uint8), np.zeros(2, np.int32), np.zeros(0, np.int32), is_regular=False
    )


def vertices(places: Any) -> dict[str, Any]:
    """Points with a cell for each, without which ParaView would draw nothing."""
    count = len(places)
    offsets = np.arange(count + 1, dtype=_index_type(count + 1))
    types = np.full(count, SHAPES["point"].vtk_type, np.uint8)
    return {"NumberOfPoints": [count], "Points": places} | _listed(
        types, offsets, offsets[:-1], is_regular=False
    )
