"""The meshes and particles of an openPMD series, as openPMD-api writes it through ADIOS2."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .. import _attributes
from ..errors import Invalid
from ..step import Step
from ..variable import Variable
from .amr import Placed
from .layout import COMPONENTS, Layout
from .model import Field, Source
from .particles import Particles, row_field

_ITERATION = re.compile(r"/data/(\d+/)?")
_LEVEL = re.compile(r"(.+)_lvl(\d+)")
_GROUPS = "__openPMD_groups"
_XYZ = ("x", "y", "z")


class Component(NamedTuple):
    path: str
    source: Source
    shape: tuple[int, ...]


#: A record's components by name. That of a scalar record is "".
Record = dict[str, Component]


class GridField(NamedTuple):
    name: str
    level: int | None  # None if it cannot be part of a hierarchy
    placed: Placed
    axis_names: list[str]


def is_series(step: Step) -> bool:
    return "/openPMD" in step._stream_attributes


def _iterations(names: Iterable[str]) -> list[str]:
    """The paths of those that have variables in the step. Attributes stay from earlier steps."""
    found = {match[0] for name in names if (match := _ITERATION.match(name))}
    return sorted(found, key=lambda path: (len(path), path))


def time_of(step: Step) -> Any:
    """The time of the step's last iteration in seconds, or None."""
    path = (_iterations(step) or ["/data/"])[-1]
    time = step._stream_attributes.get(f"{path}time", np.array(None))
    unit = step._stream_attributes.get(f"{path}timeUnitSI", np.array(1))
    is_known = all(each.dtype.kind in "iuf" and each.size == 1 for each in (time, unit))
    return float(time.item()) * float(unit.item()) if is_known else None


def lasting_name(name: str) -> str:
    """A path without its iteration's number: /data/100/fields/E/x gives /data/fields/E/x."""
    return "/data/" + name[match.end() :] if (match := _ITERATION.match(name)) else name


def other_iterations(step: Step, paths: Iterable[str]) -> set[str]:
    """Those of the attributes' names, or owners, that belong to iterations of other steps."""
    if not is_series(step):
        return set()
    own = {*_iterations(step), "/data/"}
    matches = ((path, _ITERATION.match(path.removeprefix(_GROUPS) + "/")) for path in paths)
    return {path for path, match in matches if match and match[0] not in own}


class Series:
    """The records of a step's iterations, which all lookups know by their paths."""

    def __init__(self, step: Step, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self._attributes = {
            f"{owner}/{name}" if owner else name: value
            for owner, own in step._attributes.items()
            for name, value in own.items()
        }
        self.iterations = _iterations(variables)

    def _text(self, path: str, default: str) -> str:
        return (_attributes.words(self._attributes.get(path)) or [default])[0]

    def _numbers(self, path: str, count: int, default: float | None = None) -> Any:
        given = self._attributes.get(path, np.array(default))
        if (
            given.dtype.kind not in "iuf"
            or given.size not in (1, count)
            or not np.isfinite(given).all()
        ):
            raise Invalid(f"the attribute {path!r} has to be {count} numbers, not {given}")
        return np.resize(given, count).astype(np.float64)

    def _is_current(self, iteration: str, path: str) -> bool:
        """openPMD-api notes the last step in which each group was there."""
        now, last = (self._attributes.get(_GROUPS + p) for p in (iteration[:-1], path))
        return now is None or last is None or bool(np.all(last >= now))

    def paths(self, iteration: str, kind: str) -> list[str]:
        """Those of the components of an iteration's "meshes" or "particles", constants too."""
        prefix = f"{iteration}{self._text(f'/{kind}Path', kind).strip('/')}/"
        stored = [name for name in self._variables if name.startswith(prefix)]
        constants = [
            path
            for key in self._attributes
            if key.startswith(prefix) and key.endswith("/value")
            if f"{(path := key.removesuffix('/value'))}/shape" in self._attributes
            and self._is_current(iteration, path)
        ]
        return sorted({*stored, *constants})

    def groups(self, iteration: str, kind: str) -> dict[str, list[str]]:
        """The paths of the components of each mesh record, or of each species, by its own path."""
        depth = f"{iteration}{self._text(f'/{kind}Path', kind).strip('/')}/".count("/")
        found = defaultdict(list)
        for path in self.paths(iteration, kind):
            if "/particlePatches/" not in path:
                found["/".join(path.split("/")[: depth + 1])].append(path)
        return found

    def _component(self, path: str) -> Component:
        (scale,) = self._numbers(f"{path}/unitSI", 1, 1)
        if (variable := self._variables.get(path)) is not None:
            if variable.dtype.kind not in "biufc":
                raise Invalid(f"{path!r} is of type {variable.dtype}, which cannot be shown")
            return Component(path, Source(variable, scale), variable.shape)
        value, shape = (self._attributes[f"{path}/{name}"] for name in ("value", "shape"))
        is_shape = shape.dtype.kind in "iu" and (shape >= 0).all()
        if value.size != 1 or value.dtype.kind not in "iufc" or not is_shape:
            raise Invalid(f"the constant {path!r} has the value {value} and the shape {shape}")
        return Component(path, Source(None, scale, value.ravel()[0]), tuple(shape.ravel().tolist()))

    def _record(self, path: str, paths: list[str]) -> Record:
        return {own[len(path) + 1 :]: self._component(own) for own in paths}

    def _place(self, path: str, component: Component) -> tuple[Placed, list[str], bool]:
        """Also returns the axes' names, and whether the values lie on points or in cells."""
        labels = _attributes.words(self._attributes.get(f"{path}/axisLabels")) or []
        count, shape = len(labels), component.shape
        has_modes = self._text(f"{path}/geometry", "") == "thetaMode" and len(shape) == count + 1
        if not 1 <= count <= 3 or len(shape) != count + has_modes:
            raise Invalid(f"{component.path!r} has shape {shape}, but the axisLabels {labels}")
        unit = self._numbers(f"{path}/gridUnitSI", count, 1)
        spacing = self._numbers(f"{path}/gridSpacing", count) * unit
        origin = self._numbers(f"{path}/gridGlobalOffset", count, 0) * unit
        given = self._attributes.get(f"{component.path}/position")
        length = len(shape) if given is not None and given.size == len(shape) else count
        position = self._numbers(f"{component.path}/position", length, 0)[-count:]
        in_cells = bool((position == 0.5).all())
        origin += 0 if in_cells else position * spacing
        named = ["x" if label == "r" and "x" not in labels else label for label in labels]
        order = slice(None, None, -1 if self._text(f"{path}/dataOrder", "C") == "F" else 1)
        directions = list(range(count))[::-1][order]
        if len(set(named) & set(_XYZ)) == count:
            directions = [_XYZ.index(label) for label in named]

        def spread(values: Any, default: Any) -> Any:
            found = dict(zip(directions, values, strict=True))
            return tuple(found.get(direction, default[direction]) for direction in range(3))

        roles = (COMPONENTS,) * has_modes + tuple(directions[order])
        layout = Layout(component.source, shape, roles, spread([in_cells] * count, [False] * 3))
        placed = Placed(
            [layout], spread(origin.tolist(), [0.0] * 3), spread(spacing.tolist(), [1.0] * 3)
        )
        return placed, list(spread(labels, _XYZ)), in_cells or not position.any()

    def grid_fields(self, path: str, paths: list[str]) -> Iterator[GridField]:
        """A record's components make one vector if they are x, y and z on one grid."""
        name = path.rpartition("/")[2]
        base, level = (m[1], int(m[2])) if (m := _LEVEL.fullmatch(name)) else (name, 0)
        record = {key: c for key, c in self._record(path, paths).items() if all(c.shape)}
        found = {key: self._place(path, component) for key, component in record.items()}
        grids = {
            (p.dims, p.origin, p.layouts[0].roles, p.layouts[0].in_cells)
            for p, _, _ in found.values()
        }
        if tuple(found) == _XYZ and len(grids) == 1 and found["x"][0].components == 1:
            placed, names, is_aligned = found["x"]
            layouts = [each.layouts[0] for each, _, _ in found.values()]
            found = {"": (placed._replace(layouts=layouts), names, is_aligned)}
        for key, (placed, names, is_aligned) in found.items():
            own = f"{base if is_aligned else name}/{key}".rstrip("/")
            yield GridField(own, level if is_aligned else None, placed, names)

    def species(self, name: str, path: str, paths: list[str]) -> Particles:
        """The particles, without their other records."""
        position, offset = (
            self._record(f"{path}/{key}", [p for p in paths if p.startswith(f"{path}/{key}/")])
            for key in ("position", "positionOffset")
        )
        if not position or not position.keys() <= set(_XYZ):
            raise Invalid(f"{path!r} needs a position with x, y or z; it has {sorted(position)}")
        # A constant keeps its shape from an earlier step if it is not written again.
        stored = [
            c for c in (*position.values(), *offset.values()) if c.source.variable is not None
        ]
        shapes = {component.shape for component in stored or position.values()}
        if len(shapes) != 1 or len(shape := next(iter(shapes))) != 1:
            raise Invalid(f"the positions of {path!r} have the shapes {sorted(shapes)}")
        zero = Source(None, constant=np.float32(0))
        places, shifts = (
            [record[axis].source if axis in record else zero for axis in _XYZ]
            for record in (position, offset)
        )
        is_shifted = any(s.variable is not None or s.constant for s in shifts)
        return Particles(name, shape[0], places, shifts if is_shifted else ())

    @staticmethod
    def records(path: str, paths: list[str]) -> dict[str, list[str]]:
        """The paths of the components of a species' other records, by their own paths."""
        found = defaultdict(list)
        for own in paths:
            name = own[len(path) + 1 :].partition("/")[0]
            if name not in ("position", "positionOffset"):
                found[f"{path}/{name}"].append(own)
        return found

    def particle_fields(self, species: Particles, path: str, paths: list[str]) -> list[Field]:
        name, record = path.rpartition("/")[2], self._record(path, paths)
        for component in record.values():
            if component.source.variable is not None:
                species.field_of(component.source.variable, None)
        if tuple(record) == _XYZ:
            return [row_field(name, [component.source for component in record.values()])]
        return [row_field(f"{name}/{key}".rstrip("/"), [c.source]) for key, c in record.items()]
