#include "common/os/transport.h"

#include "common/error.h"
#include "common/os/plugin.h"
#include "common/util.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* UCX reads these as it is loaded, and only from the environment. Without the first it would
 * rewrite the code of mmap and brk while other threads run it. Without the second it would let any
 * process of the user trace this one, for a transport that gstage does not use. */
static char *const load_settings[] = {"UCX_MEM_EVENTS=no", "UCX_MODULES=^cma"};

static bool is_load_setting(const char *entry) {
    for (size_t i = 0; i < LENGTH(load_settings); i++)
        if (entry == load_settings[i])
            return true;
    return false;
}

/* Replaces the environment with a copy, with or without those settings. The application's own
 * variables come first, and so take precedence. No copy is ever freed, and setenv is not used,
 * because another thread may be reading the old array. */
static bool replace_environment(bool with_settings) {
    static char **volatile copies[2]; /* This keeps them reachable for a leak checker. */
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **next = copies[with_settings] = calloc(count + LENGTH(load_settings) + 1, sizeof *next);
    if (!next)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!is_load_setting(environ[i]))
            *next++ = environ[i];
    for (size_t i = 0; with_settings && i < LENGTH(load_settings); i++)
        *next++ = load_settings[i];
    __atomic_store_n(&environ, copies[with_settings], __ATOMIC_RELEASE);
    return true;
}

static gstage_status load_ucx(const transport_api **api, gstage_error *error) {
    static const int taken[] = {SIGHUP, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
    if (!replace_environment(true))
        return FAIL_MEMORY(error);
    struct sigaction handlers[LENGTH(taken)];
    for (size_t i = 0; i < LENGTH(taken); i++)
        sigaction(taken[i], NULL, &handlers[i]);
    gstage_status status = plugin_load("transport_ucx", "gstage_transport", TRANSPORT_API_VERSION,
                                       (const void **)api, error);
    for (size_t i = 0; i < LENGTH(taken); i++)
        sigaction(taken[i], &handlers[i], NULL);
    replace_environment(false);
    return status;
}

gstage_status transport_load(const transport_api **api, gstage_error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static const transport_api *loaded;
    static gstage_error failure;
    pthread_mutex_lock(&lock);
    if (!loaded && !failure.status)
        load_ucx(&loaded, &failure);
    pthread_mutex_unlock(&lock);
    *api = loaded;
    return loaded ? GSTAGE_OK : FAIL(error, failure.status, "%s", failure.text);
}
