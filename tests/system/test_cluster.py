"""MPI jobs and several nodes."""

import json
import os
import subprocess
import threading
import time

import gstage
import pytest
from harness import (
    MIB,
    check_step,
    need_plugin,
    need_program,
    program_environment,
    run,
    write_steps,
)

MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "ASAN_OPTIONS": "detect_leaks=0",
}
SIMULATION = ["96", "4", "10"]


@pytest.fixture
def mpirun(cleanup):
    need_program("gstage-simulation-mpi")

    def launch(*words, **variables):
        process = subprocess.Popen(
            [need_program("mpiexec"), *map(str, words)],
            env=program_environment(**(MPI | variables)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.terminate)
        return process

    return launch


def output_of(process):
    text = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return text


def results(text):
    """Step, range and the count of cells, which no division among ranks may change."""
    return [line.split()[:4] for line in text.splitlines() if line.split()[0].isdigit()]


@pytest.fixture
def expected(tmp_path, space):
    script = f"gstage-simulation {' '.join(SIMULATION)} & gstage-analysis; wait"
    variables = {"GSTAGE_DIR": str(tmp_path / "serial")} | space.environment
    found = results(run("gstage", "run", "--", "sh", "-c", script, environment=variables).stdout)
    assert len(found) == 4
    assert int(found[-1][3]) > 0
    return found


@pytest.mark.parametrize("ingest", ["ipc", "ucx"])
def test_four_ranks_on_two_nodes_feed_three(start, network, mpirun, space, expected, ingest):
    """The ranks reach their daemons through the directory; only the network joins the daemons."""
    if ingest == "ucx":
        need_plugin("transport_ucx")
    daemons = []
    for node in "ab":
        prefix, interface = network.add_host()
        settings = space.config | {"ingest": ingest, "listen": {"interface": interface}}
        daemons.append(start(node=node, prefix=prefix, **settings))
    program = ["gstage-simulation-mpi", *SIMULATION]
    halves = ["-n", 2, "env", "GSTAGE_NODE=a", *program, ":", "-n", 2, "env", "GSTAGE_NODE=b"]
    simulation = mpirun(*halves, *program, **space.environment)
    with network.entered():
        analysis = mpirun("-n", 3, "gstage-analysis-mpi")
    assert results(output_of(analysis)) == expected
    output_of(simulation)
    for daemon in daemons:
        assert daemon.stream("flow")["in_bytes"] > 4 * 96**3 * 4
        assert not space.on_gpu or daemon.status()["gpus"][0]["peak_arena_bytes"] > 0


def test_mpirun_gstage_run_gives_one_daemon(mpirun, space, expected):
    script = f"gstage status --json; exec gstage-simulation-mpi {' '.join(SIMULATION)}"
    simulation = mpirun("-n", 4, "gstage", "run", "--", "sh", "-c", script, **space.environment)
    assert results(run("gstage-analysis").stdout) == expected
    pids = [json.loads(line)["pid"] for line in output_of(simulation).splitlines()]
    assert (len(pids), len(set(pids))) == (4, 1)


def test_a_writer_uses_ucx_beside_an_mpi_that_does(start, mpirun, space, expected):
    need_plugin("transport_ucx")
    if "pml: ucx" not in run(need_program("ompi_info")).stdout or space.on_gpu:
        pytest.skip("needs an Open MPI built on the same UCX")
    start(ingest="ucx")
    on_ucx = {
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
    }
    simulation = mpirun(
        "-n",
        2,
        "gstage-simulation-mpi",
        *SIMULATION,
        UCX_TLS="sm,self",
        **on_ucx,
        **space.environment,
    )
    assert results(run("gstage-analysis").stdout) == expected
    output_of(simulation)


class ThreadCommunicator:
    def __init__(self, rank, shared, barrier):
        self.rank, self.shared, self.barrier = rank, shared, barrier

    def Get_rank(self):
        return self.rank

    def Get_size(self):
        return len(self.shared)

    def allgather(self, mine):
        self.shared[self.rank] = mine
        self.barrier.wait(30)
        everyones = list(self.shared)
        self.barrier.wait(30)
        return everyones


@pytest.mark.parametrize("mode", ["all", "latest"])
def test_a_group_agrees_on_each_step_and_fetches_each_index_once(start, actor, mode):
    def member(rank):
        comm = ThreadCommunicator(rank, shared, barrier)
        with gstage.Reader("s", mode=mode, comm=comm, timeout=30) as steps:
            barrier.wait(30)
            attached[rank] = [len(d.stream()["readers"]) for d in daemons]
            barrier.wait(30)
            if rank == 0:
                for writer in writers:
                    writer.tell()
            for step in steps:
                seen[rank].append(check_step(step))
                time.sleep(0.004 * rank)

    daemons = [start(node=node) for node in "abcd"]
    code = """
        with gstage.Writer("s", rank={0}, size=4, run=5) as writer:
            input()
            for number in range(60):
                write_steps(writer, [number], rank={0})
                time.sleep(0.001 * {0})"""
    writers = [actor(code.format(r), environment=d.variables) for r, d in enumerate(daemons)]
    shared, barrier, seen, attached = [None] * 3, threading.Barrier(3), [[], [], []], [None] * 3
    threads = [threading.Thread(target=member, args=(rank,)) for rank in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert attached[0] == [1, 1, 1, 1]
    assert seen[0] == seen[1] == seen[2] == sorted(set(seen[0]))
    assert seen[0] == list(range(60)) if mode == "all" else seen[0][-1] == 59


def test_a_writer_on_another_node(start, network, actor, reader, space):
    need_plugin("transport_ucx")
    (there, interface), (here, _) = network.add_host(), network.add_host()
    daemon = start(node="far", prefix=there, listen={"interface": interface, "writers": True})
    writer = actor(
        f"""
        with gstage.Writer("s") as writer:
            write_steps(writer, range(4), 20 * MIB, move={space.move_code})
            writer.flush()
            say("stored")
            input()""",
        prefix=here,
        environment={"GSTAGE_DAEMON": "any", "UCX_NET_DEVICES": interface},
    )
    assert writer.hear() == "stored"
    assert daemon.stream()["writers"][0]["path"] == "ucx-host"
    writer.tell()
    with network.entered():
        steps = reader()
        assert [check_step(step, 20 * MIB) for step in steps] == [0, 1, 2, 3]


@pytest.fixture
def slow_link(start, namespaces):
    """A daemon behind a link of 80 Mbit/s, and a function that sets another rate."""
    prefix, interface = namespaces.add_host()

    def shape(rate):
        words = f"qdisc replace dev {interface} root tbf rate {rate} burst 64k latency 50ms"
        return run(*prefix, need_program("tc"), *words.split()).returncode

    if shape("80mbit"):
        pytest.skip("links cannot be shaped")
    return start(node="far", prefix=prefix, listen={"interface": interface}), shape


def test_a_link_that_slows_down_is_not_a_lost_daemon(slow_link, namespaces, reader):
    daemon, shape = slow_link
    with daemon.writer() as writer, namespaces.entered():
        steps = reader()
        for number in range(13):
            if number == 12:
                shape("1mbit")  # 8 s for the step, in one message
            before = steps.traffic.index_bytes
            write_steps(writer, [number], MIB)
            assert check_step(steps.next_step(), MIB) == number
        assert steps.traffic.index_bytes - before > MIB


def test_on_a_slow_link_larger_steps_come_with_their_index(slow_link, namespaces, reader):
    daemon, size = slow_link[0], 320 * 1024
    with daemon.writer() as writer:
        write_steps(writer, range(40), size)
    with namespaces.entered():
        steps = reader()
        assert [check_step(step, size) for step in steps] == list(range(40))
        assert 20 * size < steps.traffic.index_bytes < 40 * size


def test_a_writer_in_another_pid_namespace(start, reader, actor, way):
    prefix = [need_program("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc"]
    if run(*prefix, "true").returncode:
        pytest.skip("PID namespaces are not permitted")
    daemon = start(**way.config)
    writer = actor(
        f"""
        try:
            with gstage.Writer("s", timeout=20) as writer:
                write_steps(writer, range(2), 8 * MIB, move={way.move_code})
                writer.flush()
                say(os.getpid())
                input()
        except gstage.Error as error:
            say(error)""",
        prefix=prefix,
    )
    if "ucx" in way.path:
        assert "cannot reach another PID namespace" in writer.hear()
        return
    assert writer.hear() == "1"
    assert daemon.stream()["writers"][0]["path"] == way.path
    writer.tell()
    assert [check_step(step, 8 * MIB) for step in reader()] == [0, 1]


def test_writers_on_other_nodes_are_off_by_default_and_need_the_secret(start, monkeypatch):
    need_plugin("transport_ucx")
    start(node="closed", listen={"interface": "lo"})
    monkeypatch.setenv("GSTAGE_DAEMON", "closed")
    with pytest.raises(gstage.Refused, match=r"listen\.writers"):
        gstage.Writer("s")
    daemon = start(node="open", listen={"interface": "lo", "writers": True})
    path = daemon.directory / "open.contact"
    path.write_text(path.read_text().replace(daemon.contact["secret"], "0" * 64))
    monkeypatch.setenv("GSTAGE_DAEMON", "open")
    with pytest.raises(gstage.Refused, match="secret"):
        gstage.Writer("s")


def test_a_daemon_that_listens_only_on_its_own_node_is_named(start):
    daemon = start(node="far")
    path = daemon.directory / "far.contact"
    path.write_text(path.read_text().replace(f"host = {os.uname().nodename}", "host = far"))
    with pytest.raises(gstage.Timeout, match=r"listen\.interface.*far"):
        gstage.Reader("s", timeout=0.3)


def keep_reading(steps, size):
    """Tries each step again until it has it, and returns the numbers and the losses heard of."""
    seen, losses, step = [], 0, None
    while True:
        try:
            step = step or steps.next_step()
            seen.append(check_step(step, size))
            step = None
        except gstage.DaemonLost:
            losses += 1
        except gstage.EndOfStream:
            return seen, losses


def test_the_network_is_cut_and_healed(start, namespaces, reader):
    prefix, interface = namespaces.add_host()
    run(
        *prefix,
        *[
            "tc",
            "qdisc",
            "add",
            "dev",
            "eth0",
            "root",
            "tbf",
            "rate",
            "200mbit",
            "burst",
            "64k",
            "latency",
            "50ms",
        ],
    )
    daemon = start(node="far", prefix=prefix, listen={"interface": interface})
    with daemon.writer() as writer:
        write_steps(writer, range(8), 4 * MIB)
    for seconds, connected in ((0.5, False), (7, True)):
        threading.Timer(seconds, namespaces.set_connected, (1, connected)).start()
    with namespaces.entered():
        seen, losses = keep_reading(reader(), 4 * MIB)
    assert seen == list(range(8))
    assert losses > 0


def test_a_link_with_seconds_of_delay_is_not_taken_for_dead(start, namespaces, reader):
    prefix, interface = namespaces.add_host()
    shaping = "tc qdisc add dev eth0 root tbf rate 4mbit burst 16k latency 1500ms"
    if run(*prefix, *shaping.split()).returncode:
        pytest.skip("needs tc with tbf")
    daemon = start(node="far", prefix=prefix, listen={"interface": interface})
    with daemon.writer() as writer:
        write_steps(writer, [0], 3 * MIB)
    with namespaces.entered():
        assert keep_reading(reader(), 3 * MIB) == ([0], 0)
