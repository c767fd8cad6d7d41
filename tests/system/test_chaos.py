"""Random kills and freezes of daemons, writers and readers, with every value, run and exit status
checked.

GSTAGE_CHAOS_FAULTS sets their number, and GSTAGE_CHAOS_SEED their order.
"""

import itertools
import os
import random
import signal
import time

import pytest
from harness import STEPS_LOST, wait_until
from jobs import python

FAULTS = int(os.environ.get("GSTAGE_CHAOS_FAULTS", "40"))
SIZES = "[4096, 300_000, 3 * MIB]"

# The values depend on the run too, so that a mix of two runs would show.
WRITER = """
    move = {move}
    run = int(input())
    with gstage.Writer("s", rank={rank}, size=2, run=run) as writer:
        while True:
            number = writer.progress.ended
            array = values(run * 100_003 + number, {sizes}[number % 3], {rank})
            with contextlib.suppress(gstage.DaemonLost), writer.step() as step:
                step.put("u", move(array), joined=True)
            time.sleep(0.01)
"""

CALM_WRITER = """
    with gstage.Writer("s", rank={rank}, size=2, run={run}) as writer:
        for number in range(9):
            with writer.step() as step:
                array = values({run} * 100_003 + number, {sizes}[number % 3], {rank})
                step.put("u", array, joined=True)
"""

# It logs each step that it has checked, and each that it was told it cannot have.
READER = """
    log = open("{log}", "a", buffering=1)
    steps = gstage.Reader("s", mode="{mode}", name={name!r}, threads=2)
    last = None
    while True:
        try:
            step = steps.next_step()
        except (gstage.EndOfStream, gstage.WriterLost, gstage.DaemonLost):
            continue
        if last and last[0] == step.run:
            assert step.number == last[1] + 1 + step.missed, (last, step.number, step.missed)
        assert not last or (step.run, step.number) > last
        assert bool(step.missed) == bool(step.missed_because)
        assert not last or last[0] == step.run or step.number == step.missed or {name!r}
        last = step.run, step.number
        size = {sizes}[step.number % 3]
        seed = step.run * 100_003 + step.number
        expected = np.concatenate([values(seed, size, rank) for rank in (0, 1)])
        assert (step["u"].min, step["u"].max) == (expected.min(), expected.max())
        with contextlib.suppress(gstage.StepGone, gstage.DaemonLost):
            assert np.array_equal(step["u"][...], expected)
        print(*last, step.missed, file=log)
"""


class Cluster:
    def __init__(self, start, actor, space, tmp_path):
        self.actor, self.space, self.tmp_path = actor, space, tmp_path
        self.daemons = [
            start("64M", node=node, device="64M", drain_timeout=5, **space.config) for node in "ab"
        ]
        self.runs = itertools.count(1)
        self.writers, self.readers, self.log_starts = [], {}, {}
        self.start_writers()
        for name in ("named", "nameless", "viewer"):
            self.start_reader(name)

    def start_writers(self):
        for writer in self.writers:
            self.retire(writer)
        self.writers = [
            self.actor(
                WRITER.format(move=self.space.move_code, rank=rank, sizes=SIZES),
                environment=daemon.variables,
            )
            for rank, daemon in enumerate(self.daemons)
        ]
        self.run = next(self.runs)
        for writer in self.writers:
            print(self.run, file=writer.process.stdin, flush=True)

    def start_reader(self, name):
        if name in self.readers:
            self.retire(self.readers[name])
        mode = "latest" if name == "viewer" else "all"
        own_name = name if name == "named" else None
        code = READER.format(log=self.tmp_path / name, mode=mode, name=own_name, sizes=SIZES)
        self.readers[name] = self.actor(code)

    def retire(self, actor):
        assert actor.process.poll() is None, "a client failed by itself"
        actor.kill()

    def log(self, name):
        path = self.tmp_path / name
        lines = path.read_text().splitlines() if path.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def strike(self, rng):
        kind = rng.choice(["writer", "reader", "reader", "daemon", "freeze", "freeze"])
        if kind == "writer":
            rng.shuffle(self.writers)
            self.start_writers()
        elif kind == "reader":
            self.start_reader(rng.choice(list(self.readers)))
        elif kind == "daemon":
            daemon = rng.choice(self.daemons)
            assert daemon.process.poll() is None, daemon.log.read_text()
            daemon.kill()
            self.log_starts[daemon.node] = len(daemon.log.read_text())
            daemon.start()
        else:
            process = rng.choice([*self.daemons, *self.writers, *self.readers.values()]).process
            process.send_signal(signal.SIGSTOP)
            time.sleep(5.5 if rng.random() < 0.03 else rng.random() * 0.3)
            process.send_signal(signal.SIGCONT)

    def await_headway(self):
        """Every reader gets further steps of the newest run."""
        before = {name: len(self.log(name)) for name in self.readers}

        def has_moved(name):
            assert self.readers[name].process.poll() is None, f"reader {name} failed"
            assert all(writer.process.poll() is None for writer in self.writers)
            log = self.log(name)
            return len(log) > before[name] + 2 and log[-1][0] == self.run

        try:
            wait_until(lambda: all(map(has_moved, self.readers)), 100)
        except AssertionError:
            print("run", self.run, {name: self.log(name)[-2:] for name in self.readers})
            print(*(daemon.stream() for daemon in self.daemons), sep="\n")
            raise

    def run_calm_jobs(self, job):
        """After any history, a job without faults delivers all of its steps, and succeeds."""
        for writer in self.writers:
            self.retire(writer)
        run = next(self.runs)
        jobs = [
            job(python(CALM_WRITER.format(rank=rank, run=run, sizes=SIZES)), **daemon.variables)
            for rank, daemon in enumerate(self.daemons)
        ]
        assert [each.finish(200) for each in jobs] == [0, 0], [each.errors for each in jobs]
        whole = [(run, number, 0) for number in range(9)]
        wait_until(lambda: self.log("named")[-9:] == self.log("nameless")[-9:] == whole, 60)

    def stop_daemons(self):
        """One fails if, and only if, it has said that steps were lost."""
        for daemon in self.daemons:
            daemon.stop()
            said = daemon.log.read_text()[self.log_starts.get(daemon.node, 0) :]
            has_lost = any(words in said for words in ("not delivered", "are lost", "discarded"))
            assert daemon.process.returncode == (STEPS_LOST if has_lost else 0), said


@pytest.mark.timeout(120 + 6 * FAULTS)
def test_chaos(start, actor, job, space, tmp_path):
    rng = random.Random(int(os.environ.get("GSTAGE_CHAOS_SEED", "0")))
    cluster = Cluster(start, actor, space, tmp_path)
    for fault in range(FAULTS):
        if fault % 4 == 0:
            cluster.await_headway()
        time.sleep(rng.random() * 0.1)
        cluster.strike(rng)
    cluster.await_headway()
    cluster.run_calm_jobs(job)
    cluster.stop_daemons()
    # Across its own deaths too, the named reader skipped no step without being told.
    log = cluster.log("named")
    reached = {}
    for run, number, missed in log:
        assert number - missed <= reached.get(run, -1) + 1, (run, number)
        reached[run] = max(number, reached.get(run, -1))
    print(
        f"{FAULTS} faults; steps checked:",
        {name: len(cluster.log(name)) for name in cluster.readers},
    )
