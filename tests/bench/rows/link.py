"""How full a reader keeps a slow link between two namespaces. It needs root and iproute2."""

import contextlib
import fcntl
import os
import queue
import select
import struct
import subprocess
import threading
import time
from collections.abc import Iterator

from figures import Figure, Row
from machine import ELSEWHERE, Machine
from processes import Skip
from streams import MIB, size_text

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
# Mbit/s, the delay in each direction, and the sizes of steps
LINKS = [(1000, 0, (64 * MIB, MIB)), (100, 0.02, (16 * MIB, 10 * MIB, 4 * MIB, MIB))]


def command(words: str) -> None:
    try:
        subprocess.run(words.split(), check=True)
    except (OSError, subprocess.CalledProcessError) as failure:
        raise Skip(f"`{words}` failed") from failure


def delay_packets(stack: contextlib.ExitStack, source: int, sink: int, seconds: float) -> None:
    """Stands in for netem, which many kernels lack."""
    waiting, stopping = queue.SimpleQueue(), threading.Event()

    def take() -> None:
        while not stopping.is_set():
            if select.select([source], [], [], 0.1)[0]:
                waiting.put((time.monotonic() + seconds, os.read(source, 65536)))
        waiting.put(None)

    def give() -> None:
        for due, packet in iter(waiting.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            os.write(sink, packet)

    for thread in (threading.Thread(target=take), threading.Thread(target=give)):
        thread.start()
        stack.callback(thread.join)
    stack.callback(stopping.set)


@contextlib.contextmanager
def link(megabits: int, delay: float) -> Iterator[list[list[str]]]:
    """Yields the prefixes that run a command at either end, where the interface is `wire`."""
    ends = [f"gstage{os.getpid()}{side}" for side in "ab"]
    with contextlib.ExitStack() as stack:
        devices = []
        for end in ends:
            command(f"ip netns add {end}")
            stack.callback(command, f"ip netns delete {end}")
            if delay:
                devices.append(stack.enter_context(open("/dev/net/tun", "r+b", 0)).fileno())
                request = struct.pack("16sH22x", end.encode(), IFF_TUN | IFF_NO_PI)
                fcntl.ioctl(devices[-1], TUNSETIFF, request)
                command(f"ip link set {end} netns {end} name wire")
        if not delay:
            command(f"ip -n {ends[0]} link add wire type veth peer name wire netns {ends[1]}")
        for number, end in enumerate(ends, 1):
            command(f"ip -n {end} address add 10.77.0.{number}/24 dev wire")
            command(f"ip -n {end} link set wire up")
            command(f"ip -n {end} link set lo up")
            shape = f"tbf rate {megabits}mbit burst 128k latency 50ms"
            command(f"tc -n {end} qdisc add dev wire root {shape}")
        for source, sink in zip(devices, reversed(devices), strict=True):
            delay_packets(stack, source, sink, delay)
        yield [["ip", "netns", "exec", end] for end in ends]


def link_row(megabits: int, delay: float, size: int) -> Row:
    """The share counts chunks alone: headers of TCP, IP and Ethernet take 4.4% of the wire."""

    def measure(machine: Machine) -> Iterator[Figure]:
        with (
            link(megabits, delay) as (near, far),
            machine.new_daemon(near, listen={"interface": "wire"}) as daemon,
        ):
            steps = int(3 * megabits / 8e-6 / size) + 2
            settings = {"from": "host", "size": size, "steps": steps, "rounds": 1}
            result = machine.stream(daemon=daemon, reading=[*far, *ELSEWHERE], **settings)
        yield Figure("full", result["rate"] * 8e5 / result["ratio"] / megabits, "%", result)

    return Row(f"link/{megabits}Mbit/{delay * 1e3:.0f}ms/{size_text(size)}", measure)


ROWS = [link_row(megabits, delay, size) for megabits, delay, sizes in LINKS for size in sizes]
