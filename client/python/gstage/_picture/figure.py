"""The figure of `view`: a picture, beside the history and the histogram of its variable."""

import itertools
import sys
from typing import Any

from .._meshes import Scene, time_of
from ..step import Step
from . import curved, planes, sections
from .canvas import Canvas
from .panels import Histogram, History, finite_range
from .rulers import measure
from .sketch import Sketch, plain
from .subject import Choice, Subject, default_subject, named_subject


def _sketch(step: Step, subject: Subject, choice: Choice, shift: int) -> Sketch:
    """An index of the user's always applies to the array, even to a list of particles or cells."""
    mesh, field, sketch = subject.mesh, subject.field, None
    is_indexed = choice.key is not None
    if mesh and not is_indexed and (mesh.kind == "points" or not field):
        sketch = sections.of_points(subject, mesh, choice.along)
    elif mesh and field and mesh.kind == "unstructured" and not is_indexed:
        sketch = sections.of_cells(mesh, field, choice.along, shift)
    elif mesh and field and mesh.kind == "structured" and not (is_indexed and mesh.dims is None):
        sketch = curved.of_grid(mesh, field, choice, shift)
    return sketch or planes.of_array(measure(step, subject), choice, shift)


class Picture:
    def __init__(self, figure: Any, stream: str, choice: Choice) -> None:
        self._figure, self._stream, self._choice = figure, stream, choice
        #: Moves the plane.
        self.shift = 0
        #: Why the last step was not drawn, if it was not.
        self.absence = ""
        plots = figure.subplot_mosaic("SH;SB", width_ratios=(10, 8))
        self._canvas = Canvas(plots["S"], choice.colours, choice.limits)
        self._history = History(plots["H"])
        self._histogram = Histogram(plots["B"], choice.limits, choice.most_counted)

    def _subject(self, step: Step) -> Subject | None:
        """The first that is found by default stays."""
        if self._choice.variable is not None:
            return named_subject(step, self._choice.variable)
        scene = Scene(step)
        if subject := default_subject(scene):
            self._choice = self._choice._replace(variable=subject.name)
            for problem in scene.problems:
                print(f"view: {problem}", file=sys.stderr)
        return subject

    def show(self, step: Step) -> bool:
        """Fetches the picture and draws it; or returns False if this step lacks the variable."""
        if not (subject := self._subject(step)):
            name = self._choice.variable
            wanted = "to draw" if name is None else f'"{name}"'
            known = ", ".join(f'"{each}"' for each in itertools.islice(step, 30)) or "none"
            self.absence = f"step {step.number} has no variable {wanted}; it has {known}"
            return False
        self.absence = ""
        if self._choice.key is not None and not subject.field:
            subject = Subject(subject.variable.name, subject.levels)
        sketch = _sketch(step, subject, self._choice, self.shift)
        self.shift = sketch.shift
        time = time_of(step)
        when = f"step {step.number}" + ("" if time == step.number else f", time {time:g}")
        when += " of a run that has ended" if step.ended else ""
        self._figure.suptitle(plain(f"{self._stream}: {when}"))
        # The range of a variable is that of its components, or of its complex numbers' moduli.
        modulus, is_complex = f"|{subject.name}|", subject.variable.dtype.kind == "c"
        is_of_vectors = sketch.is_modulus and not is_complex
        ends = sketch.ends or ((None, None) if is_of_vectors else finite_range(subject.levels))
        self._canvas.draw(
            sketch, (modulus if sketch.is_modulus else subject.name) + sketch.note, ends
        )
        self._history.add(step, subject.levels)
        label = subject.name if subject.field else subject.variable.name
        self._histogram.show(
            step, subject.levels, sketch.values, plain(modulus if is_complex else label)
        )
        return True
