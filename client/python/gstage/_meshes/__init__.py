"""A step's meshes, as viewers and VTKHDF see them. docs/meshes.md states the convention.

`Scene` sorts a step's variables into meshes, from the index alone. A `Mesh` lists its partitions,
and fetches any of them as `Dataset`s of NumPy arrays. Nothing here imports VTK.
"""

from .model import Dataset, Field, Level, Mesh, Partition
from .reads import for_vtk, read_shown
from .scene import Scene, time_of

__all__ = [
    "Dataset",
    "Field",
    "Level",
    "Mesh",
    "Partition",
    "Scene",
    "for_vtk",
    "read_shown",
    "time_of",
]
