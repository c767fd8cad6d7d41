"""Attributes come back as they were put."""

import signal

import gstage
import numpy as np
import pytest


def test_many_attributes_keep_their_last_values_across_daemons(start, reader):
    daemon, expected = start(), {}
    rng = np.random.default_rng(0)
    with daemon.writer() as writer:
        for name, value in rng.integers(0, (1500, 3), (5000, 2)).tolist():
            writer.put_attribute(f"a{name}", value)
            expected[f"a{name}"] = value
        with writer.step():
            pass
        assert reader().next_step().attrs == expected
        daemon.kill()
        daemon.start()
        with pytest.raises(gstage.DaemonLost):
            writer.begin_step()
        with writer.step():
            pass
    assert reader().next_step().attrs == expected


def test_an_unchanged_attribute_is_not_sent_again(start):
    """A frozen daemon takes nothing, so puts that were sent would soon have to wait."""
    daemon = start()
    with daemon.writer(timeout=5) as writer:
        writer.put_attribute("table", np.zeros(2**20))
        daemon.process.send_signal(signal.SIGSTOP)
        for _ in range(20):
            writer.put_attribute("table", np.zeros(2**20))
        daemon.process.send_signal(signal.SIGCONT)
