"""Random sequences through real daemons, each outcome compared with what the rules predict.

tests/unit/test_ledger.c does the same for one ledger, with far more sequences and interleavings.
GSTAGE_SEQUENCES sets their number here.
"""

import contextlib
import dataclasses
import os
import random
import signal

import gstage
import numpy as np
import pytest
from harness import STEPS_LOST, wait_until
from jobs import analysis, python, simulation, together

SEEDS = range(int(os.environ.get("GSTAGE_SEQUENCES", "24")))
GIVEN_ID = 7


@dataclasses.dataclass
class Run:
    tag: int
    steps: int
    size: int
    read: bool = False
    viewed: bool = False
    resumable: bool = False
    booked: bool = False  # by an analysis that has failed in an earlier run

    def is_owed(self):
        return self.resumable or (not self.read and (self.booked or not self.viewed))

    def expected(self):
        return [([self.tag] * self.size, number) for number in range(self.steps)]


def seen(step):
    return step["tag"][...].tolist(), step.number


class World:
    """Each public method acts on the daemons, checks the outcome, and updates the model."""

    def __init__(self, start, rng):
        self.rng, self.runs, self.ids, self.tags = rng, [], set(), 0
        self.daemons = [start("64M", node=node) for node in "abc"]

    def _next_run(self):
        resumable = [run for run in self.runs if run.resumable]
        return next(iter(resumable or [run for run in self.runs if not run.read]), None)

    def write(self):
        self.tags += 1
        run = Run(self.tags, self.rng.randint(2, 4), self.rng.randint(1, 4))
        label = self.rng.choice([{}, {}, {"run": GIVEN_ID}])
        for rank in self.rng.sample(range(run.size), run.size):
            with self.daemons[rank % 3].writer(rank=rank, size=run.size, **label) as writer:
                for _ in range(run.steps):
                    with writer.step() as step:
                        step.put("tag", np.array([run.tag]), joined=True)
        self.runs.append(run)
        wait_until(lambda: all(run["state"] != "live" for run in self._listed()))

    def _listed(self):
        return [run for stream in gstage.streams() for run in stream["runs"]]

    def analyse(self):
        run = self._next_run()
        with gstage.Reader("s", timeout=30 if run else 0) as steps:
            if not run:
                with pytest.raises(gstage.Timeout) as waited:
                    steps.next_step()
                assert ("include_ended" in str(waited.value)) == bool(self.runs)
                return
            assert [seen(step) for step in steps] == run.expected()
            assert steps.end.run not in self.ids
            self.ids.add(steps.end.run)
        run.read, run.resumable = True, False

    def fail(self):
        if not (run := self._next_run()):
            return
        taken = self.rng.randint(1, run.steps - 1)
        with contextlib.suppress(RuntimeError), gstage.Reader("s", timeout=30) as steps:
            assert [seen(steps.next_step()) for _ in range(taken)] == run.expected()[:taken]
            raise RuntimeError
        run.read = run.resumable = True
        for other in self.runs:
            other.booked = True

    def look(self):
        if self.runs:
            with gstage.Reader("s", mode="latest", name="analysis", timeout=30) as steps:
                step = steps.next_step()
                assert (seen(step), step.ended) == (self.runs[-1].expected()[-1], True)
            self.runs[-1].viewed = True

    def restart(self):
        for daemon in self.daemons:
            self.stop(daemon)
        for daemon in self.daemons:
            daemon.start()
        self.runs.clear()
        self.ids.discard(GIVEN_ID)

    def stop(self, daemon):
        """A daemon fails if, and only if, it holds steps that are owed."""
        index = self.daemons.index(daemon)
        owes = any(run.size > index and run.is_owed() for run in self.runs)
        daemon.process.terminate()
        assert daemon.process.wait(60) == (STEPS_LOST if owes else 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_runs_and_readers_on_three_daemons(start, seed):
    rng = random.Random(seed)
    world = World(start, rng)
    actions = [world.write, world.analyse, world.fail, world.look, world.restart]
    for action in rng.choices(actions, [6, 5, 3, 2, 1], k=30):
        print(action.__name__, world.runs)
        action()
    for daemon in world.daemons:
        world.stop(daemon)


FAILING = python("""
    with gstage.Reader("s", timeout=30) as steps:
        steps.next_step()
        os.kill(os.getpid(), signal.SIGKILL)""")
WATCH = "gstage watch s > /dev/null"


def job_kinds(tag):
    """Scripts, each with the exit status and the output that it must have beside any other job."""
    sim = simulation(tag, 5, pause=0.05)
    whole = [f"{tag}:{number}" for number in range(5)]
    return [
        (together(sim, analysis()), 0, whole),
        (f"{sim}; {WATCH}; {analysis()}", 0, whole),
        (f"{sim}; {FAILING}; {FAILING}; {analysis()}", 0, whole),
        (f"{sim}; {FAILING}; true", STEPS_LOST, []),
        (sim, STEPS_LOST, []),
        (f"{sim}; exit 3", 3, []),
        (simulation(tag, 5, options="best_effort=True"), 0, []),
        (f"{sim}; echo up; sleep 60", 128 + signal.SIGINT, []),
    ]


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 12])
@pytest.mark.timeout(300)
def test_jobs_of_every_kind_after_each_other_on_one_stream(job, seed):
    """One long job keeps the daemon, with all that the others leave in it."""
    keeper = job("echo up; sleep 280", {"drain_timeout": 0})
    assert keeper.hear() == "up"
    for tag, kind in enumerate(random.Random(seed).sample(range(8), 8)):
        script, status, lines = job_kinds(tag)[kind]
        started = job(script, {"drain_timeout": 0.3})
        if status > 128:
            assert started.hear() == "up"
            started.signal(signal.SIGINT)
        assert (started.finish() % 256, started.lines) == (status, lines), (kind, started.errors)
