"""Drawing a sketch with matplotlib."""

from typing import Any

import numpy as np

from .._common import need
from .sketch import Dots, Ends, Image, Line, Sketch, ends_of, plain


def _bounds(places: Any) -> list[float]:
    """Leaves a margin, since dots have a size."""
    low, high = (end or 0 for end in ends_of(places))
    margin = 0.02 * (high - low) or 0.02 * abs(high) or 1
    return [low - margin, high + margin]


class Canvas:
    def __init__(self, plot: Any, colours: str, limits: tuple[float, float] | None) -> None:
        self._plot, self._colours, self._limits = plot, colours, limits
        self._drawn: list[Any] = []
        self._bar: Any = None
        self._extent: list[float] = []

    def draw(self, sketch: Sketch, title: str, ends: Ends) -> None:
        """`ends` are those of the colours. Where one is None, the sketch's values give it."""
        for artist in self._drawn:
            artist.remove()
        low, high = ends_of(sketch.values)
        given = self._limits or ends
        scale = {
            "cmap": self._colours,
            "vmin": low if given[0] is None else given[0],
            "vmax": high if given[1] is None else given[1],
        }
        self._drawn = [self._add(number, each, scale) for number, each in enumerate(sketch.layers)]
        first = sketch.layers[0] if sketch.layers else None
        is_coloured = isinstance(first, Image | Dots) and first.values is not None
        if is_coloured:
            self._bar = self._bar or self._plot.figure.colorbar(self._drawn[0], ax=self._plot)
            self._bar.update_normal(self._drawn[0])
            for artist in self._drawn[1:]:  # The colour bar widens a scale that has no width.
                artist.set_norm(self._drawn[0].norm)
        if self._bar:
            self._bar.ax.set_visible(is_coloured)
        if sketch.outlines:
            left, right, lower, upper = np.array(sketch.outlines).T
            gap = np.full(len(left), np.nan)
            across = np.c_[left, right, right, left, left, gap].ravel()
            up = np.c_[lower, lower, upper, upper, lower, gap].ravel()
            self._drawn += self._plot.plot(across, up, "w", linewidth=0.4, alpha=0.7)
        self._frame(sketch)
        labels = map(plain, sketch.labels)
        self._plot.set(title=plain(title), xlabel=next(labels), ylabel=next(labels))

    def _add(self, number: int, layer: Image | Line | Dots, scale: dict[str, Any]) -> Any:
        plot = self._plot
        if isinstance(layer, Line):
            return plot.plot(*layer, f"C{number}", marker="o" if layer.values.size == 1 else "")[0]
        if isinstance(layer, Dots):
            area = min(max(20_000 / max(len(layer.across), 1), 1), 25)
            colours = {"color": "C0"} if layer.values is None else {"c": layer.values, **scale}
            return plot.scatter(layer.across, layer.up, area, linewidths=0, **colours)
        extent = [*layer.across[[0, -1]], *layer.up[[0, -1]]]
        steps = np.diff(layer.across), np.diff(layer.up)
        if all(np.ptp(each) <= 1e-3 * each.max() for each in steps):
            return plot.imshow(layer.values, origin="lower", extent=extent, **scale)
        uneven = need("matplotlib.image", "view").PcolorImage
        image = uneven(plot, layer.across, layer.up, layer.values, cmap=scale["cmap"])
        image.set_clim(scale["vmin"], scale["vmax"])
        image.set_extent(extent)
        return plot.add_image(image)

    def _frame(self, sketch: Sketch) -> None:
        plot, first = self._plot, sketch.layers[0] if sketch.layers else None
        if not isinstance(first, Image | Dots):
            self._extent = []
            plot.set(aspect="auto", xlim=(0, 1), ylim=(0, 1))  # This undoes any reversal.
            plot.relim()
            plot.autoscale()
            if self._limits:
                plot.set_ylim(self._limits)
            return
        spans = [
            list(places[[0, -1]]) if isinstance(first, Image) else _bounds(places)
            for places in (first.across, first.up)
        ]
        width, height = (high - low for low, high in spans)
        plot.set_aspect("equal" if width < 4 * height and height < 4 * width else "auto")
        for span, is_reversed in zip(spans, sketch.is_reversed, strict=False):
            span.sort(reverse=is_reversed)
        if (extent := spans[0] + spans[1]) != self._extent:  # Otherwise the user's zoom stays.
            plot.set(xlim=spans[0], ylim=spans[1])
        self._extent = extent
