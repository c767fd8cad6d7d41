"""Missing data has one meaning, however it is declared; and what else the index says of values."""

# ruff: noqa: F811

import gstage
import numpy as np
import pytest
from commands import needs, step_of  # noqa: F401
from harness import need_program, run

RELATIVE = {"s": {"compression": {"relative_bound": 1e-3}}}


def sea(land, dtype="f4", size=3000):
    values = np.linspace(280, 300, size).astype(dtype)
    values[1:-1:7] = land
    return values


def write_ranks(daemon, blocks, attributes_by_rank):
    for rank, block in enumerate(blocks):
        with daemon.writer(rank=rank, size=len(blocks)) as writer, writer.step() as step:
            for name, value in attributes_by_rank.get(rank, {}).items():
                step.put_attribute(name, value, variable="u")
            step.put("u", block, joined=bool(np.ndim(block)))


@pytest.mark.parametrize("name", ["_FillValue", "missing_value"])
def test_either_attribute_keeps_land_out_of_a_relative_bound(start, reader, name):
    values = sea(1e38)
    write_ranks(start(streams=RELATIVE), [values], {0: {name: 1e38}})
    u = reader().next_step()["u"]
    assert (u.min, u.max) == (280, 300)
    assert 0.019 < u.error_bound <= 0.02
    assert np.abs(u[...] - values).max() <= 0.02


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16", "i2", "i8"])
def test_several_missing_values_all_stay_exact_and_out_of_the_range(start, reader, dtype):
    values = sea(-8192, dtype, 700_000)
    values[5], values[-5] = 30000, -512
    declared = {"_FillValue": -8192, "missing_value": [30000, -512]}
    write_ranks(start(streams=RELATIVE), [values], {0: declared})
    u = reader().next_step()["u"]
    assert (u.min, u.max, u.error_bound) == (280, 300, 0)
    assert np.array_equal(u, values)
    assert not u.tiles(None, 279) and not u.tiles(301, None)


def test_a_declaration_on_one_rank_holds_for_lossless_blocks_of_all(start, reader):
    blocks = [sea(-9999), np.float32([1, -9999, 30, np.nan]), np.float32([-9999])]
    write_ranks(start(), blocks, {0: {"_FillValue": -9999}})
    u = reader().next_step()["u"]
    assert (u.min, u.max, u.nan_count) == (1, 300, 1)
    assert [(block.min, block.max) for block in u.blocks] == [(280, 300), (1, 30), (None, None)]


@pytest.mark.parametrize("declaring", [0, 1])
def test_a_block_that_was_rounded_without_the_declaration_is_an_error(start, reader, declaring):
    blocks = [np.float32([1, 1e38, 30])] * 2
    write_ranks(start(streams=RELATIVE), blocks, {declaring: {"_FillValue": 1e38}})
    with pytest.raises(gstage.Conflict, match=f"rank {1 - declaring} was rounded.*1e\\+38"):
        reader().next_step()["u"]


@pytest.mark.parametrize("streams", [{}, RELATIVE], ids=["lossless", "bounded"])
def test_a_declaration_after_the_put(start, reader, streams):
    values = sea(1e38)
    with start(streams=streams).writer() as writer, writer.step() as step:
        step.put("u", values)
        step.put_attribute("missing_value", 1e38, variable="u")
    u = reader().next_step()["u"]
    assert (u.min, u.max) == (280, 300)
    assert np.abs(u[...] - values).max() <= 0.02


def test_one_ranks_missing_value_does_not_hide_anothers_data(start, reader):
    blocks = [np.uint8([1, 254, 255]), np.uint8([1, 254])]
    write_ranks(start(), blocks, {0: {"_FillValue": 255}, 1: {"_FillValue": 254}})
    with pytest.raises(gstage.Conflict, match=r"254 marks missing data.*rank 0"):
        reader().next_step()["u"]


def test_too_many_missing_values_are_refused(start):
    with start().writer() as writer, pytest.raises(gstage.TooLarge, match="limit is 6"):
        writer.put_attribute("missing_value", np.arange(7), variable="u")


@pytest.mark.parametrize(
    ("first", "second"),
    [(3 + 4j, -5 + 0j), (3 + 4j, 3 - 4j), (np.complex64(1j), np.complex64(1)), (np.nan, 1.0)],
)
def test_scalars_are_compared_whole(start, reader, first, second):
    daemon, steps = start(), reader()
    write_ranks(daemon, [first, second], {})
    with pytest.raises(gstage.Conflict, match="different values"):
        steps.next_step()["u"]
    write_ranks(daemon, [first, first], {})
    assert not list(steps)
    assert np.array_equal(steps.next_step()["u"][...], first, equal_nan=True)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_tiles_are_a_superset_of_what_numpy_matches(step_of, dtype):
    rng = np.random.default_rng(0)
    limits = [0.1, *(10 ** rng.uniform(-8, 4, 200)).tolist()]
    turns = np.exp(1j * rng.uniform(0, 6, len(limits))) if "c" in dtype else 1
    values = (np.array(limits) * turns).astype(dtype)
    step = step_of({f"v{i}": values[i : i + 1] for i in range(len(values))})
    for i, size in enumerate(np.abs(values)):
        for limit in (limits[i], float(size)):
            assert step[f"v{i}"].tiles(None, limit) or not size <= limit
            assert step[f"v{i}"].tiles(limit, None) or not size >= limit
        assert not step[f"v{i}"].tiles(float(size) * 1.01 + 1e-6, None)


def test_tiles_match_rounded_values_too(start, reader):
    values = np.linspace(0.8, 0.9, 1000)
    write_ranks(start(streams={"s": {"compression": {"error_bound": 0.5}}}), [values], {})
    u = reader().next_step()["u"]
    assert u[...].max() > 0.9 and u.tiles(u[...].max(), None)


def test_a_configured_fill_value_reaches_readers_as_an_attribute(start, reader):
    daemon = start(streams={"s": {"fill_value": -9999}})
    with daemon.writer() as writer, writer.step() as step:
        step.put_attribute("_FillValue", 1e20, variable="both")
        step.put_many({"u": np.int16([3, -9999]), "both": [1e20, -9999, 4], "small": np.uint8([1])})
    step = reader().next_step()
    assert repr(step["u"].attrs) == repr({"_FillValue": np.int16(-9999)})
    assert step["both"].attrs == {"_FillValue": 1e20, "missing_value": -9999}
    assert (step["both"].min, step["both"].max, step["small"].attrs) == (4, 4, {})
    assert step["both"].read(masked=True).tolist() == [None, None, 4]


@needs("xarray")
def test_missing_data_is_masked_in_xarray(step_of):
    arrays = {dtype: np.array([[1, -9999], [3, 5]], dtype) for dtype in ("f4", "i2", "i8", "c8")}
    step = step_of(arrays, {(name, "_FillValue"): -9999 for name in arrays})
    for array in step.to_xarray().values():
        assert (array.mean(), array.attrs, array.encoding["_FillValue"]) == (3, {}, -9999)


@needs()
def test_the_c_api_finds_a_configured_fill_value_as_an_attribute(start, tmp_path):
    (tmp_path / "fill.c").write_text(r"""
        #include <gstage/reader.h>
        #include <stdio.h>
        int main(void) {
            gstage_reader *r;
            gstage_attribute a;
            gstage_variable u;
            if (gstage_reader_open("s", NULL, &r, NULL) || gstage_next_step(r, NULL, NULL) ||
                gstage_find_attribute(r, "u", "_FillValue", &a, NULL) ||
                gstage_find_variable(r, "u", &u, NULL))
                return 1;
            printf("%s %g %zu %g", gstage_type_name(a.type), *(const float *)a.values,
                   u.missing_count, u.missing[0].f);
            gstage_reader_close(r);
        }""")
    write_ranks(start(streams={"s": {"fill_value": -9999}}), [sea(-9999)], {})
    built = run(need_program("cc"), tmp_path / "fill.c", "-lgstage_reader", "-o", tmp_path / "fill")
    assert built.returncode == 0, built.stderr
    assert run(tmp_path / "fill").stdout == "float32 -9999 1 -9999"
