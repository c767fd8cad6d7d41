"""The meshes of real programs. .ci/slow.d/meshes installs the packages that they need."""

import os
import sys

import numpy as np
import pytest
from commands import needs, succeeds
from gstage._meshes import Scene, time_of
from harness import ROOT, need_plugin, need_program, run
from sample_meshes import heights, measure, points_of
from test_cluster import MPI
from test_docs import BUILD, must, samples_of

PAGE = ROOT / "docs/meshes.md"


def fetched(step, name):
    scene = Scene(step)
    assert not scene.problems
    return scene.find(name)[0].fetch()


def stream_of(sample):
    return sample.split('Writer("')[1].split('"')[0]


@pytest.mark.parametrize("sample", samples_of(PAGE, "python"), ids=stream_of)
def test_the_python_samples_make_meshes(start, actor, reader, sample):
    start()
    actor(sample).finish()
    scene = Scene(reader(stream_of(sample), include_ended=True).next_step())
    assert scene.meshes and not scene.others and not scene.problems
    assert all(mesh.fields and mesh.fetch() for mesh in scene.meshes)


@needs()
def test_the_fortran_sample_makes_a_mesh(start, reader, tmp_path):
    need_plugin("fortran")
    start()
    (source,) = samples_of(PAGE, "fortran")
    (tmp_path / "x.f90").write_text(source)
    command = [need_program(os.environ.get("FC", "gfortran")), "x.f90", f"-I{BUILD}/fortran"]
    must(*command, "-lgstage_fortran", "-lgstage_writer", cwd=tmp_path)
    must(tmp_path / "a.out")
    found = [
        measure(fetched(s, "strain"), None, "strain") for s in reader("plate", include_ended=True)
    ]
    assert found == [(2, (0, 1, 0, 1, 0, 0), 1, 0, n, 0) for n in (1, 2, 3)]


AMREX = """
import amrex.space{space}d as amr, gstage, numpy as np
amr.initialize(["amrex.verbose=0"])
space = range({space})
def vector(values): return amr.IntVect(*values)
def box(low, high): return amr.Box(vector([low for _ in space]), vector([high for _ in space]))
with gstage.Writer("s") as w, w.step() as s:
    for level, (low, high) in enumerate([(-4, 3), (-4, 3), (0, 3)]):
        domain = box(-4 << level, (4 << level) - 1)
        extent = amr.RealBox([-1.0 for _ in space], [1.0 for _ in space])
        geometry = amr.Geometry(domain, extent, 0, [0 for _ in space])
        boxes = amr.BoxArray(box(low, high))
        boxes.max_size(4)
        owners = amr.DistributionMapping(boxes)
        for name, nodal in (("u", [1, 1, 1]), ("c", [0, 0, 0]), ("face", [0, 1, 0])):
            converted = amr.BoxArray(boxes)
            converted.convert(vector(nodal[:{space}]))
            field = amr.MultiFab(converted, owners, 1 + (name == "face"), 2)
            for each in field:
                values = field.array(each).to_xp(order="C")
                first, index = list(each.fabbox().small_end), np.indices(values.shape)[::-1]
                places = [(index[d] + first[d] + (1 - nodal[d]) / 2) / (4 << level) for d in space]
                values[...] = 10 + sum((d + 1) * places[d] for d in space)
            gstage.mesh.multifab(s, name, level, field, geometry)
"""


@needs("amrex")
@pytest.mark.parametrize("space", [2, 3])
def test_pyamrex(start, reader, space):
    start()
    must(sys.executable, "-c", AMREX.format(space=space), environment=MPI)
    datasets = fetched(reader(include_ended=True).next_step(), "u")
    assert len(datasets) == 2 * 2**space + 1
    for dataset in datasets:
        assert np.allclose(dataset.point_data["u"][:, 0], 10 + heights(points_of(dataset)))
        assert np.allclose(dataset.cell_data["face"], dataset.cell_data["c"])
    count, bounds, *integrals, covered = measure(datasets)
    assert (count + covered, covered) == (2 * 8**space + 4**space, 4**space + 2**space)
    assert bounds[: 2 * space] == (-1, 1) * space
    assert integrals == pytest.approx(np.array([1, 10, 10]) * 2**space)


OPENPMD = """
import numpy as np, openpmd_api as io
series = io.Series("out.{ending}", io.Access.create, {{"iteration_encoding": "{encoding}"}})
def store(component, values):
    component.reset_dataset(io.Dataset(values.dtype, values.shape))
    component.store_chunk(values) if values.size else None
for number, count in enumerate([3, 0, 2]):
    iteration = series.write_iterations()[100 * number]
    iteration.time, iteration.time_unit_SI = number, 0.5
    for level, name in enumerate(["rho", "rho_lvl1"][: 1 + (number == 1)]):
        rho = iteration.meshes[name]
        rho.axis_labels, rho.grid_global_offset = ["y", "x"], [1.0, 0.0]
        rho.grid_spacing, rho.grid_unit_SI = [1 / 2**level] * 2, 2.0
        values = rho[io.Record_Component.SCALAR]
        values.unit_SI = 3.0
        values.set_attribute("position", np.array([0.5, 0.5]))
        values.reset_dataset(io.Dataset(np.dtype(float), [4 << level] * 2))
        values.store_chunk(np.ones((4, 4)), [0, 0], [4, 4])
    for kind in ["ions", "dust"][: 1 + (number == 0)]:
        species = iteration.particles[kind]
        for axis in "xy":
            store(species["position"][axis], np.arange(count, dtype=float))
            offset = species["positionOffset"][axis]
            offset.reset_dataset(io.Dataset(np.dtype(float), [count]))
            offset.make_constant(5.0) if count else None
    iteration.close()
series.close()
"""


@needs("openpmd_api", "adios2")
@pytest.mark.parametrize(
    ("encoding", "ending"), [("variable_based", "bp5"), ("group_based", "bp4")]
)
def test_openpmd_api(start, reader, tmp_path, encoding, ending):
    """A level, a species and all particles come and go."""
    start()
    script = OPENPMD.format(encoding=encoding, ending=ending)
    must(sys.executable, "-c", script, cwd=tmp_path, environment=MPI)
    succeeds("replay", tmp_path / f"out.{ending}", "s", environment=MPI)
    seen = []
    for step in reader(include_ended=True):
        assert measure(fetched(step, "rho"), None, "rho")[1:5] == ((0, 8, 2, 10, 0, 0), 64, 0, 192)
        kinds = {m.name: m.fetch() for m in Scene(step).meshes if m.kind == "points"}
        places = {name: own[0].points[:, 0].tolist() for name, own in kinds.items() if own}
        seen.append((time_of(step), len(fetched(step, "rho")), places))
    first = {"dust": [5, 6, 7], "ions": [5, 6, 7]}
    assert seen == [(0, 1, first), (0.5, 2, {}), (1, 1, {"ions": [5, 6]})]


DOLFINX = """
from mpi4py import MPI
from dolfinx import fem, io, mesh
cube = mesh.create_unit_cube(MPI.COMM_WORLD, 3, 3, 3)
u = fem.Function(fem.functionspace(cube, ("Lagrange", 2)), name="u")
u.interpolate(lambda x: x[0] + 2 * x[1] + 3 * x[2])
with io.VTXWriter(cube.comm, "out.bp", [u]) as writer:
    writer.write(0.25)
"""


@needs("dolfinx", "adios2")
def test_dolfinx(start, reader, tmp_path):
    start()
    command = [need_program("mpiexec"), "-n", 2, sys.executable, "-c", DOLFINX]
    done = run(*command, cwd=tmp_path, environment=MPI, timeout=280)
    assert done.returncode == 0, done.stderr
    succeeds("replay", tmp_path / "out.bp", "s", environment=MPI)
    step = reader(include_ended=True).next_step()
    datasets = fetched(step, "u")
    assert (len(datasets), time_of(step)) == (2, 0.25)
    assert sum((dataset.cell_ghosts == 0).sum() for dataset in datasets) == 6 * 27
    volume = 0
    for dataset in datasets:
        assert np.allclose(dataset.point_data["u"][:, 0], heights(dataset.points))
        corners = dataset.points[dataset.connectivity.reshape(-1, 10)[dataset.cell_ghosts == 0, :4]]
        volume += np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).sum() / 6
    assert volume == pytest.approx(1)
