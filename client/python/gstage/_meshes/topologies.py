"""The meshes that the stream's attributes `topologies/…` and `coordsets/…` declare."""

import re
from collections.abc import Mapping
from typing import Any

from .. import _attributes
from ..errors import Invalid
from ..variable import Variable
from .cells import SHAPES
from .curvilinear import Curvilinear, Multiblock
from .elements import Elements
from .model import Source
from .particles import Particles
from .unstructured import Unstructured

Declared = Particles | Unstructured | Curvilinear | Multiblock

_PATH = re.compile(r"topologies/(.+?)/(?:type|coordset|elements/.+)")
_ELEMENT_ARRAYS = ("connectivity", "shapes", "sizes", "offsets", "ghosts")


def is_numeric(variable: Variable) -> bool:
    """Whether it holds real numbers, as coordinates have to."""
    return variable.dtype.kind in "iuf" or variable.dtype.name == "bfloat16"


def row_count(coordinates: list[Variable]) -> int | None:
    """The number of points that the variables list, or None if they are no list of points."""
    shapes = {v.shape if is_numeric(v) else () for v in coordinates}
    shape = shapes.pop()
    is_table = len(coordinates) == 1 and shape[1:] in ((1,), (2,), (3,))
    fits = not shapes and len(coordinates) <= 3 and (is_table or len(shape) == 1)
    return shape[0] if fits else None


class Topology:
    """One declaration. `mesh` raises `Invalid` if it is wrong.

    Args:
        step: Its variables by name.
        attributes: The stream's.
    """

    def __init__(self, name: str, step: Mapping[str, Variable], attributes: dict[str, Any]) -> None:
        self.name, self._step, self._attributes = name, step, attributes
        self._path = f"topologies/{name}"
        coordset = self._words(f"{self._path}/coordset")
        self._coordset = f"coordsets/{coordset[0] if coordset else name}"

    @staticmethod
    def names_in(attributes: dict[str, Any]) -> list[str]:
        return sorted({found[1] for key in attributes if (found := _PATH.fullmatch(key))})

    def _words(self, path: str) -> list[str]:
        """Blanks, as Fortran pads with, do not count. An empty string withdraws an attribute."""
        words = _attributes.words(self._attributes.get(path)) or []
        return [word.strip() for word in words if word.strip()]

    def _choice(self, path: str, choices: tuple[str, ...], default: str | None = None) -> str:
        given = self._attributes.get(path)
        words = [word.lower() for word in self._words(path)]
        if given is None and default:
            return default
        if len(words) != 1 or words[0] not in choices:
            now = "is not set" if given is None else f"is {_attributes.plain(given)!r}"
            raise Invalid(f"the attribute {path!r} {now}; it has to be one of {', '.join(choices)}")
        return words[0]

    def _integer(self, path: str, default: int = 0) -> int:
        if (given := self._attributes.get(path)) is None:
            return default
        if given.size != 1 or given.dtype.kind not in "iuf" or not float(given.item()).is_integer():
            raise Invalid(f"the attribute {path!r} has to be an integer, not {given}")
        return int(given.item())

    def _coordinate_paths(self) -> list[str]:
        path = f"{self._coordset}/values"
        each = [f"{path}/{axis}" for axis in "xyz"]
        given = [number for number, own in enumerate(each) if self._words(own)]
        return each[: given[-1] + 1] if given and not self._words(path) else [path]

    @property
    def variable_names(self) -> list[str]:
        """Those that it names, whether the step has them or not."""
        paths = [*self._coordinate_paths(), f"{self._coordset}/ghosts"]
        paths += [f"{self._path}/elements/{key}" for key in _ELEMENT_ARRAYS]
        return [name for path in paths for name in self._words(path)]

    def _variables(self, path: str, most: int = 1) -> list[Variable]:
        names = self._words(path)
        if not 1 <= len(names) <= most:
            raise Invalid(f"the attribute {path!r} has to be set to the name of a variable")
        for name in names:
            if name not in self._step:
                raise Invalid(f"the attribute {path!r} names {name!r}, which the step lacks")
        return [self._step[name] for name in names]

    def _elements(self) -> Elements:
        path = f"{self._path}/elements"
        shape = SHAPES.get(self._choice(f"{path}/shape", (*SHAPES, "mixed")))
        (connectivity,) = self._variables(f"{path}/connectivity")
        keys = [] if shape else ["shapes"]
        if not shape or shape.varies:  # Otherwise these can tell nothing new.
            optional = ("sizes", "offsets") if connectivity.ndim == 1 else ("sizes",)
            keys += [key for key in optional if self._words(f"{path}/{key}")]
        lists = {key: self._variables(f"{path}/{key}")[0] for key in keys}
        if (base := self._integer(f"{path}/index_base")) not in (0, 1):
            raise Invalid(f"the attribute '{path}/index_base' has to be 0 or 1, not {base}")
        return Elements(connectivity, shape, lists, {} if shape else self._shape_map(), base)

    def _shape_map(self) -> dict[int, int]:
        prefix = f"{self._path}/elements/shape_map/"
        found: dict[int, int] = {}
        for path in (path for path in self._attributes if path.startswith(prefix)):
            if not (shape := SHAPES.get(path.removeprefix(prefix).lower())):
                raise Invalid(
                    f"the attribute {path!r} names none of the shapes {', '.join(SHAPES)}"
                )
            if found.setdefault(number := self._integer(path), shape.vtk_type) != shape.vtk_type:
                raise Invalid(f"the attribute {path!r} is {number}, as that of another shape is")
        return found or {shape.vtk_type: shape.vtk_type for shape in SHAPES.values()}

    def _bare_mesh(self) -> Declared:
        path = f"{self._path}/type"
        if self._words(path) in (["uniform"], ["rectilinear"]):
            raise Invalid(
                "a uniform or rectilinear grid needs no topology; give its arrays the attributes "
                "'origin' and 'spacing', or 'dims'"
            )
        kind = self._choice(path, ("structured", "unstructured", "points"))
        paths = self._coordinate_paths()
        coordinates = [v for own in paths for v in self._variables(own, 3 // len(paths))]
        if kind == "structured" and all(map(is_numeric, coordinates)):
            return (Multiblock if coordinates[0].local else Curvilinear)(self.name, coordinates)
        if (count := row_count(coordinates)) is None:
            given = ", ".join(f"{v.name!r} is {v.dtype} with shape {v.shape}" for v in coordinates)
            raise Invalid(
                "the coordinates have to be real numbers, in one array of shape (N, 2) or (N, 3) "
                f"or in an array of shape (N,) for each direction; but {given}"
            )
        if kind == "points":
            return Particles(self.name, count, [Source(variable) for variable in coordinates])
        numbering = self._choice(f"{self._path}/elements/numbering", ("local", "global"), "local")
        return Unstructured(self.name, coordinates, self._elements(), numbering == "global")

    def mesh(self) -> Declared:
        mesh = self._bare_mesh()
        paths = {"vertex": f"{self._coordset}/ghosts", "element": f"{self._path}/elements/ghosts"}
        for association, path in paths.items():
            if self._words(path):
                mesh.add_ghosts(mesh.field_of(self._variables(path)[0], association))
        return mesh
