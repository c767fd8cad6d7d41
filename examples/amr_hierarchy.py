"""Follows a wave packet with three levels of pyAMReX, and puts them on the stream "packet"."""

from collections.abc import Iterator
from typing import Any

import amrex.space3d as amr
import gstage
import numpy as np

STEPS, CELLS = 5, 32


def sampled(boxes: Any, geometry: Any, centre: float, is_nodal: bool) -> Any:
    """A MultiFab of the packet, with a layer of ghost cells."""
    boxes = amr.BoxArray(boxes)
    boxes.convert(amr.IntVect(int(is_nodal)))
    field = amr.MultiFab(boxes, amr.DistributionMapping(boxes), 1, 1)
    for box in field:
        values = field.array(box).to_xp()[..., 0]
        index = np.moveaxis(np.indices(values.shape), 0, -1) + list(box.fabbox().small_end)
        places = (index + (0 if is_nodal else 0.5)) * geometry.data().CellSize()
        radius = np.linalg.norm(places - (centre, 0.5, 0.5), axis=-1)
        values[...] = np.exp(-25 * radius**2) * np.cos(30 * radius) ** 2
    return field


def hierarchy(number: int) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each level's geometry and fields. A level is half as wide as the one before."""
    centre = 0.375 + number / 16
    for level in range(3):
        cells = CELLS << level
        domain = amr.Box(amr.IntVect(0), amr.IntVect(cells - 1))
        geometry = amr.Geometry(domain, amr.RealBox([0, 0, 0], [1, 1, 1]), 0, [0, 0, 0])
        first = [int(x * cells) - CELLS // 2 if level else 0 for x in (centre, 0.5, 0.5)]
        boxes = amr.BoxArray(amr.Box(amr.IntVect(*first), amr.IntVect(*first) + (CELLS - 1)))
        boxes.max_size(16)
        kinds = {"phi": True, "rho": False}
        yield geometry, {name: sampled(boxes, geometry, centre, kinds[name]) for name in kinds}


def main() -> None:
    with gstage.Writer("packet") as writer:
        for number in range(STEPS):
            with writer.step() as step:
                for level, (geometry, fields) in enumerate(hierarchy(number)):
                    for name, field in fields.items():
                        gstage.mesh.multifab(step, name, level, field, geometry)


if __name__ == "__main__":
    amr.initialize(["amrex.verbose=0", "tiny_profiler.enabled=0"])
    main()
    amr.finalize()
