"""The calls into a reader's open step, which a Step and its Variables share."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from . import _attributes, _missing, _native
from ._failures import FOREIGN, reraise
from .errors import BadState, Conflict, Invalid, NotFound, StepGone

_Result = TypeVar("_Result")

# By the name of their variable, or by None for the stream's own.
AttributesByOwner = dict[str | None, dict[str, Any]]


class OpenStep:
    """It keeps `reader` from being collected, and so closed, until the step is left."""

    run = 0

    def __init__(
        self,
        reader: object,
        handle: int,
        lock: "threading.RLock",
        number: int,
        attribute_count: int,
    ) -> None:
        self._reader: object | None = reader
        self._handle, self._lock = handle, lock
        self._number, self._attribute_count = number, attribute_count

    def leave(self) -> None:
        """Makes all later calls fail, since the C reader has moved on."""
        self._reader = None

    @property
    def recorded(self) -> tuple[str, str, int] | None:
        """The recording, stream and run that the step is from; None for a live stream."""
        source = getattr(self._reader, "_recorded", None)
        return source and (*source, self.run)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Calls a function of the native module on the reader."""
        with self._lock:
            if self._reader is None:
                raise BadState(f"the reader has left step {self._number}; read before moving on")
            return function(self._handle, *arguments)

    def find_variable(self, name: Any) -> tuple[Any, ...]:
        try:
            return self.call(_native.find_variable, name)
        except FOREIGN as error:
            reraise(error, f"the name {name!r}")
            raise

    def __contains__(self, name: object) -> bool:
        try:
            self.find_variable(name)
        except (NotFound, Invalid):
            return False
        except (Conflict, StepGone):  # It is there, and looking it up tells what is wrong with it.
            pass
        return True

    def _find_attributes(self, indices: range) -> AttributesByOwner:
        found: AttributesByOwner = {}
        for index in indices:
            owner, name, type_code, raw, shape, dtype = self.call(_native.attribute_at, index)
            is_withdrawn = name in _missing.DECLARING and not raw
            if not owner or not (is_withdrawn or name in _attributes.PRIVATE):
                found.setdefault(owner, {})[name] = _attributes.decode(type_code, raw, shape, dtype)
        return found

    @functools.cached_property
    def attributes(self) -> AttributesByOwner:
        """Every attribute, each as an array of the shape and type that were put."""
        return self._find_attributes(range(self._attribute_count))

    def attributes_of(self, owner: str | None) -> dict[str, Any]:
        indices = range(*self.call(_native.attributes_of, owner))
        return self._find_attributes(indices).get(owner, {})
