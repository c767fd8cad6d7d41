"""ADIOS2 as the peer, in each of the set-ups that may be its best."""

from typing import Any

from machine import Machine
from processes import Skip, need_program, pinned
from streams import Result, run_stream

# ADIOS2 is up to three times faster with these, so it gets them.
ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736:"
    "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1",
    "UCX_TLS": "sm,self",
}
SST = {"UCX": "DataTransport=UCX", "TCP": "DataTransport=WAN"}
BP5 = {
    "synchronous": "AsyncWrite=Off",
    "asynchronous": "AsyncWrite=On",
    "asynchronous, direct": "AsyncWrite=On,DirectIO=On",
}
# The peer gets the same bytes as dense arrays from one writer, and has no range queries.
OURS_ALONE = ("compression", "layout", "program", "above", "ranks", "batch", "bound")


def need(machine: Machine) -> None:
    if machine.options.no_peers:
        raise Skip("peers are left out")
    need_program("bench_stream_adios2")


def stream(machine: Machine, transport: str, cores: int | None = None, **given: Any) -> Result:
    """With `cores`, the reader has that many, and the writer gets the daemon's beside its own."""
    need(machine)
    placed = machine.place(cores)
    settings = machine.settings({key: given[key] for key in given.keys() - OURS_ALONE})
    writing = sorted({*placed.writer, *placed.daemon})
    result = run_stream(
        "ADIOS2",
        ENVIRONMENT,
        settings | {"parameters": SST[transport]},
        writing=pinned(writing),
        reading=pinned(placed.reader),
    )
    return result | placed.describe() | {"writer_cores": len(writing)}
