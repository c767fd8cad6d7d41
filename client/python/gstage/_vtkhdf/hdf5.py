"""Writing one HDF5 file, which is either whole or absent."""

import io
import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._command import new_file
from .._common import need

_CHUNK_ROWS = 2**15  # Chunks have to fit HDF5's cache of 1 MiB, since parts end within them.
_COMPRESSED = {"shuffle": True, "compression": "gzip", "compression_opts": 1}
_SAMPLED = 4099
#: By the path of their group within the group VTKHDF, which itself is ".".
Attributes = dict[str, dict[str, Any]]


class Rows(NamedTuple):
    """A dataset that consists of arrays, one after the other. They are joined as it is written."""

    parts: list[Any]


class Regular(NamedTuple):
    """A dataset that is made by counting, a few rows at a time. It shrinks to a few percent."""

    shape: tuple[int, ...]
    dtype: Any
    parts: Iterable[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(np.dtype(self.dtype).itemsize)


class Blank(NamedTuple):
    """A dataset that has one value everywhere, and takes no room."""

    shape: tuple[int, ...]
    value: Any


class Link(NamedTuple):
    """A dataset that lies in another file of the same directory, at the same path."""

    file_name: str


class _DeferredFailure(io.RawIOBase):
    """Hides a failed write from HDF5, which could never close the file again if it knew."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.failure: OSError | None = None

    def _attempt(self, call: Callable[..., int], *arguments: Any) -> int:
        try:
            return 0 if self.failure else call(*arguments)
        except OSError as error:
            self.failure = error
            return 0

    def write(self, data: Any) -> int:
        self._attempt(self._file.write, data)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        return self._attempt(self._file.readinto, buffer)  # type: ignore[attr-defined]

    def seek(self, place: int, whence: int = io.SEEK_SET) -> int:
        return self._attempt(self._file.seek, place, whence)

    def truncate(self, size: int | None = None) -> int:
        return self._attempt(self._file.truncate, size)


def _is_mostly_blank(values: Any) -> bool:
    """Such as a patch on a grid that another field fills. A sample decides."""
    sample = values.ravel()[:: values.size // _SAMPLED | 1]
    return bool(values.size >= _SAMPLED and np.isnan(sample).mean() > 0.5)


def _add_regular(root: Any, path: str, given: Regular) -> None:
    length, *rest = given.shape
    chunks = min(_CHUNK_ROWS, length), *rest
    dataset = root.create_dataset(path, given.shape, given.dtype, chunks=chunks, **_COMPRESSED)
    done = 0
    for part in given.parts:
        dataset[done : done + len(part)] = part
        done += len(part)
    assert done == length


def _add(h5py: Any, root: Any, path: str, given: Any) -> None:
    if isinstance(given, Link):
        root[path] = h5py.ExternalLink(given.file_name, f"{root.name}/{path}")
    elif isinstance(given, Regular):
        _add_regular(root, path, given)
    elif isinstance(given, Blank):
        root.create_dataset(path, given.shape, given.value.dtype, fillvalue=given.value)
    elif isinstance(given, Rows):
        values = given.parts[0] if len(given.parts) == 1 else np.concatenate(given.parts)
        root.create_dataset(path, data=values, **(_COMPRESSED if _is_mostly_blank(values) else {}))
    elif np.asarray(given).dtype == object:  # VTK reads no strings that are marked as UTF-8.
        texts = [text.encode() for text in given]
        root.create_dataset(path, (len(texts),), h5py.string_dtype("ascii"), texts)
    else:
        root[path] = given


def _write(file: BinaryIO, mode: str, attributes: Attributes, datasets: Mapping[str, Any]) -> None:
    h5py, target = need("h5py", "exporting to VTKHDF"), _DeferredFailure(file)
    try:
        with h5py.File(target, mode) as opened:
            root = opened.require_group("VTKHDF")
            for group, values in attributes.items():
                root.require_group(group).attrs.update(values)
            for name, given in datasets.items():
                if not target.failure:
                    _add(h5py, root, name, given)
    finally:
        if target.failure:
            raise target.failure


def write_file(path: Path, attributes: Attributes, datasets: Mapping[str, Any]) -> None:
    """The paths of the datasets start at the group VTKHDF."""
    with new_file(path) as file:
        _write(file, "w", attributes, datasets)


def extend_file(path: Path, datasets: Mapping[str, Any]) -> None:
    """Works on a copy, so that a failure cannot harm the file."""
    with new_file(path) as file, path.open("rb") as old:
        shutil.copyfileobj(old, file)
        _write(file, "r+", {}, datasets)
