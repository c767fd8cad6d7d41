#include "common/transport.h"

#include "common/plugin.h"
#include "common/util.h"

#include <signal.h>

gstage_status transport_load(const transport_api **api, gstage_error *error) {
    static const int taken[] = {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    struct sigaction before[LENGTH(taken)];
    for (size_t i = 0; i < LENGTH(taken); i++)
        sigaction(taken[i], NULL, &before[i]);
    gstage_status status = plugin_load("transport_ucx", "gstage_transport", TRANSPORT_API_VERSION,
                                       (const void **)api, error);
    for (size_t i = 0; i < LENGTH(taken); i++)
        sigaction(taken[i], &before[i], NULL);
    return status;
}
