"""JAX arrays on several devices. JAX makes four of one CPU, if a new process asks for that."""

import importlib.util

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")

WHOLE = np.arange(48, dtype="f4").reshape(8, 6)
PROGRAM = """
import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

mesh = Mesh(np.array(jax.devices()[::-1]).reshape(2, 2), ("a", "b"))
whole = np.arange(48, dtype="f4").reshape(8, 6)

def over(*axes, array=whole):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*axes)))

with gstage.Writer("s") as writer, writer.step() as step:
    step.put("both", over("a", "b"))
    step.put("rows", over("a"))
    step.put("replicated", over())
    step.put("scalar", over(array=np.float32(3)))
    step.put("placed", over("a", "b"), shape=(10, 7), start=(2, 1))
    step.put("joined", over(("a", "b")), joined=True)
    with pytest.raises(gstage.Invalid, match="only along axis 0"):
        step.put("bad", over("a", "b"), joined=True)
    with pytest.raises(gstage.OutOfBounds) as caught:
        step.put_many({"first": over("a", "b"), "long": np.zeros((9, 6))}, shape=(8, 6))
    say(caught.value.done)
    donated = over("a", "b")
    step.put("donated", donated)
    jax.jit(lambda x: x + 1, donate_argnums=0)(donated).block_until_ready()
    with pytest.raises(gstage.Invalid, match="donated"):
        step.put("gone", donated)
"""


def test_local_shards_are_put_as_blocks_and_replicas_once(start, reader, actor):
    start()
    devices = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    assert actor(PROGRAM, environment=devices).finish() == ["1"]
    step = reader().next_step()
    blocks = {"both": 4, "rows": 2, "replicated": 1, "joined": 4, "first": 4, "donated": 4}
    for name, count in blocks.items():
        assert np.array_equal(step[name][...], WHOLE)
        assert len(step[name].blocks) == count
    assert step["scalar"][...] == 3
    assert np.array_equal(step["placed"][2:, 1:], WHOLE)
