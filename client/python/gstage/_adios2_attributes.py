"""Reads the attributes of a BP file or an SST stream, through ADIOS2's Python bindings."""

import collections
import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import _attributes
from ._adios2 import FORM, PREFIX, RETYPED, owner_of
from ._transfer import Attributes, Notes, Unfit, dtype_named
from .errors import Error

_ROUNDED = ("float", "double", "float complex", "double complex")


def as_unicode(text: str) -> str:
    """ADIOS2's strings are bytes. Those that are not UTF-8 are taken for Latin-1."""
    raw = text.encode(errors="surrogateescape")
    return text if raw.decode(errors="replace") == text else raw.decode("latin-1")


def as_texts(given: list[str], subject: str, remark: Callable[[str], None]) -> Any:
    texts = list(map(as_unicode, given))
    if texts != given:
        remark(f"{subject} is not UTF-8, and is read as Latin-1")
    return np.array([text.rstrip("\0") for text in texts], object)


class AttributeReader:
    """Follows the attributes from step to step. openPMD adds a hundred with each, so it does as
    little as it can for those that stay the same."""

    def __init__(self, io: Any, remark: Callable[[str], None]) -> None:
        self._io, self._remark = io, remark
        self._variables: set[str] = set()
        self._seen: dict[str, Any] = {}  # what tells each attribute's values from others
        #: By variable, the fields of its Notes that `export` has stored.
        self.notes: dict[str, dict[str, Any]] = collections.defaultdict(dict)

    def changes(self, variables: set[str]) -> Attributes:
        """Returns those that are new, have changed, or belong to a variable that is new."""
        prefixes = tuple(f"{name}/" for name in variables - self._variables)
        self._variables |= variables
        listed = self._io.AvailableAttributes()
        changed = dict.fromkeys(self._changed(listed, prefixes))
        found: Attributes = {}
        for stored in filter(listed.__contains__, changed):
            self._read(stored, listed[stored]["Value"], found)
        return found

    def _changed(self, listed: dict[str, Any], prefixes: tuple[str, ...]) -> Iterable[str]:
        for stored, about in listed.items():
            seen = about["Type"], about["Value"]
            # The bindings take no name that is not UTF-8, which `_read` is going to say.
            if seen[0] in _ROUNDED and as_unicode(stored) == stored:
                seen = seen[0], self._io.InquireAttribute(stored).Data().tobytes()
            if self._seen.get(stored) == seen and not stored.startswith(prefixes):
                continue
            self._seen[stored] = seen
            if stored.startswith(RETYPED):
                yield stored.split(":", 2)[-1]
            else:
                yield stored.removeprefix(FORM)

    def _read(self, stored: str, shown: str, found: Attributes) -> None:
        full = as_unicode(stored)
        subject = _attributes.subject(None, full)
        try:
            described = self._io.InquireAttribute(FORM + stored)
            form = json.loads(described.DataString()[0]) if described else {}
            owner = form.get("variable", owner_of(full, self._variables))
            name = full if owner is None else full[len(owner) + 1 :]
            subject = _attributes.subject(owner, name)
            values = self._values(stored, shown, form, subject)
        except (Error, ValueError, TypeError, LookupError) as error:
            self._remark(f"{subject} is left out: {error}")
            return
        if owner and name.startswith(PREFIX) and name[len(PREFIX) :] in Notes._fields:
            self.notes[owner][name[len(PREFIX) :]] = values.item()
        else:
            found[owner, name] = values

    def _values(self, name: str, shown: str, form: dict[str, Any], subject: str) -> Any:
        """`shown` is how ADIOS2 prints it: a list is in braces, and a float is rounded."""
        if not (found := self._io.InquireAttribute(form.get("stored_as", name))):
            raise Unfit("ADIOS2's Python bindings cannot read it")
        if found.Type() == "string":
            values = as_texts(found.DataString(), subject, self._remark)
        elif found.Type() == "long double":
            self._remark(f"{subject} is a long double, which ADIOS2 gives to Python rounded")
            values = np.array(shown.strip("{}").split(","), np.float64)
        else:
            values = np.array(found.Data())
            values = values.astype(dtype_named(form["type"])) if "type" in form else values
        shape = form.get("shape", values.shape if shown.startswith("{") else ())
        return _attributes.restore(_attributes.Flat(values, tuple(shape), form.get("dtype", "")))
