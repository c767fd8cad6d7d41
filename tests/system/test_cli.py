"""The `gstage` command."""

import json
import os
import signal
import socket
import subprocess
import sys
import termios
import time

import numpy as np
import pytest
from harness import (
    MIB,
    STEPS_LOST,
    check_step,
    cupy_or_none,
    program_environment,
    run,
    wait_until,
    write_steps,
)

WRITE_ONE = "gstage-simulation 16 3 1".split()  # noqa: SIM905


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / f"{len(text)}.yaml"
        path.write_text(text)
        return path

    return write


def test_run_passes_on_the_exit_status_and_leaves_nothing(directory):
    assert run("gstage", "run", "--", "sh", "-c", "gstage status && exit 7").returncode == 7
    assert run("gstage", "run", "sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM
    missing = run("gstage", "run", "--", "no-such-program")
    assert (missing.returncode, "no-such-program" in missing.stderr) == (127, True)
    assert [path.suffix for path in directory.iterdir()] == [".lock"]
    assert "no daemon" in run("gstage", "status").stderr


def test_run_passes_on_signals(cleanup):
    script = 'trap "exit 42" USR1; echo ready; while :; do sleep 0.05; done'
    command = ["gstage", "run", "--", "sh", "-c", script]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=program_environment())
    cleanup.callback(process.communicate)
    cleanup.callback(process.kill)
    process.stdout.readline()
    process.send_signal(signal.SIGUSR1)
    assert process.wait(20) == 42


def test_run_waits_for_a_late_reader(cleanup, reader):
    command = ["gstage", "run", "--", *WRITE_ONE]
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=program_environment()
    )
    cleanup.callback(process.communicate)
    cleanup.callback(process.kill)
    assert any("for readers to take 3 steps" in line for line in process.stderr)
    assert [step.number for step in reader("flow")] == [0, 1, 2]
    assert process.wait(10) == 0


def test_run_says_what_nobody_took(config):
    done = run("gstage", "run", "--config", config("drain_timeout: 1s"), "--", *WRITE_ONE)
    assert done.returncode == STEPS_LOST
    assert 'gstage: 3 steps of stream "flow" were not delivered' in done.stderr


def test_run_takes_its_configuration_from_a_pipe():
    line = 'gstage run --config <(echo "drain_timeout: 1s") -- "$@"'
    done = run("bash", "-c", line, "bash", *WRITE_ONE)
    assert done.returncode == STEPS_LOST
    assert "they have 1 s (drain_timeout)" in done.stderr


def test_run_runs_nothing_on_a_bad_or_conflicting_configuration(start, config):
    done = run("gstage", "run", "-c", config("backend: nothing"), "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    daemon = start()
    done = run("gstage", "run", "-c", config("log: debug"), "--", "echo", "ran")
    assert (done.returncode, done.stdout, "another configuration" in done.stderr) == (1, "", True)
    for same in ([], ["-c", daemon.config]):
        assert run("gstage", "run", *same, "--", "echo", "ran").stdout == "ran\n"
    assert daemon.status()["pid"] == daemon.process.pid


def test_runs_at_once_share_one_daemon():
    command = ["gstage", "run", "--", "sh", "-c", "gstage status --json; sleep 2"]
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, env=program_environment())
        for _ in range(8)
    ]
    assert len({json.loads(p.communicate(timeout=60)[0])["pid"] for p in processes}) == 1


def test_status_shows_paths_ratios_and_lag(start, reader, way):
    daemon = start(**way.config, streams={"s": {"compression": "lossless"}})
    reader(name="slow")
    with daemon.writer() as writer:
        write_steps(writer, range(3), 4 * MIB, move=lambda array: way.move(array % 16))
        writer.flush()
        stream = daemon.stream()
        metrics = run("gstage", "status", "--prometheus").stdout
        assert 'reader "slow"' in run("gstage", "status").stdout
    assert stream["writers"][0]["path"] == way.path
    assert (stream["in_bytes"], stream["readers"][0]["lag_steps"]) == (12 * MIB, 3)
    assert stream["ratio"] > 3
    assert 'gstage_reader_lag_steps{stream="s",reader="slow"} 3\n' in metrics
    for name in (
        "out_bytes",
        "memory_store_bytes",
        "stream_blocked_seconds",
        "stream_dropped_steps",
    ):
        assert f"gstage_{name}" in metrics


def test_watch_shows_shapes_and_ranges(start):
    with start().writer() as writer:
        for number in range(2):
            with writer.step() as step:
                step.put("big", np.array([[2**64 - 1, number]], np.uint64))
                step.put("odd", np.array([-np.inf, np.nan, 0.1]))
                step.put("void", np.zeros(0))
    lines = run("gstage", "watch", "s", "--json", "--all").stdout.splitlines()
    big, odd, void = json.loads(lines[1])["variables"]
    assert (len(lines), big["shape"], big["min"], big["max"]) == (2, [1, 2], 1, 2**64 - 1)
    assert (odd["min"], odd["max"], odd["nan_count"], void["min"]) == (-np.inf, 0.1, 1, None)
    assert "1  big" in run("gstage", "watch", "s").stdout
    assert "timed out" in run("gstage", "watch", "other", "--timeout", "0.2").stderr


def test_doctor(config, directory, mock_gpu):
    healthy = run("gstage", "doctor")
    assert healthy.returncode == 0, healthy.stdout
    for subject in ("directory", "memory", "interface", "GPU", "UCX"):
        assert subject in healthy.stdout
    assert ("can be shared" in healthy.stdout) == bool(cupy_or_none())
    directory.chmod(0o777)
    exclusive = mock_gpu | {"MOCK_GPU_UNUSABLE": "it is in exclusive-process mode"}
    path = config("backend: cuda\nlisten: {interface: nosuch0}")
    sick = run("gstaged", "--doctor", "-c", path, environment=exclusive)
    assert (sick.returncode, sick.stdout.count("FAIL")) == (1, 3)
    for remedy in ("set GSTAGE_DIR", "only lo", "default compute mode"):
        assert remedy in sick.stdout


def test_the_service_manager_hears_when_the_daemon_is_ready(start, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path.name}{os.getpid()}")
        manager.settimeout(10)
        start(environment={"NOTIFY_SOCKET": f"@{tmp_path.name}{os.getpid()}"})
        assert manager.recv(100) == b"READY=1"


def test_usage():
    names = ("run", "check", "status", "watch", "streams", "discard", "doctor")
    commands = [["gstage", name] for name in names]
    for command in (*commands, ["gstage"], ["gstaged"]):
        usage = run(*command, "--help").stdout
        assert "example" in usage and max(map(len, usage.splitlines())) <= 80
        assert run(*command, "--nonsense").returncode == 2
    assert run("gstage").returncode == run("gstage", "frobnicate").returncode == 2


def test_an_idle_daemon_sleeps(start, reader):
    def wakes():
        with open(f"/proc/{daemon.process.pid}/status") as lines:
            return next(int(line.split()[1]) for line in lines if line.startswith("voluntary"))

    daemon = start()
    with daemon.writer() as writer:
        write_steps(writer, [0])
        with reader() as steps:
            check_step(steps.next_step())
        wait_until(lambda: not daemon.stream()["readers"])
        time.sleep(1.2)
        before = wakes()
        time.sleep(1.5)
        assert wakes() == before


def test_a_writer_loads_only_what_it_uses(start):
    start()
    code = (
        "import gstage\n"
        "with gstage.Writer('s') as w, w.step() as s:\n"
        "    s.put('u', [1.0] * 100000)\n"
        "print(open('/proc/self/maps').read())"
    )
    maps = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "libgstage_writer" in maps
    assert not any(name in maps for name in ("libucp", "libcuda", "libmpi"))


def write_awkward_names(writer):
    with writer.step() as step:
        step.put("fields/electrons/current_density_x", np.full((3, 1000, 20), -1.5))
        step.put("time", 0.5)
        step.put("温度", np.array([np.nan, 2], "f4"))


def test_watch_aligns_its_columns_and_widens_them_when_it_must(start):
    with start().writer() as writer:
        for _ in range(2):
            with writer.step() as step:
                step.put("u", np.arange(4))
        write_awkward_names(writer)
    lines = run("gstage", "watch", "s", "--all").stdout.splitlines()
    heads = [line.split() for line in lines if line.startswith("step")]
    assert ["NaN" in head for head in heads] == [False, True]
    assert len({len(line) for line in lines[:3]}) == 1
    assert len({len(line.replace("温度", "wide")) for line in lines[3:]}) == 1
    assert lines[4].split()[2:9] == ["float64", "3x1000x20", "-1.5", "-1.5", "-1.5", "-", "468.75"]


def test_watch_fits_a_terminal(start):
    with start().writer() as writer:
        write_awkward_names(writer)
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(["gstage", "watch", "s"], stdout=terminal, env=program_environment(), check=True)
    head, name, rest, *others = os.read(screen, 4096).decode().splitlines()
    os.close(screen)
    os.close(terminal)
    assert name.endswith("current_density_x") and rest.index("float64") == head.index("type")
    assert len(others) == 2 and len(head) == len(rest) == len(others[0]) == 80


def test_watch_shows_an_error_bound(start):
    bounded = {"variables": {"u": {"compression": {"error_bound": 0.25}}}}
    with start(streams={"s": bounded}).writer() as writer, writer.step() as step:
        step.put("u", np.linspace(0, 100, 1000))
        step.put("v", np.linspace(0, 100, 1000))
    u, v = json.loads(run("gstage", "watch", "s", "--json").stdout)["variables"]
    assert 0 < u["error_bound"] <= 0.25 and v["error_bound"] == 0
    lines = run("gstage", "watch", "s").stdout.splitlines()
    assert [line.split()[-1] for line in lines] == ["bound", f"{u['error_bound']:.3g}", "-"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGPIPE])
def test_a_watch_that_is_ended_is_owed_nothing(start, cleanup, ending):
    daemon = start()
    writer = cleanup.enter_context(daemon.writer())
    write_steps(writer, [0])
    process = subprocess.Popen(
        ["gstage", "watch", "s", "--all"],
        stdout=subprocess.PIPE,
        env=program_environment(),
    )
    cleanup.callback(process.kill)
    process.stdout.readline()
    if ending == signal.SIGINT:
        process.send_signal(ending)
    process.stdout.close()
    write_steps(writer, [1])
    assert process.wait(20) in (-ending, -signal.SIGPIPE)
    wait_until(lambda: not daemon.stream()["readers"])


def test_watch_fails_if_its_output_is_lost(start):
    with start().writer() as writer:
        write_steps(writer, [0])
    done = run("sh", "-c", "gstage watch s >/dev/full")
    assert (done.returncode, "No space left" in done.stderr) == (1, True)


def test_status_has_short_lines_with_units(start, reader):
    with start().writer() as writer:
        reader(name="analysis")
        write_steps(writer, range(3), MIB)
        writer.flush()
        lines = run("gstage", "status").stdout.splitlines()
    assert "  steps: written 3, kept 3, owed 3, dropped 0, refused 0" in lines
    assert any(line.startswith("  data: in 3 MiB, ") for line in lines)
    assert max(map(len, lines[1:])) <= 80
