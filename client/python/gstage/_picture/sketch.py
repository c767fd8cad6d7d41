"""What is to be drawn, once it has been fetched and placed."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

LARGEST = 1e300  # matplotlib subtracts values from each other
#: The least and the greatest value. None stands for one that is not known.
Ends = tuple[float | None, float | None]


def drawable(values: Any) -> Any:
    numbers = np.array(values, np.float64)
    return np.where(np.isfinite(numbers), numbers.clip(-LARGEST, LARGEST), np.nan)


def column(values: Any) -> tuple[Any, bool]:
    """One number for each row, and whether that is a modulus."""
    if values.dtype.kind != "c" and values.shape[1:] in ((), (1,)):
        return drawable(values.ravel()), False
    return drawable(np.hypot.reduce(drawable(abs(values)).reshape(len(values), -1), axis=1)), True


def ends_of(values: Any) -> Ends:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if finite.size else (None, None)


def directions_along(along: int) -> list[int]:
    """The directions across and up, and then the line of sight."""
    return [*(direction for direction in range(3) if direction != along), along]


class Image(NamedTuple):
    """Rectangles of one value each, and their edges, which rise. The first row is the lowest."""

    values: Any
    across: Any
    up: Any


class Line(NamedTuple):
    across: Any
    values: Any


class Dots(NamedTuple):
    across: Any
    up: Any
    values: Any  # or None


@dataclasses.dataclass
class Sketch:
    """A picture of one step.

    Attributes:
        note: Follows the variable's name in the title, and says which part of it is shown.
        labels: Of the axes, across and up.
        layers: All of one kind. Later images cover earlier ones.
        shift: How far the plane has been moved, which may be less than was asked for.
        is_modulus: Whether the values are the lengths of vectors or of complex numbers.
        ends: Those of the whole field, if the variable's own range does not give them.
        outlines: Of the finer boxes of an AMR mesh: the left, right, lower and upper side of each.
        is_reversed: For each axis, whether the user has asked for it to run backwards.
    """

    note: str
    labels: tuple[str, str]
    layers: list[Image | Line | Dots]
    shift: int = 0
    is_modulus: bool = False
    ends: Ends | None = None
    outlines: list[tuple[float, ...]] = dataclasses.field(default_factory=list)
    is_reversed: tuple[bool, ...] = ()

    @property
    def values(self) -> Any:
        """All that are shown."""
        found = [layer.values.ravel() for layer in self.layers if layer.values is not None]
        return np.concatenate([np.zeros(0), *found])


def plain(text: str) -> str:
    """Keeps matplotlib from taking a name for a formula."""
    return text.replace("$", r"\$")
