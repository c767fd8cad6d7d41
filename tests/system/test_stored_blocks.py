"""Local arrays, strings and overlapping blocks in export, replay, xarray, Dask and HTML."""

# ruff: noqa: F811

import json
import os
import pickle
import textwrap

import gstage
import numpy as np
import pytest
from commands import fails, needs, script, succeeds
from recordings import record, recording  # noqa: F401
from specimens import PARTICLES
from test_blocks import paint, random_blocks, write_ranks
from test_files import ADIOS2, KINDS, contents, round_trip, workplace  # noqa: F401
from test_html import Page
from test_xarray_puts import xr  # noqa: F401
from test_xarray_series import as_dataset  # noqa: F401

ODD_TEXT = ["", "温度", "a\0b", "Gr\udcf6\udcdfe", "back\\x00slash"]


def put_all_kinds(step, rank, number):
    """One of two ranks' parts. No block has the values of the other where they overlap."""
    values = np.arange(12.0).reshape(4, 3) + 100 * rank + number
    place = {"shape": (6, 3), "start": (2 * rank, 0)}
    step.put("ghosts", values, **place, ghosts=[1, 0])
    step.put("first", values.astype("f2"), **place, overlap="first")
    step.put(
        "records", PARTICLES[:: 1 - 2 * rank], shape=(5, 2), start=(2 * rank, 0), overlap="last"
    )
    step.put("undeclared", values, **place)
    step.put("ragged", values[: number * rank + 1, : rank + 1], local=True)
    step.put("ragged", values[:0], local=True)
    step.put("flags", values[rank] > 101, local=True)
    step.put("rows", values[: 2 * rank], joined=True)
    step.put("label", ODD_TEXT[number])
    step.put("hosts", ODD_TEXT[number + 3 * rank - 1], joined=True)
    if not number:
        step.put("mesh", values, **place, ghosts=[1, 0], static=True)
        step.put("cells", values[rank:], local=True, static=True)
        step.put("title", "a run", static=True)


def write_all_kinds(daemon):
    for rank in range(2):
        with daemon.writer(rank=rank, size=2) as writer:
            writer.put_attribute("units", "m", variable="late")
            writer.put_attribute("dims", ["y", "x"], variable="ghosts")
            writer.put_attribute("ghosts/not its own", 1)
            for number in range(3):
                with writer.step() as step:
                    put_all_kinds(step, rank, number)


@needs("tqdm")
@pytest.mark.parametrize("kind", KINDS)
def test_all_kinds_come_back(start, kind):
    write_all_kinds(start())
    assert round_trip(kind) == contents("s")


@needs("tqdm")
@pytest.mark.parametrize("kind", KINDS)
def test_random_overlaps_come_back_and_other_readers_get_the_global_array(start, kind):
    rng, expected = np.random.default_rng(2), {}
    with start().writer() as writer, writer.step() as step:
        for name in map(str, range(40)):
            shape = rng.integers(1, 9, rng.integers(1, 4)).tolist()
            ghosts, winner = rng.integers(0, 2, (len(shape), 2)), rng.choice(["first", "last"])
            blocks = random_blocks(rng, shape, "i4")
            if kind == "npy":  # It takes no holes.
                blocks.insert(rng.integers(len(blocks)), ([0] * len(shape), np.ones(shape, "i4")))
            for corner, values in blocks:
                step.put(name, values, shape=shape, start=corner, ghosts=ghosts, overlap=winner)
            expected[name] = paint(shape, blocks, ghosts.tolist(), winner)[0].filled(0).tolist()
    assert round_trip(kind) == contents("s")
    if kind == "npy":
        assert {n: np.load(f"out.npy/000000/{n}.npy").tolist() for n in expected} == expected
        return
    code = """
        import adios2, json, numpy as np
        found = {}
        with adios2.FileReader("out.bp") as file:
            for name in filter(str.isdecimal, file.available_variables()):
                variable = file.inquire_variable(name)
                file.engine.get(variable, values := np.zeros(variable.shape(), "i4"))
                found[name] = values.tolist()
        print(json.dumps(found))"""
    assert json.loads(script(textwrap.dedent(code))) == expected


@needs("tqdm")
@pytest.mark.parametrize("kind", KINDS)
def test_ranks_that_each_put_the_whole_array_stay_in_conflict(start, reader, kind):
    write_ranks(start(), lambda s: s.put("u", np.zeros(2)), lambda s: s.put("u", np.ones(2)))
    round_trip(kind)
    u = reader("again", include_ended=True).next_step()["u"]
    assert [part.tolist() for part in u.read_many(u.blocks)] == [[0, 0], [1, 1]]
    with pytest.raises(gstage.Conflict):
        u.read()


@needs("tqdm")
def test_numpy_opens_the_files_and_version_1_knows_only_what_it_reads_rightly(start, workplace):
    write_all_kinds(start())
    assert "'undeclared' has no global array" in succeeds("export", "s", "out.npy").stderr
    step = workplace / "out.npy/000001"
    assert np.load(step / "ghosts.npy")[:, 0].tolist() == [1, 4, 7, 104, 107, 110]
    assert np.load(step / "hosts.npy").tolist() == [ODD_TEXT[0], ODD_TEXT[3]]
    assert np.load(step / "ragged.npz")["2"].tolist() == [[101, 102], [104, 105]]
    assert not (step / "undeclared.npy").exists()
    assert os.path.samefile(step / "mesh.npz", step / "../000000/mesh.npz")
    known = {"file", "static", "joined", "error_bound", "type", "dtype"}
    entries = json.loads((step / "step.json").read_text())["variables"]
    plain = {name for name, entry in entries.items() if entry.keys() <= known}
    assert plain == {"ghosts", "first", "records", "rows", "mesh"}

    np.save(step / "rows.npy", np.ones((3, 3)))
    assert "rows.npy does not fit its table" in fails("replay", "out.npy", "x")
    os.truncate(step / "ragged.npz", 100)
    assert "ragged.npz is damaged" in fails("replay", "out.npy", "y", "--variables", "ragged")


@ADIOS2
def test_adios2_reads_strings_and_local_arrays_but_no_undeclared_overlap(start):
    write_all_kinds(start())
    succeeds("export", "s", "out.bp", "--steps", 2, "--fill", 0)
    code = """
        import adios2
        with adios2.Stream("out.bp", "r") as s:
            for _ in s.steps():
                found = s.read("label"), s.read("ragged", block_id=2).shape
                shape = s.inquire_variable("undeclared").shape()
        print(found, shape)"""
    assert script(textwrap.dedent(code)) == "('温度', (2, 2)) []\n"


def write_for_a_dataset(writer):
    writer.put_attribute("gstage_overlap", "first")
    for number in range(2):
        with writer.step() as step:
            step.put("label", "é" * (1 + 3 * number))
            for rank in range(2):
                values = np.arange(4) + 10 * rank + number
                step.put("u", values, shape=6, start=2 * rank, ghosts=1)
                step.put("shared", values, shape=7, start=3 * rank)
                step.put("sparse", values * 1.0, shape=9, start=2 * rank, ghosts=1)
                step.put("ragged", np.ones((1, rank + 1)), local=True)
                step.put("hosts", f"node{rank}" * (number + 1), joined=True)


@needs("xarray")
def test_a_dataset_has_the_global_arrays_and_the_strings(as_dataset):
    got = as_dataset(write_for_a_dataset, "--fill", "nan")
    assert got["u"][1].values.tolist() == [1, 2, 3, 12, 13, 14]
    assert got["shared"][0].values.tolist() == [0, 1, 2, 3, 11, 12, 13]
    np.testing.assert_equal(got["sparse"][0].values, [0, 1, 2, 11, 12, *[np.nan] * 4])
    np.testing.assert_equal(got["ragged"][1].values, [[1, np.nan], [1, 1]])
    assert got["label"].values.tolist() == ["é", "éééé"]
    assert got["hosts"].values.tolist() == [["node0", "node1"], ["node0node0", "node1node1"]]
    assert not got["u"].attrs and "gstage_overlap" not in got.attrs


@needs("xarray")
def test_a_dataset_follows_a_winner_that_changes_for_a_static_variable(as_dataset):
    def write(writer):
        for number, winner in enumerate(("first", "last")):
            with writer.step() as step:
                step.put_attribute("gstage_overlap", winner, variable="u")
                for rank in range(2 * (not number)):
                    step.put("u", np.full(2, rank), shape=3, start=rank, static=True)

    got = as_dataset(write)
    last = got["u"][1] if as_dataset.is_backend else got["u_1"][1]
    assert last.values.tolist() == [0, 1, 1]


@needs("xarray")
def test_an_undeclared_overlap_is_no_dataset(xr, record, recording):
    write_all_kinds(daemon := record())
    daemon.stop()
    with pytest.raises(gstage.Conflict, match=r'step 0: "undeclared".* drop_variables'):
        xr.open_dataset(recording)
    assert xr.open_dataset(recording, drop_variables="undeclared")["title"] == "a run"


@pytest.mark.parametrize(
    "suffix",
    [pytest.param(k, marks=needs(m, "tqdm")) for k, m in (("zarr", "zarr"), ("nc", "netCDF4"))],
)
def test_what_is_no_dataset_is_named_by_export(start, suffix):
    write_all_kinds(start())
    export = ("export", "s", f"out.{suffix}", "--include-ended", "--variables")
    assert "export to npy or bp, which keep its blocks" in fails(*export, "undeclared")
    assert "'ragged', a local array whose blocks differ" in fails(*export, "ragged")


@pytest.mark.parametrize(
    "read",
    [
        pytest.param(lambda v: pickle.loads(pickle.dumps(v)).read(), id="pickle"),
        pytest.param(lambda v: v.to_xarray().values, id="xarray", marks=needs("xarray")),
        pytest.param(lambda v: v.to_dask().compute(), id="dask", marks=needs("dask")),
        pytest.param(
            lambda v: v.to_xarray(lazy=True).values, id="lazy", marks=needs("dask", "xarray")
        ),
    ],
)
def test_each_way_to_read_gives_the_global_array_or_the_cause(start, reader, read):
    write_all_kinds(daemon := start())
    with daemon.writer("other") as writer:
        write_for_a_dataset(writer)
    step, other = reader().seek(1), reader("other").next_step()
    for variable in (other["shared"], *(step[n] for n in set(step) - {"undeclared", "ragged"})):
        assert np.array_equal(read(variable), variable.read()), variable
    with pytest.raises(gstage.Conflict, match="declare gstage_ghosts"):
        read(step["undeclared"])
    with pytest.raises(gstage.Hole, match="local"):
        read(step["ragged"])


def test_a_pickled_variable_has_its_blocks(start, reader):
    write_all_kinds(start())
    step = reader().seek(1)
    for name in ("ghosts", "undeclared", "ragged", "hosts"):
        blocks = step[name].blocks
        copy, copied_blocks = pickle.loads(pickle.dumps((step[name], blocks)))
        for index, block in enumerate(copied_blocks):
            assert np.array_equal(copy[block], step[name].read(block=index))


@needs("dask")
def test_chunks_follow_the_pieces_and_large_ones_are_cut(start, reader):
    import dask

    field = np.arange(2.0**20).reshape(1024, 1024)
    with start().writer() as writer, writer.step() as step:
        for low in (0, 510):
            block = field[low : low + 514].copy()
            block[slice(2) if low else slice(-2, None)] = -1
            step.put("u", block, shape=field.shape, start=(low, 0), ghosts=2)
    u = reader().next_step()["u"]
    assert u.to_dask().chunks == ((512, 512), (1024,))
    with dask.config.set({"array.chunk-size": "1 MiB"}):
        small = u.to_dask()
    assert small.npartitions > 2
    assert np.array_equal(small.compute(), field)


def test_the_tables_say_what_each_variable_is(start, reader):
    write_all_kinds(start())
    step = reader().next_step()
    assert {"local", "text", "its blocks overlap"} <= set(Page(step).texts)
    page = Page(step["undeclared"])
    assert "Blocks (2)" in page.texts
    assert any("rank 0 and rank 1 overlap at" in text for text in page.texts)
