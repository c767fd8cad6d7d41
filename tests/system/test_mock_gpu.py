"""Every way of a GPU array, on mock GPUs: the values that arrive, and the path that they take."""

import functools
import threading

import gstage
import numpy as np
import pytest
from harness import MIB, check_step, need_plugin, values, wait_until, write_steps
from mock_gpus import GpuArray, MockGpus, on_host, with_mock_driver

LARGE = 4 * MIB  # with two workers, this is not a small step
BOUNDED = {"s": {"variables": {"near": {"compression": {"relative_bound": 1e-3}}}}}


@pytest.fixture
def gpus(start, mock_gpu, tmp_path):
    return MockGpus(start, mock_gpu, tmp_path)


def field(*shape):
    return np.cumsum(np.random.default_rng(1).normal(size=shape), -1).astype("f4")


def path_of(daemon, index=0):
    return daemon.stream()["writers"][index]["path"]


def check(variable, expected):
    assert np.array_equal(variable[...], expected)
    assert (variable.min, variable.max) == (expected.min(), expected.max())
    moments = expected.mean(dtype="f8"), expected.std(dtype="f8")
    assert (variable.mean, variable.std) == pytest.approx(moments)


def check_near(variable, expected):
    assert 0 < np.abs(variable[...] - expected).max() <= 1e-3 * np.ptp(expected) * 1.001


@with_mock_driver
def test_puts_of_any_layout_are_encoded_on_the_gpu_in_one_burst(gpus, reader):
    daemon, u = gpus.start(), field(20, 150, 333)
    views = {"dense": u, "transposed": u.T, "reversed": u[::-1, 3:, ::2]}
    with daemon.writer() as writer:
        for number in range(3):  # asking for an arena splits the first steps
            before = len(gpus.calls("encode")), gpus.calls("transfer")
            with writer.step() as step:
                for name, view in views.items():
                    step.put(name, GpuArray(view))
                step.put("host", u[number])
            writer.flush()
        assert (path_of(daemon), len(gpus.calls("encode")) - before[0]) == ("cuda-ipc", 1)
        assert (gpus.calls("transfer"), gpus.count("waits")) == (before[1], 0)
    assert daemon.stream()["ratio"] > 1.05
    steps = reader()
    for number in range(3):
        step = steps.next_step()
        for name, view in (views | {"host": u[number]}).items():
            check(step[name], view)


@with_mock_driver
def test_the_daemon_waits_for_copies_that_are_still_queued(gpus, reader):
    daemon = gpus.start()
    with daemon.writer() as writer:
        write_steps(writer, [0], LARGE, move=GpuArray)
        writer.flush()
        gpus.pause()
        write_steps(writer, [1], LARGE, move=GpuArray)
        steps = reader()
        assert check_step(steps.next_step(), LARGE) == 0
        with pytest.raises(gstage.Timeout):
            steps.next_step(timeout=0.2)
        assert (writer.progress.stored, len(gpus.calls("encode"))) == (1, 1)
        gpus.pause(False)
        assert check_step(steps.next_step(), LARGE) == 1


@with_mock_driver
def test_a_writer_that_dies_before_its_copy_leaves_only_whole_steps(gpus, reader, actor):
    daemon = gpus.start()
    simulation = actor(f"""
        from mock_gpus import GpuArray, MockGpus
        writer = gstage.Writer("s")
        write_steps(writer, [0], {LARGE}, move=GpuArray)
        writer.flush()
        MockGpus.pause()
        write_steps(writer, [1], {LARGE}, move=GpuArray)
        say("queued")
        input()
    """)
    assert simulation.hear() == "queued"
    simulation.kill()
    steps = reader()
    assert check_step(steps.next_step(), LARGE) == 0
    with pytest.raises(gstage.WriterLost):
        steps.next_step()
    wait_until(lambda: daemon.status()["gpus"][0]["arena_bytes"] == 0)
    assert len(gpus.calls("encode")) == 1


@with_mock_driver
def test_a_step_that_is_larger_than_the_arena_goes_through_in_pieces(gpus, reader):
    daemon = gpus.start(device="16M")
    with daemon.writer() as writer:
        write_steps(writer, range(2), 24 * MIB, move=GpuArray)
        writer.flush()
        assert path_of(daemon) == "cuda-ipc"
    assert 0 < daemon.status()["gpus"][0]["peak_arena_bytes"] <= 16 * MIB
    assert [check_step(step, 24 * MIB) for step in reader()] == [0, 1]


@with_mock_driver
def test_a_reserved_span_is_copied_only_if_it_outlives_its_step(gpus, reader):
    daemon = gpus.start()
    with daemon.writer() as writer:
        with writer.step() as step:
            on_host(step.reserve("u", LARGE // 4, "u4", gpu=True))[...] = values(0, LARGE)
        assert (gpus.count("copy_launches"), gpus.count("waits")) == (0, 1)
        for number in (1, 2):
            with writer.step() as step:
                kept = step.reserve("u", LARGE // 4, "u4", gpu=True)
                on_host(kept)[...] = values(number, LARGE)
            assert np.array_equal(on_host(kept), values(number, LARGE))
            on_host(kept)[...] = 0
        writer.flush()
        assert (path_of(daemon), gpus.count("copy_launches")) == ("cuda-ipc", 2)
    assert [check_step(step, LARGE) for step in reader()] == [0, 1, 2]


@with_mock_driver
def test_a_batch_shares_its_launches(gpus, reader):
    daemon, u = gpus.start(), field(12, 300, 300)
    with daemon.writer() as writer:
        for number in range(3):  # the first steps have to ask for their arena
            before = gpus.count("copy_launches"), gpus.count("flag_launches")
            with writer.step() as step:
                step.put_many({f"u{i}": GpuArray(plane) for i, plane in enumerate(u + number)})
            writer.flush()
        assert gpus.count("copy_launches") - before[0] == 1
        assert gpus.count("flag_launches") - before[1] == 1
    steps = reader()
    for number in range(3):
        step = steps.next_step()
        for i, plane in enumerate(u + number):
            check(step[f"u{i}"], plane)


@with_mock_driver
def test_a_tiny_array_goes_straight_to_host_memory(gpus, reader):
    daemon = gpus.start()
    with daemon.writer() as writer:
        write_steps(writer, range(3), move=GpuArray)
    assert [check_step(step) for step in reader()] == [0, 1, 2]
    assert daemon.status()["gpus"][0]["peak_arena_bytes"] == 0


@pytest.mark.parametrize("where", ["cpu", "gpu"])
@with_mock_driver
def test_a_small_step_is_encoded_where_the_configuration_says(gpus, reader, where):
    daemon, u = gpus.start(small_steps=where, streams=BOUNDED), field(3, 256, 512)
    with daemon.writer() as writer:
        for number in range(3):
            with writer.step() as step:
                for name, plane in zip(("a", "b", "near"), u + number, strict=True):
                    step.put(name, GpuArray(plane))
            writer.flush()
    assert gpus.calls("transfer") == ([u.nbytes] * 3 if where == "cpu" else [])
    assert bool(gpus.calls("encode")) == (where == "gpu")
    steps = reader()
    for number in range(3):
        step = steps.next_step()
        check(step["a"], u[0] + number)
        check(step["b"], u[1] + number)
        check_near(step["near"], u[2] + number)


@with_mock_driver
def test_a_small_step_is_compressed_harder_than_a_host_array(gpus):
    daemon, u = gpus.start(), field(512, 512)
    for name, array in (("gpu", GpuArray(u)), ("host", u)):
        with daemon.writer(name) as writer, writer.step() as step:
            step.put("u", array)
    assert daemon.stream("gpu")["ratio"] > 1.02 * daemon.stream("host")["ratio"]


@with_mock_driver
def test_an_uncompressed_step_needs_no_scratch_memory_and_has_its_range(gpus, reader):
    daemon = gpus.start(streams={"s": {"compression": "none", "fill_value": -9}})
    given = np.arange(MIB + 3, dtype="f4")
    given[[0, 5000, -1]] = -9, np.nan, np.inf
    with daemon.writer() as writer, writer.step() as step:
        step.put("u", GpuArray(given))
    u = reader().next_step()["u"]
    assert (u.min, u.max, u.nan_count) == (1, np.inf, 1)
    assert np.array_equal(u[...], given, equal_nan=True)
    assert daemon.status()["gpus"][0]["scratch_bytes"] == 0


@pytest.mark.parametrize("bursts", [1, 2])
@with_mock_driver
def test_a_relative_bound_follows_the_finite_range(gpus, reader, bursts):
    daemon, u = gpus.start(streams=BOUNDED, finds_bounds=bursts == 1), field(1024, 1024)
    u[5, 5] = np.inf
    with daemon.writer() as writer, writer.step() as step:
        step.put("near", GpuArray(u))
    near, finite = reader().next_step()["near"][...], np.isfinite(u)
    assert (near[5, 5], len(gpus.calls("encode"))) == (np.inf, bursts)
    check_near(near[finite], u[finite])


@pytest.mark.parametrize("finds_bounds", [True, False])
@with_mock_driver
def test_a_relative_bound_leaves_out_ghost_cells(gpus, reader, finds_bounds):
    daemon, u = gpus.start(streams=BOUNDED, finds_bounds=finds_bounds), field(1024, 1024)
    block = np.pad(u, 2, constant_values=1e30)
    with daemon.writer() as writer, writer.step() as step:
        step.put("near", GpuArray(block), shape=(2000, 2000), start=(8, 8), ghosts=2)
        step.put("near", GpuArray(block[:3]), shape=(2000, 2000), start=(1500, 8))
    near = reader().next_step()["near"]
    check_near(near[10:1034, 10:1034], u)
    assert np.array_equal(near.read(block=1), block[:3])


@with_mock_driver
def test_jobs_that_wait_for_a_gpu_are_merged_into_one_burst(gpus, reader, cleanup):
    daemon, ranks = gpus.start(), range(4)
    writers = [cleanup.enter_context(daemon.writer(rank=rank, size=4)) for rank in ranks]
    gpus.set_fault("stall")
    try:
        for rank in ranks:
            write_steps(writers[rank], [0], LARGE, rank, GpuArray)
            wait_until(lambda: gpus.calls("encode"))
        wait_until(lambda: all(w["put_bytes"] == LARGE for w in daemon.stream()["writers"]))
    finally:
        gpus.set_fault("")
    assert check_step(reader().next_step(), LARGE) == 0
    first, *rest = gpus.calls("encode")
    assert rest == [3 * first]


@with_mock_driver
def test_each_of_several_gpus_encodes_its_own_arrays(gpus, reader):
    daemon, u = gpus.start(count=3), field(4, 1024, 1024)
    with daemon.writer() as writer, writer.step() as step:
        step.put("u0", GpuArray(u[0], 0))
        gpus.set_current(2)
        on_host(step.reserve("u2", u[2].shape, "f4", gpu=True))[...] = u[2]
        step.put("u3", GpuArray(u[3], 3))  # which the daemon does not see
    step = reader().next_step()
    for gpu in (0, 2, 3):
        check(step[f"u{gpu}"], u[gpu])
    assert [len(gpus.calls("encode", gpu)) for gpu in range(4)] == [1, 0, 1, 0]
    assert "the daemon does not see the writer's GPU" in daemon.log.read_text()


@with_mock_driver
def test_one_gpu_that_fails_leaves_the_others_in_use(gpus, reader, cleanup):
    daemon = gpus.start(count=2)
    writers = [cleanup.enter_context(daemon.writer(rank=rank, size=2)) for rank in range(2)]
    gpus.set_fault("kernel 1")
    for number in range(3):
        for rank, writer in enumerate(writers):
            write_steps(writer, [number], LARGE, rank, functools.partial(GpuArray, gpu=rank))
            writer.flush()
    assert [path_of(daemon, rank) for rank in range(2)] == ["cuda-ipc", "host-staged"]
    assert ["unusable" in gpu for gpu in daemon.status()["gpus"]] == [False, True]
    steps = reader()
    assert [check_step(steps.next_step(), LARGE) for _ in range(3)] == [0, 1, 2]


@with_mock_driver
def test_a_full_gpu_is_staged_and_is_used_once_it_has_room(gpus, reader):
    daemon = gpus.start()
    gpus.set_fault("full")
    for stream, path in (("full", "host-staged"), ("free", "cuda-ipc")):
        with daemon.writer(stream) as writer:
            write_steps(writer, [0], LARGE, move=GpuArray)
            with writer.step() as step:
                on_host(step.reserve("u", LARGE // 4, "u4", gpu=True))[...] = values(1, LARGE)
            writer.flush()
            assert daemon.stream(stream)["writers"][0]["path"] == path
        assert [check_step(step, LARGE) for step in reader(stream)] == [0, 1]
        gpus.set_fault("")


@pytest.mark.parametrize("kind", ["kernel", "late", "memory"])
@with_mock_driver
def test_the_host_takes_over_what_the_gpu_fails_to_encode(gpus, reader, kind):
    daemon, u = gpus.start(streams=BOUNDED, small_steps="gpu"), field(20, 150, 333)
    with daemon.writer() as writer:
        for number in range(4):
            with writer.step() as step:
                step.put_many({"exact": GpuArray(u + number), "near": GpuArray(u + number)})
            writer.flush()
            gpus.set_fault(kind)
        assert (daemon.status()["gpus"][0]["arena_bytes"] > 0) == (kind == "memory")
    steps = reader()
    for number in range(4):
        step = steps.next_step()
        check(step["exact"], u + number)
        check_near(step["near"], u + number)
    assert gpus.calls("transfer")
    assert daemon.log.read_text().count("from now on") == (kind != "memory")


@with_mock_driver
def test_the_gpu_encodes_a_small_step_that_could_not_be_copied_out(gpus, reader):
    daemon = gpus.start()
    gpus.set_fault("copy")
    with daemon.writer() as writer:
        for number in range(3):
            write_steps(writer, [number], MIB, move=GpuArray)
            writer.flush()
        assert path_of(daemon) == "host-staged"
    assert (gpus.calls("transfer"), len(gpus.calls("encode"))) == ([MIB], 1)
    assert [check_step(step, MIB) for step in reader()] == [0, 1, 2]


@with_mock_driver
def test_a_ruined_context_costs_one_step_and_says_so(gpus, reader):
    with gpus.start().writer() as writer:
        write_steps(writer, [0], LARGE, move=GpuArray)
        writer.flush()
        gpus.set_fault("sticky")
        with pytest.raises(gstage.Error, match="step 1 .* is not kept.*illegal"):
            write_steps(writer, [1], LARGE, move=GpuArray)
            writer.flush()
        write_steps(writer, [2, 3], LARGE, move=GpuArray)
    assert [(check_step(s, LARGE), s.missed) for s in reader()] == [(0, 0), (2, 1), (3, 0)]


@pytest.mark.parametrize(("ingest", "path"), [("auto", "ucx-gpu"), ("ipc", "host-staged")])
@with_mock_driver
def test_a_writer_that_cannot_map_the_arena_takes_the_next_way(gpus, reader, ingest, path):
    if ingest == "auto":
        need_plugin("transport_ucx")
    daemon = gpus.start(ingest=ingest)
    gpus.forbid_import()
    with daemon.writer() as writer:
        write_steps(writer, range(3), LARGE, move=GpuArray)
        writer.flush()
        assert path_of(daemon) == path
    assert bool(gpus.calls("encode")) == (path == "ucx-gpu")
    assert [check_step(step, LARGE) for step in reader()] == [0, 1, 2]


@with_mock_driver
def test_reads_go_into_gpu_memory(gpus, reader):
    u = field(700, 900)
    with gpus.start().writer() as writer, writer.step() as step:
        step.put("u", u)
        step.put("corner", u[:5, :7], shape=(10, 10))
    step = reader().next_step()
    for key in (np.s_[...], np.s_[3:690:7, 100:800]):
        out = GpuArray(np.zeros(u[key].shape[::-1], "f4").T, 1)
        step["u"].read(key, out=out)
        assert np.array_equal(out.host, u[key])
    out = GpuArray(np.zeros((10, 10), "f4"))
    step["corner"].read(out=out, fill=-1)
    assert np.array_equal(out.host, np.pad(u[:5, :7], ((0, 5), (0, 3)), constant_values=-1))
    assert gpus.count("copy_launches") >= 4


def smooth(number, size):
    return (np.arange(size // 4, dtype="u4") // 7 + number).reshape(-1, 1024)


def put_smooth(writer, number, size):
    with writer.step() as step:
        step.put("u", GpuArray(smooth(number, size)))


@with_mock_driver
def test_a_step_for_this_node_runs_no_kernel_and_takes_few_copies(gpus, reader):
    daemon = gpus.start(host="512M")
    steps = reader()
    with daemon.writer() as writer:
        for number in range(2):  # the first has to ask for its arena
            before = sum(gpus.calls("fetch"))
            put_smooth(writer, number, 32 * MIB)
            check(steps.next_step()["u"], smooth(number, 32 * MIB))
    assert (gpus.calls("encode"), gpus.calls("transfer")) == ([], [])
    assert sum(gpus.calls("fetch")) - before <= 8


@with_mock_driver
def test_chunks_wait_on_the_gpu_for_a_slow_bus_and_free_the_arena(gpus, reader):
    daemon, size = gpus.start(host="1G", device="24M"), 96 * MIB

    def fits_while_the_bus_stands_still(number):
        """The scratch memory cannot grow while chunks wait in it, so it may need several steps."""
        gpus.set_fault("slow")
        (rescue := threading.Timer(1 + number, gpus.set_fault, [""])).start()
        put_smooth(writer, number, size)
        gpu = daemon.status()["gpus"][0]
        fits = writer.progress.stored <= number and rescue.is_alive()
        rescue.cancel()
        rescue.join()
        gpus.set_fault("")
        writer.flush()
        assert gpu["arena_bytes"] + gpu["scratch_bytes"] <= gpu["budget_bytes"] == 24 * MIB
        return fits

    with daemon.writer(timeout=60) as writer:
        put_smooth(writer, 0, size)
        writer.flush()
        assert any(map(fits_while_the_bus_stands_still, range(1, 9)))
    assert gpus.calls("pack")
    for number, step in enumerate(reader()):
        check(step["u"], smooth(number, size))
    wait_until(lambda: daemon.status()["gpus"][0]["scratch_bytes"] == 0)


@with_mock_driver
def test_the_budget_goes_to_whichever_of_arena_and_scratch_needs_it(gpus, reader):
    daemon, size = gpus.start(host="1G", device="48M"), 64 * MIB

    def memory_after(numbers):
        for number in numbers:
            put_smooth(writer, number, size)
            writer.flush()
        gpu = daemon.status()["gpus"][0]
        assert gpu["arena_bytes"] + gpu["scratch_bytes"] <= 48 * MIB
        return gpu["scratch_bytes"]

    with daemon.writer() as writer:
        assert memory_after(range(2)) >= 16 * MIB
        steps = reader()
        check(steps.next_step()["u"], smooth(0, size))
        assert memory_after(range(2, 4)) == 0
        steps.close()
        wait_until(lambda: daemon.stream()["compression_now"] == "lossless")
        assert memory_after([4, 5]) >= 16 * MIB
        with writer.step() as step:  # a span takes back what it needs
            on_host(step.reserve("u", (7 * 1024, 1024), "u4", gpu=True))[...] = smooth(6, 28 * MIB)
        writer.flush()
        assert path_of(daemon) == "cuda-ipc"
    last = reader(mode="latest").next_step()
    check(last["u"], smooth(6, 28 * MIB))


@with_mock_driver
def test_a_block_that_takes_several_bursts_keeps_its_relative_bound(gpus, reader):
    daemon = gpus.start(device="16M", streams=BOUNDED)
    u = field(24, 512, 512) + np.linspace(0, 1000, 24, dtype="f4")[:, None, None]
    with daemon.writer() as writer, writer.step() as step:
        step.put("near", GpuArray(u))
    near = reader().next_step()["near"]
    check_near(near, u)
    assert len(gpus.calls("encode")) > 2
    assert np.abs(near[...] - u).max() <= near.error_bound
    assert 0.7e-3 * np.ptp(u) < near.error_bound <= 1e-3 * np.ptp(u)


@with_mock_driver
def test_a_fetch_that_fails_costs_its_step_and_says_so(gpus, reader):
    with gpus.start().writer() as writer:
        gpus.set_fault("lost")
        with pytest.raises(gstage.Error, match="step 0 .* is not kept.*fetched"):
            write_steps(writer, [0], LARGE, move=GpuArray)
            writer.flush()
        write_steps(writer, [1], LARGE, move=GpuArray)
    assert [(check_step(s, LARGE), s.missed) for s in reader()] == [(1, 1)]


@pytest.mark.parametrize("fault", ["", "lost"], ids=["lands", "is lost"])
@with_mock_driver
def test_a_reader_on_the_gpu_gets_a_step_that_has_not_landed(gpus, reader, fault):
    daemon, size = gpus.start(host="512M", device="256M"), 64 * MIB
    steps, others, out = reader(), reader(), GpuArray(np.zeros((size // 4096, 1024), "u4"))
    with daemon.writer() as writer:
        put_smooth(writer, 0, size)
        steps.next_step()["u"].read(out=out)
        others.next_step()
        writer.flush()
        gpus.set_fault("slow")
        try:
            put_smooth(writer, 1, size)
            steps.next_step()["u"].read(out=out)
            assert np.array_equal(out.host, smooth(1, size))
            on_the_host = others.next_step()["u"]
            assert (on_the_host.max, writer.progress.stored) == (out.host.max(), 1)
        finally:
            gpus.set_fault(fault)
        if not fault:
            check(on_the_host, smooth(1, size))
            return
        with pytest.raises(gstage.Error, match="step 1 .* is not kept"):
            writer.flush()
        with pytest.raises(gstage.Error):
            on_the_host[...]
        assert daemon.stream()["refused_steps"] == 1


@pytest.mark.parametrize("seed", range(2))
@with_mock_driver
def test_any_mix_of_sizes_and_codecs_passes_through_a_small_budget(gpus, reader, cleanup, seed):
    rules = {"raw*": {"compression": "none"}, "near*": {"compression": {"relative_bound": 1e-3}}}
    daemon = gpus.start(host="1G", device="20M", streams={"*": {"variables": rules}})
    rng, source = np.random.default_rng(seed), field(3 * MIB)
    writers = {name: cleanup.enter_context(daemon.writer(name)) for name in "ab"}
    written = {name: [] for name in writers}
    for name in rng.choice(list(writers), 12):
        arrays = {}
        for i in range(rng.integers(1, 9)):
            kind, count = rng.choice(["raw", "near", "exact"]), int(2 ** rng.uniform(15, 21.5))
            array = source[rng.integers(1000) :][:count] * np.float32(rng.uniform(1e-3, 1e3))
            arrays[f"{kind}{i}"] = array.view("u4") if kind == "raw" and i % 2 else array
        with writers[name].step() as step:
            for key, array in arrays.items():
                step.put(key, GpuArray(array))
        written[name].append(arrays)
        gpu = daemon.status()["gpus"][0]
        assert gpu["arena_bytes"] + gpu["scratch_bytes"] <= 20 * MIB
    for name, steps in written.items():
        writers[name].close()
        for step, arrays in zip(reader(name), steps, strict=True):
            for key, array in arrays.items():
                (check_near if key.startswith("near") else check)(step[key], array)
    assert "from now on" not in daemon.log.read_text()
