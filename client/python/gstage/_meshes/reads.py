"""Fetching numbers for a viewer, many selections at a time."""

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


class Reads:
    """Collects reads of one step, and makes them in one round trip for each fill value."""

    def __init__(self, fill: Fill | None = None) -> None:
        self._fill = fill
        self._waiting: dict[Any, tuple[list[Any], list[Any]]] = {}  # by their fill value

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

    def fetch(self) -> None:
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
