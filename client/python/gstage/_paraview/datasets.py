"""Making VTK's datasets of fetched partitions."""

import functools
from typing import Any

import numpy as np
from vtkmodules.util.numpy_support import get_vtk_array_type, numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import VTK_ID_TYPE, vtkDataArray, vtkPoints
from vtkmodules.vtkCommonDataModel import (
    vtkCellArray,
    vtkImageData,
    vtkPolyData,
    vtkRectilinearGrid,
    vtkStructuredGrid,
    vtkUniformGrid,
    vtkUnstructuredGrid,
)

from .._meshes import Dataset
from .._meshes.cells import GHOST_ARRAY

#: By the kind of mesh.
CLASSES = {
    "uniform": vtkImageData,
    "rectilinear": vtkRectilinearGrid,
    "structured": vtkStructuredGrid,
    "unstructured": vtkUnstructuredGrid,
    "points": vtkPolyData,
    "amr": vtkUniformGrid,
}
# When a Python object with attributes goes and its C++ object stays, VTK saves the attributes, and
# walks through all that it has saved. With many boxes that takes quadratic time. So small arrays
# hold no reference to NumPy's memory, and datasets shed the attributes that ParaView 6 gives them.
_LEAST_BORROWED_BYTES = 1 << 20
_vtk_type_of = functools.cache(get_vtk_array_type)


def _copied(values: Any, vtk_type: int) -> Any:
    array = vtkDataArray.CreateDataArray(vtk_type)
    array.SetNumberOfComponents(values.shape[1] if values.ndim == 2 else 1)
    array.SetNumberOfTuples(len(values))
    if values.size:
        vtk_to_numpy(array).reshape(values.shape)[...] = values
    return array


def _array(values: Any) -> Any:
    if values.nbytes >= _LEAST_BORROWED_BYTES:
        return numpy_to_vtk(values)
    return _copied(values, _vtk_type_of(values.dtype))


def add_array(data: Any, name: str, values: Any) -> None:
    """`values` has a row for each tuple."""
    array = _array(values)
    array.SetName(name)
    data.AddArray(array)


def _cells(offsets: Any, connectivity: Any) -> Any:
    """A cell array keeps the memory of its arrays but not the arrays, so it cannot borrow."""
    cells = vtkCellArray()
    cells.SetData(_copied(offsets, VTK_ID_TYPE), _copied(connectivity, VTK_ID_TYPE))
    return cells


def _place(target: Any, kind: str, dataset: Dataset) -> None:
    if dataset.points is not None:
        points = vtkPoints()
        points.SetData(_array(dataset.points))
        target.SetPoints(points)
    if kind == "points":
        rows = np.arange(len(dataset.points) + 1)
        target.SetVerts(_cells(rows, rows[:-1]))
    elif kind == "unstructured":
        target.SetCells(_array(dataset.types), _cells(dataset.offsets, dataset.connectivity))
    else:
        target.SetDimensions(dataset.partition.dims)
    if dataset.coordinates is not None:
        x, y, z = map(_array, dataset.coordinates)
        target.SetXCoordinates(x)
        target.SetYCoordinates(y)
        target.SetZCoordinates(z)
    elif dataset.spacing is not None:
        target.SetOrigin(dataset.origin)
        target.SetSpacing(dataset.spacing)


def fill(target: Any, kind: str, dataset: Dataset) -> None:
    """`target` is an empty object of the class for that kind of mesh."""
    _place(target, kind, dataset)
    for data, arrays, ghosts in (
        (target.GetPointData(), dataset.point_data, dataset.point_ghosts),
        (target.GetCellData(), dataset.cell_data, dataset.cell_ghosts),
    ):
        for name, values in arrays.items():
            add_array(data, name, values)
        if arrays and kind != "points":  # ParaView colours by these at first.
            data.SetActiveScalars(next(iter(arrays)))
        if ghosts is not None:
            add_array(data, GHOST_ARRAY, ghosts)
        vars(data).clear()


def new(kind: str, dataset: Dataset) -> Any:
    """Makes one of the many datasets of a composite output."""
    fill(target := CLASSES[kind](), kind, dataset)
    vars(target).clear()
    return target
