"""A mean and a histogram where the data is, beside fetching it for NumPy."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import gstage
import numpy as np
from figures import Figure, Row
from machine import Machine
from processes import Failure


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), 1e3 * (time.perf_counter() - began)


def measure(compression: str, machine: Machine) -> Iterator[Figure]:
    settings = machine.settings({"compression": compression})
    field = np.load(settings["field"]).ravel()
    values = np.resize(field, settings["size"] // field.itemsize).reshape(-1, 512, 512)
    with machine.new_daemon() as daemon, mock.patch.dict("os.environ", daemon.environment):
        with gstage.Writer(settings["stream"]) as writer, writer.step() as step:
            step.put("u", values)
        with gstage.Reader(settings["stream"]) as reader:
            u = reader.next_step()["u"]
            mean, mean_ms = timed(lambda: u.mean)
            before = daemon.cpu_seconds()
            (counts, _), counts_ms = timed(lambda: u.histogram(64))
            cpu = (daemon.cpu_seconds() - before) / values.nbytes * 1e9
            moved = reader.traffic.data_bytes
            (expected, _), numpy_ms = timed(lambda: np.histogram(u[...], 64))
    if not np.array_equal(counts, expected) or not np.isclose(mean, values.mean(dtype="f8")):
        raise Failure("an answer differs from NumPy's")
    yield Figure("mean", mean_ms, "ms")
    yield Figure("histogram", counts_ms, "ms", peer=numpy_ms, peer_name="a read and NumPy")
    yield Figure("daemon's time for it", cpu, "CPU s/GB")
    yield Figure("received for both", moved, "B")


ROWS = [
    Row(f"answers/{compression}", functools.partial(measure, compression))
    for compression in ("none", "lossless", "relative")
]
