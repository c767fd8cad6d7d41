"""A plane or a line of an array, and of the finer AMR levels over it."""

import math
from typing import Any

import numpy as np

from .._meshes import read_shown
from . import keys
from .rulers import Measured, Ruler
from .sketch import Image, Line, Sketch, drawable
from .subject import Choice, Key

_MOST_PIXELS = 1024
_MOST_OUTLINES = 100  # of a level, since more would hide its values


def _shown_axes(level: Measured, key: Key) -> list[int]:
    """The axis that runs across, and then the one that runs up. x comes before y and z."""
    axes = [axis for axis, part in enumerate(key) if isinstance(part, slice)][::-1]
    roles = [level.rulers[axis].role for axis in axes]
    return axes[::-1] if len(axes) == 2 and 3 > roles[0] > roles[1] else axes


def _thinned(ruler: Ruler, part: slice, most: int) -> range:
    span = range(ruler.size)[part]
    span = span if span.step > 0 else span[::-1]
    return span[:: math.ceil(len(span) / most) or 1]


def _layer(level: Measured, key: Key) -> Image | Line:
    variable, rulers = level
    axes = _shown_axes(level, key)
    most = _MOST_PIXELS * (16 if len(axes) == 1 else 1)
    spans = {n: _thinned(rulers[n], p, most) for n, p in enumerate(key) if isinstance(p, slice)}
    if 0 in variable.shape or not all(spans.values()):
        return Line(np.zeros(0), np.zeros(0))
    parts = {axis: slice(span.start, span.stop, span.step) for axis, span in spans.items()}
    values = read_shown(variable, tuple(parts.get(axis, part) for axis, part in enumerate(key)))
    values = drawable(np.abs(values) if variable.dtype.kind == "c" else values)
    if len(axes) < 2:
        return Line(
            rulers[axes[0]].centres(spans[axes[0]]) if axes else np.zeros(1), values.ravel()
        )
    values = values if axes[0] > axes[1] else values.T
    across, up = (rulers[axis].edges(spans[axis]) for axis in axes)
    columns, rows = (slice(None, None, 1 if e[0] < e[-1] else -1) for e in (across, up))
    return Image(values[rows, columns], across[columns], up[rows])


def _outlines(level: Measured, key: Key, boxes: Any) -> list[tuple[float, ...]]:
    sides = []
    for axis in _shown_axes(level, key):
        ruler = level.rulers[axis]
        sides += [
            ruler.points(boxes[:, 0, axis]),
            ruler.points(boxes[:, 1, axis] - 1 + ruler.in_cells),
        ]
    return (
        list(zip(*sides, strict=True)) if len(sides) == 4 and len(boxes) <= _MOST_OUTLINES else []
    )


def of_array(levels: list[Measured], choice: Choice, shift: int) -> Sketch:
    base = levels[0]
    key, shift = keys.chosen(levels, choice, shift)
    axes = _shown_axes(base, key)
    labels = [base.rulers[axis].label for axis in axes] + ["", ""]
    sketch = Sketch(keys.text_of(key), (labels[0], labels[1]), [_layer(base, key)], shift)
    sketch.is_modulus = base.variable.dtype.kind == "c"
    sketch.is_reversed = tuple((getattr(key[axis], "step", 1) or 1) < 0 for axis in axes)
    for level in levels[1:]:
        own = keys.on_level(key, base.rulers, level.rulers)
        if len(boxes := keys.meeting(keys.written(level.variable), own)):
            layer = _layer(level, keys.cropped(own, boxes, level.variable.shape))
            sketch.layers += [layer] if layer.values.size else []
            sketch.outlines += _outlines(level, own, boxes)
    if len(levels) > 1:
        sketch.note += f", {len(sketch.layers)} of {len(levels)} levels"
    return sketch
