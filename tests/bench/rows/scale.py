"""The cost of a step's index, against the number of blocks and of daemons."""

import contextlib
import tempfile
from collections.abc import Iterator

from figures import Figure, Row
from machine import Machine
from processes import Daemon, run_together

CASES = [(1, 1000), (1, 10_000), (1, 100_000), (1, 400_000), (4, 6400), (16, 25_600), (64, 102_400)]


def index_row(daemons: int, blocks: int) -> Row:
    def measure(machine: Machine) -> Iterator[Figure]:
        config = {"backend": "host", "threads": 1, "memory": {"host": "16G"}, "log": "error"}
        with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
            for node in range(daemons):
                daemon = stack.enter_context(Daemon(directory, config, f"n{node}"))
            command = ["bench_index", str(daemons), str(blocks)]
            [[result]] = run_together([command], daemon.environment)
            stored = daemon.status()["memory"]["index_bytes"] * daemons / result["steps"]
        yield Figure("index", result["index_ms"], "ms", result)
        yield Figure("on the wire", result["wire_bytes"] / blocks, "B/block")
        yield Figure("in the reader", result["reader_bytes"] / blocks, "B/block")
        yield Figure("in the daemons", stored / blocks, "B/block")

    return Row(f"scale/{daemons}-daemons/{blocks}-blocks", measure)


ROWS = [index_row(daemons, blocks) for daemons, blocks in CASES]
