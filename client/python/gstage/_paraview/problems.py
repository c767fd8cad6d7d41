"""Warnings in ParaView's message window."""

import collections
import contextlib
from collections.abc import Iterable, Iterator

from paraview import print_warning

from ..errors import Error
from . import ranks


class Problems:
    """Collects problems, to report each once rather than at each step and on each rank."""

    def __init__(self) -> None:
        self._waiting: list[str] = []
        self._reported: collections.deque[str] = collections.deque(maxlen=256)

    def add(self, *problems: Exception | str) -> None:
        self._waiting += map(str, problems)

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except (Error, ImportError) as error:
            self.add(error)

    def take(self) -> list[str]:
        waiting, self._waiting = self._waiting, []
        return waiting

    def report(self, of_other_ranks: Iterable[str] = ()) -> None:
        for text in (*self.take(), *of_other_ranks):
            if text not in self._reported and ranks.is_root():
                self._reported.append(text)
                print_warning(f"gstage: {text}")
