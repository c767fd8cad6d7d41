"""Steps as ADIOS2's BP files and SST streams, through its Python bindings."""

import contextlib
import math
import re
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import Shape
from ._common import need
from ._transfer import Array, Attributes, Block, Changes, Notes, Selection, StoredStep, same_values
from .errors import Error, Invalid

PREFIX = "gstage_"
STEP, MISSED = f"{PREFIX}step", f"{PREFIX}missed"
_LACKING = ("float16", "bfloat16")
_DTYPES = {
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"char": "int8", "float": "float32", "double": "float64"},
    **{"float complex": "complex64", "double complex": "complex128"},
}


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    """ADIOS2's exceptions have colours, a date and the place in its source."""
    try:
        yield
    except Error:
        raise
    except (RuntimeError, ValueError) as error:
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
        raise Error(f"{path}: ADIOS2 says: {text.split('> : ', 1)[-1]}") from error


@contextlib.contextmanager
def _on_signals(handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class Adios2Sink:
    def __init__(self, path: Path, engine: str, parameters: dict[str, str]) -> None:
        self._api = need("adios2.bindings", "exporting to ADIOS2")
        self._path, self._is_live = path, engine == "SST"
        self._adios = self._api.ADIOS()
        self._io = self._adios.DeclareIO("gstage")
        self._io.SetEngine(engine)
        # Without a limit, SST queues steps for a slow reader until memory runs out.
        self._io.SetParameters(({"QueueLimit": "2"} if self._is_live else {}) | parameters)
        self._engine: Any = None
        self._changes = Changes()
        self._kinds: dict[str, str] = {}
        self._attributes: dict[str, Any] = {}

    def write(self, selection: Selection) -> None:
        arrays = {v.name: selection.fetch(v, _LACKING, whole=False) for v in selection.variables}
        for name, count in ((STEP, selection.step.number), (MISSED, selection.missed)):
            if name in arrays:
                raise Invalid(f"export writes a variable {name!r} itself; leave the stream's out")
            arrays[name] = Array((), [Block((), np.array(count, np.uint64))])
        self._check_kinds(arrays)
        attributes = self._flat_attributes(selection.attributes, arrays)
        signals: list[int] = []
        with _explained(self._path):
            self._open()
            with _on_signals(lambda number, _: signals.append(number)):  # no step is left torn
                self._engine.BeginStep()
                self._put_attributes(attributes)
                for name, array in arrays.items():
                    if self._is_live or self._changes.is_new(name, array):
                        self._put(name, array)
                self._end_step()
        if signals:
            signal.raise_signal(signals[0])

    def _waiting(self) -> contextlib.AbstractContextManager[None]:
        """SST waits for its readers where Python's handlers cannot run."""
        return _on_signals(signal.SIG_DFL) if self._is_live else contextlib.nullcontext()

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

    def _flat_attributes(self, given: Attributes, arrays: dict[str, Array]) -> dict[str, Any]:
        notes: Attributes = {
            (name, PREFIX + key): np.array([value], object if key == "type" else None)
            for name, array in arrays.items()
            for key, value in array.notes._asdict().items()
            if value or f"{name}/{PREFIX}{key}" in self._attributes
        }
        flat: dict[str, Any] = {}
        for (owner, name), values in (*given.items(), *notes.items()):
            full = name if owner is None else f"{owner}/{name}"
            if full in flat:
                raise Invalid(f"two attributes would both be called {full!r} in ADIOS2")
            wider = {"bool": "u1"} | dict.fromkeys(_LACKING, "f4")
            flat[full] = values.astype(wider.get(values.dtype.name, values.dtype))
        return flat

    def _put_attributes(self, attributes: dict[str, Any]) -> None:
        for name, values in attributes.items():
            if same_values(self._attributes.get(name), values):
                continue
            self._io.RemoveAttribute(name)  # the bindings cannot make one that is modifiable
            self._attributes[name] = values
            value = values.reshape(()) if len(values) == 1 else values
            self._io.DefineAttribute(name, value.tolist() if value.dtype == object else value)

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
            with _explained(self._path), self._waiting():
                self._engine.Close()


def _overlap(boxes: list[tuple[Shape, Shape]]) -> bool:
    starts, counts = np.array(sorted(boxes)).transpose(1, 0, 2)
    ends = starts + counts
    for i in range(len(boxes)):
        near = slice(i + 1, np.searchsorted(starts[:, 0], ends[i, 0]))
        if ((starts[near] < ends[i]) & (starts[i] < ends[near])).all(axis=1).any():
            return True
    return False


def _unfit(variable: Any, reason: str) -> Invalid:
    return Invalid(f"{variable.Name()!r} {reason}; leave it out with --variables")


class BpFile:
    def __init__(self, path: Path) -> None:
        self._api = need("adios2.bindings", "replaying a BP file")
        self._path = path
        self._adios = self._api.ADIOS()
        with _explained(path):
            overview = self._adios.DeclareIO("overview")
            engine = overview.Open(str(path), self._api.Mode.ReadRandomAccess)
            self._count: int = engine.Steps()
            self.names = set(overview.AvailableVariables())
            engine.Close()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[StoredStep]:
        with _explained(self._path):
            self._io = self._adios.DeclareIO("steps")
            # The default transport waits for ever for the rest of a file that was cut short.
            self._io.AddTransport("File", {"Library": "stdio"})
            self._engine = self._io.Open(str(self._path), self._api.Mode.Read)
            while self._engine.BeginStep(self._api.StepMode.Read, 0.0) == self._api.StepStatus.OK:
                yield self._step()
                self._engine.EndStep()
            self._engine.Close()

    def _step(self) -> StoredStep:
        attributes: Attributes = {}
        notes: dict[str | None, dict[str, Any]] = {}
        for full in self._io.AvailableAttributes():
            owners = (full[:at] for at in reversed(range(len(full) - 1)) if full[at] == "/")
            owner = next((name for name in owners if name in self.names), None)
            name = full if owner is None else full[len(owner) + 1 :]
            found = self._io.InquireAttribute(full)
            is_text = found.Type() == "string"
            values = np.array(found.DataString(), object) if is_text else np.array(found.Data())
            if owner and name.startswith(PREFIX) and name[len(PREFIX) :] in Notes._fields:
                notes.setdefault(owner, {})[name[len(PREFIX) :]] = values.item()
            else:
                attributes[owner, name] = values
        missed, names = 0, []
        for name, about in self._io.AvailableVariables().items():
            if name == MISSED:
                missed = int(self._get(self._io.InquireVariable(name), ()))
            elif about["Type"] == "string":
                text = self._engine.Get(self._io.InquireVariable(name), self._api.Mode.Sync)
                attributes[None, name] = np.array([text], object)
            elif name != STEP:
                names.append(name)
        return StoredStep(
            missed, attributes, names, lambda name: self._array(name, Notes(**notes.get(name, {})))
        )

    def _get(self, variable: Any, count: Shape, start: Shape | None = None, blank: int = 0) -> Any:
        if variable.Type() not in _DTYPES:
            raise _unfit(variable, f"is of type {variable.Type()}, which gstage lacks")
        values = np.empty(count, _DTYPES[variable.Type()])
        values.reshape(-1).view(np.uint8)[:] = blank
        if values.size:
            if start:
                variable.SetSelection((start, count))
            self._engine.Get(variable, values, self._api.Mode.Sync)
        return values

    def _array(self, name: str, notes: Notes) -> Array:
        with _explained(self._path):
            variable = self._io.InquireVariable(name)
            if variable.ShapeID() == self._api.ShapeID.LocalArray:
                return self._local_array(variable, notes)
            shape = tuple(variable.Shape())
            boxes = (
                self._boxes(variable)
                if shape and math.prod(shape)
                else [((0,) * len(shape), shape)]
            )
            if not boxes or (len(boxes) > 1 and _overlap(boxes)):
                return self._merged_array(variable, notes)
            return Array(shape, [Block(s, self._get(variable, n, s)) for s, n in boxes], notes)

    def _blocks(self, variable: Any) -> list[dict[str, str]]:
        """Empty if the bindings fail, as they do by taking the range of uint8 for text."""
        try:
            return list(self._engine.BlocksInfo(variable.Name(), self._engine.CurrentStep()))
        except UnicodeDecodeError:
            return []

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
            raise _unfit(variable, "has holes, and its blocks overlap or cannot be listed")
        return Array(shape, [Block(origin, values)], notes)

    def _local_array(self, variable: Any, notes: Notes) -> Array:
        blocks, parts = self._blocks(variable), []
        if not blocks:
            raise _unfit(variable, "is a local array whose blocks ADIOS2's bindings cannot list")
        for number in range(len(blocks)):
            variable.SetBlockSelection(number)
            parts.append(self._get(variable, tuple(variable.Count())))
        if len({part.shape[1:] for part in parts}) > 1:
            raise _unfit(variable, "has local blocks that differ past their first axis")
        return Array((), [Block((), part) for part in parts], notes._replace(joined=True))
