"""The unstructured mesh that the attribute `vtk.xml` describes, as DOLFINx's VTXWriter sets it."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from .. import _attributes
from ..errors import Invalid
from ..variable import Variable
from .cells import DUPLICATE_CELL, GHOST_ARRAY, SHAPES
from .elements import Elements
from .model import Fetch, Field, Partition
from .reads import Reads
from .topologies import row_count
from .unstructured import Unstructured

MESH_NAME = "mesh"
_IDS = "vtkOriginalPointIds"


class Schema(NamedTuple):
    """Names of variables."""

    points: str
    fields: dict[str, str]  # with their associations
    time: str | None
    used: set[str]  # all that describe the mesh


def schema_of(attributes: dict[str, Any]) -> Schema | None:
    """None unless the stream's attributes describe an unstructured mesh."""
    if not (texts := _attributes.words(attributes.get("vtk.xml"))):
        return None
    try:
        piece = ElementTree.fromstring(texts[0].strip()).find("UnstructuredGrid/Piece")
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Invalid(f"the attribute 'vtk.xml' is no XML: {error}") from None
    if piece is None:
        return None

    def arrays(group: str) -> dict[str, str]:
        found = piece.iterfind(f"{group}/DataArray")
        return {each.get("Name", ""): (each.text or "").strip() for each in found}

    points, on_points = next(iter(arrays("Points")), ""), arrays("PointData")
    time = on_points.pop("TIME", None)
    fields = dict.fromkeys(on_points, "vertex") | dict.fromkeys(arrays("CellData"), "element")
    used = {points, "connectivity", "types", _IDS, GHOST_ARRAY}
    return Schema(points, {k: v for k, v in fields.items() if k not in used}, time, used)


class VtxMesh(Unstructured):
    """Each row of its connectivity begins with the number of vertices.

    DOLFINx writes ghost cells without marking them. Their vertices' global numbers give them away.
    """

    def __init__(self, schema: Schema, step: Mapping[str, Variable]) -> None:
        for name in (schema.points, "connectivity", "types"):
            if name not in step:
                raise Invalid(f"the attribute 'vtk.xml' needs {name!r}, which the step lacks")
        points, cells, types = step[schema.points], step["connectivity"], step["types"]
        shapes = [s for s in SHAPES.values() if types.min == s.vtk_type == types.max]
        if not shapes:
            raise Invalid(f"'types' goes from {types.min} to {types.max}, and is no one cell type")
        if row_count([points]) is None or cells.ndim != 2:
            raise Invalid(f"the points have shape {points.shape}, and the cells {cells.shape}")
        elements = Elements(cells, shapes[0], {}, {}, skipped=1)
        super().__init__(MESH_NAME, [points], elements, False)
        self.geometry += [step[name] for name in ("types", _IDS, GHOST_ARRAY) if name in step]
        self._numbered = None
        if _IDS in step and len(elements.domains) > 1:
            self._numbered = Unstructured(MESH_NAME, [points], elements, False)
            self._numbered.fields.append(self.field_of(step[_IDS], "vertex"))

    @functools.cached_property
    def _repeated(self) -> list[Any]:
        """For each partition, whether an earlier one has each of its cells. This reads them all."""
        assert self._numbered
        datasets = self._numbered.fetch()
        ids = [dataset.point_data[_IDS][:, 0] for dataset in datasets]
        _, numbers, counts = np.unique(np.concatenate(ids), return_inverse=True, return_counts=True)
        own_numbers = np.split(numbers, np.cumsum([len(each) for each in ids[:-1]]))
        seen: set[bytes] = set()
        repeated = []
        for dataset, own in zip(datasets, own_numbers, strict=True):
            cells = dataset.connectivity.reshape(len(dataset.types), -1)
            shared = np.flatnonzero((counts[own] > 1)[cells].all(axis=1))
            keys = [row.tobytes() for row in np.sort(own[cells[shared]], axis=1)]
            repeated.append(np.zeros(len(cells), bool))
            repeated[-1][shared] = [key in seen for key in keys]
            seen.update(keys)
        return repeated

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        dataset = yield from super()._fetch(partition, fields, reads)
        if self._numbered:
            own = self._repeated[partition.number][partition.start[0] :][: partition.cell_count]
            dataset.cell_ghosts = own * np.uint8(DUPLICATE_CELL)
        return dataset
