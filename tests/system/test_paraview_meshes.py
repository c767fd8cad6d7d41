"""Every kind of mesh in the plugin, as ParaView's own filters measure it."""

# ruff: noqa: F811 (fixtures of other files)

import numpy as np
import pytest
import sample_meshes
from commands import needs
from gstage import mesh
from harness import wait_until
from paraviews import own_network, paraview  # noqa: F401 (fixtures)
from recordings import kept, record, recording  # noqa: F401 (fixtures)
from sample_meshes import SAMPLES, write_ranks

pytestmark = needs()
COLLECTION = "vtkPartitionedDataSetCollection"
CLASSES = {
    "uniform": "vtkImageData",
    "rectilinear": "vtkRectilinearGrid",
    "structured": "vtkStructuredGrid",
    "unstructured": COLLECTION,  # one dataset for each rank that wrote
    "amr": "vtkOverlappingAMR",
    "points": "vtkPolyData",
}
OTHER_CLASSES = {"multiblock": COLLECTION, "patch": COLLECTION, "polygons": "vtkUnstructuredGrid"}


def check_sample(found, sample, ranks=1):
    assert found["bounds"] == pytest.approx(sample.bounds)
    if sample.kind == "points":
        assert (found["cells"], found["points"]) == (sample.cells, sample.cells)
        assert found["point_data"]["u"] == [14, 45]
        return
    assert found["counted_cells"] == sample.cells
    assert ranks > 1 or found["cells"] == sample.cells + sample.marked_cells
    integrals = found["integrals"]
    assert [integrals.get("Volume") or integrals["Area"], integrals["u"], integrals["c"]] == (
        pytest.approx([sample.volume, sample.u_integral, sample.c_integral])
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_kind_of_mesh_live_and_recorded(request, record, recording, paraview, ranks):
    if ranks > 1:
        request.getfixturevalue("own_network")
    ask, daemon = paraview(ranks=ranks), record()
    for name, sample in SAMPLES.items():
        sample_meshes.write(daemon, name, stream=name)
        wait_until(lambda name=name: kept(recording, name) == [[[0, 1]]], 60)
        for place in ("", str(recording)):
            print(name, place)
            ask(f"s = gstageStream(Stream={name!r}, Recording={place!r}); refresh_until_shown(s)")
            found = ask(f"result = summary(s, {int(sample.kind == 'points')}); Delete(s)")
            check_sample(found, sample, ranks)
            assert found["class"] == OTHER_CLASSES.get(name, CLASSES[sample.kind])
    assert not ask.said


def test_filters_leave_out_covered_cells_and_ghosts(start, paraview):
    ask, daemon = paraview(), start()
    for name, area, x in (("amr", 16, 1.1), ("tets", 24, 1.1)):
        sample = sample_meshes.write(daemon, name, stream=name)
        ask(f"s = gstageStream(Stream={name!r}); refresh_until_shown(s)")
        ask(f"cut = Slice(Input=s); cut.SliceType.Origin = [{x}, 0, 0]")
        assert ask("result = integrals(cut)")["Area"] == pytest.approx(area)
        ask("kept = Threshold(Input=s, Scalars='c', LowerThreshold=-1e9, UpperThreshold=1e9)")
        assert ask("result = integrals(kept)")["c"] == pytest.approx(sample.c_integral)
    assert not ask.said


def test_the_cuts_between_ranks_do_not_show(own_network, start, paraview):
    """Values at points are means over the cells around them, some of which another rank has."""
    cells = np.random.default_rng(0).random((9, 3, 2))
    with start().writer() as writer, writer.step() as step:
        mesh.uniform(step, (1, 1, 1), element={"c": cells**2})
    found = []
    for ranks in (1, 3):
        ask = paraview(ranks=ranks)
        ask("s = gstageStream(Stream='s'); refresh_until_shown(s)")
        ask("squares = Calculator(Input=CellDatatoPointData(Input=s), Function='c*c')")
        found.append(ask("result = integrals(squares)")["Result"])
    assert found[1] == pytest.approx(found[0], rel=1e-12)


def put_several(step, rank):
    sample_meshes.put_amr(step, rank)
    points = sample_meshes.grid_points([10, 11], [0, 1], [0, 1]).reshape(-1, 3)
    if rank == 0:
        cube = sample_meshes.hexahedra((2, 2, 2))
        mesh.unstructured(step, "solid", points, cube, "hex", element={"stress": [7.0]})
    for name, count in (("electrons", 5), ("ions", 3)):
        mesh.particles(step, name, points[:count], {"mass": np.full(count, count)})


def test_several_meshes_make_a_collection(start, paraview):
    ask = paraview()
    write_ranks(start(), put_several)
    ask("s = gstageStream(Stream='s'); refresh_until_shown(s)")
    meshes, particles = ask("result = summary(s), summary(s, 1)")
    assert (meshes["class"], meshes["counted_cells"]) == (COLLECTION, SAMPLES["amr"].cells + 1)
    assert meshes["integrals"]["Volume"] == pytest.approx(65)
    assert (particles["class"], particles["points"]) == (COLLECTION, 3 * 8)
    ask("ions = ExtractBlock(Input=s[1], Assembly='Hierarchy', Selectors=['//ions'])")
    assert ask("result = summary(ions)")["point_data"] == {"ions/mass": [3, 3]}
    offered = ask("s.UpdatePipelineInformation(); result = list(s.Arrays.Available)")
    assert {"u", "c", "stress", "ions/mass", "ions/points"} < set(offered)
    assert "u_lvl1" not in offered
    check_sample(ask("s.Arrays = ['u', 'c']; result = summary(s)"), SAMPLES["amr"])
    found = ask("s.Arrays = ['stress', 'ions/points']; result = summary(s), summary(s, 1)")
    assert [(each["cells"], each["cell_data"]) for each in found] == [
        (1, {"stress": [7, 7]}),
        (9, {}),
    ]
    assert not ask.said


def test_levels_that_vtk_cannot_nest_make_a_collection(start, paraview):
    ask = paraview()
    with start().writer() as writer, writer.step() as step:
        mesh.amr(step, "c", 0, [((0, 0), np.ones((4, 4)))], cells=(4, 4), spacing=(1, 1))
        mesh.amr(step, "c", 1, [((1, 4), np.full((2, 8), 3.0))], cells=(4, 16), spacing=(1, 0.25))
    found = ask("s = gstageStream(Stream='s'); refresh_until_shown(s); result = summary(s)")
    assert (found["class"], found["counted_cells"]) == (COLLECTION, 12 + 16)
    assert found["integrals"]["c"] == pytest.approx(12 + 4 * 3)


def test_the_output_suits_every_recorded_step(record, recording, paraview):
    """The first and the last step have one grid, and only the one between has more."""
    ask = paraview()
    with record().writer() as writer:
        for number in range(3):
            with writer.step() as step:
                step.put("u", np.zeros((3, 3)))
                if number == 1:
                    step.put("v", np.zeros((5, 5)))
    wait_until(lambda: kept(recording) == [[[0, 3]]], 60)
    ask(f"s = gstageStream(Stream='s', Recording={str(recording)!r})")
    assert ask("result = [summary(s, 0, time)['cells'] for time in range(3)]") == [4, 20, 4]
    assert not ask.said


def test_the_output_becomes_a_collection_for_a_step_that_needs_one(record, recording, paraview):
    """All steps have the same variables, so nothing tells beforehand that one has two grids."""
    ask = paraview()
    with record().writer() as writer:
        for size in (3, 5, 3):
            with writer.step() as step:
                step.put_many({"u": np.zeros((3, 3)), "v": np.zeros((size, size))})
    wait_until(lambda: kept(recording) == [[[0, 3]]], 60)
    ask(f"s = gstageStream(Stream='s', Recording={str(recording)!r}); s.UpdatePipeline(1)")
    assert ask("result = needs_update(s), needs_update(s)") == [True, False]
    assert ask("result = [summary(s, 0, time)['cells'] for time in (1, 0)]") == [20, 4]


def test_a_faulty_mesh_is_named_once_and_the_others_are_shown(start, paraview):
    ask = paraview()
    with start().writer() as writer, writer.step() as step:
        mesh.unstructured(step, "torn", np.eye(3), [[0, 1, 7]], "tri", vertex={"u": [1, 2, 3]})
        mesh.uniform(step, (1, 1), vertex={"v": np.zeros((5, 5))})
    ask("s = gstageStream(Stream='s'); refresh_until_shown(s)")
    assert ask("s.ParticleStride = 2; result = summary(s)")["cells"] == 16
    (said,) = (line for line in ask.said if "gstage: " in line)
    assert "torn" in said
