"""NumPy's types that the C API lacks. They travel as integers, with a text that names the type.

Booleans travel as uint8, and dates and durations as int64. Structured values and strings of a fixed
width travel as their bytes, along one more axis.
"""

import functools
import json
import sys
from typing import Any

import numpy as np

from .errors import Corrupt, Invalid

Dtype = np.dtype[Any]
_BYTE = np.dtype(np.uint8)


def is_opaque(dtype: Dtype) -> bool:
    """Whether its values are bytes to gstage. bfloat16 is of NumPy's kind "V" too, and is not."""
    return dtype.kind in "SU" or issubclass(dtype.type, np.void)


def is_encoded(dtype: Dtype) -> bool:
    return dtype.kind in "bMm" or is_opaque(dtype)


def is_float(dtype: Dtype) -> bool:
    return dtype.kind in "fc" or dtype.name == "bfloat16"


def stored_dtype(dtype: Dtype) -> Dtype:
    return np.dtype(np.int64) if dtype.kind in "Mm" else _BYTE


def _layout(dtype: Dtype) -> Any:
    if dtype.subdtype:
        return [_layout(dtype.base), dtype.shape]
    if dtype.fields is None or dtype.names is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    layout = {
        "names": dtype.names,
        "formats": [_layout(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "itemsize": dtype.itemsize,
    }
    titles = [field[2] if len(field) > 2 else None for field in fields]
    return layout | ({"titles": titles} if any(titles) else {})


def _from_layout(layout: Any) -> Dtype:
    if isinstance(layout, list):
        return np.dtype((_from_layout(layout[0]), tuple(layout[1])))
    if isinstance(layout, dict):
        layout = layout | {"formats": [_from_layout(each) for each in layout["formats"]]}
    dtype: Dtype = np.dtype(layout)
    return dtype


@functools.lru_cache(256)
def text_of(dtype: Dtype) -> str:
    """As NumPy spells the type; for a structured one, its layout as JSON."""
    if dtype.kind in "bMm":
        return dtype.name
    text = dtype.str if dtype.names is None else json.dumps(_layout(dtype), separators=(",", ":"))
    if dtype.hasobject or not dtype.itemsize or named(text) != dtype:
        raise Invalid(f"the values of {dtype} are not plain bytes, so they cannot be sent")
    return text


@functools.lru_cache(256)
def named(text: str) -> Dtype:
    """The text comes from a stream or a file, so it must not make pointers out of bytes."""
    try:
        dtype = _from_layout(json.loads(text) if text.startswith("{") else text)
        if is_encoded(dtype) and dtype.itemsize and not dtype.hasobject and not dtype.subdtype:
            return dtype
    except (ValueError, TypeError, LookupError, OverflowError, SyntaxError, RecursionError):
        pass
    raise Corrupt(f"{text[:100]!r} is none of the NumPy types that gstage encodes")


def stored_view(array: Any) -> Any:
    """The same memory, as the integers that travel."""
    if is_opaque(array.dtype):
        return array[..., None].view(_BYTE)
    return array.view(stored_dtype(array.dtype))


def encode(array: Any) -> tuple[Any, str]:
    """Returns the integers that travel, and the type's text."""
    text = text_of(array.dtype)
    if not is_opaque(array.dtype) and not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return stored_view(array), text


def check_stored(text: str, stored: Dtype, shape: tuple[int, ...]) -> Dtype:
    """Returns the type that the text names, if an array of this kind can hold it."""
    dtype = named(text)
    if stored != stored_dtype(dtype) or (is_opaque(dtype) and shape[-1:] != (dtype.itemsize,)):
        raise Corrupt(f"an array of {stored} with shape {shape} cannot hold {text[:100]}")
    return dtype


def decode(stored: Any, text: str) -> Any:
    dtype = check_stored(text, stored.dtype, stored.shape)
    if is_opaque(dtype):
        return np.ascontiguousarray(stored).view(dtype)[..., 0]
    return stored.view(dtype)


def _is_torchs_bool(dtype: Any) -> bool:
    return (torch := sys.modules.get("torch")) is not None and dtype is torch.bool


def has_booleans(array: Any) -> bool:
    """Whether an array of CuPy, PyTorch or JAX holds booleans."""
    dtype = getattr(array, "dtype", None)
    return _is_torchs_bool(dtype) or (getattr(dtype, "kind", "") == "b" and hasattr(array, "view"))


def booleans_as_bytes(array: Any) -> Any:
    return array.view(sys.modules["torch"].uint8 if _is_torchs_bool(array.dtype) else _BYTE)
