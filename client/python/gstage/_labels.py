"""How xarray's objects travel. Each of their variables, coordinates included, is a variable of the
step, with its attributes and `dims`. What those cannot say is in one more attribute, as JSON:

    ndim, dtype  of the variable as it was put; the rest counts only while these hold
    name         of a DataArray, if it is not the variable's
    coords       the variables that have its coordinates, by the coordinates' names
    coordinate   its own name as a coordinate, if it is one
    index        the names of the coordinates that share an index with it, if that is not the usual
    form         how its values are restored, if NumPy's plain types cannot hold them
    attrs        pairs of a name and a value, of attributes that gstage's own cannot hold
    hidden       names of attributes that it does not have; they are gstage's, or of earlier steps

The stream's attribute of that name has the last two, for the attributes of a Dataset.
"""

import datetime
import json
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _attributes, _dtypes
from ._common import need
from .errors import Corrupt, Invalid

TIME_UNITS = "microseconds since 1970-01-01"
#: The strings of an array of objects that ranks share are padded to a multiple of this length.
SHARED_WIDTH = 64
#: These attributes say how blocks make up the global array. Of that array itself they are untrue.
ABOUT_BLOCKS = ("gstage_ghosts", "gstage_overlap")

Labels = dict[str, Any]


def to_json(value: Any) -> Any:
    """JSON's objects stand for all that JSON lacks."""
    if isinstance(value, datetime.datetime) and value.tzinfo is None:
        value = value.to_datetime64() if hasattr(value, "to_datetime64") else np.datetime64(value)
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, str):
        if value.dtype.kind in "OT":
            return {"objects": list(map(to_json, value.flat)), "shape": value.shape}
        text = _dtypes.text_of(value.dtype) if value.dtype.names else value.dtype.str
        return {"array": value.tobytes().hex(), "dtype": text, "shape": value.shape}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return list(map(to_json, value))
    if isinstance(value, tuple):
        return {"tuple": list(map(to_json, value))}
    if isinstance(value, Mapping):
        return {"dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, datetime.date | datetime.time):
        kind = "datetime" if isinstance(value, datetime.datetime) else type(value).__name__
        return {kind: value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if _is_cftime(value):
        return {"cftime": to_json(list(_encode_times(np.array(value, object))))}
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.Interval):
        return {"interval": [to_json(value.left), to_json(value.right), value.closed]}
    raise Invalid(f"it holds a {type(value).__name__}, which cannot be sent; make a string of it")


def _objects(items: list[Any], shape: Any) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def from_json(value: Any) -> Any:
    match value:
        case list():
            return list(map(from_json, value))
        case {"objects": items, "shape": shape}:
            return _objects(from_json(items), shape)
        case {"array": raw, "dtype": text, "shape": shape}:
            dtype = _dtypes.named(text) if text.startswith("{") else np.dtype(text)
            return np.frombuffer(bytes.fromhex(raw), dtype).reshape(shape).copy()[()]
        case {"tuple": items}:
            return tuple(from_json(items))
        case {"dict": pairs}:
            return dict(from_json(pairs))
        case {"bytes": raw}:
            return bytes.fromhex(raw)
        case {"complex": parts}:
            return complex(*parts)
        case {"timedelta": parts}:
            return datetime.timedelta(*parts)
        case {"cftime": parts}:
            return decode(*from_json(parts))[()]
        case {"interval": parts}:
            return need("pandas", "to_xarray").Interval(*from_json(parts))
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"time": text}:
            return datetime.time.fromisoformat(text)
    return value


def _is_cftime(value: Any) -> bool:
    return (cftime := sys.modules.get("cftime")) is not None and isinstance(value, cftime.datetime)


def _encode_times(values: Any) -> tuple[Any, Labels]:
    calendar, has_year_zero = values.flat[0].calendar, values.flat[0].has_year_zero
    numbers = sys.modules["cftime"].date2num(values, TIME_UNITS, calendar, has_year_zero)
    return np.asarray(numbers, np.int64), {"calendar": calendar, "has_year_zero": has_year_zero}


def _encode_objects(values: Any) -> tuple[Any, Labels]:
    items = values.ravel().tolist()
    if all(isinstance(item, str) and not item.endswith("\0") for item in items):
        return np.array(items, str).reshape(values.shape), {"text": values.dtype.kind}
    if all(map(_is_cftime, items)) and len({(i.calendar, i.has_year_zero) for i in items}) == 1:
        return _encode_times(values)
    texts = [json.dumps(to_json(item)) for item in items]
    return np.array(texts, "S").reshape(values.shape), {"json": True}


def _encode_pandas(values: Any) -> tuple[Any, Labels]:
    pandas, name = sys.modules["pandas"], str(values.dtype)
    if isinstance(values.dtype, pandas.DatetimeTZDtype):
        return np.asarray(values.tz_convert(None)), {"pandas": name, "zone": True}
    if isinstance(values.dtype, pandas.PeriodDtype):
        return values.asi8, {"pandas": name, "periods": True}
    stored, form = _encode_objects(values.to_numpy(object, na_value=None))
    if isinstance(values.dtype, pandas.CategoricalDtype):  # Ranks may differ in their codes.
        form |= {"categories": to_json(values.categories.tolist()), "ordered": values.ordered}
    return stored, form | {"pandas": name}


def encode(variable: Any) -> tuple[Any, Labels]:
    """Returns an array that `put` takes for an xarray.Variable, and its `form`."""
    if not isinstance(variable.dtype, np.dtype):
        return _encode_pandas(sys.modules["pandas"].array(variable.data, variable.dtype))
    data = variable.data
    if hasattr(data, "__cuda_array_interface__"):
        return data, {}
    values = np.asarray(data, variable.dtype)
    return _encode_objects(values) if values.dtype.kind in "OT" else (values, {})


def decode(values: Any, form: Labels) -> Any:
    """Restores any part of an array, but for the types of pandas."""
    if "calendar" in form:
        times = need("cftime", "a time with a calendar").num2date(
            values.ravel(), TIME_UNITS, form["calendar"], has_year_zero=form["has_year_zero"]
        )
        return np.asarray(times, object).reshape(values.shape)
    if "json" in form:
        return _objects([from_json(json.loads(t or "null")) for t in values.flat], values.shape)
    return values.astype("T" if form["text"] == "T" else object) if "text" in form else values


def decode_pandas(values: Any, form: Labels) -> Any:
    """Follows `decode`, for a whole array."""
    pandas = need("pandas", "to_xarray")
    if "categories" in form:
        used = [value for value in values if value is not None]
        categories = list(dict.fromkeys(from_json(form["categories"]) + used))
        return pandas.Categorical(values, categories, form["ordered"])
    dtype = pandas.api.types.pandas_dtype(form["pandas"])
    if "zone" in form:
        return pandas.array(values).tz_localize("UTC").tz_convert(dtype.tz)
    if "periods" in form:
        return pandas.arrays.PeriodArray(values, dtype=dtype)
    return pandas.array(values, dtype)


def parse(attributes: Mapping[str, Any]) -> Labels | None:
    words = _attributes.words(attributes.get(_attributes.LABELS))
    if not words:
        return None
    try:
        return dict(json.loads(words[0]))
    except (ValueError, TypeError) as error:
        raise Corrupt(f"the attribute {_attributes.LABELS!r} is damaged: {error}") from error


def of(variable: Any) -> Labels | None:
    """The labels of a step's variable; None unless it is still as xarray's was put."""
    labels = parse(variable._step.attributes_of(variable.name))
    now = (variable.ndim, kind_of(variable.dtype))
    return labels if labels and (labels.get("ndim"), labels.get("dtype")) == now else None


def kind_of(dtype: np.dtype[Any]) -> str:
    return dtype.kind if _dtypes.is_opaque(dtype) else dtype.name


def companions(variable: Any) -> list[str]:
    """The variables that have its coordinates."""
    names = (of(variable) or {}).get("coords", {}).values()
    return [name for name in names if name in variable._step]


def attrs_of(attributes: Mapping[str, Any], labels: Labels) -> dict[Any, Any]:
    hidden = {*labels.get("hidden", ()), *ABOUT_BLOCKS}
    own = _attributes.all_plain({k: v for k, v in attributes.items() if k not in hidden})
    return own | dict(from_json(labels.get("attrs", [])))
