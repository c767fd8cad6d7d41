"""Rows, which are what the benchmark can run, and the figures that they yield."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any


@dataclasses.dataclass
class Figure:
    """`at_least` and `at_most` are the project's goals for it on an H100."""

    label: str
    value: float
    unit: str = ""
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    peer: float | None = None
    peer_name: str = ""
    peer_details: dict[str, Any] = dataclasses.field(default_factory=dict)
    at_least: float | None = None
    at_most: float | None = None

    def goal_text(self) -> str:
        if self.at_least is not None:
            return (
                f"goal >= {self.at_least:g}: {'met' if self.value >= self.at_least else 'MISSED'}"
            )
        if self.at_most is not None:
            return f"goal <= {self.at_most:g}: {'met' if self.value <= self.at_most else 'MISSED'}"
        return ""

    def text(self) -> str:
        peer = "" if self.peer is None else f"{self.peer_name} {self.peer:.5g}"
        notes = (self.goal_text(), cost_text(self.details), peer, cost_text(self.peer_details))
        return f"{self.label} {self.value:.5g} {self.unit}".strip() + "".join(
            f" | {note}" for note in notes if note
        )


@dataclasses.dataclass
class Row:
    """`measure` takes the Machine, and yields Figures. `main` rows run when none are named."""

    name: str
    measure: Callable[[Any], Iterable[Figure]]
    main: bool = False
    timeout: float = 60


def cost_text(details: dict[str, Any]) -> str:
    """The cores that each side could use, and the CPU seconds that it took for a GB."""
    sides = [side for side in ("reader", "daemon", "writer") if f"{side}_cpu_per_gb" in details]
    if not sides:
        return ""
    seconds = " ".join(f"{side} {details[f'{side}_cpu_per_gb']:.3f}" for side in sides)
    cores = "+".join(str(details[f"{side}_cores"]) for side in sides)
    cores = f"{details['reader_cores']} shared" if details["cores_are_shared"] else cores
    ratio = f", ratio {details['ratio']:.3g}" if "ratio" in details else ""
    return f"{cores} cores, CPU s/GB {seconds}{ratio}"
