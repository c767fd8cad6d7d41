"""What the tests of recordings share."""

import hashlib

import gstage
import numpy as np
import pytest
from harness import ROOT

SAMPLE = ROOT / "tests/data/recording-1"
SAMPLE_BOUND = 0.01
_BOUNDED = {"wave*": {"compression": {"error_bound": SAMPLE_BOUND}}}
SAMPLE_STREAMS = {
    "flow": {"record": True, "compression": "lossless", "variables": _BOUNDED},
    "mixed/é": {"record": True, "compression": "none", "variables": _BOUNDED},
}


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "recording"


@pytest.fixture
def record(start, recording):
    """Starts a daemon that records every stream."""

    def start_recording(node=None, streams=None, **config):
        disk = {"directory": str(recording), "limit": "2G"}
        return start(node=node, disk=disk, streams=streams or {"*": {"record": True}}, **config)

    return start_recording


def fingerprint(directory):
    return {
        file.name: (file.stat().st_mtime_ns, hashlib.sha256(file.read_bytes()).digest())
        for file in directory.iterdir()
        if file.is_file()
    }


def kept(recording, stream="s"):
    """The ranges of whole steps of each run."""
    streams = gstage.streams(recording=recording)
    return [run["kept"] for each in streams if each["name"] == stream for run in each["runs"]]


def sample_field(step):
    """It is exact in float32, and so the same on every machine."""
    z, y, x = np.ogrid[:8, :24, :40]
    return ((x * x + 3 * y * z + 17 * step) % 509 / 16).astype("f4")


def sample_wave(step, dtype):
    values = sample_field(step).astype(dtype) / 7
    values[0, 0, :3] = np.nan, np.inf, -999
    return values


def write_sample(daemons):
    """What tests/data/recording-1 was made with, on two daemons that have SAMPLE_STREAMS."""
    writers = [each.writer("flow", rank=rank, size=2) for rank, each in enumerate(daemons)]
    for number in range(3):
        for rank, writer in enumerate(writers):
            with writer.step() as step:
                half = sample_field(number)[4 * rank : 4 * rank + 4]
                step.put("u", half, shape=(8, 24, 40), start=(4 * rank, 0, 0))
                step.put("wave", half / 7, joined=True)
                step.put("id", np.arange(number + rank, dtype="i8"), joined=True)
                step.put_attribute("time", number / 2)
                if not number:
                    step.put("x", np.arange(3, dtype="u2") + rank, joined=True, static=True)
                    step.put_attribute("units", "m/s", variable="u")
    for writer in writers:
        writer.close()
    for run in (11, 12):
        with daemons[0].writer("mixed/é", run=run) as writer:
            writer.put_attribute("_FillValue", -999.0, variable="wave64")
            with writer.step() as step:
                step.put("wave32", sample_wave(run, "f4"))
                step.put("wave64", sample_wave(run, "f8"))
                step.put("plain", np.arange(6, dtype="c8").reshape(2, 3) * 1j)
