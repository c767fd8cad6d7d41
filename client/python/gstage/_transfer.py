"""What passes between a stream and the formats of `export` and `replay`."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _arrays, _dtypes, _missing
from ._arrays import Shape
from .errors import Hole, Invalid
from .step import Step
from .variable import Variable

#: By variable (None for the stream) and name. Each is an array; strings are objects.
Attributes = dict[tuple[str | None, str], Any]


class Unfit(Invalid):
    """A part of a file that cannot be replayed. The rest of the file can."""


class Block(NamedTuple):
    start: Shape
    values: Any


class Notes(NamedTuple):
    """Facts of a variable that file formats cannot express. Defaults are not stored."""

    static: bool = False
    joined: bool = False
    error_bound: float = 0.0
    type: str = ""  # of the variable, if the file has a wider one
    dtype: str = ""  # of the variable, if the file has the integers that it travels as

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
    #: Gives an Array; or for a variable of strings, the values of an attribute.
    load: Callable[[str], Array | Any]


class Source(Protocol):
    names: set[str]  # of the variables of all steps

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[StoredStep]: ...


class ExportedAttributes:
    """Picks the attributes to export from each step in turn."""

    def __init__(self) -> None:
        self._declarations: Attributes = {}

    def of(self, step: Step, variables: list[Variable]) -> Attributes:
        left_out = set(step) - {variable.name for variable in variables}
        by_owner = step._attributes | {v.name: v._attributes for v in variables}
        found = {
            (owner, name): values
            for owner, attributes in by_owner.items()
            if owner not in left_out
            for name, values in attributes.items()
        }
        # In a file or a replayed stream, an attribute lasts. So one that came from a mask is
        # emptied once the variable has no mask, lest it hide true values.
        for key in ((v.name, name) for v in variables for name in _missing.DECLARING):
            if key in found:
                self._declarations[key] = found[key].ravel()[:0]
            elif key in self._declarations:
                found[key] = self._declarations[key]
        return found


class Selection(NamedTuple):
    """The part of an open step that is to be exported."""

    step: Step
    variables: list[Variable]
    attributes: Attributes
    missed: int
    fill: float | None
    remark: Callable[[str], None]

    def fill_for(self, variable: Variable) -> float | None:
        """Returns the fill value with which all of the variable can be read, if it needs one."""
        if not variable._has_holes:
            return None
        if self.fill is None:
            raise Hole(
                f"step {self.step.number}: no rank wrote a part of {variable.name!r}; "
                "give a value for it with --fill"
            )
        return self.fill

    def fetch(self, variable: Variable, lacks: Callable[[Any], bool], whole: bool) -> Array:
        """Block by block unless `whole`. A type that the format lacks becomes one that it has."""
        if whole or self.fill is not None or not variable.ndim:
            values = variable.read(
                out=np.empty(variable.shape, variable.dtype), fill=self.fill_for(variable)
            )
            blocks = [Block((0,) * variable.ndim, values)]
        else:
            regions = [r for r in variable.blocks if all(r.shape)] or variable.blocks[:1]
            blocks = list(map(Block, (r.start for r in regions), variable.read_many(regions)))
        notes = Notes(variable.static, variable.joined, variable.error_bound)
        if not lacks(variable.dtype):
            return Array(variable.shape, blocks, notes)
        if not _dtypes.is_encoded(variable.dtype):
            blocks = [Block(start, values.astype(np.float32)) for start, values in blocks]
            return Array(variable.shape, blocks, notes._replace(type=variable.dtype.name))
        more = variable._byte_axis
        blocks = [Block(start + (0,) * len(more), _dtypes.stored_view(v)) for start, v in blocks]
        notes = notes._replace(dtype=_dtypes.text_of(variable.dtype))
        return Array(variable.shape + more, blocks, notes)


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
    """Whether two attributes are equal. The first may be None."""
    if known is None or (known.dtype, known.shape) != (values.dtype, values.shape):
        return False
    if values.dtype == object:
        return bool(known.tolist() == values.tolist())
    return bool(known.tobytes() == values.tobytes())


def dtype_named(name: str) -> np.dtype[Any]:
    return _arrays.dtype_of(_arrays.type_named(name))


def safe_name(name: str) -> str:
    """Makes a name fit for a file or HDF5 dataset. A changed one ends in the old one's hash."""
    plain = re.sub(r"[^\w-]|^-", "_", name)[:50]
    return name if plain == name else f"{plain}+{hashlib.sha256(name.encode()).hexdigest()[:10]}"
