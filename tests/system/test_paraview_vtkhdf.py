"""Exports to VTKHDF, as ParaView's own reader and filters measure them.

.ci/slow.d/paraview installs the codes that some of these tests need.
"""

# ruff: noqa: F811 (fixtures of other files)

import json
import sys

import numpy as np
import pytest
import sample_meshes
from adios2_programs import PROGRAMS, must, plugin
from commands import needs, succeeds
from gstage import mesh
from harness import need_program
from paraviews import paraview  # noqa: F401 (a fixture)
from sample_meshes import SAMPLES, box_fields, write_ranks
from test_paraview_codes import ASSEMBLED, SUMMED, WARPX_FILES, close, measured
from test_paraview_meshes import check_sample

pytestmark = needs("h5py", "tqdm")


@pytest.fixture
def ask(paraview):
    asking = paraview()
    asking.reads_flat_images = asking("result = GetParaViewVersion().major > 5")
    yield asking
    assert not asking.said


@pytest.fixture
def exported(ask, tmp_path):
    """Exports a stream. The function that it returns opens a series as `s`, and gives its times."""

    def export(stream="s"):
        succeeds("export", stream, tmp_path / stream, "--to", "vtkhdf")

        def open_series(pattern="*-*"):
            (series,) = (tmp_path / stream).glob(f"{pattern}.hdf.series")
            ask(f"s = OpenDataFile({str(series)!r})")
            return [entry["time"] for entry in json.loads(series.read_text())["files"]]

        return open_series

    return export


def test_every_kind_of_mesh(start, ask, exported):
    daemon = start()
    for name, sample in SAMPLES.items():
        if name != "plane" or ask.reads_flat_images:
            sample_meshes.write(daemon, name, stream=name)
            exported(name)()
            check_sample(ask("result = summary(s); Delete(s)"), sample)


def test_filters_leave_out_covered_cells_and_ghosts(start, ask, exported):
    daemon = start()
    for name, measure, size in (
        ("amr", "Area", 16),
        ("tets", "Area", 24),
        ("flat_amr", "Length", 4),
    ):
        sample_meshes.write(daemon, name, stream=name)
        exported(name)()
        ask("cut = Slice(Input=s); cut.SliceType.Origin = [1.1, 0, 0]")
        assert ask("result = integrals(cut)")[measure] == pytest.approx(size)


def test_levels_that_are_refined_along_one_direction(start, ask, exported):
    with start().writer() as writer, writer.step() as step:
        mesh.amr(
            step, "c", 0, [((0, 0, 0), np.ones((4, 4, 4)))], cells=(4, 4, 4), spacing=(1, 1, 1)
        )
        fine = [((1, 1, 2), np.full((2, 2, 4), 3.0))]
        mesh.amr(step, "c", 1, fine, cells=(4, 4, 8), spacing=(1, 1, 0.5))
    exported()()
    found = ask("result = summary(s)")
    assert (found["counted_cells"], found["integrals"]["c"]) == (56 + 16, close(56 + 8 * 3))


def test_flat_grids_keep_their_cells_and_every_type_its_values(start, ask, exported):
    shapes = [(4, 1, 5), (4, 5, 1), (5, 1, 1), (5, 1)]
    shapes += [(4, 5), (1, 4, 5), (1, 5), (1, 1, 1)] if ask.reads_flat_images else []
    types = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
    daemon = start()
    for number, shape in enumerate([(2, 3, 4), *shapes]):
        values = np.arange(np.prod(shape))
        with daemon.writer(f"s{number}") as writer, writer.step() as step:
            step.put_many({dtype: values.reshape(shape).astype(dtype) for dtype in types})
        exported(f"s{number}")()
        found, known = ask("result = output(s), summary(s)")
        assert found["arrays"] == {t: [[n, 0] if "c" in t else n for n in values] for t in types}
        assert known["cells"] == np.prod(np.maximum(np.subtract(shape, 1), 1))
        assert known["bounds"][1::2] == [count - 1 for count in (*shape[::-1], 1)][:3]


def test_names_and_field_data(start, ask, exported):
    names = ["v.1", "T (°C)", "n" * 200, "E/x"]
    with start().writer() as writer, writer.step() as step:
        step.put_many({name: np.full((2, 2, 2), n) for n, name in enumerate(names)})
        step.put_many({"table": np.arange(3) * 1j, "nothing": np.zeros((0, 2)), "alone": 5})
        step.put_many({"many": np.zeros((2,) * 5), "note": "scène", "torn": "\udcff"})
        step.put_attribute("title", ["a", "b"])
        for count in (1, 2):
            step.put("ragged", np.ones((1, count)), local=True)
    open_series = exported()
    open_series()
    arrays = ask("result = output(s)")["arrays"]
    assert arrays == {name.replace("/", "_"): [n] * 8 for n, name in enumerate(names)}
    open_series("fields")
    assert ask("result = output(s)")["fields"] == {
        **{"table": [[0, 0], [0, 1], [0, 2]], "nothing": [], "alone": [5], "title": ["a", "b"]},
        **{"many": [0] * 32, "many_shape": [2] * 5, "note": ["scène"], "torn": [r"\xff"]},
        **{"ragged": [1] * 3, "ragged_shapes": [[1, 1], [1, 2]]},
        **{"gstage_step": [0], "gstage_missed": [0]},
    }


def test_series_whose_meshes_and_arrays_come_and_go(start, ask, exported):
    with start().writer() as writer:
        for number, count in enumerate([0, 2, 3, 0]):
            with writer.step() as step:
                step.put("time", 10 + number / 2)
                step.put("patch", np.full((count, 2, 2), count), shape=(9, 9, 9))
                step.put_many(
                    {"position": np.eye(3)[:count], "id": np.full(count, count)}, joined=True
                )
                step.put_many(
                    {name: np.full((2, 2, 2), count) for name in ["u", "rare"][: 1 + (count == 2)]}
                )
    open_series = exported()
    for pattern, name, cells, values in (
        ("boxes-*", "patch", [1, 2], [2, 3]),
        ("particles-*", "id", [2, 3], [2, 3]),
        ("grid-*", "rare", [1, 1], [2, None]),
    ):
        times = open_series(pattern)
        assert times == ask("result = list(s.TimestepValues)") == [10, 10.5, 11, 11.5]
        found = ask(f"result = [summary(s, 0, time) for time in {times}]")[1:3]
        assert [each["cells"] for each in found] == cells
        assert [each["point_data"].get(name, [None])[0] for each in found] == values


def test_steps_that_share_their_geometry_and_missing_data(start, ask, exported):
    axes = {name: np.arange(40.0) ** 2 for name in ("c", "b", "a")}
    u = box_fields(*axes.values())[0]

    def put(step, _):
        step.put_attribute("missing_value", 0, variable="n")
        mesh.rectilinear(step, axes, vertex={"u": u, "n": u.astype("i2")})

    write_ranks(start(), put, steps=2, ranks=1)
    exported()()
    found = ask("result = summary(s, 0, 1)")
    assert (found["cells"], found["point_data"]["n"]) == (39**3, [1, 6 * 39**2])
    assert found["integrals"]["u"] == close(39**6 * u.max() / 2)


@needs("skfem")
def test_a_scikit_fem_solution(start, ask, exported, tmp_path):
    start()
    source = measured("finite_elements.py", ASSEMBLED, tmp_path)
    times = exported("ball")()
    ask("f = Calculator(Input=s, AttributeType='Cell Data', Function='mag(flux)^2')")
    found = ask(f"result = summary(f, 0, {times[-1]})")
    assert (found["cells"], found["bounds"]) == (source["cells"], source["bounds"])
    integrals = [found["integrals"][name] for name in ("Volume", "T", "Result")]
    assert integrals == close([source[name] for name in ("Volume", "T", "squared_flux")])


@needs("amrex")
def test_three_levels_of_pyamrex_with_a_nodal_field(start, ask, exported, tmp_path):
    start()
    source = measured("amr_hierarchy.py", SUMMED, tmp_path)
    found = ask(f"result = summary(s, 0, {exported('packet')()[-1]})")
    assert (found["class"], found["bounds"]) == ("vtkOverlappingAMR", [0, 1] * 3)
    counts = [found[name] for name in ("datasets", "cells", "counted_cells")]
    assert counts == [source[name] for name in ("boxes", "cells", "counted_cells")]
    integrals = [found["integrals"][name] for name in ("Volume", "phi", "rho")]
    assert integrals == close([1, source["phi"], source["rho"]])


@needs("openpmd_api")
@pytest.mark.parametrize("finest_level", [0, 1])
def test_warpx(start, ask, exported, tmp_path, finest_level):
    """The source is the same run, written to BP files and read with openPMD-api."""
    plugin()
    start()
    warpx = [need_program("warpx.3d"), PROGRAMS / "warpx.inputs", "diag.openpmd_backend=bp5"]
    warpx.append(f"amr.max_level={finest_level}")
    for prefix in (["gstage", "run", "--adios2", "diags/*", "--"], []):
        must(*prefix, *warpx, cwd=tmp_path, OMP_NUM_THREADS="1")
    source = json.loads(must(sys.executable, "-c", WARPX_FILES, finest_level, cwd=tmp_path))
    open_series = exported(str(tmp_path / "diags/diag/openpmd"))
    time = open_series("boxes-*")[-1]
    ask("f = Calculator(Input=s, AttributeType='Cell Data', Function='mag(E)^2')")
    grid, energy = ask(f"result = summary(s, 0, {time}), integrals(f, {time})['Result']")
    assert (grid["counted_cells"], grid["bounds"]) == (source["cells"], close(source["bounds"]))
    assert [time, grid["integrals"]["rho"], energy] == close([source["time"], *source["integrals"]])
    open_series("particles-electrons")
    electrons = ask(f"result = summary(s, 0, {time})")
    assert electrons["points"] == source["particles"]
    assert electrons["bounds"] == close(source["particle_bounds"])
    ask("f = Calculator(Input=s, Function='weighting * coordsZ * momentum_Z')")
    assert ask(f"result = total(f, 'Result', {time})") == close(source["moment"])
