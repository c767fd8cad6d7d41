"""Attributes, between Python's values and the C API's.

In between, an attribute is a NumPy array of its own shape, in which strings are objects.
"""

import math
import re
import warnings
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _dtypes, _native
from ._arrays import Shape
from ._failures import FOREIGN, WrongType, counterpart
from .errors import Corrupt, Invalid

#: See _conversions.py.
DTYPE, MASKED = PRIVATE = ("gstage_dtype", "gstage_masked")
#: See _labels.py. It is left out of `attrs`, but is exported and replayed.
LABELS = "gstage_xarray"
#: Byte strings travel as text with escapes. So do strings with undecodable bytes in them.
_BYTES, _SURROGATES = "bytes", "surrogateescape"
_MOST_DTYPE_BYTES = 255
_PYTHONS_OWN = ("bool", "int64", "float64", "complex128", "object")


class Flat(NamedTuple):
    """An attribute as the C API and the file formats hold it."""

    #: 1-D, of one of the C API's types or of strings.
    values: Any
    #: Empty for a single value, and for a list of any other number of them.
    shape: Shape = ()
    dtype: str = ""


def _escape(raw: bytes) -> str:
    return raw.replace(b"\\", b"\\\\").replace(b"\0", b"\\x00").decode(errors="backslashreplace")


def _unescape(text: str) -> bytes:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else b"\\"

    return re.sub(rb"\\(?:\\|x([0-9a-f]{2}))", byte, text.encode())


def _as_array(value: Any) -> Any:
    """Left to itself, NumPy would make text of the numbers in a mixed list."""
    values = np.asarray(value)
    is_numpys = isinstance(value, np.ndarray)
    if values.dtype.kind not in ("OUT" if is_numpys else "OUS"):
        return values
    values = np.array(value, object)
    for kind in (str, bytes):
        if all(isinstance(item, kind) for item in values.flat):
            return np.array([item[:] for item in values.flat], object).reshape(values.shape)
    numbers = np.array(values.tolist())
    if numbers.dtype.kind not in "biufc":
        kinds = sorted({type(item).__name__ for item in values.flat})
        raise WrongType(f"it holds {' and '.join(kinds)}, not just numbers of 64 bits or just text")
    return numbers


def _flatten_text(values: Any) -> tuple[list[str], str]:
    items = values.ravel().tolist()
    if values.dtype.kind == "S":
        return list(map(_escape, items)), _dtypes.text_of(values.dtype)
    if items and isinstance(items[0], bytes):
        return list(map(_escape, items)), _BYTES
    if any("\0" in text for text in items):
        raise Invalid("it contains a NUL character, which only bytes may")
    if any(re.search("[\ud800-\udfff]", text) for text in items if not text.isascii()):
        return [_escape(text.encode(errors=_SURROGATES)) for text in items], _SURROGATES
    return items, ""


def flatten(values: Any) -> Flat:
    dtype = ""
    if values.dtype.kind in "OS":
        texts, dtype = _flatten_text(values)
        values = np.array(texts, object).reshape(values.shape)
    elif _dtypes.is_encoded(values.dtype):
        values, dtype = _dtypes.encode(values)
    else:
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
    is_evident = values.ndim == 1 and len(values) > 1
    return Flat(values.ravel(), () if is_evident else values.shape, dtype)


def restore(flat: Flat) -> Any:
    values, shape, dtype = flat
    if shape and not math.prod(shape):  # no strings and one empty string look the same
        values = values[:0]
    values = values.reshape(shape or (() if len(values) == 1 else len(values)))
    if not dtype:
        return values
    if values.dtype != object:
        return _dtypes.decode(values, dtype)
    raw = [_unescape(text) for text in values.flat]
    if dtype == _SURROGATES:
        return np.array([item.decode(errors=dtype) for item in raw], object).reshape(values.shape)
    return np.array(raw, object if dtype == _BYTES else _dtypes.named(dtype)).reshape(values.shape)


def narrowed(values: Any) -> Any:
    """Converts long doubles to doubles. Returns None for values of any other type."""
    if values.dtype.char not in "gG":
        return None
    with np.errstate(over="ignore"):
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def subject(variable: str | None, name: str) -> str:
    return f"attribute {name!r}" + (f" of {variable!r}" if variable else "")


def put(writer: int, variable: str | None, name: str, value: Any) -> Any:
    """Returns the values as they were sent."""
    try:
        values = _as_array(value)
        if (doubles := narrowed(values)) is not None:
            text = f"{subject(variable, name)} is a long double, and is sent as {doubles.dtype}"
            warnings.warn(text, stacklevel=5)
            values = doubles
        flat, shape, dtype = flatten(values)
        if len(dtype) > _MOST_DTYPE_BYTES:
            raise Invalid("its type has too many fields; put it as a static variable")
        if flat.dtype == object:
            type_code, raw = _arrays.STRING, "\0".join(flat).encode()
        else:
            type_code, raw = _arrays.type_of(flat.dtype), flat.tobytes()
        _native.put_attribute(writer, variable, name, type_code, raw, shape, dtype)
    except FOREIGN as error:
        raise counterpart(error, subject(variable, name)) from error
    return values


def decode(type_code: int, raw: bytes, shape: Shape, dtype: str) -> Any:
    """If a program has named a type that the values cannot be, they stay as they were sent."""
    if type_code == _arrays.STRING:
        values = np.array(raw.decode(errors="replace").split("\0"), object)
    else:
        values = np.frombuffer(raw, _arrays.dtype_of(type_code))
    try:
        return restore(Flat(values, shape, dtype))
    except (Corrupt, ValueError, TypeError):
        return restore(Flat(values, shape))


def plain(values: Any) -> Any:
    """What users get: Python's own values where those have the very same type, else NumPy's."""
    if values.dtype == object or (not values.ndim and values.dtype.name in _PYTHONS_OWN):
        return values.tolist()
    return values[()]


def all_plain(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: plain(values) for name, values in attributes.items() if name != LABELS}


def words(values: Any) -> list[str] | None:
    """An attribute's strings in a flat list, be they text or bytes; or None if it has numbers."""
    if values is None or values.dtype.kind not in "OS":
        return None
    items = values.ravel().tolist()
    return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
