"""Writes steps as ADIOS2's BP files and SST streams, through its Python bindings."""

import contextlib
import json
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes, _bp_index, _dtypes
from ._adios2 import FORM, MISSED, PREFIX, RETYPED, STEP, explained
from ._command import Fatal, on_signals, uninterrupted
from ._common import need
from ._transfer import Array, Attributes, Block, Changes, Selection, same_values
from .errors import Error, Invalid

_NARROW = ("float16", "bfloat16")


def _lacks(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _NARROW or _dtypes.is_encoded(dtype)


def _as_bytes_if_bool(values: Any) -> Any:
    return values.astype(np.uint8) if values.dtype == bool else values


class Adios2Sink:
    def __init__(self, path: Path, engine: str, parameters: dict[str, str]) -> None:
        self._api = need("adios2.bindings", "exporting to ADIOS2")
        self._path, self._is_live = path, engine == "SST"
        self._adios = self._api.ADIOS()
        self._io = self._adios.DeclareIO("gstage")
        self._io.SetEngine(engine)
        # Without a limit, SST queues steps for a slow reader until memory runs out.
        # Without a profile, closing a file takes no more room on the disk.
        defaults = {"QueueLimit": "2"} if self._is_live else {"Profile": "Off"}
        self._io.SetParameters(defaults | parameters)
        self._engine: Any = None
        self._mark: dict[str, int] | None = None
        self._changes = Changes()
        self._kinds: dict[str, str] = {}
        self._attributes: dict[str, Any] = {}

    def write(self, selection: Selection) -> None:
        arrays = {v.name: selection.fetch(v, _lacks, whole=False) for v in selection.variables}
        for name, count in ((STEP, selection.step.number), (MISSED, selection.missed)):
            if name in arrays:
                raise Invalid(f"export writes a variable {name!r} itself; leave the stream's out")
            arrays[name] = Array((), [Block((), np.array(count, np.uint64))])
        self._check_kinds(arrays)
        attributes = self._flat_attributes(selection, arrays)
        with self._calling():
            self._open()
            with uninterrupted():
                self._engine.BeginStep()
                self._put_attributes(attributes)
                for name, array in arrays.items():
                    if self._is_live or self._changes.is_new(name, array):
                        self._put(name, array)
                self._end_step()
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
            kind = f"{len(array.shape)}-D {array.blocks[0].values.dtype}"
            if self._kinds.setdefault(name, kind) != kind:
                raise Invalid(
                    f"{name!r} changes from {self._kinds[name]} to {kind}, which ADIOS2 does not "
                    "allow; leave it out with --variables, or export to npy"
                )

    def _flat_attributes(self, selection: Selection, arrays: dict[str, Array]) -> dict[str, Any]:
        """By their names in ADIOS2: each a single value or a list, of a type that ADIOS2 has."""
        notes: Attributes = {
            (name, PREFIX + key): np.array(value, object if isinstance(value, str) else None)
            for name, array in arrays.items()
            for key, value in array.notes._asdict().items()
            if value or f"{name}/{PREFIX}{key}" in self._attributes
        }
        flat = {f"{owner}/{name}": _as_bytes_if_bool(v) for (owner, name), v in notes.items()}
        for (owner, name), values in selection.attributes.items():
            full = name if owner is None else f"{owner}/{name}"
            if full in flat:
                raise Invalid(f"two attributes would both be called {full!r} in ADIOS2")
            flat |= self._flat_attribute(full, values, selection.remark)
        return flat

    def _flat_attribute(
        self, name: str, given: Any, remark: Callable[[str], None]
    ) -> dict[str, Any]:
        values, shape, dtype = _attributes.flatten(given)
        form: dict[str, Any] = {"shape": shape, "dtype": dtype}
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
        for name, values in attributes.items():
            if same_values(self._attributes.get(name), values):
                continue
            self._io.RemoveAttribute(name)  # the bindings cannot make one that is modifiable
            self._attributes[name] = values
            self._io.DefineAttribute(
                name, values.tolist() if values.dtype == object else values.copy()
            )

    def _put(self, name: str, array: Array) -> None:
        for start, values in array.blocks:
            variable = self._io.InquireVariable(name) or self._io.DefineVariable(
                name, values, array.shape, start, values.shape
            )
            if array.shape:
                variable.SetShape(array.shape)
                variable.SetSelection((start, values.shape))
            self._engine.Put(variable, values, self._api.Mode.Deferred)

    def close(self) -> None:
        if self._engine is not None:
            with self._calling(), self._waiting():
                self._engine.Close()
