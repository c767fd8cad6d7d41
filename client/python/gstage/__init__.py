"""Stages arrays from running simulations to analysis and visualization programs."""

from . import mesh
from ._native import VERSION as __version__
from .device_array import DeviceArray
from .errors import (
    BadState,
    Conflict,
    Corrupt,
    DaemonLost,
    EndOfStream,
    Error,
    GpuError,
    Hole,
    Invalid,
    NotFound,
    OutOfBounds,
    Refused,
    StepGone,
    Timeout,
    TooLarge,
    WriterLost,
)
from .reader import Reader, discard, streams
from .region import Region
from .step import Step
from .variable import Variable
from .worker import Worker
from .writer import Writer, WriterStep

__all__ = [
    "BadState",
    "Conflict",
    "Corrupt",
    "DaemonLost",
    "DeviceArray",
    "EndOfStream",
    "Error",
    "GpuError",
    "Hole",
    "Invalid",
    "NotFound",
    "OutOfBounds",
    "Reader",
    "Refused",
    "Region",
    "Step",
    "StepGone",
    "Timeout",
    "TooLarge",
    "Variable",
    "Worker",
    "Writer",
    "WriterLost",
    "WriterStep",
    "__version__",
    "discard",
    "mesh",
    "streams",
]
