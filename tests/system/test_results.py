"""The arrays that Python's reads return: recycled NumPy arrays, and arrays on a GPU."""

# ruff: noqa: F811

import concurrent.futures
import copy
import ctypes
import gc
import os
import sys

import gstage
import numpy as np
import pytest
from commands import step_of  # noqa: F401
from gpu_work import make_stream, need_jax, occupy
from harness import MIB, SANITIZED, need_gpu, run
from mock_gpus import MockGpus, on_host, with_mock_driver

KEYS = [..., 3, (slice(None, None, -3), None, slice(5, 90, 7)), (2, 4), slice(0, 0)]


def field(number=0, rows=64):
    return np.arange(number, number + rows * 4096, dtype="f4").reshape(rows, -1)


def address_of(array):
    return array.__cuda_array_interface__["data"][0]


def resident_bytes():
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_result_is_an_ordinary_array(step_of):
    result = step_of({"u": field()})["u"][...]
    assert type(result) is np.ndarray and result.base is None
    assert result.flags.owndata and result.flags.writeable and result.ctypes.data % 4096 == 0
    result += 1
    result.resize((300, 4096), refcheck=False)
    assert np.array_equal(result[:64], field(1)) and not result[64:].any()
    result.resize(0, refcheck=False)


def test_memory_is_used_again_only_when_no_view_is_left(step_of):
    u = step_of({"u": field()})["u"]
    first = u[...]
    address, view = first.ctypes.data, memoryview(first[5])
    del first
    later = step_of({"u": field(7)})["u"]
    held = [later[...], later[::-1]]
    assert address not in [each.ctypes.data for each in held]
    assert np.array_equal(view, field()[5])
    del view
    assert later[:63].ctypes.data == address  # a size that differs a little fits too


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_threads_and_a_forked_child_keep_their_own_results(step_of):
    u = step_of({"u": field()})["u"]

    def read_and_change(number):
        result = u[...]
        result += number
        return np.array_equal(result, field(number))

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert all(threads.map(read_and_change, range(40)))
    kept = u[...]
    if not (child := os.fork()):
        is_same = np.array_equal(kept, field())
        kept[...] = 0
        del kept
        os._exit(not is_same)
    assert os.waitpid(child, 0)[1] == 0
    assert np.array_equal(kept, field()) and np.array_equal(u[...], field())


@pytest.mark.skipif(SANITIZED, reason="the sanitizer keeps freed memory")
def test_idle_memory_is_bounded_and_given_back(step_of):
    zeros = np.zeros(10 * MIB, "f4")
    step_of({"u": zeros})["u"][...]
    before = resident_bytes()
    results = [step_of({"u": zeros})["u"][...] for _ in range(16)]
    full = resident_bytes()
    results.clear()
    idle = 16 * zeros.nbytes - (full - resident_bytes())
    assert 2 * zeros.nbytes <= idle <= 2 * zeros.nbytes + 256 * MIB
    step_of.reader.close()
    assert resident_bytes() < before + zeros.nbytes


@pytest.mark.parametrize("offset", [1, 16])
def test_a_large_read_fills_an_unaligned_array_and_nothing_beside_it(start, reader, offset):
    u = field(rows=2304).reshape(-1, 96, 768)[:, :, :765]
    with (
        start(streams={"s": {"compression": "lossless"}}).writer() as writer,
        writer.step() as step,
    ):
        step.put("u", u)
    memory = np.zeros(u.nbytes + 128, "u1")
    out = memory[offset : offset + u.nbytes].view("f4").reshape(u.shape)
    reader(threads=2).next_step()["u"].read(out=out)
    assert np.array_equal(out, u)
    assert not memory[:offset].any() and not memory[offset + u.nbytes :].any()


def test_a_device_that_cannot_be_used_is_refused_by_name(step_of, actor):
    u = step_of({"u": field()})["u"]
    assert np.array_equal(u.read(device="cpu"), field())
    for device in ["gpu", "cuda:", "cuda:-1", 0]:
        with pytest.raises(gstage.Invalid, match='"cuda:1"'):
            u.read(device=device)
    program = "with pytest.raises(gstage.GpuError): gstage.device_array.gpu_named('cuda')"
    actor(program, environment={"CUDA_VISIBLE_DEVICES": ""}).finish()


@pytest.fixture
def gpus(start, mock_gpu, tmp_path):
    return MockGpus(start, mock_gpu, tmp_path)


@with_mock_driver
def test_selections_and_types_arrive_on_a_mock_gpu(gpus, reader):
    arrays = {"u": field(), "flags": field() % 3 == 0, "dates": np.arange(3).astype("M8[s]")}
    with gpus.start(2).writer() as writer, writer.step() as step:
        step.put_many(arrays)
    step = reader().next_step()
    for name, key in [("u", key) for key in KEYS] + [("flags", ...)]:
        result, expected = step[name].read(key, device="cuda"), arrays[name][key]
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        assert not expected.size or np.array_equal(on_host(result), expected)
    u = step["u"]
    gpus.set_current(1)
    names = ["cuda", " CUDA:0 ", "cuda:1", "<CUDA Device 0>"]
    assert [u.read(0, device=name).device[-1] for name in names] == list("1010")
    many, both = u.read_many([1, 2], device="cuda"), step.read(["u", "flags"], device="cuda")
    assert np.array_equal(on_host(many[1]), field()[2]) and both["flags"].dtype == bool
    for action, message in [
        (lambda: step["dates"].read(device="cuda"), "cannot hold"),
        (lambda: u.read(device="cuda", masked=True), "cannot be combined"),
        (lambda: u.read(device="cuda:64"), "0 to 63"),
        (lambda: np.asarray(many[0]), "without `device`"),
        (lambda: copy.deepcopy(many[0]), "cannot be copied"),
    ]:
        with pytest.raises(gstage.Invalid, match=message):
            action()


def take_over(capsule):
    """Does what a consumer of DLPack does, and returns the tensor's deleter, ready to call."""
    api, pointer = ctypes.pythonapi, ctypes.c_void_p
    tensor = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )(capsule, b"dltensor")
    api.PyCapsule_SetName(ctypes.py_object(capsule), b"used_dltensor")
    deleter = ctypes.CFUNCTYPE(None, pointer).from_address(tensor + 56)  # runs without the GIL
    return lambda: deleter(tensor)


@with_mock_driver
def test_gpu_memory_is_used_again_only_after_its_consumers_and_a_wait(gpus, reader):
    with gpus.start().writer() as writer:
        with writer.step() as step:
            step.put("u", field())
        steps = reader()
        u = steps.next_step()["u"]
        first = u.read(device="cuda")
        address, capsule = address_of(first), first.__dlpack__()
        assert gstage._native.describe_dlpack(capsule) == (address, 2, 32, (64, 4096), (4096, 1))
        delete = take_over(capsule)
        del first, capsule
        held = [u.read(device="cuda") for _ in range(3)]
        delete()
        held.append(u.read(device="cuda"))  # this read waits for the GPU
        assert address not in map(address_of, held)
        again = u.read(device="cuda")
        assert address_of(again) == address
        with writer.step() as step:
            step.put("again", again)
    assert np.array_equal(steps.next_step()["again"], field())


def consumer(name):
    """How a library takes an array, where it then has it, and how that gets to the host."""
    cupy = need_gpu()
    library, _, function = name.partition(".")
    if library == "cupy":
        return getattr(cupy, function), lambda a: a.data.ptr, lambda a: a.get()
    if library == "torch":
        torch = pytest.importorskip("torch")
        return getattr(torch, function), lambda a: a.data_ptr(), lambda a: a.cpu().numpy()
    return getattr(need_jax().numpy, function), lambda a: a.unsafe_buffer_pointer(), np.asarray


@pytest.mark.parametrize(
    "name",
    [f"{library}.from_dlpack" for library in ("cupy", "torch", "jax")]
    + ["cupy.asarray", "torch.as_tensor", "jax.asarray"],
)
def test_libraries_take_a_result_without_a_copy_and_keep_it_alive(step_of, name):
    take, pointer, to_host = consumer(name)
    arrays = {"u": field(), "flags": field() % 3 == 0, "z": (field() * 1j).astype("c8")}
    step = step_of(arrays)
    for variable, key in [("u", key) for key in KEYS] + [("flags", ...), ("z", ...)]:
        result = step[variable].read(key, device="cuda")
        taken, address = take(result), address_of(result)
        del result
        gc.collect()
        for _ in range(3):
            step[variable].read((slice(None, None, -1),) * 2, device="cuda")
        assert np.array_equal(to_host(taken), arrays[variable][key])
        assert not address or pointer(taken) == address


def test_a_queued_kernel_reads_a_result_that_has_been_freed(step_of):
    cupy, stream = need_gpu(), make_stream("non-blocking")
    sums, addresses = [], set()
    for number in range(8):
        result = cupy.asarray(step_of({"u": field(number)})["u"].read(device="cuda"))
        addresses.add(result.data.ptr)
        occupy(stream)
        with stream:
            sums.append(result + 1)
        del result
    stream.synchronize()
    assert all(np.array_equal(each.get(), field(i + 1)) for i, each in enumerate(sums))
    assert len(addresses) <= 3


def test_a_read_onto_the_gpu_needs_no_other_library(start):
    need_gpu()
    with start().writer() as writer, writer.step() as step:
        step.put("u", field())
    program = """
import sys, gstage, numpy as np
with gstage.Reader("s") as reader:
    u = reader.next_step()["u"]
    result = u.read(device="cuda:0")
    try:
        u.read(device="cuda:63")
    except gstage.GpuError as error:
        print("GPU 63" in str(error))
assert not {"cupy", "torch", "jax"} & set(sys.modules)
import cupy
print(int(cupy.asarray(result)[-1, -1]))
"""
    done = run(sys.executable, "-c", program)
    assert done.stdout.split() == ["True", str(field().size - 1)], done.stderr
