"""Draws the gains of `./dev bench grid --json RESULTS`: `chart.py RESULTS CHART.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(results, chart):
    measured = json.loads(Path(results).read_text())
    rows = [row for row in measured["results"] if row["peer"] and row["unit"] == "1/s"]
    gains = [row["gstage"] / row["peer"] for row in rows]
    plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8, 1 + len(rows) / 4), layout="constrained")
    colours = ["#2b6cb0" if gain >= 1 else "#c05621" for gain in gains]
    bars = axes.barh([row["name"] for row in rows], gains, color=colours)
    axes.bar_label(bars, [f"{row['gstage']:,.0f} / {row['peer']:,.0f}" for row in rows], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.15, y=0.01)
    axes.invert_yaxis()
    axes.set(title=measured["machine"], xlabel="Steps a second: gstage / ADIOS2")
    figure.savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
