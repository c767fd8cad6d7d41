"""Stores a variable so that any reader of a file gets its global array, and `replay` its blocks.

The file has the global array, a table and the hidden values. Each row of the table is a box: its
owner, its start and its shape. The first row is the whole array. Then come the blocks, and then the
pieces of the global array, each owned by the index of its block. The hidden values are the
elements of each block in turn that lie in none of its pieces: ghosts, and those that another block
overrules.
"""

import collections
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._arrays import Shape
from ._transfer import Array, Block, Notes, Piece, slices_of
from .errors import Corrupt

_NO_OWNER = -1


def table_of(array: Array) -> Any:
    rows = [(_NO_OWNER, *(0,) * len(array.shape), *array.shape)]
    rows += [(_NO_OWNER, *start, *values.shape) for start, values in array.blocks]
    rows += [(block, *start, *shape) for block, start, shape in array.pieces or ()]
    return np.array(rows, np.int64)


def _within(corner: Shape, piece: Piece) -> tuple[slice, ...]:
    return slices_of([at - low for at, low in zip(piece.start, corner, strict=True)], piece.shape)


def visible_blocks(array: Array) -> list[Block]:
    """The values of each piece."""
    found = []
    for piece in array.pieces or ():
        start, values = array.blocks[piece.block]
        found.append(Block(piece.start, values[_within(start, piece)]))
    return found


def _hidden_places(blocks: list[Block], pieces: list[Piece]) -> Iterator[tuple[Any, Any]]:
    """Yields each block's values, and the mask of those that are hidden."""
    by_block = collections.defaultdict(list)
    for piece in pieces:
        by_block[piece.block].append(piece)
    for number, (start, values) in enumerate(blocks):
        is_hidden = np.ones(values.shape, bool)
        for piece in by_block[number]:
            is_hidden[_within(start, piece)] = False
        yield values, is_hidden


def hidden_values(array: Array) -> Any:
    places = _hidden_places(array.blocks, array.pieces or [])
    parts = [values[is_hidden] for values, is_hidden in places]
    return np.concatenate(parts, dtype=parts[0].dtype)  # It would change the order of the bytes.


class Table:
    """A table from a file. Each method makes the variable from what else the file has."""

    def __init__(self, rows: Any, subject: str) -> None:
        self._subject = subject
        self._check(rows.ndim == 2 and rows.dtype.kind == "i" and len(rows) > 1)
        self._check(rows.shape[1] % 2 == 1 and rows[:, 1:].min(initial=0) >= 0)
        ndim = rows.shape[1] // 2
        whole, *boxes = (
            Piece(row[0], tuple(row[1 : 1 + ndim]), tuple(row[1 + ndim :])) for row in rows.tolist()
        )
        self._shape = whole.shape
        self._blocks = [box for box in boxes if box.block == _NO_OWNER]
        self.pieces = boxes[len(self._blocks) :]
        self._check(all(0 <= piece.block < len(self._blocks) for piece in self.pieces))

    def _check(self, holds: Any) -> None:
        if not holds:
            raise Corrupt(f"{self._subject} does not fit its table of blocks")

    def _placed(self, boxes: list[Piece], arrays: list[Any]) -> list[Block]:
        self._check([box.shape for box in boxes] == [values.shape for values in arrays])
        return [Block(box.start, values) for box, values in zip(boxes, arrays, strict=True)]

    def from_blocks(self, arrays: list[Any], notes: Notes) -> Array:
        return Array(self._shape, self._placed(self._blocks, arrays), notes)

    def from_whole(self, whole: Any, hidden: Any, notes: Notes) -> Array:
        """`hidden` is None if the blocks do not overlap."""
        self._check(whole.shape == self._shape)
        boxes = self._blocks if hidden is None else self.pieces
        parts = [whole[slices_of(box.start, box.shape)] for box in boxes]
        if hidden is None:
            return self.from_blocks(parts, notes)
        return self.from_pieces(parts, hidden, notes)

    def from_pieces(self, arrays: list[Any], hidden: Any, notes: Notes) -> Array:
        total = sum(math.prod(box.shape) for box in self._blocks)
        self._check(hidden.shape == (total - sum(values.size for values in arrays),))
        blocks = [Block(box.start, np.empty(box.shape, hidden.dtype)) for box in self._blocks]
        for piece, (_, values) in zip(self.pieces, self._placed(self.pieces, arrays), strict=True):
            start, block = blocks[piece.block]
            place = block[_within(start, piece)]
            self._check((place.shape, place.dtype) == (values.shape, values.dtype))
            place[...] = values
        used = 0
        for block, is_hidden in _hidden_places(blocks, self.pieces):
            count = int(np.count_nonzero(is_hidden))
            self._check(used + count <= len(hidden))
            block[is_hidden], used = hidden[used : used + count], used + count
        return Array(self._shape, blocks, notes)
