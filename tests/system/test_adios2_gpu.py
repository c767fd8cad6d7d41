"""The ADIOS2 engine on a real GPU, with builds of ADIOS2 that have CUDA and that lack it."""

import os
from pathlib import Path

import numpy as np
import pytest
from adios2_programs import PROGRAMS, Comparison, must, plugin
from gpu_work import make_stream, occupy
from harness import MIB, need_gpu, need_program


@pytest.fixture
def cuda_program(tmp_path):
    need_gpu()
    prefix = Path(os.environ.get("ADIOS2_CUDA_PREFIX") or pytest.skip("needs ADIOS2_CUDA_PREFIX"))
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Xlinker=-rpath,{prefix}/lib"]
    source = PROGRAMS / "gpu_arrays.cu"
    must(need_program("nvcc"), source, "-o", "gpu_arrays", *flags, "-ladios2_cxx", cwd=tmp_path)
    return "../gpu_arrays"


def test_a_build_with_cuda_gets_what_files_give_it(cuda_program, start, tmp_path):
    start()
    comparison = Comparison(tmp_path)
    write, host, gpu = (f"{cuda_program} {task} flow.bp" for task in ("write", "host", "gpu"))
    assert comparison.expect_the_same(write, host).count("blocks: 5 4 6") == 3
    assert comparison.expect_the_same(write, gpu, "gstage.xml").count("blocks: 6 4 5") == 3


@pytest.mark.parametrize("kind", ["legacy", "per-thread", "blocking", "non-blocking"])
def test_puts_and_gets_race_with_no_kernel(start, kind):
    """ADIOS2 is told of no stream. The arrays are small and large, which take different ways."""
    cupy, adios2, stream = need_gpu(), pytest.importorskip("adios2"), make_stream(kind)
    start(host="512M")
    mode, library = adios2.bindings.Mode, adios2.Adios()
    arrays = {"small": cupy.zeros(1000, "f4"), "large": cupy.zeros(8 * MIB, "f4")}

    def open_stream(name, how):
        io = library.declare_io(name)
        io.set_engine("plugin")
        io.set_parameters({"PluginName": "gstage", "PluginLibrary": str(plugin()), "Stream": "s"})
        return io, io.open("s", how)

    def fill(value, seconds):
        occupy(stream, seconds)
        with stream:
            for array in arrays.values():
                array.fill(value)

    io, engine = open_stream("writer", mode.Write)
    variables = {
        name: io.define_variable(name, np.zeros(1, "f4"), [array.size], [0], [array.size])
        for name, array in arrays.items()
    }
    for step, how in enumerate([mode.Deferred, mode.Deferred, mode.Sync]):
        engine.begin_step()
        fill(step + 1, 0.03)
        for name, array in arrays.items():
            engine.impl.Put(variables[name].impl, array.data.ptr, how)
        engine.end_step()
        fill(-1, 0)
    engine.close()

    io, engine = open_stream("reader", mode.Read)
    for step in range(3):
        assert engine.begin_step() == adios2.bindings.StepStatus.OK
        fill(-2, 0.03)
        for name, array in arrays.items():
            engine.impl.Get(io.inquire_variable(name).impl, array.data.ptr, mode.Deferred)
        engine.end_step()
        with stream:
            assert all((array == step + 1).all() for array in arrays.values())
    engine.close()
