"""Random kills, stops and freezes of two daemons that share a small disk, and then damage to it.

GSTAGE_CHAOS_FAULTS sets their number, and GSTAGE_CHAOS_SEED their order.
"""

import contextlib
import os
import random
import shutil
import signal
import time

import pytest
from disks import disk, files_of, start_on_disk  # noqa: F401
from harness import wait_until

# ruff: noqa: F811
FAULTS = int(os.environ.get("GSTAGE_CHAOS_FAULTS", "16"))
SIZES = "[4096, 300_000, 3 * MIB]"

# It logs the steps that one daemon has had from it, and has reported as on the disk.
WRITER = """
    log = open("{log}", "a", buffering=1)
    writer, first = gstage.Writer("s", rank={rank}, size=2, run=1), 0
    while True:
        number = writer.progress.ended
        try:
            with writer.step() as step:
                step.put("u", values(number, {sizes}[number % 3], {rank}), joined=True)
                step.put_attribute("number", number)
            if number % 7 == 0:
                writer.flush_to_disk()
            print(first, writer.on_disk, file=log)
        except gstage.DaemonLost:
            first = writer.progress.ended
        time.sleep(0.01)
"""

READER = """
    log = open("{log}", "a", buffering=1)
    steps, last = gstage.Reader("s", name="named", threads=1), None
    while True:
        try:
            step = steps.next_step()
        except gstage.DaemonLost:
            continue
        assert last is None or step.number == last + 1 + step.missed, (last, step.number)
        assert bool(step.missed) == bool(step.missed_because)
        assert step.attrs["number"] == (last := step.number)
        outcome = "whole"
        try:
            check_step(step, {sizes}[step.number % 3])
        except (gstage.DaemonLost, gstage.StepGone, gstage.Corrupt) as error:
            outcome = type(error).__name__
        print(step.number, outcome, file=log)
        time.sleep(0.02)
"""


class Cluster:
    def __init__(self, start_on_disk, actor, disk):
        self.actor, self.disk, self.folder = actor, disk, disk.parent
        streams = {"s": {"readers": ["named"]}}
        self.daemons = [start_on_disk("40M", node=node, streams=streams) for node in "ab"]
        self.writers = [
            actor(
                WRITER.format(log=self.folder / daemon.node, rank=rank, sizes=SIZES),
                environment=daemon.variables,
            )
            for rank, daemon in enumerate(self.daemons)
        ]
        self.start_reader()

    def start_reader(self):
        self.reader = self.actor(READER.format(log=self.folder / "read", sizes=SIZES))

    def log(self, name):
        path = self.folder / name
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def reported(self):
        return set.intersection(
            *(
                {n for a, b in dict(self.log(node)).items() for n in range(int(a), int(b))}
                for node in "ab"
            )
        )

    def strike(self, rng):
        kind = rng.choice(["kill", "kill", "stop", "reader", "freeze"])
        daemon = rng.choice(self.daemons)
        assert daemon.process.poll() is None, daemon.log.read_text()
        if kind in ("kill", "stop"):
            (daemon.kill if kind == "kill" else daemon.stop)()
            daemon.start()
        elif kind == "reader":
            assert self.reader.process.poll() is None
            self.reader.kill()
            self.start_reader()
        else:
            process = rng.choice([daemon, self.reader]).process
            process.send_signal(signal.SIGSTOP)
            time.sleep(rng.random() * 0.5)
            process.send_signal(signal.SIGCONT)

    def damage(self, rng):
        kind = rng.choice(["flip", "truncate", "vanish", "unwritable"])
        if kind in ("vanish", "unwritable"):
            shutil.rmtree(self.disk, ignore_errors=True)
        with contextlib.suppress(OSError):  # The daemons make and remove files all the time.
            if kind == "unwritable":
                self.disk.open("x").close()
                time.sleep(0.3)
                self.disk.unlink()
            for path in files_of(self.disk) if kind in ("flip", "truncate") else []:
                with path.open("r+b") as file:
                    file.seek(place := rng.randrange(path.stat().st_size + 1))
                    if rng.random() < 0.3 and (byte := file.read(1)):
                        file.seek(place)
                        file.write(bytes([byte[0] ^ 4])) if kind == "flip" else file.truncate()

    def await_step(self, number):
        def has_come():
            for client in (self.reader, *self.writers):
                assert client.process.poll() is None, "a client failed by itself"
            return any(int(step) >= number for step, _ in self.log("read")[-1:])

        try:
            wait_until(has_come, 100)
        except AssertionError:
            print(number, self.log("read")[-2:], *(daemon.status() for daemon in self.daemons))
            raise


@pytest.mark.timeout(120 + 6 * FAULTS)
def test_chaos_on_the_disk(start_on_disk, actor, disk):
    rng = random.Random(int(os.environ.get("GSTAGE_CHAOS_SEED", "0")))
    cluster = Cluster(start_on_disk, actor, disk)
    cluster.await_step(3)
    for _ in range(FAULTS // 2):
        time.sleep(rng.random() * 0.4)
        cluster.strike(rng)
    reported = cluster.reported()
    cluster.await_step(max(reported) + 3)
    assert reported <= {int(step) for step, _ in cluster.log("read")}
    assert {outcome for _, outcome in cluster.log("read")} <= {"whole", "DaemonLost"}
    for _ in range(FAULTS // 4):
        cluster.damage(rng)
        cluster.strike(rng)
        time.sleep(rng.random() * 0.4)
    cluster.await_step(max(int(cluster.log(node)[-1][1]) for node in "ab") + 10)
    print(f"{FAULTS} faults; {len(reported)} steps reported, {len(cluster.log('read'))} checked")
