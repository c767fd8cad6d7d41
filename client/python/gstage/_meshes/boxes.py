"""Lists of boxes of indices.

A list is an array of the shape (N, 2, 3): each box's first index, and the one after its last.
"""

import itertools
from typing import Any

import numpy as np

_MOST_COMPARED = 2**15  # With more pairs than this, it pays to divide space first.


def _cut(a: Any, b: Any) -> tuple[int, int] | None:
    """A direction, and a place along it that leaves fewer pairs to compare on its two sides."""
    fewest, best = len(a) * len(b), None
    for direction in range(3):
        place = int(np.median(np.concatenate([a, b])[:, :, direction].sum(axis=1)) // 2)
        for at in (place, place + 1):
            below = (a[:, 0, direction] < at).sum() * (b[:, 0, direction] < at).sum()
            above = (a[:, 1, direction] > at).sum() * (b[:, 1, direction] > at).sum()
            if below + above < fewest:
                fewest, best = below + above, (direction, at)
    return best


def meeting(a: Any, b: Any) -> Any:
    """The pairs of a box of `a` and one of `b` that overlap, as sorted rows of their numbers."""
    found = [np.zeros(0, np.int64)]
    waiting = [(np.arange(len(a)), np.arange(len(b)))]
    while waiting:
        i, j = waiting.pop()
        left, right = a[i], b[j]
        if len(i) * len(j) > _MOST_COMPARED and (cut := _cut(left, right)):
            direction, at = cut
            waiting.append((i[left[:, 0, direction] < at], j[right[:, 0, direction] < at]))
            waiting.append((i[left[:, 1, direction] > at], j[right[:, 1, direction] > at]))
            continue
        meet = np.ones((len(i), len(j)), bool)
        for direction in range(3):
            meet &= left[:, None, 0, direction] < right[None, :, 1, direction]
            meet &= right[None, :, 0, direction] < left[:, None, 1, direction]
        rows, columns = np.nonzero(meet)
        found.append(i[rows] * len(b) + j[columns])
    return np.stack(np.divmod(np.unique(np.concatenate(found)), max(len(b), 1)), axis=1)


def distinct(boxes: Any) -> Any:
    """Each box once, in the order in which they come."""
    _, firsts = np.unique(boxes.reshape(-1, 6), axis=0, return_index=True)
    return boxes[np.sort(firsts)]


def _without(box: list[list[int]], other: list[list[int]]) -> list[list[list[int]]]:
    low, high = map(list, box)
    if any(low[d] >= other[1][d] or other[0][d] >= high[d] for d in range(3)):
        return [box]
    rest = []
    for d in (2, 1, 0):
        if low[d] < other[0][d]:
            rest.append([[*low], [*high[:d], other[0][d], *high[d + 1 :]]])
            low[d] = other[0][d]
        if other[1][d] < high[d]:
            rest.append([[*low[:d], other[1][d], *low[d + 1 :]], [*high]])
            high[d] = other[1][d]
    return rest


def disjoint(boxes: Any) -> Any:
    """Boxes that cover the same places once. Earlier boxes stay whole, and later ones give way."""
    boxes = distinct(boxes)
    pairs, plain = meeting(boxes, boxes), boxes.tolist()
    parts = [[box] for box in plain]
    for later, earlier in pairs[pairs[:, 0] > pairs[:, 1]].tolist():
        parts[later] = [rest for part in parts[later] for rest in _without(part, plain[earlier])]
    return np.array(list(itertools.chain(*parts)), np.int64).reshape(-1, 2, 3)
