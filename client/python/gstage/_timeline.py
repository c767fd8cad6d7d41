"""How the steps of a run line up in one dataset, for xarray's backend and for `export` alike.

Each variable gains the dimension `time`, but for coordinates and static variables that stay the
same. If the steps have that dimension themselves, they are joined along it, and what lacks it gains
`step` in its place.
"""

import itertools
import json
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np

from . import _labels
from ._xarray import Layout

TIME, STEP = "time", "step"


def own_times(layouts: Mapping[str, Layout]) -> int | None:
    """The length of a step's own dimension `time`, if it has one."""
    sizes = (v.variable.shape[v.dims.index(TIME)] for v in layouts.values() if TIME in v.dims)
    return next(sizes, None)


def is_coordinate(name: str, layout: Layout) -> bool:
    return (
        "coordinate" in layout.labels or layout.dims == [name] or (name == TIME and not layout.dims)
    )


def may_be_constant(name: str, layout: Layout) -> bool:
    if name == TIME or TIME in layout.dims:
        return False
    return bool(
        layout.variable.static or (is_coordinate(name, layout) and not layout.variable.joined)
    )


def dims_of(layout: Layout) -> list[str]:
    """The name of unnamed rows has their number in it, which differs from step to step."""
    has_rows = layout.variable.joined and layout.dims[0] == f"row_{layout.variable.shape[0]}"
    return ["row", *layout.dims[1:]] if has_rows else layout.dims


def stamp(attrs: Mapping[Any, Any], number: int) -> Any:
    """The time of a step that has no variable of that name: its attribute, or else its number."""
    given = as_cell(attrs.get(TIME, number))
    return given.astype(np.float64) if given.dtype.kind in "iuf" else given


def as_cell(value: Any) -> Any:
    """An attribute that changes is a variable along time. What is no number or date is text."""
    if isinstance(value, str | bool | int | float | np.number | np.datetime64 | np.timedelta64):
        return np.array(value, object if isinstance(value, str) else None)
    plain = value.tolist() if isinstance(value, np.ndarray) else value
    return np.array(json.dumps(plain, default=str, skipkeys=True, ensure_ascii=False), object)


def is_same(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray) and one.dtype != object:
        return (one.dtype, one.shape, one.tobytes()) == (other.dtype, other.shape, other.tobytes())
    return json.dumps(_labels.to_json(one)) == json.dumps(_labels.to_json(other))


def numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))


def unused(name: str, taken: Container[str]) -> str:
    return next(each for each in numbered(name) if each not in taken)
