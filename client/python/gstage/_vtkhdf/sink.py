"""Fetching a step, and adding all of its files to the directory or none."""

import contextlib
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from .._command import uninterrupted
from .._common import need
from .._meshes import Dataset, Mesh, Scene, time_of
from .._meshes.cells import GHOST_ARRAY
from .._meshes.model import box_partition
from .._transfer import Selection
from ..errors import Invalid
from .contents import Contents, Geometry, contents_of
from .field_data import field_data
from .hdf5 import Attributes, Blank, Link, Regular, extend_file, write_file
from .names import Stems
from .series import Series

#: Geometry of this many bytes gets a file of its own, which later steps can share.
_LEAST_SHARED = 2**20


def _fetch(mesh: Mesh, fill: float | None) -> list[Dataset]:
    """With a fill value a grid is whole. Otherwise it has only the parts that were written."""
    is_filled = fill is not None and mesh.dims is not None
    partitions = [box_partition(0, (0, 0, 0), mesh.dims)] if is_filled and mesh.dims else None
    return mesh.fetch(partitions, fill=lambda variable: fill if variable._has_holes else None)


def _size_of(given: Any) -> int:
    return (given if isinstance(given, Regular) else np.asarray(given)).nbytes


def _are_equal(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(np.array_equal, first, second))


class _FirstFile:
    """ParaView shows only those arrays of a series that its first file has."""

    def __init__(self, path: Path, contents: Contents) -> None:
        self._path, self._groups, self._known = path, contents.groups, set(contents.arrays)

    def learn(self, contents: Contents) -> None:
        """Adds a blank array for each that a later step is the first to have."""
        new = {path: shape for path, shape in contents.arrays.items() if path not in self._known}
        blanks = {}
        for (path, components), (group, shape) in itertools.product(
            new.items(), self._groups.items()
        ):
            kind, name = path.split("/")
            value = np.uint8(0) if name == GHOST_ARRAY else np.float32(np.nan)
            if group.endswith(kind):
                blanks[f"{group}/{name}"] = Blank(shape + components, value)
        if blanks:
            extend_file(self._path, blanks)
        self._known.update(new)


class VtkhdfSink:
    def __init__(self, directory: Path) -> None:
        need("h5py", "exporting to VTKHDF")
        self._directory = directory
        self.steps = 0
        self._stems = Stems()
        self._series: dict[str, tuple[Series, _FirstFile]] = {}
        #: By the stem of its file: what the last step's geometry was made from, and links to it.
        self._shared: dict[str, tuple[list[Any], dict[str, Link]]] = {}

    def write(self, selection: Selection) -> None:
        number, time = selection.step.number, time_of(selection.step)
        files = self._fetch_files(selection)
        self._directory.mkdir(parents=True, exist_ok=True)
        earlier, self._shared = self._shared, {}
        with uninterrupted(), contextlib.ExitStack() as undo:

            def add_file(name: str, attributes: Attributes, datasets: dict[str, Any]) -> None:
                write_file(self._directory / name, attributes, datasets)
                undo.callback((self._directory / name).unlink)

            def place(stem: str, geometry: Geometry) -> dict[str, Any]:
                if stem in earlier and _are_equal(earlier[stem][0], geometry.sources):
                    self._shared[stem] = earlier[stem]
                    return earlier[stem][1]
                made = geometry.make()
                if sum(map(_size_of, made.values())) < _LEAST_SHARED:
                    return made
                link = Link(f"{stem}-{number:06}.h5")
                add_file(link.file_name, {}, made)
                self._shared[stem] = geometry.sources, dict.fromkeys(made, link)
                return self._shared[stem][1]

            for stem, contents in files.items():
                for word, geometry in contents.geometry.items():
                    contents.datasets |= place(f"{stem}-{word}", geometry)
                add_file(f"{stem}-{number:06}.hdf", contents.attributes, contents.datasets)
            for stem, contents in files.items():
                name = f"{stem}-{number:06}.hdf"
                if stem not in self._series:
                    first = _FirstFile(self._directory / name, contents)
                    self._series[stem] = Series(self._directory / f"{stem}.hdf.series"), first
                series, first = self._series[stem]
                first.learn(contents)
                series.add(name, number, time)
                undo.callback(series.remove_last)
            undo.pop_all()
            self.steps += 1

    def _fetch_files(self, selection: Selection) -> dict[str, Contents]:
        """Returns them by the stems of their names."""
        scene = Scene(selection.step, [variable.name for variable in selection.variables])
        files: dict[str, Contents] = {}
        placed: set[str] = set()
        problems = list(scene.problems)
        for mesh in scene.meshes:
            try:
                contents = contents_of(mesh, _fetch(mesh, selection.fill))
            except Invalid as error:
                problems.append(error)
                continue
            # A grid is called after its first field, which some steps may lack.
            fields = mesh.fields if mesh.kind in ("uniform", "rectilinear", "amr") else []
            names = [mesh.name, *(field.name for field in fields)]
            files[self._stems.of(contents.pattern, names, busy=files)] = contents
            for variables in (mesh.geometry, *(field.variables for field in mesh.fields)):
                placed.update(variable.name for variable in variables)
        others = [variable for variable in selection.variables if variable.name not in placed]
        files["fields"] = field_data(others, selection)
        for problem in problems:
            selection.remark(f"{problem}; what lies on no mesh goes into the field data")
        return files

    def close(self) -> None:
        pass
