"""A step, as a reader sees it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from . import _attributes, _native
from ._common import need
from .errors import BadState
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
        self._variable_count, self._attribute_count = fields[5:]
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

    def __iter__(self) -> Iterator[str]:
        return iter(self._call(_native.variable_names))

    def __len__(self) -> int:
        return self._variable_count

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<gstage.Step {self.number} with {len(self)} variables>"

    @functools.cached_property
    def _attributes(self) -> dict[str | None, dict[str, Any]]:
        """By variable, each as a 1-D array of the type that was put; strings are objects."""
        found: dict[str | None, dict[str, Any]] = {}
        for index in range(self._attribute_count):
            owner, name, type_code, raw, *_ = self._call(_native.attribute_at, index)
            found.setdefault(owner, {})[name] = _attributes.decode(type_code, raw)
        return found

    def _attrs_of(self, owner: str | None) -> dict[str, Any]:
        found = self._attributes.get(owner, {})
        return {name: _attributes.plain(values) for name, values in found.items()}

    @property
    def attrs(self) -> dict[str, Any]:
        """The stream's attributes as of this step."""
        return self._attrs_of(None)

    def read(
        self, names: Iterable[str] | None = None, *, out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Reads whole variables in one round trip, into the arrays of `out` where it has them.

        Without `names`, those are the variables of `out`, or else all.
        """
        if names is None:
            names = self if out is None else out
        given = out or {}
        requests, results = [], {}
        for name in names:
            request, results[name] = Variable(self, name)._plan(..., given.get(name))
            requests.append(request)
        self._call(_native.read_many, requests)
        return results

    def to_xarray(self) -> Any:
        """Reads all variables into an xarray.Dataset."""
        xarray = need("xarray", "to_xarray")
        return xarray.Dataset({name: self[name].to_xarray() for name in self}, attrs=self.attrs)

    def finish(self) -> None:
        """Tells the daemons that this step is no longer owed to the reader."""
        self._call(_native.finish_step)
        self._reader = None
