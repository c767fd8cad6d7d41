"""Error-bounded compression and fill values, through a daemon."""

import ast
import itertools

import numpy as np
import pytest
from harness import MIB, ROOT, run

REALS = ["f2", "f4", "f8", "c8", "c16"]


def start_with(start, way, **rule):
    return start(**way.config, streams={"s": rule})


def send(daemon, way, attributes=(), **arrays):
    with daemon.writer() as writer:
        for variable, value in attributes:
            writer.put_attribute("_FillValue", value, variable=variable)
        with writer.step() as step:
            for name, array in arrays.items():
                step.put(name, way.move(array))


def largest_error(read, written):
    wide = np.clongdouble if written.dtype.kind == "c" else np.longdouble
    finite = np.isfinite(written)
    assert np.array_equal(read[~finite], written[~finite], equal_nan=True)
    return np.abs(read[finite].astype(wide) - written[finite].astype(wide)).max(initial=0)


def waves(shape, dtype="f4"):
    x = np.arange(np.prod(shape)) / 700
    return (100 * (np.exp(1j * x) if "c" in dtype else np.sin(x))).astype(dtype).reshape(shape)


def test_an_absolute_bound_holds_and_is_told(start, way, reader):
    daemon = start_with(start, way, compression={"error_bound": 0.1})
    arrays = {dtype: waves((70, 90, 110), dtype) for dtype in REALS}
    exact = {"integers": np.arange(300_000) * 7919, "time": np.array(0.123456789)}
    send(daemon, way, **arrays, **exact)
    step = reader().next_step()
    for name, array in arrays.items():
        assert step[name].error_bound == 0.1
        assert 0.01 < largest_error(step[name][...], array) <= 0.1
        assert np.array_equal(step[name][:, 3, ::7], step[name][...][:, 3, ::7])
    assert (step["f4"].min, step["f4"].max) == (arrays["f4"].min(), arrays["f4"].max())
    for name, array in exact.items():
        assert step[name].error_bound == 0 and np.array_equal(step[name][...], array)


@pytest.mark.parametrize("seed", range(3))
def test_a_relative_bound_holds_at_any_scale(start, space, reader, seed):
    random = np.random.default_rng(seed)
    share = 10 ** random.uniform(-6, -1)
    daemon = start_with(start, space, compression={"relative_bound": share})
    arrays = {}
    for i in range(30):
        limits = np.finfo(random.choice(REALS[:3]))
        scale = random.choice([limits.max, limits.tiny, limits.smallest_subnormal * 50, 1, 300])
        array = random.uniform(random.choice([-1, 0, 0.9]), 1, int(2 ** random.uniform(1, 19)))
        array = (array * float(scale)).astype(limits.dtype)
        array[random.integers(array.size, size=i % 4)] = [np.nan, np.inf, -np.inf][: i % 4]
        arrays[f"v{i}"] = array
    send(daemon, space, **arrays)
    step = reader().next_step()
    for name, array in arrays.items():
        finite = array[np.isfinite(array)].astype(np.longdouble)
        asked = share * np.ptp(finite) if finite.size else 0
        assert largest_error(step[name][...], array) <= step[name].error_bound <= asked
        assert step[name].error_bound > 0.999 * asked or asked < 1e-307


def test_a_relative_bound_refers_to_the_whole_block(start, way, reader):
    daemon = start(
        **way.config, host="2G", streams={"s": {"compression": {"relative_bound": 0.01}}}
    )
    array = waves((40, 512, 512)) / 1000
    array[-4:] *= 1000
    with daemon.writer() as writer:
        for _ in range(3):  # the arena grows meanwhile
            with writer.step() as step:
                step.put("u", way.move(array))
            writer.flush()
    u = reader().seek(2)["u"]
    assert largest_error(u[...], array) <= u.error_bound <= 2
    assert u.error_bound > 1.9 and not u[0].any()


def test_a_block_larger_than_the_arena_keeps_a_relative_bound(start, space, reader):
    rule = {"compression": {"relative_bound": 1e-3, "error_bound": 0.15}}
    daemon = start(**space.config, host="64M", device="16M", streams={"s": rule})
    array = waves((15 * MIB,)) * np.linspace(0, 1, 15 * MIB, dtype="f4")
    send(daemon, space, u=array)
    u = reader().next_step()["u"]
    assert largest_error(u[...], array) <= u.error_bound == 0.15


def with_unset_ghosts(random, inner, layers):
    block = random.uniform(-1e30, 1e30, np.add(inner.shape, 2 * layers)).astype(inner.dtype)
    block[tuple(slice(n, n + size) for n, size in zip(layers, inner.shape, strict=True))] = inner
    return block


@pytest.mark.parametrize("shape", [(70_001,), (301, 3), (33, 47, 51), (5, 1500, 1400)], ids=str)
def test_ghost_cells_do_not_widen_a_relative_bound(start, space, reader, shape):
    daemon = start_with(start, space, compression={"relative_bound": 1e-3})
    random = np.random.default_rng(len(shape))
    inner, layers = waves(shape), random.integers(1, 4, len(shape))
    block = with_unset_ghosts(random, inner, layers)
    place = {"shape": np.add(block.shape, 2), "start": [1] * len(shape)}
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", space.move(block), **place, ghosts=layers)
    u = reader().next_step()["u"]
    asked = 1e-3 * float(np.ptp(inner))
    assert largest_error(u.read(block=0), block) <= u.error_bound <= asked
    assert u.error_bound > asked / 2


def awkward_fields(random):
    """Fields of all types and of several shapes, with holes, and values that cannot be rounded."""
    shapes = [(40_001,), (9000, 3), (150, 201), (20, 33, 47), (3, 9, 21, 35), (9, 20, 31, 2)]
    for dtype, shape in itertools.product(REALS, shapes):
        axes = np.indices(shape, sparse=True)
        phase = sum(axis * random.uniform(0, 0.3) for axis in axes)
        array = 100 * (np.exp(1j * phase) if "c" in dtype else np.sin(phase))
        array = (array + random.choice([0, 1000])).astype(dtype)
        array[np.cos(phase) > random.choice([0.7, 2])] = random.choice([np.nan, 0, -9999])
        bits = array.reshape(-1).view(f"u{array.real.itemsize}")
        places = random.integers(bits.size, size=random.choice([0, 200]))
        bits[places] = random.integers(np.iinfo(bits.dtype).max, size=places.size, dtype=bits.dtype)
        yield array


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bound", [0.5, 3e-3, 1e-10])
def test_the_open_reader_gets_the_same_bits_as_ours(start, space, reader, actor, bound):
    for module in ("blosc2", "msgpack", "xxhash", "zmq"):
        pytest.importorskip(module)
    random = np.random.default_rng(int(1 / bound))
    arrays = {f"v{i}": array for i, array in enumerate(awkward_fields(random))}
    fills = {name: a.dtype.type(0) for name, a in list(arrays.items())[:18:2]}
    daemon = start_with(start, space, compression={"error_bound": bound})
    send(daemon, space, fills.items(), **arrays)
    other = actor(f"""
        sys.path.append({str(ROOT / "examples")!r})
        import open_reader
        decode = open_reader.decode
        open_reader.decode = lambda *tile: decode(*tile).view("u2").astype("i8") ** 2
        open_reader.main({str(daemon.directory / f"{daemon.node}.contact")!r}, "s")""")
    sums = ast.literal_eval(other.hear().removeprefix("0 "))
    step = reader(include_ended=True).next_step()
    for name, array in arrays.items():
        read = step[name][...]
        assert sums[name] == (read.view("u2").astype("i8") ** 2).sum()
        assert largest_error(read, array) <= bound
        stays = ~np.isfinite(array.view(array.real.dtype))
        assert (
            read.view(read.real.dtype)[stays].tobytes()
            == array.view(array.real.dtype)[stays].tobytes()
        )
        assert name not in fills or np.array_equal(read == 0, array == 0)


def test_a_distant_reader_gets_planes_and_boxes_compressed(start, reader):
    rule = {"compression": {"relative_bound": 1e-3}}
    daemon = start(node="far", listen={"interface": "lo"}, streams={"s": rule})
    z, y, x = np.indices((128, 128, 256), "f4", sparse=True)
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", np.sin(x / 9 + np.cos(y / 11)) * np.cos(z / 7 + x / 23))
    steps = reader()
    u = steps.next_step()["u"]
    parts = []
    for key in (np.s_[77], np.s_[:, 101], np.s_[:, :, 40], np.s_[5:25, 30:50, 60:100]):
        before = steps.traffic.data_bytes
        parts.append((key, u[key]))
        assert steps.traffic.data_bytes - before <= parts[-1][1].nbytes / 4
    whole = u[...]
    assert all(np.array_equal(part, whole[key]) for key, part in parts)


@pytest.mark.parametrize("compression", ["lossless", "none", {"relative_bound": 1e-3}], ids=str)
def test_fill_values_are_kept_and_stay_out_of_the_range(start, space, reader, compression):
    rules = {"by_rule*": {"fill_value": "-9999"}, "by_rule_f4": {"fill_value": "9.96921e36"}}
    daemon = start_with(start, space, compression=compression, variables=rules)
    fills = {
        "by_rule_f4": np.float32(9.96921e36),
        "by_rule_f2": np.float16(-9999),
        "by_rule_i2": np.int16(-9999),
        "by_attribute_f8": np.float64(1e20),
        "by_attribute_f2": np.float16(3e-6),
        "by_attribute_u8": np.uint64(2**64 - 2),
        "by_attribute_f4": np.float32(0),
    }
    arrays = {name: (waves((900_000,)) + 100.5).astype(fill.dtype) for name, fill in fills.items()}
    for name, array in arrays.items():
        array[:500_000] = array[::97] = fills[name]
    arrays["by_attribute_f4"][-5:] = 1e-4
    declared = [(name, fill) for name, fill in fills.items() if "attribute" in name]
    send(daemon, space, declared, **arrays, by_rule_all=np.full(5, -9999.0))
    step = reader().next_step()
    for name, array in arrays.items():
        is_fill, read = array == fills[name], step[name][...]
        assert (step[name].min, step[name].max) == (array[~is_fill].min(), array[~is_fill].max())
        assert np.array_equal(read == fills[name], is_fill)
        assert largest_error(read, array) <= step[name].error_bound < 0.201
    assert step["by_rule_all"].min is None and step["by_rule_all"].nan_count == 0


def test_a_variable_overrides_its_stream(start, space, reader):
    rules = {"mesh": {"compression": "lossless"}, "v*": {"compression": {"relative_bound": "1%"}}}
    daemon = start_with(start, space, compression={"error_bound": 0.5}, variables=rules)
    send(daemon, space, **dict.fromkeys(["mesh", "u", "vort"], np.linspace(0, 10, 1000)))
    step = reader().next_step()
    assert [step[name].error_bound for name in ("mesh", "u", "vort")] == pytest.approx(
        [0, 0.5, 0.1]
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("compression: {error_bound: 0}", "not above 0"),
        ("compression: {error_bound: -1e-3}", "not above 0"),
        ("compression: {error_bound: .nan}", "not a number"),
        ("compression: {error_bound: 1%}", "not a number"),
        ("compression: {error_bound: '0,001'}", "not a number"),
        ("compression: {relative_bound: 5}", "not below 1"),
        ("compression: {relative: 1e-3}", "did you mean relative_bound?"),
        ("compression: 1e-3", "{error_bound: NUMBER}"),
        ("error_bound: 1e-3", "belongs under compression"),
        ("fill_value: land", "not a finite number"),
    ],
)
def test_a_wrong_bound_is_explained(tmp_path, text, complaint):
    (tmp_path / "c.yaml").write_text(f"streams:\n  s:\n    {text}\n")
    done = run("gstage", "check", tmp_path / "c.yaml")
    assert done.returncode and "c.yaml:3:" in done.stderr and complaint in done.stderr


def test_bounds_print_as_they_load(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(
        "streams: {s: {fill_value: -9223372036854775806, compression: {Relative_Bound: 0.1 %},"
        " variables: {u: {compression: {error_bound: 1E-30}}}}}"
    )
    printed = run("gstage", "check", path).stdout
    for line in ("fill_value: -9223372036854775806", "relative_bound: 0.001", "error_bound: 1e-30"):
        assert line in printed
    path.write_text(printed)
    assert run("gstage", "check", path).stdout == printed
