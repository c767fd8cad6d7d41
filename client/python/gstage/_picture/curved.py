"""A plane of a curvilinear grid, seen along the direction in which it looks largest."""

import math
from typing import Any

import numpy as np

from .._meshes import Dataset, Field, Mesh, Partition
from . import keys
from .raster import doubled_areas, image_of
from .rulers import Measured, Ruler
from .sketch import Sketch, column, directions_along
from .subject import Choice, Key

_MOST_CELLS = 384  # along each side
#: The corners of a cell's two triangles, as steps along the plane's two axes.
_TRIANGLES = (((0, 0), (0, 1), (1, 1)), ((0, 0), (1, 1), (1, 0)))


def _window(key: Key, rulers: list[Ruler], most: int) -> list[slice]:
    """Turns a key of the field's array into the grid's points along each direction."""
    window = [slice(None)] * 3
    for part, ruler in zip(key, rulers, strict=True):
        if ruler.role < 3 and isinstance(part, int):
            window[ruler.role] = slice(part, part + 1)
        elif ruler.role < 3 and isinstance(part, slice):
            span = range(ruler.size)[part]
            span = span if span.step > 0 else span[::-1]
            stride = span.step * (math.ceil(len(span) / most) or 1)
            window[ruler.role] = slice(span.start, span.stop + ruler.in_cells, stride)
    return window


def _own_plane(partition: Partition, along: int | None, shift: int, most: int) -> list[slice]:
    """The middle plane of one of a mesh's blocks."""
    rulers = [Ruler(partition.dims[direction], direction, "") for direction in range(3)]
    key = tuple(
        min(max(part + shift, 0), ruler.size - 1) if isinstance(part, int) else part
        for part, ruler in zip(keys.middle_plane(rulers, along), rulers, strict=True)
    )
    return _window(key, rulers, most)


def _triangles(dataset: Dataset, values: Any, is_of_cells: bool) -> Any:
    """The result has the axes triangle, corner, and x, y, z and value."""
    sides = [count for count in dataset.partition.dims[::-1] if count > 1]
    if len(sides) != 2:
        return np.zeros((0, 3, 4))
    rows, columns = sides[0] - 1, sides[1] - 1
    points = dataset.points.reshape(*sides, 3)
    found = np.empty((rows, columns, 2, 3, 4))
    for number, corners in enumerate(_TRIANGLES):
        for place, (row, across) in enumerate(corners):
            part = np.s_[row : row + rows, across : across + columns]
            found[:, :, number, place, :3] = points[part]
            own = values.reshape(rows, columns) if is_of_cells else values.reshape(sides)[part]
            found[:, :, number, place, 3] = own
    own_cells = slice(None) if dataset.cell_ghosts is None else dataset.cell_ghosts == 0
    return found.reshape(-1, 2, 3, 4)[own_cells].reshape(-1, 3, 4)


def of_grid(mesh: Mesh, field: Field, choice: Choice, shift: int) -> Sketch | None:
    """None if the grid, or the key, leaves no plane in space."""
    (variable,) = field.variables
    if all(sorted(partition.dims)[1] == 1 for partition in mesh.partitions):
        return None
    note, component = "", None
    if variable.local:
        most = math.ceil(_MOST_CELLS / math.sqrt(len(mesh.partitions)))
        reach = max(max(partition.dims) // 2 for partition in mesh.partitions)
        shift = min(max(shift, -reach), reach)
        cuts = [p.cut(_own_plane(p, choice.along, shift, most)) for p in mesh.partitions]
    else:
        assert mesh.dims is not None
        rulers = [
            Ruler(size, 3, "") if role is None else Ruler(size, role, "", size < mesh.dims[role])
            for size, role in zip(variable.shape, field.directions, strict=True)
        ]
        key, shift = keys.chosen([Measured(variable, rulers)], choice, shift)
        if sum(isinstance(p, slice) and r.role < 3 for p, r in zip(key, rulers, strict=True)) < 2:
            return None
        note, window = keys.text_of(key), _window(key, rulers, _MOST_CELLS)
        component = next((p for p, r in zip(key, rulers, strict=True) if r.role == 3), None)
        cuts = [partition.cut(window) for partition in mesh.partitions]
    found, is_modulus = [np.zeros((0, 3, 4))], False
    for dataset in mesh.fetch([cut for cut in cuts if cut], [field]):
        values = dataset.data_of(field)[field.name]
        if component is not None:  # A complex number has two columns.
            values = values.reshape(len(values), -1, 1 + (variable.dtype.kind == "c"))[:, component]
        values, is_modulus = column(values)
        found.append(_triangles(dataset, values, field.association == "element"))
    triangles = np.concatenate(found)
    areas = [doubled_areas(triangles, *directions_along(along)[:2]).sum() for along in range(3)]
    directions = directions_along(
        max((2 if choice.along is None else choice.along, 2, 1, 0), key=areas.__getitem__)
    )
    image = image_of([triangles[:, :, [*directions, 3]]])
    labels = "xyz"[directions[0]], "xyz"[directions[1]]
    return Sketch(note, labels, [image] if image else [], shift, is_modulus)
