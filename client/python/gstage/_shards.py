"""JAX arrays that lie on several devices: each of this process's shards is put as a block."""

import sys
from typing import Any, NamedTuple

from ._arrays import Shape
from .errors import Invalid


class Block(NamedTuple):
    array: Any
    shape: Shape | None
    start: Shape | None


def is_sharded(array: Any) -> bool:
    jax = sys.modules.get("jax")
    return bool(
        jax
        and isinstance(array, jax.Array)
        and not isinstance(array, jax.core.Tracer)
        and len(array.sharding.device_set) > 1
    )


def blocks_of(name: str, whole: Block, joined: bool, is_only_rank: bool) -> list[Block]:
    """Of the replicas of a shard only the first is put, by whichever process has it. A writer
    without other ranks cannot leave a shard to them, and takes any replica that it has."""
    array = whole.array
    if array.is_deleted():
        raise Invalid(f"{name!r} has been deleted, or donated")
    by_corner = {
        tuple(part.start or 0 for part in shard.index): shard.data
        for shard in array.addressable_shards
        if is_only_rank or shard.replica_id == 0
    }
    shards = sorted(by_corner.items())
    if joined:
        if any(data.shape[1:] != array.shape[1:] for _, data in shards):
            raise Invalid(f"{name!r} is joined, so it can be sharded only along axis 0")
        return [whole._replace(array=data) for _, data in shards]
    shape = array.shape if whole.shape is None else whole.shape
    start = whole.start or (0,) * array.ndim
    return [
        Block(data, shape, tuple(a + b for a, b in zip(start, corner, strict=True)))
        for corner, data in shards
    ]
