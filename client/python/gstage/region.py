"""A box within a variable."""

import functools
from typing import Any, NamedTuple

from ._answers import Answers, Statistics, WithStatistics
from ._arrays import Shape
from .errors import BadState


class _Fields(NamedTuple):
    start: Shape
    shape: Shape
    min: Any
    max: Any
    nan_count: int
    rank: int


class Region(_Fields, WithStatistics):
    """A box within a variable: a block (the array of one put), a piece, or a tile.

    It can be used as an index: `variable[region]` reads it. A variable's own block comes as it was
    put, with its ghost layers. Any other region is a box of the global array.

    Attributes:
        start (tuple[int, ...]): The index of its first element in the variable.
        shape (tuple[int, ...]): Its size along each axis.
        min (Any): Its least value, or None if it has no range.
        max (Any): Its greatest value, or None if it has no range.
        nan_count (int): The number of NaNs in it.
        rank (int): The rank of the writer that put it.
        block (int | None): The index of the block that it is, or lies in.
    """

    block: int | None = None
    #: The name of the variable, if this is one of its blocks.
    _block_of: str | None = None
    _answers: Answers | None = None

    @property
    def slices(self) -> tuple[slice, ...]:
        """The region as one slice for each axis, to index an array of the variable's shape."""
        return tuple(slice(s, s + n) for s, n in zip(self.start, self.shape, strict=True))

    @functools.cached_property
    def _statistics(self) -> Statistics:
        if self._answers is None:
            raise BadState("only a region that comes straight from a variable has statistics")
        return self._answers.statistics(
            self.start,
            self.shape,
            -1 if self._block_of is None or self.block is None else self.block,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_answers"}
