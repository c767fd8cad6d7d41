"""Which of a step's meshes go to which output."""

import functools
from collections.abc import Collection

from .. import _native
from .._meshes import Mesh, Scene
from .._meshes.model import box_partition
from ..errors import Error, NotFound
from ..step import Step

PORTS = ("Grid", "Particles")


def _close_small_holes(mesh: Mesh) -> None:
    """A grid that is at least half written stays in one piece, which more filters can take."""
    written = sum(partition.cell_count for partition in mesh.partitions)
    if mesh.dims and 2 * written >= (whole := box_partition(0, (0, 0, 0), mesh.dims)).cell_count:
        mesh.partitions = [whole]


class Shown:
    """The meshes that have a ticked array, or all if none is ticked. It fetches nothing."""

    def __init__(self, step: Step, ticked: Collection[str]) -> None:
        self.step, self._ticked = step, ticked
        self._scene = Scene(step, sorted(ticked) if ticked else None)
        self.problems = list(self._scene.problems)
        if not (ticked or self._scene.meshes or self.problems) and any(
            v.ndim for v in self._scene.others
        ):
            self.problems.append(
                NotFound("no array of the step lies on a grid, a mesh or particles")
            )
        self.by_port: tuple[list[Mesh], list[Mesh]] = [], []
        for mesh in self._scene.meshes:
            try:
                _close_small_holes(mesh)
                self.by_port[mesh.kind == "points"].append(mesh)
            except Error as error:
                self.problems.append(error)

    @functools.cached_property
    def offered(self) -> list[str]:
        """The names that can be ticked. That of a mesh's geometry shows the mesh without fields."""
        scene = Scene(self.step) if self._ticked else self._scene
        names = {field.name for mesh in scene.meshes for field in mesh.fields}
        for mesh in scene.meshes:
            if mesh.kind == "points" or not mesh.fields:
                names.update(variable.name for variable in mesh.geometry)
        return sorted(names)

    def fetched_bytes(self) -> int:
        """A running count. It does not ask the `Reader`, which only rank 0 has."""
        return self.step._open.call(_native.traffic)[1]
