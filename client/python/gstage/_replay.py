"""Writes a BP file or .npy files into a stream, as a simulation would.

examples:
  python -m gstage replay flow.bp flow
  python -m gstage replay exported/ flow --interval 0.5
  python -m gstage replay u*.npy flow --as u
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from . import _command
from ._adios2 import BpFile
from ._npy import NpyDirectory, NpyFiles
from ._transfer import Array, Attributes, Changes, Source, dtype_named, same_values
from .errors import Invalid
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


def _open_source(options: argparse.Namespace) -> Source:
    paths: list[Path] = options.source
    for path in paths:
        if not path.exists():
            raise Invalid(f"{path} does not exist")
    if all(path.suffix == ".npy" and not path.is_dir() for path in paths):
        return NpyFiles(paths, options.name or paths[0].stem, options.split)
    if len(paths) > 1 or options.name or options.split:
        raise Invalid("several sources, --as and --split are for .npy files only")
    if paths[0].suffix == ".bp" or (paths[0] / "md.idx").exists():
        return BpFile(paths[0])
    if exported := NpyDirectory(paths[0]):
        return exported
    raise Invalid(f"{paths[0]} is no BP file, .npy file, or directory from `export --to npy`")


def _put(writer: Writer, name: str, array: Array) -> None:
    static, joined = bool(array.notes.static), bool(array.notes.joined)
    for start, stored in array.blocks:
        values = stored.astype(dtype_named(array.notes.type)) if array.notes.type else stored
        shape, corner = (None, None) if joined else (array.shape, start)
        try:
            writer.put(name, values, shape=shape, start=corner, joined=joined, static=static)
        except Invalid as error:
            raise Invalid(f"variable {name!r}: {error}") from error


def run(options: argparse.Namespace) -> None:
    source = _open_source(options)
    if not len(source):
        raise Invalid(f"{options.source[0]} has no steps")
    if complaint := _command.unmatched(options.variables, source.names):
        raise Invalid(complaint)
    is_wanted = _command.matcher(options.variables)
    changes = Changes()
    known: Attributes = {}
    with (
        _command.progress_bar("replay", len(source)) as bar,
        Writer(options.stream, timeout=options.timeout) as writer,
    ):
        due, written = time.monotonic(), 0

        def put_attribute(owner: str | None, name: str, values: Any) -> None:
            if not same_values(known.get((owner, name)), values):
                known[owner, name] = values
                plain = values.tolist() if values.dtype == object else values
                writer.put_attribute(name, plain, variable=owner)

        for stored in source:
            for _ in range(stored.missed):
                writer.begin_step()
                writer.cancel_step()
            while (pause := due - time.monotonic()) > 0:
                time.sleep(min(pause, 3600))
            due = time.monotonic() + options.interval
            with writer.step():
                for (owner, name), values in stored.attributes.items():
                    if owner is None or is_wanted(owner):
                        put_attribute(owner, name, values)
                for name in filter(is_wanted, stored.names):
                    array = stored.load(name)
                    if array.notes.error_bound or (name, _BOUND) in known:
                        bound = stored.attributes.get((name, _BOUND), np.zeros(1))
                        put_attribute(name, _BOUND, bound + array.notes.error_bound)
                    if changes.is_new(name, array):
                        _put(writer, name, array)
            written += 1
            bar.update()
    print(f"replay: {_command.steps_text(written)} written to {options.stream}", file=sys.stderr)
