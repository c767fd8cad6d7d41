"""A step, as a reader sees it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from . import _attributes, _missing, _native, _xarray
from ._failures import FOREIGN, guarded, reraise
from .errors import BadState, Conflict, Invalid, NotFound, StepGone
from .variable import Variable

if TYPE_CHECKING:
    from .reader import Reader

_Result = TypeVar("_Result")
_CAUSES = ("skipped", "expired", "dropped", "refused", "daemon lost", "cancelled", "discarded")


class Step(Mapping[str, Variable]):
    """A step's variables by name. It can be used until the reader moves on."""

    def __init__(self, reader: "Reader", fields: tuple[int, ...]) -> None:
        self._reader: Reader | None = reader
        self._lock = reader._lock
        self.run, self.number, self.missed, causes, self.writers = fields[:5]
        self._variable_count, self._attribute_count = fields[5:7]
        #: Whether the run had ended before the reader came to it.
        self.ended = bool(fields[7])
        self._causes = causes

    @property
    def missed_because(self) -> tuple[str, ...]:
        return tuple(cause for bit, cause in enumerate(_CAUSES) if self._causes >> bit & 1)

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        with self._lock:
            if self._reader is None:
                raise BadState(f"the reader has left step {self.number}; read before moving on")
            return function(self._reader._handle, *arguments)

    def __getitem__(self, name: str) -> Variable:
        return Variable(self, name)

    def __contains__(self, name: object) -> bool:
        try:
            Variable(self, name)  # type: ignore[arg-type]
        except (NotFound, Invalid):
            return False
        except (Conflict, StepGone):  # it is there, and looking it up tells what is wrong with it
            pass
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(self._call(_native.variable_names))

    def __len__(self) -> int:
        return self._variable_count

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<gstage.Step {self.number} with {len(self)} variables>"

    def _find_attributes(self, indices: range) -> dict[str | None, dict[str, Any]]:
        """By variable, each as an array of the shape and type that were put."""
        found: dict[str | None, dict[str, Any]] = {}
        for index in indices:
            owner, name, type_code, raw, shape, dtype = self._call(_native.attribute_at, index)
            is_withdrawn = name in _missing.DECLARING and not raw
            if not owner or not (is_withdrawn or name in _attributes.PRIVATE):
                found.setdefault(owner, {})[name] = _attributes.decode(type_code, raw, shape, dtype)
        return found

    @functools.cached_property
    def _attributes(self) -> dict[str | None, dict[str, Any]]:
        return self._find_attributes(range(self._attribute_count))

    def _attributes_of(self, owner: str | None) -> dict[str, Any]:
        indices = range(*self._call(_native.attributes_of, owner))
        return self._find_attributes(indices).get(owner, {})

    @functools.cached_property
    def _stream_attributes(self) -> dict[str, Any]:
        return self._attributes_of(None)

    @property
    def attrs(self) -> dict[str, Any]:
        """The stream's attributes as of this step."""
        return _attributes.all_plain(self._stream_attributes)

    def read(
        self, names: Iterable[str] | None = None, *, out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Reads whole variables in one round trip, into the arrays of `out` where it has them.

        Without `names`, those are the variables of `out`, or else all.
        """
        if names is None:
            names = self if out is None else out
        given = {} if out is None else out
        requests, results = [], {}
        try:
            for name in [names] if isinstance(names, str) else names:
                request, results[name] = Variable(self, name)._plan(..., given.get(name))
                requests.append(request)
            self._call(_native.read_many, requests)
        except FOREIGN as error:
            reraise(error, f"reading step {self.number}")
            raise
        return results

    @guarded
    def to_xarray(self) -> Any:
        """Reads all variables into an xarray.Dataset."""
        return _xarray.dataset(self)

    def finish(self) -> None:
        """Tells the daemons that this step is no longer owed to the reader."""
        self._call(_native.finish_step)
        self._reader = None
