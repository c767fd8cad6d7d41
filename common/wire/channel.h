/* Length-prefixed frames and descriptors over a stream socket, without ever blocking. */
#ifndef COMMON_WIRE_CHANNEL_H
#define COMMON_WIRE_CHANNEL_H

#include "common/wire/wire.h"

#define CHANNEL_MAX_FRAME (32 * MIB)

typedef struct channel {
    int fd;
    bool closed;  /* the peer is gone, or broke the framing; frames that came before still count */
    bool hung_up; /* sending failed; receiving will notice after the last frames */
    bool takes_fds;
    buffer in, out;
    size_t in_used, out_sent;
    size_t frame_start; /* of the frame being written, if `framing` */
    bool framing;
    VECTOR(int) in_fds, out_fds;
} channel;

/* Takes over `fd`. Descriptors from the peer are dropped unless `takes_fds`. */
channel channel_open(int fd, bool takes_fds);
void channel_close(channel *c);

/* Starts a message in the frame that the next channel_flush ends. */
wire channel_message(channel *c, uint32_t kind);

/* Takes over `fd`, which arrives no later than the messages written after this call. */
void channel_attach(channel *c, int fd);

/* Sends what the socket takes. True when nothing is left. */
bool channel_flush(channel *c);

static inline size_t channel_backlog(const channel *c) {
    return c->out.count - c->out_sent;
}

/* The next whole frame, valid until the next call. False when there is none yet. */
bool channel_receive(channel *c, span *frame);

/* The oldest descriptor received, now the caller's; or -1. */
int channel_take_fd(channel *c);

/* For a Unix socket: the process at the other end must be of this user. */
gstage_status channel_check_peer(int fd, int *pid, gstage_error *error);

/* For a TCP socket: no delay, and a peer that has vanished is noticed in half a minute. */
void channel_tune_tcp(int fd);

/* Sleeps until there is something to receive, or to flush. */
void channel_wait(int fd, bool for_output, int milliseconds);

#endif
