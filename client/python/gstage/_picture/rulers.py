"""Where the values along each axis of an array lie."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._axes import COMPONENT, axes_of
from .._meshes import Mesh, read_shown
from .._meshes.grids import Rectilinear
from .._meshes.layout import COMPONENTS, SPARE, Layout
from .._meshes.topologies import is_numeric
from ..step import Step
from ..variable import Variable
from .sketch import drawable
from .subject import Subject


class Ruler(NamedTuple):
    """An axis of an array.

    Attributes:
        role: A direction from 0 to 2, or else `COMPONENTS` or `SPARE`.
        in_cells: Whether the values lie between the grid's points, and not on them.
        ticks: The coordinates of the points, unless `origin` and `spacing` give them.
    """

    size: int
    role: int
    label: str
    in_cells: bool = False
    origin: float = 0.0
    spacing: float = 1.0
    ticks: Any = None

    def points(self, indices: Any) -> Any:
        if self.ticks is None:
            return self.origin + self.spacing * np.asarray(indices)
        return self.ticks[np.minimum(indices, len(self.ticks) - 1)]

    def centres(self, span: range) -> Any:
        indices = np.arange(span.start, span.stop, span.step)
        return self.points(indices) / 2 + self.points(indices + self.in_cells) / 2

    def edges(self, span: range) -> Any:
        """Around the values at `span`, which rises. A value reaches halfway to its neighbours."""
        indices = span.start + span.step * np.arange(len(span) + 1)
        if self.in_cells or self.ticks is None:
            return self.points(indices if self.in_cells else indices - span.step / 2)
        centres = self.centres(span)
        if len(span) == 1:
            return np.r_[centres - 0.5, centres + 0.5]
        return np.r_[centres[0], centres[:-1] / 2 + centres[1:] / 2, centres[-1]]

    def index_at(self, place: float) -> int:
        """That of the value which reaches over a place, on an axis without `ticks`."""
        return math.floor(
            (place - self.origin) / self.spacing + (0 if self.in_cells else 0.5) + 1e-6
        )


class Measured(NamedTuple):
    variable: Variable
    rulers: list[Ruler]


def _plain(step: Step, variable: Variable) -> Measured:
    """An array on no grid, such as a profile, which can still have coordinates."""
    rulers = []
    for number, axis in enumerate(axes_of(variable)):
        role = COMPONENTS if axis.name == COMPONENT else axis.direction
        is_directed = axis.is_placed and axis.direction is not None
        label = axis.name or ("xyz"[axis.direction or 0] if is_directed else f"axis {number}")
        ruler = Ruler(axis.size, SPARE if role is None else role, label)
        ticks = step.get(axis.name) if axis.name and variable.ndim == 1 else None
        if ticks is not None and ticks.shape == variable.shape and is_numeric(ticks):
            rulers.append(ruler._replace(ticks=drawable(read_shown(ticks))))
        else:
            rulers.append(ruler._replace(origin=axis.origin, spacing=axis.spacing))
    return Measured(variable, rulers)


def _ruler(mesh: Mesh, layout: Layout, axis: int) -> Ruler:
    size, role = layout.shape[axis], layout.roles[axis]
    if role >= COMPONENTS:
        return Ruler(size, role, COMPONENT if role == COMPONENTS else f"axis {axis}")
    ruler = Ruler(size, role, mesh.axis_names[role], layout.in_cells[role])
    if isinstance(mesh, Rectilinear):
        return ruler._replace(ticks=mesh.coordinates[role])
    assert mesh.origin is not None and mesh.spacing is not None
    spacing = (mesh.levels[layout.level].spacing if mesh.levels else mesh.spacing)[role]
    return ruler._replace(origin=mesh.origin[role] + layout.first[role] * spacing, spacing=spacing)


def measure(step: Step, subject: Subject) -> list[Measured]:
    """One for each of the subject's levels."""
    mesh, field = subject.mesh, subject.field
    if not mesh or not field or mesh.kind not in ("uniform", "rectilinear", "amr"):
        return [_plain(step, subject.variable)]
    return [
        Measured(variable, [_ruler(mesh, layout, axis) for axis in range(variable.ndim)])
        for variable in subject.levels
        for layout in mesh.layouts(field)
        if layout.source.variable is variable
    ]
