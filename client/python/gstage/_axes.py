"""A variable's axes, by its attributes `dims`, `origin` and `spacing`; see docs/meshes.md."""

from typing import Any, NamedTuple, Protocol

from . import _attributes
from ._arrays import Shape
from ._open_step import OpenStep
from .errors import Invalid

COMPONENT = "component"
MOST_COMPONENTS = 9


class Shaped(Protocol):
    """The part of a Variable that its axes depend on."""

    name: str
    shape: Shape
    joined: bool
    _step: OpenStep


class Axis(NamedTuple):
    size: int
    name: str | None = None
    origin: float = 0.0
    spacing: float = 1.0
    is_placed: bool = False  # by an attribute
    direction: int | None = None  # 0 to 2 for x to z; None for components, and past 3 dimensions
    is_spare: bool = False  # of size 1, and left out so that 3 dimensions remain


def setting(variable: Shaped, name: str, counts: set[int], is_text: bool) -> list[Any] | None:
    """The values of the variable's attribute, or else of the stream's if they fit `counts`."""
    for owner in (variable.name, None):
        values = variable._step.attributes.get(owner, {}).get(name)
        if values is None:
            continue
        numbers = values.ravel().tolist() if values.dtype.kind in "iuf" else None
        found = _attributes.words(values) if is_text else numbers
        if found is not None and len(found) in counts:
            return found
        if owner:
            what = f"{max(counts)} {'strings' if is_text else 'numbers'}"
            raise Invalid(f"attribute {name!r} of {owner!r} must be {what}, not {values}")
    return None


def _by_axis(variable: Shaped, name: str, spatial: list[int], kept: list[int]) -> Any:
    """`origin` or `spacing`, whose values may leave out the spare axes."""
    values = setting(variable, name, {1, len(kept), len(spatial)}, False) or []
    if len(values) == 1:
        return dict.fromkeys(kept, values[0])
    return dict(zip(spatial if len(values) == len(spatial) else kept, values, strict=False))


def axes_of(variable: Shaped) -> list[Axis]:
    shape = variable.shape
    names = setting(variable, "dims", {len(shape)}, True) or [None] * len(shape)
    if len(shape) == 4 and not any(names) and shape[3] <= MOST_COMPONENTS:
        names[3] = COMPONENT
    axes = [Axis(size, name) for size, name in zip(shape, names, strict=True)]
    if variable.joined or not shape:
        return axes
    spatial = [number for number, name in enumerate(names) if name != COMPONENT]
    flat = [n for n in spatial if shape[n] == 1 and names[n] not in ("x", "y", "z")]
    spare = flat[: max(len(spatial) - 3, 0)]
    kept = [number for number in spatial if number not in spare]
    origin, spacing = (_by_axis(variable, name, spatial, kept) for name in ("origin", "spacing"))
    by_name = len({names[number] for number in kept} & {"x", "y", "z"}) == len(kept)
    for number in spatial:
        axes[number] = axes[number]._replace(
            origin=float(origin.get(number, 0)),
            spacing=float(spacing.get(number, 1)),
            is_placed=number in origin or number in spacing,
            is_spare=number in spare,
        )
    for place, number in enumerate(kept if len(kept) <= 3 else []):
        direction = "xyz".index(str(names[number])) if by_name else len(kept) - 1 - place
        axes[number] = axes[number]._replace(direction=direction)
    return axes
