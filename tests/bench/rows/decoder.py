"""The GPU's decoder alone, on the public fields, beside nvCOMP's ANS."""

from collections.abc import Iterator

from figures import Figure, Row
from machine import Machine
from processes import Skip, json_lines
from rows.encoder import gpu_peers, mean


def decoder(machine: Machine) -> Iterator[Figure]:
    if not machine.gpu:
        raise Skip("needs a GPU")
    if not (ours := json_lines("bench_decoder", "1024")):
        raise Skip("needs the fields of GSTAGE_TEST_DATA")
    for own in ours:
        yield Figure(f"{own['field'][:20]}, ratio {own['ratio']:.2f},", own["speed"], "GB/s", own)
    for own in (own for own in ours if "bounded_ratio" in own):
        label = f"{own['field'][:20]} at 1e-3, ratio {own['bounded_ratio']:.2f},"
        yield Figure(label, own["bounded_speed"], "GB/s")
    ans = mean(gpu_peers(machine), "ans_decode_speed")
    for label, key, peer, goal in (
        ("lossless, mean", "speed", ans, 560),
        ("lossless with checksums, mean", "checked_speed", ans, 560),
        ("at 1e-3, mean", "bounded_speed", None, 600),
        ("at 1e-3 with checksums, mean", "bounded_checked_speed", None, 600),
    ):
        yield Figure(label, mean(ours, key) or 0, "GB/s", {}, peer, "nvCOMP ANS", at_least=goal)


ROWS = [Row("decoder", decoder, True)]
