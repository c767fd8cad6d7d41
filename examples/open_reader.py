"""Prints the sum of each variable of each step, without any of gstage's own code.

    python open_reader.py CONTACT_FILE STREAM

It follows docs/protocol.md and docs/encoding.md, for one daemon on this host that has all of the
writer's ranks.
"""

import itertools
import secrets
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import blosc2
import msgpack
import numpy as np
import xxhash
import zmq

SEEK, LEAVE, FETCH, ANSWER, TILE, REJECT = 1, 3, 4, 16, 17, 19
ABSENT, WAIT, STEP, CLOSED, LOST = range(5)
SLAB, ATTRIBUTE, CANCEL, CODEC = 1, 2, 3, 6
BLOSC2, BOUNDED = 0, 1
TYPES = [None, "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", None, "f4", "f8", "c8", "c16"]


def unpack(data: bytes) -> Iterator[Any]:
    fields = msgpack.Unpacker()
    fields.feed(data)
    return iter(fields)


def take(fields: Iterator[Any], count: int) -> list[Any]:
    return list(itertools.islice(fields, count))


def send(socket: Any, *fields: Any) -> None:
    socket.send(b"".join(map(msgpack.packb, fields)))


def receive(socket: Any, wanted: int) -> tuple[Iterator[Any], bytes]:
    """Passes over pings and other kinds of message."""
    while True:
        frames = socket.recv_multipart()
        fields = unpack(frames[0])
        kind = next(fields)
        if kind == REJECT:
            sys.exit(take(fields, 2)[1].decode())
        if kind == wanted:
            return fields, frames[-1]


def slabs_of(records: bytes) -> list[tuple[Any, ...]]:
    fields, slabs = unpack(records), []
    for kind in fields:
        if not isinstance(kind, int):  # an optional field, or one of an unknown record
            continue
        if kind == SLAB:
            name, type_code, ndim, _, _, block = take(fields, 6)
            tuples = [take(fields, ndim) for _ in range(6)]
            slabs.append((block, name, TYPES[type_code], *tuples[4:], take(fields, 2)[0]))
        elif kind == ATTRIBUTE:
            take(fields, 4)
        elif kind == CODEC and int.from_bytes(next(fields)[:4], "little") not in (BLOSC2, BOUNDED):
            sys.exit("a slab has a codec that this reader does not know")
        elif kind == CANCEL:
            cancelled = next(fields)
            slabs = [slab for slab in slabs if slab[0] != cancelled]
    return slabs


def unpack_bounded(payload: bytes, elements: int, dtype: Any) -> Any:
    """Turns the payload of a bounded chunk into the tile's elements."""
    step, base, hole, mark, fill, *rest = struct.unpack_from("<dqqQQ7I6B", payload)
    shape, counts, exceptions, orders = rest[:3], rest[3:6], rest[6], rest[7:10]
    components, wide_planes, number = rest[10], rest[11], np.dtype(TYPES[rest[12]])
    size = elements * np.dtype(dtype).itemsize // number.itemsize
    real, integer = ("f8", "i8") if number == "f8" else ("f4", "i4")

    sizes = [80, -(-size // 32) | 1, 4 * counts[0], 8 * counts[1], 8 * counts[2] * wide_planes]
    _, classes, nibbles, narrow, wide, positions, exact = np.split(
        np.frombuffer(payload, "u1"), np.cumsum([*sizes, 4 * exceptions])
    )
    classes = (classes[:, None] >> [0, 2, 4, 6] & 3).ravel()
    codes = np.zeros((classes.size, 8), "u8")
    codes[classes == 1] = (nibbles[:, None] >> [0, 4] & 15).reshape(-1, 8)
    codes[classes == 2] = narrow.reshape(-1, 8)
    for k, plane in enumerate(wide.reshape(wide_planes, counts[2], 8)):
        codes[classes == 3] |= plane.astype("u8") << 8 * k

    sums = (
        (codes >> 1 ^ -(codes & 1)).astype(integer).ravel()[:size].reshape(-1, *shape, components)
    )
    for axis in np.repeat([1, 2, 3], orders):
        sums = sums.cumsum(axis, integer)
    levels = sums.ravel() + base
    with np.errstate(over="ignore"):  # only the hole can overflow
        values = ((levels - (levels > hole)).astype(real) * step).astype(number)
    bits = values.view(f"u{number.itemsize}")
    bits[bits == fill] = fill + 1 if fill else 1 << np.finfo(number).nmant
    bits[levels == hole] = mark
    bits[positions.view("u4")] = exact.view(bits.dtype)
    return values.view(dtype)


def decode(chunk: bytes, elements: int, dtype: Any) -> Any:
    """A chunk of single bytes that stands for larger elements is a bounded one."""
    data = blosc2.decompress2(chunk)
    if chunk[3] < np.dtype(dtype).itemsize:
        return unpack_bounded(data, elements, dtype)
    return np.frombuffer(data, dtype)


def sum_step(socket: Any, parts: Iterator[Any]) -> dict[str, Any]:
    sums: dict[str, Any] = {}
    for part in parts:
        _, checksum, records, _ = take(parts, 4)
        assert xxhash.xxh3_64_intdigest(records) == checksum
        for _, name, dtype, count, tile, first_tile in slabs_of(records):
            edges = [np.diff([*range(0, n, edge), n]) for n, edge in zip(count, tile, strict=True)]
            for number, shape in enumerate(itertools.product(*edges), first_tile):
                send(socket, FETCH, 0, part, number, 0)
                reply, chunk = receive(socket, TILE)
                assert take(reply, 3) == [0, 0, xxhash.xxh3_64_intdigest(chunk)]
                values = decode(chunk, int(np.prod(shape)), dtype)
                sums[name] = sums.get(name, 0) + values.sum().item()
    return sums


def main(contact_file: str, stream: str) -> None:
    contact = dict(line.split(" = ", 1) for line in Path(contact_file).read_text().splitlines())
    socket = zmq.Context().socket(zmq.DEALER)
    socket.plain_username, socket.plain_password = b"reader", contact["secret"].encode()
    socket.connect(contact["local"].partition(",")[0])
    session, place = secrets.randbits(63) + 1, [0, 0]
    for serial in itertools.count(1):
        send(socket, SEEK, 1, session, serial, stream, "", 0, 0, 1, *place * 3, 0, 0, 0, 0)
        while True:
            fields, _ = receive(socket, ANSWER)
            answered, _, kind, run, step, _, _, size, ranks = take(fields, 15)[:9]
            is_ready = run if kind == ABSENT else kind != WAIT and ranks == size
            if answered == serial and is_ready:
                break
        if kind in (CLOSED, LOST):
            send(socket, LEAVE, session, run + 1, 0)
            sys.exit("the writer was lost" if kind == LOST else 0)
        if kind == STEP:
            print(step, sum_step(socket, fields))
        place = [run, step + (kind == STEP)]


if __name__ == "__main__":
    main(*sys.argv[1:])
