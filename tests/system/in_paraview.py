"""Runs in pvpython: executes each line of its input, and answers with `result` as JSON."""

import inspect
import json
import sys

# ParaView 5.11.0 loads plugins through a function that Python 3.11 has renamed.
inspect.getargspec = inspect.getfullargspec

from paraview import simple  # noqa: E402
from vtkmodules.util.numpy_support import vtk_to_numpy  # noqa: E402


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


def needs_update(source):
    """Asks as ParaView's window does."""
    algorithm = source.GetClientSideObject()
    if wanted := algorithm.GetNeedsUpdate():
        source.SMProxy.MarkModified(source.SMProxy)
    return wanted


names = vars(simple) | {"output": output, "needs_update": needs_update}
for line in sys.__stdin__:
    names["result"] = None
    exec(json.loads(line), names)
    print("=", json.dumps(names["result"]), file=sys.__stdout__, flush=True)
