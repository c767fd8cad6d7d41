"""Runs in pvpython: executes each line of its input, and answers with `result` as JSON.

An argument names the host of a pvserver to connect to.
"""

import json
import sys

from paraview import servermanager, simple
from paraview.modules.vtkRemotingCore import vtkPVSession
from vtkmodules.util.numpy_support import vtk_to_numpy


def arrays(data):
    found = (data.GetAbstractArray(index) for index in range(data.GetNumberOfArrays()))
    return {
        array.GetName(): vtk_to_numpy(array).tolist()
        if array.IsNumeric()
        else [array.GetValue(index) for index in range(array.GetNumberOfValues())]
        for array in found
    }


def output(source, port=0, time=None):
    source[port].UpdatePipeline(time)
    data = source.GetClientSideObject().GetOutputDataObject(port)
    found = {"arrays": arrays(data.GetPointData()), "fields": arrays(data.GetFieldData())}
    if data.IsA("vtkImageData"):
        grid = {"size": data.GetDimensions(), "origin": data.GetOrigin()}
        return found | grid | {"spacing": data.GetSpacing()}
    points = [data.GetPoint(index) for index in range(data.GetNumberOfPoints())]
    return found | {"points": points, "cells": len(points) and data.GetNumberOfCells()}


def integrals(source, time=None):
    """Those of all arrays over the cells that count, with their "Length", "Area" or "Volume"."""
    integrator = simple.IntegrateVariables(Input=source)
    integrator.UpdatePipeline(time)
    found = {}
    for data in (integrator.PointData, integrator.CellData):
        for name, array in data.items():
            values = [array.GetRange(index)[0] for index in range(array.GetNumberOfComponents())]
            found[name] = values[0] if len(values) == 1 else values
    simple.Delete(integrator)
    return found


def total(source, name, time=None):
    """The sum of an array on the points, such as those of particles."""
    source.UpdatePipeline(time)
    return float(vtk_to_numpy(servermanager.Fetch(source).GetPointData().GetArray(name)).sum())


def counted_cells(source, time=None):
    """How many cells are neither ghosts nor covered: the integral of each one's inverse size."""
    sizes = simple.CellSize(Input=source, ComputeVertexCount=0)
    inverse = simple.Calculator(Input=sizes, AttributeType="Cell Data")
    inverse.Function = "1 / abs(Length + Area + Volume)"
    count = integrals(inverse, time).get("Result", 0)
    simple.Delete(inverse)
    simple.Delete(sizes)
    return round(count, 3)


def summary(source, port=0, time=None):
    """What the client knows of an output of any class, over all ranks. Arrays have their ranges."""
    output = source[port]
    output.UpdatePipeline(time)
    known = output.GetDataInformation()
    found = {
        "class": known.GetCompositeDataClassName() or known.GetDataClassName(),
        "cells": known.GetNumberOfCells(),
        "points": known.GetNumberOfPoints(),
        "datasets": known.GetNumberOfDataSets(),
        "bounds": known.GetBounds(),
    }
    for key, data in {
        "point_data": output.PointData,
        "cell_data": output.CellData,
        "fields": output.FieldData,
    }.items():
        found[key] = {name: array.GetRange(0) for name, array in data.items()}
    found["integrals"] = integrals(output, time)
    found["counted_cells"] = counted_cells(output, time)
    return found


def refresh_until_shown(source):
    """A source waits only briefly for its first step."""
    source.UpdatePipeline()
    while "gstage_step" not in source.FieldData.keys():  # noqa: SIM118 (no mapping)
        source.Refresh()
        source.UpdatePipeline()


def needs_update(source):
    """Asks as ParaView's window does: rank 0 of the server, and no other."""
    from gstage._paraview.ranks import invocation  # The plugin has put that on the path.

    command, session = invocation(source.GetGlobalID(), "GetNeedsUpdate"), source.GetSession()
    session.ExecuteStream(vtkPVSession.DATA_SERVER_ROOT, command, True)
    answer = session.GetLastResult(vtkPVSession.DATA_SERVER_ROOT).StreamToString()
    if wanted := "true" in answer:
        source.SMProxy.MarkModified(source.SMProxy)
    return wanted


if sys.argv[1:]:
    simple.Connect(sys.argv[1])
names = vars(simple) | {
    function.__name__: function
    for function in (output, integrals, total, summary, refresh_until_shown, needs_update)
}
for line in sys.__stdin__:
    names["result"] = None
    exec(json.loads(line), names)
    print("=", json.dumps(names["result"]), file=sys.__stdout__, flush=True)
