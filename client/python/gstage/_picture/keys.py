"""Which plane or line of an array is shown, as an index like NumPy's."""

from typing import Any

import numpy as np

from .._meshes.layout import COMPONENTS
from ..errors import Invalid, OutOfBounds
from ..variable import Variable
from .rulers import Measured, Ruler
from .subject import Choice, Key


def text_of(key: Key) -> str:
    def part_text(part: int | slice) -> str:
        if isinstance(part, int):
            return str(part)
        ends = ("" if end is None else str(end) for end in (part.start, part.stop, part.step))
        return ":".join(ends).removesuffix(":")

    return f"[{', '.join(map(part_text, key))}]" if key else ""


def written(variable: Variable) -> Any:
    """The boxes that have data, with the axes box, its first or its end, and the array's axis."""
    spans = [(block.start, block.shape) for block in variable._interiors]
    boxes = np.array(spans, np.int64).reshape(-1, 2, variable.ndim).cumsum(axis=1)
    return boxes[(boxes[:, 0] < boxes[:, 1]).all(1)]


def meeting(boxes: Any, key: Key) -> Any:
    """Those boxes that have all the fixed indices of a key."""
    for axis, part in enumerate(key):
        if isinstance(part, int):
            boxes = boxes[(boxes[:, 0, axis] <= part) & (part < boxes[:, 1, axis])]
    return boxes


def on_level(key: Key, rulers: list[Ruler], finer: list[Ruler]) -> Key:
    """The part of another level that lies in the same place."""
    parts: dict[int, int | slice] = {}
    for part, ruler in zip(key, rulers, strict=True):
        other = next((each for each in finer if each.role == ruler.role), ruler)
        span = range(ruler.size)[part if isinstance(part, slice) else slice(part, part + 1)]
        if isinstance(part, int):
            parts[ruler.role] = other.index_at(ruler.centres(span)[0])
        elif span:
            low, high = min(span[0], span[-1]), max(span[0], span[-1]) + ruler.in_cells
            first, last = (other.index_at(place) for place in ruler.points([low, high]))
            parts[ruler.role] = slice(max(first, 0), max(last + (not other.in_cells), 0))
        else:
            parts[ruler.role] = slice(0)
    return tuple(parts.get(ruler.role, 0) for ruler in finer)


def middle_plane(rulers: list[Ruler], along: int | None) -> Key:
    def merit(n: int) -> tuple[int, ...]:
        role = rulers[n].role
        # By default the plane is that of x and y, whichever axes of the array those are.
        return role != COMPONENTS, rulers[n].size > 1, role != along, -min(role, COMPONENTS), n

    shown = sorted(range(len(rulers)), key=merit)[-2:]
    return tuple(slice(None) if n in shown else each.size // 2 for n, each in enumerate(rulers))


def _through_data(key: Key, levels: list[Measured]) -> Key:
    """Moves a plane that misses the finest level's data. Without levels, it is cropped to those."""
    base, finest = levels[0], levels[-1]
    if not finest.variable._has_holes or not len(boxes := written(finest.variable)):
        return key
    own = key if base is finest else on_level(key, base.rulers, finest.rulers)
    if not len(meeting(boxes, own)):
        largest = boxes[np.prod(boxes[:, 1] - boxes[:, 0], axis=1, dtype=float).argmax()]
        middle = (largest.sum(0) // 2).tolist()
        own = tuple(m if isinstance(p, int) else p for m, p in zip(middle, own, strict=True))
        if base is not finest:
            moved = zip(on_level(own, finest.rulers, base.rulers), key, base.rulers, strict=True)
            return tuple(
                min(max(new, 0), ruler.size - 1) if isinstance(new, int) else old
                for new, old, ruler in moved
            )
    return cropped(own, meeting(boxes, own), base.variable.shape) if base is finest else key


def cropped(key: Key, boxes: Any, shape: tuple[int, ...]) -> Key:
    """Narrows the slices of a key, which have no steps, to the bounds of some boxes."""
    parts = list(key)
    for axis, part in enumerate(key):
        if isinstance(part, slice):
            first, end, _ = part.indices(shape[axis])
            first, end = (
                max(first, int(boxes[:, 0, axis].min())),
                min(end, int(boxes[:, 1, axis].max())),
            )
            parts[axis] = slice(first or None, None if end == shape[axis] else end)
    return tuple(parts)


def chosen(levels: list[Measured], choice: Choice, shift: int) -> tuple[Key, int]:
    """The key of the first level, moved by `shift`; and how far it could be moved."""
    variable, rulers = levels[0]
    key = list(choice.key or _through_data(middle_plane(rulers, choice.along), levels))
    if len(key) > len(rulers):
        raise Invalid(
            f"--slice has {len(key)} indices, but {variable.name!r} has shape {variable.shape}"
        )
    key += [slice(None)] * (len(rulers) - len(key))
    if sum(isinstance(part, slice) for part in key) > 2:
        raise Invalid(f"{variable.name}{text_of(tuple(key))} has more than two dimensions")
    moved = None
    for axis, (part, size) in enumerate(zip(key, variable.shape, strict=True)):
        if isinstance(part, int) and variable.size:
            if not -size <= part < size:
                raise OutOfBounds(
                    f"index {part} is out of bounds for {variable.name!r} of shape {variable.shape}"
                )
            key[axis] = index = part % size
            if moved is None and size > 1:
                moved = min(max(index + shift, 0), size - 1) - index
                key[axis] = index + moved
    return tuple(key), moved or 0
