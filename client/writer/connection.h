/* A writer's connection to one daemon, with the arenas and the send window that end with it. */
#ifndef WRITER_CONNECTION_H
#define WRITER_CONNECTION_H

#include "client/writer/step_state.h"
#include "client/writer/window.h"
#include "common/os/contact.h"

typedef struct connection connection;

/* What is known of the daemon. */
typedef struct daemon_status {
    gstage_error lost;    /* why the connection is of no more use */
    gstage_error blocked; /* why the daemon takes nothing more for now */
    gstage_error disk;    /* why its disk takes no steps */
    bool is_loss_reported;
    bool has_welcomed; /* a best-effort writer goes on without waiting for that */
    control_welcome welcome;
    control_progress progress;
} daemon_status;

/* The daemon's messages update `step` and `identity`. NULL if memory runs out. */
connection *connection_create(step_state *step, control_open *identity);

/* Waits until there is a daemon, and it has welcomed the writer. */
gstage_status connection_open(connection *c, const contact_directory *directory, deadline *d,
                              gstage_error *error);

/* Connects once, without waiting for the welcome. After a failure, the connection is lost. */
bool connection_try_open(connection *c, const contact_directory *directory);

/* Waits for the GPUs' copies, and frees the connection. Returns false if a GPU may still write to
 * the arenas, whose memory then stays mapped, since a fault would end its context. Safe on NULL. */
bool connection_close(connection *c, deadline *d);

const daemon_status *connection_status(const connection *c);
channel *connection_channel(connection *c);
arena_set *connection_arenas(connection *c);
send_window *connection_window(connection *c);

/* To be called with every message once it has been written to the channel. */
void connection_check(connection *c, const wire *message);

/* Writes a message that has no fields. */
void connection_write(connection *c, uint32_t kind);

/* Handles what the daemon has sent, without waiting. */
void connection_receive(connection *c);

/* The same, and fails if the daemon is lost. */
gstage_status connection_poll(connection *c, gstage_error *error);

/* Sends what was written, sleeps without the lock until something may have changed, and polls. */
gstage_status connection_wait(connection *c, deadline *d, const char *for_what,
                              gstage_error *error);

/* Waits until the socket has taken all that was written. */
gstage_status connection_send_all(connection *c, deadline *d, gstage_error *error);

/* Waits until the send window has room for another message. */
gstage_status connection_await_window(connection *c, deadline *d, gstage_error *error);

/* Waits for room in an arena and in the send window, and asks the daemon for segments as needed. */
gstage_status connection_await_room(connection *c, room_request *request, deadline *d,
                                    allocation *found, gstage_error *error);

#endif
