"""Where a step's arrays lie in space and time, by the attributes of docs/viewing.md."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _attributes, _dtypes, _missing
from ._axes import MOST_COMPONENTS, Axis, axes_of
from .errors import Invalid
from .step import Step
from .variable import Variable

_USUAL_POSITIONS = (("position",), ("x", "y", "z"), ("x", "y"))


def time_of(step: Step) -> float:
    """The scalar `time`, or else the attribute, or else the step's number."""
    given = step.get("time")
    values = np.asarray(given if given is not None and not given.ndim else step.attrs.get("time"))
    return float(values.item() if values.dtype.kind in "iuf" and values.size == 1 else step.number)


def read_shown(variable: Variable, key: Any = ..., fill: Any = None) -> Any:
    """Fetches numbers for a viewer, with NaN for missing data.

    Places that no rank wrote get `fill`, and without it are NaN too. Dates are numbers of their
    unit, and structured values are bytes along one more axis.
    """
    has_blank_holes = fill is None and variable._has_holes
    values = np.asarray(variable.read(key, fill=0 if has_blank_holes else fill))
    if _dtypes.is_opaque(values.dtype):
        return _dtypes.stored_view(values)
    blank = (
        np.isnat(values) if values.dtype.kind in "Mm" else _missing.find(values, variable.missing)
    )
    if has_blank_holes:  # those are the places that change with the fill value
        blank = blank | (
            (values == np.zeros((), values.dtype)) & (variable.read(key, fill=1) != values)
        )
    if _dtypes.is_encoded(values.dtype):
        values = _dtypes.stored_view(values)
    return _missing.blanked(values, blank)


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
    arrays: list[Variable] = dataclasses.field(default_factory=list)

    @staticmethod
    def read(variable: Variable, box: list[slice], fill: Any = None) -> Any:
        """Fetches `box`, and returns it with the axes z, y, x and component."""
        axes = axes_of(variable)
        key = tuple(
            0 if axis.is_spare else slice(None) if axis.direction is None else box[axis.direction]
            for axis in axes
        )
        directions = [axis.direction for axis in axes if not axis.is_spare]
        absent = [direction for direction in (2, 1, 0, None) if direction not in directions]
        values = read_shown(variable, key + (None,) * len(absent), fill)
        order = [(directions + absent).index(direction) for direction in (2, 1, 0, None)]
        return for_vtk(values.transpose(order))


@dataclasses.dataclass
class Particles:
    """The arrays that have a row for each of a set of points."""

    positions: list[Variable]
    arrays: list[Variable] = dataclasses.field(default_factory=list)

    @staticmethod
    def read(variable: Variable, stride: int = 1, fill: Any = None) -> Any:
        """Fetches every `stride`th row, and returns the axes point and component."""
        values = read_shown(variable, slice(None, None, stride), fill)
        return for_vtk(values if values.ndim == 2 else values[:, None])

    def read_points(self, stride: int = 1) -> Any:
        columns = np.hstack([self.read(variable, stride) for variable in self.positions])
        points = np.zeros((len(columns), 3), np.promote_types(columns.dtype, np.float32))
        points[:, : columns.shape[1]] = columns
        return points


def _are_positions(step: Step, names: Iterable[str]) -> bool:
    found = [step.get(name) for name in names]
    shapes = [() if v is None or v._encoded is not None else v.shape for v in found]
    if len(shapes) == 1:
        return shapes[0][1:] in ((2,), (3,))
    return len(shapes) <= 3 and len(set(shapes)) == 1 and len(shapes[0]) == 1


def _positions_named(step: Step, owner: str | None) -> tuple[str, ...]:
    names = tuple(_attributes.words(step._attributes.get(owner, {}).get("positions")) or ())
    if not names or not any(name in step for name in names):
        return ()
    if not _are_positions(step, names):
        raise Invalid(
            f"the attribute 'positions' is {names}; it must name a variable of shape (N, 2) or "
            "(N, 3), or two or three of shape (N,)"
        )
    return names


def _is_row_of(variable: Variable, points: Variable) -> bool:
    shape = variable.shape
    is_narrow = len(shape) == 2 and (variable.joined or shape[1] <= MOST_COMPONENTS)
    return shape[:1] == points.shape[:1] and (len(shape) == 1 or is_narrow)


def _grid_of(variable: Variable) -> tuple[Any, ...] | None:
    axes = [axis for axis in axes_of(variable) if not axis.is_spare]
    placed = {axis.direction: axis for axis in axes if axis.direction is not None}
    if len(placed) < 2 or len(axes) > len(placed) + 1 or 0 in variable.shape:
        return None
    xyz = [placed.get(direction, Axis(1)) for direction in range(3)]
    return tuple(zip(*((axis.size, axis.origin, axis.spacing) for axis in xyz), strict=True))


class Scene:
    """Sorts variables into grids, sets of particles and others, from the index alone."""

    def __init__(self, step: Step, names: Iterable[str]) -> None:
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
            if _dtypes.is_opaque(variable.dtype):
                self.others.append(variable)
            elif positions and _is_row_of(variable, step[positions[0]]):
                found = particles.setdefault(positions, Particles([step[n] for n in positions]))
                found.arrays += [] if name in positions else [variable]
            elif place := _grid_of(variable):
                grids.setdefault(place, Grid(*place)).arrays.append(variable)
            else:
                self.others.append(variable)
        self.grids, self.particles = list(grids.values()), list(particles.values())
