// The peer: ADIOS2's SST engine with statistics on and a queue of 2. BENCH_SST_TRANSPORT chooses
// its data plane. A build without CUDA is fed through a copy into pinned memory.
#include "tests/bench/stream.h"

#include <adios2.h>
#include <cstdlib>
#include <cstring>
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
                      {"RendezvousReaderCount", std::to_string(w->readers)},
                      {"NetworkInterface", "lo"},
                      {"DataTransport", transport ? transport : "WAN"}});
    const char *directory = getenv("GSTAGE_DIR");
    engine = io.Open(std::string(directory ? directory : ".") + "/" + w->stream, mode);
}

template <class T>
void put(const workload *w, size_t number, const char *values) {
    const std::string name = "u" + std::to_string(number);
    const adios2::Dims shape(w->array.count, w->array.count + w->array.ndim);
    adios2::Variable<T> found = io.InquireVariable<T>(name);
    if (!found)
        found = io.DefineVariable<T>(name, shape, adios2::Dims(shape.size()), shape);
    engine.Put(found, reinterpret_cast<const T *>(values));
}

template <class T>
void get(const workload *w, size_t number, char *values) {
    adios2::Variable<T> found = io.InquireVariable<T>("u" + std::to_string(number));
    found.SetMemorySpace(adios2::MemorySpace::Host);
    if (memcmp(w->count, w->array.count, sizeof w->count) != 0)
        found.SetSelection({{w->start, w->start + 3}, {w->count, w->count + 3}});
    engine.Get(found, reinterpret_cast<T *>(values));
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
        (w->array.type == GSTAGE_FLOAT32   ? put<float>
         : w->array.type == GSTAGE_FLOAT64 ? put<double>
                                           : put<int32_t>)(w, i, values + i * w->pitch);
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
    for (size_t i = 0; i < w->variables; i++)
        (w->array.type == GSTAGE_FLOAT32   ? get<float>
         : w->array.type == GSTAGE_FLOAT64 ? get<double>
                                           : get<int32_t>)(w, i, values + i * w->bytes);
    engine.EndStep();
    return true;
}

void staging_close_reader() {
    staging_close_writer();
}
