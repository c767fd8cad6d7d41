"""Time and memory grow no faster than the job. The tests count bytes, and the daemon's CPU time
only where a quadratic cost would be many times the limit."""

import os

import gstage
import numpy as np
from harness import MIB, SANITIZED, check_step, values, write_steps

SCALE = 10 if SANITIZED else 1


def cpu_seconds(daemon):
    with open(f"/proc/{daemon.process.pid}/stat") as file:
        fields = file.read().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_an_attribute_travels_once_for_each_reader_and_change(start, reader):
    with start("1G").writer() as writer:
        for number in range(50):
            writer.put_attribute("table", values(number // 25, 4 * MIB))
            write_steps(writer, [number])
    for steps in (reader(), reader()):
        for step in steps:
            assert np.array_equal(step.attrs["table"], values(step.number // 25, 4 * MIB))
        assert 8 * MIB < steps.traffic.index_bytes < 9 * MIB


def test_a_new_variable_with_an_attribute_in_each_step_costs_each_the_same(start, reader):
    daemon = start()
    steps, traffic = reader(), []
    with daemon.writer() as writer:
        for number in range(4000 // SCALE):
            with writer.step() as step:
                step.put(f"v{number:04}", np.arange(4))
                step.put_attribute("units", f"m{number}", variable=f"v{number:04}")
            assert steps.next_step()[f"v{number:04}"].attrs == {"units": f"m{number}"}
            traffic.append(steps.traffic.index_bytes)
    half = len(traffic) // 2
    assert traffic[-1] - traffic[half] < 1.1 * traffic[half]
    assert daemon.status()["memory"]["index_bytes"] < 2000 * len(traffic)


def test_very_many_static_variables_and_attributes(start, reader):
    daemon = start("6G")
    statics, attributes = 150_000 // SCALE, 40_000 // SCALE
    with daemon.writer(timeout=100) as writer:
        with writer.step() as step:
            for number in range(statics):
                step.put(f"s{number}", np.array([number]), static=True)
            for number in range(attributes):
                step.put_attribute(f"a{number}", number)
        write_steps(writer, range(1, 200))
    steps = reader()
    for step in steps:
        assert (len(step), step[f"s{step.number}"][0]) == (statics + bool(step.number), step.number)
        if step.number == 199:
            assert (len(list(step)), len(step.attrs)) == (statics + 1, attributes)
    assert steps.traffic.index_bytes < 200 * (statics + attributes) + 2 * MIB
    assert cpu_seconds(daemon) < 20


def test_streams_that_have_been_read_make_way_for_new_names(start):
    daemon = start()
    for number in range(4200):
        with daemon.writer(f"s{number}") as writer:
            if number % 100 == 0:
                write_steps(writer, [0], 64)
        if number % 100 == 0:
            with gstage.Reader(f"s{number}", threads=1) as steps:
                assert [check_step(step, 64) for step in steps] == [0]
    assert len(gstage.streams()) == 4096


def test_draining_a_long_backlog(start, reader):
    daemon = start("2G", drain_timeout=30)
    count = 68_000 // SCALE
    with daemon.writer() as writer:
        for number in range(count):
            with writer.step() as step:
                step.put("n", number)
                step.put_attribute("time", number)
    steps = reader()
    daemon.process.terminate()
    for step in steps:
        assert step.attrs["time"] == step.number
        if step.number == count - 100:
            assert cpu_seconds(daemon) < 20
    assert (steps.end.number, daemon.process.wait(20)) == (count, 0)
