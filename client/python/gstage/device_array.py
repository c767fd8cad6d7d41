"""The array that a read onto a GPU returns."""

import ctypes
import functools
import math
import re
import sys
from typing import Any

import numpy as np

from . import _arrays, _native, _streams
from ._arrays import Described, Shape
from ._failures import WrongType
from .errors import GpuError, Invalid


@functools.cache
def _load_driver() -> None:
    """The C libraries use a GPU only once the process has loaded its driver."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise GpuError(f"reading onto a GPU needs NVIDIA's driver: {error}") from None


def gpu_named(device: Any) -> int | None:
    """Returns the number of the GPU that a `device` argument names, or None for the host."""
    name = str(device).strip().lower()
    if device is None or name == "cpu":
        return None
    found = re.fullmatch(r"cuda(?::([0-9]{1,4}))?|<cuda device ([0-9]+)>", name)  # CuPy's form
    if not found:
        raise Invalid(f'device is {device!r}; it can be "cpu", "cuda", or such as "cuda:1"')
    _load_driver()
    number = found[1] or found[2]
    return int(number) if number else _native.current_gpu()


class DeviceArray:
    """A dense array on a GPU, which `variable.read(device="cuda")` returns.

    It only holds the values. `cupy.asarray`, `torch.from_dlpack` and `jax.numpy.from_dlpack` take
    it without a copy, on any stream. Its memory lives until it and their arrays have been freed.

    Attributes:
        shape (tuple[int, ...]): Its size along each axis.
        nbytes (int): The size of its elements in all.
    """

    def __init__(self, shape: Shape, type_code: int, is_boolean: bool, gpu: int) -> None:
        self.shape, self._type, self._gpu = shape, type_code, gpu
        self._type_name = "bool" if is_boolean else _arrays.TYPE_NAMES[type_code]
        self._itemsize = _arrays.itemsize_of(type_code)
        self.nbytes = math.prod(shape) * self._itemsize
        self._address, self._memory = _native.gpu_allocate(gpu, self.nbytes)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of its elements."""
        return np.dtype(bool) if self._type_name == "bool" else _arrays.dtype_of(self._type)

    @property
    def device(self) -> str:
        """The name of its GPU, such as "cuda:0"."""
        return f"cuda:{self._gpu}"

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._type_name == "bfloat16":
            raise AttributeError("the CUDA array interface has no bfloat16; use DLPack")
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self._address if self.nbytes else 0, False),
            "strides": None,
            "stream": None,  # the read is complete
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return _arrays.DLPACK_CUDA, self._gpu

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"this array is on {self.device}, and makes no copies of itself")
        code = _arrays.DLPACK_CODES[self._type_name.rstrip("0123456789")]
        return _native.export_dlpack(
            self._memory, self._address, self._gpu, code, 8 * self._itemsize, self.shape
        )

    def __jax_array__(self) -> Any:
        """Without this, JAX would use the array interface, and not keep the memory alive."""
        return sys.modules["jax"].numpy.from_dlpack(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise WrongType(f"this array is on {self.device}; read without `device` for NumPy")

    def __reduce__(self) -> Any:
        raise WrongType("a DeviceArray cannot be copied or pickled; give it to a GPU library first")

    def __repr__(self) -> str:
        return f"<gstage.DeviceArray {self._type_name} {self.shape} on {self.device}>"


def describe_new(array: DeviceArray) -> Described:
    """Describes an array that no work uses yet, so that a read into it waits for none."""
    return Described(
        array._address, array._type, array.shape, None, _arrays.GPU, _streams.PER_THREAD
    )


def settle(results: list[Any]) -> None:
    """Waits for the results' GPU if arrays on it have been freed, so that their memory is ready."""
    for result in results:
        if isinstance(result, DeviceArray):
            _native.gpu_settle(result._memory)
