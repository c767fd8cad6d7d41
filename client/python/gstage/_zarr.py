"""A dataset that grows, as a Zarr group of format 3 that xarray opens."""

import contextlib
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ._command import naming
from ._common import need
from ._missing import MISSING_VALUE
from ._series_sink import Batch, Column

_METADATA_BYTES = 8192  # at most, for each array, beside its attributes


def _plain(attrs: dict[str, Any]) -> dict[str, Any]:
    return {
        k: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for k, v in attrs.items()
    }


class ZarrStore:
    """A step's chunks are written beyond the arrays' ends, where no reader looks. Only then do the
    arrays grow, so even a process that is killed is unlikely to leave a part of a step."""

    def __init__(self, directory: Path) -> None:
        self._zarr = need("zarr", "exporting to Zarr")
        self._directory = directory
        self._group: Any = None
        self._arrays: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}  # as readers see them

    def _create(self, column: Column, batch: Batch) -> Any:
        return self._group.create_array(
            column.name,
            shape=[self._sizes.get(dim, batch.sizes[dim]) for dim in column.dims],
            dtype=str if column.dtype == object else column.dtype,
            chunks=column.chunks,
            fill_value=column.fill,
            dimension_names=column.dims,
        )

    def _grown(self, column: Column, batch: Batch) -> Any:
        """The array with its new shape, which is not stored yet."""
        array = self._arrays[column.name]
        metadata = array.metadata.update_shape(tuple(batch.sizes[dim] for dim in column.dims))
        return self._zarr.Array(self._zarr.AsyncArray(metadata, array.store_path))

    def _write_chunks(self, batch: Batch, grown: dict[str, Any], spare: Path) -> None:
        self._group = self._group or self._zarr.open_group(self._directory, mode="a", zarr_format=3)
        # This keeps the room that the metadata is going to need.
        described = [batch.attrs or {}, *(column.attrs for column in batch.described.values())]
        text = sum(len(repr(_plain(attrs))) for attrs in described)
        spare.write_bytes(bytes(2 * _METADATA_BYTES + 6 * text))
        for column in batch.columns:
            if column.name not in self._arrays:
                self._arrays[column.name] = self._create(column, batch)
            grown[column.name] = self._grown(column, batch)
        for column, box, values in batch.writes:
            if values.size:
                grown[column.name][box] = values if values.ndim else values[()]

    def append(self, batch: Batch) -> None:
        before, spare = dict(self._arrays), self._directory / "spare.partial"
        grown: dict[str, Any] = {}
        with naming(self._directory):
            try:
                self._write_chunks(batch, grown, spare)
            except BaseException:
                spare.unlink(missing_ok=True)
                self._take_back(before, grown, batch)
                raise
            spare.unlink()
            for column in batch.columns:
                array = grown[column.name]
                if column.name in batch.described:
                    fill = {MISSING_VALUE: column.fill} if column.declares_fill else {}
                    array.attrs.put(_plain(column.attrs | fill))
                elif array.shape != self._arrays[column.name].shape:
                    array = array.update_attributes({})  # This stores the shape.
                self._arrays[column.name] = array
            if batch.attrs is not None:
                self._group.attrs.put(_plain(batch.attrs))
        self._sizes = dict(batch.sizes)

    def _take_back(self, before: dict[str, Any], grown: dict[str, Any], batch: Batch) -> None:
        for column in batch.columns:
            if column.name not in before:
                shutil.rmtree(self._directory / column.name, ignore_errors=True)
            elif column.name in grown:
                with contextlib.suppress(OSError):  # Chunks beyond the end do no harm.
                    grown[column.name].resize(before[column.name].shape)
        if not before:
            (self._directory / "zarr.json").unlink(missing_ok=True)
        self._arrays = before

    def close(self) -> None:
        """Without consolidated metadata xarray is slower to open it, and warns."""
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(OSError):
            if self._arrays:
                self._zarr.consolidate_metadata(self._directory)
