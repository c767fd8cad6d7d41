"""Training on the steps of running simulations, with PyTorch."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.utils.data

from . import _lockstep
from ._common import Directory
from ._prefetch import Prefetcher
from .device_array import DeviceArray
from .errors import BadState, Invalid
from .step import Step
from .variable import read_together
from .worker import Worker

_MOST_LOADER_WORKERS = 1024


class Sample(NamedTuple):
    """What a `StepDataset` yields by default: a step's tensors by name, and where it is from.

    A local array is a list with a tensor for each block. Text is a string, or a list of strings.
    """

    tensors: dict[str, Any]
    stream: str
    number: int


def _as_tensors(value: Any, device: Any) -> Any:
    """Turns the arrays in a nest of dicts, lists and tuples into tensors, without a copy."""
    if isinstance(value, DeviceArray):
        return torch.from_dlpack(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSU":
        array = np.asarray(value)
        if array.dtype.name == "bfloat16":
            return torch.as_tensor(array.view("i2"), device=device).view(torch.bfloat16)
        return torch.as_tensor(
            array.view("i8") if array.dtype.kind in "mM" else array, device=device
        )
    if isinstance(value, Step) or hasattr(value, "read_many"):
        raise Invalid("`read` has to return arrays, such as step['u'][...], since the step is left")
    if isinstance(value, Mapping):
        return {key: _as_tensors(each, device) for key, each in value.items()}
    if isinstance(value, list | tuple):
        converted = [_as_tensors(each, device) for each in value]
        return getattr(value, "_make", type(value))(converted)
    return value


def _read(step: Step, names: list[str] | None, gpu: Any) -> dict[str, Any]:
    """Reads all arrays in one round trip."""
    variables = [step[name] for name in (step if names is None else names)]
    keys = {v.name: v.blocks if v.local else [...] for v in variables if not v.is_text}
    selections = [(v, key, None) for v in variables for key in keys.get(v.name, ())]
    arrays = iter(read_together(step._open, selections, None, gpu))
    found = {}
    for variable in variables:
        if variable.is_text:
            found[variable.name] = variable.read().tolist()
        else:
            parts = [next(arrays) for _ in keys[variable.name]]
            found[variable.name] = parts if variable.local else parts[0]
    return found


class StepDataset(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """The steps of an ensemble as samples, each of which goes to one process of a group.

    Each process that iterates over it is a `gstage.Worker`, whether it is a `DataLoader`'s worker
    or a rank of a distributed job. A step counts as finished once it has been read into that
    process. If the process dies, the samples that it has read and not yet trained on die with it.

    Args:
        pattern: The streams' names, as for `gstage.Worker`; likewise `group`, `expect`, `timeout`,
            `threads` and `directory`.
        variables: The variables that a `Sample` has. By default it has all.
        read: Makes a sample of another form from a `gstage.Step`, or returns None to leave the step
            out. Arrays in what it returns become tensors. It runs on a thread of the dataset's.
        device: Where the tensors are, such as "cuda". They are decoded there. A `DataLoader` then
            needs `num_workers=0`.
        shuffle: Each sample is drawn at random from this many. The draws follow PyTorch's seed.
        prefetch: How many more are read ahead.
        even: Under `torch.distributed`, give all ranks equally many samples. At the end, a rank
            that has had fewer repeats some.
    """

    def __init__(
        self,
        pattern: str,
        group: str | None = None,
        expect: int | None = None,
        timeout: float | None = 120,
        *,
        variables: Iterable[str] | None = None,
        read: Callable[[Step], Any] | None = None,
        device: Any = None,
        shuffle: int = 0,
        prefetch: int = 2,
        even: bool = True,
        threads: int = 0,
        directory: Directory = None,
    ) -> None:
        if shuffle < 0 or prefetch < 0 or (read and variables is not None):
            raise Invalid("shuffle and prefetch are 0 or more, and `read` replaces `variables`")
        self._join = functools.partial(
            Worker, pattern, group, expect, timeout, threads=threads, directory=directory
        )
        self._name, self._timeout = f"{group}/{pattern}", timeout
        if variables is not None:
            variables = [variables] if isinstance(variables, str) else list(variables)
        self._variables, self._read = variables, read
        self._device = None if device is None else torch.device(device)
        self._shuffle, self._prefetch, self._is_even = shuffle, prefetch, even
        # A DataLoader's worker may be started after the others have finished everything. So it
        # counts as started with the dataset, or when the last one in its place came to an end.
        starts = torch.full(
            [_MOST_LOADER_WORKERS], time.monotonic(), dtype=torch.float64, device="cpu"
        )
        self._starts = starts.share_memory_()
        self._job: _lockstep.Job | None = None
        self._idle: dict[int, list[Prefetcher]] = {}  # by process, since a fork copies them

    def _find_job(self) -> _lockstep.Job | None:
        return (_lockstep.find_job() or self._job) if self._is_even else None

    def __getstate__(self) -> dict[str, Any]:
        """A `DataLoader`'s worker that is not forked knows nothing of the distributed job."""
        return self.__dict__ | {"_job": self._find_job(), "_idle": {}}

    def _choose_device(self, loader_worker: Any) -> Any:
        device = self._device
        if device is None or device.type != "cuda":
            return device
        if loader_worker:
            raise BadState(
                "tensors on a GPU need a DataLoader with num_workers=0; the dataset reads ahead by "
                "itself"
            )
        return torch.device(
            "cuda", torch.cuda.current_device() if device.index is None else device.index
        )

    def _make_sample(self, device: Any, step: Step) -> Any:
        on_gpu = device is not None and device.type == "cuda"
        with torch.cuda.device(device) if on_gpu else contextlib.nullcontext():
            if self._read:
                return _as_tensors(self._read(step), device)
            arrays = _read(step, self._variables, device if on_gpu else None)
            return Sample(_as_tensors(arrays, device), step.stream, step.number)

    def _iterate(self, device: Any, place: int, age: float) -> Iterator[Any]:
        job = self._find_job()
        idle = self._idle.setdefault(os.getpid(), [])
        seed = torch.initial_seed() + (job.rank << 32 if job else 0)
        prefetcher = idle.pop() if idle else Prefetcher(self._shuffle, self._prefetch, seed)
        with contextlib.ExitStack() as stack:
            stack.callback(idle.append, prefetcher)
            worker = stack.enter_context(self._join(age=age))
            read = functools.partial(self._make_sample, device)
            samples = prefetcher.run(worker, read, self._timeout)
            stack.enter_context(contextlib.closing(samples))
            if job is None:
                yield from samples
                return
            lockstep = _lockstep.Lockstep(job, f"{self._name}/{place}", self._timeout)
            lockstep.meet()
            yield from lockstep.even_out(samples, device, [Sample])

    def __iter__(self) -> Iterator[Any]:
        loader_worker = torch.utils.data.get_worker_info()
        place = loader_worker.id if loader_worker else 0
        age = time.monotonic() - float(self._starts[place]) if loader_worker else 0
        yield from self._iterate(self._choose_device(loader_worker), place, age)
        self._starts[place] = time.monotonic()
