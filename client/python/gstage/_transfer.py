"""What passes between a stream and the formats of `export` and `replay`."""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _arrays
from ._arrays import Shape
from .errors import Hole
from .step import Step
from .variable import Variable

#: By variable (None for the stream) and name. Each is a 1-D array; strings are objects.
Attributes = dict[tuple[str | None, str], Any]


class Block(NamedTuple):
    start: Shape
    values: Any


class Notes(NamedTuple):
    """What the formats have no word for. They keep those fields that are not the default."""

    static: bool = False
    joined: bool = False
    error_bound: float = 0.0
    type: str = ""  # of the variable, if the file has a wider one

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value}


class Array(NamedTuple):
    shape: Shape
    blocks: list[Block]
    notes: Notes = Notes()


class StoredStep(NamedTuple):
    """A step in a file. Its variables can be loaded until the next step is taken."""

    missed: int
    attributes: Attributes
    names: list[str]
    load: Callable[[str], Array]


class Source(Protocol):
    names: set[str]  # of the variables of all steps

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[StoredStep]: ...


class Selection(NamedTuple):
    """The part of an open step that is to be exported."""

    step: Step
    variables: list[Variable]
    missed: int
    fill: float | None

    @property
    def attributes(self) -> Attributes:
        left_out = set(self.step) - {variable.name for variable in self.variables}
        return {
            (owner, name): values
            for owner, found in self.step._attributes.items()
            if owner not in left_out
            for name, values in found.items()
        }

    def fill_for(self, variable: Variable) -> float | None:
        """For reading all of it."""
        if variable.nbytes >= math.prod(variable.shape) * variable.dtype.itemsize:
            return None
        if self.fill is None:
            raise Hole(
                f"step {self.step.number}: no rank wrote a part of {variable.name!r}; "
                "give a value for it with --fill"
            )
        return self.fill

    def fetch(self, variable: Variable, lacking: Iterable[str], whole: bool) -> Array:
        """Block by block unless `whole`; as float32 if the format is `lacking` the type."""
        if whole or self.fill is not None or not variable.ndim:
            values = variable.read(fill=self.fill_for(variable))
            blocks = [Block((0,) * variable.ndim, np.asarray(values))]
        else:
            regions = [r for r in variable.blocks if all(r.shape)] or variable.blocks[:1]
            blocks = list(map(Block, (r.start for r in regions), variable.read_many(regions)))
        narrow = variable.dtype.name if variable.dtype.name in lacking else ""
        if narrow:
            blocks = [Block(start, values.astype(np.float32)) for start, values in blocks]
        notes = Notes(variable.static, variable.joined, variable.error_bound, narrow)
        return Array(variable.shape, blocks, notes)


class Sink(Protocol):
    def write(self, selection: Selection) -> None:
        """Leaves no part of the step behind if fetching it fails."""

    def close(self) -> None: ...


class Changes:
    """Tells whether a static variable differs from when it was last shown."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}

    def is_new(self, name: str, array: Array) -> bool:
        before = self._digests.pop(name, None)
        if not array.notes.static:
            return True
        digest = hashlib.sha256()
        for start, values in array.blocks:
            digest.update(
                repr((array.shape, array.notes, start, values.shape, values.dtype)).encode()
            )
            digest.update(np.ravel(values).view(np.uint8))
        self._digests[name] = digest.digest()
        return self._digests[name] != before


def same_values(known: Any, values: Any) -> bool:
    """Of two attributes, of which the first may be None."""
    if known is None or known.dtype != values.dtype:
        return False
    if values.dtype == object:
        return bool(known.tolist() == values.tolist())
    return bool(known.tobytes() == values.tobytes())


def dtype_named(name: str) -> np.dtype[Any]:
    return _arrays.dtype_of(_arrays.type_named(name))


def safe_name(name: str) -> str:
    """For files and HDF5 datasets. A name that has to change ends in a hash of what it was."""
    plain = re.sub(r"[^\w-]|^-", "_", name)[:50]
    return name if plain == name else f"{plain}+{hashlib.sha256(name.encode()).hexdigest()[:10]}"
