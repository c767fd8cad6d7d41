"""What the commands of `python -m gstage` share."""

import argparse
import contextlib
import fnmatch
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ._common import need
from .errors import Corrupt, EndOfStream, Error, Invalid, Timeout
from .reader import Reader
from .step import Step


class Fatal(Error):
    """After this, the process must end without running another library's destructors."""


class Parser(argparse.ArgumentParser):
    """argparse takes -1e20, -inf and -1,: for options. None of ours starts like a number."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf|nan)", re.IGNORECASE)


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**58:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def seconds(text: str) -> float:
    if not 0 <= float(text) <= math.inf:
        raise ValueError(text)
    return float(text)


def add_timeout(parser: argparse.ArgumentParser, default: float | str | None) -> None:
    """A default that is text is only shown, and the command applies it."""
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=None if isinstance(default, str) else default,
        metavar="SECONDS",
        help=f"give up after waiting this long (default: {default or 'never'})",
    )


def add_include_ended(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--include-ended",
        action="store_true",
        help="also take a run that has ended and been read, or that another job has left",
    )


def add_recording(parser: argparse.ArgumentParser, default_run: str) -> None:
    parser.add_argument(
        "--recording", metavar="DIRECTORY", help="read what is recorded there, with no daemon"
    )
    parser.add_argument(
        "--run", type=count, metavar="ID", help=f"of the recording (default: {default_run})"
    )


def add_variables(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--variables",
        nargs="+",
        default=["*"],
        metavar="NAME",
        help="names or globs (default: all)",
    )


def matcher(patterns: list[str]) -> Callable[[str], bool]:
    return lambda name: name in patterns or any(fnmatch.fnmatchcase(name, p) for p in patterns)


def check_unused(path: Path) -> None:
    """Commands write only where there is nothing, or into an empty directory."""
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise Invalid(f"{path} exists already; remove it, or choose another name")
    parent = next(p for p in (path, *path.absolute().parents) if p.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise Invalid(
            f"{path} cannot be made, since {parent} is no directory that you may write to"
        )


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds the path to an OSError, since that of a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Writes a file so that it appears under its name only once it is complete."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with naming(path), partial.open("w+b") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def on_signals(handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C and SIGTERM take effect afterwards, so that no step is left torn."""
    caught: list[int] = []
    with on_signals(lambda number, _: caught.append(number)):
        yield
    if caught:
        signal.raise_signal(caught[0])


class Remarks:
    """Prints a command's warnings, each only once, above its progress bar."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._said: set[str] = set()

    def __call__(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            need("tqdm", self._command).tqdm.write(f"{self._command}: {text}", sys.stderr)


def steps_of(reader: Reader, remark: Remarks) -> Iterator[Step]:
    """Says at once if the run that the user may have meant is given only on request."""
    try:
        yield reader.next_step(0)
    except EndOfStream:
        return
    except Timeout as error:
        if "include_ended" in str(error):
            waiting = str(error).removeprefix("timed out ")
            remark(waiting.replace("include_ended", "--include-ended"))
    yield from reader


class RecordedSteps:
    """The steps of a recording, which goes on after those that are damaged."""

    def __init__(self, remark: Callable[[str], None]) -> None:
        self._remark = remark
        self._damage: Corrupt | None = None

    def of(self, reader: Reader) -> Iterator[Step]:
        while True:
            try:
                yield from reader
                return
            except Corrupt as error:
                if str(error) == str(self._damage):  # It is not about one step.
                    raise
                self.note_damage(error)

    def note_damage(self, error: Corrupt) -> None:
        self._damage = error
        self._remark(str(error))

    @contextlib.contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except Corrupt as error:
            self.note_damage(error)

    def check(self) -> None:
        if self._damage:
            raise Corrupt("damaged steps were left out; `gstage verify` lists them")


def progress_bar(command: str, total: int | None) -> Any:
    """Makes a progress bar, which is shown only on a terminal."""
    return need("tqdm", command).tqdm(desc=command, total=total, unit=" steps", disable=None)


def steps_text(steps: int) -> str:
    return f"{steps} step" if steps == 1 else f"{steps} steps"


def unmatched(patterns: list[str], names: set[str]) -> str:
    """A complaint about the first pattern that matches no name, or else nothing."""
    for pattern in patterns:
        if pattern != "*" and not any(map(matcher([pattern]), names)):
            return f"no variable matches {pattern!r}; there are {sorted(names)[:30]}"
    return ""
