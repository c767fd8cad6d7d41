"""Gives all ranks of a `torch.distributed` job equally many samples, so that none waits for ever.

A rank that has run out repeats its last samples for as long as another has new ones. The ranks
agree through the job's key-value store, since a `DataLoader`'s processes can use no collectives.
"""

import collections
import dataclasses
import datetime
import io
import itertools
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from .errors import Invalid, Timeout

_REPEATED = 8
_PIECE_BYTES = 4 << 20  # The store limits the size of a value.
_POLL_SECONDS = 0.002


@dataclasses.dataclass(frozen=True)
class Job:
    """How a process finds the job's store: by a host and a port, or else by a file."""

    rank: int
    size: int
    address: str
    port: int | None


def find_job() -> Job | None:
    if not dist.is_available() or not dist.is_initialized() or dist.get_world_size() == 1:
        return None
    store = dist.distributed_c10d._get_default_store()
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if isinstance(store, dist.TCPStore):
        return Job(dist.get_rank(), dist.get_world_size(), store.host, store.port)
    if isinstance(store, dist.FileStore):
        return Job(dist.get_rank(), dist.get_world_size(), store.path, None)
    raise Invalid(f"ranks cannot be kept even through a {type(store).__name__}; set even=False")


class Lockstep:
    """One pass of one rank. Each other rank has one with the same `name`."""

    def __init__(self, job: Job, name: str, timeout: float | None) -> None:
        self._job = job
        self._limit = datetime.timedelta(seconds=min(timeout or 1e8, 1e8))
        if job.port is None:
            store = dist.FileStore(job.address)
        else:
            store = dist.TCPStore(job.address, job.port, timeout=self._limit)
        turn = store.add(f"gstage/{name}/passes of {job.rank}", 1)
        self._store = dist.PrefixStore(f"gstage/{name}/{turn}", store)

    def _gather(self, topic: str, own: int) -> list[int]:
        keys = [f"{topic}/{rank}" for rank in range(self._job.size)]
        self._store.set(keys[self._job.rank], str(own))
        try:
            self._store.wait(keys, self._limit)
        except RuntimeError as error:
            raise Timeout(
                "timed out waiting for the other ranks, each of which has to iterate over the "
                "dataset with as many DataLoader workers; if only some are to, set even=False"
            ) from error
        return [int(value) for value in self._store.multi_get(keys)]

    def meet(self) -> None:
        """Waits until all ranks are there, so that the first does not take all steps."""
        self._gather("count", 0)

    def _lend(self, sample: Any) -> None:
        file = io.BytesIO()
        torch.save(sample, file)
        data = file.getvalue()
        starts = range(0, len(data), _PIECE_BYTES)
        for index, start in enumerate(starts):
            self._store.set(f"loan/{index}", data[start : start + _PIECE_BYTES])
        self._store.set("loan", str(len(starts)))

    def _borrow(self, device: Any, types: list[Any]) -> Any:
        pieces = range(int(self._store.get("loan")))
        file = io.BytesIO(b"".join(self._store.get(f"loan/{index}") for index in pieces))
        with torch.serialization.safe_globals(types):
            return torch.load(file, map_location=device or "cpu", weights_only=True)

    def _await_count(self, wanted: int) -> int:
        """Returns the most samples that any rank has, once that is enough or none has more."""
        keys = [f"count/{rank}" for rank in range(self._job.size)]
        deadline = time.monotonic() + self._limit.total_seconds()
        while time.monotonic() < deadline:
            counts = self._store.multi_get(keys)
            most = max(int(count.rstrip(b".")) for count in counts)
            if most >= wanted or all(count.endswith(b".") for count in counts):
                return most
            time.sleep(_POLL_SECONDS)
        raise Timeout("timed out waiting for the other ranks to take their last samples")

    def even_out(self, samples: Iterator[Any], device: Any, types: list[Any]) -> Iterator[Any]:
        """A rank that has no sample at all borrows one, which may have these types in it."""
        recent = collections.deque(itertools.islice(samples, 1), _REPEATED)
        have = self._gather("first", len(recent))
        if not any(have):
            return
        if not all(have) and have.index(1) == self._job.rank:
            self._lend(recent[0])
        own_key, count = f"count/{self._job.rank}", 1
        recent = recent or collections.deque([self._borrow(device, types)])
        yield recent[0]
        for count, sample in enumerate(samples, 2):
            self._store.set(own_key, str(count))
            recent.append(sample)
            yield sample
        self._store.set(own_key, f"{count}.")  # The full stop says that it has no more.
        while (most := self._await_count(count + 1)) > count:
            for index in range(count, most):
                yield recent[index % len(recent)]
            count = most
