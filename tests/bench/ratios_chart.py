"""Draws `./dev bench ^ratios --json RESULTS`: `ratios_chart.py RESULTS CHART.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator

TITLES = {
    "mean": "Seven public fields, geometric mean",
    "smooth": "Smooth noise, like a resolved flow",
    "simulation": "The example simulation, late",
    "particles": "Particles, N \N{MULTIPLICATION SIGN} 3",
}
#: cuSZp 3.0 on the public fields. It needs a GPU, and the benchmark does not run it.
CUSZP = (1e-3, 11.3)


def draw(axes, results):
    bounds = [result["relative_bound"] for result in results]
    for key, label, style in (
        ("ratio", "gstage, measured here", {"color": "#2b6cb0", "marker": "o"}),
        ("sz3", "SZ3, measured here", {"color": "#c05621", "marker": "s", "ls": "--"}),
    ):
        axes.loglog(bounds, [result[key] for result in results], label=label, ms=4, **style)
    ticks = [2, 5, 10, 20, 50, 100]
    axes.set_yticks(ticks, map(str, ticks))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.grid(color="#dddddd")


def main(results, chart):
    measured = [row["details"] for row in json.loads(Path(results).read_text())["results"]]
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 10})
    figure = plt.figure(figsize=(8, 6.5), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, (field, title) in zip(panels.flat, TITLES.items(), strict=True):
        draw(axes, [result for result in measured if result.get("field") == field])
        axes.set_title(title)
    first = panels[0, 0]
    first.plot(*CUSZP, "D", color="#276749", mfc="white", label="cuSZp, from a separate run")
    first.annotate("cuSZp", CUSZP, (7, -4), textcoords="offset points", color="#276749")
    figure.legend(
        *first.get_legend_handles_labels(), loc="outside upper center", ncols=3, fontsize=9
    )
    figure.supxlabel("Error bound, as a share of the range")
    figure.supylabel("Compression ratio")
    figure.savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
