"""What writing and reading ADIOS2's formats share."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from .errors import Error

PREFIX = "gstage_"
STEP, MISSED = f"{PREFIX}step", f"{PREFIX}missed"
#: Before an attribute's name: a JSON object with its shape and type, where ADIOS2 lacks those.
FORM = f"{PREFIX}form:"
#: Before an attribute's type and name: its values, while they are not of its first type.
RETYPED = f"{PREFIX}retyped:"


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
