"""`compression: auto` compresses a step unless all of the stream's readers are on this node."""

import numpy as np
import pytest
from harness import MIB, run, wait_until

FIELD = np.arange(MIB // 4, dtype="u4") // 16


def compresses(daemon, writer):
    """Writes a step, and checks that the status has foretold what becomes of it."""
    before = daemon.stream()
    with writer.step() as step:
        step.put("u", FIELD)
    writer.flush()
    is_compressed = daemon.stream()["compressed_bytes"] - before["compressed_bytes"] < FIELD.nbytes
    assert before.get("compression_now", before["compression"]) == (
        "lossless" if is_compressed else "none"
    )
    return is_compressed


def await_reason(daemon, reason):
    wait_until(lambda: daemon.stream()["compression_because"] == reason)


def test_each_step_is_compressed_as_its_readers_come_and_go(start, reader):
    daemon = start()
    with daemon.writer() as writer:
        await_reason(daemon, "there is no reader yet")
        assert compresses(daemon, writer)
        slow = reader()
        await_reason(daemon, "all readers are on this node")
        assert not any(compresses(daemon, writer) for _ in range(3))
        assert "all readers are on this node" in run("gstage", "status").stdout
        for _ in range(4):
            u = slow.next_step()["u"]
            assert np.array_equal(u[...], FIELD) and (u.min, u.max) == (0, FIELD.max())
        slow.close()
        await_reason(daemon, "there is no reader yet")
        assert compresses(daemon, writer)


def test_one_reader_on_another_node_is_enough(start, reader, monkeypatch):
    daemon = start(listen={"interface": "lo"})
    reader()
    with daemon.writer() as writer:
        await_reason(daemon, "all readers are on this node")
        with monkeypatch.context() as patch:
            patch.setenv("GSTAGE_NODE", "other")
            far = reader()
        await_reason(daemon, "a reader is on another node")
        assert compresses(daemon, writer)
        assert np.array_equal(far.next_step()["u"][...], FIELD)
        far.close()
        await_reason(daemon, "all readers are on this node")
        assert not compresses(daemon, writer)


def test_steps_that_wait_for_a_named_reader_are_compressed(start, reader):
    daemon = start(streams={"s": {"readers": ["late"]}})
    reader()
    with daemon.writer() as writer:
        await_reason(daemon, "a reader is awaited")
        assert compresses(daemon, writer)
        late = reader(name="late")
        await_reason(daemon, "all readers are on this node")
        assert not compresses(daemon, writer)
        late.close()
        await_reason(daemon, "a reader is awaited")


def test_a_viewer_counts_as_a_reader(start, reader):
    daemon = start()
    reader(mode="latest")
    with daemon.writer() as writer:
        await_reason(daemon, "all readers are on this node")
        assert not compresses(daemon, writer)


@pytest.mark.parametrize("setting", ["lossless", "none", "Auto"])
def test_a_setting_other_than_auto_does_not_ask_for_the_readers(start, reader, setting):
    daemon = start(streams={"s": {"compression": setting}})
    with daemon.writer() as writer:
        assert compresses(daemon, writer) == (setting != "none")
        reader().next_step()
        assert compresses(daemon, writer) == (setting == "lossless")
    assert daemon.stream()["compression"] == setting.lower()


@pytest.mark.parametrize("blocks", [1, 64])
def test_a_step_that_fits_the_store_only_if_compressed_is_kept(start, reader, blocks):
    daemon, block = start("32M"), np.zeros(64 * MIB // blocks, "u1")
    steps = reader()
    with daemon.writer() as writer:
        await_reason(daemon, "all readers are on this node")
        for _ in range(2):
            with writer.step() as step:
                for i in range(blocks):
                    step.put(f"u{i}", block)
            assert sum(u[...].size for u in steps.next_step().values()) == 64 * MIB


@pytest.mark.parametrize("setting", ["auto", "none"])
def test_a_recorded_stream_is_compressed_unless_it_says_otherwise(start, reader, tmp_path, setting):
    rule = {"record": True, "compression": setting}
    daemon = start(disk={"directory": str(tmp_path / "disk")}, streams={"s": rule})
    steps, cube = reader(), np.arange(128**3, dtype="u4").reshape(128, 128, 128)
    with daemon.writer() as writer:
        with writer.step() as step:
            step.put("u", cube)
        assert np.array_equal(steps.next_step()["u"][...], cube)
        assert compresses(daemon, writer) == (setting == "auto")
