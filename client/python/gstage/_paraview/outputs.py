"""Choosing the class of an output, and filling it with meshes."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from vtkmodules import vtkCommonDataModel as data_model
from vtkmodules.vtkCommonCore import vtkStringArray

from .._meshes import Dataset, Mesh
from . import datasets
from .shares import Share

_COLLECTION = "vtkPartitionedDataSetCollection"
_AMR = "vtkOverlappingAMR"


def _has_one_ratio(mesh: Mesh) -> bool:
    """VTK's hierarchies are refined alike in all directions."""
    used = [d for d in range(3) if any(p.dims[d] > 1 for p in mesh.partitions[:1])]
    return all(len({level.ratio[d] for d in used}) == 1 for level in mesh.levels)


def class_for(meshes: Collection[Mesh]) -> str:
    """The simplest class that holds these meshes, which is the one that most filters take."""
    if len(meshes) != 1:
        return _COLLECTION
    (mesh,) = meshes
    if mesh.kind == "amr":
        return _AMR if _has_one_ratio(mesh) else _COLLECTION
    if len(mesh.partitions) > 1:
        return _COLLECTION
    return str(datasets.CLASSES[mesh.kind]().GetClassName())


def widest(port: int, classes: Collection[str]) -> str:
    """The class that holds whatever any of `classes` does."""
    if len(classes) > 1:
        return _COLLECTION
    return next(iter(classes), ("vtkImageData", "vtkPolyData")[port])


def held_by(output: Any, meshes: list[Mesh]) -> list[Mesh]:
    """All of the meshes for a collection, and otherwise the first that the output can hold."""
    if output.IsA(_COLLECTION):
        return meshes
    return [mesh for mesh in meshes if class_for([mesh]) == output.GetClassName()][:1]


def is_grid(output: Any) -> bool:
    return bool(output.GetExtentType() == data_model.VTK_3D_EXTENT)


def new(class_name: str) -> Any:
    return getattr(data_model, class_name)()


def _converted(mesh: Mesh, fetched: list[Dataset]) -> Iterator[tuple[Any, Any]]:
    """Gives each partition with its VTK dataset. It empties `fetched`, to free what it copies."""
    fetched.reverse()
    while fetched:
        dataset = fetched.pop()
        yield dataset.partition, datasets.new(mesh.kind, dataset)


def _fill_hierarchy(output: Any, mesh: Mesh, fetched: list[Dataset]) -> None:
    """Each rank describes all boxes, and has the data of its own."""
    boxes = mesh.partitions
    counts = [0] * len(mesh.levels)
    for box in boxes:
        counts[box.level] += 1
    firsts = [sum(counts[:level]) for level in range(len(counts))]
    output.Initialize(len(counts), counts)
    output.SetOrigin(mesh.origin)
    output.SetGridDescription(data_model.vtkStructuredData.GetDataDescription(list(boxes[0].dims)))
    for number, level in enumerate(mesh.levels):
        finer = mesh.levels[
            min(number + 1, len(counts) - 1)
        ]  # VTK's ratio leads to the next level.
        output.SetSpacing(number, level.spacing)
        output.SetRefinementRatio(number, max(finer.ratio))
    for box in boxes:
        last_cell = [start + count - 2 for start, count in zip(box.start, box.dims, strict=True)]
        place = data_model.vtkAMRBox(*box.start, *last_cell)
        output.SetAMRBox(box.level, box.number - firsts[box.level], place)
    for box, grid in _converted(mesh, fetched):
        output.SetDataSet(box.level, box.number - firsts[box.level], grid)


def _add_to_collection(output: Any, mesh: Mesh, fetched: list[Dataset]) -> None:
    """Each level of a hierarchy is a member of its own, so that it can be hidden or extracted."""
    first = output.GetNumberOfPartitionedDataSets()
    names = [f"{mesh.name} level {number}" for number in range(len(mesh.levels))] or [mesh.name]
    members = [data_model.vtkPartitionedDataSet() for _ in names]
    for partition, dataset in _converted(mesh, fetched):
        member = members[partition.level]
        member.SetPartition(member.GetNumberOfPartitions(), dataset)
    for index, (name, member) in enumerate(zip(names, members, strict=True), first):
        output.SetPartitionedDataSet(index, member)
        output.GetMetaData(index).Set(data_model.vtkCompositeDataSet.NAME(), name)


def _name_axes(output: Any, mesh: Mesh) -> None:
    """ParaView's data axes grid takes its titles from these arrays."""
    for letter, name in zip("XYZ", mesh.axis_names, strict=False):
        if name.upper() != letter:
            title = vtkStringArray()
            title.SetName(f"AxisTitleFor{letter}")
            title.InsertNextValue(name)
            output.GetFieldData().AddArray(title)


def _move_to_corner(grid: Any, corner: Sequence[int]) -> None:
    """The ranks' parts of a grid share one numbering of their points."""
    grid.SetExtent([corner[end // 2] + at for end, at in enumerate(grid.GetExtent())])
    if grid.IsA("vtkImageData"):
        grid.SetOrigin(np.subtract(grid.GetOrigin(), np.multiply(corner, grid.GetSpacing())))


def add(output: Any, mesh: Mesh, share: Share) -> None:
    """Puts this rank's share of a mesh into a collection, or into an empty output of its class."""
    if output.IsA(_COLLECTION):
        _add_to_collection(output, mesh, share.datasets)
    elif output.IsA(_AMR):
        _fill_hierarchy(output, mesh, share.datasets)
    elif share.datasets:
        (dataset,) = share.datasets
        datasets.fill(output, mesh.kind, dataset)
        if is_grid(output):
            _move_to_corner(output, share.corner)
    _name_axes(output, mesh)
