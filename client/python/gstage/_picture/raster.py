"""Turning triangles into pixels. matplotlib would take seconds for a hundred thousand of them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .sketch import Image

_SIDE = 768
_BATCH = 2**14  # triangles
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


def _samples(triangles: Any, side: int) -> tuple[Any, Any]:
    """The pixels that the triangles cover, row by row, and what they have there."""
    order = np.argsort(triangles[:, :, UP], axis=1)
    bottom, middle, top = triangles[np.arange(len(order)), order.T]
    owners, rows = _crossings(bottom[:, UP], top[:, UP], side)
    bottom, middle, top = bottom[owners], middle[owners], top[owners]
    is_low = ((rows < middle[:, UP]) | (middle[:, UP] == top[:, UP]))[:, None]
    one = between(bottom, top, UP, rows)
    other = between(np.where(is_low, bottom, middle), np.where(is_low, middle, top), UP, rows)
    ends = one[:, ACROSS], other[:, ACROSS]
    owners, columns = _crossings(np.minimum(*ends), np.maximum(*ends), side)
    return rows[owners] * side + columns, between(one[owners], other[owners], ACROSS, columns)


def _batches(parts: list[Any]) -> Iterator[Any]:
    """Leaves out the triangles that have no place."""
    for part in parts:
        for first in range(0, len(part), _BATCH):
            batch = part[first : first + _BATCH]
            if not (is_known := np.isfinite(batch[:, :, :VALUE])).all():
                batch = batch[is_known.all((1, 2))]
            if len(batch):
                yield batch


def image_of(parts: list[Any]) -> Image | None:
    """Paints triangles, so that the greatest depth is in front. None if they have no extent.

    Each part has the axes triangle, corner and `ACROSS` to `VALUE`, and is overwritten.
    """
    batches = list(_batches(parts))
    ends = [[(b[:, :, n].min(), b[:, :, n].max()) for n in (ACROSS, UP)] for b in batches]
    low, high = (end(ends or np.zeros((1, 2, 2)), axis=(0, 2)) for end in (np.min, np.max))
    if not (low < high).all():
        return None
    width, height = high - low
    layers = sum(doubled_areas(batch, ACROSS, UP).sum() for batch in batches) / 2 / width / height
    heights = sum(abs(b[:, :, UP] - b[:, [1, 2, 0], UP]).sum() for b in batches) / 2 / height
    most = math.sqrt(_MOST_SAMPLES / max(layers, 1)), _MOST_SAMPLES / max(heights, 1), _SIDE
    side = max(int(min(most)), 1)
    front, values = np.full(side * side, -np.inf), np.full(side * side, np.nan)
    for batch in batches:
        for n in (ACROSS, UP):  # The pixels' centres become the integers.
            batch[:, :, n] = (batch[:, :, n] - low[n]) / (high[n] - low[n]) * side - 0.5
        pixels, samples = _samples(batch, side)
        np.maximum.at(front, pixels, samples[:, DEPTH])
        is_seen = samples[:, DEPTH] == front[pixels]
        values[pixels[is_seen]] = samples[is_seen, VALUE]
    return Image(values.reshape(side, side), *np.linspace(low, high, side + 1).T)
