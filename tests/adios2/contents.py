"""All that an ADIOS2 reader can see of a file or a stream, in a form that can be compared.

As a program, `contents.py NAME` prints a line for each step.
"""

import sys

import adios2
import numpy as np
from adios2.stream import type_adios_to_numpy

SYNC = adios2.bindings.Mode.Sync
COMPLEX = {"float complex": "c8", "double complex": "c16"}


def untouched(variable, count):
    """A read must leave these values where no rank has written."""
    name = variable.type()
    return np.full(count, 77, COMPLEX.get(name) or type_adios_to_numpy(name))


def array_contents(engine, variable, blocks, rng):
    """The deferred reads of all of it, of a random box, and of each block."""
    reads = {}
    if shape := variable.shape():
        start = [int(rng.integers(length)) if length else 0 for length in shape]
        count = [
            int(rng.integers(1, n - i + 1)) if n else 0 for n, i in zip(shape, start, strict=True)
        ]
        for key, box in {"all": ([0] * len(shape), shape), "box": (start, count)}.items():
            variable.set_selection(box)
            engine.get(variable, reads.setdefault(key, untouched(variable, box[1])))
    for index in range(len(blocks)):
        variable.set_block_selection(index)
        if all(variable.count()):
            engine.get(variable, reads.setdefault(index, untouched(variable, variable.count())))
    return reads


def variable_contents(io, engine, name, described, rng):
    variable = io.inquire_variable(name)
    keys = ["Start", "Count", "WriterID", "IsValue"]
    blocks = [[block[key] for key in keys] for block in engine.blocks_info(name, 0)]
    if variable.type() == "string":
        described = {key: described[key] for key in ("Type", "Shape", "SingleValue")}
        return described, engine.get(variable, mode=SYNC) if variable.single_value() else None
    if variable.single_value():
        engine.get(variable, value := untouched(variable, []), SYNC)
        return described["Type"], len(blocks), value
    return described, blocks, array_contents(engine, variable, blocks, rng)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


def contents(io, name):
    """Yields each step's number, variables and attributes."""
    io.set_parameter("Threads", "1")  # with more, BP5 leaves an overlap's winner to chance
    engine = io.open(name, adios2.bindings.Mode.Read)
    rng = np.random.default_rng(0)
    while (status := engine.begin_step()) == adios2.bindings.StepStatus.OK:
        variables = {
            name: variable_contents(io, engine, name, described, rng)
            for name, described in sorted(io.available_variables().items())
        }
        number, attributes = engine.current_step(), io.available_attributes()
        engine.end_step()
        yield number, plain(variables), attributes
    assert status == adios2.bindings.StepStatus.EndOfStream
    engine.close()


if __name__ == "__main__":
    library = adios2.Adios()
    for step in contents(library.declare_io("reader"), sys.argv[1]):
        print(step)
