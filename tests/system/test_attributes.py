"""Attributes come back as they were put."""

# ruff: noqa: F811

import signal

import gstage
import numpy as np
import pytest
from commands import step_of  # noqa: F401
from specimens import ATTRIBUTES, described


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
    daemon = start("1G")
    with daemon.writer(timeout=5) as writer:
        writer.put_attribute("table", np.zeros(2**20))
        daemon.process.send_signal(signal.SIGSTOP)
        for _ in range(20):
            writer.put_attribute("table", np.zeros(2**20))
        daemon.process.send_signal(signal.SIGCONT)


def test_attributes_keep_their_shape_and_type(step_of):
    got = step_of({}, {(None, name): value for name, value in ATTRIBUTES.items()}).attrs
    assert {name: described(value) for name, value in got.items()} == {
        name: described(value) for name, value in ATTRIBUTES.items()
    }


def test_other_forms_of_the_same_values(step_of):
    given = {
        "objects": (np.array(["x", "y"], object), ["x", "y"]),
        "byte objects": (np.array([b"x"], object), [b"x"]),
        "number objects": (np.array([1, 2], object), np.array([1, 2])),
        "numpy bytes": (np.bytes_("1.1.0"), b"1.1.0"),
        "numpy text": (np.array([["a", "bc"]]), [["a", "bc"]]),
        "swapped": (np.ones((1, 2), ">f4"), np.ones((1, 2), "f4")),
        "list": ([5], np.array([5])),
    }
    got = step_of({}, {(None, name): pair[0] for name, pair in given.items()}).attrs
    for name, (_, expected) in given.items():
        assert described(got[name]) == described(expected)


def test_random_bytes_come_back(step_of):
    rng = np.random.default_rng(0)
    pieces = [b"\\", b"x", b"0", b"f", b"\0", b"\xff", "é".encode(), b"\xc3", b"\\x00"]
    texts = [b"".join(pieces[i] for i in rng.integers(9, size=n % 9)) for n in range(500)]
    assert step_of({}, {(None, "a"): texts}).attrs == {"a": texts}


def test_a_long_double_becomes_a_double_and_says_so(step_of):
    with pytest.warns(UserWarning, match="'third' of 'u' is a long double.*float64"):
        step = step_of({"u": 1}, {("u", "third"): np.longdouble(1) / 3})
    assert step["u"].attrs == {"third": 1 / 3}


@pytest.mark.parametrize(
    "value",
    [None, {}, ["a", 1], [[1], [2, 3]], 2**70, "a\0b", "\ud800", np.zeros((1,) * 9), [b"a", "b"]],
    ids=ascii,
)
def test_what_cannot_be_an_attribute_is_refused_by_name(start, value):
    with start().writer() as writer, pytest.raises(gstage.Invalid, match="'odd' of 'u'"):
        writer.put_attribute("odd", value, variable="u")
