"""The shapes of cells, and VTK's numbers for them and for ghosts."""

from collections.abc import Callable
from typing import NamedTuple

#: The name of the array in which VTK keeps the bits below.
GHOST_ARRAY = "vtkGhostType"
DUPLICATE_POINT = 1
DUPLICATE_CELL = 1
REFINED_CELL = 8
HIDDEN_CELL = 32
#: Of a cell under a finer level. Many of VTK's filters count one that is only refined.
COVERED_CELL = REFINED_CELL | HIDDEN_CELL


class CellShape(NamedTuple):
    vtk_type: int
    size: int  # the number of its vertices, or the least number if that can vary
    varies: bool = False
    sizes: tuple[int, ...] = ()  # all the numbers that it can have, if only some make sense


def _lagrange(vtk_type: int, size_of: Callable[[int], int], *others: int) -> CellShape:
    """`size_of` takes the number of vertices along an edge. VTK goes up to order 10."""
    return CellShape(vtk_type, size_of(2), True, (*map(size_of, range(2, 12)), *others))


#: By their names in the Blueprint, which has none for those of higher order.
SHAPES = {
    "point": CellShape(1, 1),
    "line": CellShape(3, 2),
    "tri": CellShape(5, 3),
    "polygonal": CellShape(7, 3, varies=True),
    "quad": CellShape(9, 4),
    "tet": CellShape(10, 4),
    "hex": CellShape(12, 8),
    "wedge": CellShape(13, 6),
    "pyramid": CellShape(14, 5),
    "line3": CellShape(21, 3),
    "tri6": CellShape(22, 6),
    "quad8": CellShape(23, 8),
    "tet10": CellShape(24, 10),
    "hex20": CellShape(25, 20),
    "wedge15": CellShape(26, 15),
    "pyramid13": CellShape(27, 13),
    "quad9": CellShape(28, 9),
    "hex27": CellShape(29, 27),
    "lagrange_line": CellShape(68, 2, varies=True),
    "lagrange_tri": _lagrange(69, lambda n: n * (n + 1) // 2, 7),
    "lagrange_quad": _lagrange(70, lambda n: n**2),
    "lagrange_tet": _lagrange(71, lambda n: n * (n + 1) * (n + 2) // 6, 15),
    "lagrange_hex": _lagrange(72, lambda n: n**3),
    "lagrange_wedge": _lagrange(73, lambda n: n * n * (n + 1) // 2, 21),
}
