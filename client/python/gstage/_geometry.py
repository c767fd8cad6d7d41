"""Where a step's arrays lie in space and time, by the attributes of docs/viewing.md."""

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .errors import Invalid

if TYPE_CHECKING:
    from .step import Step
    from .variable import Variable

COMPONENT = "component"
MOST_COMPONENTS = 9
_USUAL_POSITIONS = (("position",), ("x", "y", "z"), ("x", "y"))


class Axis(NamedTuple):
    size: int
    name: str | None = None
    origin: float = 0.0
    spacing: float = 1.0
    is_placed: bool = False  # by an attribute
    direction: int | None = None  # 0 to 2 for x to z; None for components, and past 3 dimensions


def _setting(variable: "Variable", name: str, count: int, kinds: str) -> list[Any] | None:
    """`count` values from the variable's attribute, or else from the stream's if that fits."""
    for owner in (variable.name, None):
        values = variable._step._attributes.get(owner, {}).get(name)
        if values is None:
            continue
        if values.dtype.kind in kinds and len(values) in (count, 1 if kinds != "O" else count):
            return list(np.broadcast_to(values, count).tolist())
        if owner:
            what = "strings" if kinds == "O" else "numbers"
            raise Invalid(f"attribute {name!r} of {owner!r} must be {count} {what}, not {values}")
    return None


def axes_of(variable: "Variable") -> list[Axis]:
    shape = variable.shape
    names = _setting(variable, "dims", len(shape), "O") or [None] * len(shape)
    if len(shape) == 4 and not any(names) and shape[3] <= MOST_COMPONENTS:
        names[3] = COMPONENT
    axes = [Axis(size, name) for size, name in zip(shape, names, strict=True)]
    if variable.joined:
        return axes
    spatial = [number for number, name in enumerate(names) if name != COMPONENT]
    origin = _setting(variable, "origin", len(spatial), "iuf")
    spacing = _setting(variable, "spacing", len(spatial), "iuf")
    by_name = len({names[number] for number in spatial} & {"x", "y", "z"}) == len(spatial)
    for place, number in enumerate(spatial):
        direction = "xyz".index(str(names[number])) if by_name else len(spatial) - 1 - place
        axes[number] = axes[number]._replace(
            origin=float(origin[place]) if origin else 0.0,
            spacing=float(spacing[place]) if spacing else 1.0,
            is_placed=bool(origin or spacing),
            direction=direction if len(spatial) <= 3 else None,
        )
    return axes


def time_of(step: "Step") -> float:
    """The scalar `time`, or else the attribute, or else the step's number."""
    given = step.get("time")
    values = np.asarray(given if given is not None and not given.ndim else step.attrs.get("time"))
    return float(values if values.dtype.kind in "iuf" and not values.ndim else step.number)


def without_fill(variable: "Variable", values: Any) -> Any:
    """Real values, with NaN where they were the variable's `_FillValue`."""
    fill = variable._step._attributes.get(variable.name, {}).get("_FillValue", ())
    if len(fill) != 1 or fill.dtype == object or "c" in (fill.dtype.kind, variable.dtype.kind):
        return values
    with np.errstate(all="ignore"):
        return np.where(values == fill.astype(variable.dtype)[0], np.nan, values)


def for_vtk(array: Any) -> Any:
    """VTK has neither 16-bit floats nor complex numbers. The last axis holds components."""
    if array.dtype.kind == "c":
        return np.ascontiguousarray(array).view(array.real.dtype)
    is_narrow = array.dtype.name in ("float16", "bfloat16")
    return np.ascontiguousarray(array, np.float32 if is_narrow else None)


@dataclasses.dataclass
class Grid:
    """The arrays that share an image grid. Triples are in the order x, y, z."""

    size: tuple[int, ...]
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    arrays: list["Variable"] = dataclasses.field(default_factory=list)

    @staticmethod
    def read(variable: "Variable", box: list[slice], fill: Any = None) -> Any:
        """Fetches `box`, and returns it with the axes z, y, x and component."""
        directions = [axis.direction for axis in axes_of(variable)]
        key = tuple(
            slice(None) if direction is None else box[direction] for direction in directions
        )
        absent = [direction for direction in (2, 1, 0, None) if direction not in directions]
        values = variable.read(key + (None,) * len(absent), fill=fill)
        order = [(directions + absent).index(direction) for direction in (2, 1, 0, None)]
        return for_vtk(values.transpose(order))


@dataclasses.dataclass
class Particles:
    """The arrays that have a row for each of a set of points."""

    positions: list["Variable"]
    arrays: list["Variable"] = dataclasses.field(default_factory=list)

    @staticmethod
    def read(variable: "Variable", stride: int = 1, fill: Any = None) -> Any:
        """Fetches every `stride`th row, and returns the axes point and component."""
        values = variable.read(slice(None, None, stride), fill=fill)
        return for_vtk(values if values.ndim == 2 else values[:, None])

    def read_points(self, stride: int = 1) -> Any:
        columns = np.hstack([self.read(variable, stride) for variable in self.positions])
        points = np.zeros((len(columns), 3), np.promote_types(columns.dtype, np.float32))
        points[:, : columns.shape[1]] = columns
        return points


def _are_positions(step: "Step", names: Iterable[str]) -> bool:
    shapes = [step[name].shape if name in step else () for name in names]
    if len(shapes) == 1:
        return shapes[0][1:] in ((2,), (3,))
    return len(shapes) <= 3 and len(set(shapes)) == 1 and len(shapes[0]) == 1


def _positions_named(step: "Step", owner: str | None) -> tuple[str, ...]:
    names = tuple(map(str, step._attributes.get(owner, {}).get("positions", ())))
    if not names or not any(name in step for name in names):
        return ()
    if not _are_positions(step, names):
        raise Invalid(
            f"the attribute 'positions' is {names}; it must name a variable of shape (N, 2) or "
            "(N, 3), or two or three of shape (N,)"
        )
    return names


def _is_row_of(variable: "Variable", points: "Variable") -> bool:
    shape = variable.shape
    is_narrow = len(shape) == 2 and (variable.joined or shape[1] <= MOST_COMPONENTS)
    return shape[:1] == points.shape[:1] and (len(shape) == 1 or is_narrow)


def _grid_of(variable: "Variable") -> tuple[Any, ...] | None:
    axes = axes_of(variable)
    placed = {axis.direction: axis for axis in axes if axis.direction is not None}
    if len(placed) < 2 or len(axes) > len(placed) + 1 or 0 in variable.shape:
        return None
    xyz = [placed.get(direction, Axis(1)) for direction in range(3)]
    return tuple(zip(*((axis.size, axis.origin, axis.spacing) for axis in xyz), strict=True))


class Scene:
    """Sorts variables into grids, sets of particles and others, from the index alone."""

    def __init__(self, step: "Step", names: Iterable[str]) -> None:
        # Without an attribute, x and y can as well be the coordinates along a grid's axes.
        usual = (n for n in _USUAL_POSITIONS if _are_positions(step, n))
        default = _positions_named(step, None) or next(
            (n for n in usual if len(n) == 1 or step[n[0]].joined), ()
        )
        grids: dict[object, Grid] = {}
        particles: dict[tuple[str, ...], Particles] = {}
        self.others: list[Variable] = []
        for name in names:
            variable = step[name]
            positions = _positions_named(step, name) or default
            if positions and _is_row_of(variable, step[positions[0]]):
                found = particles.setdefault(positions, Particles([step[n] for n in positions]))
                found.arrays += [] if name in positions else [variable]
            elif place := _grid_of(variable):
                grids.setdefault(place, Grid(*place)).arrays.append(variable)
            else:
                self.others.append(variable)
        self.grids, self.particles = list(grids.values()), list(particles.values())
