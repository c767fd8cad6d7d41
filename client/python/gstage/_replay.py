"""Writes a BP file, a live SST stream or .npy files into a stream, as a simulation would.

examples:
  python -m gstage replay flow.bp flow
  python -m gstage replay flow.sst flow
  python -m gstage replay exported/ flow --interval 0.5
  python -m gstage replay u*.npy flow --as u
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from . import _adios2, _attributes, _command, _dtypes
from ._bp_file import BpFile
from ._npy import NpyDirectory, NpyFiles, in_numeric_order
from ._sst_stream import SstStream
from ._transfer import (
    Array,
    Attributes,
    Changes,
    Source,
    StoredStep,
    Unfit,
    dtype_named,
    same_values,
)
from .errors import Invalid, OutOfBounds, TooLarge
from .writer import Writer

_BOUND, _OVERLAP = "earlier_error_bound", "gstage_overlap"
_DAEMON_SECONDS = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        type=Path,
        nargs="+",
        help="a BP file, NAME.sst for the SST stream NAME, a directory from `export --to npy`, or "
        ".npy files with a step each",
    )
    add("stream")
    _command.add_variables(parser)
    add("--as", dest="name", help="the variable of .npy files (default: the first file's name)")
    add("--split", action="store_true", help="take the first axis of .npy files for steps")
    add("--interval", type=_command.seconds, default=0, metavar="SECONDS", help="between steps")
    _adios2.add_parameters(parser)
    _command.add_timeout(parser, f"{_DAEMON_SECONDS} for the daemon, and never for SST's writer")


def _contact_file(path: Path) -> Path | None:
    """An SST stream that is under way can also be given by its own name."""
    if path.suffix == ".sst":
        return path
    contact = Path(f"{path}.sst")
    return contact if contact.exists() and not path.exists() else None


def _open_source(options: argparse.Namespace, remark: Callable[[str], None]) -> Source:
    paths: list[Path] = options.source
    contact, parameters = _contact_file(paths[0]), dict(options.parameter)
    for path in paths if contact is None else ():
        if not path.exists():
            raise Invalid(f"{path} does not exist; to wait for an SST stream, add .sst to its name")
    is_adios2 = contact or paths[0].suffix == ".bp" or (paths[0] / "md.idx").exists()
    if parameters and not is_adios2:
        raise Invalid("--parameter is for ADIOS2's engines only")
    if all(path.suffix == ".npy" and not path.is_dir() for path in paths):
        ordered = in_numeric_order(paths)
        if ordered != paths:
            remark("the files are taken in the order of their numbers")
        return NpyFiles(ordered, options.name or ordered[0].stem, options.split)
    if len(paths) > 1 or options.name or options.split:
        raise Invalid("several sources, --as and --split are for .npy files only")
    if contact:
        is_wanted = _command.matcher(options.variables)
        return SstStream(contact, parameters, options.timeout, is_wanted, remark)
    if is_adios2:
        return BpFile(paths[0], parameters, remark)
    if (exported := NpyDirectory(paths[0])).count:
        return exported
    raise Invalid(f"{paths[0]} is no BP file, .npy file, or directory from `export --to npy`")


class _Replay:
    """Puts stored steps. What cannot be put is named, and the rest of its step goes on."""

    def __init__(self, writer: Writer, patterns: list[str], remark: Callable[[str], None]) -> None:
        self._writer, self._remark = writer, remark
        self._is_wanted = _command.matcher(patterns)
        self._changes = Changes()
        self._given: Attributes = {}  # as the source has them
        self._known: Attributes = {}  # as the stream has them
        self.variables_put: set[str] = set()
        self.variables_left_out: set[str] = set()

    def put_step(self, stored: StoredStep) -> None:
        self._given |= stored.attributes
        for (owner, name), values in stored.attributes.items():
            if owner is None or self._is_wanted(owner):
                self._put_attribute(owner, name, values)
        for name in filter(self._is_wanted, stored.names):
            try:
                self._put_variable(stored, name)
                self.variables_put.add(name)
            except Unfit as error:
                self._remark(f"variable {name!r} is left out: {error}")
                self.variables_left_out.add(name)

    def _put_attribute(self, owner: str | None, name: str, values: Any) -> None:
        if same_values(self._known.get((owner, name)), values):
            return
        self._known[owner, name] = values
        try:
            self._writer.put_attribute(name, values, variable=owner)
        except (Invalid, TooLarge) as error:
            self._remark(f"{_attributes.subject(owner, name)} is left out: {error}")

    def _put_variable(self, stored: StoredStep, name: str) -> None:
        array = stored.load(name)
        if array.winner and not any((owner, _OVERLAP) in self._given for owner in (name, None)):
            self._put_attribute(name, _OVERLAP, np.array(array.winner, object))
        if array.notes.error_bound or (name, _BOUND) in self._known:
            bound = self._given.get((name, _BOUND), 0.0)
            self._put_attribute(name, _BOUND, np.array(bound + array.notes.error_bound))
        if not self._changes.is_new(name, array):
            return
        # A writer takes no second block beside a whole array, unless the overlap is declared.
        is_refused = array.notes.conflict and array.shape in (v.shape for _, v in array.blocks)
        if is_refused:
            self._put_attribute(name, _OVERLAP, np.array("last", object))
        self._put_blocks(name, array)
        if is_refused:
            given = self._given.get((name, _OVERLAP), np.array("", object))
            self._put_attribute(name, _OVERLAP, given)

    def _put_blocks(self, name: str, array: Array) -> None:
        notes, put = array.notes, self._writer.put
        static, joined = bool(notes.static), bool(notes.joined)
        local = bool(notes.local and not notes.text)
        for number, (values, shape, start) in enumerate(self._puts(name, array)):
            try:
                put(
                    name,
                    values,
                    shape=shape,
                    start=start,
                    joined=joined,
                    static=static,
                    local=local,
                )
            except (Invalid, OutOfBounds) as error:
                if number:  # a part of it is in the step, which therefore cannot go on
                    raise
                raise Unfit(str(error)) from error

    def _puts(self, name: str, array: Array) -> Iterator[tuple[Any, Any, Any]]:
        """Yields the values, shape and start of each put."""
        if array.notes.text:
            yield from ((str(text), None, None) for text in array.blocks[0].values.flat)
            return
        for start, block in array.blocks:
            values = self._as_put(name, block, array)
            if array.notes.joined:
                yield values, None, None
            else:
                yield values, array.shape[: values.ndim], start[: values.ndim]

    def _as_put(self, name: str, values: Any, array: Array) -> Any:
        if array.notes.dtype:
            return _dtypes.decode(values, array.notes.dtype)
        if (doubles := _attributes.narrowed(values)) is not None:
            self._remark(f"variable {name!r} is of long doubles, and is sent as {doubles.dtype}")
            return doubles
        return values.astype(dtype_named(array.notes.type)) if array.notes.type else values


def run(options: argparse.Namespace) -> None:
    remark = _command.Remarks("replay")
    source = _open_source(options, remark)
    if source.count == 0:
        raise Invalid(f"{options.source[0]} has no steps")
    if source.count and (complaint := _command.unmatched(options.variables, source.names)):
        raise Invalid(complaint)
    timeout = _DAEMON_SECONDS if options.timeout is None else options.timeout
    with (
        _command.progress_bar("replay", source.count) as bar,
        Writer(options.stream, timeout=timeout) as writer,
    ):
        replay = _Replay(writer, options.variables, remark)
        due, written = time.monotonic(), 0
        for stored in source:
            if not written and (text := _command.unmatched(options.variables, source.names)):
                remark(f"so far, {text}")
            for _ in range(stored.missed):
                writer.begin_step()
                writer.cancel_step()
            while (pause := due - time.monotonic()) > 0:
                time.sleep(min(pause, 3600))
            due = time.monotonic() + options.interval
            with writer.step():
                replay.put_step(stored)
            written += 1
            bar.update()
    print(f"replay: {_command.steps_text(written)} written to {options.stream}", file=sys.stderr)
    if complaint := _command.unmatched(options.variables, source.names):
        raise Invalid(complaint)
    if replay.variables_left_out and (options.variables != ["*"] or not replay.variables_put):
        raise Invalid(f"the stream lacks {', '.join(map(repr, sorted(replay.variables_left_out)))}")
