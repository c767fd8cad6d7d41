"""The description of a step's meshes that ParaView, VTKHDF and `view` share."""

import pickle

import pytest
import sample_meshes
from gstage._meshes import Scene
from sample_meshes import SAMPLES, check, measure


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_is_whole_however_many_readers_share_it(start, reader, name):
    sample = sample_meshes.write(start(), name)
    step = (steps := reader(include_ended=True)).next_step()
    for seen in (step, pickle.loads(pickle.dumps(step))):
        before = steps.traffic.data_bytes
        scene = Scene(seen)
        assert (scene.problems, scene.others) == ([], [])
        (mesh,) = scene.meshes
        assert mesh.kind == sample.kind and mesh.partitions
        assert steps.traffic.data_bytes == before
        check(measure(mesh.fetch()), sample)
    for size in (2, 3, 7):
        shares = [mesh.share(rank, size) for rank in range(size)]
        check(measure([dataset for own in shares for dataset in mesh.fetch(own)]), sample)
