#include "daemon/fabric.h"

#include "daemon/kernel_file.h"

#include <glob.h>
#include <inttypes.h>
#include <unistd.h>

enum { LIST_SIZE = 128, MAX_LAYERS = 8 };

static bool has_port(const char *adapter, uint64_t port) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/ports/%" PRIu64, adapter, port);
    return !access(path, F_OK);
}

static void add_port(const char *adapter, uint64_t port, char devices[LIST_SIZE]) {
    /* An adapter with a device for each port calls each one 1, whatever the interface says. */
    if (!has_port(adapter, port) && has_port(adapter, 1))
        port = 1;
    char item[LIST_SIZE];
    snprintf(item, sizeof item, ",%s:%" PRIu64, strrchr(adapter, '/') + 1, port);
    size_t length = strlen(devices);
    if (!strstr(devices, item) && length + strlen(item) < LIST_SIZE)
        memcpy(devices + length, item, strlen(item) + 1);
}

/* A bond, a VLAN or a partition has no adapter of its own, but links to the interfaces below it. */
static void add_ports_under(const char *interface, int layer, char devices[LIST_SIZE]) {
    char pattern[PATH_MAX];
    glob_t found;
    uint64_t index; /* of the port, from 0 */
    if (!kernel_file_numbers(interface, "dev_port", "", 1, &index))
        index = 0;
    snprintf(pattern, sizeof pattern, "%s/device/infiniband/*", interface);
    if (!glob(pattern, 0, NULL, &found))
        add_port(found.gl_pathv[0], index + 1, devices);
    globfree(&found);
    snprintf(pattern, sizeof pattern, "%s/lower_*", interface);
    if (!glob(pattern, 0, NULL, &found) && layer < MAX_LAYERS)
        for (size_t i = 0; i < found.gl_pathc; i++)
            add_ports_under(found.gl_pathv[i], layer + 1, devices);
    globfree(&found);
}

void fabric_name_devices(const char *interface, char devices[128]) {
    /* A second address has a label such as ib0:1. */
    snprintf(devices, LIST_SIZE, "%.*s", (int)strcspn(interface, ":"), interface);
    char path[LIST_SIZE + 16];
    snprintf(path, sizeof path, "/sys/class/net/%s", devices);
    add_ports_under(path, 0, devices);
}
