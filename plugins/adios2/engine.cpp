#include "plugins/adios2/engine.hpp"

#include "plugins/adios2/calls.hpp"

#include <mutex>

namespace gstage::adios {
namespace {

// ADIOS2's object passes the question for its steps on to its plugin, which tells the two's link.
thread_local const Engine *last_asked;

// The files that this process has open as streams. Engines may outlive static objects.
struct OpenFiles {
    std::mutex lock;
    std::map<const Engine *, std::pair<std::string, std::filesystem::path>> streams_and_paths;
};
OpenFiles &open_files = *new OpenFiles;

} // namespace

Engine::Engine(adios2::IO io, adios2::Mode mode)
    : PluginEngineInterface(io, "gstage", mode), io_(core_of<core::IO>(io)),
      settings_(parse_settings(io_.GetParameters())) {
    check_layout(io_);
}

Engine::~Engine() {
    release_stream();
}

void Engine::release_stream() {
    const std::lock_guard guard(open_files.lock);
    open_files.streams_and_paths.erase(this);
}

size_t Engine::Steps() const {
    last_asked = this;
    return known_steps();
}

Engine *Engine::behind(const adios2::plugin::PluginEngine &shell) {
    last_asked = nullptr;
    shell.DoSteps();
    return const_cast<Engine *>(last_asked);
}

std::string Engine::claim_stream() {
    const auto path = (directory_ / shell().name).lexically_normal();
    std::string stream =
        settings_.stream.empty() ? stream_of_file(directory_ / shell().name) : settings_.stream;
    const std::lock_guard guard(open_files.lock);
    for (const auto &[engine, other] : open_files.streams_and_paths)
        if (engine != this && engine->is_reader() == is_reader() && other.first == stream &&
            other.second != path)
            refuse(path, "and " + quote(other.second) + " would both be the stream " +
                             quote(stream) + "; give each a parameter Stream of its own");
    open_files.streams_and_paths[this] = {stream, path};
    return stream;
}

void Engine::say(const std::string &text) {
    if (!shell().comm.Rank() && said_.insert(text).second)
        fprintf(stderr, "gstage: %s\n", text.c_str());
}

core::Engine &Engine::shell() {
    if (shell_)
        return *shell_;
    for (adios2::plugin::PluginEngine *candidate : plugin_engines(io_)) {
        if (behind(*candidate) != this)
            continue;
        hook(*candidate);
        for (const auto &[name, attribute] : io_.GetAttributes())
            attribute_changed(*attribute);
        return *(shell_ = candidate);
    }
    throw std::logic_error("gstage: the engine is used before its Open has returned");
}

} // namespace gstage::adios
