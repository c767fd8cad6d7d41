"""The fields that the benchmark makes itself: `fields.py NAME FILE.npy [gpu]`.

With `gpu` they are of the size that the figures for a GPU are quoted for, and are made there.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

#: The range of the smooth noise, of which the benchmark's absolute bound is 1/1000.
SMOOTH_RANGE = 250


def smooth(on_gpu: bool) -> Any:
    """White noise whose spectrum is multiplied by k^(-11/6) exp(-12 k), as a resolved flow's is."""
    xp = __import__("cupy") if on_gpu else np
    shape = (1024 if on_gpu else 256, 512, 512)
    spectrum = xp.fft.rfftn(xp.random.default_rng(1).standard_normal(shape, "f4"))
    axes = np.ix_(np.fft.fftfreq(shape[0]), np.fft.fftfreq(512), np.fft.rfftfreq(512))
    x, y, z = (xp.asarray((axis**2).astype("f4")) for axis in axes)
    k = xp.sqrt(x + y + z) + 0.004
    spectrum *= k ** (-11 / 6) * xp.exp(-12 * k)
    values = xp.fft.irfftn(spectrum, shape, (0, 1, 2))
    values = values.get() if on_gpu else values
    values *= SMOOTH_RANGE / np.ptp(values)
    return values


def noise(on_gpu: bool) -> Any:
    return np.random.default_rng(1).random((256, 256, 256), "f4")


def constant(on_gpu: bool) -> Any:
    """One value in 64 MiB differs, so that the steps do."""
    values = np.full((256, 256, 256), 1.5, "f4")
    values[128, 0, 0] = 2
    return values


def particles(on_gpu: bool) -> Any:
    """Positions, N x 3, with 64 particles to a cell and sorted by cell, as a plasma code has."""
    cells = np.indices((32, 64, 64), "f4").reshape(3, -1).T.repeat(64, axis=0)
    return (cells + np.random.default_rng(1).random(cells.shape, "f4")) / 64


def simulation(on_gpu: bool) -> Any:
    """The example's field after 3,000 iterations, when its pattern has filled the grid."""
    import gstage
    from processes import Daemon

    with tempfile.TemporaryDirectory() as directory, Daemon(directory, {}) as daemon:
        command = ["gstage-simulation", "256" if on_gpu else "64", "1", "3000"]
        subprocess.run(command, env=daemon.environment, capture_output=True, check=True)
        with gstage.Reader("flow", directory=directory) as reader:
            return [step["v"][...] for step in reader][-1]


MAKERS = {make.__name__: make for make in (smooth, noise, constant, particles, simulation)}


def main(name: str, path: str, processor: str = "cpu") -> None:
    unfinished = Path(path).with_suffix(".part")
    with unfinished.open("wb") as file:
        np.save(file, np.ascontiguousarray(MAKERS[name](processor == "gpu")))
    unfinished.rename(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
