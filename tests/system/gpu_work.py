"""GPU libraries behind one face, and work that keeps a stream busy."""

import contextlib
import functools
import os
import types

import pytest
from harness import need_gpu

SPIN = """
extern "C" __global__ void spin(long long nanoseconds) {
    long long began, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(began));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - began < nanoseconds);
}
"""


@functools.cache
def _spin():
    return need_gpu().RawKernel(SPIN, "spin")


def occupy(stream, seconds=0.03):
    """Holds up what is queued on a CuPy stream next."""
    with stream:
        _spin()((1,), (1,), (need_gpu().int64(seconds * 1e9),))


def make_stream(kind):
    cuda = need_gpu().cuda
    fixed = {"legacy": cuda.Stream.null, "per-thread": cuda.Stream.ptds}
    return fixed[kind] if kind in fixed else cuda.Stream(non_blocking=kind == "non-blocking")


def need_jax():
    need_gpu()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = pytest.importorskip("jax")
    return jax if jax.default_backend() == "gpu" else pytest.skip("needs JAX for CUDA")


class CuPy:
    def __init__(self):
        self.cupy = need_gpu()

    def working_on(self, stream):
        return stream

    def adopt(self, memory):
        return self.cupy.asarray(memory)

    def fill(self, array, value):
        array[...] = self.cupy.float32(value)

    def hand_over(self, array):
        """What gstage gets to see of an array."""
        return array


class PyTorch(CuPy):
    def __init__(self):
        super().__init__()
        self.torch = pytest.importorskip("torch")

    def working_on(self, stream):
        cuda = self.torch.cuda
        return (
            cuda.stream(cuda.ExternalStream(stream.ptr)) if stream.ptr else contextlib.nullcontext()
        )

    def adopt(self, memory):
        return self.torch.as_tensor(memory, device="cuda")

    def fill(self, array, value):
        array.fill_(value)


class Interface(CuPy):
    """Some library that has only the CUDA array interface, and names its stream there."""

    def hand_over(self, array):
        interface = dict(array.__cuda_array_interface__)
        return types.SimpleNamespace(keeps=array, __cuda_array_interface__=interface)


class SilentInterface(Interface):
    """One that does not name it."""

    def hand_over(self, array):
        foreign = super().hand_over(array)
        del foreign.__cuda_array_interface__["stream"]
        return foreign


class DLPack(CuPy):
    """One that has only DLPack."""

    def hand_over(self, array):
        return types.SimpleNamespace(
            __dlpack__=array.__dlpack__, __dlpack_device__=array.__dlpack_device__
        )
