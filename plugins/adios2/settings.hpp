// The engine's parameters; see docs/adios2.md.
#ifndef PLUGINS_ADIOS2_SETTINGS_HPP
#define PLUGINS_ADIOS2_SETTINGS_HPP

#include <map>
#include <string>

namespace gstage::adios {

struct Settings {
    std::string stream, reader_name, recording;
    double timeout = 0;
    bool best_effort = false, latest = false;
    bool waits_for_gpu = true, defers_gpu_puts = true;
};

// Passes over the keys that it does not know, since programs set those of other engines.
Settings parse_settings(const std::map<std::string, std::string> &parameters);

// The stream that stands for a file: its name, without directories and ADIOS2's suffix.
std::string stream_of_file(const std::string &path);

} // namespace gstage::adios

#endif
