"""The PyTorch dataset, with the real PyTorch. That stays out of this process."""

import json
import re
import sys
import textwrap

import numpy as np
import pytest
from commands import needs
from harness import ROOT, need_gpu, need_program, run, wait_until, write_steps

pytestmark = needs("torch")

PREAMBLE = f"""
import sys, warnings
sys.path.insert(0, {str(ROOT / "tests/system")!r})
from harness import *
import torch, torch.distributed as dist
from torch.utils.data import DataLoader
from gstage.torch import StepDataset

def places(loader):
    found = []
    for batch in loader:
        for u, stream, number in zip(batch.tensors["u"], batch.stream, batch.number.tolist()):
            assert np.array_equal(u.cpu().numpy(), values(number))
            found.append([stream, number])
    return found

def report(result):
    os.write(1, b"report: " + json.dumps(result).encode() + b"\\n")
"""


@pytest.fixture
def script(tmp_path):
    """Runs code as a main program, on that many ranks, and returns what each has reported."""

    def run_script(code, ranks=1):
        path = tmp_path / "script.py"
        body = textwrap.indent(textwrap.dedent(code), "    ")
        path.write_text(f"{PREAMBLE}\nif __name__ == '__main__':\n{body}")
        done = run(*launcher(ranks), path, environment={"GLOO_SOCKET_IFNAME": "lo"}, timeout=250)
        assert done.returncode == 0, done.stderr
        return [
            json.loads(line) for line in re.findall("report: (.*)", done.stdout)
        ]  # Gloo prints too.

    return run_script


def launcher(ranks):
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", *meeting, f"--nproc-per-node={ranks}"]
    return [sys.executable, *(torchrun if ranks > 1 else [])]


def write_ensemble(daemon, counts, prefix="m"):
    for member, count in enumerate(counts):
        with daemon.writer(f"{prefix}{member}") as writer:
            write_steps(writer, range(count))
    return sorted([f"{prefix}{i}", step] for i, count in enumerate(counts) for step in range(count))


def test_each_step_is_one_sample_under_any_loader(start, script):
    daemon = start()
    expected = [write_ensemble(daemon, [30, 7, 12], prefix) for prefix in "abcd"]
    plain, shuffled, forked, spawned = script("""
        report(places(DataLoader(StepDataset("a*", expect=3), 4)))
        report(places(DataLoader(StepDataset("b*", expect=3, shuffle=20), 4)))
        steps = StepDataset("c*", expect=3)
        report(places(DataLoader(steps, 4, num_workers=3, multiprocessing_context="fork")))
        steps = StepDataset("d*", expect=3, variables="u", timeout=60)
        report(places(DataLoader(steps, 4, num_workers=2, multiprocessing_context="spawn")))
    """)
    assert [sorted(each) for each in (plain, shuffled, forked, spawned)] == expected
    assert [number for stream, number in plain if stream == "a0"] == list(range(30))
    assert [number for stream, number in shuffled if stream == "b0"] != list(range(30))


def test_no_step_is_lost_to_a_break_or_an_error(start, script):
    daemon = start()
    write_ensemble(daemon, [40])
    write_ensemble(daemon, [9], "n")
    resumed, survived = script("""
        steps, found = StepDataset("m*", expect=1, shuffle=8), []
        for count in (5, 30, 99):
            found += [sample.number for _, sample in zip(range(count), steps)]
        report(sorted(found))

        def fail_at_4(step):
            return step.number + 0 // (step.number - 4)

        found = []
        with pytest.raises(ZeroDivisionError):
            found.extend(StepDataset("n*", expect=1, read=fail_at_4))
        with pytest.raises(gstage.Invalid, match="has to return arrays"):
            list(StepDataset("n*", expect=1, read=lambda step: step["u"]))
        rest = StepDataset("n*", expect=1, read=lambda s: None if s.number == 8 else s.number)
        report(found + list(rest))
        with pytest.raises(gstage.Timeout, match="0 of the 1"):
            list(StepDataset("none", expect=1, timeout=0.3))
    """)
    assert (resumed, survived) == (list(range(40)), list(range(8)))


def test_local_arrays_text_and_overlaps(start, script):
    daemon = start()
    with daemon.writer("m0") as writer, writer.step() as step:
        step.put("label", "run")
        for rank in range(2):
            step.put("cells", np.ones((1, rank + 1)), local=True)
            step.put("hosts", f"node{rank}", joined=True)
            step.put("u", np.full(3, rank), shape=4, start=rank, ghosts=1)
    with daemon.writer("n0") as writer, writer.step() as step:
        for rank in range(2):
            step.put("u", np.full(3, rank), shape=4, start=rank)
    (found,) = script("""
        (batch,) = DataLoader(StepDataset("m*", expect=1))
        got = batch.tensors
        report([got["label"], got["hosts"], [c.tolist() for c in got["cells"]], got["u"].tolist()])
        with pytest.raises(gstage.Conflict, match="overlap"):
            list(StepDataset("n*", expect=1))
    """)
    assert found == [["run"], [["node0"], ["node1"]], [[[[1]]], [[[1, 1]]]], [[0, 0, 1, 1]]]


def test_types_and_a_member_that_dies(start, actor, script):
    daemon = start()
    doomed = actor("""
        writer = gstage.Writer("m0")
        with writer.step() as step:
            step.put("flag", np.array([True, False]))
            step.put("time", np.float64(1.5))
            step.put("date", np.array([3], "datetime64[s]"))
            step.put("z", np.array([1j], "c8"))
        writer.flush()
        say()
        input()
    """)
    doomed.hear()
    doomed.kill()
    wait_until(lambda: daemon.stream("m0")["state"] == "ended")
    (found,) = script("""
        with pytest.warns(RuntimeWarning, match='went away .* "m0"'):
            (sample,) = StepDataset("m*", expect=1)
        report({name: f"{each.dtype} {each.tolist()}" for name, each in sample.tensors.items()})
    """)
    assert found == {
        "flag": "torch.bool [True, False]",
        "time": "torch.float64 1.5",
        "date": "torch.int64 [3]",
        "z": "torch.complex64 [1j]",
    }


def test_ranks_with_unequal_shares_train_equally_long(start, script):
    """One rank is slow to read. With a single step, one rank has none at all."""
    daemon = start()
    ensembles = {"a": [25, 16], "b": [25, 16], "c": [1, 0], "d": [0, 0]}
    expected = {name: write_ensemble(daemon, counts, name) for name, counts in ensembles.items()}
    reports = script(
        """
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))

        def read(step):
            time.sleep(0.05 * dist.get_rank())
            return gstage.torch.Sample(step.read(), step.stream, step.number)

        def train(loader):
            for batch in loader:
                model(torch.ones(2)).sum().backward()
                yield batch

        found = {}
        for name, workers in (("a", 0), ("b", 2), ("c", 0), ("d", 0)):
            steps = StepDataset(f"{name}*", expect=2, read=read, shuffle=30)
            forked = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
            found[name] = places(train(DataLoader(steps, 3, **forked)))
        report(found)
        dist.destroy_process_group()
        """,
        ranks=2,
    )
    for name, steps in expected.items():
        first, second = (report[name] for report in reports)
        assert len(first) == len(second)
        assert set(map(tuple, first + second)) == set(map(tuple, steps))
    assert any(len(set(map(tuple, report["a"]))) < len(report["a"]) for report in reports)


def test_tensors_are_decoded_on_the_gpu(start, script):
    need_gpu()
    daemon = start(streams={"m0": {"compression": "lossless"}})
    expected = write_ensemble(daemon, [10, 10])
    (found,) = script("""
        steps = StepDataset("m*", expect=2, device="cuda", shuffle=4)
        batches = list(DataLoader(steps, 1))
        assert all(batch.tensors["u"].is_cuda for batch in batches)
        report(places(batches))
    """)
    assert sorted(found) == expected


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_loss_of_the_surrogate_falls(ranks):
    need_program("gstage-simulation")
    variables = {"GLOO_SOCKET_IFNAME": "lo"} | ({"CUDA_VISIBLE_DEVICES": ""} if ranks > 1 else {})
    command = [*launcher(ranks), ROOT / "examples/surrogate.py", 8 * ranks]
    done = run("gstage", "run", "--", *command, environment=variables, timeout=250)
    assert done.returncode == 0, done.stderr
    losses = [float(each) for each in re.findall(r"loss (\S+)", done.stdout)]
    assert len(losses) >= 4
    assert losses[-1] < losses[0] / 2, losses
