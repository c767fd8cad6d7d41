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

from running import ELSEWHERE, MIB, Skip, daemon, report, size_text

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
# Mbit/s, the delay in each direction, and the sizes of steps
LINKS = [(1000, 0, (64 * MIB, MIB)), (100, 0.02, (16 * MIB, 10 * MIB, 4 * MIB, MIB))]


def command(words):
    try:
        subprocess.run(words.split(), check=True)
    except (OSError, subprocess.CalledProcessError) as failure:
        raise Skip(f"`{words}` failed") from failure


def delay_packets(stack, source, sink, seconds):
    """Stands in for netem, which many kernels lack."""
    waiting, stopping = queue.SimpleQueue(), threading.Event()

    def take():
        while not stopping.is_set():
            if select.select([source], [], [], 0.1)[0]:
                waiting.put((time.monotonic() + seconds, os.read(source, 65536)))
        waiting.put(None)

    def give():
        for due, packet in iter(waiting.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            os.write(sink, packet)

    for thread in (threading.Thread(target=take), threading.Thread(target=give)):
        thread.start()
        stack.callback(thread.join)
    stack.callback(stopping.set)


@contextlib.contextmanager
def link(megabits, delay):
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


def bench_link(options):
    """The share counts chunks alone: headers of TCP, IP and Ethernet take 4.4% of the wire."""
    for megabits, delay, sizes in LINKS:
        with (
            link(megabits, delay) as (near, far),
            daemon(options, near, listen={"interface": "wire"}) as running,
        ):
            for size in sizes:
                steps = int(8 * megabits / 8e-6 / size) + 3
                result = running.run(bytes=size, steps=steps, warm=2, reading=[*far, *ELSEWHERE])
                ratio = running.status()["streams"][-1]["ratio"]
                name = (
                    f"{megabits} Mbit/s, {delay * 1e3:.0f} ms each way, steps of {size_text(size)}"
                )
                report(
                    name, "% full", result["rate"] * 8e5 / ratio / megabits, ratio=ratio, **result
                )
