"""A step, as a reader sees it."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _attributes, _html, _native, _references, _xarray
from ._failures import FOREIGN, guarded, reraise
from ._open_step import AttributesByOwner, OpenStep
from .variable import Variable, read_together

_CAUSES = (
    "skipped",
    "expired",
    "dropped",
    "refused",
    "daemon lost",
    "cancelled",
    "discarded",
    "damaged",
)


class Step(Mapping[str, Variable]):
    """One step of a stream: a mapping from names to `Variable`s.

    A `Reader` makes it. It can be used until that reader goes on to another step or is closed.
    It can be pickled, as its variables can.

    Attributes:
        stream (str): The name of its stream.
        run (int): Tells one run of the simulation from another.
        number (int): Counts from 0 in each run.
        missed (int): How many steps the reader wanted just before this one, and did not get.
        writers (int): The number of ranks that write the stream.
        ended (bool): Whether the run had already ended when the reader came to it.
    """

    stream: str

    def __init__(self, reader: object, handle: int, lock: Any, fields: tuple[int, ...]) -> None:
        self.run, self.number, self.missed, self._causes, self.writers = fields[:5]
        self._variable_count = fields[5]
        self.ended = bool(fields[7])
        self._open = OpenStep(reader, handle, lock, self.number, fields[6])
        self._open.run = self.run

    @property
    def missed_because(self) -> tuple[str, ...]:
        """Why steps were missed before this one.

        It has one or more of "skipped", "expired", "dropped", "refused", "daemon lost",
        "cancelled", "discarded" and "damaged", and is empty if no step was missed.
        """
        return tuple(cause for bit, cause in enumerate(_CAUSES) if self._causes >> bit & 1)

    def __getitem__(self, name: str) -> Variable:
        return Variable(self._open, name)

    def __contains__(self, name: object) -> bool:
        return name in self._open

    def __iter__(self) -> Iterator[str]:
        return iter(self._open.call(_native.variable_names))

    def __len__(self) -> int:
        return self._variable_count

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<gstage.Step {self.number} with {len(self)} variables>"

    @property
    def _attributes(self) -> AttributesByOwner:
        return self._open.attributes

    @functools.cached_property
    def _stream_attributes(self) -> dict[str, Any]:
        return self._open.attributes_of(None)

    @property
    def attrs(self) -> dict[str, Any]:
        """The stream's attributes as they stand at this step, by name."""
        return _attributes.all_plain(self._stream_attributes)

    def read(
        self,
        names: Iterable[str] | None = None,
        *,
        out: Mapping[str, Any] | None = None,
        device: Any = None,
    ) -> dict[str, Any]:
        """Reads whole variables in one round trip, and returns their arrays by name.

        Args:
            names: The variables to read. By default they are those of `out`, or else all.
            out: Host or GPU arrays to read into, by name. Other variables get new arrays.
            device: Where those new arrays are, as for `Variable.read`.
        """
        if names is None:
            names = self if out is None else out
        given = {} if out is None else out
        try:
            names = [names] if isinstance(names, str) else list(names)
            selections = [(Variable(self._open, name), ..., given.get(name)) for name in names]
            return dict(
                zip(names, read_together(self._open, selections, None, device), strict=True)
            )
        except FOREIGN as error:
            reraise(error, f"reading step {self.number}")
            raise

    @guarded
    def to_xarray(self, *, lazy: bool = False) -> Any:
        """Reads all variables into an `xarray.Dataset`. One that was put comes back identical.

        Args:
            lazy: Read only the coordinates of the dimensions, and give Dask arrays for the rest.
        """
        return _xarray.dataset(self, self._stream_attributes, lazy)

    def __getstate__(self) -> dict[str, Any]:
        known = {"_stream_attributes": self._stream_attributes}
        return vars(self) | known | {"_open": _references.refer(self._open, self)}

    def _repr_html_(self) -> str | None:
        return _html.of_step(self)

    def finish(self) -> None:
        """Tells the daemons that the reader is done with this step, which is then of no use.

        Going on to the next step does this too. Call it to free the daemon's memory sooner, or
        before closing a named reader that is not to get this step again.
        """
        self._open.call(_native.finish_step)
        self._open.leave()
