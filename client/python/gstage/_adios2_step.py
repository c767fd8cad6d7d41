"""Reads the open step of a BP file or an SST stream, through ADIOS2's Python bindings."""

import codecs
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes, _block_table
from ._adios2 import HIDDEN, MISSED, STEP, TABLE, explained
from ._adios2_attributes import AttributeReader, as_texts, as_unicode
from ._arrays import Shape
from ._common import need
from ._transfer import (
    Array,
    Attributes,
    Block,
    Notes,
    StoredStep,
    Unfit,
    in_one_block,
    slices_of,
)
from .errors import Invalid

_Box = tuple[Shape, Shape]  # a start and a count
#: Makes a variable, once ADIOS2 has filled the arrays that were requested for it.
_Finish = Callable[[], Array]
#: These engines read a block as its box of the global array, and so never give its own values.
_OLD_FILES = ("BP3", "BP4Reader")
_DTYPES = {
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"char": "int8", "float": "float32", "double": "float64", "long double": "longdouble"},
    **{"float complex": "complex64", "double complex": "complex128"},
}


@contextlib.contextmanager
def _any_bytes_as_text() -> Iterator[None]:
    """The bindings decode all strings strictly as UTF-8, and cannot be told otherwise. One Latin-1
    value would hide every attribute, and the range of a uint8 array would hide its blocks."""
    strict = codecs.lookup_error("strict")
    codecs.register_error("strict", codecs.lookup_error("surrogateescape"))
    try:
        yield
    finally:
        codecs.register_error("strict", strict)


def bindings(purpose: str) -> Any:
    """Before 2.10, the package is the bindings."""
    package = need("adios2", purpose)
    if getattr(package, "__version__", "").startswith("2.9."):
        raise Invalid(
            "the Python bindings of ADIOS2 2.9 crash on local arrays; install those of 2.10, which "
            "read the files and streams of 2.9"
        )
    return getattr(package, "bindings", package)


@contextlib.contextmanager
def calling(path: Path) -> Iterator[None]:
    with explained(path), _any_bytes_as_text():
        yield


def variable_names(io: Any) -> dict[str, str]:
    """Maps the variables' names to those that the bindings take. What `export` adds is left out."""
    return {
        as_unicode(stored): stored
        for stored in io.AvailableVariables()
        if stored not in (STEP, MISSED) and not stored.startswith((TABLE, HIDDEN))
    }


@functools.lru_cache(16)
def _overlap(boxes: tuple[_Box, ...]) -> bool:
    """Most variables are divided as others are, and as they were in the step before."""
    filled = sorted(box for box in boxes if all(box[1]))
    if len(filled) < 2:
        return False
    starts, counts = np.array(filled).transpose(1, 0, 2)
    ends = starts + counts
    for i, last in enumerate(np.searchsorted(starts[:, 0], ends[:, 0]).tolist()):
        near = slice(i + 1, last)
        if last > i + 1 and ((starts[near] < ends[i]) & (starts[i] < ends[near])).all(1).any():
            return True
    return False


def _numbers(text: str) -> Shape:
    return tuple(map(int, text.split(",")))


def _is_read_at_once(shape: Shape, boxes: tuple[_Box, ...]) -> bool:
    """For each block that is selected, ADIOS2 goes through all of them."""
    written = sum(math.prod(count) for _, count in boxes)
    return len(boxes) > 64 and math.prod(shape) <= max(8 * written, 1 << 24)


def _empty(variable: Any, count: Shape) -> Any:
    if variable.Type() not in _DTYPES:
        raise Unfit(f"it is of type {variable.Type()}, which gstage lacks")
    return np.empty(count, _DTYPES[variable.Type()])


class StepReader:
    """Reads whichever step the engine has open.

    Args:
        names: Of the variables that attributes can belong to. Those of each step are added.
    """

    def __init__(
        self,
        api: Any,
        io: Any,
        engine: Any,
        path: Path,
        names: set[str],
        remark: Callable[[str], None],
    ) -> None:
        self._api, self._io, self._engine = api, io, engine
        self._path, self._names, self._remark = path, names, remark
        self._attributes = AttributeReader(io, remark)
        self._targets: list[Any] = []  # the arrays that ADIOS2 has yet to fill

    def step(self) -> StoredStep:
        """Leaves the step open, and reads each variable when it is loaded."""
        missed, attributes, plans = self._describe()

        def load(name: str) -> Array:
            with calling(self._path):
                finish = plans[name]()
                self._engine.PerformGets()
                self._targets.clear()
                return finish()

        return StoredStep(missed, attributes, list(plans), load)

    def end_step(self, is_wanted: Callable[[str], bool]) -> StoredStep:
        """Reads the wanted variables by ending the step. That takes one round trip to a writer; and
        in FFS's encoding, no other call tells if the writer has died before it sent them."""
        missed, attributes, plans = self._describe()
        requested: dict[str, _Finish | Unfit] = {}
        with calling(self._path):
            for name in filter(is_wanted, plans):
                try:
                    requested[name] = plans[name]()
                except Unfit as error:
                    requested[name] = error
            self._engine.EndStep()
            self._targets.clear()

        def load(name: str) -> Array:
            if isinstance(found := requested.pop(name), Unfit):
                raise found
            return found()

        return StoredStep(missed, attributes, list(plans), load)

    def _describe(self) -> tuple[int, Attributes, dict[str, Callable[[], _Finish]]]:
        """The last result has a function for each variable, which requests its values."""
        with calling(self._path):
            stored = variable_names(self._io)
            self._names.update(stored)
            attributes, notes = self._attributes.changes(self._names), self._attributes.notes
            counter = self._io.InquireVariable(MISSED)
            missed = int(self._request_all(counter, self._api.Mode.Sync)) if counter else 0
        plans: dict[str, Callable[[], _Finish]] = {
            name: functools.partial(self._plan, stored[name], Notes(**notes.get(name, {})))
            for name in stored
        }
        return missed, attributes, plans

    def _plan(self, name: str, notes: Notes) -> _Finish:
        variable = self._io.InquireVariable(name)
        if variable.Type() == "string":
            array = self._strings(variable, notes)
        elif variable.ShapeID() == self._api.ShapeID.LocalArray:
            counts = [_numbers(block["Count"]) for block in self._blocks(variable)]
            blocks = [Block((), values) for values in self._request_blocks(variable, counts)]
            array = Array((), blocks, notes._replace(joined=True, local=True))
        elif variable.Shape():
            array = self._global_array(variable, notes)
        else:
            array = in_one_block(self._request_all(variable, self._api.Mode.Sync), notes)
        rows, hidden = (
            self._request_all(added, self._api.Mode.Deferred) if added else None
            for added in map(self._io.InquireVariable, (TABLE + name, HIDDEN + name))
        )

        def finish() -> Array:
            """Undoes what `export` has done to store the variable."""
            parts = [block.values for block in array.blocks]
            if notes.text:
                texts = [raw.tobytes().decode(errors="surrogateescape") for raw in parts]
                return in_one_block(np.array(texts, str), notes)
            if rows is None:
                return array
            table = _block_table.Table(rows, f"{self._path}: {name!r}")
            if hidden is None:
                return table.from_blocks(parts, notes._replace(conflict=True))
            return table.from_pieces(parts[: len(table.pieces)], hidden, notes)

        return finish

    def _strings(self, variable: Any, notes: Notes) -> Array:
        is_joined = variable.ShapeID() != self._api.ShapeID.GlobalValue
        if is_joined:
            given = self._string_of_each_rank(variable)
        else:
            given = [self._engine.Get(variable, self._api.Mode.Sync)]
        texts = as_texts(given, f"variable {as_unicode(variable.Name())!r}", self._remark)
        if notes.dtype:  # It has escapes.
            raw = _attributes.restore(_attributes.Flat(texts, (), notes.dtype)).item()
            texts[0] = raw.decode(errors="surrogateescape")
        return in_one_block(
            texts.astype(str), notes._replace(text=True, joined=is_joined, dtype="")
        )

    def _string_of_each_rank(self, variable: Any) -> list[str]:
        """Before BP5, each is the range of its block. From 2.11 on, the bindings get no string of
        an array."""
        blocks = self._blocks(variable)
        if all(block["IsValue"] == "True" for block in blocks):
            return [block["Min"] for block in blocks]
        texts = []
        for number in range(len(blocks)):
            variable.SetBlockSelection(number)
            try:
                texts.append(self._engine.Get(variable, self._api.Mode.Sync))
            except ValueError:
                raise Unfit(
                    "it has a string for each rank in BP5's encoding, which the Python bindings of "
                    f"ADIOS2 {self._api.__version__} cannot read; those of 2.10 can"
                ) from None
        return texts

    def _global_array(self, variable: Any, notes: Notes) -> Array:
        shape, listed = tuple(variable.Shape()), self._blocks(variable)
        boxes = tuple((_numbers(block["Start"]), _numbers(block["Count"])) for block in listed)
        overlaps = _overlap(boxes)
        if listed[0]["IsValue"] == "True":
            parts = self._value_of_each_rank(variable, listed).reshape(-1, 1)
        elif _is_read_at_once(shape, boxes) and (not overlaps or self._engine.Type() in _OLD_FILES):
            whole = self._request_all(variable, self._api.Mode.Deferred)
            parts = [whole[slices_of(*box)] for box in boxes]
        else:
            parts = self._request_blocks(variable, [count for _, count in boxes])
        origin = (0,) * len(shape)
        blocks = [
            Block(start if values.size or notes.joined else origin, values)
            for (start, _), values in zip(boxes, parts, strict=True)
        ]
        return Array(shape, blocks, notes, winner="last" if overlaps else None)

    def _value_of_each_rank(self, variable: Any, blocks: list[dict[str, str]]) -> Any:
        """From SST in BP's encoding, a Get gives only the first. The blocks' ranges have the
        others, but floats are rounded there."""
        values = self._request_all(variable, self._api.Mode.Sync)
        if len(values) == 1 or self._engine.Type() != "SstReader":
            return values
        if values.dtype.kind not in "iu":
            raise Unfit(
                "it has a float for each rank, which ADIOS2's Python bindings cannot read from SST "
                "with MarshalMethod=BP; give the writer MarshalMethod=BP5"
            )
        if values.itemsize == 1:  # Its ranges are characters.
            raw = b"".join(block["Min"].encode(errors="surrogateescape") for block in blocks)
            return np.frombuffer(raw, values.dtype)
        return np.array([int(block["Min"]) for block in blocks], values.dtype)

    def _blocks(self, variable: Any) -> list[dict[str, str]]:
        if not (found := self._engine.BlocksInfo(variable.Name(), self._engine.CurrentStep())):
            raise Unfit("ADIOS2's Python bindings list none of its blocks")
        return list(found)

    def _request(self, variable: Any, count: Shape, mode: Any) -> Any:
        """Returns the array that ADIOS2 fills with the variable's selection."""
        self._targets.append(values := _empty(variable, count))
        if values.size:
            # The bindings take no array of long doubles, but they take its address.
            self._engine.Get(
                variable, values.ctypes.data if values.dtype.char == "g" else values, mode
            )
        return values

    def _request_all(self, variable: Any, mode: Any) -> Any:
        if shape := tuple(variable.Shape()):
            variable.SetSelection(((0,) * len(shape), shape))
        return self._request(variable, shape, mode)

    def _request_blocks(self, variable: Any, counts: list[Shape]) -> list[Any]:
        parts, deferred = [], self._api.Mode.Deferred
        for number, count in enumerate(counts):
            variable.SetBlockSelection(number)
            parts.append(self._request(variable, count, deferred))
        return parts
