"""A reduction by dask.distributed over a step on 4 daemons, which count the bytes they send."""

import contextlib
import importlib.util
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, Row
from machine import Machine
from processes import Daemon, Failure, Skip, run_together

DAEMONS = 4


def measure(machine: Machine) -> Iterator[Figure]:
    if not importlib.util.find_spec("distributed"):
        raise Skip("needs dask.distributed")
    config = {"backend": "host", "threads": 1, "memory": {"host": "512M"}}
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(Daemon(directory, config, f"n{n}")) for n in range(DAEMONS)]
        for contact in Path(directory).glob(
            "*.contact"
        ):  # The store is out of reach, as from afar.
            contact.write_text(re.sub(r"(?m)^store = .*\n", "", contact.read_text()))
        command = [sys.executable, str(Path(__file__).parents[1] / "dask_sum.py"), str(DAEMONS)]
        [[result]] = run_together([command], daemons[0].environment)
        sent = [daemon.status()["out_bytes"] for daemon in daemons]
    if not result["is_right"]:
        raise Failure("the sum is wrong")
    # The values are noise, so they do not shrink. The excess is the index and the chunks' headers.
    ratio = sum(sent) / result["bytes"]
    yield Figure("fetched", ratio, "times each byte", {"sent": sent}, at_most=1.001)
    yield Figure("rate", result["bytes"] / result["seconds"] / 1e9, "GB/s")


ROWS = [Row(f"dask/{DAEMONS}-daemons", measure, main=True, timeout=120)]
