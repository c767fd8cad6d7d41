"""The two small plots beside the picture: the history of the variable, and its histogram."""

import math
from typing import Any

import numpy as np

from ..step import Step
from ..variable import Variable
from .sketch import LARGEST, Ends, drawable

_MOST_HISTORY = 4096
_MOST_STEPS_MARKED = 50
_BINS = 64


def _number(value: Any) -> float:
    """Converts dates too."""
    return math.nan if value is None else float(np.array(value).astype(np.float64))


def _range_of(levels: list[Variable]) -> tuple[float, float]:
    lows, highs = np.array([(_number(level.min), _number(level.max)) for level in levels]).T
    return np.fmin.reduce(lows), np.fmax.reduce(highs)


def finite_range(levels: list[Variable]) -> Ends:
    """None leaves an end to the values that are shown."""
    low, high = drawable(_range_of(levels)).tolist()
    return None if math.isnan(low) else low, None if math.isnan(high) else high


class History:
    def __init__(self, plot: Any) -> None:
        self._plot = plot
        self._rows: list[tuple[float, ...]] = []
        self._run = 0
        plot.set(xlabel="step", title="the whole variable")
        plot.locator_params(axis="x", integer=True)
        plot.grid(alpha=0.3)
        self._lines = [
            plot.plot([], [], colour, label=label)[0]
            for colour, label in (("C3", "max"), ("C2", "mean"), ("C0", "min"))
        ]
        plot.legend(loc="best", fontsize="small", ncols=3, columnspacing=1)

    def add(self, step: Step, levels: list[Variable]) -> None:
        """The mean is that of the first level, which alone covers each place once."""
        if step.run != self._run:
            self._run, self._rows = step.run, []
        if len(self._rows) > _MOST_HISTORY:
            self._rows = self._rows[::2]
        if not self._rows or self._rows[-1][0] != step.number:
            low, high = _range_of(levels)
            self._rows.append((step.number, high, _number(levels[0].mean), low))
        numbers, *ranges = drawable(self._rows).T
        for line, values in zip(self._lines, ranges, strict=True):
            line.set_data(numbers, values)
            line.set_marker("." if len(numbers) <= _MOST_STEPS_MARKED else "")
        self._plot.relim()
        self._plot.autoscale_view()


def _edges(levels: list[Variable], limits: tuple[float, float] | None, shown: Any) -> Any:
    """The bins span the colours. Integers get a whole number of values in each."""
    low, high = limits or finite_range(levels)
    finite = shown[np.isfinite(shown)]
    if low is None or high is None:
        if not finite.size:
            return None
        low, high = finite.min() if low is None else low, finite.max() if high is None else high
    low, high = drawable([low, high])
    if levels[0].dtype.kind in "biu" and not limits and max(-low, high) < 2**50:
        width = math.ceil((high - low + 1) / _BINS)
        return np.arange(low - 0.5, high + width, width)
    margin = 0 if limits else max(v.error_bound for v in levels)  # A read may pass the range by it.
    if high - low <= 1e-12 * max(-low, high) or high - low < 1 / LARGEST:
        margin = 1e-6 * max(-low, high) + 0.5
    return np.linspace(low - min(margin, LARGEST), high + min(margin, LARGEST), _BINS + 1)


class Histogram:
    def __init__(self, plot: Any, limits: tuple[float, float] | None, most_counted: int) -> None:
        self._plot, self._limits, self._most_counted = plot, limits, most_counted
        plot.set(ylabel="count", yscale="log")
        plot.grid(alpha=0.3)
        self._bins: Any = None
        self._counted: tuple[int, int] | None = None  # the run and the step

    def show(self, step: Step, levels: list[Variable], shown: Any, label: str) -> None:
        is_counted = sum(level.nbytes for level in levels) <= self._most_counted
        more = ", all levels" if len(levels) > 1 else ""
        self._plot.set_xlabel(label + (more if is_counted else ", in the picture alone"))
        if is_counted and self._counted == (step.run, step.number):
            return
        edges = _edges(levels, self._limits, shown)
        if edges is None:
            counts, edges = np.zeros(1), (0, 1)
        elif is_counted:
            counts = np.sum([level.histogram(edges)[0] for level in levels], axis=0)
        else:
            counts, _ = np.histogram(shown, edges)
        if self._bins is not None:
            self._bins.remove()
        self._bins = self._plot.stairs(counts, edges, baseline=0.5, fill=True, color="C7")
        self._plot.set(xlim=(edges[0], edges[-1]), ylim=(0.5, 2 * max(counts.max(), 5)))
        self._counted = step.run, step.number
