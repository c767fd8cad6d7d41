"""Reads the steps of a BP file, through ADIOS2's Python bindings."""

import codecs
import contextlib
import functools
import json
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes, _bp_index
from ._adios2 import FORM, MISSED, PREFIX, RETYPED, STEP, explained
from ._arrays import Shape
from ._command import steps_text
from ._common import need
from ._transfer import Array, Attributes, Block, Notes, StoredStep, Unfit, dtype_named
from .errors import Corrupt, Error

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


def _as_unicode(text: str) -> str:
    """ADIOS2's strings are bytes. Those that are not UTF-8 are taken for Latin-1."""
    raw = text.encode(errors="surrogateescape")
    return text if raw.decode(errors="replace") == text else raw.decode("latin-1")


def _overlap(boxes: list[tuple[Shape, Shape]]) -> bool:
    starts, counts = np.array(sorted(boxes)).transpose(1, 0, 2)
    ends = starts + counts
    for i in range(len(boxes)):
        near = slice(i + 1, np.searchsorted(starts[:, 0], ends[i, 0]))
        if ((starts[near] < ends[i]) & (starts[i] < ends[near])).all(axis=1).any():
            return True
    return False


class BpFile:
    def __init__(self, path: Path, remark: Callable[[str], None]) -> None:
        self._api = need("adios2.bindings", "replaying a BP file")
        self._path = self._readable = path
        self._remark = remark
        self._damage = _bp_index.find_damage(path)
        if self._damage:
            self._link_whole_steps(self._damage)
        self._adios = self._api.ADIOS()
        with self._calling():
            overview = self._adios.DeclareIO("overview")
            engine = overview.Open(str(self._readable), self._api.Mode.ReadRandomAccess)
            self._count: int = engine.Steps()
            self.names = set(map(_as_unicode, overview.AvailableVariables()))
            engine.Close()

    def _link_whole_steps(self, damage: _bp_index.Damage) -> None:
        """ADIOS2 is shown a directory with the same files, and an index of just those steps."""
        if not damage.whole_index:
            raise Corrupt(f"{self._path} is damaged: {damage.cause}, and no step is whole")
        self._links = tempfile.TemporaryDirectory(suffix=".bp")
        self._readable = Path(self._links.name)
        (self._readable / _bp_index.INDEX).write_bytes(damage.whole_index)
        for file in self._path.absolute().iterdir():
            if file.name != _bp_index.INDEX:
                (self._readable / file.name).symlink_to(file)

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        with explained(self._path), _any_bytes_as_text():
            yield

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[StoredStep]:
        with self._calling():
            self._io = self._adios.DeclareIO("steps")
            # The default transport waits for ever for the rest of a file that was cut short.
            self._io.AddTransport("File", {"Library": "stdio"})
            self._engine = self._io.Open(str(self._readable), self._api.Mode.Read)
        for number in range(self._count):
            with self._calling():
                if self._engine.BeginStep(self._api.StepMode.Read, 0.0) != self._api.StepStatus.OK:
                    raise Corrupt(f"{self._path}: ADIOS2 cannot open step {number}")
                step = self._step()
            yield step
            with self._calling():
                self._engine.EndStep()
        with self._calling():
            self._engine.Close()
        if self._damage:
            whole = steps_text(self._count)
            raise Corrupt(f"{self._path} is damaged: {self._damage.cause} after {whole}")

    def _step(self) -> StoredStep:
        attributes, notes = self._attributes()
        missed = 0
        loaders: dict[str, Callable[[], Array | Any]] = {}
        for name in self._io.AvailableVariables():
            if name == MISSED:
                missed = int(self._get(self._io.InquireVariable(name), ()))
            elif name != STEP:
                given = Notes(**notes.get(name, {}))
                loaders[_as_unicode(name)] = functools.partial(self._load, name, given)
        return StoredStep(missed, attributes, list(loaders), lambda name: loaders[name]())

    def _attributes(self) -> tuple[Attributes, dict[str, dict[str, Any]]]:
        """Returns the attributes, and the notes on each variable that `export` stored there."""
        attributes: Attributes = {}
        notes: dict[str, dict[str, Any]] = {}
        for stored in self._io.AvailableAttributes():
            if stored.startswith((FORM, RETYPED)):
                continue
            full = _as_unicode(stored)
            owners = (full[:at] for at in reversed(range(len(full) - 1)) if full[at] == "/")
            owner = next((name for name in owners if name in self.names), None)
            name = full if owner is None else full[len(owner) + 1 :]
            subject = _attributes.subject(owner, name)
            try:
                values = self._attribute(stored, subject)
            except (Error, ValueError, TypeError, LookupError) as error:
                self._remark(f"{subject} is left out: {error}")
                continue
            if owner and name.startswith(PREFIX) and name[len(PREFIX) :] in Notes._fields:
                notes.setdefault(owner, {})[name[len(PREFIX) :]] = values.item()
            else:
                attributes[owner, name] = values
        return attributes, notes

    def _attribute(self, name: str, subject: str) -> Any:
        described = self._io.InquireAttribute(FORM + name)
        form = json.loads(described.DataString()[0]) if described else {}
        found = self._io.InquireAttribute(form.get("stored_as", name))
        if not found or found.Type() == "long double":
            raise Unfit(
                f"ADIOS2's Python bindings cannot read {'a long double' if found else 'it'}"
            )
        if found.Type() == "string":
            values = self._texts(found.DataString(), subject)
        else:
            values = np.array(found.Data())
            values = values.astype(dtype_named(form["type"])) if "type" in form else values
        shape = form.get("shape", () if described or found.SingleValue() else values.shape)
        return _attributes.restore(_attributes.Flat(values, tuple(shape), form.get("dtype", "")))

    def _texts(self, given: list[str], subject: str) -> Any:
        texts = list(map(_as_unicode, given))
        if texts != given:
            self._remark(f"{subject} is not UTF-8, and is read as Latin-1")
        return np.array([text.rstrip("\0") for text in texts], object)

    def _load(self, name: str, notes: Notes) -> Array | Any:
        with self._calling():
            variable = self._io.InquireVariable(name)
            if variable.Type() == "string":
                return self._strings(variable)
            if variable.ShapeID() == self._api.ShapeID.LocalArray:
                return self._local_array(variable, notes)
            shape = tuple(variable.Shape())
            is_filled = shape and math.prod(shape)
            boxes = self._boxes(variable) if is_filled else [((0,) * len(shape), shape)]
            if not boxes or (len(boxes) > 1 and _overlap(boxes)):
                return self._merged_array(variable, notes)
            return Array(shape, [Block(s, self._get(variable, n, s)) for s, n in boxes], notes)

    def _strings(self, variable: Any) -> Any:
        """A string for each rank can be had only as the range of each block, and only in BP4."""
        subject = f"variable {_as_unicode(variable.Name())!r}"
        if variable.ShapeID() == self._api.ShapeID.GlobalValue:
            text = self._engine.Get(variable, self._api.Mode.Sync)
            return self._texts([text], subject).reshape(())
        blocks = self._blocks(variable)
        if not blocks or any(block["IsValue"] != "True" for block in blocks):
            raise Unfit("it has a string for each rank, which ADIOS2's Python bindings cannot read")
        return self._texts([block["Min"] for block in blocks], subject)

    def _get(self, variable: Any, count: Shape, start: Shape | None = None, blank: int = 0) -> Any:
        if variable.Type() not in _DTYPES:
            raise Unfit(f"it is of type {variable.Type()}, which gstage lacks")
        values = np.empty(count, _DTYPES[variable.Type()])
        values.reshape(-1).view(np.uint8)[:] = blank
        if values.size:
            if start:
                variable.SetSelection((start, count))
            # The bindings take no array of long doubles, but they take its address.
            target = values.ctypes.data if values.dtype.char == "g" else values
            self._engine.Get(variable, target, self._api.Mode.Sync)
        return values

    def _blocks(self, variable: Any) -> list[dict[str, str]]:
        return list(self._engine.BlocksInfo(variable.Name(), self._engine.CurrentStep()))

    def _boxes(self, variable: Any) -> list[tuple[Shape, Shape]]:
        """The start and count of each block; of empty ones, only if there is no other."""
        boxes = []
        for block in self._blocks(variable):
            start, count = (tuple(map(int, block[key].split(","))) for key in ("Start", "Count"))
            boxes.append((start, count))
        return [box for box in boxes if all(box[1])] or boxes[:1]

    def _merged_array(self, variable: Any, notes: Notes) -> Array:
        """ADIOS2 leaves holes as they were, so two reads into different backgrounds show them."""
        shape = tuple(variable.Shape())
        origin = (0,) * len(shape)
        values, again = (self._get(variable, shape, origin, blank) for blank in (0, 255))
        if not np.array_equal(values.view(np.uint8), again.view(np.uint8)):
            raise Unfit("it has holes, and its blocks overlap")
        return Array(shape, [Block(origin, values)], notes)

    def _local_array(self, variable: Any, notes: Notes) -> Array:
        parts = []
        for number in range(len(self._blocks(variable))):
            variable.SetBlockSelection(number)
            parts.append(self._get(variable, tuple(variable.Count())))
        if len({part.shape[1:] for part in parts}) > 1:
            raise Unfit("it has local blocks that differ past their first axis")
        return Array((), [Block((), part) for part in parts], notes._replace(joined=True))
