"""Writes a step to each of N daemons, and sums it with dask.distributed. usage: dask_sum.py N"""

import importlib
import json
import os
import sys
import time

import gstage
import numpy as np
from distributed import Client

PLANES, SIDE = 32, 1024


def main() -> None:
    daemons, total = int(sys.argv[1]), 0
    for rank in range(daemons):
        block = np.random.default_rng(rank).integers(0, 2**32, (PLANES, SIDE, SIDE), np.uint32)
        total += int(block.sum())
        os.environ["GSTAGE_NODE"] = f"n{rank}"
        with gstage.Writer("s", rank=rank, size=daemons) as writer, writer.step() as step:
            step.put("u", block, joined=True)
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with Client(n_workers=daemons, threads_per_worker=1, **local) as client:
        client.run(lambda: [importlib.import_module(m) for m in ("gstage", "dask.array")] and None)
        importlib.import_module("dask.array")
        with gstage.Reader("s") as reader:
            u = reader.next_step()["u"]
            began = time.perf_counter()
            is_right = int(u.to_dask().sum().compute()) == total
            seconds = time.perf_counter() - began
    print(json.dumps({"is_right": is_right, "seconds": seconds, "bytes": u.nbytes}))


if __name__ == "__main__":
    main()
