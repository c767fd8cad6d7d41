"""The figure of `view`.

`subject.py` chooses what to show. `planes.py` fetches it from an array, `curved.py` from a
curvilinear grid, and `sections.py` from particles or an unstructured mesh. Each gives a `Sketch`,
which `canvas.py` draws.
"""

from .figure import Picture
from .subject import Choice

__all__ = ["Choice", "Picture"]
