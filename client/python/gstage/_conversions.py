"""Prepares for a put those arrays that the C API cannot take as they are.

Two attributes tell the daemon what a variable's next puts mean: `gstage_dtype` names an encoded
type, and `gstage_masked` is the number in a masked array's masked places. The daemon copies them
into each block's record, so a put of a plain array has only to withdraw them first.
"""

import itertools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _attributes, _dtypes, _missing
from ._arrays import ShapeLike, as_buffer, as_shape, type_named
from ._failures import guarded
from .errors import Invalid

#: An array, and the shape and start that place it.
Put = tuple[Any, ShapeLike | None, ShapeLike | None]


class Meaning(NamedTuple):
    dtype: str = ""
    masked: int | None = None


_PLAIN = Meaning()


def _unused_values(values: Any) -> Iterator[int]:
    """Yields unused values, from the end of the type's range that data seldom reaches."""
    limits, used = np.iinfo(values.dtype), set(np.unique(values).tolist())
    order = range(limits.min, limits.max + 1)
    return itertools.filterfalse(used.__contains__, order if limits.min else reversed(order))


def _choose_mark(array: Any) -> int:
    """The array's own fill value, unless the type lacks that or the data has it."""
    values, limits = array.compressed(), np.iinfo(array.dtype)
    for mark in (int(array.fill_value), limits.min or limits.max):
        if limits.min <= mark <= limits.max and not (values == mark).any():
            return mark
    for mark in _unused_values(values):
        return mark
    raise Invalid(f"it leaves no value of {array.dtype} free for its mask; use a wider type")


class Conversions:
    """Converts one writer's arrays, and remembers each variable's type and fill value."""

    def __init__(self) -> None:
        #: Of the variables whose last put was not plain. Any put of these has to come here.
        self.meanings: dict[str, Meaning] = {}
        self._masked_in: dict[str, int] = {}  # the step of each variable's last mask
        self._declared: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    @guarded
    def put_attribute(self, writer: int, variable: str | None, name: str, value: Any) -> None:
        if variable and name in _attributes.PRIVATE:
            raise Invalid(f"the attribute {name!r} is gstage's own")
        values = _attributes.put(writer, variable, name, value)
        if variable and name in _missing.DECLARING:
            self._declared[variable, name] = values.copy()

    def convert(self, writer: int, step: int, name: str, put: Put, joined: bool) -> Put:
        array = put[0]
        if not isinstance(array, np.ndarray) and not _is_foreign(array):
            array = np.asanyarray(array)
        is_plain = (
            as_buffer(array) if isinstance(array, np.ndarray) else not _dtypes.has_booleans(array)
        )
        if is_plain and name not in self.meanings:
            return array, put[1], put[2]
        with self._lock:
            try:
                stored, meaning = self._stored(step, name, array)
            except Invalid as error:
                raise Invalid(f"{name!r}: {error}") from None
            self._tell(writer, name, meaning)
        if not meaning.dtype or stored.ndim == array.ndim:
            return stored, put[1], put[2]
        if joined and not array.ndim:
            raise Invalid(f"{name!r}: a joined block has at least one dimension")
        _, shape, start = put
        return (
            stored,
            None if shape is None else (*as_shape(shape, "shape"), array.itemsize),
            None if start is None else (*as_shape(start, "start"), 0),
        )

    def reserve(self, writer: int, name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Returns the type to reserve in place of this one."""
        if _dtypes.is_opaque(dtype):
            raise Invalid(f"{name!r} is of type {dtype}, which can be put but not reserved")
        text = _dtypes.text_of(dtype) if _dtypes.is_encoded(dtype) else ""
        with self._lock:
            self._tell(writer, name, Meaning(text))
        return _dtypes.stored_dtype(dtype) if text else dtype

    def _stored(self, step: int, name: str, array: Any) -> tuple[Any, Meaning]:
        if not isinstance(array, np.ndarray):
            if _dtypes.has_booleans(array):
                return _dtypes.booleans_as_bytes(array), Meaning("bool")
            return array, _PLAIN
        is_masked = _has_masked_places(array)
        if is_masked and array.dtype.kind == "b":  # there is no third boolean
            array = np.ma.array(array, np.uint8, fill_value=255)
        if array.dtype.kind in "iu":
            return self._integers(step, name, array)
        if array.dtype.kind in "OT" and all(
            isinstance(item, str) for item in np.asarray(array).flat
        ):
            array = np.ma.array(
                np.array(np.asarray(array).tolist(), str), mask=np.ma.getmask(array)
            )
        if not _dtypes.is_encoded(array.dtype):
            type_named(array.dtype.name)  # refuses what the C API lacks too
        if is_masked and array.dtype.kind in "SU":
            array = array.filled("")
        elif is_masked and _dtypes.is_opaque(array.dtype):
            raise Invalid(f"it has masked places, which {array.dtype} has no value for")
        elif is_masked:
            array = _missing.blanked(np.ma.getdata(array), np.ma.getmaskarray(array))
        if not _dtypes.is_encoded(array.dtype):
            return array, _PLAIN
        stored, text = _dtypes.encode(np.asarray(array))
        return stored, Meaning(text)

    def _integers(self, step: int, name: str, array: Any) -> tuple[Any, Meaning]:
        """All of a step's blocks of a variable share the number that stands for the mask."""
        mark = self.meanings.get(name, _PLAIN).masked if self._masked_in.get(name) == step else None
        if mark is None and (type(array) is np.ndarray or np.ma.getmask(array) is np.ma.nomask):
            return array, _PLAIN
        for attribute in _missing.DECLARING:
            for value in _missing.declared(self._declared.get((name, attribute)), array.dtype):
                return np.ma.filled(array, value), _PLAIN
        if mark is None:
            mark = _choose_mark(array)
        elif (np.ma.compressed(array) == mark).any():
            raise Invalid(
                f"it has the value {mark}, which stands for the mask in an earlier block; "
                "put a _FillValue for it first"
            )
        self._masked_in[name] = step
        return np.ma.filled(array, mark), Meaning(masked=mark)

    def _tell(self, writer: int, name: str, meaning: Meaning) -> None:
        before = self.meanings.get(name, _PLAIN)
        if meaning.dtype != before.dtype:
            _attributes.put(writer, name, _attributes.DTYPE, meaning.dtype)
            self.meanings[name] = before._replace(dtype=meaning.dtype)
        if meaning.masked != before.masked:
            marks: int | list[int] = [] if meaning.masked is None else meaning.masked
            _attributes.put(writer, name, _attributes.MASKED, marks)
            self.meanings[name] = meaning
        if meaning == _PLAIN:
            self.meanings.pop(name, None)


def _is_foreign(array: Any) -> bool:
    """Whether it is another library's array, which may be on a GPU."""
    return hasattr(array, "__dlpack__") or hasattr(array, "__cuda_array_interface__")


def _has_masked_places(array: Any) -> bool:
    """A structured array's mask has a flag for each field, so it is looked at as bytes."""
    if type(array) is np.ndarray:
        return False
    return bool(np.asarray(np.ma.getmask(array))[..., None].view(np.uint8).any())
