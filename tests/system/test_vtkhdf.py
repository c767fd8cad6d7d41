"""What the export to VTKHDF writes. test_vtkhdf_paraview.py opens it in ParaView."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import sample_meshes
from commands import fails, needs, succeeds
from gstage import _command, _export, mesh
from gstage._vtkhdf import names, series, sink
from sample_meshes import SAMPLES, box_fields, check, measure, write_ranks
from vtkhdf_files import datasets_of, field_data, listed

pytestmark = [needs("h5py", "tqdm"), pytest.mark.usefixtures("in_tmp_path")]


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(stream="s", *options):
    """Runs in this process, which is quicker, and returns the directory."""
    parser = _command.Parser()
    _export.add_arguments(parser)
    _export.run(parser.parse_args([stream, f"{stream}.vtkhdf", *options]))
    return Path(f"{stream}.vtkhdf")


def one_step(daemon, put, *options):
    write_ranks(daemon, lambda step, _: put(step), ranks=1)
    return export("s", *options)


def size_of(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def test_every_kind_of_mesh_keeps_its_cells_bounds_and_integrals(start):
    daemon, stems = start(), {}
    for name in SAMPLES:
        sample = sample_meshes.write(daemon, name, name)
        (path,) = export(name).glob("*-*-000000.hdf")
        kind, datasets = datasets_of(path)
        stems[name] = path.name.partition("-")[0], kind
        if sample.kind == "points":
            datasets[0].types = None
        check(measure(datasets), sample)
        assert not {"u", "c"} & field_data(path.with_name("fields-000000.hdf")).keys()
    assert stems["plane"] == ("grid", "ImageData")
    assert stems["patch"] == stems["uniform"] == stems["amr"] == ("boxes", "OverlappingAMR")
    assert (
        stems["rectilinear"]
        == stems["multiblock"]
        == stems["flat_amr"]
        == ("mesh", "UnstructuredGrid")
    )


def test_a_patch_takes_the_room_of_its_values(start):
    patch = np.random.default_rng(0).random((16, 64, 64), "f4")

    def put(step):
        step.put("u", patch, shape=(4096,) * 3, start=(5, 6, 7))
        step.put("line", patch[0, 0], shape=(2**40,), start=(9,))

    directory = one_step(start(), put)
    assert patch.nbytes < size_of(directory) < 1.2 * patch.nbytes
    _, (box,) = datasets_of(directory / "boxes-u-000000.hdf")
    assert box.origin.tolist() == [7, 6, 5]
    assert np.array_equal(box.point_data["u"].ravel(), patch.ravel())
    found = field_data(directory / "fields-000000.hdf")
    assert found["line"] == patch[0, 0].tolist()
    assert [found[f"line_{word}"] for word in ("shape", "starts", "shapes")] == [[2**40], [9], [64]]


def test_a_patch_on_a_grid_that_another_field_fills_takes_little_room(start):
    whole = np.random.default_rng(0).random((64, 128, 128), "f4")

    def put(step):
        step.put("all", whole)
        step.put("patch", whole[:8, :8, :8], shape=whole.shape)

    directory = one_step(start(), put)
    assert size_of(directory) < 1.05 * whole.nbytes
    patch = datasets_of(directory / "grid-all-128x128x64-000000.hdf")[1][0].point_data["patch"]
    assert np.array_equal(patch[np.isfinite(patch)], whole[:8, :8, :8].ravel())


def test_a_fill_value_makes_a_whole_grid_and_missing_values_are_blank(start):
    field = np.arange(2 * 3 * 10, dtype="f4").reshape(1, 2, 3, 10)

    def put(step):
        step.put_attribute("_FillValue", 7, variable="t")
        step.put("t", field[:, :1], shape=field.shape)
        step.put("whole", field.astype("i2"))

    directory = one_step(start(), put, "--fill", "-1e20")
    expected = np.where(field[0] == 7, np.nan, field[0])
    expected[1] = -1e20
    _, (grid,) = datasets_of(directory / "grid-t-10x3x2-000000.hdf")
    assert np.array_equal(grid.point_data["t"].ravel(), expected.ravel(), equal_nan=True)
    assert grid.point_data["whole"].dtype == np.int16


def test_arrays_keep_their_names_but_for_slashes(start):
    kept = ["E_x", "v.1", "T (°C)", "-", "..", "n" * 200]
    wanted = {"E/x": "E_x_", "/a/b": "_a_b", ".": "._"} | {name: name for name in kept}

    def put(step):
        step.put_many({name: np.full((2, 2), n) for n, name in enumerate(wanted)})

    (path,) = one_step(start(), put).glob("grid-*.hdf")
    found = datasets_of(path)[1][0].point_data
    assert {name: values[0, 0] for name, values in found.items()} == {
        name: number for number, name in enumerate(wanted.values())
    }


def test_no_two_names_ever_become_one():
    rng = np.random.default_rng(0)
    for _ in range(200):
        given = sorted({"".join(rng.choice([*"/_.aAé {"], rng.integers(1, 4))) for _ in range(20)})
        fitted = names.array_names(given)
        assert len(set(fitted)) == len(given) and not any("/" in name for name in fitted)
        assert all(a == b for a, b in zip(given, fitted, strict=True) if "/" not in a and a != ".")
        stems = names.Stems()
        files = [stems.of("mesh-{}", [name * 99]) for name in given]
        assert len({name.lower() for name in files}) == len(given)
        assert files == [stems.of("mesh-{}", [name * 99]) for name in given]
        assert max(len(name.encode()) for name in files) < 200


def test_local_arrays_strings_and_attributes_are_field_data(start):
    def put(step, rank):
        step.put("ragged", np.arange(2 * rank + 4).reshape(2, -1), local=True)
        step.put("rows", np.full((rank, 2), rank), local=True)
        step.put("host", f"nœud {rank}", joined=True)
        step.put("title", "a\0b")
        step.put_attribute("units", "m/s", variable="rows")

    write_ranks(start(), put, ranks=2)
    assert field_data(export() / "fields-000000.hdf") == {
        "ragged": [*range(4), *range(6)],
        "ragged_shapes": [[2, 2], [2, 3]],
        "rows": [[1, 1]],
        "rows_shapes": [[0, 2], [1, 2]],
        "rows_units": ["m/s"],
        "host": ["nœud 0", "nœud 1"],
        "title": [r"a\x00b"],
        "gstage_step": [0],
        "gstage_missed": [0],
    }


def test_faulty_meshes_are_reported_and_their_arrays_are_kept(start):
    def put(step, _):
        mesh.unstructured(step, "m", np.eye(3), [[1, 2, 3]], "tri", vertex={"u": [4, 5, 6]})
        mesh.unstructured(step, "n", np.full((2, 2), np.inf), [[0, 1]], "line", element={"a": [7]})

    write_ranks(start(), put, ranks=1)
    said = succeeds("export", "s", "s.vtkhdf").stderr
    assert "set 'index_base' to 1" in said and "not finite in 'n/points'" in said
    found = field_data("s.vtkhdf/fields-000000.hdf")
    assert (found["u"], found["m_connectivity"], found["a"]) == ([4, 5, 6], [[1, 2, 3]], [7])


def test_an_undeclared_overlap_stops_the_export(start):
    write_ranks(start(), lambda s, rank: s.put("u", np.ones((2, 2)), shape=(4, 2), start=(rank, 0)))
    assert "overlap" in fails("export", "s", "s.vtkhdf")


def test_steps_share_the_geometry_that_has_not_changed(start):
    axes = {name: np.arange(40.0) ** 2 for name in ("c", "b", "a")}
    scales = iter([1, 1, 2, 2])

    def put(step, _):
        moved = axes | {"a": axes["a"] * next(scales)}
        mesh.rectilinear(step, moved, vertex={"u": box_fields(*moved.values())[0]})

    write_ranks(start(), put, steps=4, ranks=1)
    directory = export().rename("moved")
    assert sorted(path.name for path in directory.glob("*.h5")) == [
        "mesh-u-cells-000000.h5",
        "mesh-u-points-000000.h5",
        "mesh-u-points-000002.h5",
    ]
    assert size_of(directory) < 1.5 * 4 * 8 * 40**3
    for path in listed(directory / "mesh-u.hdf.series"):
        (found,) = datasets_of(path)[1]
        assert np.array_equal(found.point_data["u"][:, 0], sample_meshes.heights(found.points))


def test_the_first_file_of_a_series_has_the_arrays_of_all_steps(start):
    arrays = iter([{"u": np.ones((2, 3))}, {"a": np.ones((2, 3), "c8"), "u": np.ones((2, 3))}])
    write_ranks(start(), lambda step, _: step.put_many(next(arrays)), steps=2, ranks=1)
    first, second = (
        datasets_of(path)[1][0].point_data for path in listed(export() / "grid-u-3x2x1.hdf.series")
    )
    assert np.isnan(first["a"]).all() and first["a"].shape == second["a"].shape == (6, 2)
    assert (first["u"] == 1).all()


def test_attributes_of_earlier_openpmd_iterations_do_not_pile_up(start):
    numbers = iter([1, 10, 100])

    def put(step, _):
        path = f"/data/{next(numbers)}"
        step.put_attribute("/openPMD", "1.1.0")
        step.put_attribute(f"{path}/meshes/rho/axisLabels", ["y", "x"])
        step.put_attribute(f"{path}/meshes/rho/gridSpacing", [1.0, 1.0])
        step.put(f"{path}/meshes/rho", np.ones((2, 3)))

    write_ranks(start(), put, steps=3, ranks=1)
    directory = export()
    assert len(listed(directory / "grid-rho-3x2x1.hdf.series")) == 3
    assert len({len(field_data(path)) for path in listed(directory / "fields.hdf.series")}) == 1


def test_a_series_is_appended_to_and_not_written_anew():
    path = Path("u.hdf.series")
    steps, files = series.Series(path), set()
    for number, time in enumerate([0.5, 1.5, 2.5, 2.5, 9, 1]):
        steps.add(f"u-{number}.hdf", number, time)
        times = list(listed(path).values())
        assert times == ([0.5, 1.5, 2.5] if number < 3 else list(range(6)))[: number + 1]
        os.link(path, f"kept{number}")  # so that no later file gets the same number
        files.add(path.stat().st_ino)
    assert len(files) == 2


@pytest.mark.parametrize("trouble", ["full disk", "Ctrl-C"])
def test_trouble_at_any_write_leaves_only_whole_steps(start, cleanup, monkeypatch, capsys, trouble):
    def put(step, _):
        step.put_many({"u": np.ones((2, 2)), "position": np.ones((5, 3))})

    def troubled(function):
        def call(*arguments):
            if next(countdown) == 0:
                if trouble == "full disk":
                    raise OSError(errno.ENOSPC, "No space left on device")
                signal.raise_signal(signal.SIGINT)
            function(*arguments)

        return call

    # A job in the background starts with Ctrl-C ignored.
    cleanup.enter_context(_command.on_signals(signal.default_int_handler))
    monkeypatch.setattr(sink, "write_file", troubled(sink.write_file))
    monkeypatch.setattr(series.Series, "add", troubled(series.Series.add))
    daemon = start()
    for writes in range(12):  # Each step has three files, and adds to three lists.
        countdown = iter(range(writes, -99, -1))
        write_ranks(daemon, put, f"s{writes}", steps=3, ranks=1)
        with pytest.raises(OSError if trouble == "full disk" else KeyboardInterrupt):
            export(f"s{writes}")
        lists = list(Path(f"s{writes}.vtkhdf").glob("*.series"))
        files = [path for each in lists for path in listed(each)]
        steps = writes // 6 + (trouble == "Ctrl-C")
        assert len(files) == 3 * steps
        assert (f"export: {steps} step" in capsys.readouterr().err) == (steps > 0)
        assert sorted(Path(f"s{writes}.vtkhdf").iterdir()) == sorted(lists + files)
