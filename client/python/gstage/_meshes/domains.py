"""Matching the blocks of several variables, where each put holds one domain of a mesh."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from ..errors import Invalid
from ..region import Region
from ..variable import Variable


class Span(NamedTuple):
    """The rows that one domain has in a table of vertices or of cells."""

    rank: int
    rows: range


_Ranked = TypeVar("_Ranked", Region, Span)


def _by_rank(items: Iterable[_Ranked]) -> defaultdict[int, list[_Ranked]]:
    found = defaultdict(list)
    for item in items:
        found[item.rank].append(item)
    return found


def filled(blocks: Iterable[Region]) -> list[Region]:
    return [block for block in blocks if all(block.shape)]


def span_of(block: Region) -> Span:
    return Span(block.rank, range(block.start[0], block.start[0] + block.shape[0]))


def partners(leader: Variable, variable: Variable, advice: str = "") -> list[Region]:
    """For each of the leader's blocks that is not empty, the variable's block that goes with it.

    A rank's nth put of the one goes with its nth of the other. Empty puts may be left out.
    """
    theirs = _by_rank(variable.blocks)
    found = []
    for rank, own in _by_rank(leader.blocks).items():
        ours, others = own, theirs[rank]
        if len(ours) != len(others):
            ours, others = filled(ours), filled(others)
        if ours and len(ours) != len(others):
            raise Invalid(
                f"rank {rank} put {len(ours)} blocks of {leader.name!r}, but {len(others)} of "
                f"{variable.name!r}{advice}"
            )
        found += [other for block, other in zip(ours, others, strict=False) if all(block.shape)]
    return found


class Table:
    """The vertices, or the cells, of all domains.

    Args:
        spans: Those of all domains, in the order of the ranks.
        what: What the rows are, for messages.
    """

    def __init__(self, spans: Sequence[Span], length: int, what: str) -> None:
        self.spans, self.length, self._what = spans, length, what

    def first_rows(self, variable: Variable) -> dict[int, int]:
        """Where each domain's rows begin in a variable, by where they begin in the table.

        It raises `Invalid` unless the variable has a row for each of the table's.
        """
        blocks = filled(variable.blocks) if variable.joined and self.spans else []
        if len(blocks) <= 1:
            if variable.shape[:1] != (self.length,):
                raise Invalid(
                    f"{variable.name!r} has shape {variable.shape}, but there are {self.length} "
                    f"{self._what}"
                )
            return {span.rows.start: span.rows.start for span in self.spans}
        ours, theirs = _by_rank(s for s in self.spans if s.rows), _by_rank(blocks)
        found: dict[int, int] = {}
        for rank in sorted({*ours, *theirs}):
            wanted = [len(span.rows) for span in ours[rank]]
            given = [block.shape[0] for block in theirs[rank]]
            if sum(wanted) != sum(given) or (len(wanted) == len(given) and wanted != given):
                raise Invalid(
                    f"rank {rank} put {_sum(given)} rows of {variable.name!r}, but has "
                    f"{_sum(wanted)} {self._what}"
                )
            firsts = itertools.accumulate(wanted, initial=theirs[rank][0].start[0])
            found.update(zip((span.rows.start for span in ours[rank]), firsts, strict=False))
        return found


def _sum(counts: list[int]) -> str:
    return " + ".join(map(str, counts[:8] or [0])) + (" + …" if len(counts) > 8 else "")
