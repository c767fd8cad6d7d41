"""gstage's Python package as a staging, for dense arrays that are read whole.

It is run as the other programs are, `staging.py write|read KEY=VALUE...`, and the same C code times
and checks it. With `allocate=1` a read returns a new array, in place of filling one given as `out`.
"""

import ctypes
import functools
import math
import os
import shutil
import sys
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

# Idle BLAS threads would count as the reader's CPU time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gstage
import numpy as np

DTYPES = {3: "i4", 11: "f4", 12: "f8"}
MEMORY_GPU = 2


class Workload(ctypes.Structure):
    """The start of the struct in workload.h."""

    _fields_ = (
        *(("stream", c_char_p), ("recording", c_char_p), ("rank", c_int), ("ranks", c_int)),
        *(("variables", c_size_t), ("data", c_void_p), ("type", c_int), ("ndim", c_int)),
        *(("block", c_uint64 * 8), ("strides", c_void_p), ("memory", c_int), ("queue", c_void_p)),
        *(("pitch", c_size_t), ("start", c_uint64 * 3), ("count", c_uint64 * 3)),
    )


class Table(ctypes.Structure):
    """The struct in staging_python.c."""

    _fields_ = (
        ("open_writer", CFUNCTYPE(None, POINTER(Workload))),
        ("write", CFUNCTYPE(None, c_void_p)),
        ("flush", CFUNCTYPE(None)),
        ("close_writer", CFUNCTYPE(None)),
        ("open_reader", CFUNCTYPE(None, POINTER(Workload))),
        ("read", CFUNCTYPE(c_void_p, c_void_p)),
        ("close_reader", CFUNCTYPE(None)),
    )


def array_at(address: int, shape: list[int], dtype: str, on_gpu: bool) -> Any:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not on_gpu:
        return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))
    import cupy

    memory = cupy.cuda.UnownedMemory(address, size, None)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def arrays_by_address(w: Workload, shape: list[int]) -> Callable[[int], dict[str, Any]]:
    """A program would have its arrays already, so each is wrapped only once."""
    on_gpu = w.memory == MEMORY_GPU
    return functools.cache(
        lambda address: {
            f"u{i}": array_at(address + i * w.pitch, shape, DTYPES[w.type], on_gpu)
            for i in range(w.variables)
        }
    )


class Staging:
    def __init__(self, words: list[str]) -> None:
        self.batches, self.allocates = "batch=1" in words, "allocate=1" in words

    def open_writer(self, pointer: Any) -> None:
        w = pointer.contents
        if w.strides:
            raise ValueError("the Python staging has only dense arrays")
        self.arrays = arrays_by_address(w, w.block[: w.ndim])
        self.writer = gstage.Writer(w.stream.decode(), rank=w.rank, size=w.ranks)

    def write(self, address: int) -> None:
        with self.writer.step() as step:
            if self.batches:
                step.put_many(self.arrays(address), joined=True)
            else:
                for name, array in self.arrays(address).items():
                    step.put(name, array, joined=True)

    def flush(self) -> None:
        self.writer.flush()

    def close_writer(self) -> None:
        self.writer.close()

    def open_reader(self, pointer: Any) -> None:
        w = pointer.contents
        self.arrays = arrays_by_address(w, w.count[: w.ndim])
        self.on_gpu = w.memory == MEMORY_GPU
        self.reader = gstage.Reader(w.stream.decode())
        self.steps = iter(self.reader)

    def read(self, address: int) -> int | None:
        if (step := next(self.steps, None)) is None:
            return None
        if not self.allocates:
            step.read(out=self.arrays(address))
            return address
        # As in a user's loop, the last array lives until the new one takes its name.
        if self.on_gpu:
            import cupy

            self.u = cupy.from_dlpack(step["u0"].read(device="cuda"))
            return int(self.u.data.ptr)
        self.u = step["u0"][...]
        return int(self.u.ctypes.data)

    def close_reader(self) -> None:
        self.reader.close()


def main(words: list[str]) -> int:
    def end_on_error(failure: Any) -> None:
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    # ctypes would only print what a callback raises, and go on.
    sys.unraisablehook = end_on_error
    build = Path(shutil.which("bench_stream_gstage") or "bin/missing").parents[1]
    library = ctypes.CDLL(str(next(build.glob("lib*/libbench_stream_python.so"))))
    table, staging = Table.in_dll(library, "staging_table"), Staging(words)
    for name, prototype in Table._fields_:
        setattr(table, name, prototype(getattr(staging, name)))
    arguments = (c_char_p * (len(words) + 1))(*map(os.fsencode, words), None)
    return int(library.main(len(words), arguments))


if __name__ == "__main__":
    sys.exit(main(sys.argv))
