"""Attributes, between Python's values and the C API's."""

from typing import Any

import numpy as np

from . import _arrays, _native
from .errors import Invalid


def put(writer: int, variable: str | None, name: str, value: Any) -> None:
    values = np.asarray(value)
    if values.dtype.kind == "U":
        strings = [value] if isinstance(value, str) else values.ravel().tolist()
        if any("\0" in text for text in strings):
            raise Invalid(f"attribute {name!r} contains a NUL character")
        type_code, raw = _arrays.STRING, "\0".join(strings).encode()
    else:
        element = np.dtype(np.uint8) if values.dtype == bool else values.dtype.newbyteorder("=")
        type_code, raw = _arrays.type_of(element), values.astype(element).tobytes()
    _native.put_attribute(writer, variable, name, type_code, raw, (), "")


def decode(type_code: int, raw: bytes) -> Any:
    if type_code == _arrays.STRING:
        return np.array(raw.decode(errors="replace").split("\0"), object)
    return np.frombuffer(raw, _arrays.dtype_of(type_code))


def plain(values: Any) -> Any:
    if len(values) == 1:
        return values.item()
    return values.tolist() if values.dtype == object else values
