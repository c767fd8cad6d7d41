"""Prints the attributes and the sum of each variable in each step of a recording, without any of
gstage's own code.

    python open_recording.py DIRECTORY STREAM

It follows docs/recording-format.md, for a directory with one run of the stream, from any number of
nodes. It stops at the first damage. Records and chunks are the same as a daemon sends, so
open_reader.py decodes them.
"""

import itertools
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from open_reader import ATTRIBUTE, TYPES, decode, slabs_of, take, unpack

RUN, STEP = 2, 3


def read_blob(journal: Path, address: int, size: int, checksum: int) -> bytes:
    if not size:
        return b""
    with journal.with_suffix(f".{address >> 36:06}.data").open("rb") as file:
        file.seek(address % 2**36)
        blob = file.read(size)
    assert xxhash.xxh3_64_intdigest(blob) == checksum, "a blob is damaged"
    return blob


def read_journal(journal: Path, stream: str) -> Iterator[tuple[int, int, list[Any]]]:
    """Gives each step's number, the size of its writer, and the step's other fields."""
    sizes, steps = {}, {}
    for magic, checksum, contents in unpack(journal.read_bytes()):
        assert (magic, checksum) == ("gstage", xxhash.xxh3_64_intdigest(contents))
        version, kind, _, serial, *fields = unpack(contents)
        assert version == 1, f"the recording has version {version}"
        if kind == RUN and fields[0] == stream:
            sizes[serial] = fields[6]
        elif kind == STEP and serial in sizes:
            steps[serial, fields[0]] = fields[1:]
    return ((number, sizes[serial], rest) for (serial, number), rest in steps.items())


def read_parts(journal: Path, own_list: list[int], base_list: list[int]) -> Iterator[list[bytes]]:
    """Gives the records and the table of chunks of each part of a step."""
    rows = read_blob(journal, *base_list) + read_blob(journal, *own_list)
    newest = {(rank, key): blob for rank, key, *blob in struct.iter_unpack("<5Q", rows)}
    return (take(unpack(read_blob(journal, *blob)), 2) for blob in newest.values())


def add_part(journal: Path, records: bytes, table: bytes, found: dict[str, Any]) -> None:
    fields = unpack(records)
    if next(fields) == ATTRIBUTE:
        variable, name, type_code, values = take(fields, 4)
        is_text = type_code == len(TYPES)
        value = values.decode() if is_text else np.frombuffer(values, TYPES[type_code]).tolist()
        found[f"{variable}@{name}"] = value
    chunks = list(struct.iter_unpack("<3Q", table))
    for _, name, dtype, count, tile, first_tile in slabs_of(records):
        edges = [np.diff([*range(0, n, edge), n]) for n, edge in zip(count, tile, strict=True)]
        for number, shape in enumerate(itertools.product(*edges), first_tile):
            values = decode(read_blob(journal, *chunks[number]), int(np.prod(shape)), dtype)
            found[name] = found.get(name, 0) + values.sum().item()


def main(directory: str, stream: str) -> None:
    steps = defaultdict(list)
    for journal in Path(directory).glob("*.journal"):
        for number, size, (ranks, *lists) in read_journal(journal, stream):
            steps[number, size].append((journal, ranks, lists))
    for (number, size), shares in sorted(steps.items()):
        if sum(ranks for _, ranks, _ in shares) != size:
            sys.exit(f"step {number} is not whole, or there are several runs")
        found: dict[str, Any] = {}
        for journal, _, lists in shares:
            for records, table in read_parts(journal, lists[:3], lists[3:6]):
                add_part(journal, records, table, found)
        print(number, dict(sorted(found.items())))


if __name__ == "__main__":
    main(*sys.argv[1:])
