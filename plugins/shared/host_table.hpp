// The table of a backend that works on host memory, and so has no arenas.
#pragma once

#include <gstage/backend.h>

namespace gstage {

inline gstage_status open_without_state(const gstage_backend_setup *, gstage_backend_state **state,
                                        gstage_device *, int *device_count, gstage_error *) {
    *state = nullptr;
    *device_count = 0;
    return GSTAGE_OK;
}

inline void close_without_state(gstage_backend_state *) {}

constexpr gstage_backend_api
host_backend_table(decltype(gstage_backend_api::encode) encode,
                   decltype(gstage_backend_api::open) open = open_without_state,
                   decltype(gstage_backend_api::close) close = close_without_state) {
    gstage_backend_api table = {};
    table.version = GSTAGE_BACKEND_VERSION;
    table.open = open;
    table.close = close;
    table.encode = encode;
    return table;
}

} // namespace gstage
