// The peer: ADIOS2. It streams through SST with a queue of 2, and records with BP5. The setting
// `parameters` has further parameters for the engine.
//
// It finds each block's range, as gstage does. But a build without CUDA gets and gives GPU arrays
// through a copy in pinned host memory, and then finds none: on the CPU that would take longer than
// all else, where a build with CUDA needs a millisecond. With the setting `direct` it passes its
// GPU arrays as a build with CUDA does, which is how it runs under gstage's engine.
#include <adios2.h>
#include <cmath>
#include <cstring>
#include <string>

#include "tests/bench/stream/settings.h"
#include "tests/bench/stream/staging.h"

namespace {

adios2::ADIOS *library;
adios2::IO io;
adios2::Engine engine;
char *pinned;

void open(const workload *w, adios2::Mode mode) {
#ifndef ADIOS2_HAVE_CUDA
    if (w->block.memory == GSTAGE_MEMORY_GPU && !setting_is("direct", "1"))
        pinned = w->on->allocate_staging(w->variables * w->pitch);
#endif
    library = new adios2::ADIOS;
    io = library->DeclareIO("bench");
    io.SetEngine(w->recording ? "BP5" : "SST");
    io.SetParameters(std::string("StatsLevel=") + setting_text("statistics", pinned ? "0" : "1") +
                     "," + setting_text("parameters", "Verbose=0"));
    if (!w->recording)
        io.SetParameters({{"QueueLimit", "2"},
                          {"RendezvousReaderCount", setting_text("readers", "1")},
                          {"NetworkInterface", "lo"}});
    io.SetParameter("Stream", w->stream); // for gstage's engine
    const std::string directory = w->recording ? w->recording : setting_text("contact", ".");
    engine = io.Open(directory + "/" + w->stream, mode);
}

template <class T>
void put(const workload *w, size_t number, const char *values) {
    const std::string name = "u" + std::to_string(number);
    const adios2::Dims shape(w->block.count, w->block.count + w->block.ndim);
    adios2::Variable<T> found = io.InquireVariable<T>(name);
    if (!found)
        found = io.DefineVariable<T>(name, shape, adios2::Dims(shape.size()), shape);
    engine.Put(found, reinterpret_cast<const T *>(values));
}

template <class T>
void get(const workload *w, size_t number, char *values) {
    adios2::Variable<T> found = io.InquireVariable<T>("u" + std::to_string(number));
    if (pinned || w->block.memory == GSTAGE_MEMORY_HOST)
        found.SetMemorySpace(adios2::MemorySpace::Host);
    const int ndim = w->block.ndim;
    if (memcmp(w->count, w->block.count, sizeof w->count) != 0)
        found.SetSelection({{w->start, w->start + ndim}, {w->count, w->count + ndim}});
    engine.Get(found, reinterpret_cast<T *>(values));
}

} // namespace

void staging_open_writer(const workload *w) {
    open(w, adios2::Mode::Write);
}

void staging_write(const workload *w, const char *values) {
    if (pinned) {
        w->on->copy(pinned, values, w->variables * w->pitch);
        w->on->wait();
        values = pinned;
    }
    engine.BeginStep();
    for (size_t i = 0; i < w->variables; i++)
        (w->block.type == GSTAGE_FLOAT32   ? put<float>
         : w->block.type == GSTAGE_FLOAT64 ? put<double>
                                           : put<int32_t>)(w, i, values + i * w->pitch);
    engine.EndStep();
}

// ADIOS2 has no call that waits for an asynchronous write, short of closing.
void staging_flush(const workload *) {}

void staging_close_writer() {
    engine.Close();
    delete library;
}

void staging_open_reader(const workload *w) {
    open(w, adios2::Mode::Read);
}

char *staging_read(const workload *w, char *values) {
    if (engine.BeginStep() != adios2::StepStatus::OK)
        return nullptr;
    char *into = pinned ? pinned : values;
    for (size_t i = 0; i < w->variables; i++)
        (w->block.type == GSTAGE_FLOAT32   ? get<float>
         : w->block.type == GSTAGE_FLOAT64 ? get<double>
                                           : get<int32_t>)(w, i, into + i * w->pitch);
    engine.EndStep();
    if (pinned)
        w->on->copy(values, pinned, w->variables * w->pitch);
    w->on->wait();
    return values;
}

void staging_close_reader() {
    staging_close_writer();
}
