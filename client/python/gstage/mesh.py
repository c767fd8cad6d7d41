"""Puts meshes, with the attributes that viewers place them by. docs/meshes.md has examples.

Each function takes the open step, or its writer. `vertex` and `element` are the arrays on the
mesh's points and in its cells, by name. All ranks make the same calls, each with its own part,
which may be empty.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._failures import guarded
from ._meshes.cells import SHAPES
from .errors import Invalid
from .writer import Writer, WriterStep

__all__ = [
    "amr",
    "fields",
    "multifab",
    "particles",
    "rectilinear",
    "structured",
    "uniform",
    "unstructured",
]

Target = Writer | WriterStep
Arrays = Mapping[str, Any] | None
Indices = Sequence[int] | None


def _array(values: Any) -> Any:
    """Leaves the arrays of other libraries, which may be on a GPU, as they are."""
    return values if hasattr(values, "shape") else np.asarray(values)


def _each(vertex: Arrays, element: Arrays) -> Iterator[tuple[str, Any, str]]:
    for association, arrays in (("vertex", vertex), ("element", element)):
        for name, values in (arrays or {}).items():
            yield name, _array(values), association


def _describe(step: Target, variable: str | None, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        step.put_attribute(name, value, variable=variable)


def _put_block(
    step: Target, name: str, array: Any, shape: Indices, start: Indices, **options: Any
) -> None:
    """`shape` and `start` leave out the axis of components, if the array has one."""
    if shape is None and start is not None:
        raise Invalid(f"{name!r} has a start, so it needs the shape of the whole grid too")
    if shape is None:
        step.put(name, array, **options)
    elif all(array.shape):
        rest = tuple(array.shape[len(shape) :])
        corner = (*(start if start is not None else [0] * len(shape)), *[0] * len(rest))
        step.put(name, array, shape=(*shape, *rest), start=corner, **options)


def _put_on_grid(
    step: Target, name: str, array: Any, association: str, points: Indices, start: Indices
) -> None:
    """Neighbours may both have the points between them."""
    step.put_attribute("association", association, variable=name)
    if points is not None and association == "vertex":
        step.put_attribute("gstage_overlap", "last", variable=name)
    shape = None if points is None else [count - (association == "element") for count in points]
    _put_block(step, name, array, shape, start)


def _dims(name: str, array: Any, axes: Sequence[str]) -> list[str]:
    if not 0 <= array.ndim - len(axes) <= 1:
        raise Invalid(f"{name!r} has shape {tuple(array.shape)}, but the grid has {len(axes)} axes")
    return [*axes, "component"][: array.ndim]


def _axes(spacing: Sequence[float]) -> list[str]:
    if np.ndim(spacing) != 1 or len(spacing) not in (2, 3):
        raise Invalid(f"the spacing is {spacing}, but needs a number for each of 2 or 3 axes")
    return ["z", "y", "x"][-len(spacing) :]


@guarded
def uniform(
    step: Target,
    spacing: Sequence[float],
    origin: Sequence[float] | float = 0.0,
    *,
    vertex: Arrays = None,
    element: Arrays = None,
    shape: Indices = None,
    start: Indices = None,
) -> None:
    """Puts arrays on a uniform grid. An array may have one more axis, the last, for components.

    Args:
        spacing: The size of a cell along each axis, in the arrays' order: z, y, x.
        origin: The place of the grid's first point.
        shape: With several ranks, the number of points of the whole grid along each axis.
        start: The index of this rank's first point and cell.
    """
    for name, array, association in _each(vertex, element):
        dims = _dims(name, array, _axes(spacing))
        _describe(step, name, {"dims": dims, "spacing": spacing, "origin": origin})
        _put_on_grid(step, name, array, association, shape, start)


@guarded
def rectilinear(
    step: Target,
    coordinates: Mapping[str, Any],
    *,
    vertex: Arrays = None,
    element: Arrays = None,
    start: Indices = None,
) -> None:
    """Puts arrays on a grid that has a list of coordinates for each axis.

    Args:
        coordinates: Those of the whole grid's points, by name, in the order of the arrays' axes.
        start: With several ranks, the index of this rank's first point and cell.
    """
    for name, values in coordinates.items():
        step.put_attribute("dims", [name], variable=name)
        step.put_attribute("gstage_overlap", "first", variable=name)  # Every rank puts them.
        step.put(name, values)
    shape = None if start is None else [len(values) for values in coordinates.values()]
    for name, array, association in _each(vertex, element):
        step.put_attribute("dims", _dims(name, array, list(coordinates)), variable=name)
        _put_on_grid(step, name, array, association, shape, start)


def _declare(step: Target, name: str, kind: str, elements: Mapping[str, Any]) -> None:
    step.put_attribute(f"topologies/{name}/type", kind)
    step.put_attribute(f"coordsets/{name}/values", f"{name}/points")
    _describe(step, None, {f"topologies/{name}/elements/{k}": v for k, v in elements.items()})


def _put_own(step: Target, name: str, array: Any, static: bool = False) -> None:
    """An empty array is left out, since its type and its other axes are often not the others'."""
    if all(array.shape) or static:
        step.put(name, array, static=static, local=True)


@guarded
def fields(
    step: Target,
    mesh: str,
    *,
    vertex: Arrays = None,
    element: Arrays = None,
    shape: Indices = None,
    start: Indices = None,
) -> None:
    """Puts more arrays on a structured or unstructured mesh, or on particles.

    After a mesh has been put with `static=True`, later steps need only this.

    Args:
        mesh: The mesh's name.
        shape: As for `structured`.
        start: As for `structured`.
    """
    for name, array, association in _each(vertex, element):
        step.put_attribute("topology", mesh, variable=name)
        if shape is None and start is None:
            step.put_attribute("association", association, variable=name)
            _put_own(step, name, array)
        else:
            _put_on_grid(step, name, array, association, shape, start)


@guarded
def structured(
    step: Target,
    name: str,
    points: Any,
    *,
    vertex: Arrays = None,
    element: Arrays = None,
    shape: Indices = None,
    start: Indices = None,
    static: bool = False,
) -> None:
    """Puts a curvilinear grid. Without `shape`, each call adds a block of its own to the mesh.

    Args:
        name: The mesh's name.
        points: An array of the grid's shape, with one more axis for x, y and perhaps z.
        shape: The number of points along each axis of one grid that the ranks share.
        start: The index in that grid of this rank's first point and cell.
        static: Keep the points for later steps.
    """
    _declare(step, name, "structured", {})
    if shape is None and start is None:
        _put_own(step, f"{name}/points", _array(points), static)
    else:
        step.put_attribute("gstage_overlap", "last", variable=f"{name}/points")
        _put_block(step, f"{name}/points", _array(points), shape, start, static=static)
    fields(step, name, vertex=vertex, element=element, shape=shape, start=start)


def _cell_table(shape: str, cells: Any) -> Any:
    if shape not in SHAPES:
        raise Invalid(f"the shape {shape!r} is none of {', '.join(SHAPES)}")
    table, size, varies = _array(cells), SHAPES[shape].size, SHAPES[shape].varies
    if not all(table.shape):
        return table if table.ndim == 2 else np.zeros((0, size), np.int64)
    if table.ndim != 2 or table.shape[1] < size or (table.shape[1] > size and not varies):
        raise Invalid(
            f"the cells have shape {tuple(table.shape)}, but need a row for each {shape} with its "
            f"{size}{' or more' * varies} vertices"
        )
    return table


def _mixed(groups: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    tables = [(shape, np.asarray(_cell_table(shape, cells))) for shape, cells in groups]
    counts = [len(table) for _, table in tables]
    entries = [table.ravel() for _, table in tables if table.size] or [np.zeros(0, np.int64)]
    return {
        "connectivity": np.concatenate(entries, dtype=np.int64),
        "shapes": np.repeat(np.array([SHAPES[s].vtk_type for s, _ in tables], np.uint8), counts),
        "sizes": np.repeat(np.array([table.shape[1] for _, table in tables], np.int32), counts),
    }


@guarded
def unstructured(
    step: Target,
    name: str,
    points: Any,
    cells: Any,
    shape: str = "mixed",
    *,
    vertex: Arrays = None,
    element: Arrays = None,
    ghosts: Any = None,
    numbering: str = "local",
    static: bool = False,
) -> None:
    """Puts this rank's part of an unstructured mesh.

    Args:
        name: The mesh's name.
        points: An array with a row of x, y and perhaps z for each vertex.
        cells: An array with a row of vertex numbers, from 0 and in VTK's order, for each cell.
            For mixed cells, such arrays on the host by the names of their shapes, or a list of
            such pairs.
        shape: That of all cells, such as "tri", "quad", "tet" or "hex".
        ghosts: For each cell, whether it is a copy of one that another rank owns.
        numbering: "local" if `cells` counts the rows of this call's `points`, or "global" if it
            counts through the points of all ranks, in the order of the ranks.
        static: Keep the points, cells and ghosts for later steps.
    """
    if numbering not in ("local", "global"):
        raise Invalid(f"the numbering is {numbering!r}, not 'local' or 'global'")
    if shape != "mixed":
        arrays = {"connectivity": _cell_table(shape, cells)}
    elif isinstance(cells, Mapping):
        arrays = _mixed(cells.items())
    elif hasattr(cells, "shape") or not all(isinstance(group[0], str) for group in cells):
        raise Invalid("say which shape the cells have, such as 'tri' or 'tet'")
    else:
        arrays = _mixed(cells)
    points = _array(points)
    if all(points.shape) and (points.ndim != 2 or points.shape[1] > 3):
        raise Invalid(f"the points have shape {tuple(points.shape)}, not (N, 2) or (N, 3)")
    if ghosts is not None:
        arrays["ghosts"] = _array(ghosts) != 0
    names = {"sizes": ""} | {key: f"{name}/{key}" for key in arrays}
    _declare(step, name, "unstructured", names | {"shape": shape, "numbering": numbering})
    for key, array in ({"points": points} | arrays).items():
        _put_own(step, f"{name}/{key}", array, static)
    fields(step, name, vertex=vertex, element=element)


@guarded
def particles(step: Target, name: str, points: Any, vertex: Arrays = None) -> None:
    """Puts this rank's particles of one kind. Their arrays become the variables `name/…`.

    Args:
        name: The name of the kind.
        points: An array with a row of x, y and perhaps z for each particle.
        vertex: Arrays with a row for each particle, by name.
    """
    _declare(step, name, "points", {})
    _put_own(step, f"{name}/points", _array(points))
    fields(step, name, vertex={f"{name}/{key}": array for key, array in (vertex or {}).items()})


@guarded
def amr(
    step: Target,
    name: str,
    level: int,
    boxes: Iterable[tuple[Sequence[int], Any]],
    *,
    cells: Sequence[int],
    spacing: Sequence[float],
    origin: Sequence[float] | float = 0.0,
    association: str | Sequence[str] = "element",
) -> None:
    """Puts this rank's boxes of one level of a field. Lists are in the arrays' order: z, y, x.

    Args:
        name: The field's name. The variables of the finer levels are `name_lvl1` and so on.
        level: Counts from 0, the coarsest.
        boxes: For each box, the index of its first cell in the level, and its array.
        cells: The number of cells along each axis that the level would have if it were full.
        spacing: The size of the level's cells.
        origin: The corner of the domain.
        association: "element" or "vertex", or for a staggered field one of them for each axis.
    """
    axes = _axes(spacing)
    words = [association] * len(axes) if isinstance(association, str) else list(association)
    if (
        len(words) != len(axes)
        or len(cells) != len(axes)
        or not set(words) <= {"vertex", "element"}
    ):
        raise Invalid(
            f"for each of {len(axes)} axes, {name!r} needs a number of cells and 'vertex' or "
            f"'element'; it has {cells} and {association!r}"
        )
    variable = f"{name}_lvl{level}" if level else name
    shape = [count + (word == "vertex") for count, word in zip(cells, words, strict=True)]
    attributes = {"level": level, "spacing": spacing, "origin": origin, "association": words}
    _describe(
        step, variable, attributes | ({"gstage_overlap": "last"} if "vertex" in words else {})
    )
    for number, (start, values) in enumerate(boxes):
        array = _array(values)
        if not number:
            step.put_attribute("dims", _dims(name, array, axes), variable=variable)
        _put_block(step, variable, array, shape, start)


@guarded
def multifab(step: Target, name: str, level: int, field: Any, geometry: Any) -> None:
    """Puts this rank's boxes of a pyAMReX MultiFab, without their ghost cells, as `amr` does.

    Args:
        name: The field's name.
        level: Counts from 0, the coarsest.
        field: The MultiFab, which may be cell-centred, nodal or staggered.
        geometry: The level's `Geometry`.
    """
    domain, centring = geometry.domain, field.box_array().ix_type()
    corner, ghosts = list(domain.small_end), list(field.n_grow_vect)
    space = range(len(corner))[::-1]  # AMReX lists x first.
    # Its arrays have the axes component, z, y and x, however many directions there are.
    interior = (*[0] * (3 - len(space)), *(slice(ghosts[d], -ghosts[d] or None) for d in space))

    def boxes() -> Iterator[tuple[list[int], Any]]:
        for box in field:
            first = list(box.validbox().small_end)
            values = field.array(box).to_xp(order="C").transpose(1, 2, 3, 0)[interior]
            yield (
                [first[d] - corner[d] for d in space],
                values[..., 0] if field.n_comp == 1 else values,
            )

    amr(
        step,
        name,
        level,
        list(boxes()),  # AMReX allows no new loop over boxes after one that an error has ended.
        cells=[domain.size[d] for d in space],
        spacing=[geometry.data().CellSize()[d] for d in space],
        origin=[geometry.ProbLo()[d] for d in space],
        association=["vertex" if centring.node_centered(d) else "element" for d in space],
    )
