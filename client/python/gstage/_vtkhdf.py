"""Steps as VTKHDF: a file for each step of each grid and set of particles, and ParaView's lists."""

import io
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes, _dtypes
from ._command import naming, new_file
from ._common import need
from ._geometry import Grid, Particles, Scene, for_vtk, read_shown, time_of
from ._transfer import Selection, safe_name
from .variable import Variable

_VTK_VERTEX = 1
#: The attributes of the group VTKHDF, and its datasets by path.
_Contents = tuple[dict[str, Any], dict[str, Any]]


def _squeezed(values: Any) -> Any:
    return values[..., 0] if values.shape[-1] == 1 else values


def _image(grid: Grid, selection: Selection) -> _Contents:
    """VTK's versions agree on a flat z, and then a flat y. Other flat axes get two planes."""
    x, y, z = grid.size
    size = (max(x, 2), max(y, 2) if z > 1 else y, z)
    attributes = {
        "Type": np.bytes_("ImageData"),
        "WholeExtent": [end for count in size for end in (0, count - 1)],
        "Origin": grid.origin,
        "Spacing": grid.spacing,
        "Direction": np.eye(3).ravel(),
    }
    datasets = {}
    for variable in grid.arrays:
        values = grid.read(variable, [slice(None)] * 3, selection.fill_for(variable))
        values = np.broadcast_to(values, (*size[::-1], values.shape[3])).squeeze()
        datasets[f"PointData/{safe_name(variable.name)}"] = values
    return attributes, datasets


def _vertices(points: Any) -> _Contents:
    count = len(points)
    return {"Type": np.bytes_("UnstructuredGrid")}, {
        **{f"NumberOf{what}": [count] for what in ("Points", "Cells", "ConnectivityIds")},
        "Points": points,
        "Types": np.full(count, _VTK_VERTEX, np.uint8),
        "Connectivity": np.arange(count),
        "Offsets": np.arange(count + 1),
    }


def _particles(particles: Particles, selection: Selection) -> _Contents:
    attributes, datasets = _vertices(particles.read_points())
    for variable in particles.arrays:
        values = particles.read(variable, fill=selection.fill_for(variable))
        datasets[f"PointData/{safe_name(variable.name)}"] = _squeezed(values)
    return attributes, datasets


def _without_mesh(variable: Variable, selection: Selection) -> list[tuple[str, Any]]:
    """Field data has rows and columns. A variable with more axes is flattened beside its shape."""
    values = read_shown(variable, fill=selection.fill_for(variable))
    if values.ndim <= 2 and not _dtypes.is_opaque(variable.dtype):
        return [(variable.name, values)]
    if values.size:
        selection.remark(
            f"{variable.name!r} ({variable.dtype}, {variable.ndim} axes) is no grid that VTK can "
            "hold, so it is flattened into the field data"
        )
    return [(variable.name, values.ravel()), (f"{variable.name}_shape", np.array(values.shape))]


def _fields(scene: Scene, selection: Selection) -> _Contents:
    """Attributes, and the variables that lie on no mesh, as the field data of one point."""
    named = [entry for v in scene.others for entry in _without_mesh(v, selection)]
    for (owner, name), given in selection.attributes.items():
        flat = _attributes.flatten(given)
        is_table = len(flat.shape) == 2 and flat.values.dtype != object
        values = flat.values.reshape(flat.shape) if is_table else flat.values
        named.append((f"{owner}_{name}" if owner else name, values))
    named += [
        (f"{v.name}_dtype", np.array([_dtypes.text_of(v.dtype)], object))
        for v in selection.variables
        if _dtypes.is_encoded(v.dtype)
    ]
    named += [
        (f"{v.name}_error_bound", v.error_bound) for v in selection.variables if v.error_bound
    ]
    named += [("gstage_step", selection.step.number), ("gstage_missed", selection.missed)]
    attributes, fields = _vertices(np.zeros((1, 3)))
    for name, given in named:
        values = np.atleast_1d(given)
        rows = values.reshape(len(values), math.prod(values.shape[1:]))
        path = f"FieldData/{safe_name(name)}"
        while path in fields:
            path += "_"
        fields[path] = _squeezed(for_vtk(rows))
    return attributes, fields


class _Series:
    """ParaView's list of a mesh's files. It grows in place, and is whole after every step."""

    _END = b"]}"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._steps: list[tuple[str, int, float]] = []
        self._rises = True

    def _entry(self, file_name: str, number: int, time: float) -> bytes:
        """ParaView hides files whose times do not rise, so then the steps' numbers stand in."""
        return json.dumps({"name": file_name, "time": time if self._rises else number}).encode()

    def add(self, file_name: str, number: int, time: float) -> None:
        last = self._steps[-1][2] if self._steps else -math.inf
        stops_rising = self._rises and not last < time < math.inf
        self._rises &= not stops_rising
        self._steps.append((file_name, number, time))
        if len(self._steps) > 1 and not stops_rising:
            self._append(b",\n" + self._entry(file_name, number, time))
            return
        with new_file(self._path) as file:
            file.write(b'{"file-series-version": "1.0", "files": [\n')
            file.write(b",\n".join(self._entry(*step) for step in self._steps) + self._END)

    def _append(self, entry: bytes) -> None:
        end = self._path.stat().st_size - len(self._END)

        def write_from_end(text: bytes) -> None:
            with naming(self._path), self._path.open("r+b") as file:
                file.seek(end)
                file.write(text + self._END)
                file.truncate()

        try:
            write_from_end(entry)
        except OSError:
            write_from_end(b"")  # this takes no more room
            raise


class VtkhdfSink:
    def __init__(self, directory: Path) -> None:
        self._h5py = need("h5py", "exporting to VTKHDF")
        self._directory = directory
        self._series: dict[str, _Series] = {}

    def write(self, selection: Selection) -> None:
        scene = Scene(selection.step, [variable.name for variable in selection.variables])
        meshes = {"fields": _fields(scene, selection)}
        for grid in scene.grids:  # ParaView gives all of a series the size of its first file
            size = "x".join(map(str, grid.size))
            meshes[f"grid-{safe_name(grid.arrays[0].name)}-{size}"] = _image(grid, selection)
        for found in scene.particles:
            meshes[f"particles-{safe_name(found.positions[0].name)}"] = _particles(found, selection)
        time = time_of(selection.step)
        self._directory.mkdir(parents=True, exist_ok=True)
        for name, (attributes, datasets) in meshes.items():
            path = self._directory / f"{name}-{selection.step.number:06}.hdf"
            self._write_file(path, attributes, datasets)
        for name in meshes:
            series = self._series.setdefault(name, _Series(self._directory / f"{name}.hdf.series"))
            series.add(f"{name}-{selection.step.number:06}.hdf", selection.step.number, time)

    def _write_file(self, path: Path, attributes: dict[str, Any], datasets: dict[str, Any]) -> None:
        """HDF5 writes to memory, since it cannot close a file to which a write has failed."""
        image = io.BytesIO()
        with self._h5py.File(image, "w") as file:
            root = file.create_group("VTKHDF")
            root.attrs.update(attributes | {"Version": [1, 0]})
            for name, values in datasets.items():
                if np.asarray(values).dtype == object:  # VTK reads no strings marked as UTF-8
                    texts = [text.encode() for text in values]
                    root.create_dataset(name, data=texts, dtype=self._h5py.string_dtype("ascii"))
                else:
                    root.create_dataset(name, data=values)
        with new_file(path) as written:
            written.write(image.getbuffer())

    def close(self) -> None:
        pass
