"""Fetching numbers for a viewer, many selections at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _dtypes, _missing
from ..variable import Variable, read_together

#: Gives a variable's value for places that no rank wrote, or None to leave them blank.
Fill = Callable[[Variable], Any]
#: Gives an array, once the reads that it is made from have been fetched.
Pending = Callable[[], Any]

_CHUNK_BITS = 14  # Scattered rows are fetched in runs of at least 2 to this power.


def for_vtk(array: Any) -> Any:
    """VTK has neither 16-bit floats nor complex numbers. The last axis holds components."""
    if array.dtype.kind == "c":
        return np.ascontiguousarray(array).view(array.real.dtype)
    is_narrow = array.dtype.name in ("float16", "bfloat16")
    return np.ascontiguousarray(array, np.float32 if is_narrow else None)


def _shown(variable: Variable, values: Any, with_other_fill: Any) -> Any:
    if _dtypes.is_opaque(values.dtype):
        return _dtypes.stored_view(values)
    blank = None
    if values.dtype.kind in "Mm":
        blank = np.isnat(values)
    elif variable.missing:
        blank = _missing.find(values, variable.missing)
    if with_other_fill is not None:  # The holes are the places that change with the fill value.
        holes = (values == np.zeros((), values.dtype)) & (with_other_fill != values)
        blank = holes if blank is None else blank | holes
    if _dtypes.is_encoded(values.dtype):
        values = _dtypes.stored_view(values)
    return values if blank is None else _missing.blanked(values, blank)


class _Gather:
    """The chunks of a variable's rows that have any row that is wanted."""

    def __init__(self, variable: Variable) -> None:
        self._variable = variable
        self._is_wanted = np.zeros((len(variable) >> _CHUNK_BITS) + 1, bool)
        self._runs: list[Pending] = []

    def add(self, numbers: Any) -> Pending:
        self._is_wanted[numbers >> _CHUNK_BITS] = True
        return lambda: self._values[numbers - self._left_out[numbers >> _CHUNK_BITS]]

    def plan(self, read: Callable[[Variable, slice], Pending]) -> None:
        edges = np.flatnonzero(np.diff(self._is_wanted, prepend=False, append=False))
        runs = (edges << _CHUNK_BITS).reshape(-1, 2).tolist()
        self._runs = [read(self._variable, slice(*run)) for run in runs]
        self._left_out = np.cumsum(~self._is_wanted) << _CHUNK_BITS

    @functools.cached_property
    def _values(self) -> Any:
        runs = [run() for run in self._runs]
        return runs[0] if len(runs) == 1 else np.concatenate(runs)


class Reads:
    """Collects reads of one step, and makes them in one round trip for each fill value."""

    def __init__(self, fill: Fill | None = None) -> None:
        self._fill = fill
        self._waiting: dict[Any, tuple[list[Any], list[Any]]] = {}  # by their fill value
        self._gathers: dict[str, _Gather] = {}

    def exact(self, variable: Variable, key: Any = ..., fill: Any = None) -> Pending:
        """Adds a read whose result can be taken once, and is as `Variable.read` gives it."""
        selections, results = self._waiting.setdefault(fill, ([], []))
        number = len(selections)
        selections.append((variable, key, None))

        def take() -> Any:
            values, results[number] = results[number], None
            return values

        return take

    def shown(self, variable: Variable, key: Any = ...) -> Pending:
        """Adds a read whose result is as `read_shown` gives it."""
        fill = self._fill(variable) if self._fill else None
        other = None
        if fill is None and variable._has_holes:
            if variable.dtype.kind == "f":
                fill = math.nan
            else:
                fill, other = 0, self.exact(variable, key, 1)
        values = self.exact(variable, key, fill)
        return lambda: _shown(variable, values(), other and other())

    def rows(self, variable: Variable, numbers: Any) -> Pending:
        """Adds a read of the rows with these numbers. Rows that several want travel once."""
        if variable.name not in self._gathers:
            self._gathers[variable.name] = _Gather(variable)
        return self._gathers[variable.name].add(numbers)

    def fetch(self) -> None:
        while self._gathers:
            self._gathers.popitem()[1].plan(self.shown)
        waiting, self._waiting = self._waiting, {}
        for fill, (selections, results) in waiting.items():
            results.extend(read_together(selections[0][0]._step, selections, fill, None))


def read_shown(variable: Variable, key: Any = ..., fill: Any = None) -> Any:
    """Fetches numbers for a viewer, with NaN for missing data.

    Places that no rank wrote get `fill`, and without it are NaN too. Dates are numbers of their
    unit, and structured values are bytes along one more axis.
    """
    reads = Reads(lambda _: fill)
    values = reads.shown(variable, key)
    reads.fetch()
    return values()
