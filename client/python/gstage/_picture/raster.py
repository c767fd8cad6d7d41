"""Turning triangles into pixels. matplotlib would take seconds for a hundred thousand of them."""

import math
from typing import Any

import numpy as np

from .sketch import Image

_SIDE = 768
#: Triangles that lie on top of each other get a coarser image, which bounds time and memory.
_MOST_SAMPLES = 2**22
#: What a triangle's corner has, along the last axis.
ACROSS, UP, DEPTH, VALUE = range(4)


def runs(first: Any, counts: Any) -> tuple[Any, Any]:
    """Lists `counts[i]` integers from each `first[i]` on. Returns the `i` of each, and them."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + (first - np.cumsum(counts) + counts)[owners]


def _crossings(low: Any, high: Any, side: int) -> tuple[Any, Any]:
    """The rows or columns of pixels whose centres lie from each `low` to its `high`."""
    first = np.ceil(low).clip(0).astype(np.int64)
    return runs(first, (np.floor(high).clip(None, side - 1).astype(np.int64) + 1 - first).clip(0))


def between(first: Any, second: Any, what: int, place: Any) -> Any:
    """Interpolates between two arrays of corners, to where their `what` is `place`."""
    gap = second[:, what] - first[:, what]
    share = np.divide(place - first[:, what], gap, out=np.zeros(len(gap)), where=gap != 0)
    return first + share[:, None] * (second - first)


def doubled_areas(triangles: Any, across: int, up: int) -> Any:
    first, second = triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
    return np.abs(first[:, across] * second[:, up] - first[:, up] * second[:, across])


def image_of(triangles: Any) -> Image | None:
    """Takes the axes triangle, corner and `ACROSS` to `VALUE`. The greatest depth is in front."""
    triangles = triangles[np.isfinite(triangles[:, :, :VALUE]).all((1, 2))]
    if not len(triangles):
        return None
    low, high = (
        np.array([end(triangles[:, :, n]) for n in (ACROSS, UP)]) for end in (np.min, np.max)
    )
    if not (low < high).all():
        return None
    triangles[:, :, :DEPTH] = (triangles[:, :, :DEPTH] - low) / (high - low)
    layers = doubled_areas(triangles, ACROSS, UP).sum() / 2
    heights = np.ptp(triangles[:, :, UP], axis=1).sum()
    side = int(min(math.sqrt(_MOST_SAMPLES / max(layers, 1)), _MOST_SAMPLES / heights, _SIDE)) or 1
    triangles[:, :, :DEPTH] = triangles[:, :, :DEPTH] * side - 0.5  # Centres are now integers.

    order = np.argsort(triangles[:, :, UP], axis=1)
    bottom, middle, top = np.take_along_axis(triangles, order[:, :, None], 1).transpose(1, 0, 2)
    owners, rows = _crossings(bottom[:, UP], top[:, UP], side)
    bottom, middle, top = bottom[owners], middle[owners], top[owners]
    is_low = ((rows < middle[:, UP]) | (middle[:, UP] == top[:, UP]))[:, None]
    one = between(bottom, top, UP, rows)
    other = between(np.where(is_low, bottom, middle), np.where(is_low, middle, top), UP, rows)
    ends = one[:, ACROSS], other[:, ACROSS]
    owners, columns = _crossings(np.minimum(*ends), np.maximum(*ends), side)
    samples = between(one[owners], other[owners], ACROSS, columns)

    pixels = rows[owners] * side + columns
    front = np.full(side * side, -np.inf)
    np.maximum.at(front, pixels, samples[:, DEPTH])
    is_seen = samples[:, DEPTH] == front[pixels]
    values = np.full(side * side, np.nan)
    values[pixels[is_seen]] = samples[is_seen, VALUE]
    return Image(values.reshape(side, side), *np.linspace(low, high, side + 1).T)
