"""The figure of `view`: a slice, beside the history and the histogram of its variable."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ._axes import Axis, axes_of
from ._dtypes import is_opaque
from ._geometry import read_shown, time_of
from .errors import Invalid
from .step import Step
from .variable import Variable

_MOST_PIXELS = 1024
_LARGEST = 1e300  # matplotlib subtracts values from each other
_MOST_HISTORY = 4096
_MOST_STEPS_MARKED = 50
_BINS = 64


class Choice(NamedTuple):
    variable: str | None
    #: An index or a slice for each axis; None for a plane through the middle.
    key: tuple[int | slice, ...] | None
    limits: tuple[float, float] | None
    colours: str
    #: The histogram of a variable of more bytes than this is only that of its slice.
    most_counted: int = 2**32


def _default_variable(step: Step) -> Variable | None:
    """Picks the variable to show: the largest, and a static one only if there is no other."""
    return max(
        (variable for variable in step.values() if not is_opaque(variable.dtype)),
        key=lambda v: (v.ndim > 0, not v.static, not v.joined, v.size),
        default=None,
    )


def _middle_plane(axes: list[Axis]) -> tuple[int | slice, ...]:
    shown = sorted(
        range(len(axes)), key=lambda n: (axes[n].name != "component", axes[n].size > 1, n)
    )[-2:]
    return tuple(slice(None) if n in shown else axis.size // 2 for n, axis in enumerate(axes))


def _drawable(values: Any) -> Any:
    numbers = np.array(values, np.float64)
    return np.where(np.isfinite(numbers), numbers.clip(-_LARGEST, _LARGEST), np.nan)


def _plain(text: str) -> str:
    """Keeps matplotlib from taking a name for a formula."""
    return text.replace("$", r"\$")


def _key_text(key: tuple[int | slice, ...]) -> str:
    def part_text(part: int | slice) -> str:
        if isinstance(part, int):
            return str(part)
        ends = ("" if end is None else str(end) for end in (part.start, part.stop, part.step))
        return ":".join(ends).removesuffix(":")

    return f"[{', '.join(map(part_text, key))}]" if key else ""


class Picture:
    def __init__(self, figure: Any, stream: str, choice: Choice) -> None:
        self._figure, self._stream, self._choice = figure, stream, choice
        #: Moves the slice along its first fixed axis.
        self.shift = 0
        #: Why the last step was not drawn, if it was not.
        self.absence = ""
        self._history: list[tuple[float | None, ...]] = []
        self._run = 0
        plots = figure.subplot_mosaic("SH;SB", width_ratios=(10, 8))
        self._slice_axes, self._history_axes, self._bin_axes = (plots[name] for name in "SHB")
        self._history_axes.set(xlabel="step", title="the whole variable")
        self._bin_axes.set(ylabel="count", yscale="log")
        self._bin_axes.grid(alpha=0.3)
        self._bins: Any = None
        self._counted: tuple[int, int] | None = None  # the run and the step
        self._history_axes.locator_params(axis="x", integer=True)
        self._history_axes.grid(alpha=0.3)
        self._lines = [
            self._history_axes.plot([], [], colour, label=label)[0]
            for colour, label in (("C3", "max"), ("C2", "mean"), ("C0", "min"))
        ]
        self._history_axes.legend(loc="best", fontsize="small", ncols=3, columnspacing=1)
        self._drawn: Any = None
        self._bar: Any = None
        self._extent: list[float] = []

    def show(self, step: Step) -> bool:
        """Fetches the slice and draws it; or returns False if this step lacks the variable."""
        name = self._choice.variable
        variable = _default_variable(step) if name is None else step.get(name)
        if variable is None:
            wanted = "to draw" if name is None else f'"{name}"'
            known = ", ".join(f'"{each}"' for each in itertools.islice(step, 30)) or "none"
            self.absence = f"step {step.number} has no variable {wanted}; it has {known}"
            return False
        self.absence = ""
        if is_opaque(variable.dtype):
            raise Invalid(f"{variable.name!r} is of type {variable.dtype}, which cannot be drawn")
        self._choice = self._choice._replace(variable=variable.name)
        axes = axes_of(variable)
        key = self._key(variable, axes)
        kept = [
            (n, range(axes[n].size)[part]) for n, part in enumerate(key) if isinstance(part, slice)
        ]
        if len(kept) > 2:
            raise Invalid(f"{variable.name}{_key_text(key)} has more than two dimensions")
        most = _MOST_PIXELS * (16 if len(kept) == 1 else 1)
        kept = [(n, span[:: math.ceil(len(span) / most) or 1]) for n, span in kept]
        values = self._fetch(variable, key, dict(kept))
        time = time_of(step)
        when = f"step {step.number}" + ("" if time == step.number else f", time {time:g}")
        when += " of a run that has ended" if step.ended else ""
        self._figure.suptitle(_plain(f"{self._stream}: {when}"))
        self._draw(variable, values, [(n, axes[n], span) for n, span in kept])
        label = f"|{variable.name}|" if variable.dtype.kind == "c" else variable.name
        self._slice_axes.set_title(_plain(label + _key_text(key)))
        self._record(step, variable)
        is_counted = variable.nbytes <= self._choice.most_counted
        if not is_counted or self._counted != (step.run, step.number):
            self._draw_bins(variable, values, is_counted)
            self._counted = step.run, step.number
        self._bin_axes.set_xlabel(_plain(label + ("" if is_counted else ", in the slice alone")))
        return True

    def _key(self, variable: Variable, axes: list[Axis]) -> tuple[int | slice, ...]:
        key = list(self._choice.key or _middle_plane(axes))
        if len(key) > len(axes):
            raise Invalid(
                f"--slice has {len(key)} indices, but {variable.name!r} has shape {variable.shape}"
            )
        key += [slice(None)] * (len(axes) - len(key))
        for number, part in enumerate(key):
            if isinstance(part, int) and self.shift and (size := axes[number].size):
                key[number] = moved = min(max(part % size + self.shift, 0), size - 1)
                self.shift = moved - part % size
                break
        return tuple(key)

    @staticmethod
    def _fetch(variable: Variable, key: tuple[int | slice, ...], spans: dict[int, range]) -> Any:
        if 0 in variable.shape:
            return np.zeros([len(span) for span in spans.values()]) if spans else np.array(np.nan)
        thinned = tuple(
            slice(part.start, part.stop, spans[n].step) if isinstance(part, slice) else part
            for n, part in enumerate(key)
        )
        values = read_shown(variable, thinned)
        return _drawable(np.abs(values) if variable.dtype.kind == "c" else values)

    def _draw(self, variable: Variable, values: Any, kept: list[tuple[int, Axis, range]]) -> None:
        plot = self._slice_axes
        if self._drawn is not None:
            self._drawn.remove()
        places = [axis.origin + axis.spacing * np.array(span) for _, axis, span in kept]
        labels = [_axis_label(number, axis) for number, axis, _ in kept]
        if self._bar:
            self._bar.ax.set_visible(values.ndim == 2 and values.size > 0)
        if values.ndim < 2 or not values.size:
            along = places[0] if values.ndim == 1 else np.zeros(values.size)
            (self._drawn,) = plot.plot(
                along, values.ravel(), "C0", marker="o" if values.size == 1 else ""
            )
            plot.set(xlabel=labels[0] if labels else "", ylabel="", aspect="auto")
            self._extent = []
            plot.relim()
            plot.autoscale()
            if self._choice.limits:
                plot.set_ylim(self._choice.limits)
            return
        if (kept[0][1].direction or 0) < (kept[1][1].direction or 0):  # x runs across
            values, places, labels, kept = values.T, places[::-1], labels[::-1], kept[::-1]
        halves = [axis.spacing * span.step / 2 for _, axis, span in kept]
        extent = [
            end for n in (1, 0) for end in (places[n][0] - halves[n], places[n][-1] + halves[n])
        ]
        width, height = abs(extent[1] - extent[0]), abs(extent[3] - extent[2])
        low, high = self._choice.limits or _finite_range(variable)
        self._drawn = plot.imshow(
            values,
            self._choice.colours,
            vmin=low,
            vmax=high,
            origin="lower",
            extent=extent,
            aspect="equal" if width < 4 * height and height < 4 * width else "auto",
        )
        if extent != self._extent:  # otherwise the user's zoom stays
            plot.set(xlabel=labels[1], ylabel=labels[0], xlim=extent[:2], ylim=extent[2:])
        self._extent = extent
        self._bar = self._bar or self._figure.colorbar(self._drawn, ax=plot)
        self._bar.update_normal(self._drawn)

    def _record(self, step: Step, variable: Variable) -> None:
        if step.run != self._run:
            self._run, self._history = step.run, []
        if len(self._history) > _MOST_HISTORY:
            self._history = self._history[::2]
        if not self._history or self._history[-1][0] != step.number:
            low, high = _range_of(variable)
            self._history.append((step.number, high, _number(variable.mean), low))
        numbers, *ranges = _drawable(self._history).T
        for line, values in zip(self._lines, ranges, strict=True):
            line.set_data(numbers, values)
            line.set_marker("." if len(numbers) <= _MOST_STEPS_MARKED else "")
        self._history_axes.relim()
        self._history_axes.autoscale_view()

    def _draw_bins(self, variable: Variable, shown: Any, is_counted: bool) -> None:
        edges = _edges(variable, self._choice.limits, shown)
        if edges is None:
            counts, edges = np.zeros(1), (0, 1)
        else:
            counts, _ = variable.histogram(edges) if is_counted else np.histogram(shown, edges)
        if self._bins is not None:
            self._bins.remove()
        self._bins = self._bin_axes.stairs(counts, edges, baseline=0.5, fill=True, color="C7")
        self._bin_axes.set(xlim=(edges[0], edges[-1]), ylim=(0.5, 2 * max(counts.max(), 5)))


def _edges(variable: Variable, limits: tuple[float, float] | None, shown: Any) -> Any:
    """The bins span the colours. Integers get a whole number of values in each."""
    low, high = limits or _finite_range(variable)
    finite = shown[np.isfinite(shown)]
    if low is None or high is None:
        if not finite.size:
            return None
        low, high = finite.min() if low is None else low, finite.max() if high is None else high
    low, high = _drawable([low, high])
    if variable.dtype.kind in "biu" and not limits and max(-low, high) < 2**50:
        width = math.ceil((high - low + 1) / _BINS)
        return np.arange(low - 0.5, high + width, width)
    margin = 0 if limits else variable.error_bound  # by which a read may pass the range
    if high - low <= 1e-12 * max(-low, high) or high - low < 1 / _LARGEST:
        margin = 1e-6 * max(-low, high) + 0.5
    return np.linspace(low - min(margin, _LARGEST), high + min(margin, _LARGEST), _BINS + 1)


def _axis_label(number: int, axis: Axis) -> str:
    if axis.name:
        return _plain(axis.name)
    return (
        "xyz"[axis.direction] if axis.is_placed and axis.direction is not None else f"axis {number}"
    )


def _number(value: Any) -> float | None:
    """Converts dates too."""
    return None if value is None else float(np.array(value).astype(np.float64))


def _range_of(variable: Variable) -> tuple[float | None, float | None]:
    return _number(variable.min), _number(variable.max)


def _finite_range(variable: Variable) -> tuple[float | None, float | None]:
    """None leaves an end to the slice's own values."""
    low, high = _drawable(_range_of(variable)).tolist()
    return None if math.isnan(low) else low, None if math.isnan(high) else high
