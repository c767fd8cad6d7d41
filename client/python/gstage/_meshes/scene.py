"""Sorting a step's variables into meshes."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _attributes, _dtypes
from ..errors import Error, Invalid
from ..step import Step
from ..variable import Variable
from . import openpmd, placing, vtx
from .amr import Hierarchy, Placed, amr_field
from .grids import Rectilinear, Uniform
from .layout import grid_field
from .model import Field, Mesh, Source
from .particles import Particles, is_table
from .topologies import Declared, Topology, row_count

_USUAL_POSITIONS = (("position",), ("x", "y", "z"), ("x", "y"))


def _other_time(step: Step) -> Any:
    """The time as the conventions of other projects give it."""
    if openpmd.is_series(step):
        return openpmd.time_of(step)
    with contextlib.suppress(Invalid):  # The scene reports it.
        if (schema := vtx.schema_of(step._stream_attributes)) and schema.time:
            given = step.get(schema.time)
            return given if given is not None and given.size == 1 else None
    return None


def time_of(step: Step) -> float:
    """The scalar `time`, or else the attribute, or else openPMD's, or else the step's number."""
    given = step.get("time")
    time = given if given is not None and not given.ndim else step._stream_attributes.get("time")
    values = np.asarray(_other_time(step) if time is None else time)
    return float(values.item() if values.dtype.kind in "iuf" and values.size == 1 else step.number)


def _names_of(mesh: Mesh, field: Field) -> set[str]:
    return {field.name, f"{mesh.name}/{field.name}", *(v.name for v in field.variables)}


class _Sorter:
    """Finds the place of each of a step's variables."""

    def __init__(self, step: Step) -> None:
        self._attributes = step._attributes
        self.meshes: dict[object, Mesh] = {}
        self.others: list[Variable] = []
        #: Each with the names of the variables and fields that it concerns.
        self.problems: list[tuple[set[str], Error]] = []
        self._variables: dict[str, Variable] = {}
        for name in step:
            with self._reporting([name]):
                self._variables[name] = step[name]
        self._taken: set[str] = set()
        self._declared: dict[str, Declared] = {}
        self._topologies: set[str] = set()  # the names of those, and of the broken ones
        #: The levels of each field, by the prefix of its meshes' names and its own name.
        self._levels: dict[tuple[str, str], dict[int, tuple[Placed, Sequence[str]]]]
        self._levels = defaultdict(dict)
        if openpmd.is_series(step):
            self._sort_series(openpmd.Series(step, self._variables))
        with self._reporting(self._variables):
            if schema := vtx.schema_of(self._attributes.get(None, {})):
                self._sort_vtx(schema)
        self._declare(step)
        self._implied = self._implied_levels()
        for name, variable in self._variables.items():
            if name not in self._taken:
                with self._reporting([name]):
                    self._sort(variable)
        self._build_hierarchies()
        self._taken.update(v.name for mesh in self.meshes.values() for v in mesh.geometry)
        self.others = [variable for variable in self.others if variable.name not in self._taken]

    @contextlib.contextmanager
    def _reporting(self, names: Iterable[str], subject: str = "") -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.problems.append((set(names), Invalid(f"{subject}: {error}") if subject else error))

    def _words(self, owner: str | None, name: str) -> tuple[str, ...]:
        words = _attributes.words(self._attributes.get(owner, {}).get(name)) or ()
        return tuple(word.strip() for word in words if word.strip())

    def _sort_series(self, series: openpmd.Series) -> None:
        for iteration in series.iterations:
            prefix = iteration.removeprefix("/data/") if len(series.iterations) > 1 else ""
            found: list[openpmd.GridField] = []
            for path, paths in series.groups(iteration, "meshes").items():
                self._taken.update(paths)
                with self._reporting([*paths, path.rpartition("/")[2]]):
                    found += series.grid_fields(path, paths)
            is_refined = any(field.level for field in found)
            for name, level, placed, axis_names in found:
                if is_refined and level is not None:
                    self._levels[prefix, name][level] = placed, axis_names
                else:
                    self._add_uniform(prefix, name, placed, axis_names)
            for path, paths in series.groups(iteration, "particles").items():
                self._taken.update(paths)
                name = prefix + path.rpartition("/")[2]
                with self._reporting([*paths, name]):
                    self.meshes[path] = species = series.species(name, path, paths)
                    for record, components in series.records(path, paths).items():
                        with self._reporting([*components, record.rpartition("/")[2]]):
                            species.fields += series.particle_fields(species, record, components)

    def _sort_vtx(self, schema: vtx.Schema) -> None:
        self._taken.update(schema.used, schema.fields)
        self.meshes["vtx"] = mesh = vtx.VtxMesh(schema, self._variables)
        for name, association in schema.fields.items():
            if name in self._variables:
                with self._reporting([name]):
                    mesh.fields.append(mesh.field_of(self._variables[name], association))

    def _declare(self, step: Step) -> None:
        attributes = self._attributes.get(None, {})
        for name in Topology.names_in(attributes):
            topology = Topology(name, step, attributes)
            used = topology.variable_names
            self._taken.update(used)
            users = [v for v in self._variables if self._words(v, "topology") == (name,)]
            if used and not users and not any(each in step for each in used):
                continue  # The mesh is not written in this step.
            self._topologies.add(name)
            with self._reporting([name, *used, *users], f"mesh {name!r}"):
                self.meshes["topology", name] = self._declared[name] = topology.mesh()

    def _implied_levels(self) -> dict[str, tuple[str, int]]:
        """The variable that has a field's own name is its level 0, unless another one is."""
        known = set()
        for variable in self._variables.values():
            with contextlib.suppress(Invalid):  # It is reported when the variable is sorted.
                known.add(placing.level_of(variable))
        return {each[0]: (each[0], 0) for each in known if each and (each[0], 0) not in known}

    def _sort(self, variable: Variable) -> None:
        name = variable.name
        if _dtypes.is_opaque(variable.dtype) or not variable.ndim:
            self.others.append(variable)
        elif topology := self._words(name, "topology"):
            self._add_to_topology(variable, topology[0])
        elif level := placing.level_of(variable) or self._implied.get(name):
            self._add_level(variable, *level)
        elif not (
            self._add_to_particles(variable, self._positions(name))
            or self._add_where_it_fits(variable)
            or self._add_to_particles(variable, self._default_positions(name))
            or self._add_to_grid(variable)
        ):
            self.others.append(variable)

    @staticmethod
    def _field_on(mesh: Declared, variable: Variable) -> Field:
        words = placing.associations(variable, {2, 3})
        return mesh.field_of(variable, min(words) if words else None)  # Staggered is "element".

    def _add_to_topology(self, variable: Variable, name: str) -> None:
        if mesh := self._declared.get(name):
            mesh.fields.append(self._field_on(mesh, variable))
        elif name not in self._topologies:
            raise Invalid(
                f"{variable.name!r} lies on the topology {name!r}, but the stream has no attribute "
                f"'topologies/{name}/type'"
            )

    def _add_where_it_fits(self, variable: Variable) -> bool:
        """For a variable that names no topology, and does not place itself on a grid."""
        if any(placing.own_attribute(variable, name) for name in ("origin", "spacing")):
            return False
        fitting, faults = {}, []
        has_rows = variable.joined or is_table(variable)
        for name, mesh in self._declared.items():
            try:
                if has_rows or mesh.kind == "structured":
                    fitting[name] = self._field_on(mesh, variable)
            except Invalid as error:
                faults.append(error)
        if not fitting and has_rows:
            if faults and placing.own_attribute(variable, "association"):
                raise faults[0]
            if variable.ndim == 2 and len(self._declared) < len(self._topologies):
                self.others.append(variable)  # It may belong to a broken mesh, so it is no image.
                return True
        names = [name for name in self._words(None, "topology") if name in fitting] or [*fitting]
        if len(names) > 1:
            raise Invalid(f"{variable.name!r} fits the meshes {names}; set its 'topology' to one")
        for name in names:
            self._declared[name].fields.append(fitting[name])
        return bool(names)

    def _are_positions(self, names: Sequence[str]) -> bool:
        found = [self._variables[name] for name in names if name in self._variables]
        is_flat = len(found) == 1 and found[0].shape[1:] in ((), (1,))
        return len(found) == len(names) and not is_flat and row_count(found) is not None

    def _positions(self, owner: str | None) -> tuple[str, ...]:
        names = tuple(_attributes.words(self._attributes.get(owner, {}).get("positions")) or ())
        if not any(name in self._variables for name in names):
            return ()
        if not self._are_positions(names):
            raise Invalid(
                f"the attribute 'positions' is {names}; it must name a variable of shape (N, 2) or "
                "(N, 3), or two or three of shape (N,)"
            )
        return names

    def _default_positions(self, name: str) -> tuple[str, ...]:
        if self._positions(name) or not is_table(self._variables[name]):
            return ()
        # Without an attribute, x and y can as well be the coordinates along a grid's axes.
        usual = (n for n in _USUAL_POSITIONS if n[0] not in self._taken and self._are_positions(n))
        return self._positions(None) or next(
            (n for n in usual if len(n) == 1 or self._variables[n[0]].joined), ()
        )

    def _add_to_particles(self, variable: Variable, positions: tuple[str, ...]) -> bool:
        points = [self._variables[name] for name in positions]
        if not points or not is_table(variable) or len(variable) != len(points[0]):
            return False
        new = Particles(positions[0], len(variable), [Source(each) for each in points])
        mesh = self.meshes.setdefault(("positions", positions), new)
        if variable.name not in positions:
            mesh.fields.append(new.field_of(variable, None))
        return True

    def _add_uniform(
        self, prefix: str, name: str, placed: Placed, axis_names: Sequence[str]
    ) -> None:
        place = placed.dims, placed.origin, placed.spacing
        new = Uniform(prefix + name, *place)
        new.axis_names = axis_names
        self.meshes.setdefault((prefix, *place), new).fields.append(
            grid_field(name, placed.layouts)
        )

    @staticmethod
    def _placed(placement: placing.Placement) -> Placed:
        origin, spacing = zip(*((t.origin, t.spacing) for t in placement.ticks), strict=True)
        return Placed([placement.layout], origin, spacing)

    def _add_to_grid(self, variable: Variable) -> bool:
        if not (placement := placing.place(variable, self._variables)):
            return False
        layout, ticks, axis_names = placement
        if all(each.variable is None for each in ticks):
            self._add_uniform("", variable.name, self._placed(placement), axis_names)
            return True
        new = Rectilinear(variable.name, layout.dims, ticks)
        new.axis_names = axis_names
        key = layout.dims, *(t if t.variable is None else t.variable.name for t in ticks)
        self.meshes.setdefault(key, new).fields.append(grid_field(variable.name, [layout]))
        return True

    def _add_level(self, variable: Variable, name: str, level: int) -> None:
        if not (placement := placing.place(variable, self._variables)):
            self.others.append(variable)
        elif any(ticks.variable is not None for ticks in placement.ticks):
            self._add_to_grid(variable)
        elif level in self._levels["", name]:
            raise Invalid(f"{variable.name!r} is level {level} of {name!r}, as another variable is")
        else:
            self._levels["", name][level] = self._placed(placement), placement.axis_names

    def _build_hierarchies(self) -> None:
        found: defaultdict[str, list[Hierarchy]] = defaultdict(list)
        for (prefix, name), levels in self._levels.items():
            placed = {level: each for level, (each, _) in levels.items()}
            variables = [
                v for each in placed.values() for v in grid_field(name, each.layouts).variables
            ]
            with self._reporting([name, *(variable.name for variable in variables)]):
                field = amr_field(name, placed)
                if not (mesh := next((m for m in found[prefix] if m.takes(field)), None)):
                    self.meshes["amr", prefix, name] = mesh = Hierarchy(prefix + name)
                    mesh.axis_names = next(iter(levels.values()))[1]
                    found[prefix].append(mesh)
                mesh.fields.append(field)


class Scene:
    """Sorts a step's variables into meshes, from the index alone.

    Args:
        names: The variables, fields or declared meshes that are wanted; by default all. The
            variables that hold a mesh's geometry are used whether they are named or not.

    Attributes:
        meshes (list[Mesh]): Those that have one of `names`, with the fields that are named.
        others (list[Variable]): The variables among `names` that lie on no mesh.
        problems (list[Error]): One for each mesh or field that is left out, which says why.
    """

    def __init__(self, step: Step, names: Iterable[str] | None = None) -> None:
        sorter = _Sorter(step)
        wanted = None if names is None else set(names)

        def is_wanted(known: Iterable[str]) -> bool:
            return wanted is None or not wanted.isdisjoint(known)

        self.others = [variable for variable in sorter.others if is_wanted([variable.name])]
        problems = {str(error): error for known, error in sorter.problems if is_wanted(known)}
        self.problems = list(problems.values())
        self.meshes: list[Mesh] = []
        used: set[str] = set()
        for mesh in sorter.meshes.values():
            while mesh.name in used:
                mesh.name += "_"
            used.add(mesh.name)
            named = (field for field in mesh.fields if is_wanted(_names_of(mesh, field)))
            mesh.fields = [field for field in named if self._can_read(field.variables)]
            stands_alone = mesh.kind in ("structured", "unstructured", "points")
            own = [mesh.name, *(variable.name for variable in mesh.geometry)]
            if mesh.fields or (stands_alone and is_wanted(own)):
                mesh.complete()
                self.meshes += [mesh] if self._can_read(mesh.geometry) else []
            elif not stands_alone:  # These are 1-D coordinates, which are data in their own right.
                self.others += [
                    variable for variable in mesh.geometry if is_wanted([variable.name])
                ]

    def _can_read(self, variables: Iterable[Variable]) -> bool:
        """An overlap that the writer has not declared would fail a whole fetch."""
        try:
            for variable in variables:
                variable._has_holes  # noqa: B018 (this needs the global array)
        except Error as error:
            self.problems.append(error)
            return False
        return True

    def find(self, name: str) -> tuple[Mesh, Field] | None:
        """The field that has this name, or of which this variable is a component or a level.

        Where meshes have fields of one name, `MESH/FIELD` chooses among them.
        """
        pairs = ((mesh, field) for mesh in self.meshes for field in mesh.fields)
        return next((pair for pair in pairs if name in _names_of(*pair)), None)
