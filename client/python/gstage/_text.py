"""Variables of strings. Each string is a block of its own, and travels as its bytes in UTF-8."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import Described
from ._open_step import OpenStep

# What is not UTF-8, such as a file's name from a C program, survives the way there and back.
_ERRORS = "surrogateescape"


def _described(raw: Any) -> Described:
    return Described(raw.ctypes.data, _arrays.STRING, raw.shape, None, _arrays.HOST, 0)


def encode(text: str) -> tuple[Described, Any]:
    """Returns the array to put, and the owner of its memory."""
    raw = np.frombuffer(text.encode(errors=_ERRORS), np.uint8)
    return _described(raw), raw


def fetch(step: OpenStep, name: str, blocks: Sequence[int], sizes: Sequence[int]) -> list[str]:
    """Reads the strings of these blocks in one round trip. `sizes` has the bytes of every block."""
    raws = [np.empty(sizes[block], np.uint8) for block in blocks]
    requests = [
        (name, (), (), None, _described(raw), block)
        for raw, block in zip(raws, blocks, strict=True)
    ]
    step.call(_native.read_many, requests)
    return [raw.tobytes().decode(errors=_ERRORS) for raw in raws]
