// gstage's errors as ADIOS2's programs expect them: as exceptions.
#ifndef PLUGINS_ADIOS2_CALLS_HPP
#define PLUGINS_ADIOS2_CALLS_HPP

#include <cstdio>
#include <gstage/types.h>
#include <stdexcept>
#include <string>

extern "C" {
#include "common/text.h"
}

namespace gstage::adios {

// Throws the error of a call that has failed.
inline void check(gstage_status status, const gstage_error &error) {
    if (status != GSTAGE_OK)
        throw std::runtime_error(std::string("gstage: ") + error.text);
}

inline std::string quote(const std::string &name) {
    return text_quote(name.c_str()).text;
}

[[noreturn]] inline void refuse(const std::string &name, const std::string &reason) {
    throw std::invalid_argument("gstage: " + quote(name) + " " + reason);
}

// Makes a writer's call, which takes the address of an error. An ADIOS2 program cannot repeat a
// call that has timed out, so unless it has set a timeout, it waits for a slow reader as it would
// in SST.
template <class Call>
void call_and_wait(bool has_timeout, Call call) {
    gstage_error error;
    gstage_status status;
    while ((status = call(&error)) == GSTAGE_TIMEOUT && !has_timeout)
        fprintf(stderr, "gstage: %s; it goes on waiting\n", error.text);
    check(status, error);
}

} // namespace gstage::adios

#endif
