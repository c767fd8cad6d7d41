"""Choosing what to show of a step."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._dtypes import is_opaque
from .._meshes import Field, Mesh, Scene
from .._meshes.particles import is_table
from ..errors import Invalid
from ..step import Step
from ..variable import Variable

Key = tuple[int | slice, ...]


class Choice(NamedTuple):
    """What the user has asked for."""

    variable: str | None
    #: An index or a slice for each axis; None for a plane through the middle.
    key: Key | None
    limits: tuple[float, float] | None
    colours: str
    #: The direction to look along, from 0 for x to 2 for z.
    along: int | None = None
    #: The histogram of a variable of more bytes than this is only that of its slice.
    most_counted: int = 2**32


class Subject(NamedTuple):
    """A variable, and where it lies.

    Attributes:
        name: What the picture is called, which also finds it again in later steps.
        levels: The variable, and then those that refine it.
        field: None for a mesh that is shown bare. The variable is then one of its coordinates.
    """

    name: str
    levels: list[Variable]
    mesh: Mesh | None = None
    field: Field | None = None

    @property
    def variable(self) -> Variable:
        return self.levels[0]


def _of_field(mesh: Mesh, field: Field) -> Iterator[Subject]:
    """One for each variable. A field has several if its components or its levels are apart."""
    levels: list[list[Any]] = [field.variables]
    if mesh.kind == "amr":
        by_level = itertools.groupby(mesh.layouts(field), lambda layout: layout.level)
        levels = [[layout.source.variable for layout in own] for _, own in by_level]
    for component in zip(*levels, strict=False):
        stored = [variable for variable in component if variable is not None]
        for level, variable in enumerate(stored):
            name = variable.name
            if not level and name != field.name:  # openPMD's names have the iteration's number.
                name = f"{mesh.name}/{field.name}" if mesh.kind == "points" else field.name
                if not variable.name.endswith(f"/{name}") and variable.name[-2:-1] == "/":
                    name += variable.name[-2:]
            yield Subject(name, stored[level:], mesh, field)


def _subjects(scene: Scene) -> Iterator[Subject]:
    for mesh in scene.meshes:
        for field in mesh.fields:
            yield from _of_field(mesh, field)
    for mesh in scene.meshes:
        if mesh.kind in ("points", "structured", "unstructured") and mesh.geometry:
            yield Subject(mesh.name, mesh.geometry[:1], mesh)
    for variable in scene.others:
        yield Subject(variable.name, [variable])


def _merit(subject: Subject) -> tuple[int, ...]:
    """Fields on cells and grids come before particles, and those before lists of rows."""
    variable, mesh = subject.variable, subject.mesh
    kind = mesh.kind if mesh else None
    rank = 2 if kind == "points" else 3
    is_numbering = variable.ndim == 2 and variable.dtype.kind in "iu" and is_table(variable)
    if kind in (None, "uniform") and (variable.joined or is_numbering):
        rank = 0
    elif mesh and not subject.field:
        rank = 1
    size = sum(level.nbytes // level.dtype.itemsize for level in subject.levels)
    return variable.ndim > 0, rank > 0, not variable.static, rank, size


def default_subject(scene: Scene) -> Subject | None:
    """The largest, and a static one only if there is no other."""
    drawable = (each for each in _subjects(scene) if not is_opaque(each.variable.dtype))
    best = max(drawable, key=_merit, default=None)
    if scene.problems and not (best and best.variable.ndim):
        raise scene.problems[0]
    return best


def named_subject(step: Step, name: str) -> Subject | None:
    """`name` is that of a variable, a field, or a mesh that has points of its own."""
    scene = Scene(step)
    subjects = list(_subjects(scene))
    found = [each for each in subjects if name == each.name]
    found += [each for each in subjects if each.field and name == each.variable.name]
    if pair := scene.find(name):
        found += [each for each in subjects if each.field is pair[1]]
    found += [
        each
        for each in subjects
        if each.mesh and each.mesh.kind == "points" and not each.field
        if name in (variable.name for variable in each.mesh.geometry)
    ]
    if not found and scene.problems and (problems := Scene(step, [name]).problems):
        raise problems[0]
    if not found and name in step:
        found = [Subject(name, [step[name]])]
    if found and is_opaque((variable := found[0].variable).dtype):
        kind = "text" if variable.is_text else f"of type {variable.dtype}"
        raise Invalid(f"{variable.name!r} is {kind}, which cannot be drawn")
    return found[0] if found else None
