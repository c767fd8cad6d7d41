"""Kokkos programs, and the Kokkos backend."""

import numpy as np
import pytest
from harness import MIB, check_step, need_plugin, need_program, run, write_steps


@pytest.mark.parametrize("backend", ["auto", "kokkos"])
def test_a_kokkos_simulation(start, reader, backend):
    program = need_program("gstage-heat")
    start(backend=backend)
    done = run(program)
    assert (done.returncode, done.stdout) == (0, "0 cells differ\n"), done.stderr
    plate = np.zeros((602, 402))
    for step in reader("heat", include_ended=True):  # The program has read its own run.
        for _ in range(10):
            plate[1:-1, 1:-1] = (
                plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
            ) / 4
            plate[101, 301] += 1
        assert np.array_equal(step["T"][...], plate[1:-1, 1:-1])
    assert step.number == 2


@pytest.mark.parametrize("compression", ["lossless", "none"])
def test_a_program_without_kokkos_and_a_kokkos_daemon(start, reader, space, compression):
    need_plugin("backend_kokkos")
    daemon = start(backend="kokkos", streams={"s": {"compression": compression}})
    for stream, move in (("s", space.move), ("t", lambda array: space.move(array % 16))):
        with daemon.writer(stream) as writer:
            write_steps(writer, range(3), 9 * MIB, move=move)
    assert [check_step(step, 9 * MIB) for step in reader()] == [0, 1, 2]
    assert daemon.status()["backend"] == "kokkos"
    assert daemon.stream("t")["ratio"] > 3


def test_a_kokkos_daemon_holds_a_relative_bound(start, reader, space):
    need_plugin("backend_kokkos")
    daemon = start(backend="kokkos", streams={"s": {"compression": {"relative_bound": 1e-3}}})
    z, y, x = np.indices((60, 130, 250), "f4", sparse=True)
    array = np.sin(x / 30) * np.cos(y / 20 + z / 10)
    array[20:30, :50] = np.nan
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", space.move(array))
    u = reader().next_step()["u"]
    assert 1.9e-3 < u.error_bound <= 2e-3
    np.testing.assert_allclose(u[...], array, rtol=0, atol=u.error_bound)
    assert daemon.stream("s")["ratio"] > 10
