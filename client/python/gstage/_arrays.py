"""From the arrays of NumPy, CuPy, PyTorch and JAX to the C API's description, without a copy."""

import functools
import operator
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from . import _native
from ._common import need
from .errors import Invalid

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]

DETECT, HOST, GPU = range(3)
LEGACY_STREAM = 1
STRING = 15
TYPE_NAMES = (
    *("", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13
_TYPE_OF_DTYPE = {np.dtype(n): i for i, n in enumerate(TYPE_NAMES) if n not in ("", "bfloat16")}


class Described(NamedTuple):
    address: int
    type: int
    shape: Shape
    strides: Shape | None
    memory: int
    stream: int


def type_named(name: str) -> int:
    if name not in TYPE_NAMES:
        raise Invalid(
            f"{name} is not an element type of gstage; convert the array to one of "
            + ", ".join(TYPE_NAMES[1:])
        )
    return TYPE_NAMES.index(name)


def type_of(dtype: np.dtype[Any]) -> int:
    if not dtype.isnative:
        raise Invalid(f"arrays of {dtype} must be converted to this machine's byte order first")
    return _TYPE_OF_DTYPE.get(dtype) or type_named(dtype.name)


@functools.cache
def dtype_of(type_code: int) -> np.dtype[Any]:
    name = TYPE_NAMES[type_code]
    if name == "bfloat16":
        need("ml_dtypes", "bfloat16 in NumPy")  # teaches NumPy the name
    return np.dtype(name)


def as_buffer(array: Any) -> tuple[object, int] | None:
    """The quickest description, for the NumPy arrays that need no conversion."""
    if type(array) is np.ndarray and (type_code := _TYPE_OF_DTYPE.get(array.dtype)):
        return array, type_code
    return None


def as_shape(value: ShapeLike, what: str) -> Shape:
    shape = tuple(map(operator.index, value if isinstance(value, Iterable) else (value,)))
    if shape and not 0 <= min(shape) <= max(shape) < 2**63:
        raise Invalid(f"{what} is {shape}; its numbers must be from 0 to 2^58")
    return shape


def stream_handle(stream: Any) -> int:
    """Of a CuPy or PyTorch stream, or one that is a number already."""
    return int(getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))) or LEGACY_STREAM


def _current_stream(array: Any) -> int:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return stream_handle(torch.cuda.current_stream(array.device))
    return LEGACY_STREAM


def _describe_numpy(array: Any, writable: bool) -> tuple[Described, object]:
    if writable and not (array.flags.writeable and array.dtype.isnative):
        raise Invalid("`out` must be writable, and in this machine's byte order")
    if type(array) is not np.ndarray and np.ma.is_masked(array) and not writable:
        array = array.filled(np.nan if array.dtype.kind in "fc" else None)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    address = array.ctypes.data
    return Described(address, type_of(array.dtype), array.shape, array.strides, HOST, 0), array


def _describe_dlpack(array: Any, stream: Any, writable: bool) -> tuple[Described, object]:
    if hasattr(array, "resolve_conj"):  # PyTorch keeps these two lazily, as flags
        if writable and (array.is_conj() or array.is_neg()):
            raise Invalid("`out` is a conjugated or negated view")
        array = array.detach().resolve_conj().resolve_neg()
    device = array.__dlpack_device__()[0]
    if device in (_DLPACK_CUDA, _DLPACK_MANAGED):
        handle = _current_stream(array) if stream is None else stream_handle(stream)
        memory, capsule = GPU, array.__dlpack__(stream=handle)
    elif device in (_DLPACK_CPU, _DLPACK_PINNED):
        handle, memory, capsule = 0, HOST, array.__dlpack__()
    else:
        raise Invalid(
            f"arrays on DLPack device type {int(device)} must be copied to the host first"
        )
    address, kind, bits, shape, strides = _native.describe_dlpack(capsule)
    type_code = type_named(f"{_DLPACK_KINDS.get(kind, 'other')}{bits}")
    strides = strides and tuple(stride * bits // 8 for stride in strides)
    return Described(address, type_code, shape, strides, memory, handle), (array, capsule)


def _describe_cupy(array: Any, stream: Any) -> tuple[Described, object]:
    """Its attributes are quicker than either protocol, and unlike DLPack allow any strides."""
    memory = array.data
    if stream is None:
        stream = sys.modules["cupy"].cuda.get_current_stream(memory.device_id)
    type_code, handle = type_of(array.dtype), stream_handle(stream)
    return Described(memory.ptr, type_code, array.shape, array.strides, GPU, handle), array


def _describe_cuda_interface(array: Any, stream: Any) -> tuple[Described, object]:
    interface = array.__cuda_array_interface__
    dtype = np.dtype(interface["typestr"])
    if interface.get("mask") is not None:
        raise Invalid("a GPU array cannot have a mask")
    handle = stream_handle((interface.get("stream") or 0) if stream is None else stream)
    strides = interface.get("strides")
    shape = tuple(interface["shape"])
    address = interface["data"][0]
    return Described(address, type_of(dtype), shape, strides and tuple(strides), GPU, handle), array


def describe(array: Any, stream: Any = None, writable: bool = False) -> tuple[Described, object]:
    """Returns the description, and what must stay alive for it to hold."""
    if isinstance(array, np.ndarray):
        return _describe_numpy(array, writable)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return _describe_cupy(array, stream)
    library = type(array).__module__.partition(".")[0]
    if writable and library in ("jax", "jaxlib"):
        raise Invalid("JAX arrays are immutable, so `out` cannot be one")
    if hasattr(array, "__dlpack__"):
        return _describe_dlpack(array, stream, writable)
    if hasattr(array, "__cuda_array_interface__"):
        return _describe_cuda_interface(array, stream)
    if writable:
        raise Invalid(f"`out` must be an array, not {type(array).__name__}")
    return _describe_numpy(np.asarray(array), False)
