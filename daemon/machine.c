#include "daemon/machine.h"

#include "common/os/job.h"
#include "common/os/pool.h"
#include "daemon/cgroup.h"
#include "daemon/config/units.h"
#include "daemon/fabric.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <signal.h>
#include <sodium.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

/* Blosc2 would let these override the settings that gstage gives it. */
static void forget_blosc_variables(void) {
    for (size_t i = 0; environ[i];) {
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        if (strncmp(name, "BLOSC_", 6) != 0 || !getenv(name) || unsetenv(name))
            i++;
    }
}

gstage_status machine_prepare(const config *settings, gstage_error *error) {
    umask(0077);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the limit on files applies to shared memory too */
    job_ignore_warnings();
    if (sodium_init() < 0)
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot start libsodium");
    forget_blosc_variables();
    setenv("UCX_RCACHE_ENABLE", "no", 0); /* It needs the hooks that transport_load keeps out. */
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    cpu_set_t cpus;
    if (settings->cpus && !parse_cpus(settings->cpus, &cpus) &&
        sched_setaffinity(0, sizeof cpus, &cpus))
        return FAIL_ERRNO(error, "cpus: this job may use none of CPUs %s", settings->cpus);
    return GSTAGE_OK;
}

/* Batch systems without control groups limit each process instead. */
uint64_t machine_memory(void) {
    static const int resources[] = {RLIMIT_AS, RLIMIT_DATA};
    uint64_t least = min_u64(uv_get_total_memory(), cgroup_memory_limit());
    struct rlimit limit;
    for (size_t i = 0; i < LENGTH(resources); i++)
        if (!getrlimit(resources[i], &limit))
            least = min_u64(least, limit.rlim_cur);
    return least;
}

uint64_t machine_cpus(void) {
    return min_u64((uint64_t)pool_cpu_count(), cgroup_cpu_limit());
}

gstage_status machine_interface(const char *interface, char address[64], char ucx_devices[128],
                                gstage_error *error) {
    struct ifaddrs *all;
    if (getifaddrs(&all))
        return FAIL_ERRNO(error, "cannot list the network interfaces");
    char known[400] = "";
    bool found = false;
    for (const struct ifaddrs *each = all; each && !found; each = each->ifa_next) {
        /* IPv4 addresses come first. Link-local ones, with a %, mean nothing to other nodes. */
        if (!each->ifa_addr ||
            getnameinfo(each->ifa_addr, sizeof(struct sockaddr_in6), address, 64, NULL, 0,
                        NI_NUMERICHOST) ||
            strchr(address, '%'))
            continue;
        found = !strcmp(each->ifa_name, interface) || !strcmp(address, interface);
        if (found)
            fabric_name_devices(each->ifa_name, ucx_devices);
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s (%s)",
                 known[0] ? ", " : "", each->ifa_name, address);
    }
    freeifaddrs(all);
    if (!found)
        return FAIL(error, GSTAGE_INVALID, "listen.interface: this node has no %s, only %s",
                    text_quote(interface).text, known);
    return GSTAGE_OK;
}
