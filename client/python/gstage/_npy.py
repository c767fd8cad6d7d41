"""Steps as .npy files: a directory for each, where step.json has what NumPy's format cannot."""

import decimal
import itertools
import json
import math
import os
import re
import shutil
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes
from ._command import naming
from ._transfer import (
    Array,
    Block,
    Changes,
    Notes,
    Selection,
    StoredStep,
    dtype_named,
    safe_name,
)
from .errors import Invalid

ABOUT = "step.json"
_MOST_HEADER_BYTES = 1 << 16  # more than NumPy's default, for types with many fields
_NUMBER = re.compile(r"(\d+(?:\.\d+)?(?:e[-+]\d+)?)")


def _encode_attribute(owner: str | None, name: str, given: Any) -> dict[str, Any]:
    """JSON has no complex numbers, NaN or infinities, so those become strings."""
    values, shape, dtype = _attributes.flatten(given)
    plain = [
        str(v) if isinstance(v, complex) or (isinstance(v, float) and not math.isfinite(v)) else v
        for v in values.tolist()
    ]
    kind = "string" if values.dtype == object else values.dtype.name
    form = {key: value for key, value in (("shape", shape), ("dtype", dtype)) if value}
    return {"variable": owner, "name": name, "type": kind, "values": plain} | form


def _decode_attribute(entry: dict[str, Any]) -> Any:
    dtype = np.dtype(object) if entry["type"] == "string" else dtype_named(entry["type"])
    parse = {"O": str, "i": int, "u": int, "c": complex}.get(dtype.kind, float)
    values = np.array([parse(value) for value in entry["values"]], dtype)
    form = tuple(entry.get("shape", ())), entry.get("dtype", "")
    return _attributes.restore(_attributes.Flat(values, *form))


def _lacks(dtype: np.dtype[Any]) -> bool:
    """The format has no bfloat16, and no fields that overlap or are out of order."""
    try:
        return dtype.name == "bfloat16" or not dtype.descr
    except ValueError:
        return True


def _save(path: Path, values: Any) -> None:
    """Given a real file, NumPy writes through C's stdio, and loses the cause of a failure."""
    with path.open("xb") as file:
        np.lib.format.write_array(types.SimpleNamespace(write=file.write), values)


class NpySink:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._changes = Changes()
        self._newest: dict[str, Path] = {}

    def write(self, selection: Selection) -> None:
        arrays = {v.name: selection.fetch(v, _lacks, whole=True) for v in selection.variables}
        about: dict[str, Any] = {
            "step": selection.step.number,
            "missed": selection.missed,
            "variables": {},
            "attributes": [_encode_attribute(*k, v) for k, v in selection.attributes.items()],
        }
        final = self._directory / f"{selection.step.number:06}"
        partial = final.with_suffix(".partial")
        partial.mkdir(parents=True)
        try:
            for name, array in arrays.items():
                file_name = f"{safe_name(name)}.npy"
                with naming(final / file_name):
                    if self._changes.is_new(name, array) or not self._link(name, partial):
                        _save(partial / file_name, array.blocks[0].values)
                self._newest[name] = final / file_name
                about["variables"][name] = {"file": file_name} | array.notes.given()
            with naming(final / ABOUT):
                text = json.dumps(about, indent=1, ensure_ascii=False)
                (partial / ABOUT).write_text(text, "utf-8")
            partial.rename(final)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise

    def _link(self, name: str, directory: Path) -> bool:
        """Some file systems have no hard links, and the others allow a file only so many."""
        try:
            os.link(self._newest[name], directory / self._newest[name].name)
        except OSError:
            return False
        return True

    def close(self) -> None:
        pass


def _load(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, "r", max_header_size=_MOST_HEADER_BYTES)
    except (ValueError, EOFError) as error:
        raise Invalid(f"{path} is not a whole .npy file of numbers: {error}") from error


def _whole(values: Any, notes: Notes) -> Array:
    return Array(values.shape, [Block((0,) * values.ndim, values)], notes)


def _read_step(directory: Path) -> StoredStep:
    try:
        about = json.loads((directory / ABOUT).read_bytes())
        attributes = {
            (entry["variable"], entry["name"]): _decode_attribute(entry)
            for entry in about["attributes"]
        }
        variables = about["variables"].items()
        files = {name: directory / Path(entry.pop("file")).name for name, entry in variables}
        notes = {name: Notes(**entry) for name, entry in variables}
        missed = int(about["missed"])
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Invalid(f"{directory / ABOUT} is damaged: {error!r}") from error
    return StoredStep(
        missed, attributes, list(files), lambda name: _whole(_load(files[name]), notes[name])
    )


class NpyDirectory:
    """What NpySink has written."""

    def __init__(self, directory: Path) -> None:
        found = (path.parent for path in directory.glob(f"*/{ABOUT}"))
        self._steps = sorted((p for p in found if p.name.isdecimal()), key=lambda p: int(p.name))
        self.names = {name for step in self for name in step.names}

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[StoredStep]:
        return map(_read_step, self._steps)


def _is_in_order_of_text(earlier: str, later: str) -> bool:
    """Locales differ on punctuation, and so on whether u_1.npy comes before u_10.npy."""
    if earlier < later:
        return True
    one, other = (re.sub(r"\D", "", name) for name in (earlier, later))
    is_series = _NUMBER.sub("", earlier) == _NUMBER.sub("", later)
    return is_series and one != other and (one < other or one.startswith(other))


def in_numeric_order(paths: list[Path]) -> list[Path]:
    """Sorts what a shell has sorted as text. Any other order is the user's own, and stays."""
    if not all(itertools.starmap(_is_in_order_of_text, itertools.pairwise(map(str, paths)))):
        return paths

    def key(path: Path) -> list[str | decimal.Decimal]:
        parts = _NUMBER.split(str(path))
        return [decimal.Decimal(part) if n % 2 else part for n, part in enumerate(parts)]

    return sorted(paths, key=key)


class NpyFiles:
    """One variable. Each file is a step; or, with `split`, each index of its first axis is."""

    def __init__(self, paths: list[Path], name: str, split: bool) -> None:
        self._paths, self._name, self._split = paths, name, split
        self.names = {name}
        self._count = sum(len(self._steps_of(path)) for path in paths)

    def _steps_of(self, path: Path) -> Any:
        values = _load(path)
        if self._split and not values.ndim:
            raise Invalid(f"{path} holds a scalar, which has no axis to split")
        return [values[index, ...] for index in range(len(values))] if self._split else [values]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[StoredStep]:
        for path in self._paths:
            for values in self._steps_of(path):
                arrays = {self._name: _whole(values, Notes())}
                yield StoredStep(0, {}, [self._name], arrays.__getitem__)
