"""The node is not ours: its limits, file systems, signals, cleaners and kernel settings."""

import os
import random
import signal
import socket
import subprocess
import sys
import time

import gstage
import pytest
from harness import (
    MIB,
    SANITIZED,
    check_step,
    need_plugin,
    need_program,
    program_environment,
    run,
    wait_until,
    write_steps,
)

GIB = 1024 * MIB
NO_LIMIT_V1 = 9223372036854771712
JOB = "slurm/uid_1/job_7"
TASK = f"{JOB}/step_0/task_0"


def make_tree(top, files):
    top.mkdir(exist_ok=True)
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"{content}\n")
    return top


def with_mounts(*pairs):
    """The prefix of a command that sees other files, in a mount namespace of its own."""
    if run(need_program("unshare"), "--mount", "true").returncode:
        pytest.skip("mount namespaces are not permitted")
    mounts = "".join(f"mount --bind '{source}' {place} && " for source, place in pairs)
    return ["unshare", "--mount", "sh", "-c", mounts + 'exec "$@"', "-"]


def in_cgroups(tmp_path, membership, files):
    (tmp_path / "membership").write_text(membership + "\n")
    tree = make_tree(tmp_path / "cgroup", files)
    return with_mounts((tmp_path / "membership", "/proc/$$/cgroup"), (tree, "/sys/fs/cgroup"))


def preloading(tmp_path, source):
    """The environment of a program in which these functions replace the C library's."""
    if SANITIZED:
        pytest.skip("a sanitizer has to be loaded first")
    library = tmp_path / "mock.so"
    built = run(need_program("cc"), "-shared", "-fPIC", "-o", library, "-xc", "-", input=source)
    assert built.returncode == 0, built.stderr
    return {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (f"0::/{TASK}", {f"{JOB}/memory.max": GIB, f"{TASK}/memory.max": "max"}),
        (f"0::/{TASK}", {"slurm/memory.max": GIB, f"{TASK}/memory.max": 2 * GIB}),
        (f"0::/{TASK}", {f"{JOB}/memory.high": GIB, f"{JOB}/memory.max": 2 * GIB}),
        ("0::/", {"memory.max": GIB}),
        (
            f"5:cpuset:/other\n4:hugetlb,memory:/{TASK}\n0::/",
            {
                f"memory/{JOB}/memory.limit_in_bytes": GIB,
                f"memory/{TASK}/memory.limit_in_bytes": NO_LIMIT_V1,
                "memory/other/memory.limit_in_bytes": 256 * MIB,
            },
        ),
        ("4:memory:/docker/a:b", {"memory/memory.limit_in_bytes": GIB}),
        ("4:memory:/", {"memory/memory.stat": f"cache 0\nhierarchical_memory_limit {GIB}"}),
    ],
)
def test_the_budget_follows_the_smallest_limit_of_all_ancestors(start, tmp_path, membership, files):
    daemon = start(host="25%", prefix=in_cgroups(tmp_path, membership, files))
    assert "with 256 MiB of host memory" in daemon.log.read_text()


@pytest.mark.skipif(SANITIZED, reason="sanitizers need all of the address space")
def test_the_budget_follows_a_limit_on_the_address_space(start):
    prefix = [need_program("prlimit"), f"--as={2 * GIB}"]
    daemon = start(host="25%", prefix=prefix, backend="host", threads=2)
    assert "with 512 MiB of host memory" in daemon.log.read_text()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (f"0::/{TASK}", {f"{JOB}/cpu.max": "50000 100000", f"{TASK}/cpu.max": "max 100000"}),
        (
            f"3:cpu,cpuacct:/{TASK}",
            {f"cpu/{JOB}/cpu.cfs_{name}_us": 100000 for name in ("quota", "period")}
            | {f"cpu/{TASK}/cpu.cfs_quota_us": -1},
        ),
    ],
)
def test_threads_follow_a_quota_of_processor_time(start, tmp_path, membership, files):
    pid = start(prefix=in_cgroups(tmp_path, membership, files)).process.pid

    def workers():
        names = run("sh", "-c", f"cat /proc/{pid}/task/*/comm").stdout.split()
        return names.count("gstage-worker")

    assert wait_until(workers) == 1


@pytest.mark.parametrize("number", [524, 38, 37], ids=["ENOTSUPP", "ENOSYS", "ENOLCK"])
def test_the_directory_needs_no_locks(start, reader, tmp_path, number):
    source = f"#include <errno.h>\nint flock(int fd, int how) {{ errno = {number}; return -1; }}"
    lockless = preloading(tmp_path, source)
    with start(environment=lockless).writer() as writer:
        write_steps(writer, [0])
    assert run("gstaged", environment=lockless).returncode == 3
    assert check_step(reader().next_step()) == 0


def test_of_daemons_that_start_together_one_stays(directory, cleanup):
    """Each round follows a clean end or a death, which leaves its files behind."""
    for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        rivals = [subprocess.Popen("gstaged", env=program_environment()) for _ in range(8)]
        for rival in rivals:
            cleanup.callback(rival.wait)
            cleanup.callback(rival.kill)
        wait_until(lambda rivals=rivals: [r.poll() for r in rivals].count(3) == 7, 60)
        wait_until(lambda: run("gstage", "status").returncode == 0, 60)
        wait_until(lambda: list(directory.glob("*.contact")))
        (winner,) = (rival for rival in rivals if rival.poll() is None)
        winner.send_signal(ending)
        winner.wait()


def test_a_second_daemon_is_kept_out_without_the_lock_file(start, directory):
    daemon = start()
    (directory / f"{daemon.node}.lock").unlink()
    assert run("gstaged").returncode == 3
    assert daemon.status()["pid"] == daemon.process.pid


def test_a_second_daemon_is_kept_out_of_another_network_namespace(start, namespaces):
    start()
    assert run(*namespaces.add_host()[0], "gstaged").returncode == 3


def test_each_daemon_locks_a_new_name(start, directory):
    names = set()
    for _ in range(2):
        daemon = start()
        names.add((directory / f"{daemon.node}.lock").read_bytes())
        daemon.stop()
    assert len(names) == 2


def test_a_warning_from_the_batch_system_does_not_end_a_daemon(start, reader):
    daemon = start()
    with daemon.writer() as writer:
        write_steps(writer, [0])
    for name in ("USR1", "USR2", "ALRM", "XCPU", "URG", "CONT", "RTMIN", "RTMAX"):
        daemon.process.send_signal(getattr(signal, f"SIG{name}"))
    assert check_step(reader().next_step()) == 0


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM"])
def test_a_job_that_is_signalled_as_a_whole_writes_its_last_step(actor, reader, directory, name):
    job = actor(
        f"""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
        with gstage.Writer("s") as writer:
            write_steps(writer, [0])
            say(json.loads(run("gstage", "status", "--json").stdout)["pid"])
            signal.sigwait([signal.{name}])
            time.sleep(0.3)
            write_steps(writer, [1])
        say(os.getpid())""",
        prefix=["gstage", "run", "--"],
    )
    os.kill(int(job.hear()), getattr(signal, name))
    job.process.send_signal(getattr(signal, name))
    command = job.hear()
    wait_until(lambda: not os.path.exists(f"/proc/{command}"))
    job.process.send_signal(signal.SIGUSR1)  # The daemon is draining by now.
    assert [check_step(step) for step in reader()] == [0, 1]
    assert job.finish() == []


@pytest.mark.parametrize("launcher", [None, "srun", "srun with masks", "mpirun within srun"])
def test_the_daemon_gets_the_cores_of_the_job(monkeypatch, launcher):
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    first, second = sorted(allowed)[:2]

    def masks(*cpus):
        listed = ",".join(f"0x{1 << cpu:08X}" for cpu in cpus)
        return {"SLURM_PROCID": "0", "SLURM_CPU_BIND_TYPE": "mask_cpu:"} | {
            "SLURM_CPU_BIND_LIST": listed
        }

    def daemon_cpus(variables):
        code = (
            "import json, os, subprocess\n"
            "status = json.loads(subprocess.check_output(['gstage', 'status', '--json']))\n"
            "print(*os.sched_getaffinity(status['pid']))"
        )
        command = ["taskset", "-c", first, "gstage", "run", "--", sys.executable, "-c", code]
        return set(map(int, run(*command, environment=variables).stdout.split()))

    monkeypatch.delenv("SLURM_PROCID", raising=False)
    if launcher is None:
        assert daemon_cpus({}) == {first}
    elif launcher == "srun with masks":
        assert daemon_cpus(masks(first)) == {first}
        assert daemon_cpus(masks(second, first)) == {first, second}
    else:
        assert (
            daemon_cpus({"SLURM_PROCID": "0"} if launcher == "srun" else masks(second)) >= allowed
        )


def test_a_cleaner_of_old_files_leaves_a_live_daemon_alone(start, tmp_path, directory):
    cleaner = need_program("systemd-tmpfiles")
    daemon = start()
    (tmp_path / "old").write_text("")
    time.sleep(0.2)
    done = run(cleaner, "--clean", "-", input=f"e {tmp_path} - - - 50ms\n")
    assert (done.returncode, (tmp_path / "old").exists()) == (0, False), done.stderr
    assert len(list(directory.iterdir())) == 3
    assert daemon.status()["pid"] == daemon.process.pid


def test_damaged_contact_files_are_passed_over(start, reader, directory):
    daemon = start(listen={"interface": "lo"})
    with daemon.writer() as writer:
        write_steps(writer, [0])
    # Another daemon's file, cut short anywhere before the end of its keys.
    whole = "".join(f"{k} = {v}\n" for k, v in (daemon.contact | {"id": "1", "node": "x"}).items())
    cuts = random.Random(0).sample(range(whole.index("store = ") - 1), 40)
    for size in (0, *cuts):
        (directory / f"cut{size}.contact").write_text(whole[:size])
    (directory / "zeros.contact").write_bytes(bytes(300))
    (directory / "folder.contact").mkdir()
    (directory / "loop.contact").symlink_to("loop.contact")
    assert check_step(reader().next_step()) == 0


def test_a_timeout_names_a_damaged_contact_file(directory):
    directory.mkdir(mode=0o700)
    (directory / "node7.contact").write_text("")
    with pytest.raises(gstage.Timeout, match='"node7.contact": it lacks'):
        gstage.Reader("s", timeout=0.3)


def test_check_tries_the_ports_unless_this_nodes_daemon_has_them(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (tmp_path / "c.yaml").write_text(f"listen: {{port: {port}}}\nthreads: 1")
        refused = run("gstage", "check", tmp_path / "c.yaml")
        assert (refused.returncode, "in use" in refused.stderr) == (1, True)
    daemon = start(listen={"port": port}, threads=1)
    assert run("gstage", "check", tmp_path / "c.yaml").returncode == 0
    assert daemon.status()["pid"] == daemon.process.pid


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"lo/dev_port": 0}, "lo by TCP, as it has no RDMA port"),
        ({"lo/dev_port": 1, "lo/device/infiniband/mlx4_0/ports/2/state": 4}, "lo,mlx4_0:2"),
        ({"lo/dev_port": 1, "lo/device/infiniband/mlx5_1/ports/1/state": 4}, "lo,mlx5_1:1"),
        (
            {
                "lo/lower_bond0/lower_eth0/device/infiniband/mlx5_bond_0/ports/1/state": 4,
                "lo/lower_bond0/lower_eth1/dev_port": 0,
            },
            "lo,mlx5_bond_0:1",
        ),
    ],
    ids=["ethernet", "second port", "a device for each port", "a VLAN on a bond"],
)
def test_the_rdma_ports_under_an_interface_are_found(start, tmp_path, files, expected):
    need_plugin("transport_ucx")
    prefix = with_mounts((make_tree(tmp_path / "net", files), "/sys/class/net"))
    daemon = start(prefix=prefix, listen={"interface": "lo", "writers": True})
    assert f"through UCX on {expected}\n" in daemon.log.read_text()
