"""A dataset that grows, as a NetCDF-4 file."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from ._command import Fatal, naming
from ._common import need
from ._missing import FILL_VALUE, MISSING_VALUE
from ._series_sink import Batch, Column, Write
from .errors import Invalid

# The most that HDF5 takes for its own structures: in a step, for an array, and for a string.
_STEP_BYTES, _ARRAY_BYTES, _STRING_BYTES = 32 << 10, 16 << 10, 64


def _room_for(write: Write) -> int:
    """HDF5 stores whole chunks."""
    column, box, values = write
    counts = (-(-p.stop // n) - p.start // n for p, n in zip(box, column.chunks, strict=True))
    chunks: int = math.prod(counts)
    elements = math.prod(column.chunks)
    if column.dtype != object:
        return chunks * (elements * column.dtype.itemsize + 256)
    return chunks * elements * _STRING_BYTES + sum(8 * len(text) for text in values.flat)


def _corners(batch: Batch) -> list[Write]:
    """The library misreads an array that is shorter than two of its unlimited dimensions, so such
    a one is extended by its last element. The step's own values are written after this."""
    corners = []
    for column in batch.columns:
        ends = [batch.sizes[dim] for dim in column.dims]
        if len(batch.growing.intersection(column.dims)) > 1 and all(ends):
            fill = np.full((1,) * len(ends), column.fill, column.dtype)
            corners.append(Write(column, tuple(slice(end - 1, end) for end in ends), fill))
    return corners


def _set_attributes(owner: Any, attrs: dict[str, Any]) -> None:
    for name in set(owner.ncattrs()) - {*attrs, FILL_VALUE}:
        owner.delncattr(name)
    owner.setncatts(attrs)


class NetcdfStore:
    """HDF5 cannot close a file to which a write has failed, so each step's room is taken first."""

    def __init__(self, path: Path) -> None:
        self._netcdf = need("netCDF4", "exporting to NetCDF")
        if path.is_dir():
            raise Invalid(f"{path} is a directory; NetCDF is one file, such as {path / 'out.nc'}")
        self._path = path
        self._file: Any = None
        self._descriptor = -1

    def _take_room(self, descriptor: int, size: int) -> None:
        """HDF5 cuts off what it has not used when it next flushes."""
        end = os.fstat(descriptor).st_size
        try:
            os.posix_fallocate(descriptor, end, size)
        except OSError:
            os.ftruncate(descriptor, end)
            raise

    def _open(self, room: int) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            self._take_room(self._descriptor, room)
            self._file = self._netcdf.Dataset(self._path, "w", auto_complex=True)
        except OSError:
            self._path.unlink()
            raise

    def _describe(self, column: Column, batch: Batch) -> None:
        attrs = dict(column.attrs)
        if column.name not in self._file.variables:
            for dim in column.dims:
                if dim not in self._file.dimensions:
                    self._file.createDimension(
                        dim, None if dim in batch.growing else batch.sizes[dim]
                    )
            has_fill = column.declares_fill or (
                column.dtype.kind == "f" and column.dims != (column.name,)
            )
            made = self._file.createVariable(
                column.name,
                str if column.dtype == object else column.dtype,
                column.dims,
                chunksizes=column.chunks or None,
                fill_value=column.fill if has_fill else None,
            )
            made.set_auto_maskandscale(False)
        variable = self._file.variables[column.name]
        if (
            column.declares_fill and FILL_VALUE not in variable.ncattrs()
        ):  # It is too late for that.
            attrs[MISSING_VALUE] = column.dtype.type(column.fill)
        _set_attributes(variable, attrs)

    def append(self, batch: Batch) -> None:
        writes = [write for write in _corners(batch) + batch.writes if write.values.size]
        described = [batch.attrs or {}, *(column.attrs for column in batch.described.values())]
        room = _STEP_BYTES + sum(map(_room_for, writes)) + 4096 * len(batch.columns)
        room += _ARRAY_BYTES * len(batch.described)
        for value in (value for attrs in described for value in attrs.values()):
            room += 1024 + 2 * getattr(value, "nbytes", 4 * len(str(value)))
        with naming(self._path):
            if self._file is None:
                self._open(room)
            else:
                self._take_room(self._descriptor, room)
        try:
            for column in batch.described.values():
                self._describe(column, batch)
            if batch.attrs is not None:
                _set_attributes(self._file, batch.attrs)
            for column, box, values in writes:
                self._file.variables[column.name][box or ...] = values if box else values[()]
            self._file.sync()
        except (RuntimeError, AttributeError) as error:
            self._file = None
            raise Fatal(f"{self._path} may be damaged: {error}") from error

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            os.close(self._descriptor)
