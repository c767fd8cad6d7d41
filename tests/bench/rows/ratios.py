"""The bounded codec's ratios beside SZ3's, and the rate at which one core decodes it."""

import importlib.util
import itertools
import os
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from figures import Figure, Row
from machine import Machine
from processes import Skip, json_lines
from streams import Result

#: Each relative bound, with the goal for the mean ratio of the public fields.
BOUNDS = {1e-2: 48, 3e-3: None, 1e-3: 18.3, 3e-4: None, 1e-4: 9.4, 3e-5: None, 1e-5: None}
#: As netCDF has it. SZ3 knows no fill values, and gets zeros in their places.
FILL = np.float32(9.96921e36)
#: The benchmark's own fields are cut down to this many elements, since SZ3 is slow.
MOST_ELEMENTS = 1 << 22


def sz3_ratio(values: Any, bound: float) -> float:
    """The best of SZ3's predictors, on the whole array as it is or as one plane."""
    import pysz

    values = np.where(values == FILL, 0, values).squeeze()
    ratios = []
    shapes = [values.shape, (-1, values.shape[-1])][: 1 + (values.ndim > 2)]
    for shape, algorithm in itertools.product(shapes, ("INTERP_LORENZO", "INTERP", "LORENZO_REG")):
        config = pysz.szConfig()
        config.errorBoundMode, config.absErrorBound = pysz.szErrorBoundMode.ABS, bound
        config.cmprAlgo = getattr(pysz.szAlgorithm, algorithm)
        ratios.append(float(pysz.sz.compress(values.reshape(shape), config)[1]))
    return max(ratios)


def measure(machine: Machine, name: str, path: Path) -> list[Result]:
    backend = machine.options.backend
    backend = ("cuda" if machine.gpu else "host") if backend == "auto" else backend
    results = json_lines("bench_ratios", backend, str(path), *map(str, BOUNDS))
    for result in results:
        result["field"] = name
        if not machine.options.no_peers and importlib.util.find_spec("pysz"):
            result["sz3"] = sz3_ratio(np.load(path), result["bound"])
    return results


def ratio_figure(result: Result, goal: float | None = None) -> Figure:
    label = f"{result['field']} at {result['relative_bound']:g}, ratio"
    return Figure(label, result["ratio"], "", result, result.get("sz3"), "SZ3", at_least=goal)


def decoding_figure(results: list[Result]) -> Figure:
    [result] = (result for result in results if result["relative_bound"] == 1e-3)
    label = f"{result['field']} at 0.001, decoded on one core at"
    return Figure(label, result["decode_speed"], "GB/s", at_least=2)


def public(machine: Machine) -> Iterator[Figure]:
    directory = os.environ.get("GSTAGE_TEST_DATA")
    paths = sorted(Path(directory).glob("*.npy")) if directory else []
    paths = [path for path in paths if np.load(path, "r").dtype.kind == "f"]
    if not paths:
        raise Skip("needs the fields of GSTAGE_TEST_DATA")
    fields = [measure(machine, path.stem, path) for path in paths]
    yield from (ratio_figure(result) for results in fields for result in results)
    means = []
    for (bound, goal), results in zip(BOUNDS.items(), zip(*fields, strict=True), strict=True):
        mean: Result = {"field": "mean", "relative_bound": bound}
        for key in results[0].keys() & {"ratio", "sz3", "encode_speed", "decode_speed"}:
            mean[key] = statistics.geometric_mean(result[key] for result in results)
        means.append(mean)
        yield ratio_figure(mean, goal)
    yield decoding_figure(means)


def corner(values: Any) -> Any:
    """Halves the longest axis until few enough elements are left."""
    while values.size > MOST_ELEMENTS:
        values = np.array_split(values, 2, np.argmax(values.shape))[0]
    return np.ascontiguousarray(values)


def made(machine: Machine) -> Iterator[Figure]:
    for name in ("smooth", "simulation", "particles"):
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, corner(np.load(machine.field(name), "r")))
            results = measure(machine, name, Path(file.name))
        yield from map(ratio_figure, results)
        yield decoding_figure(results)


ROWS = [Row("ratios/public", public, True), Row("ratios/made", made, True, timeout=180)]
