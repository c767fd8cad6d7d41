"""Sorting a step's variables into meshes."""

from collections.abc import Iterable

import numpy as np

from .. import _attributes, _dtypes
from .._axes import MOST_COMPONENTS, Axis, axes_of
from ..errors import Error, Invalid
from ..step import Step
from ..variable import Variable
from .grids import Uniform
from .layout import COMPONENTS, SPARE, Layout
from .model import Field, Mesh, Source
from .particles import Particles

_USUAL_POSITIONS = (("position",), ("x", "y", "z"), ("x", "y"))


def time_of(step: Step) -> float:
    """The scalar `time`, or else the attribute, or else the step's number."""
    given = step.get("time")
    values = np.asarray(given if given is not None and not given.ndim else step.attrs.get("time"))
    return float(values.item() if values.dtype.kind in "iuf" and values.size == 1 else step.number)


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


class Scene:
    """Sorts a step's variables into meshes, from the index alone.

    Args:
        names: The variables or fields that are wanted; by default all. The variables that hold a
            mesh's geometry are used whether they are named or not.

    Attributes:
        meshes (list[Mesh]): Those that have one of `names`.
        others (list[Variable]): The variables among `names` that lie on no mesh.
        problems (list[Error]): One for each mesh or field that is left out, which says why.
    """

    def __init__(self, step: Step, names: Iterable[str] | None = None) -> None:
        self._step = step
        self._found: dict[object, Mesh] = {}
        self.others: list[Variable] = []
        self.problems: list[Error] = []
        for name in step if names is None else names:
            try:
                self._sort(step[name])
            except Error as error:
                self.problems.append(error)
        self.meshes = list(self._found.values())

    def find(self, name: str) -> tuple[Mesh, Field] | None:
        """The field that has this name, or of which this variable is a component or a level."""
        for mesh in self.meshes:
            for field in mesh.fields:
                if name in (field.name, *(variable.name for variable in field.variables)):
                    return mesh, field
        return None

    def _sort(self, variable: Variable) -> None:
        step, name = self._step, variable.name
        usual = (n for n in _USUAL_POSITIONS if _are_positions(step, n))
        positions = _positions_named(step, name) or _positions_named(step, None)
        positions = positions or next((n for n in usual if len(n) == 1 or step[n[0]].joined), ())
        if _dtypes.is_opaque(variable.dtype):
            self.others.append(variable)
            return
        if positions and _is_row_of(variable, step[positions[0]]):
            new = Particles(positions[0], len(variable), [Source(step[n]) for n in positions])
            found = self._found.setdefault(positions, new)
            assert isinstance(found, Particles)
            if name not in positions:
                found.add(name, [Source(variable)])
            return
        axes = axes_of(variable)
        placed = {axis.direction: axis for axis in axes if axis.direction is not None}
        if (
            len(placed) < 2
            or sum(not a.is_spare for a in axes) > len(placed) + 1
            or 0 in variable.shape
        ):
            self.others.append(variable)
            return
        roles = [
            SPARE if a.is_spare else COMPONENTS if a.direction is None else a.direction
            for a in axes
        ]
        layout = Layout(Source(variable), variable.shape, tuple(roles), (False,) * 3)
        xyz = [placed.get(direction, Axis(1)) for direction in range(3)]
        place = layout.dims, tuple(a.origin for a in xyz), tuple(a.spacing for a in xyz)
        grid = self._found.setdefault(place, Uniform(name, *place))
        assert isinstance(grid, Uniform)
        grid.add(name, [layout])
