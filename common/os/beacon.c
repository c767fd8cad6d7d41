#include "common/os/beacon.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int open_socket(uint64_t id, bool binds) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "gstage-beacon-%016" PRIx64, id);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !(binds ? bind(fd, (struct sockaddr *)&address, sizeof address)
                          : connect(fd, (struct sockaddr *)&address, sizeof address)))
        return fd;
    close(fd);
    return -1;
}

int beacon_open(uint64_t id) {
    int fd = open_socket(id, true);
    if (fd >= 0)
        shutdown(fd, SHUT_RD); /* Nobody is to send it anything. */
    return fd;
}

void beacon_close(int fd) {
    if (fd >= 0)
        close(fd);
}

bool beacon_is_open(uint64_t id) {
    int fd = open_socket(id, false);
    beacon_close(fd);
    return fd >= 0;
}
