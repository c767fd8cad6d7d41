"""What the commands of `python -m gstage` share."""

import argparse
import fnmatch
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ._common import need
from .errors import Invalid


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**58:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def seconds(text: str) -> float:
    if not 0 <= float(text) <= math.inf:
        raise ValueError(text)
    return float(text)


def add_timeout(parser: argparse.ArgumentParser, default: float | None) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=default,
        metavar="SECONDS",
        help=f"give up after waiting this long (default: {default or 'never'})",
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


def progress_bar(command: str, total: int | None) -> Any:
    """Shown only on a terminal."""
    return need("tqdm", command).tqdm(desc=command, total=total, unit=" steps", disable=None)


def steps_text(steps: int) -> str:
    return f"{steps} step" if steps == 1 else f"{steps} steps"


def unmatched(patterns: list[str], names: set[str]) -> str:
    """A complaint about the first pattern that matches no name, or else nothing."""
    for pattern in patterns:
        if pattern != "*" and not any(map(matcher([pattern]), names)):
            return f"no variable matches {pattern!r}; there are {sorted(names)[:30]}"
    return ""
