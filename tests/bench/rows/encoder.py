"""The encoder alone, on the public fields, beside nvCOMP's ANS and Thrust."""

import functools
import shutil
import statistics
from collections.abc import Iterator

from figures import Figure, Row
from machine import Machine
from processes import Skip, json_lines
from streams import Result


def mean(results: list[Result], key: str) -> float | None:
    found = [result[key] for result in results if key in result]
    return statistics.geometric_mean(found) if found else None


@functools.cache
def gpu_peers(machine: Machine) -> list[Result]:
    """What nvCOMP and Thrust do with each field; nothing if they cannot run."""
    can_run = machine.gpu and not machine.options.no_peers and shutil.which("bench_gpu_peers")
    return json_lines("bench_gpu_peers", "1024") if can_run else []


def encoder(machine: Machine) -> Iterator[Figure]:
    backend, size = ("cuda", "1024") if machine.gpu else ("host", "64")
    backend = backend if machine.options.backend == "auto" else machine.options.backend
    if not (ours := json_lines("bench_encoder", backend, size)):
        raise Skip("needs the fields of GSTAGE_TEST_DATA")
    peers = gpu_peers(machine) or [{}] * len(ours)
    for own, peer in zip(ours, peers, strict=True):
        label, ans = f"{own['field'][:20]}, ratio {own['ratio']:.2f},", peer.get("ans_speed")
        yield Figure(label, own["speed"], "GB/s", own | peer, ans, "nvCOMP ANS", at_least=ans)
    for own in (own for own in ours if "bounded_ratio" in own):
        label = f"{own['field'][:20]} at 1e-3, ratio {own['bounded_ratio']:.2f},"
        yield Figure(label, own["bounded_speed"], "GB/s")
    for label, unit, key, peer_key, peer_name, goal in (
        ("lossless, mean", "GB/s", "speed", "ans_speed", "nvCOMP ANS", 1200),
        ("in planes of 512 x 512, mean", "GB/s", "planes_speed", "ans_speed", "nvCOMP ANS", None),
        ("lossless ratio, mean", "", "ratio", "ans_ratio", "nvCOMP ANS", None),
        ("ranges alone, mean", "GB/s", "range_speed", "thrust_speed", "Thrust", None),
        ("at 1e-3, mean", "GB/s", "bounded_speed", "", "", 800),
        ("at a relative bound of 1e-3, mean", "GB/s", "relative_speed", "", "", 800),
        ("at 1e-2, mean", "GB/s", "loose_speed", "", "", None),
        ("at 1e-4, mean", "GB/s", "tight_speed", "", "", None),
        ("ratio at 1e-3, mean", "", "bounded_ratio", "", "", None),
    ):
        if value := mean(ours, key):
            least = goal if machine.gpu else None
            yield Figure(label, value, unit, {}, mean(peers, peer_key), peer_name, at_least=least)


ROWS = [Row("encoder", encoder, True)]
