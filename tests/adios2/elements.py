"""DOLFINx writes a function with its VTXWriter, which takes no settings: elements.py FILE"""

import sys

from dolfinx import fem, io, mesh
from mpi4py import MPI

square = mesh.create_unit_square(MPI.COMM_WORLD, 6, 5)
u = fem.Function(fem.functionspace(square, ("Lagrange", 1)), name="u")
with io.VTXWriter(square.comm, sys.argv[1], [u]) as output:
    for time in (0.0, 0.5, 1.0):
        u.interpolate(lambda x, time=time: x[0] * x[1] + time)
        output.write(time)
