"""Fitting the user's names to HDF5 and to file systems, with as little change as they allow."""

import re
from collections.abc import Container, Sequence

_MOST_BYTES = 160  # of a mesh's name within a file's name, which can have 255


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def array_names(names: Sequence[str]) -> list[str]:
    """Gives each array a name of its own. Those that are fit keep theirs, the earlier ones first.

    To HDF5 a slash divides a path, so it becomes an underscore, as it does in VTK's own writer.
    """
    fitted, taken = list(names), {"", "."}
    for index in sorted(range(len(names)), key=lambda n: "/" in names[n] or names[n] in taken):
        fitted[index] = _unused(names[index].replace("/", "_"), taken)
        taken.add(fitted[index])
    return fitted


class Stems:
    """Names the files of each mesh, in a way that also suits file systems that ignore case."""

    def __init__(self) -> None:
        self._stems: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def of(self, pattern: str, names: Sequence[str], busy: Container[str] = ()) -> str:
        """Keeps to the files in which an earlier step had any of the names, unless those are busy.

        Args:
            pattern: It has a `{}` for the mesh's name.
            names: That of the mesh, and then others by which to know it again.
        """
        earlier = (self._stems.get((pattern, name)) for name in names)
        if not (stem := next((each for each in earlier if each and each not in busy), None)):
            plain = re.sub(r"[^\w.+-]", "_", names[0].strip("/")).encode()[:_MOST_BYTES]
            stem = pattern.format(plain.decode(errors="ignore"))
            while stem.casefold() in self._taken:
                stem += "_"
            self._taken.add(stem.casefold())
        self._stems |= {(pattern, name): stem for name in names}
        return stem
