"""Whatever is wrong with an argument, Python raises a gstage.Error."""

import contextlib

import gstage
import numpy as np
import pytest

ODD = [
    *(None, object(), {}, [], [None], [[1], [1, 2]], (1.5,), slice(1.5), slice(None, None, 0), len),
    *("", "\0", "\ud800", "x" * 300, b"x", -1, 2**64, 10**400, 0.5, float("nan"), 1j),
    *(np.array([{}]), np.zeros(2, "O,i4"), np.ones(2, np.longdouble)),
    *(np.ma.array(np.zeros(2, "i4,i4"), mask=True), np.zeros(2, []), memoryview(b"ab")),
]


def check(function, **usual):
    """Tries each odd value for each argument. A call may work, but not fail in another way."""
    failures = 0
    for name in usual:
        for value in ODD:
            try:
                function(**usual | {name: value})
            except gstage.Error:
                failures += 1
    assert failures


@pytest.mark.filterwarnings("ignore:.*long double")
def test_a_writers_calls(start):
    with start().writer() as writer, writer.step() as step:
        place = {"shape": None, "start": None, "joined": False, "static": False, "stream": None}
        check(step.put, name="u", array=np.ones(2), **place)
        check(step.put, name="p", array=np.ones(2, "i4,f4"), **place)
        check(step.put_many, arrays={"v": [1]}, **place)
        check(step.reserve, name="w", count=2, dtype="f4", **place)
        check(step.put_attribute, name="a", value=1, variable="u")


def test_a_readers_calls(start, reader):
    with start().writer() as writer, writer.step() as step:
        step.put_many({"u": np.ones(2), "p": np.ones(2, "i4,f4"), "t": np.ones(2, "m8[s]"), "n": 1})
    steps = reader(timeout=5)
    step = steps.next_step()
    check(step.__getitem__, name="u")
    check(step.read, names=["u"], out=None)
    for variable in step.values():
        check(variable.read, key=..., out=None, fill=None, masked=False)
        check(variable.read_many, keys=[...], fill=None)
        check(variable.tiles, low=0, high=1)
    with pytest.raises(gstage.Error):
        len(step["n"])
    check(steps.seek, number=0)


@pytest.mark.parametrize("kind", [gstage.Writer, gstage.Reader])
def test_opening(start, kind):
    def open_and_close(**options):
        with contextlib.closing(kind(**options)):
            pass

    start()
    own = {"rank": 0, "size": 1, "run": 0}
    if kind is gstage.Reader:
        own = {"mode": "all", "name": None, "every": 1, "threads": 1}
    check(open_and_close, stream="s", timeout=5, comm=None, **own)
