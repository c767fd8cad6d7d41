"""Random faults of a group's workers, while an ensemble with ranks on two daemons runs.

GSTAGE_CHAOS_FAULTS sets their number, and GSTAGE_CHAOS_SEED their order.
"""

import collections
import os
import random
import signal
import time

import pytest
from harness import wait_until

FAULTS = int(os.environ.get("GSTAGE_CHAOS_FAULTS", "8"))
LONG_RUNS_ONLY = pytest.mark.skipif(FAULTS < 20, reason="needs GSTAGE_CHAOS_FAULTS of 20 or more")
#: The daemon of each member's ranks.
MEMBERS = ["a", "b", "ab", "ba"]
SIZES = "[4096, 100_000, MIB]"

# It writes until it is told the number of steps at which to end.
WRITER = """
    import select
    with gstage.Writer("m{member}", rank={rank}, size={size}, run=1) as writer:
        end = None
        while (number := writer.progress.ended) != end:
            if end is None and select.select([sys.stdin], [], [], 0.01)[0]:
                input()
                say(number)
                end = int(input())
                continue
            with contextlib.suppress(gstage.DaemonLost), writer.step() as step:
                array = values({member} * 100_003 + number, {sizes}[number % 3], {rank})
                step.put("u", array, joined=True)
"""

# SIGUSR1 makes it raise in the loop's body, and SIGUSR2 makes it leave between two steps.
WORKER = """
    log, wishes = open("{log}", "a", buffering=1), []
    for each in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(each, lambda number, _: wishes.append(number))
    say()
    with gstage.Worker("m*", "train", {members}, threads=1) as worker:
        while True:
            try:
                step = worker.next_step()
                seed, size = int(step.stream[1:]) * 100_003 + step.number, {sizes}[step.number % 3]
                blocks = [values(seed, size, rank) for rank in range(step.writers)]
                assert np.array_equal(step["u"][...], np.concatenate(blocks))
            except gstage.EndOfStream:
                break
            except (gstage.DaemonLost, gstage.StepGone):
                assert {daemons_fail}
                continue
            if signal.SIGUSR1 in wishes:
                sys.exit(3)
            print(step.stream, step.number, os.getpid(), file=log)
            if signal.SIGUSR2 in wishes:
                step.finish()
                break
"""


class Ensemble:
    def __init__(self, start, actor, tmp_path, daemons_fail):
        self.actor, self.log_path, self.daemons_fail = actor, tmp_path / "done", daemons_fail
        disk = (
            {"disk": {"directory": str(tmp_path / "disk"), "limit": "2G"}} if daemons_fail else {}
        )
        self.daemons = {node: start("128M", node=node, **disk) for node in "ab"}
        self.workers = [self.start_worker() for _ in range(3)]
        self.killed = set()
        self.writers = [
            [
                actor(
                    WRITER.format(member=member, rank=rank, size=len(nodes), sizes=SIZES),
                    environment=self.daemons[node].variables,
                )
                for rank, node in enumerate(nodes)
            ]
            for member, nodes in enumerate(MEMBERS)
        ]

    def start_worker(self):
        names = {"members": len(MEMBERS), "sizes": SIZES, "daemons_fail": self.daemons_fail}
        started = self.actor(WORKER.format(log=self.log_path, **names))
        started.hear()
        return started

    def log(self):
        lines = self.log_path.read_text().splitlines(True) if self.log_path.exists() else []
        rows = [line.split() for line in lines if line.endswith("\n")]
        return [(stream, int(number), int(pid)) for stream, number, pid in rows]

    def replace_worker(self, index, how):
        process = self.workers[index].process
        assert process.poll() is None, "a worker failed by itself"
        process.send_signal(how)
        assert process.wait(60) == {signal.SIGKILL: -how, signal.SIGUSR1: 3, signal.SIGUSR2: 0}[how]
        if how == signal.SIGKILL:
            self.killed.add(process.pid)
        self.workers[index] = self.start_worker()

    def strike(self, rng):
        kind = rng.choice(["worker"] * 3 + ["freeze"] * 2 + ["daemon"] * self.daemons_fail)
        if kind == "worker":
            ways = [signal.SIGKILL, signal.SIGKILL, signal.SIGUSR1, signal.SIGUSR2]
            self.replace_worker(rng.randrange(len(self.workers)), rng.choice(ways))
        elif kind == "daemon":
            daemon = self.daemons[rng.choice("ab")]
            assert daemon.process.poll() is None, daemon.log.read_text()
            daemon.kill()
            daemon.start()
        else:
            daemons = list(self.daemons.values())
            target = rng.choice([*daemons, *self.workers, *self.workers, *rng.choice(self.writers)])
            is_long = rng.random() < 0.03 and (self.daemons_fail or target not in daemons)
            target.process.send_signal(signal.SIGSTOP)
            time.sleep(5.5 if is_long else rng.random() * 0.2)
            target.process.send_signal(signal.SIGCONT)

    def await_headway(self):
        before = len(self.log())

        def has_moved():
            assert all(worker.process.poll() is None for worker in self.workers)
            return len({stream for stream, _, _ in self.log()[before:]}) == len(MEMBERS)

        wait_until(has_moved, 100)

    def end(self):
        """Returns the numbers of each member's last ten steps, which come after all faults."""
        last = []
        for ranks in self.writers:
            for rank in ranks:
                print("?", file=rank.process.stdin, flush=True)
            end = max(int(rank.hear()) for rank in ranks) + 10
            for rank in ranks:
                print(end, file=rank.process.stdin, flush=True)
            last.append(range(end - 10, end))
        for each in [*(rank for ranks in self.writers for rank in ranks), *self.workers]:
            each.finish()
        return last


@pytest.mark.timeout(120 + 6 * FAULTS)
@pytest.mark.parametrize("daemons_fail", [False, pytest.param(True, marks=LONG_RUNS_ONLY)])
def test_chaos_among_workers(start, actor, tmp_path, daemons_fail):
    """A daemon that is killed loses what is not on its disk, and forgets what was finished."""
    rng = random.Random(int(os.environ.get("GSTAGE_CHAOS_SEED", "0")))
    ensemble = Ensemble(start, actor, tmp_path, daemons_fail)
    for fault in range(FAULTS):
        if fault % 4 == 0:
            ensemble.await_headway()
        ensemble.strike(rng)
    ensemble.await_headway()
    last = ensemble.end()
    finishers = collections.defaultdict(list)
    for stream, number, pid in ensemble.log():
        finishers[stream, number].append(pid)
    for member, numbers in enumerate(last):
        assert all(len(finishers[f"m{member}", number]) == 1 for number in numbers)
        assert daemons_fail or all(
            finishers[f"m{member}", number] for number in range(numbers.stop)
        )
    twice = [pids for pids in finishers.values() if len(pids) > 1]
    assert daemons_fail or all(set(pids[:-1]) <= ensemble.killed for pids in twice)
    for daemon in ensemble.daemons.values():
        assert not any(stream["owed_steps"] for stream in daemon.status()["streams"])
    print(f"{FAULTS} faults; {len(finishers)} steps, of which {len(twice)} were done twice")
