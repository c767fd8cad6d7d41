"""Where an array lies on a uniform or rectilinear grid, by its own attributes."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from .. import _attributes, _labels
from .._axes import Axis, axes_of, setting
from ..errors import Invalid
from ..variable import Variable
from .grids import Ticks
from .layout import COMPONENTS, SPARE, Layout
from .model import Source
from .topologies import is_numeric

_LEVEL_SUFFIX = re.compile(r"_lvl\d+$")
_MOST_LEVELS = 64
_LONGITUDE, _LATITUDE = ("lon", "longitude"), ("lat", "latitude")


class Placement(NamedTuple):
    layout: Layout
    ticks: list[Ticks]  # along x, y and z
    axis_names: list[str]


def own_attribute(variable: Variable, name: str) -> bool:
    return name in variable._step.attributes.get(variable.name, {})


def associations(variable: Variable, counts: set[int]) -> list[str] | None:
    """The attribute `association`, which may have a word for each of `counts` axes."""
    given = setting(variable, "association", counts | {1}, True)
    words = given and [word.strip().lower() for word in given]
    if words and not set(words) <= {"vertex", "element"}:
        raise Invalid(f"the association of {variable.name!r} is {given}, not 'vertex' or 'element'")
    return words


def level_of(variable: Variable) -> tuple[str, int] | None:
    """The name of the field of which a variable is a level, and the level."""
    attributes = variable._step.attributes.get(variable.name, {})
    if (given := attributes.get("level")) is None:
        return None
    level = given.item() if given.size == 1 and given.dtype.kind in "iu" else -1
    named = _attributes.words(attributes.get("field"))
    name = named[0].strip() if named else _LEVEL_SUFFIX.sub("", variable.name)
    # Weather data has an attribute `level` too, which says 500 or "surface".
    if not named and name == variable.name:
        return (name, 0) if level == 0 else None
    if not 0 <= level < _MOST_LEVELS:
        raise Invalid(f"the level of {variable.name!r} is {given}, not an integer from 0 to 63")
    return name, level


def _coordinate(
    variable: Variable, axis: Axis, in_cells: bool | None, step: Mapping[str, Variable]
) -> Variable | None:
    """The variable that has the axis's name, and a coordinate for each point along it."""
    name = (_labels.of(variable) or {}).get("coords", {}).get(axis.name, axis.name)
    found = step.get(name) if name else None
    if found is None or found.ndim != 1 or found.joined or not is_numeric(found):
        return None
    wanted = {True: [axis.size + 1], False: [axis.size], None: [axis.size, axis.size + 1]}[in_cells]
    if len(found) in wanted:
        return found
    is_meant = own_attribute(variable, "dims") and name not in ("x", "y", "z")
    if not axis.is_placed and (is_meant or abs(len(found) - axis.size) <= 1):
        raise Invalid(
            f"{variable.name!r} has {axis.size} {'cells' if in_cells else 'values'} along "
            f"{axis.name!r}, so {name!r} needs {wanted[0]} coordinates; it has {len(found)}"
        )
    return None


def _geographic(axes: list[Axis], coordinates: dict[int, Variable]) -> dict[int, int]:
    """The directions of the axes with the coordinates of longitude and latitude, if any."""
    found = {}
    for number, coordinate in coordinates.items():
        name, units = str(axes[number].name).lower(), str(coordinate.attrs.get("units"))
        if name in _LONGITUDE or units == "degrees_east":
            found[0] = number
        elif name in _LATITUDE or units == "degrees_north":
            found[1] = number
    return found


def place(variable: Variable, step: Mapping[str, Variable]) -> Placement | None:
    """None unless the variable has two or three axes in space, and at most one of components."""
    axes = axes_of(variable)
    spatial = [number for number, axis in enumerate(axes) if axis.direction is not None]
    spare = [number for number, axis in enumerate(axes) if axis.is_spare]
    if len(spatial) < 2 or len(axes) > len(spatial) + len(spare) + 1 or 0 in variable.shape:
        return None
    words = associations(variable, {len(spatial), len(spatial) + len(spare)}) or []
    numbered = sorted(spatial + spare) if len(words) > len(spatial) else spatial
    given = dict(zip(numbered, words * len(spatial) if len(words) == 1 else words, strict=False))
    in_cells = {number: word == "element" for number, word in given.items()}
    found = {n: _coordinate(variable, axes[n], in_cells.get(n), step) for n in spatial}
    coordinates = {number: each for number, each in found.items() if each is not None}
    in_cells |= {number: len(each) > axes[number].size for number, each in coordinates.items()}

    by_direction = {axes[number].direction: number for number in spatial}
    geographic = _geographic(axes, coordinates)
    if len(geographic) == 2:
        rest = [number for number in spatial if number not in geographic.values()]
        by_direction = dict(enumerate([geographic[0], geographic[1], *rest]))
    roles = [SPARE if axis.is_spare else COMPONENTS for axis in axes]
    ticks, names, between = [Ticks(None)] * 3, ["x", "y", "z"], [False] * 3
    for direction in range(3):
        if (number := by_direction.get(direction)) is not None:
            axis, roles[number] = axes[number], direction
            is_longitude = geographic.get(0) == number
            ticks[direction] = Ticks(
                coordinates.get(number), axis.origin, axis.spacing, is_longitude
            )
            names[direction] = axis.name or names[direction]
            between[direction] = in_cells.get(number, False)
    if not all(math.isfinite(each.origin) and math.isfinite(each.spacing) for each in ticks):
        raise Invalid(f"the origin or the spacing of {variable.name!r} is not finite")
    layout = Layout(Source(variable), variable.shape, tuple(roles), tuple(between))
    return Placement(layout, ticks, names)
