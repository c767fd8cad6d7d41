"""Values of the kinds that users hold, each of which is to come back just as it is."""

import numpy as np

PARTICLE = np.dtype([("id", ">i4"), ("place", "f8", 3), ("tag", "S3"), ("born", "M8[s]")])
PARTICLES = np.array([(n, [n, 2, 3], b"e-", n) for n in range(6)], PARTICLE).reshape(3, 2)

ATTRIBUTES = {
    "matrix": np.arange(9.0).reshape(3, 3),
    "one in a list": np.array([1.5]),
    "no numbers": np.zeros((0, 2), "i2"),
    "species": ["electrons"],
    "table": [["a", ""], ["é", "d"]],
    "no strings": np.zeros(0, "S1"),
    "empty": "",
    "float32": np.float32(0.1),
    "float16": np.float16(0.1),
    "uint64": np.uint64(2**64 - 1),
    "int": -3,
    "float": 0.1,
    "complex": 1j,
    "flag": True,
    "flags": np.array([True, False]),
    "bytes": b"\\x00\0\xff\xc3\xa9\0",
    "byte strings": [b"x", b""],
    "labels": np.array([b"r", b"theta"]),
    "undecodable": "Gr\udcf6\udcdfe",
    "date": np.datetime64("2024-02-29T12:00"),
    "durations": np.array([1, "NaT"], "m8[10ms]"),
    "record": PARTICLES[0, 0],
}

ARRAYS = {
    "flags": np.arange(12).reshape(3, 4) % 3 == 0,
    "flag": np.array(True),
    "dates": np.array([["2024-02-29", "NaT"], ["1969-01-01", "2000-01-01"]], "M8[ns]"),
    "durations": np.arange(5).astype("m8[15m]")[::-1],
    "particles": PARTICLES,
    "particle": PARTICLES[1, 1, ...],
    "fields out of order": PARTICLES[["tag", "id"]].T,
    "aligned": np.ones(2, np.dtype([("a", "u1"), ("b", [("c", "f8")])], align=True)),
    "no particles": PARTICLES[:0],
    "byte strings": np.array([b"ab", b"\xff\0c"]),
    "text": np.array(["é", "温度"]),
}


def described(value):
    """Equal only for values of the same type, shape and contents."""
    if not isinstance(value, np.ndarray | np.generic):
        return type(value), value
    if value.dtype.names:
        return value.dtype, [described(np.asarray(value[name])) for name in value.dtype.names]
    return type(value), value.dtype, value.shape, value.tobytes()
