"""Trains a surrogate of the example simulation while an ensemble of it runs.

    gstage run -- python examples/surrogate.py [MEMBERS]
    gstage run -- torchrun --nproc-per-node 2 examples/surrogate.py [MEMBERS]

Each member has a feed rate of its own. The network learns the field v from that and the time.
"""

import concurrent.futures
import os
import random
import subprocess
import sys
from typing import Any

import gstage
import numpy as np
import torch
from gstage.torch import StepDataset

EDGE, OUTPUTS, ITERATIONS = 24, 40, 4
AT_ONCE = 4
FEEDS = 0.02, 0.05
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def simulate(member: int) -> None:
    feed = random.Random(member).uniform(*FEEDS)
    arguments = [EDGE, OUTPUTS, ITERATIONS, f"member{member}", feed]
    subprocess.run(["gstage-simulation", *map(str, arguments)], check=True)


def read_sample(step: gstage.Step) -> tuple[Any, Any]:
    """The inputs are scaled to lie between 0 and 1."""
    feed = (step.attrs["feed"] - FEEDS[0]) / (FEEDS[1] - FEEDS[0])
    time = step["time"][...] / (OUTPUTS * ITERATIONS)
    return np.array([feed, time], "f4"), step["v"].read(device=DEVICE)


def make_network() -> Any:
    return torch.nn.Sequential(
        torch.nn.Linear(2, 64),
        torch.nn.SiLU(),
        torch.nn.Linear(64, 64),
        torch.nn.SiLU(),
        torch.nn.Linear(64, EDGE**3),
        torch.nn.Unflatten(1, (EDGE, EDGE, EDGE)),
    ).to(DEVICE)


def train(network: Any, members: int, is_reporting: bool) -> None:
    steps = StepDataset("member*", "train", members, read=read_sample, device=DEVICE, shuffle=100)
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    losses = []
    for inputs, field in torch.utils.data.DataLoader(steps, batch_size=4):
        loss = torch.nn.functional.mse_loss(network(inputs), field)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if is_reporting and len(losses) % 20 == 0:
            print(f"batch {len(losses)}: loss {np.mean(losses[-20:]):.2e}", flush=True)


def main() -> None:
    members = int(sys.argv[1]) if len(sys.argv) > 1 else 32
    rank = int(os.environ.get("RANK", "0"))
    if DEVICE == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    torch.manual_seed(0)
    network = make_network()
    if "RANK" in os.environ:
        torch.distributed.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
        network = torch.nn.parallel.DistributedDataParallel(network)
    with concurrent.futures.ThreadPoolExecutor(AT_ONCE) as launcher:
        runs = launcher.map(simulate, range(members if rank == 0 else 0))
        train(network, members, rank == 0)
        list(runs)
    if "RANK" in os.environ:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
