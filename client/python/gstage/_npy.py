"""Steps as .npy files: a directory for each, where step.json has what NumPy's format cannot.

NAME.npy is a variable's global array. NAME.npz has what else it takes to restore the blocks: their
`table` and `hidden` values (see _block_table.py), or else the blocks themselves, by their numbers.
In step.json, a variable's entry has a key that earlier releases refuse only where they would
misread it.
"""

import decimal
import itertools
import json
import math
import os
import re
import shutil
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes, _block_table
from ._command import naming, uninterrupted
from ._transfer import (
    Array,
    Block,
    Changes,
    Notes,
    Selection,
    StoredStep,
    dtype_named,
    in_one_block,
    safe_name,
)
from .errors import Invalid

ABOUT = "step.json"
_TABLE, _HIDDEN = "table", "hidden"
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


def _link(files: list[Path], directory: Path) -> bool:
    """Some file systems have no hard links, and the others allow a file only so many."""
    try:
        for file in files:
            os.link(file, directory / file.name)
    except OSError:
        for file in files:
            (directory / file.name).unlink(missing_ok=True)
        return False
    return True


def _block_members(array: Array) -> dict[str, Any]:
    """What goes into the variable's .npz file, if it needs one."""
    if array.whole is None:
        blocks = {str(number): block.values for number, block in enumerate(array.blocks)}
        return blocks if array.notes.local else blocks | {_TABLE: _block_table.table_of(array)}
    if array.pieces is not None:
        return {_TABLE: _block_table.table_of(array), _HIDDEN: _block_table.hidden_values(array)}
    return {_TABLE: _block_table.table_of(array)} if len(array.blocks) > 1 else {}


class NpySink:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.steps = 0
        self._changes = Changes()
        self._newest: dict[str, list[Path]] = {}  # the files of each variable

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
                first, *others = self._write_variable(name, array, partial, final)
                about["variables"][name] = {"file": first.name} | array.notes.given()
                if others:
                    about.setdefault("blocks", {})[name] = others[0].name
            with naming(final / ABOUT):
                text = json.dumps(about, indent=1, ensure_ascii=False)
                (partial / ABOUT).write_text(text, "utf-8")
            with uninterrupted():
                partial.rename(final)
                self.steps += 1
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise

    def _write_variable(self, name: str, array: Array, partial: Path, final: Path) -> list[Path]:
        """Writes into `partial`, and returns the paths that the files are going to have."""
        if not self._changes.is_new(name, array) and _link(self._newest[name], partial):
            files = [final / path.name for path in self._newest[name]]
        else:
            files, stem = [], safe_name(name)
            if array.whole is not None:
                files.append(final / f"{stem}.npy")
                with naming(files[-1]):
                    _save(partial / files[-1].name, array.whole)
            if members := _block_members(array):
                files.append(final / f"{stem}.npz")
                with naming(files[-1]), (partial / files[-1].name).open("xb") as file:
                    np.savez(file, **members)
        self._newest[name] = files
        return files

    def close(self) -> None:
        pass


def _load(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, "r", max_header_size=_MOST_HEADER_BYTES)
    except (ValueError, EOFError) as error:
        raise Invalid(f"{path} is not a whole .npy file of numbers: {error}") from error


def _load_variable(file: Path, blocks_file: Path | None, notes: Notes) -> Array:
    has_whole = not (notes.local or notes.conflict)
    if has_whole and blocks_file is None:
        return in_one_block(_load(file), notes)
    whole, archive = _load(file) if has_whole else None, blocks_file or file
    try:
        with (
            archive.open("rb") as raw,
            np.lib.npyio.NpzFile(raw, max_header_size=_MOST_HEADER_BYTES) as opened,
        ):
            members = {name: opened[f"{name}.npy"] for name in opened}
        table = None if notes.local else _block_table.Table(members.pop(_TABLE), str(file))
        blocks = [] if has_whole else [members[str(n)] for n in range(len(members) or 1)]
    except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
        raise Invalid(f"{archive} is damaged: {error}") from error
    if table is None:
        return Array((), [Block((), values) for values in blocks], notes)
    if has_whole:
        return table.from_whole(whole, members.get(_HIDDEN), notes)
    return table.from_blocks(blocks, notes)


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
        tables = {name: directory / Path(f).name for name, f in about.get("blocks", {}).items()}
        missed = int(about["missed"])
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise Invalid(f"{directory / ABOUT} is damaged: {error!r}") from error

    def load(name: str) -> Array:
        return _load_variable(files[name], tables.get(name), notes[name])

    return StoredStep(missed, attributes, list(files), load)


class NpyDirectory:
    """What NpySink has written."""

    def __init__(self, directory: Path) -> None:
        found = (path.parent for path in directory.glob(f"*/{ABOUT}"))
        self._steps = sorted((p for p in found if p.name.isdecimal()), key=lambda p: int(p.name))
        self.names = {name for step in self for name in step.names}
        self.count: int | None = len(self._steps)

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
        self.count: int | None = sum(len(self._steps_of(path)) for path in paths)

    def _steps_of(self, path: Path) -> Any:
        values = _load(path)
        if self._split and not values.ndim:
            raise Invalid(f"{path} holds a scalar, which has no axis to split")
        return [values[index, ...] for index in range(len(values))] if self._split else [values]

    def __iter__(self) -> Iterator[StoredStep]:
        for path in self._paths:
            for values in self._steps_of(path):
                arrays = {self._name: in_one_block(values, Notes())}
                yield StoredStep(0, {}, [self._name], arrays.__getitem__)
