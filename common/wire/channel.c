#include "common/wire/channel.h"

#include "common/error.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { FDS_AT_ONCE = 16, READ_SIZE = 65536 };

typedef union fd_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FDS_AT_ONCE * sizeof(int))];
} fd_space;

channel channel_open(int fd, bool takes_fds) {
    return (channel){.fd = fd, .takes_fds = takes_fds};
}

void channel_close(channel *c) {
    if (c->fd >= 0) {
        shutdown(c->fd, SHUT_RDWR); /* a forked process may have the socket too */
        close(c->fd);
    }
    VECTOR_EACH (fd, &c->in_fds)
        close(*fd);
    VECTOR_EACH (fd, &c->out_fds)
        close(*fd);
    free(c->in.items);
    free(c->out.items);
    free(c->in_fds.items);
    free(c->out_fds.items);
    *c = (channel){.fd = -1, .closed = true};
}

wire channel_message(channel *c, uint32_t kind) {
    wire w = wire_writer(&c->out);
    if (!c->framing) {
        c->frame_start = c->out.count;
        c->framing = buffer_append(&c->out, &(uint32_t){0}, sizeof(uint32_t));
        wire_require(&w, c->framing);
    }
    wire_kind(&w, kind);
    return w;
}

void channel_attach(channel *c, int fd) {
    if (VECTOR_PUSH(&c->out_fds, fd))
        return;
    close(fd);
    c->closed = true;
}

static ssize_t send_some(channel *c) {
    size_t fds = min_u64(c->out_fds.count, FDS_AT_ONCE);
    struct iovec data = {c->out.items + c->out_sent,
                         fds < c->out_fds.count ? 1 : channel_backlog(c)};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    fd_space space = {.bytes = {0}};
    if (fds) {
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(fds * sizeof(int));
        space.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(fds * sizeof(int)),
                                        .cmsg_level = SOL_SOCKET,
                                        .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&space.header), c->out_fds.items, fds * sizeof(int));
    }
    ssize_t sent = sendmsg(c->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent > 0) {
        for (size_t i = 0; i < fds; i++)
            close(c->out_fds.items[i]);
        VECTOR_REMOVE(&c->out_fds, 0, fds);
    }
    return sent;
}

bool channel_flush(channel *c) {
    if (c->framing) {
        uint32_t size = (uint32_t)(c->out.count - c->frame_start - sizeof size);
        memcpy(c->out.items + c->frame_start, &size, sizeof size);
        c->framing = false;
    }
    while (channel_backlog(c) && !c->hung_up) {
        ssize_t sent = send_some(c);
        if (sent > 0)
            c->out_sent += (size_t)sent;
        else if (errno == EAGAIN)
            return false;
        else
            c->hung_up = errno != EINTR;
    }
    c->out.count = c->out_sent = 0;
    return true;
}

static void keep_fds(channel *c, struct msghdr *message) {
    for (struct cmsghdr *h = CMSG_FIRSTHDR(message); h; h = CMSG_NXTHDR(message, h)) {
        for (size_t at = 0; h->cmsg_type == SCM_RIGHTS && CMSG_LEN(at) < h->cmsg_len;) {
            int fd;
            memcpy(&fd, CMSG_DATA(h) + at, sizeof fd);
            at += sizeof fd;
            if (!VECTOR_PUSH(&c->in_fds, fd))
                close(fd);
        }
    }
}

static bool receive_some(channel *c) {
    VECTOR_REMOVE(&c->in, 0, c->in_used);
    c->in_used = 0;
    if (!VECTOR_RESERVE(&c->in, READ_SIZE)) {
        c->closed = true;
        return false;
    }
    fd_space space;
    struct iovec data = {c->in.items + c->in.count, c->in.capacity - c->in.count};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = c->takes_fds ? &space : NULL,
                             .msg_controllen = c->takes_fds ? sizeof space : 0};
    ssize_t size = recvmsg(c->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size <= 0) {
        c->closed = size == 0 || (errno != EAGAIN && errno != EINTR);
        return false;
    }
    keep_fds(c, &message);
    c->in.count += (size_t)size;
    return true;
}

bool channel_receive(channel *c, span *frame) {
    do {
        uint32_t size;
        size_t held = c->in.count - c->in_used;
        if (held < sizeof size)
            continue;
        memcpy(&size, c->in.items + c->in_used, sizeof size);
        if (size > CHANNEL_MAX_FRAME) {
            c->closed = true;
        } else if (held - sizeof size >= size) {
            *frame = (span){c->in.items + c->in_used + sizeof size, size};
            c->in_used += sizeof size + size;
            return true;
        }
    } while (!c->closed && receive_some(c));
    return false;
}

int channel_take_fd(channel *c) {
    if (!c->in_fds.count)
        return -1;
    int fd = c->in_fds.items[0];
    VECTOR_REMOVE(&c->in_fds, 0, 1);
    return fd;
}

gstage_status channel_check_peer(int fd, int *pid, gstage_error *error) {
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
        return FAIL_ERRNO(error, "cannot learn who is at the other end of the control socket");
    if (peer.uid != geteuid())
        return FAIL(error, GSTAGE_REFUSED,
                    "user %u cannot talk to user %u: a daemon serves its own user",
                    (unsigned)geteuid(), (unsigned)peer.uid);
    *pid = peer.pid;
    return GSTAGE_OK;
}

void channel_tune_tcp(int fd) {
    static const int options[][3] = {{IPPROTO_TCP, TCP_NODELAY, 1},
                                     {SOL_SOCKET, SO_KEEPALIVE, 1},
                                     {IPPROTO_TCP, TCP_KEEPIDLE, 1},
                                     {IPPROTO_TCP, TCP_KEEPINTVL, 1},
                                     {IPPROTO_TCP, TCP_KEEPCNT, 30}};
    for (size_t i = 0; i < LENGTH(options); i++)
        setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
}

void channel_wait(int fd, bool for_output, int milliseconds) {
    poll(&(struct pollfd){.fd = fd, .events = POLLIN | (for_output ? POLLOUT : 0)}, 1,
         milliseconds);
}
