"""A variable's statistics and histograms, for which its data stays where it is."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _dtypes, _native
from ._arrays import Shape
from ._open_step import OpenStep
from .errors import Invalid, TooLarge

_MOST_BINS = 65536  # GSTAGE_MAX_BINS
_EXACT_INTEGERS = 2**53


class Statistics(NamedTuple):
    mean: Any
    std: Any
    valid_count: int


class Answers(NamedTuple):
    """Asks about one variable of a step."""

    step: OpenStep
    name: str
    type: int
    #: The NumPy type that the elements encode, if the C API lacks it.
    encoded: np.dtype[Any] | None

    @property
    def _is_opaque(self) -> bool:
        return self.encoded is not None and _dtypes.is_opaque(self.encoded)

    def statistics(
        self, start: Shape | None = None, shape: Shape | None = None, block: int = -1
    ) -> Statistics:
        if self._is_opaque:
            return Statistics(None, None, 0)
        count, mean, std = self.step.call(_native.find_statistics, self.name, start, shape, block)
        if not count:
            return Statistics(None, None, 0)
        if self.encoded is not None and self.encoded.kind in "Mm":
            duration = (
                self.encoded.str.replace("M", "m", 1) if self.encoded.kind == "M" else self.encoded
            )
            mean, std = _time(mean, self.encoded), _time(std, duration)
        return Statistics(mean, std, count)

    def histogram(self, bins: Any, limits: Any) -> tuple[Any, Any]:
        if self._is_opaque:
            raise Invalid(f"{self.name!r} is of type {self.encoded}, which has no histogram")
        edges = self._edges(bins, limits)
        doubles = np.array(edges, np.float64)
        counts = np.zeros(max(len(edges) - 1, 0), np.intp)
        self.step.call(
            _native.histogram, self.name, len(counts), doubles.ctypes.data, counts.ctypes.data
        )
        return counts, edges

    def _edges(self, bins: Any, limits: Any) -> Any:
        """NumPy makes them, from two values that stand for the variable's."""
        if isinstance(bins, str):
            raise Invalid(f"bins={bins!r} would need the data; give a number of bins, or edges")
        are_given = np.ndim(bins) > 0
        if not are_given and operator.index(bins) > _MOST_BINS:
            raise TooLarge(f"a histogram has 1 to {_MOST_BINS} bins, not {bins}")
        is_plain = _arrays.TYPE_NAMES[self.type] not in ("bfloat16", "complex64", "complex128")
        dtype = _arrays.dtype_of(self.type) if is_plain else np.dtype(np.float64)
        if dtype.kind in "iu" and dtype.itemsize == 8:
            _refuse_huge_integers(bins if are_given else () if limits is None else limits)
        ends = () if are_given or limits is not None else self._extremes(dtype)
        edges = np.histogram_bin_edges(np.array(ends, dtype), bins, limits)
        if edges.dtype.kind not in "iuf":
            raise Invalid(f"the edges of bins are real numbers, not {edges.dtype}")
        return edges

    def _extremes(self, dtype: np.dtype[Any]) -> tuple[Any, ...]:
        low, high, _ = self.step.call(_native.find_range, self.name)
        if low is None:
            return ()
        return (
            (low, high)
            if dtype.kind in "iu"
            else self.step.call(_native.find_outer_edges, self.name)
        )


def _time(number: float, dtype: Any) -> Any:
    most = np.iinfo(np.int64).max
    return np.array(min(max(round(number), -most), most)).astype(dtype)[()]


def _refuse_huge_integers(edges: Any) -> None:
    """NumPy would compare such integers exactly, whereas the daemons compare doubles."""
    for edge in edges:
        if isinstance(edge, int | np.integer) and abs(int(edge)) >= _EXACT_INTEGERS:
            raise Invalid(f"the edge {edge} is 2**53 or more from zero; give the edges as floats")


class WithStatistics:
    """What a variable and a region both tell of their values."""

    @functools.cached_property
    def _statistics(self) -> Statistics:
        raise NotImplementedError

    @property
    def mean(self) -> Any:
        """The mean of its values as they were put, without NaN and missing values; or None."""
        return self._statistics.mean

    @property
    def std(self) -> Any:
        """The standard deviation of the same values, as `numpy.std` defines it; or None."""
        return self._statistics.std

    @property
    def valid_count(self) -> int:
        """The number of those values."""
        return self._statistics.valid_count
