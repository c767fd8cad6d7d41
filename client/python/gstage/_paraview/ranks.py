"""The ranks of a parallel pvserver or pvbatch, through ParaView's own communicator."""

import io
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from paraview.modules.vtkRemotingClientServerStream import vtkClientServerStream
from paraview.modules.vtkRemotingCore import vtkProcessModule, vtkPVSession
from paraview.modules.vtkRemotingServerManager import vtkSIProxy
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkUnsignedCharArray

_Value = TypeVar("_Value")


def _controller() -> Any:
    return vtkProcessModule.GetProcessModule().GetGlobalController()


def is_root() -> bool:
    return not _controller().GetLocalProcessId()


def is_parallel() -> bool:
    return bool(_controller().GetNumberOfProcesses() > 1)


def _packed(value: object) -> Any:
    return numpy_to_vtk(np.frombuffer(pickle.dumps(value), np.uint8), deep=True)


def from_root(compute: Callable[[], _Value]) -> _Value:
    """Calls `compute` on rank 0, and returns its result on all ranks, or raises its error there."""
    if not is_parallel():
        return compute()
    message = vtkUnsignedCharArray()
    if is_root():
        try:
            message = _packed((value := compute(), None))
        except Exception as error:  # The other ranks would otherwise wait for ever.
            _controller().Broadcast(_packed((None, error)), 0)
            raise
    _controller().Broadcast(message, 0)
    if not is_root():
        value, failure = pickle.loads(vtk_to_numpy(message))
        if failure:
            raise failure
    return value


def from_all(value: _Value) -> list[_Value]:
    """Returns each rank's `value` on all ranks, once all have called."""
    if not is_parallel():
        return [value]
    _controller().AllGatherV(_packed(value), received := vtkUnsignedCharArray())
    file = io.BytesIO(vtk_to_numpy(received))
    return [pickle.load(file) for _ in range(_controller().GetNumberOfProcesses())]


def modify_everywhere(algorithm: Any) -> None:
    """Has `algorithm` execute again on all ranks, from a call that only rank 0 has got.

    That is how ParaView polls a live source. The other ranks then wait for commands, so this sends
    them one, as ParaView does when it sets a property.
    """
    if not is_parallel():
        algorithm.Modified()
        return
    session = vtkProcessModule.GetProcessModule().GetActiveSession()
    # All ranks know the algorithm by its proxy's id, which nobody tells the algorithm itself.
    for proxy_id in range(session.GetNextGlobalUniqueIdentifier(), 0, -1):
        proxy = session.GetSIObject(proxy_id)
        if isinstance(proxy, vtkSIProxy) and proxy.GetVTKObject() is algorithm:
            session.ExecuteStream(vtkPVSession.DATA_SERVER, invocation(proxy_id, "Modified"))
            return


def invocation(proxy_id: int, method: str) -> Any:
    """The command that calls a method of a proxy's VTK object. Object 1 finds those by id."""
    command = vtkClientServerStream()
    command.StreamFromString(
        f"Invoke id(1) GetVTKObject uint32({proxy_id})\nInvoke result() {method}\n"
    )
    return command
