"""Variables and steps as xarray's DataArray and Dataset."""

import itertools
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from . import _missing
from ._axes import Axis, Shaped, axes_of
from ._common import need


class Readable(Shaped, Protocol):
    """The part of a Variable that a DataArray is made from."""

    missing: tuple[Any, ...]

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def attrs(self) -> dict[str, Any]: ...

    def read(self) -> Any: ...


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


def _data_array(variable: Readable, axes: list[Axis]) -> Any:
    coords = {
        axis.name: axis.origin + axis.spacing * np.arange(axis.size)
        for axis in axes
        if axis.is_placed and axis.name not in variable._step
    }
    attrs = {name: value for name, value in variable.attrs.items() if name != "dims"}
    values = np.asarray(variable.read())
    if values.dtype.kind in "Mm":  # xarray has no multiples of a unit, such as 15 minutes
        values = values.astype(f"{values.dtype.kind}8[{np.datetime_data(values.dtype)[0]}]")
    if variable.missing:
        values = _missing.blanked(values, _missing.find(values, variable.missing))
        attrs = {name: value for name, value in attrs.items() if name not in _missing.DECLARING}
    dims = [axis.name for axis in axes]
    array = need("xarray", "to_xarray").DataArray(values, coords, dims, variable.name, attrs)
    if variable.missing:  # as xarray keeps it of a file, so that it can write one again
        array.encoding = {_missing.FILL_VALUE: variable.missing[0], "dtype": variable.dtype}
    return array


def data_array(variable: Readable) -> Any:
    return _data_array(variable, _named_axes(variable))


def dataset(variables: Mapping[str, Readable], attrs: dict[str, Any]) -> Any:
    """Axes of one name that differ in size or place, as on a staggered grid, are numbered. xarray
    would refuse them, or else merge them and pad each variable with NaN."""
    known: dict[str, tuple[int, float, float]] = {}

    def distinct(axis: Axis) -> Axis:
        place = (axis.size, axis.origin, axis.spacing)
        numbered = (f"{axis.name}_{number}" for number in itertools.count(1))
        names = itertools.chain([str(axis.name)], numbered)
        return axis._replace(name=next(n for n in names if known.setdefault(n, place) == place))

    arrays = {
        name: _data_array(variable, list(map(distinct, _named_axes(variable))))
        for name, variable in variables.items()
    }
    return need("xarray", "to_xarray").Dataset(arrays, attrs=attrs)
