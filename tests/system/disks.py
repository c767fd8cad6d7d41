"""What the tests of the disk tier share."""

import shutil

import gstage
import numpy as np
import pytest
from harness import check_step, run, values

STORE = 24 * 2**20  # of a daemon with 32M


@pytest.fixture
def disk(tmp_path, cleanup):
    cleanup.callback(shutil.rmtree, tmp_path / "disk", ignore_errors=True)
    return tmp_path / "disk"


@pytest.fixture
def start_on_disk(start, disk):
    """Starts a daemon with the least memory, and a disk."""

    def start_daemon(limit="1G", host="32M", **config):
        return start(host, disk={"directory": str(disk), "limit": limit}, **config)

    return start_daemon


def files_of(directory, pattern="*"):
    return sorted(path for path in directory.rglob(pattern) if path.is_file())


def room_taken(directory):
    """Files may vanish while they are counted."""
    try:
        return sum(path.stat().st_blocks * 512 for path in files_of(directory))
    except FileNotFoundError:
        return room_taken(directory)


def write_described(writer, numbers, size=4096, rank=0):
    """Steps with an attribute that changes in each, and a static variable in every seventh."""
    for number in numbers:
        with writer.step() as step:
            step.put("u", values(number, size, rank), joined=True)
            if rank == 0:
                step.put_attribute("time", number / 2)
            if number == 0:
                step.put_attribute("units", "K", variable="u")
            if number % 7 == 0:
                step.put("mesh", values(-number, 400, rank), joined=True, static=True)


def check_described(step, size=4096):
    mesh = [values(-(step.number // 7 * 7), 400, rank) for rank in range(step.writers)]
    assert np.array_equal(step["mesh"][...], np.concatenate(mesh))
    assert (step.attrs["time"], step["u"].attrs["units"]) == (step.number / 2, "K")
    return check_step(step, size)


def read_to_the_end(steps, size=4096, check=check_described):
    """Returns the numbers, and the error that ended the run. Every gap has to be told."""
    numbers = []
    while True:
        try:
            step = steps.next_step()
        except (gstage.EndOfStream, gstage.WriterLost) as end:
            return numbers, type(end)
        assert not numbers or step.number == numbers[-1] + 1 + step.missed
        assert bool(step.missed) == bool(step.missed_because)
        numbers.append(check(step, size))


def small_file_system(directory, size):
    """The prefix of a daemon that has a file system of its own there, which nobody else sees."""
    if not shutil.which("unshare") or run("unshare", "--mount", "true").returncode:
        pytest.skip("mount namespaces are not permitted")
    directory.mkdir(exist_ok=True)
    script = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, directory]


def remount(daemon, directory, options):
    inside = ("nsenter", "--mount", "--target", daemon.process.pid)
    return run(*inside, "mount", "-o", f"remount,{options}", directory).returncode == 0
