"""Readers on the daemon's host, which map its store."""

import os
import random
import re
import socket
import struct
import time
from pathlib import Path

import gstage
import pytest
from harness import MIB, check_step, wait_until, write_steps
from test_security import Relay, copy_contact, ports_of

SIZE = 3 * MIB + 4096


def store_mappings(pid="self"):
    """The permissions of each."""
    return re.findall(r" (\S{4}) .*gstage-store", Path(f"/proc/{pid}/maps").read_text())


def store_file(pid):
    files = Path(f"/proc/{pid}/fd").iterdir()
    return next(file for file in files if "gstage-store" in os.readlink(file))


@pytest.mark.parametrize("store", ["the daemon's", "unknown", "unnamed", "too large a file"])
def test_tiles_leave_the_socket_only_if_the_store_can_be_mapped(
    start, reader, cleanup, tmp_path, store
):
    relayed = []
    daemon = start(prefix=["prlimit", f"--fsize={64 * MIB}"] if "file" in store else [])
    with daemon.writer() as writer:
        write_steps(writer, range(5), SIZE)
    relay = Relay(ports_of(daemon.contact["local"])[0], lambda b: relayed.append(len(b)) or b)
    cleanup.callback(relay.close)
    changes = {"unknown": {"store": "0"}, "unnamed": {"store": None}}.get(store, {})
    steps = reader(directory=copy_contact(daemon, tmp_path / "d", local=relay.endpoint, **changes))
    assert [check_step(step, SIZE) for step in steps] == [*range(5)]
    is_mapped = store == "the daemon's"
    assert sum(relayed) // MIB == (0 if is_mapped else 15)
    assert store_mappings() == (["r--s"] if is_mapped else [])
    steps.close()
    assert not store_mappings()


def test_the_store_takes_the_secret(start):
    daemon = start()
    for secret, descriptors in ((daemon.contact["secret"][:-1], 0), (daemon.contact["secret"], 1)):
        request = bytes([1, 1, 1, 0xD9, len(secret)]) + secret.encode()
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(f"\0gstage-{daemon.contact['store']}".ljust(108, "\0"))
            link.send(struct.pack("I", len(request)) + request)
            _, received, _, _ = socket.recv_fds(link, 100, 1)
        assert len(received) == descriptors
    with open(received[0], "rb") as store, pytest.raises(OSError, match="Bad file"):
        os.write(store.fileno(), b"x")


@pytest.mark.parametrize("compression", ["none", "lossless"])
def test_a_reader_that_freezes_in_a_read_delays_nobody_and_gets_no_wrong_value(
    start, actor, compression
):
    size = 28 * MIB  # The store holds one such step.
    daemon = start(host="64M", streams={"s": {"compression": compression}})
    viewer = actor(f"""
        out = np.empty({size // 4}, np.uint32)
        with gstage.Reader("s", mode="latest") as steps:
            say("open")
            for step in steps:
                say("reading")
                try:
                    while True:
                        step["u"].read(out=out)
                        assert np.array_equal(out[::997], values(step.number, {size})[::997])
                except gstage.StepGone:
                    say("gone")
    """)
    assert viewer.hear() == "open"
    rng = random.Random(0)
    with daemon.writer(timeout=10) as writer:
        write_steps(writer, [0], size)
        for number in range(1, 7):
            assert viewer.hear() == "reading"
            time.sleep(0.03 + 0.01 * rng.random())
            viewer.freeze()
            write_steps(writer, [number], size)
            writer.flush()
            viewer.thaw()
            assert viewer.hear() == "gone"


def test_a_daemon_that_stops_takes_its_memory_from_a_frozen_reader(start, actor):
    daemon = start()
    with daemon.writer() as writer:
        write_steps(writer, [0], SIZE)
    frozen = actor(f"r = gstage.Reader('s'); say(check_step(r.next_step(), {SIZE})); input()")
    assert frozen.hear() == "0"
    frozen.freeze()
    with store_file(daemon.process.pid).open("rb") as store:
        assert os.fstat(store.fileno()).st_blocks * 512 >= SIZE
        daemon.stop()
        assert store_mappings(frozen.process.pid)
        assert os.fstat(store.fileno()).st_blocks == 0


def test_a_waiting_reader_lets_go_of_a_killed_daemons_store(start, actor):
    daemon = start()
    waiting = actor(f"""
        r = gstage.Reader("s", timeout=60)
        say(check_step(r.next_step(), {SIZE}))
        with pytest.raises(gstage.DaemonLost):
            r.next_step()
        input()
    """)
    writer = daemon.writer()
    write_steps(writer, [0], SIZE)
    assert waiting.hear() == "0"
    daemon.kill()
    wait_until(lambda: not store_mappings(waiting.process.pid))
    with pytest.raises(gstage.DaemonLost):
        writer.close()
