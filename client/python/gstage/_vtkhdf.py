"""Steps as VTKHDF: a file for each step of each grid and set of particles, and ParaView's lists."""

import itertools
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from ._common import need
from ._geometry import Grid, Particles, Scene, for_vtk, time_of
from ._transfer import Selection, safe_name
from .errors import Invalid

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


def _fields(scene: Scene, selection: Selection) -> _Contents:
    """Attributes, and the variables that lie on no mesh, as the field data of one point."""
    named = [(v.name, v.read(fill=selection.fill_for(v))) for v in scene.others]
    named += [
        (f"{owner}_{name}" if owner else name, values)
        for (owner, name), values in selection.attributes.items()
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


class VtkhdfSink:
    def __init__(self, directory: Path) -> None:
        self._h5py = need("h5py", "exporting to VTKHDF")
        self._directory = directory
        self._series: dict[str, list[tuple[int, float]]] = {}

    def write(self, selection: Selection) -> None:
        scene = Scene(selection.step, [variable.name for variable in selection.variables])
        for variable in scene.others:
            if variable.ndim > 2 and all(variable.shape):
                raise Invalid(
                    f"{variable.name!r} of shape {variable.shape} is no grid that VTK can hold; "
                    "leave it out with --variables, or export to bp or npy"
                )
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
            self._series.setdefault(name, []).append((selection.step.number, time))
            self._write_series(name)

    def _write_file(self, path: Path, attributes: dict[str, Any], datasets: dict[str, Any]) -> None:
        partial = path.with_suffix(".partial")
        with self._h5py.File(partial, "x") as file:
            root = file.create_group("VTKHDF")
            root.attrs.update(attributes | {"Version": [1, 0]})
            for name, values in datasets.items():
                if np.asarray(values).dtype == object:  # VTK reads no strings marked as UTF-8
                    texts = [text.encode() for text in values]
                    root.create_dataset(name, data=texts, dtype=self._h5py.string_dtype("ascii"))
                else:
                    root.create_dataset(name, data=values)
        partial.rename(path)

    def _write_series(self, name: str) -> None:
        """ParaView hides files whose times do not rise, so then the steps' numbers stand in."""
        steps = self._series[name]
        rises = all(
            a[1] < b[1] for a, b in itertools.pairwise([(0, -math.inf), *steps, (0, math.inf)])
        )
        files = [{"name": f"{name}-{n:06}.hdf", "time": t if rises else n} for n, t in steps]
        partial = self._directory / f"{name}.partial"
        partial.write_text(json.dumps({"file-series-version": "1.0", "files": files}))
        partial.replace(self._directory / f"{name}.hdf.series")

    def close(self) -> None:
        pass
