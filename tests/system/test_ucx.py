"""UCX inside someone else's program."""

import pytest
from harness import MIB, check_step, need_plugin

WRITE = """
with gstage.Writer("s", timeout=20) as writer:
    write_steps(writer, [0], 4 * MIB)
    writer.flush()
"""


@pytest.fixture(autouse=True)
def ucx():
    need_plugin("transport_ucx")


def test_loading_it_leaves_the_program_as_it_was(start, actor, reader, monkeypatch):
    monkeypatch.delenv("UCX_MEM_EVENTS", raising=False)
    start(ingest="ucx")
    writer = actor(f"""
import ctypes
libc = ctypes.CDLL("libc.so.6")
def look():
    names = ("mmap", "munmap", "mremap", "madvise", "brk", "sbrk", "shmat")
    code = [ctypes.string_at(ctypes.cast(libc[name], ctypes.c_void_p), 16) for name in names]
    return code, subprocess.check_output("env")
before = look()
{WRITE}
maps = Path("/proc/self/maps").read_text()
say(look() == before, "libucp" in maps, "libuct_cma" in maps)""")
    assert writer.finish() == ["True", "True", "False"]
    assert check_step(reader().next_step(), 4 * MIB) == 0


@pytest.mark.parametrize(
    ("variables", "works"),
    [
        ({"UCX_NET_DEVICES": "eth0"}, True),
        ({"UCX_NET_DEVICES": "nosuch0"}, False),
        ({"UCX_NET_DEVICES": "nosuch0", "GSTAGE_UCX_NET_DEVICES": "eth0"}, True),
    ],
)
def test_a_writer_keeps_to_the_devices_that_it_was_given(
    start, namespaces, actor, variables, works
):
    (there, interface), (here, _) = namespaces.add_host(), namespaces.add_host()
    start(node="far", prefix=there, listen={"interface": interface, "writers": True})
    code = f"""
try:
    exec({WRITE!r})
    say("stored")
except gstage.Error as error:
    say(error)"""
    writer = actor(code, prefix=here, environment={"GSTAGE_DAEMON": "any"} | variables)
    assert ("stored" if works else "UCX_NET_DEVICES") in " ".join(writer.finish())


def test_on_one_node_the_devices_do_not_matter(start, actor, reader):
    start(ingest="ucx")
    assert actor(WRITE, environment={"UCX_NET_DEVICES": "nosuch0"}).finish() == []
    assert check_step(reader().next_step(), 4 * MIB) == 0
