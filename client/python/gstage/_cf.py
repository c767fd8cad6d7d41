"""Names, values and attributes as the CF conventions have them, which Zarr and NetCDF can hold."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _dtypes, _labels, _missing, _timeline
from ._transfer import safe_name

_UNITS = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "s": "seconds"}
#: The formats keep these for themselves.
_RESERVED = re.compile(r"_[A-Z_].*|_nc.*|CLASS|NAME|(DIMENSION|REFERENCE)_LIST|zarr\.json")
#: NetCDF's own fill values for integers, by their kind and size.
_FILLS = {"i1": -127, "i2": -32767, "i4": 1 - 2**31, "i8": 2 - 2**63, "u8": 2**64 - 2}


def name_of(given: Any) -> str:
    name = str(given)
    fits = re.fullmatch(r"\w([^/\\]{0,59}[^/\\\s])?", name) and name.isprintable()
    if name == "_Unsigned" or (fits and not _RESERVED.fullmatch(name)):
        return name
    return f"v{safe_name(name)}"


def encode(values: Any, form: _labels.Labels) -> tuple[Any, dict[str, Any]]:
    """Returns numbers, or strings as objects, with the attributes that say what they mean."""
    dtype = values.dtype
    if dtype.kind in "Mm":
        unit, _ = np.datetime_data(dtype)
        unit = unit if unit in _UNITS else "s" if unit in "YMWDhm" else "ns"
        numbers = values.astype(f"{dtype.kind}8[{unit}]").view(np.int64)
        if dtype.kind == "m":
            return numbers, {"units": _UNITS[unit], "dtype": f"timedelta64[{unit}]"}
        return numbers, {
            "units": f"{_UNITS[unit]} since 1970-01-01",
            "calendar": "proleptic_gregorian",
        }
    if "calendar" in form:
        return values, {"units": _labels.TIME_UNITS, "calendar": form["calendar"]}
    if dtype.kind == "b":
        return values.view(np.int8), {"dtype": "bool"}
    if dtype.kind in "SUO":
        items = _labels.decode(values, form).ravel().tolist()
        return np.array(list(map(_text, items)), object).reshape(values.shape), {}
    if _dtypes.is_opaque(dtype):
        return _dtypes.stored_view(values), {"gstage_dtype": _dtypes.text_of(dtype)}
    return values.astype(np.float32) if _dtypes.is_float(
        dtype
    ) and dtype.itemsize < 4 else values, {}


def _text(item: Any) -> str:
    if item is None or item != item:  # NaN
        return ""
    raw = item if isinstance(item, bytes) else str(item).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace").replace("\0", "\\x00")


def usual_fill(dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "iu":
        return dtype.type(_FILLS.get(f"{dtype.kind}{dtype.itemsize}", np.iinfo(dtype).max))
    return "" if dtype.kind == "O" else dtype.type(np.nan)


def _attribute(value: Any) -> Any:
    """Text, a list of texts, a number, or a row of numbers."""
    if isinstance(value, str | bytes):
        return _text(value)
    if isinstance(value, list) and value and all(isinstance(i, str | bytes) for i in value):
        return list(map(_text, value))
    numbers = (
        np.asarray(value) if isinstance(value, int | float | np.generic | np.ndarray) else None
    )
    if numbers is not None and numbers.dtype.kind in "biuf" and numbers.ndim < 2 and numbers.size:
        return encode(numbers, {})[0][()]
    return _text(_timeline.as_cell(value)[()])


def attributes(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Fill values are left out, since each format declares them in its own way."""
    return {name_of(k): _attribute(v) for k, v in attrs.items() if k not in _missing.DECLARING}
