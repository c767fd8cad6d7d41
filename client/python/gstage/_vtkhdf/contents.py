"""What the file of a mesh holds, in the one of VTKHDF's three types that suits the mesh."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Shape
from .._meshes import Dataset, Mesh
from .._meshes.cells import GHOST_ARRAY
from . import unstructured
from .hdf5 import Attributes, Rows
from .names import array_names
from .unstructured import cell_count, point_count


class Geometry(NamedTuple):
    """Datasets that often stay the same from step to step, and are made only if they have not."""

    #: The arrays that they are made from.
    sources: list[Any]
    make: Callable[[], dict[str, Any]]


@dataclasses.dataclass
class Contents:
    """One file.

    Attributes:
        pattern: Names the series, with `{}` for the mesh. ParaView takes the type of all steps, and
            the size of an image, from the first file of a series; so the pattern tells both.
        attributes, datasets: As `write_file` takes them.
        geometry: More datasets, by a word for what they describe.
        groups: The shape of an array, without its components, in each group of point or cell data.
        arrays: The shape of the components of each array, by its path within a level.
    """

    pattern: str
    attributes: Attributes
    datasets: dict[str, Any] = dataclasses.field(default_factory=dict)
    geometry: dict[str, Geometry] = dataclasses.field(default_factory=dict)
    groups: dict[str, Shape] = dataclasses.field(default_factory=dict)
    arrays: dict[str, Shape] = dataclasses.field(default_factory=dict)

    def add_arrays(self, datasets: Sequence[Dataset], level: str = "") -> None:
        """Adds the point and cell data of all datasets, one after the other."""
        for group, places in {
            "PointData": [(d.point_data, d.point_ghosts, point_count(d)) for d in datasets],
            "CellData": [(d.cell_data, d.cell_ghosts, cell_count(d)) for d in datasets],
        }.items():
            self.groups[level + group] = (sum(count for _, _, count in places),)
            named = [
                (name, [squeezed(data[name]) for data, _, _ in places])
                for name in (places[0][0] if places else ())
            ]
            if any(marks is not None for _, marks, _ in places):
                ghosts = [np.zeros(n, np.uint8) if own is None else own for _, own, n in places]
                named.insert(0, (GHOST_ARRAY, ghosts))
            for name, (_, parts) in zip(array_names([n for n, _ in named]), named, strict=True):
                self.datasets[f"{level}{group}/{name}"] = Rows(parts)
                self.arrays[f"{group}/{name}"] = parts[0].shape[1:]


def _of_type(name: str, **more: Any) -> Attributes:
    return {".": {"Type": np.bytes_(name), "Version": [1, 0], **more}}


def squeezed(values: Any) -> Any:
    """An array of one component has no axis for them."""
    return values[..., 0] if values.shape[-1] == 1 else values


def _image(dataset: Dataset) -> Contents:
    dims, cell_dims = dataset.partition.dims, dataset.partition.cell_dims
    attributes = _of_type(
        "ImageData",
        WholeExtent=[end for count in dims for end in (0, count - 1)],
        Origin=np.array(dataset.origin, float),
        Spacing=np.array(dataset.spacing, float),
        Direction=np.eye(3).ravel(),
    )
    contents = Contents("grid-{}-" + "x".join(map(str, dims)), attributes)
    contents.add_arrays([dataset])
    kept = max(sum(count > 1 for count in dims), 1)
    contents.groups = {"PointData": dims[:kept][::-1], "CellData": cell_dims[:kept][::-1]}
    for path, components in contents.arrays.items():
        (values,) = contents.datasets[path].parts
        shape = contents.groups[path.split("/")[0]] + components
        contents.datasets[path] = Rows([values.reshape(shape)])
    return contents


def _boxes(mesh: Mesh, datasets: list[Dataset]) -> Contents:
    contents = Contents("boxes-{}", _of_type("OverlappingAMR", Origin=np.array(mesh.origin, float)))
    spacings = [level.spacing for level in mesh.levels] if mesh.levels else [mesh.spacing]
    filled = sorted({dataset.partition.level for dataset in datasets})
    for number, level in enumerate(filled or [0]):
        own = [dataset for dataset in datasets if dataset.partition.level == level]
        first, dims = (
            np.array([getattr(dataset.partition, name) for dataset in own], int).reshape(-1, 3)
            for name in ("start", "dims")
        )
        group = f"Level{number}"
        contents.attributes[group] = {"Spacing": np.array(spacings[level], float)}
        for name in ("PointData", "CellData", "FieldData"):  # ParaView 5.11 needs all three.
            contents.attributes[f"{group}/{name}"] = {}
        # A box is given by its first and its last cell along each direction.
        contents.datasets[f"{group}/AMRBox"] = np.stack([first, first + dims - 2], 2).reshape(-1, 6)
        contents.add_arrays(own, f"{group}/")
    return contents


def _cells(datasets: list[Dataset]) -> Contents:
    """One piece, since ParaView gives a file of several pieces another type."""
    contents = Contents("mesh-{}", _of_type("UnstructuredGrid"))
    for word, sources, make in (
        ("points", unstructured.sources_of_points, unstructured.points),
        ("cells", unstructured.sources_of_cells, unstructured.cells),
    ):
        contents.geometry[word] = Geometry(sources(datasets), functools.partial(make, datasets))
    contents.add_arrays(datasets)
    return contents


def vertices(pattern: str, points: Any) -> Contents:
    return Contents(pattern, _of_type("UnstructuredGrid"), unstructured.vertices(points))


def _nothing(pattern: str) -> Contents:
    groups: dict[str, Shape] = {"PointData": (0,), "CellData": (1,)}
    return Contents(pattern, _of_type("UnstructuredGrid"), unstructured.nothing(), groups=groups)


def _is_image(mesh: Mesh, datasets: list[Dataset]) -> bool:
    """VTK reads a flat image only if it lacks z, or both y and z.

    ParaView 5.11 fails on the cell data of an image, and reads that of a box.
    """
    if mesh.kind != "uniform" or len(datasets) != 1 or datasets[0].partition.dims != mesh.dims:
        return False
    is_long = [count > 1 for count in datasets[0].partition.dims]
    return not datasets[0].cell_data if all(is_long) else is_long == sorted(is_long, reverse=True)


def _are_boxes(mesh: Mesh) -> bool:
    """VTK reads no flat AMR boxes. It blanks the cells under a finer level by the ratio along x."""
    return (
        mesh.kind in ("uniform", "amr")
        and min(mesh.layouts(mesh.fields[0])[0].dims) > 1
        and all(len(set(level.ratio)) == 1 for level in mesh.levels)
    )


def contents_of(mesh: Mesh, datasets: list[Dataset]) -> Contents:
    if _is_image(mesh, datasets):
        return _image(datasets[0])
    if _are_boxes(mesh):
        return _boxes(mesh, datasets)
    if mesh.kind != "points":
        return _cells(datasets) if datasets else _nothing("mesh-{}")
    if not datasets:
        return _nothing("particles-{}")
    contents = vertices("particles-{}", datasets[0].points)
    contents.add_arrays(datasets)
    return contents
