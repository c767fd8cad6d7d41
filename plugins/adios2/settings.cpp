#include "plugins/adios2/settings.hpp"

#include "plugins/adios2/table.h"

#include <algorithm>
#include <charconv>
#include <gstage/types.h>
#include <stdexcept>

namespace gstage::adios {
namespace {

[[noreturn]] void reject(const std::string &key, const std::string &value, const char *expected) {
    throw std::invalid_argument("gstage: the engine's parameter " + key + " is \"" + value +
                                "\", but must be " + expected);
}

// The word in lower case, without the spaces around it.
std::string plain(std::string word) {
    word.erase(word.find_last_not_of(" \t\r\n") + 1).erase(0, word.find_first_not_of(" \t\r\n"));
    for (char &letter : word)
        letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
    return word;
}

bool is_among(const std::string &word, std::initializer_list<const char *> words) {
    return std::find(words.begin(), words.end(), plain(word)) != words.end();
}

bool parse_switch(const std::string &key, const std::string &value) {
    if (is_among(value, {"on", "true", "yes", "1"}))
        return true;
    if (!is_among(value, {"off", "false", "no", "0"}))
        reject(key, value, "on or off");
    return false;
}

double parse_seconds(const std::string &key, const std::string &value) {
    const std::string text = plain(value);
    const char *end = text.data() + text.size();
    double seconds = 0;
    if (std::from_chars(text.data(), end, seconds).ptr != end || !(seconds > 0))
        reject(key, value, "a positive number of seconds");
    return seconds;
}

} // namespace

Settings parse_settings(const std::map<std::string, std::string> &parameters) {
    Settings settings;
    for (const auto &[key, value] : parameters) {
        const std::string word = plain(key);
        if (word == "stream")
            settings.stream = value;
        else if (word == "readername")
            settings.reader_name = value;
        else if (word == "recording")
            settings.recording = value;
        else if (word == "timeout")
            settings.timeout = parse_seconds(key, value);
        else if (word == "besteffort")
            settings.best_effort = parse_switch(key, value);
        else if (word == "alwaysprovidelatesttimestep")
            settings.latest = parse_switch(key, value);
        else if (word == "includeended" || word == "include_ended")
            settings.include_ended = parse_switch(key, value);
        else if (word == "defergpuputs")
            settings.defers_gpu_puts = parse_switch(key, value);
        else if (word == "waitforgpu")
            settings.waits_for_gpu = parse_switch(key, value);
    }
    return settings;
}

std::string stream_of_file(const std::filesystem::path &file) {
    auto path = std::filesystem::weakly_canonical(file.has_filename() ? file : file.parent_path());
    if (is_among(path.extension(), {ADIOS2_SUFFIXES}))
        path.replace_extension();
    std::string name = path;
    if (name.size() <= GSTAGE_MAX_NAME)
        return name;
    const std::string digest = std::to_string(std::hash<std::string>()(name));
    const size_t cut = name.find('/', name.size() - GSTAGE_MAX_NAME + digest.size());
    return name.replace(0, cut, digest);
}

} // namespace gstage::adios
