"""Writes a BP file or .npy files into a stream, as a simulation would.

examples:
  python -m gstage replay flow.bp flow
  python -m gstage replay exported/ flow --interval 0.5
  python -m gstage replay u*.npy flow --as u
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import _attributes, _command, _dtypes
from ._bp_file import BpFile
from ._npy import NpyDirectory, NpyFiles, in_numeric_order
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

_BOUND = "earlier_error_bound"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        type=Path,
        nargs="+",
        help="a BP file, a directory from `export --to npy`, or .npy files with a step each",
    )
    add("stream")
    _command.add_variables(parser)
    add("--as", dest="name", help="the variable of .npy files (default: the first file's name)")
    add("--split", action="store_true", help="take the first axis of .npy files for steps")
    add("--interval", type=_command.seconds, default=0, metavar="SECONDS", help="between steps")
    _command.add_timeout(parser, 120)


def _open_source(options: argparse.Namespace, remark: Callable[[str], None]) -> Source:
    paths: list[Path] = options.source
    for path in paths:
        if not path.exists():
            raise Invalid(f"{path} does not exist")
    if all(path.suffix == ".npy" and not path.is_dir() for path in paths):
        ordered = in_numeric_order(paths)
        if ordered != paths:
            remark("the files are taken in the order of their numbers")
        return NpyFiles(ordered, options.name or ordered[0].stem, options.split)
    if len(paths) > 1 or options.name or options.split:
        raise Invalid("several sources, --as and --split are for .npy files only")
    if paths[0].suffix == ".bp" or (paths[0] / "md.idx").exists():
        return BpFile(paths[0], remark)
    if exported := NpyDirectory(paths[0]):
        return exported
    raise Invalid(f"{paths[0]} is no BP file, .npy file, or directory from `export --to npy`")


class _Replay:
    """Puts stored steps. What cannot be put is named, and the rest of its step goes on."""

    def __init__(self, writer: Writer, patterns: list[str], remark: Callable[[str], None]) -> None:
        self._writer, self._remark = writer, remark
        self._is_wanted = _command.matcher(patterns)
        self._changes = Changes()
        self._known: Attributes = {}
        self.variables_put: set[str] = set()
        self.variables_left_out: set[str] = set()

    def put_step(self, stored: StoredStep) -> None:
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
        if not isinstance(array, Array):
            self._put_attribute(None, name, array)
            return
        if array.notes.error_bound or (name, _BOUND) in self._known:
            bound = stored.attributes.get((name, _BOUND), 0.0)
            self._put_attribute(name, _BOUND, np.array(bound + array.notes.error_bound))
        if not self._changes.is_new(name, array):
            return
        static, joined = bool(array.notes.static), bool(array.notes.joined)
        for number, (start, block) in enumerate(array.blocks):
            values = self._as_put(name, block, array)
            ndim = values.ndim
            shape, corner = (None, None) if joined else (array.shape[:ndim], start[:ndim])
            try:
                self._writer.put(
                    name, values, shape=shape, start=corner, joined=joined, static=static
                )
            except (Invalid, OutOfBounds) as error:
                if number:  # a part of it is in the step, which therefore cannot go on
                    raise
                raise Unfit(str(error)) from error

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
    if not len(source):
        raise Invalid(f"{options.source[0]} has no steps")
    if complaint := _command.unmatched(options.variables, source.names):
        raise Invalid(complaint)
    with (
        _command.progress_bar("replay", len(source)) as bar,
        Writer(options.stream, timeout=options.timeout) as writer,
    ):
        replay = _Replay(writer, options.variables, remark)
        due, written = time.monotonic(), 0
        for stored in source:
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
    if replay.variables_left_out and (options.variables != ["*"] or not replay.variables_put):
        raise Invalid(f"the stream lacks {', '.join(map(repr, sorted(replay.variables_left_out)))}")
