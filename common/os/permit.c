#include "common/os/permit.h"

#include "common/wire/channel.h"

#include <sys/socket.h>
#include <unistd.h>

/* How long to wait for the answer. A daemon that is slower still gives the permit, only later. */
enum { ANSWER_MS = 200 };

struct sockaddr_un permit_address(const contact *daemon) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "gstage-permits-%s", daemon->id);
    return address;
}

int permit_request(const contact *daemon) {
    struct sockaddr_un address = permit_address(daemon);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    int pid;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) ||
        channel_check_peer(fd, &pid, NULL) ||
        send(fd, daemon->secret, strlen(daemon->secret), MSG_NOSIGNAL) < 0) {
        close(fd);
        return -1;
    }
    channel_wait(fd, false, ANSWER_MS);
    return fd;
}
