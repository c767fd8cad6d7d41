"""From the arrays of NumPy, CuPy, PyTorch and JAX to the C API's description, without a copy."""

import functools
import importlib
import math
import operator
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from . import _native, _streams
from ._common import need
from ._streams import Crossing
from .errors import Error, Invalid

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]

DETECT, HOST, GPU = range(3)
STRING = 15
TYPE_NAMES = (
    *("", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
_DLPACK_KINDS = {code: kind for kind, code in DLPACK_CODES.items()}
_DLPACK_CPU, DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13
_TYPE_OF_DTYPE = {np.dtype(n): i for i, n in enumerate(TYPE_NAMES) if n not in ("", "bfloat16")}
_SMALLEST_RECYCLED = 64 << 10


class Described(NamedTuple):
    address: int
    type: int
    shape: Shape
    strides: Shape | None
    memory: int
    stream: int


class Found(NamedTuple):
    described: Described
    owner: object  # must stay alive for the description to hold
    crossing: Crossing | None = None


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


def itemsize_of(type_code: int) -> int:
    return 2 if TYPE_NAMES[type_code] == "bfloat16" else dtype_of(type_code).itemsize


@functools.cache
def _numpy_table() -> object:
    """The table of NumPy's C functions, which has the one that chooses an allocator."""
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    return importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API


def new_result(shape: Shape, dtype: np.dtype[Any]) -> Any:
    """Returns an uninitialized NumPy array. Unless it is small, its memory is recycled."""
    if math.prod(shape) * dtype.itemsize < _SMALLEST_RECYCLED:
        return np.empty(shape, dtype)
    return _native.recycled_array(_numpy_table(), np.empty, shape, dtype)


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


def _describe_numpy(array: Any, writable: bool) -> tuple[Described, object]:
    if writable and not (array.flags.writeable and array.dtype.isnative):
        raise Invalid("`out` must be writable, and in this machine's byte order")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    address = array.ctypes.data
    return Described(address, type_of(array.dtype), array.shape, array.strides, HOST, 0), array


def _on_host(array: Any, stream: Any, writable: bool) -> Found:
    """Memory that NumPy did not allocate may be pinned or managed, and so be filled on `stream`."""
    described, owner = _describe_numpy(array, writable)
    base = array
    while isinstance(base, np.ndarray):
        base = base.base
    if stream is not None and base is not None:
        described = described._replace(stream=_streams.handle_of(stream))
    return Found(described, owner)


def _on_gpu(own: Described, owner: object, device: int | None, stream: Any) -> Found:
    """`own` has the stream of the array's library, and `stream` is the caller's choice, if any."""
    if stream is None or own.stream == _streams.EVERY:
        return Found(own, owner)
    chosen = _streams.handle_of(stream)
    if chosen == own.stream:
        return Found(own, owner)
    crossing = Crossing(device, own.address, chosen, own.stream)
    return Found(own._replace(stream=chosen), owner, crossing)


def _find_dlpack(array: Any, stream: Any) -> Found:
    kind, device = array.__dlpack_device__()
    if kind in (DLPACK_CUDA, _DLPACK_MANAGED):
        memory, handle = GPU, _streams.handle_of(0 if stream is None else stream)
        # Some libraries refuse the per-thread stream, whose work follows the legacy stream's.
        follows = _streams.LEGACY if handle == _streams.PER_THREAD else handle
        capsule = array.__dlpack__(stream=follows)
    elif kind in (_DLPACK_CPU, _DLPACK_PINNED):
        memory, handle = HOST, _streams.EVERY if kind == _DLPACK_PINNED else 0
        capsule = array.__dlpack__()
    else:
        raise Invalid(f"arrays on DLPack device type {int(kind)} must be copied to the host first")
    address, code, bits, shape, strides = _native.describe_dlpack(capsule)
    type_code = type_named(f"{_DLPACK_KINDS.get(code, 'other')}{bits}")
    strides = strides and tuple(stride * bits // 8 for stride in strides)
    described = Described(address, type_code, shape, strides, memory, handle)
    crossing = Crossing(device, address, handle, None) if memory == GPU else None
    return Found(described, (array, capsule), crossing)


def _find_torch(torch: Any, tensor: Any, stream: Any, writable: bool) -> Found:
    """Describes a PyTorch tensor. DLPack would hide its stream, and needs its GPU current."""
    if tensor.is_conj() or tensor.is_neg():  # PyTorch keeps these two lazily, as flags
        if writable:
            raise Invalid("`out` is a conjugated or negated view")
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if not tensor.is_cuda or torch.version.hip:
        found = _find_dlpack(tensor.detach(), stream)
        if not (torch.cuda.is_initialized() and tensor.is_pinned()):
            return found
        filled_on = _streams.handle_of(torch.cuda.current_stream() if stream is None else stream)
        return found._replace(described=found.described._replace(stream=filled_on))
    size, device = tensor.element_size(), tensor.get_device()
    own = Described(
        tensor.data_ptr(),
        type_named(str(tensor.dtype).removeprefix("torch.")),
        tuple(tensor.shape),
        tuple(stride * size for stride in tensor.stride()),
        GPU,
        torch.cuda.current_stream(device).cuda_stream or _streams.LEGACY,
    )
    return _on_gpu(own, tensor, device, stream)


def _find_cupy(cupy: Any, array: Any, stream: Any) -> Found:
    """Describes a CuPy array by its attributes, which is quick and allows any strides."""
    memory = array.data
    current = cupy.cuda.get_current_stream(memory.device_id).ptr or _streams.LEGACY
    own = Described(memory.ptr, type_of(array.dtype), array.shape, array.strides, GPU, current)
    return _on_gpu(own, array, memory.device_id, stream)


def _find_cuda_interface(array: Any, stream: Any, writable: bool) -> Found:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise Invalid("a GPU array cannot have a mask")
    address, is_read_only = interface["data"]
    if writable and is_read_only:
        raise Invalid("`out` must be writable")
    named = stream if interface.get("stream") is None else interface["stream"]
    # A per-thread stream that the interface names may be that of any thread.
    is_known = named is not None and interface.get("stream") != _streams.PER_THREAD
    strides = interface.get("strides")
    own = Described(
        address,
        type_of(np.dtype(interface["typestr"])),
        tuple(interface["shape"]),
        strides and tuple(strides),
        GPU,
        _streams.handle_of(named) if is_known else _streams.EVERY,
    )
    return _on_gpu(own, array, None, stream)


def _find_foreign(array: Any, stream: Any, writable: bool) -> Found | None:
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return _find_cupy(cupy, array, stream)
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _find_torch(torch, array, stream, writable)
    if writable and type(array).__module__.partition(".")[0] in ("jax", "jaxlib"):
        raise Invalid("JAX arrays are immutable, so `out` cannot be one")
    if hasattr(array, "__dlpack__"):
        return _find_dlpack(array, stream)
    if hasattr(array, "__cuda_array_interface__"):
        return _find_cuda_interface(array, stream, writable)
    return None


def find(array: Any, stream: Any = None, writable: bool = False) -> Found:
    """Where an array's elements are, and on which stream gstage is to touch them."""
    if isinstance(array, np.ndarray):
        return _on_host(array, stream, writable)
    try:
        found = _find_foreign(array, stream, writable)
    except Error:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Invalid(f"this {type(array).__name__} does not share its memory: {error}") from error
    if found:
        return found
    if writable:
        raise Invalid(f"`out` must be an array, not {type(array).__name__}")
    return _on_host(np.asarray(array), None, False)


def describe(array: Any, stream: Any = None, writable: bool = False) -> tuple[Described, object]:
    """Returns the description, and what must stay alive for it to hold."""
    return find(array, stream, writable)[:2]
