"""Long runs and crowds."""

import os
import threading

import gstage
from harness import MIB, SANITIZED, check_step, wait_until, write_steps

SCALE = 10 if SANITIZED else 1


def own_resident():
    with open("/proc/self/statm") as fields:
        return int(fields.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_100_000_steps_leave_memory_flat(start, reader):
    daemon = start("32M", backend="host")
    steps = reader()
    marks = []
    with daemon.writer() as writer:
        for first in range(0, 100_000 // SCALE, 500):
            writer.put_attribute("first", first)
            write_steps(writer, range(first, first + 500))
            for number in range(first, first + 500):
                step = steps.next_step()
                assert (check_step(step), step.attrs["first"]) == (number, first)
            marks.append((daemon.resident(), own_resident(), daemon.descriptors()))
    early, late = marks[len(marks) // 4], marks[-1]
    assert SANITIZED or (late[0] - early[0] < MIB and late[1] - early[1] < MIB)
    assert late[2] == early[2]


def test_1000_opens_and_closes_leave_memory_and_descriptors_flat(start):
    def mark():
        wait_until(lambda: not daemon.stream()["readers"] and not daemon.stream()["writers"])
        return (
            daemon.resident(),
            own_resident(),
            daemon.descriptors(),
            len(os.listdir("/proc/self/fd")),
        )

    daemon = start("32M", backend="host")
    for cycle in range(1000 // SCALE):
        with daemon.writer() as writer:
            write_steps(writer, [0], 256 * 1024)
        with gstage.Reader("s", timeout=30) as steps:
            assert [check_step(step, 256 * 1024) for step in steps] == [0]
        if cycle == 300 // SCALE:
            early = mark()
    late = mark()
    assert SANITIZED or (late[0] - early[0] < 2 * MIB and late[1] - early[1] < 2 * MIB)
    assert late[2] <= early[2] + 1
    assert late[3] <= early[3]


def test_256_readers_attach_at_once(start):
    def read():
        gate.wait()
        with gstage.Reader("s", timeout=100, threads=1) as steps:
            results.append([check_step(step, 300_000) for step in steps])

    daemon = start()
    gate, results = threading.Barrier(256), []
    threads = [threading.Thread(target=read) for _ in range(256)]
    with daemon.writer() as writer:
        for thread in threads:
            thread.start()
        wait_until(lambda: len(daemon.stream()["readers"]) == 256, 100)
        write_steps(writer, range(3), 300_000)
    for thread in threads:
        thread.join()
    assert results == [[0, 1, 2]] * 256
