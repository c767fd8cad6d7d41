"""Variables and steps as xarray's DataArray and Dataset."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from . import _attributes, _labels, _missing
from ._axes import Axis, Shaped, axes_of
from ._common import need
from ._labels import Labels


class Readable(Shaped, Protocol):
    """The part of a Variable that a DataArray is made from."""

    missing: tuple[Any, ...]

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def attrs(self) -> dict[str, Any]: ...

    def read(self) -> Any: ...
    def to_dask(self) -> Any: ...


def _named_axes(variable: Readable) -> list[Axis]:
    """An axis without a name gets one from its place and its size, so that arrays combine in
    xarray as they do in NumPy. The rows of joined arrays go together whatever follows them."""
    axes = axes_of(variable)
    places = [f"axis{len(axes) - 1 - number}" for number in range(len(axes))]
    for number, axis in enumerate(axes):
        if axis.direction is not None:
            places[number] = "xyz"[axis.direction]
    if variable.joined:
        places[0] = "row"
    return [
        axis._replace(name=axis.name or f"{place}_{axis.size}")
        for axis, place in zip(axes, places, strict=True)
    ]


@dataclasses.dataclass
class Layout:
    """What a variable is in xarray, by the index alone."""

    variable: Any
    dims: list[str]
    attrs: dict[Any, Any]
    #: Empty unless it was put from xarray. It then comes back as it was, fill values included.
    labels: Labels
    #: The coordinates that follow from `origin` and `spacing`.
    axes: dict[str, Any]

    @property
    def missing(self) -> tuple[Any, ...]:
        return () if self.labels else tuple(self.variable.missing)

    @property
    def form(self) -> Labels:
        return dict(self.labels.get("form", {}))


def _labelled(variable: Readable, labels: Labels) -> Layout:
    attributes = variable._step.attributes_of(variable.name)
    dims = _attributes.words(attributes["dims"]) if variable.shape else []
    return Layout(variable, dims or [], _labels.attrs_of(attributes, labels), labels, {})


def _plain(variable: Readable, axes: list[Axis]) -> Layout:
    placed = {
        str(axis.name): axis.origin + axis.spacing * np.arange(axis.size)
        for axis in axes
        if axis.is_placed and axis.name not in variable._step
    }
    hidden = ("dims", *_labels.ABOUT_BLOCKS, *(_missing.DECLARING if variable.missing else ()))
    attrs = {name: value for name, value in variable.attrs.items() if name not in hidden}
    return Layout(variable, [str(axis.name) for axis in axes], attrs, {}, placed)


def layouts_of(variables: Iterable[Readable]) -> dict[str, Layout]:
    """Dimensions of one name that differ in size or place, as on a staggered grid, are numbered.
    xarray would refuse them, or else merge them and pad each variable with NaN."""
    known: dict[str, tuple[Any, ...]] = {}

    def distinct(name: str, *place: Any) -> str:
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
        return next(each for each in names if known.setdefault(each, place) == place)

    layouts = {}
    for variable in variables:
        if (labels := _labels.of(variable)) is None:
            axes = [
                axis._replace(name=distinct(str(axis.name), axis.size, axis.origin, axis.spacing))
                for axis in _named_axes(variable)
            ]
            layouts[variable.name] = _plain(variable, axes)
            continue
        layout = layouts[variable.name] = _labelled(variable, labels)
        stored = labels.get("coords", {}) | {labels.get("coordinate"): variable.name}
        layout.dims = [
            stored[dim] if stored.get(dim, dim) != dim else distinct(dim, size, 0.0, 1.0)
            for dim, size in zip(layout.dims, variable.shape, strict=True)
        ]
    return layouts


def restored(values: Any, missing: tuple[Any, ...], form: Labels) -> Any:
    """Turns values as they were read into those that xarray is to have."""
    if values.dtype.kind in "Mm":  # xarray has no multiples of a unit, such as 15 minutes
        unit = np.datetime_data(values.dtype)[0]
        values = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False)
    if missing:
        values = _missing.blanked(values, _missing.find(values, missing))
    return _labels.decode(values, form)


def restored_dtype(dtype: np.dtype[Any], missing: tuple[Any, ...], form: Labels) -> np.dtype[Any]:
    """The type that `restored` gives if there are missing values."""
    found: np.dtype[Any] = restored(np.empty(0, dtype), (), form).dtype
    return np.promote_types(found, np.float32) if missing and found.kind in "iub" else found


def restored_as(values: Any, missing: tuple[Any, ...], form: Labels, to: np.dtype[Any]) -> Any:
    return restored(values, missing, form).astype(to, copy=False)


def _variable(layout: Layout, lazy: bool) -> Any:
    variable, missing, form = layout.variable, layout.missing, layout.form
    is_index = layout.dims == [layout.labels.get("coordinate", variable.name)]
    if lazy and not (is_index or layout.labels.get("index") or "pandas" in form):
        values, dtype = variable.to_dask(), restored_dtype(variable.dtype, missing, form)
        if missing or form or dtype != variable.dtype:
            meta = np.empty((0,) * variable.ndim, dtype)
            values = values.map_blocks(restored_as, missing, form, dtype, meta=meta)
    else:
        values = restored(np.asarray(variable.read(), variable.dtype), missing, form)
        values = _labels.decode_pandas(values, form) if "pandas" in form else values
    # The encoding is as xarray keeps it of a file, so that it can write one again.
    encoding = {_missing.FILL_VALUE: missing[0], "dtype": variable.dtype} if missing else None
    return need("xarray", "to_xarray").Variable(layout.dims, values, layout.attrs, encoding)


def with_indexes(made: Any, layouts: Mapping[str, Layout]) -> Any:
    """Gives the coordinates the indexes that they were put with."""
    wanted = {name: layout.labels.get("index") for name, layout in layouts.items()}
    made = made.drop_indexes(
        [n for n, index in wanted.items() if index == [] and n in made.xindexes]
    )
    for names in dict.fromkeys(tuple(index) for index in wanted.values() if index):
        levels = list(names[1:] or names)
        if all(name in made.coords and made[name].ndim == 1 for name in levels):
            made = made.set_xindex(levels)
    return made


def data_array(variable: Readable, lazy: bool) -> Any:
    lookup: Callable[..., Readable] = type(variable)
    labels = _labels.of(variable)
    layout = _labelled(variable, labels) if labels else _plain(variable, _named_axes(variable))
    coordinates = {}
    for name, stored in layout.labels.get("coords", {}).items():
        found = lookup(variable._step, stored) if stored in variable._step else None
        if found is not None and (own := _labels.of(found)):
            coordinates[name] = _labelled(found, own)
    coords = layout.axes | {name: _variable(each, lazy) for name, each in coordinates.items()}
    values = _variable(layout, lazy)
    made = need("xarray", "to_xarray").DataArray(values, coords)
    made.name = _labels.from_json(layout.labels.get("name", variable.name))
    made.encoding = values.encoding
    return with_indexes(made, coordinates)


def stream_attrs(attributes: Mapping[str, Any]) -> dict[Any, Any]:
    return _labels.attrs_of(attributes, _labels.parse(attributes) or {})


def dataset(variables: Mapping[str, Readable], attributes: Mapping[str, Any], lazy: bool) -> Any:
    layouts = layouts_of(variables.values())
    coords = {name: axis for layout in layouts.values() for name, axis in layout.axes.items()}
    arrays: dict[str, Any] = {}
    for name, layout in layouts.items():
        (coords if "coordinate" in layout.labels else arrays)[name] = _variable(layout, lazy)
    made = need("xarray", "to_xarray").Dataset(arrays, coords, stream_attrs(attributes))
    return with_indexes(made, layouts)
