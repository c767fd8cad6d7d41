"""Draws the gains of `./dev bench ^grid --json RESULTS`: `chart.py RESULTS CHART.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = [
    ("steps/s", "Steps a second: gstage / ADIOS2", lambda row: row["value"] / row["peer"]),
    ("ms", "Lost time in ms: ADIOS2 / gstage", lambda row: row["peer"] / row["value"]),
]


def short(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.2g}"


def draw(axes, names, rows, title, gain_of):
    gains = [gain_of(row) for row in rows]
    colours = ["#2b6cb0" if gain >= 1 else "#c05621" for gain in gains]
    bars = axes.barh([names.index(row["row"]) for row in rows], gains, color=colours)
    labels = [f"{short(row['value'])} | {short(row['peer'])}" for row in rows]
    axes.bar_label(bars, labels, padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.3, y=0.01)
    axes.set_xlabel(title)


def main(results, chart):
    measured = json.loads(Path(results).read_text())
    rows = [row for row in measured["results"] if row["peer"]]
    names = list(dict.fromkeys(row["row"] for row in rows))
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    size = (11, 1 + len(names) / 4.5)
    shown = [panel for panel in PANELS if any(row["unit"] == panel[0] for row in rows)]
    figure = plt.figure(figsize=size, layout="constrained")
    [panels] = figure.subplots(1, len(shown), sharey=True, squeeze=False)
    for axes, (unit, title, gain_of) in zip(panels, shown, strict=True):
        draw(axes, names, [row for row in rows if row["unit"] == unit], title, gain_of)
    panels[0].set_yticks(range(len(names)), [name.removeprefix("grid/") for name in names])
    panels[0].invert_yaxis()
    figure.suptitle(f"{measured['machine']}. Beside each bar: gstage | ADIOS2")
    figure.savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
