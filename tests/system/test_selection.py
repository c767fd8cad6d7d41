"""Readers move only what they ask for."""

import gstage
import numpy as np
import pytest
from harness import SANITIZED, check_step, write_steps


def moved_by(steps, action):
    before = steps.traffic.data_bytes
    result = action()
    return result, steps.traffic.data_bytes - before


def test_a_plane_moves_at_most_twice_its_bytes(start, reader, space):
    edge = 256 if SANITIZED else 512
    plane = np.random.default_rng(0).random((edge, edge), np.float32)
    cube = plane + np.arange(edge, dtype=np.float32)[:, None, None]
    with start("1G", **space.config).writer() as writer, writer.step() as step:
        step.put("u", space.move(cube))
    steps = reader()
    u = steps.next_step()["u"]
    for key in (np.s_[77], np.s_[:, 201], np.s_[:, :, 40], np.s_[::8, ::8, ::8]):
        got, moved = moved_by(steps, lambda key=key: u[key])
        assert np.array_equal(got, cube[key])
        assert moved + steps.traffic.index_bytes <= 2 * got.nbytes


def test_a_range_query_moves_only_matching_tiles(start, reader, space):
    axis = np.linspace(-1, 1, 256, dtype=np.float32) ** 2
    distance = np.sqrt(axis[:, None, None] + axis[:, None] + axis)
    with start(**space.config).writer() as writer, writer.step() as step:
        step.put("d", space.move(distance))
    steps = reader()
    d = steps.next_step()["d"]
    matching = d.tiles(0.1, 0.2)
    assert steps.traffic.data_bytes == 0
    assert 0 < len(matching) <= len(d.tiles()) // 4
    pieces, moved = moved_by(steps, lambda: d.read_many(matching))
    assert moved <= sum(piece.nbytes for piece in pieces)
    inside = sum(((piece >= 0.1) & (piece <= 0.2)).sum() for piece in pieces)
    assert inside == ((distance >= 0.1) & (distance <= 0.2)).sum()
    assert d.tiles(5, 6) == []


def test_a_reader_of_ranges_moves_no_array_data(start, reader):
    with start().writer() as writer:
        write_steps(writer, range(50), 65536)
    steps = reader()
    assert all(step["u"].max for step in steps)
    assert steps.traffic.data_bytes == 0
    assert steps.traffic.index_bytes < 50 * 400


@pytest.mark.parametrize("mode", ["all", "latest"])
def test_every_nth_step(start, reader, mode):
    with start().writer() as writer:
        write_steps(writer, range(11))
    got = [(check_step(step), step.missed) for step in reader(mode=mode, every=4)]
    assert got == ([(0, 0), (4, 0), (8, 0)] if mode == "all" else [(8, 2)])


def test_attributes_and_static_variables_follow_the_steps(start, reader):
    with start().writer() as writer:
        writer.put_attribute("title", "Überlauf ✓")
        for number in range(4):
            with writer.step() as step:
                if number in (0, 2):
                    step.put("mesh", np.arange(3 + number), static=True)
                    step.put_attribute("dims", ["x", str(number)], variable="mesh")
                    step.put_attribute("spacing", [0.5, 2])
                    step.put_attribute("level", number)
    for step in reader():
        version = step.number // 2 * 2
        assert step["mesh"].static
        assert step["mesh"][...].tolist() == list(range(3 + version))
        assert step["mesh"].attrs == {"dims": ["x", str(version)]}
        assert step.attrs["title"] == "Überlauf ✓"
        assert (step.attrs["level"], step.attrs["spacing"].tolist()) == (version, [0.5, 2])


def test_a_missing_variable_names_the_others(start, reader):
    with start().writer() as writer:
        write_steps(writer, [0])
    step = reader().next_step()
    assert "u" in step
    assert "v" not in step
    with pytest.raises(gstage.NotFound, match='no variable "v"; it has "u"'):
        step["v"]
    with pytest.raises(gstage.Invalid, match="uint32.*float32"):
        step["u"].read(out=np.empty(1024, "f4"))
