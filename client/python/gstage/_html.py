"""Steps and variables as tables for Jupyter, from the index alone.

All text is escaped, and is kept from MathJax, which would take what is between two $ for a formula.
"""

import html
import itertools
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .errors import BadState, Conflict, Error

_MOST_ROWS = 100
_MOST_CHARACTERS = 300
_COLUMNS = ("Name", "Type", "Shape", "Min", "Max", "Mean", "Units", "Size", "Blocks", "Notes")


def _text(value: Any) -> str:
    if isinstance(value, float):
        value = f"{value:.6g}"
    elif isinstance(value, list):
        value = reprlib.repr(value)
    elif isinstance(value, np.ndarray):
        value = np.array2string(value, threshold=12, separator=", ")
    text = "" if value is None else str(value)
    text = text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)
    return html.escape(text.encode(errors="backslashreplace").decode()).replace("$", "&#36;")


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"


def _row(cells: Iterable[Any], tag: str = "td") -> str:
    joined = "".join(f'<{tag} style="text-align:left">{_text(cell)}</{tag}>' for cell in cells)
    return f"<tr>{joined}</tr>"


def _table(head: Iterable[str], rows: Iterable[Iterable[Any]], count: int) -> str:
    body = "".join(map(_row, itertools.islice(rows, _MOST_ROWS)))
    rest = _row([f"and {count - _MOST_ROWS} more"]) if count > _MOST_ROWS else ""
    return f"<table><thead>{_row(head, 'th')}</thead><tbody>{body}{rest}</tbody></table>"


def _folded(title: str, head: Iterable[str], rows: Iterable[Iterable[Any]], count: int) -> str:
    table = _table(head, rows, count)
    return f"<details><summary>{title} ({count})</summary>{table}</details>" if count else ""


def _attributes(attrs: Mapping[str, Any]) -> str:
    return _folded("Attributes", ("Name", "Value"), attrs.items(), len(attrs))


def _frame(title: str, *parts: str) -> str:
    classes = "gstage tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><b>{_text(title)}</b>{"".join(parts)}</div>'


def _summary(variable: Any) -> list[Any]:
    attrs = variable.attrs
    dims = attrs.get("dims")
    shape = [str(size) for size in variable.shape]
    if isinstance(dims, list) and len(dims) == len(shape):
        shape = [f"{dim}: {size}" for dim, size in zip(dims, shape, strict=True)]
    ratio = variable.nbytes / (variable.stored_bytes or 1)
    try:
        mean, conflict = variable.mean, None
    except Conflict as error:
        mean, conflict = None, error
    notes = {
        "static": variable.static,
        "local" if variable.local else "joined": variable.joined,
        str(conflict or "its blocks overlap"): variable.overlaps,
        f"{variable.nan_count} NaN": variable.nan_count,
        f"missing {', '.join(map(str, variable.missing))}": variable.missing,
        f"error ≤ {variable.error_bound:.3g}": variable.error_bound,
        f"compressed {ratio:.3g} times": ratio > 1.05,
    }
    kind = "text" if variable.is_text else variable.dtype
    return [
        *(variable.name, kind, f"({', '.join(shape)})", variable.min, variable.max),
        *(mean, attrs.get("units"), _size(variable.nbytes), len(variable.blocks)),
        ", ".join(note for note, holds in notes.items() if holds),
    ]


def of_variable(variable: Any) -> str | None:
    """Without an open step there is none, and Jupyter shows the plain form."""
    try:
        blocks = variable.blocks
        rows = ((b.rank, b.start, b.shape, b.min, b.max) for b in blocks)
        return _frame(
            "gstage.Variable",
            _table(_COLUMNS, [_summary(variable)], 1),
            _attributes(variable.attrs),
            _folded("Blocks", ("Rank", "Start", "Shape", "Min", "Max"), rows, len(blocks)),
        )
    except Error:
        return None


def of_step(step: Any) -> str | None:
    def summary(name: str) -> list[Any]:
        try:
            return _summary(step[name])
        except BadState:
            raise
        except Error as error:
            return [name, *[None] * (len(_COLUMNS) - 2), error]

    title = f"gstage.Step {step.number} of run {step.run}, from {step.writers} rank(s)"
    if step.missed:
        title += f"; {step.missed} missed before it ({', '.join(step.missed_because)})"
    try:
        return _frame(
            title, _table(_COLUMNS, map(summary, step), len(step)), _attributes(step.attrs)
        )
    except BadState:
        return None
