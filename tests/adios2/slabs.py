"""An ADIOS2 program for several ranks that knows nothing of gstage: slabs.py FILE"""

import sys

import adios2
import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
with adios2.Stream(sys.argv[1], "w", comm) as output:
    for _ in output.steps(3):
        rng = np.random.default_rng([output.current_step(), comm.rank])
        # Neighbours share a row of nodes, and disagree about it.
        shape, start = [4 * comm.size + 1, 6], [4 * comm.rank, 0]
        output.write("nodes", rng.random((5, 6)), shape, start, [5, 6])
        count = [int(rng.integers(1, 5)), 2 + comm.rank]
        output.write("cells", rng.integers(0, 99, count), [], [], count)
        output.write("time", rng.random())
        output.write("title", f"step {output.current_step()}")
        output.write_attribute("units", "m", "nodes")
