"""Putting xarray's Dataset and DataArray. _labels.py says how they travel."""

import collections
import json
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _attributes, _labels, _missing
from ._arrays import Shape, as_shape
from ._labels import Labels
from .errors import Invalid

#: Takes the name of a variable or None, that of the attribute, and its value.
PutAttribute = Callable[[str | None, str, Any], None]

_OPTIONAL = ("attrs", "hidden", "coords")
_RESERVED = ("dims", _attributes.LABELS, *_attributes.PRIVATE)


def is_labelled(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.Dataset | xarray.DataArray)


class Put(NamedTuple):
    name: str
    array: Any
    shape: Shape | None
    start: Shape | None
    joined: bool


class Placement:
    """Where a rank's part lies, by the names of the dimensions."""

    def __init__(self, value: Any, shape: Any, start: Any, joined: bool | str, rank: int) -> None:
        self._sizes: dict[Hashable, int] = dict(value.sizes)
        self._rank = rank
        self._shape = self._by_name(value, shape, "shape")
        self._start = self._by_name(value, start, "start")
        self._joined: Hashable = joined or None
        if joined is True:
            arrays = value.data_vars.values() if hasattr(value, "data_vars") else [value]
            firsts = {array.dims[0] for array in arrays if array.dims}
            if len(firsts) != 1:
                raise Invalid(f"say which of {tuple(self._sizes)} is joined, as in joined='name'")
            (self._joined,) = firsts
        if joined and (self._joined not in self._sizes or self._shape or self._start):
            raise Invalid(f"`joined` is one of {tuple(self._sizes)}, without `shape` and `start`")

    def _by_name(self, value: Any, given: Any, what: str) -> dict[Hashable, int]:
        if given is None:
            return {}
        if isinstance(given, Mapping):
            if unknown := [dim for dim in given if dim not in self._sizes]:
                raise Invalid(f"{what} has {unknown}, but the dimensions are {tuple(self._sizes)}")
            return dict(zip(given, as_shape(tuple(given.values()), what), strict=True))
        numbers = as_shape(given, what)
        orders = {a.dims for a in getattr(value, "data_vars", {0: value}).values()}
        if len(orders) != 1 or len(dims := orders.pop()) != len(numbers):
            raise Invalid(f"give {what} by the names of the dimensions, {tuple(self._sizes)}")
        return dict(zip(dims, numbers, strict=True))

    def of(self, name: str, dims: tuple[Hashable, ...], array: Any) -> Put | None:
        """A variable that lacks a divided dimension is the same on all ranks along it, and is left
        to the first of them."""
        if self._joined in dims[1:]:
            raise Invalid(f"the joined dimension {self._joined!r} is not its first; transpose it")
        if self._joined is not None:
            is_joined = self._joined in dims
            return Put(name, array, None, None, is_joined) if is_joined or not self._rank else None
        if any(start for dim, start in self._start.items() if dim not in dims):
            return None
        if not dims or not (self._shape or self._start):
            return Put(name, array, None, None, False)
        shape = tuple(self._shape.get(dim, self._sizes[dim]) for dim in dims)
        return Put(name, array, shape, tuple(self._start.get(dim, 0) for dim in dims), False)


def _is_plain(name: Any, value: Any) -> bool:
    """Whether an attribute comes back from gstage's own as an equal one."""
    if not isinstance(name, str) or name in _RESERVED:
        return False
    if not name.isprintable() or not 0 < len(name.encode()) < 256:
        return False
    if isinstance(value, list | tuple):
        kinds = {isinstance(item, str) for item in value}
        return len(kinds) == 1 and all(np.isscalar(i) and _is_plain(name, i) for i in value)
    if isinstance(value, str):
        return "\0" not in value
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biufcMmSU" and value.dtype.char not in "gG" and value.size > 0
    return isinstance(value, bytes | float | complex) or (
        isinstance(value, int) and -(2**63) <= value < 2**63
    )


class _Entry(NamedTuple):
    """A variable that is ready to be put, or the stream's attributes."""

    owner: str | None
    attributes: dict[str, Any]
    labels: Labels
    put: Put | None = None


def _entry(owner: str | None, attrs: Mapping[Any, Any], added: dict[str, Any], own: Labels) -> Any:
    """`added` are attributes for other readers, which xarray's object lacks."""
    plain = {k: v for k, v in attrs.items() if _is_plain(k, v) and k not in added}
    labels = own | {"attrs": [], "hidden": list(added)}
    for name, value in attrs.items():
        try:
            labels["attrs"] += [] if name in plain else [_labels.to_json([name, value])]
        except Invalid as error:
            raise Invalid(f"{_attributes.subject(owner, name)}: {error}") from None
    return _Entry(owner, plain | added, labels)


def _variable_entry(name: Any, variable: Any, labels: Labels, placement: Placement) -> _Entry:
    if not all(isinstance(each, str) for each in (name, *variable.dims)):
        raise Invalid(f"the name {name!r} and the dimensions {variable.dims} must be strings")
    try:
        array, form = _labels.encode(variable)
        put = placement.of(name, variable.dims, array)
    except Invalid as error:
        raise Invalid(f"{name!r}: {error}") from None
    if put and (put.joined or put.shape) and ("text" in form or "json" in form):
        # Ranks have to agree on a width, and none knows the others' strings.
        length = array.itemsize // (4 if array.dtype.kind == "U" else 1)
        width = -(-length // _labels.SHARED_WIDTH) * _labels.SHARED_WIDTH
        is_whole = not put.joined and put.shape == array.shape
        put = put if is_whole else put._replace(array=array.astype(f"{array.dtype.kind}{width}"))
    added: dict[str, Any] = {"dims": list(variable.dims)} if variable.dims else {}
    if "calendar" in form:
        added |= {"units": _labels.TIME_UNITS, "calendar": form["calendar"]}
    labels = {"ndim": array.ndim, "dtype": _labels.kind_of(array.dtype)} | labels
    entry: _Entry = _entry(name, variable.attrs, added, labels | ({"form": form} if form else {}))
    return entry._replace(put=put)


def _index_labels(value: Any, name: Hashable) -> Labels:
    """Usually a coordinate has an index if, and only if, it has its dimension's name."""
    shared = list(value.xindexes.get_all_coords(name)) if name in value.xindexes else []
    is_pandas = shared and hasattr(value.xindexes[name], "coord_dtype")
    usual = [name] if value.coords[name].dims == (name,) else []
    return {} if shared == usual or (shared and not is_pandas) else {"index": shared}


class Labeller:
    """Puts one writer's xarray objects."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._named: dict[str | None, set[str]] = {}  # the attributes that each owner has had
        self._step = -1
        self._stream: _Entry | None = None  # of the open step
        #: The open step's coordinates by their variable's name, and then by their block.
        self._coordinates: dict[str, dict[Hashable, tuple[Any, Labels]]] = {}
        self._blocks: collections.Counter[Hashable] = collections.Counter()  # of each array so far

    def _block(self, put: Put, owners: Iterable[Hashable]) -> Hashable:
        """A joined block has no start. The nth of a coordinate goes with the nth of each array."""
        return max((self._blocks[name] for name in owners), default=0) if put.joined else put.start

    def forget(self, names: Iterable[str]) -> None:
        """The last puts of these have failed, so a further try has to make them again."""
        with self._lock:
            for name in names:
                self._blocks[name] = max(self._blocks[name] - 1, 0)
                if self._coordinates.get(name):
                    self._coordinates[name].popitem()

    def _place_coordinate(
        self, value: Any, name: Any, owner: str, placement: Placement
    ) -> tuple[_Entry, Any]:
        """Arrays of a step share a coordinate if it is the same. If not, the later one gets a name
        of its own. Returns the entry, and the coordinate unless it is in the step already."""
        variable = value.coords.variables[name]
        labels = {"coordinate": name} | _index_labels(value, name)
        owners = getattr(value, "data_vars", [owner]) or [name]
        for stored in (name, f"{owner}.{name}"):
            if stored == owner and not variable.identical(getattr(value, "variable", None)):
                continue
            entry = _variable_entry(stored, variable, labels, placement)
            blocks = self._coordinates.get(stored, {})
            earlier = blocks.get(self._block(entry.put, owners)) if entry.put else None
            if earlier is None or (earlier[0].identical(variable) and earlier[1] == labels):
                return entry, None if earlier else (variable, labels)
        raise Invalid(f"the step has {owner!r} already, with another coordinate {name!r}")

    def _entries(self, name: str | None, value: Any, placement: Placement) -> list[_Entry]:
        is_dataset = hasattr(value, "data_vars")
        arrays = dict(value.data_vars) if is_dataset else {name: value}
        entries, stored, new = [], {}, []
        for key in value.coords:
            if len(shared := _index_labels(value, key).get("index", ())) > 1 and key == shared[0]:
                continue  # The tuples of a MultiIndex are made again from its levels.
            entry, found = self._place_coordinate(value, key, name or "dataset", placement)
            stored[key] = entry.owner
            if found and entry.owner not in arrays:
                entries.append(entry)
            if found and entry.put:
                new.append((entry.put, found))
        for key, array in arrays.items():
            labels: Labels = {"coords": {c: stored[c] for c in array.coords if c in stored}}
            labels |= {} if array.name == key else {"name": _labels.to_json(array.name)}
            is_coordinate = key in stored.values()
            labels |= {"coordinate": key} | _index_labels(value, key) if is_coordinate else {}
            entry = _variable_entry(key, array.variable, labels, placement)
            is_there = is_coordinate and all(put.name != key for put, _ in new)
            entries.append(entry._replace(put=None) if is_there else entry)
        if is_dataset:
            entries.append(_entry(None, value.attrs, {}, {}))
        for put, found in new:
            block = self._block(put, arrays or [put.name])
            self._coordinates.setdefault(put.name, {})[block] = found
        self._blocks.update(entry.put.name for entry in entries if entry.put)
        return entries

    def _describe(self, entry: _Entry, put_attribute: PutAttribute) -> None:
        """An attribute cannot be taken back, so the labels say which are of earlier steps."""
        named = self._named.setdefault(entry.owner, set())
        stale = named - set(entry.attributes)
        for name in stale.intersection(_missing.DECLARING) if entry.owner else ():
            put_attribute(entry.owner, name, [])
        for name, value in entry.attributes.items():
            put_attribute(entry.owner, name, value)
        labels = entry.labels | {"hidden": sorted(stale.union(entry.labels["hidden"]))}
        needed = {key: value for key, value in labels.items() if value or key not in _OPTIONAL}
        put_attribute(entry.owner, _attributes.LABELS, json.dumps(needed))
        named.update(entry.attributes)

    def prepare(
        self,
        step: int,
        name: str | None,
        value: Any,
        placement: Placement,
        put_attribute: PutAttribute,
    ) -> list[Put]:
        """Puts the attributes, and returns the arrays that are to follow them."""
        if hasattr(value, "data_vars") and name is not None:
            raise Invalid("a Dataset's variables have names of their own; call put(dataset)")
        if name is None and not hasattr(value, "data_vars") and (name := value.name) is None:
            raise Invalid("the DataArray has no name; call put(name, array)")
        with self._lock:
            if step != self._step:
                self._step, self._coordinates, self._stream = step, {}, None
                self._blocks.clear()
            entries = self._entries(name, value, placement)
            for entry in entries:
                self._describe(self._with_earlier(entry), put_attribute)
        return [entry.put for entry in entries if entry.put]

    def _with_earlier(self, entry: _Entry) -> _Entry:
        """The attributes of a step's Datasets add up."""
        if entry.owner is None and self._stream:
            attrs = self._stream.labels["attrs"] + entry.labels["attrs"]
            attributes = self._stream.attributes | entry.attributes
            entry = _Entry(None, attributes, entry.labels | {"attrs": attrs})
        self._stream = entry if entry.owner is None else self._stream
        return entry
