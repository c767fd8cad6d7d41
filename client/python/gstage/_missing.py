"""Missing data: the attributes that declare it, and making it blank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._dtypes import is_float

FILL_VALUE, MISSING_VALUE = DECLARING = ("_FillValue", "missing_value")


def declared(values: Any, dtype: np.dtype[Any]) -> list[Any]:
    """The numbers of one of those attributes that the type has, by the C library's rules."""
    if values is None or not (values.dtype.kind in "iub" or is_float(values.dtype)):
        return []
    numbers = [number.real for number in values.ravel().tolist()]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return [int(n) for n in numbers if limits.min <= n <= limits.max and n == int(n)]
    with np.errstate(over="ignore"):
        nearest = np.array(numbers, np.float64).astype(dtype).real.astype(np.float64)
    return list(nearest[np.isfinite(nearest)].tolist())


def with_implied(
    attributes: dict[str, Any], missing: Sequence[Any], dtype: np.dtype[Any]
) -> dict[str, Any]:
    """Adds the missing values that came from the configuration or a mask to the attributes."""
    fill, others = (declared(attributes.get(name), dtype) for name in DECLARING)
    implied = [value for value in missing if value not in fill + others]
    added = {}
    if implied and FILL_VALUE not in attributes:
        added[FILL_VALUE] = np.array(implied.pop(0), dtype)
    if implied:
        added[MISSING_VALUE] = np.array(others + implied, dtype).squeeze()
    return attributes | added


def find(values: Any, missing: Sequence[Any]) -> Any:
    """Which places hold a missing value."""
    found = np.zeros(values.shape, bool)
    for value in missing:
        found |= values.real == np.array(value, values.real.dtype)
    return found


def masked(values: Any, missing: Sequence[Any]) -> Any:
    places = find(values, missing)
    if is_float(values.dtype) or values.dtype.kind in "Mm":
        places |= np.isnan(values)
    return np.ma.array(values, mask=places, fill_value=missing[0] if missing else None)


def blanked(values: Any, places: Any) -> Any:
    """With NaN or NaT in those places. Integers become floats, if there is any such place."""
    if not places.any():
        return values
    if values.dtype.kind in "iub":
        values = values.astype(np.promote_types(values.dtype, np.float32))
    blank = {"M": "NaT", "m": "NaT", "c": complex(np.nan, np.nan)}.get(values.dtype.kind, np.nan)
    return np.where(places, np.array(blank, values.dtype), values)
