"""What writing and reading ADIOS2's formats share."""

import argparse
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from .errors import Error

PREFIX = "gstage_"
STEP, MISSED = f"{PREFIX}step", f"{PREFIX}missed"
#: Before an attribute's name: a JSON object with its shape, type and variable, where ADIOS2 lacks
#: those.
FORM = f"{PREFIX}form:"
#: Before an attribute's type and name: its values, while they are not of its first type.
RETYPED = f"{PREFIX}retyped:"
#: Before the name of a variable whose blocks overlap: its table and its hidden values, as
#: _block_table.py describes them.
TABLE, HIDDEN = f"{PREFIX}blocks:", f"{PREFIX}hidden:"


def _parameter(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def add_parameters(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--parameter",
        type=_parameter,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for ADIOS2's engine",
    )


def owner_of(attribute: str, variables: set[str]) -> str | None:
    """In ADIOS2, an attribute of a variable has that variable's name and a slash before its own."""
    slashes = (at for at in reversed(range(len(attribute) - 1)) if attribute[at] == "/")
    return next((attribute[:at] for at in slashes if attribute[:at] in variables), None)


@contextlib.contextmanager
def explained(path: Path) -> Iterator[None]:
    """ADIOS2's exceptions have colours, a date and the place in its source."""
    try:
        yield
    except Error:
        raise
    except (RuntimeError, ValueError, IndexError, OverflowError) as error:
        text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
        raise Error(f"{path}: ADIOS2 says: {text.split('> : ', 1)[-1]}") from error
