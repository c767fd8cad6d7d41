// The table of a backend that works on host memory, and keeps no state.
#pragma once

#include <gstage/backend.h>

namespace gstage {

constexpr gstage_backend_api hosted_backend(decltype(gstage_backend_api::encode) encode) {
    const auto open = [](const gstage_backend_setup *, gstage_backend_state **state,
                         gstage_device *, int *device_count, gstage_error *) {
        *state = nullptr;
        *device_count = 0;
        return GSTAGE_OK;
    };
    const auto close = [](gstage_backend_state *) {};
    return {GSTAGE_BACKEND_VERSION,
            open,
            close,
            encode,
            nullptr,
            nullptr,
            nullptr,
            nullptr,
            nullptr,
            nullptr};
}

} // namespace gstage
