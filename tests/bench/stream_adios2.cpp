// The peer: ADIOS2's SST engine with statistics on and a queue of 2. BENCH_SST_TRANSPORT chooses
// its data plane. A build without CUDA is fed through a copy into pinned memory.
#include "tests/bench/stream.h"

#include <adios2.h>
#include <cstdlib>
#include <string>

namespace {

adios2::ADIOS *library;
adios2::IO io;
adios2::Engine engine;

void open(const workload *w, adios2::Mode mode) {
    const char *transport = getenv("BENCH_SST_TRANSPORT");
    library = new adios2::ADIOS;
    io = library->DeclareIO("bench");
    io.SetEngine("SST");
    io.SetParameters({{"QueueLimit", "2"},
                      {"StatsLevel", "1"},
                      {"NetworkInterface", "lo"},
                      {"DataTransport", transport ? transport : "WAN"}});
    engine = io.Open(std::string(getenv("GSTAGE_DIR")) + "/" + w->stream, mode);
}

adios2::Variable<float> variable(const workload *w, size_t number, bool defines) {
    const std::string name = "u" + std::to_string(number);
    const adios2::Variable<float> found = io.InquireVariable<float>(name);
    if (found || !defines)
        return found;
    const adios2::Dims shape(w->array.count, w->array.count + w->array.ndim);
    return io.DefineVariable<float>(name, shape, adios2::Dims(shape.size()), shape);
}

} // namespace

void staging_open_writer(const workload *w) {
    open(w, adios2::Mode::Write);
}

void staging_write(const workload *w) {
    const auto *values = static_cast<const char *>(w->array.data);
#if defined(WITH_CUDA) && !defined(ADIOS2_HAVE_CUDA)
    if (w->array.memory == GSTAGE_MEMORY_GPU)
        values = static_cast<const char *>(gpu_download(values, w->variables * w->pitch));
#endif
    engine.BeginStep();
    for (size_t i = 0; i < w->variables; i++)
        engine.Put(variable(w, i, true), reinterpret_cast<const float *>(values + i * w->pitch));
    engine.EndStep();
}

void staging_close_writer() {
    engine.Close();
    delete library;
}

void staging_open_reader(const workload *w) {
    open(w, adios2::Mode::Read);
}

bool staging_read(const workload *w, char *values) {
    if (engine.BeginStep() != adios2::StepStatus::OK)
        return false;
    for (size_t i = 0; i < w->variables; i++) {
        adios2::Variable<float> found = variable(w, i, false);
        found.SetMemorySpace(adios2::MemorySpace::Host);
        engine.Get(found, reinterpret_cast<float *>(values + i * w->bytes));
    }
    engine.EndStep();
    return true;
}

void staging_close_reader() {
    staging_close_writer();
}
