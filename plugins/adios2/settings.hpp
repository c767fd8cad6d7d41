// The engine's parameters; see docs/adios2.md.
#ifndef PLUGINS_ADIOS2_SETTINGS_HPP
#define PLUGINS_ADIOS2_SETTINGS_HPP

#include <filesystem>
#include <map>
#include <string>

namespace gstage::adios {

struct Settings {
    std::string stream, reader_name, recording;
    double timeout = 0;
    bool best_effort = false, latest = false, include_ended = false;
    bool waits_for_gpu = true, defers_gpu_puts = true;
};

// Passes over the keys that it does not know, since programs set those of other engines.
Settings parse_settings(const std::map<std::string, std::string> &parameters);

// The stream that stands for a file: its real path without ADIOS2's suffix, so that programs share
// a stream just if they would share the file. The start of a path that is too long becomes a
// digest.
std::string stream_of_file(const std::filesystem::path &file);

} // namespace gstage::adios

#endif
