"""An ensemble of simulations feeds trainers with tensors: `ensemble.py WAY DEVICE MIB`.

There are three stretches, and the first only warms up. In the second, the simulations write as fast
as they can, which gives the rate. In the third they take turns at a pace that any way can keep. A
simulation's lost time is from the start of an output until its GPU stream is idle again. Between
outputs it sleeps, since a simulation would have a GPU of its own. Trainers check every value.
"""

import itertools
import json
import math
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
from processes import SKIPPED

SIMULATIONS, TRAINERS = 8, 2
WARM, QUICK, PACED = STRETCHES = 4, 8, 4  # Each simulation's steps, which the trainers can share.
PACE_SECONDS = 0.25
QUEUED = 2  # The steps of each simulation that a peer may have on their way.

Arrivals = Iterator[tuple[int, Any]]
Output = Callable[[int, Any], None]
forking = torch.multiprocessing.get_context("fork")
way_name, device, elements = sys.argv[1], sys.argv[2], int(sys.argv[3]) << 18


def tag_of(member: int, number: int) -> int:
    return number * SIMULATIONS + member


def synchronize() -> None:
    if device == "cuda":
        torch.cuda.current_stream().synchronize()


def staging_tensor() -> Any:
    return torch.empty(elements, dtype=torch.int32, pin_memory=device == "cuda")


class Gstage:
    def open_simulation(self, member: int) -> tuple[Output, Callable[[], None]]:
        import gstage

        writer = gstage.Writer(f"member{member}")

        def output(_: int, field: Any) -> None:
            with writer.step() as step:
                step.put("u", field)

        return output, writer.close

    def arrivals(self) -> Arrivals:
        from gstage.torch import StepDataset

        for tensors, stream, number in StepDataset("member*", expect=SIMULATIONS, device=device):
            yield tag_of(int(stream.removeprefix("member")), number), tensors["u"]


class Queue:
    """Each step goes into new shared memory, as with a DataLoader's workers."""

    def __init__(self) -> None:
        self.full = forking.Queue(QUEUED * SIMULATIONS)
        self.done = forking.Barrier(SIMULATIONS)

    def output(self, tag: int, field: Any) -> None:
        self.full.put((tag, field.to("cpu", copy=True)))

    def open_simulation(self, member: int) -> tuple[Output, Callable[[], None]]:
        def close() -> None:
            self.done.wait()
            for _ in range(0 if member else TRAINERS):
                self.full.put(None)

        return self.output, close

    def arrivals(self) -> Arrivals:
        for tag, tensor in iter(self.full.get, None):
            yield tag, tensor.to(device)


class PinnedRing(Queue):
    """The queues only pass the numbers of shared buffers, which every process has pinned."""

    def __init__(self) -> None:
        super().__init__()
        self.ring = torch.empty(QUEUED * SIMULATIONS, elements, dtype=torch.int32).share_memory_()
        self.free = [forking.SimpleQueue() for _ in range(SIMULATIONS)]
        for slot in range(len(self.ring)):
            self.free[slot // QUEUED].put(slot)

    def pin(self, tensor: Any) -> None:
        if device == "cuda":
            torch.cuda.cudart().cudaHostRegister(tensor.data_ptr(), tensor.nbytes, 0)

    def output(self, tag: int, field: Any) -> None:
        slot = self.free[tag % SIMULATIONS].get()
        self.ring[slot].copy_(field)
        self.full.put((tag, slot))

    def open_simulation(self, member: int) -> tuple[Output, Callable[[], None]]:
        self.pin(self.ring[member * QUEUED :][:QUEUED])
        return super().open_simulation(member)

    def arrivals(self) -> Arrivals:
        self.pin(self.ring)
        for tag, slot in iter(self.full.get, None):
            tensor = self.ring[slot].to(device, copy=True)
            self.free[slot // QUEUED].put(slot)
            yield tag, tensor


class Sst:
    """Each trainer reads every stream, and gets every other step of it through pinned memory."""

    def __init__(self) -> None:
        from adios2 import bindings

        # Without UCX, SST would fall back to TCP.
        if way_name == "sst-UCX" and "/libucp" not in Path("/proc/self/maps").read_text():
            sys.exit(SKIPPED)
        self.bindings = bindings
        self.library: Any = None
        self.directory = tempfile.TemporaryDirectory()

    def open(self, member: int, mode: str) -> tuple[Any, Any]:
        self.library = self.library or self.bindings.ADIOS()
        io = self.library.DeclareIO(str(member))
        io.SetEngine("SST")
        parameters = {
            "StepDistributionMode": "RoundRobin",
            "RendezvousReaderCount": TRAINERS,
            "QueueLimit": QUEUED,
            "DataTransport": way_name.removeprefix("sst-"),
            "NetworkInterface": "lo",
            "StatsLevel": 0,
        }
        io.SetParameters({key: str(value) for key, value in parameters.items()})
        return io, io.Open(f"{self.directory.name}/{member}", getattr(self.bindings.Mode, mode))

    def open_simulation(self, member: int) -> tuple[Output, Callable[[], None]]:
        io, engine = self.open(member, "Write")
        staged = staging_tensor()
        variable = io.DefineVariable("u", staged.numpy(), [elements], [0], [elements])

        def output(_: int, field: Any) -> None:
            staged.copy_(field)
            engine.BeginStep()
            engine.Put(variable, staged.numpy())
            engine.EndStep()

        return output, engine.Close

    def arrivals(self) -> Arrivals:
        opened = [self.open(member, "Read") for member in range(SIMULATIONS)]
        staged = staging_tensor()
        for member, (io, engine) in itertools.cycle(enumerate(opened)):
            if engine.BeginStep() != self.bindings.StepStatus.OK:
                break
            engine.Get(io.InquireVariable("u"), staged.numpy())
            tag = tag_of(member, engine.CurrentStep())
            engine.EndStep()
            yield tag, staged.to(device, copy=True)
        for _, engine in opened:
            engine.Close()


WAYS = {"gstage": Gstage, "queue": Queue, "ring": PinnedRing, "sst-UCX": Sst, "sst-WAN": Sst}
way: Any = WAYS[way_name]()
meeting = forking.Barrier(SIMULATIONS)
arrived = forking.Array("d", SIMULATIONS * sum(STRETCHES))
began = forking.Array("d", len(STRETCHES))
lost = forking.Array("d", SIMULATIONS * PACED)


def make_base() -> Any:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch.empty(elements, dtype=torch.int32, device=device).random_(0, 2**30)


def simulate(member: int) -> None:
    base = make_base()
    output, close = way.open_simulation(member)
    first = 0
    for stretch, steps in enumerate(STRETCHES):
        tags = [tag_of(member, number) for number in range(first, first + steps)]
        fields = [base + tag for tag in tags]
        synchronize()
        if meeting.wait() == 0:
            began[stretch] = time.monotonic()
        start = time.monotonic()
        for index, (tag, field) in enumerate(zip(tags, fields, strict=True)):
            if stretch == 2:
                due = start + (index + member / SIMULATIONS) * PACE_SECONDS
                time.sleep(max(due - time.monotonic(), 0))
            before = time.monotonic()
            output(tag, field)
            if stretch == 2:
                synchronize()
                lost[member * PACED + index] = time.monotonic() - before
        first += steps
        while not all(arrived[: first * SIMULATIONS]):
            time.sleep(0.005)
    close()


def train(_: int) -> None:
    base = make_base()
    wrong = torch.zeros((), dtype=torch.bool, device=device)
    for tag, tensor in way.arrivals():
        assert not arrived[tag], "a step has come twice"
        assert tensor.device.type == device
        arrived[tag] = time.monotonic()
        low, high = torch.aminmax(tensor - base)
        wrong |= (low != tag) | (high != tag)
    assert not wrong, "a step is not what was written"


def main() -> None:
    roles = [(simulate, SIMULATIONS), (train, TRAINERS)]
    running = [
        forking.Process(target=role, args=(index,), daemon=True)
        for role, count in roles
        for index in range(count)
    ]
    for each in running:
        each.start()
    while waiting := [each.sentinel for each in running if each.exitcode is None]:
        wait(waiting, 0.1)
        if any(each.exitcode for each in running):
            sys.exit("a process has failed")
    seconds = max(arrived[WARM * SIMULATIONS :][: QUICK * SIMULATIONS]) - began[1]
    rate = math.prod([SIMULATIONS, QUICK, elements, 4]) / seconds * 1e-9
    print(json.dumps({"rate": rate, "lost_ms": statistics.median(lost) * 1e3}))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # This takes the processes along.
    main()
