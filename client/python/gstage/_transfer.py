"""What passes between a stream and the formats of `export` and `replay`."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _arrays, _dtypes, _missing
from ._arrays import Shape
from ._dask import hole_text
from .errors import Conflict, Hole, Invalid
from .region import Region
from .step import Step
from .variable import Variable

#: By variable (None for the stream) and name. Each is an array; strings are objects.
Attributes = dict[tuple[str | None, str], Any]


class Unfit(Invalid):
    """A part of a file that cannot be replayed. The rest of the file can."""


class Block(NamedTuple):
    start: Shape
    values: Any


class Piece(NamedTuple):
    """A box of the global array, and the index of the block that has its values."""

    block: int
    start: Shape
    shape: Shape


class Notes(NamedTuple):
    """Facts of a variable that file formats cannot express. Defaults are not stored."""

    static: bool = False
    joined: bool = False
    error_bound: float = 0.0
    type: str = ""  # of the variable, if the file has a wider one
    dtype: str = ""  # of the variable, if the file has the integers that it travels as
    local: bool = False
    text: bool = False  # Its one block then has all its strings.
    conflict: bool = False  # Its blocks overlap without a winner, so it has no global array.

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value}


class Array(NamedTuple):
    shape: Shape
    blocks: list[Block]
    notes: Notes = Notes()
    #: Of a variable that is exported, if its blocks overlap and yet make a global array.
    pieces: list[Piece] | None = None
    #: That global array, if it was asked for.
    whole: Any = None
    #: Of a variable that is replayed: which of its blocks wins, if the format says so and the
    #: attributes do not.
    winner: str | None = None


def in_one_block(values: Any, notes: Notes) -> Array:
    return Array(values.shape, [Block((0,) * values.ndim, values)], notes, whole=values)


def slices_of(start: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(start, shape, strict=True))


class StoredStep(NamedTuple):
    """A step in a file. Its variables can be loaded until the next step is taken."""

    missed: int
    attributes: Attributes  # Those that have not changed since the step before can be left out.
    names: list[str]
    load: Callable[[str], Array]


class Source(Protocol):
    #: The number of its steps; None for a live stream.
    count: int | None
    #: Of the variables of all steps; in a live stream, of the steps so far.
    names: set[str]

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
        try:
            if not variable._has_holes:
                return None
        except Conflict as error:
            raise Conflict(
                f"step {self.step.number}: {error}. To go on, leave it out with --variables, or "
                "export to npy or bp, which keep its blocks"
            ) from None
        if self.fill is None:
            cause = hole_text(variable)
            raise Hole(f"step {self.step.number}: {cause}; give a value for it with --fill")
        return self.fill

    def fetch(self, variable: Variable, lacks: Callable[[Any], bool], whole: bool) -> Array:
        """Gives the blocks as they were put, and with `whole` any global array too. Holes that are
        filled make one block of it. A type that the format lacks becomes one that it has."""
        notes = Notes(variable.static, variable.joined, variable.error_bound, local=variable.local)
        if variable.is_text:
            return in_one_block(np.asarray(variable.read()), notes._replace(text=True))
        form = _Form(variable, lacks)
        notes = notes._replace(type=form.type, dtype=form.dtype)
        pieces = None
        try:
            if variable.overlaps:
                pieces = [Piece(p.block or 0, *form.box(p)) for p in variable.pieces]
        except Conflict:
            self.remark(f"{variable.name!r} has no global array, so only its blocks are written")
            notes = notes._replace(conflict=True)
        values = None
        if not (notes.local or notes.conflict) and (
            whole or not variable.ndim or (self.fill is not None and variable._has_holes)
        ):
            out = np.empty(variable.shape, variable.dtype)
            values = form.stored(variable.read(out=out, fill=self.fill_for(variable)))
            if variable._has_holes or not variable.ndim:
                return in_one_block(values, notes)
        regions = variable.blocks
        boxes = list(map(form.box, regions))
        if values is None or pieces is not None:
            parts = list(map(form.stored, variable.read_many(regions)))
        else:
            parts = [values[slices_of(*box)] for box in boxes]
        blocks = [Block(start, part) for (start, _), part in zip(boxes, parts, strict=True)]
        return Array(variable.shape + form.byte_axis, blocks, notes, pieces, values)


class _Form:
    """How a format stores the elements of a variable. `type` and `dtype` are for its Notes."""

    def __init__(self, variable: Variable, lacks: Callable[[Any], bool]) -> None:
        self.type = self.dtype = ""
        self.byte_axis: Shape = ()
        if lacks(variable.dtype) and _dtypes.is_encoded(variable.dtype):
            self.dtype, self.byte_axis = _dtypes.text_of(variable.dtype), variable._byte_axis
        elif lacks(variable.dtype):
            self.type = variable.dtype.name

    def stored(self, values: Any) -> Any:
        if self.dtype:
            return _dtypes.stored_view(values)
        return values.astype(np.float32) if self.type else values

    def box(self, region: Region) -> tuple[Shape, Shape]:
        return region.start + (0,) * len(self.byte_axis), region.shape + self.byte_axis


class Sink(Protocol):
    #: The steps in the output. A `write` that is interrupted may still have added its own.
    steps: int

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
        digest = hashlib.sha256(repr((array.shape, array.notes, array.pieces)).encode())
        for start, values in array.blocks:
            digest.update(repr((start, values.shape, values.dtype)).encode())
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
