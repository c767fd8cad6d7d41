"""Writes steps as ADIOS2's BP files and SST streams, through its Python bindings."""

import contextlib
import json
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes, _block_table, _bp_index, _dtypes
from ._adios2 import FORM, HIDDEN, MISSED, PREFIX, RETYPED, STEP, TABLE, explained, owner_of
from ._command import Fatal, on_signals, uninterrupted
from ._common import need
from ._transfer import (
    Array,
    Attributes,
    Block,
    Changes,
    Notes,
    Selection,
    in_one_block,
    same_values,
)
from .errors import Error, Invalid

_NARROW = ("float16", "bfloat16")
_EVIDENT = ("local", "conflict")  # the Notes that follow from how a variable is stored


def _lacks(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _NARROW or _dtypes.is_encoded(dtype)


def _as_bytes_if_bool(values: Any) -> Any:
    return values.astype(np.uint8) if values.dtype == bool else values


def _with_storable_text(array: Array) -> Array:
    """The bindings write only single strings, in UTF-8 and without NULs. So the strings of a list
    become the blocks of a local array of bytes, and any other odd string gets escapes."""
    if not array.notes.text:
        return array
    raws = [text.encode(errors="surrogateescape") for text in array.whole.flat]
    if array.notes.joined:
        blocks = [Block((), np.frombuffer(raw, np.uint8).copy()) for raw in raws]
        return Array((), blocks, array.notes._replace(local=True))
    notes = array.notes._replace(text=False)
    if b"\0" not in raws[0] and raws[0].decode(errors="replace") == array.whole:
        return in_one_block(array.whole, notes)
    escaped, _, dtype = _attributes.flatten(np.array(raws[0], object))
    return in_one_block(np.array(escaped[0]), notes._replace(dtype=dtype))


def _stored_variables(name: str, array: Array) -> dict[str, Array]:
    """ADIOS2 has no ghosts, and does not promise which block wins. So it gets the pieces, or
    without a global array a local one, and what `replay` needs to restore the blocks."""
    if array.pieces is None and not array.notes.conflict:
        return {name: array}
    stored = {name: array, TABLE + name: in_one_block(_block_table.table_of(array), Notes())}
    if array.pieces is not None:
        start, values = array.blocks[0]
        nothing = [Block(start, values[(slice(0),) * values.ndim])]
        stored[name] = Array(array.shape, _block_table.visible_blocks(array) or nothing)
        stored[HIDDEN + name] = in_one_block(_block_table.hidden_values(array), Notes())
    return stored


def _is_local(array: Array) -> bool:
    return array.notes.local or array.notes.conflict


def _kind(array: Array) -> str:
    values = array.blocks[0].values
    if values.dtype.kind == "U":
        return "a string"
    return f"{'local ' * _is_local(array)}{values.ndim}-D {values.dtype}"


class Adios2Sink:
    def __init__(self, path: Path, engine: str, parameters: dict[str, str]) -> None:
        self._api = need("adios2.bindings", "exporting to ADIOS2")
        self._path, self._is_live = path, engine == "SST"
        self._adios = self._api.ADIOS()
        self._io = self._adios.DeclareIO("gstage")
        self._io.SetEngine(engine)
        # Without a limit, SST queues steps for a slow reader until memory runs out.
        # Without a profile, closing a file takes no more room on the disk.
        # Without one-time attributes, SST sends a list of strings as one empty string.
        for_sst = {"QueueLimit": "2", "UseOneTimeAttributes": "true"}
        defaults = for_sst if self._is_live else {"Profile": "Off"}
        self._io.SetParameters(defaults | parameters)
        self.steps = 0
        self._engine: Any = None
        self._mark: dict[str, int] | None = None
        self._changes = Changes()
        self._kinds: dict[str, str] = {}
        self._variables: set[str] = set()
        # Attributes by their names in ADIOS2: the key and values in the stream, and those stored.
        self._given: dict[str, tuple[Any, Any]] = {}
        self._attributes: dict[str, Any] = {}

    def write(self, selection: Selection) -> None:
        arrays = {v.name: selection.fetch(v, _lacks, whole=False) for v in selection.variables}
        for name, array in arrays.items():
            if name in (STEP, MISSED) or name.startswith((TABLE, HIDDEN)):
                raise Invalid(f"export writes a variable {name!r} itself; leave the stream's out")
            arrays[name] = _with_storable_text(array)
        for name, count in ((STEP, selection.step.number), (MISSED, selection.missed)):
            arrays[name] = in_one_block(np.array(count, np.uint64), Notes())
        self._check_kinds(arrays)
        attributes = self._flat_attributes(selection, arrays)
        stored: dict[str, Array] = {}
        for name, array in arrays.items():
            if self._is_live or self._changes.is_new(name, array):
                stored |= _stored_variables(name, array)
        with self._calling():
            self._open()
            with uninterrupted():
                self._engine.BeginStep()
                self._put_attributes(attributes)
                for name, array in stored.items():
                    self._put(name, array)
                self._end_step()
                self.steps += 1
                self._mark = None if self._is_live else _bp_index.mark(self._path)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        """An engine that has failed cannot be closed, and aborts the process if it is destroyed."""
        try:
            with explained(self._path):
                yield
        except Error as error:
            self._failed, self._engine = self._engine, None
            if self._mark:
                with contextlib.suppress(OSError):
                    _bp_index.close_at(self._path, self._mark)
            raise Fatal(str(error)) from error

    def _waiting(self) -> contextlib.AbstractContextManager[None]:
        """SST waits for its readers where Python's handlers cannot run."""
        return on_signals(signal.SIG_DFL) if self._is_live else contextlib.nullcontext()

    def _open(self) -> None:
        if self._engine is None:
            name = str(self._path).removesuffix(".sst") if self._is_live else str(self._path)
            with self._waiting():
                self._engine = self._io.Open(name, self._api.Mode.Write)

    def _end_step(self) -> None:
        with self._waiting():
            self._engine.EndStep()

    def _check_kinds(self, arrays: dict[str, Array]) -> None:
        for name, array in arrays.items():
            kind = _kind(array)
            if self._kinds.setdefault(name, kind) != kind:
                raise Invalid(
                    f"{name!r} changes from {self._kinds[name]} to {kind}, which ADIOS2 does not "
                    "allow; leave it out with --variables, or export to npy"
                )

    def _flat_attributes(self, selection: Selection, arrays: dict[str, Array]) -> dict[str, Any]:
        """Those that may have changed, each a single value or a list, of a type that ADIOS2 has."""
        notes: Attributes = {
            (name, PREFIX + key): np.array(value, object if isinstance(value, str) else None)
            for name, array in arrays.items()
            for key, value in array.notes._asdict().items()
            if key not in _EVIDENT and (value or f"{name}/{PREFIX}{key}" in self._attributes)
        }
        flat = {f"{owner}/{name}": _as_bytes_if_bool(v) for (owner, name), v in notes.items()}
        prefixes = tuple(f"{name}/" for name in arrays.keys() - self._variables)
        self._variables.update(arrays)
        for key, values in selection.attributes.items():
            owner, name = key
            full = name if owner is None else f"{owner}/{name}"
            first_key, before = self._given.get(full, (key, None))
            if full in flat or first_key != key:
                raise Invalid(f"two attributes would both be called {full!r} in ADIOS2")
            if same_values(before, values) and not full.startswith(prefixes):
                continue
            self._given[full] = key, values
            told = {} if owner_of(full, self._variables) == owner else {"variable": owner}
            flat |= self._flat_attribute(full, values, told, selection.remark)
        return flat

    def _flat_attribute(
        self, name: str, given: Any, told: dict[str, Any], remark: Callable[[str], None]
    ) -> dict[str, Any]:
        values, shape, dtype = _attributes.flatten(given)
        form: dict[str, Any] = {"shape": shape, "dtype": dtype} | told
        if values.dtype.name in _NARROW:
            form["type"], values = values.dtype.name, values.astype(np.float32)
        if values.dtype == object and not len(values):  # ADIOS2 has no empty list of strings
            values = np.array([""], object)
        elif len(values) == 1 and not shape:
            values = values.reshape(())
        stored_as = name
        if self._attributes.get(name, values).dtype != values.dtype:  # no reader could go on
            stored_as = form["stored_as"] = f"{RETYPED}{values.dtype.name}:{name}"
            remark(f"attribute {name!r} changes its type, and so goes on as {stored_as!r}")
        flat = {stored_as: values}
        is_plain = len(form) == 2 and not dtype and values.shape == given.shape
        if not is_plain or FORM + name in self._attributes:
            flat[FORM + name] = np.array(json.dumps(form), object)
        return flat

    def _put_attributes(self, attributes: dict[str, Any]) -> None:
        """A reader of SST forgets all attributes when it gets any, so it is sent all again."""
        changed = {
            n: v for n, v in attributes.items() if not same_values(self._attributes.get(n), v)
        }
        self._attributes |= changed
        for name, values in (self._attributes if changed and self._is_live else changed).items():
            self._io.RemoveAttribute(name)  # the bindings cannot make one that is modifiable
            self._io.DefineAttribute(
                name, values.tolist() if values.dtype == object else values.copy()
            )

    def _put(self, name: str, array: Array) -> None:
        first, variable = array.blocks[0].values, self._io.InquireVariable(name)
        if first.dtype.kind == "U":
            self._engine.Put(variable or self._io.DefineVariable(name), first.item())
            return
        shape = () if _is_local(array) else array.shape
        variable = variable or self._io.DefineVariable(
            name, np.empty(0, first.dtype), shape, (0,) * len(shape), first.shape
        )
        if shape:
            variable.SetShape(shape)
        for start, values in array.blocks:
            if values.ndim:
                variable.SetSelection((start if shape else (), values.shape))
            if values.flags.c_contiguous:
                self._engine.Put(variable, values, self._api.Mode.Deferred)
            else:  # The bindings would ignore the strides.
                self._engine.Put(variable, values.copy(), self._api.Mode.Sync)

    def close(self) -> None:
        if self._engine is not None:
            with self._calling(), self._waiting():
                self._engine.Close()
