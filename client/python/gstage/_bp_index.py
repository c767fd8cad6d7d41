"""Where the whole steps of a BP file end.

ADIOS2 does not tell if a file was cut short: it crashes, waits for the rest, or takes the steps so
far for all of them.
"""

import os
import struct
from pathlib import Path
from typing import NamedTuple

INDEX, METADATA, FORMATS = "md.idx", "md.0", "mmd.0"
_HEADER_BYTES = 64
_IS_BIG_ENDIAN, _VERSION, _BP5_IS_OPEN = 36, 37, 39  # places in the header
_BP4_RECORD_BYTES = 64


class Damage(NamedTuple):
    cause: str
    #: The start of the index that lists the whole steps; empty if there are none.
    whole_index: bytes = b""


def _step_ends(index: bytes, order: str) -> tuple[list[tuple[int, int]], int]:
    """Where each step ends in the index and in the metadata; and where the last record ends."""
    ends, at = [], _HEADER_BYTES
    if index[_VERSION] == 4:
        while at + _BP4_RECORD_BYTES <= len(index):
            (metadata_end,) = struct.unpack_from(f"{order}40xQ", index, at)
            at += _BP4_RECORD_BYTES
            ends.append((at, metadata_end))
        return ends, at
    head = struct.Struct(f"{order}cQ")  # a BP5 record's kind and length
    while at + head.size <= len(index):
        kind, length = head.unpack_from(index, at)
        if at + head.size + length > len(index):
            break
        if kind == b"s" and length >= 16:
            start, size = struct.unpack_from(f"{order}QQ", index, at + head.size)
            ends.append((at + head.size + length, start + size))
        at += head.size + length
    return ends, at


def _formats_are_whole(formats: bytes, order: str) -> bool:
    """Each record has the lengths of a name and of a description, and then those two."""
    head, at = struct.Struct(f"{order}QQ"), 0
    while at + head.size <= len(formats):
        at += head.size + sum(head.unpack_from(formats, at))
    return at == len(formats) > 0


def find_damage(path: Path) -> Damage | None:
    if not path.is_dir():  # BP3 is a single file, whose index ADIOS2 checks
        return None
    index = (path / INDEX).read_bytes()
    if len(index) < _HEADER_BYTES:
        return Damage(f"its index {INDEX} is {'cut short' if index else 'empty'}")
    if index[_VERSION] not in (4, 5):
        return None
    order = ">" if index[_IS_BIG_ENDIAN] else "<"
    ends, last = _step_ends(index, order)
    if (
        index[_VERSION] == 5
        and ends
        and not _formats_are_whole((path / FORMATS).read_bytes(), order)
    ):
        return Damage(f"its {FORMATS} is cut short")
    size = (path / METADATA).stat().st_size
    whole = [index_end for index_end, metadata_end in ends if metadata_end <= size]
    whole_index = index[: whole[-1]] if whole else b""
    if len(whole) < len(ends):
        return Damage(f"its metadata {METADATA} is cut short", whole_index)
    if last < len(index) or size > (ends[-1][1] if ends else _HEADER_BYTES):
        return Damage(f"its index {INDEX} is cut short", whole_index)
    return None


def mark(path: Path) -> dict[str, int]:
    """The sizes of the metadata of a BP5 file that is being written, between two steps."""
    return {name: (path / name).stat().st_size for name in (INDEX, METADATA, FORMATS)}


def close_at(path: Path, sizes: dict[str, int]) -> None:
    """Takes back what a failed writer has added since `mark`, and tells readers that it is done."""
    for name, size in sizes.items():
        os.truncate(path / name, size)
    with (path / INDEX).open("r+b") as index:
        index.seek(_BP5_IS_OPEN)
        index.write(b"\0")
