"""Steps as .npy files: a directory for each, where step.json has what NumPy's format cannot."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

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


def _encode_attribute(owner: str | None, name: str, values: Any) -> dict[str, Any]:
    """JSON has no complex numbers, NaN or infinities, so those become strings."""
    plain = [
        str(v) if isinstance(v, complex) or (isinstance(v, float) and not math.isfinite(v)) else v
        for v in values.tolist()
    ]
    kind = "string" if values.dtype == object else values.dtype.name
    return {"variable": owner, "name": name, "type": kind, "values": plain}


def _decode_attribute(entry: dict[str, Any]) -> Any:
    if entry["type"] == "string":
        return np.array(entry["values"], object)
    dtype = dtype_named(entry["type"])
    parse = {"i": int, "u": int, "c": complex}.get(dtype.kind, float)
    return np.array([parse(value) for value in entry["values"]], dtype)


class NpySink:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._changes = Changes()
        self._newest: dict[str, Path] = {}

    def write(self, selection: Selection) -> None:
        arrays = {v.name: selection.fetch(v, ["bfloat16"], whole=True) for v in selection.variables}
        about: dict[str, Any] = {
            "step": selection.step.number,
            "missed": selection.missed,
            "variables": {},
            "attributes": [_encode_attribute(*k, v) for k, v in selection.attributes.items()],
        }
        final = self._directory / f"{selection.step.number:06}"
        partial = final.with_suffix(".partial")
        partial.mkdir(parents=True)
        for name, array in arrays.items():
            file_name = f"{safe_name(name)}.npy"
            if self._changes.is_new(name, array):
                with (partial / file_name).open("xb") as file:
                    np.save(file, array.blocks[0].values)
            else:
                os.link(self._newest[name], partial / file_name)
            self._newest[name] = final / file_name
            about["variables"][name] = {"file": file_name} | array.notes.given()
        (partial / ABOUT).write_text(json.dumps(about, indent=1, ensure_ascii=False), "utf-8")
        partial.rename(final)

    def close(self) -> None:
        pass


def _load(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, "r")
    except ValueError as error:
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
        return values if self._split else [values]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[StoredStep]:
        for path in self._paths:
            for values in self._steps_of(path):
                arrays = {self._name: _whole(values, Notes())}
                yield StoredStep(0, {}, [self._name], arrays.__getitem__)
