"""ParaView's list of the files that hold a mesh's steps."""

import json
import math
from pathlib import Path

from .._command import naming, new_file

_END = b"]}"


class Series:
    """The list grows in place, and is whole after every call."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._steps: list[tuple[str, int, float]] = []
        self._rises = True

    def _entry(self, file_name: str, number: int, time: float) -> bytes:
        """ParaView hides files whose times do not rise, so then the steps' numbers stand in."""
        return json.dumps({"name": file_name, "time": time if self._rises else number}).encode()

    def add(self, file_name: str, number: int, time: float) -> None:
        step = file_name, number, time
        last = self._steps[-1][2] if self._steps else -math.inf
        stops_rising = self._rises and not last < time < math.inf
        self._rises &= not stops_rising
        if self._steps and not stops_rising:
            end = self._path.stat().st_size - len(_END)
            try:
                self._write_from(end, b",\n" + self._entry(*step))
            except OSError:
                self._write_from(end, b"")  # This takes no more room.
                raise
        else:
            with new_file(self._path) as file:
                file.write(b'{"file-series-version": "1.0", "files": [\n')
                file.write(b",\n".join(self._entry(*each) for each in [*self._steps, step]) + _END)
        self._steps.append(step)

    def remove_last(self) -> None:
        """Takes back the last `add`, which works on a full disk too."""
        entry = b",\n" + self._entry(*self._steps.pop())
        if self._steps:
            self._write_from(self._path.stat().st_size - len(entry + _END), b"")
        else:
            self._path.unlink()

    def _write_from(self, place: int, text: bytes) -> None:
        with naming(self._path), self._path.open("r+b") as file:
            file.seek(place)
            file.write(text + _END)
            file.truncate()
