"""An array from `reserve` that outlives its step, its daemon or its writer is the caller's own."""

import contextlib
import gc
import random
from pathlib import Path

import gstage
import numpy as np
import pytest
from harness import MIB


def reserve(way, step, name, count, **options):
    return way.xp.asarray(step.reserve(name, count, "i4", gpu=way.on_gpu, **options))


def holds(array, value):
    return bool((array == value).all())


@pytest.mark.parametrize("count", [10, 2 * MIB])
def test_late_writes_reach_no_step_and_later_steps_leave_the_array_alone(start, reader, way, count):
    kept = []
    with start(**way.config).writer() as writer:
        for number in range(6):
            with writer.step() as step:
                kept.append(reserve(way, step, "kept", count)[::-1])  # only a view survives
                reserve(way, step, "dropped", count)[...] = 100 + number
                step.put("put", way.xp.full(count, 200 + number, "i4"))
                kept[-1][...] = number
                for old in kept[:-1]:
                    old[...] -= 1000
            assert holds(kept[-1], number)
            kept[-1][...] = -1
            writer.flush()
    for number, array in enumerate(kept):
        assert holds(array, -1 - 1000 * (5 - number))
        array[...] = 7
    steps = [[np.unique(s[name][...]).tolist() for name in sorted(s)] for s in reader()]
    assert steps == [[[100 + n], [n], [200 + n]] for n in range(6)]


@pytest.mark.parametrize("ending", ["cancel", "abort", "forget", "daemon"])
def test_it_survives_a_step_that_never_ends(start, space, ending):
    daemon = start(**space.config)
    writer = daemon.writer()
    writer.begin_step()
    array = reserve(space, writer, "u", MIB)
    array[...] = 3
    if ending == "cancel":
        writer.cancel_step()
    elif ending == "daemon":
        daemon.kill()
        with pytest.raises(gstage.DaemonLost):
            writer.end_step()
        daemon.start()
        writer.step()
    if ending != "forget":
        writer.close(abort=True)
    del writer
    gc.collect()
    array += 1
    assert holds(array, 4)


def test_keeping_every_array_takes_neither_the_arena_nor_much_memory(start, reader):
    def mapped_arenas():
        return Path("/proc/self/maps").read_text().count("gstage-arena")

    gc.collect()
    before, kept = mapped_arenas(), []
    with start("64M").writer() as writer:
        steps = reader()
        for number in range(100):
            with writer.step() as step:
                kept.append(step.reserve("small", 10, "i4"))
                kept[-1][...] = number
                step.put("large", np.zeros(MIB, "i4"))
            assert holds(steps.next_step()["small"][...], number)
    assert mapped_arenas() - before == 1  # the first step's
    assert [array[0] for array in kept] == list(range(100))
    kept.clear()
    assert mapped_arenas() == before


def test_an_array_that_is_dropped_in_time_is_filled_in_the_arena(start):
    def is_in_an_arena(address):
        lines = Path("/proc/self/maps").read_text().splitlines()
        ranges = [line.split()[0].split("-") for line in lines if "gstage-arena" in line]
        return any(int(low, 16) <= address < int(high, 16) for low, high in ranges)

    with start().writer() as writer:
        for number in range(3):
            with writer.step() as step:
                kept = step.reserve("kept", 10, "i4")
                assert is_in_an_arena(step.reserve("dropped", 10, "i4").ctypes.data)
                assert is_in_an_arena(kept.ctypes.data) == (number == 0)


def test_a_forked_process_can_read_and_drop_a_kept_array(start, actor):
    start()
    program = """
        with gstage.Writer("s") as writer:
            for number in range(2):
                with writer.step() as step:
                    array = step.reserve("u", 1000, "i4")
                    array[...] = 1
                if not (child := os.fork()):
                    total = array.sum()
                    del array
                    os._exit(int(total != 1000))
                say(os.waitpid(child, 0)[1], array.sum())
    """
    assert actor(program).finish() == ["0", "1000"] * 2


def test_a_kept_array_may_be_as_large_as_the_arena(start, reader, space):
    with start("64M", device="16M", **space.config).writer() as writer:
        steps = reader()
        for number in range(4):
            with writer.step() as step:
                array = reserve(space, step, "u", 2 * MIB)
                array[...] = number
            assert holds(steps.next_step()["u"][...], number)


def test_the_end_of_a_step_can_be_repeated_while_its_array_is_being_copied(start, reader):
    noise = np.random.default_rng(1).integers(0, 2**31, 2 * MIB, "i4")
    with start("64M").writer(timeout=0.5) as writer:
        steps, taken, timeouts = reader(), 0, 0
        for number in range(12):
            writer.begin_step()
            array = writer.reserve("u", noise.size, "i4")
            array[...] = noise ^ number
            while True:
                with contextlib.suppress(gstage.Timeout):
                    writer.end_step()
                    break
                timeouts += 1
                if taken < number:
                    step = steps.next_step()
                    assert np.array_equal(step["u"][...], noise ^ taken)
                    step.finish()
                    taken += 1
        for number in range(taken, 12):
            assert np.array_equal(steps.next_step()["u"][...], noise ^ number)
    assert timeouts


@pytest.mark.parametrize("seed", range(3))
def test_any_mixture_of_kept_and_dropped_blocks_arrives_in_order(start, reader, space, seed):
    chance, kept = random.Random(seed), {}
    with start(**space.config).writer() as writer:
        steps = reader()
        for number in range(25):
            counts = [chance.choice([0, 1, 1000, 300_000]) for _ in range(chance.randint(1, 6))]
            with writer.step() as step:
                for block, count in enumerate(counts):
                    array = reserve(space, step, "u", count, joined=True)
                    array[...] = block
                    if chance.random() < 0.15:
                        kept[number, block] = array
                    del array
            for (made_in, block), array in list(kept.items()):
                assert holds(array, block if made_in == number else -made_in)
                array[...] = -made_in
                if chance.random() < 0.3:
                    del kept[made_in, block]
            assert np.array_equal(
                steps.next_step()["u"][...], np.repeat(range(len(counts)), counts)
            )
