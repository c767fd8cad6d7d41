"""A reader that knows only openPMD-api: series.py NAME OPTIONS OUTPUT

It saves every attribute, chunk and value of a series to a pickle.
"""

import pickle
import sys

import openpmd_api as pmd


def attributes_of(node):
    return {name: node.get_attribute(name) for name in node.attributes}


def record_contents(record):
    found = {"attributes": attributes_of(record)}
    for name, component in record.items():
        chunks = [(chunk.offset, chunk.extent) for chunk in component.available_chunks()]
        values = [component.load_chunk(*chunk) for chunk in chunks]
        found[name] = attributes_of(component), component.shape, chunks, values
    return found


series = pmd.Series(sys.argv[1], pmd.Access.read_linear, sys.argv[2])
iterations = {}
for iteration in series.read_iterations():
    records = dict(iteration.meshes.items())
    for kind, species in iteration.particles.items():
        records |= {f"{kind}/{name}": record for name, record in species.items()}
    found = {name: record_contents(record) for name, record in records.items()}
    iterations[iteration.iteration_index] = found | {"attributes": attributes_of(iteration)}
    iteration.close()
series.close()
with open(sys.argv[3], "wb") as output:
    pickle.dump(iterations, output)
