"""Attributes, and the variables that lie on no mesh, as the field data of one point."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _attributes, _dtypes
from .._meshes import for_vtk, read_shown
from .._meshes.openpmd import other_iterations
from .._meshes.reads import Reads
from .._transfer import Selection
from ..variable import Variable
from .contents import Contents, squeezed, vertices
from .names import array_names

_Named = Iterator[tuple[str, Any]]


def _escaped(text: str) -> str:
    """HDF5's strings end at a NUL, and ParaView's have to be valid UTF-8."""
    valid = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return valid.replace("\0", r"\x00")


def _in_pieces(variable: Variable) -> _Named:
    """Only what was written: the pieces' values, one piece after the other."""
    reads = Reads(lambda _: 0)  # A piece has no holes, so none need to be looked for.
    pending = [reads.shown(variable, piece) for piece in variable.pieces]
    reads.fetch()
    parts = [take().ravel() for take in pending]
    yield variable.name, np.concatenate(parts) if parts else np.zeros(0)
    if not variable.local:
        yield f"{variable.name}_shape", np.array(variable.shape)
        yield f"{variable.name}_starts", np.array([piece.start for piece in variable.pieces], int)
        yield f"{variable.name}_shapes", np.array([piece.shape for piece in variable.pieces], int)


def _of_variable(variable: Variable, selection: Selection) -> _Named:
    """Field data has rows and columns. A variable with more axes is flattened beside its shape."""
    if variable.is_text:
        yield variable.name, np.array(list(map(_escaped, np.ravel(variable.read()))), object)
        return
    if variable.local:
        yield f"{variable.name}_shapes", np.array([block.shape for block in variable.blocks])
    if variable._has_holes and (variable.local or selection.fill is None):
        yield from _in_pieces(variable)
        return
    values = read_shown(variable, fill=selection.fill_for(variable))
    if values.ndim <= 2 and not _dtypes.is_opaque(variable.dtype):
        yield variable.name, values
        return
    if values.size:
        selection.remark(
            f"{variable.name!r} ({variable.dtype}, {variable.ndim} axes) is no grid that VTK can "
            "hold, so it is flattened into the field data"
        )
    yield variable.name, values.ravel()
    yield f"{variable.name}_shape", np.array(values.shape)


def _of_attributes(selection: Selection) -> _Named:
    """Those of openPMD's earlier iterations are left out, or each file would be larger."""
    stale = other_iterations(
        selection.step, {owner or name for owner, name in selection.attributes}
    )
    for (owner, name), given in selection.attributes.items():
        if (owner or name) in stale:
            continue
        flat = _attributes.flatten(given)
        is_table = len(flat.shape) == 2 and flat.values.dtype != object
        values = flat.values.reshape(flat.shape) if is_table else flat.values
        yield f"{owner}_{name}" if owner else name, values


def _notes(selection: Selection) -> _Named:
    for variable in selection.variables:
        if _dtypes.is_encoded(variable.dtype) and not variable.is_text:
            yield f"{variable.name}_dtype", np.array([_dtypes.text_of(variable.dtype)], object)
        if variable.error_bound:
            yield f"{variable.name}_error_bound", variable.error_bound
    yield "gstage_step", selection.step.number
    yield "gstage_missed", selection.missed


def field_data(variables: list[Variable], selection: Selection) -> Contents:
    named = [entry for variable in variables for entry in _of_variable(variable, selection)]
    named += [*_of_attributes(selection), *_notes(selection)]
    contents = vertices("{}", np.zeros((1, 3)))
    for name, (_, given) in zip(array_names([name for name, _ in named]), named, strict=True):
        values = np.atleast_1d(given)
        rows = values.reshape(len(values), math.prod(values.shape[1:]))
        contents.datasets[f"FieldData/{name}"] = squeezed(for_vtk(rows))
    return contents
