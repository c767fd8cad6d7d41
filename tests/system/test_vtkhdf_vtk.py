"""Exports in VTK's own reader, which is newer than Debian's ParaView. .ci/slow.d/vtkhdf runs it."""

import importlib.metadata
import itertools

import numpy as np
import pytest
import sample_meshes
from commands import needs, succeeds
from sample_meshes import SAMPLES

pytestmark = needs("h5py", "tqdm", "vtkmodules")


@pytest.fixture
def read(tmp_path):
    """Exports a stream that has one mesh, and returns what VTK finds in its first step."""
    from vtkmodules.vtkCommonCore import vtkOutputWindow, vtkStringOutputWindow
    from vtkmodules.vtkIOHDF import vtkHDFReader

    vtkOutputWindow.SetInstance(complaints := vtkStringOutputWindow())

    def export_and_read(stream):
        succeeds("export", stream, tmp_path / stream, "--to", "vtkhdf")
        (path,) = (tmp_path / stream).glob("*-*-000000.hdf")
        reader = vtkHDFReader(file_name=str(path))
        reader.Update()
        return reader.GetOutputDataObject(0)

    yield export_and_read
    assert not complaints.GetOutput()


def integrals(data):
    from vtkmodules.vtkFiltersParallel import vtkIntegrateAttributes

    found = vtkIntegrateAttributes()(data)
    return {
        name: arrays[name][0]
        for arrays in (found.point_data, found.cell_data)
        for name in arrays.keys()  # noqa: SIM118 (no mapping)
    }


@pytest.mark.parametrize("name", SAMPLES)
def test_every_kind_of_mesh(start, read, name):
    sample = sample_meshes.write(start(), name)
    data, bounds = read("s"), [0.0] * 6
    data.GetBounds(bounds)
    assert bounds == pytest.approx(sample.bounds)
    assert data.GetNumberOfCells() == sample.cells + sample.marked_cells
    if sample.kind == "points":
        assert data.point_data["u"].sum() == sample.u_integral
        return
    if name == "mixed" and not importlib.metadata.version("vtk").startswith("9.5."):
        pytest.skip("VTK 9.7 orders a wedge's corners anew, and finds a negative volume in ours")
    found = integrals(data)
    assert [found.get("Volume") or found["Area"], found["u"], found["c"]] == pytest.approx(
        [sample.volume, sample.u_integral, sample.c_integral]
    )


def test_flat_grids_have_each_value_at_its_point(start, read):
    daemon = start()
    for number, shape in enumerate(itertools.product((1, 2), (1, 3), (1, 4))):
        points = sample_meshes.grid_points(*map(np.arange, shape))
        with daemon.writer(f"s{number}") as writer, writer.step() as step:
            step.put("place", points)
        data = read(f"s{number}")
        found = [list(data.GetPoint(index)) for index in range(data.GetNumberOfPoints())]
        assert found == data.point_data["place"].tolist() == points.reshape(-1, 3).tolist()
