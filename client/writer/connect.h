/* Reaching a daemon's control socket. */
#ifndef WRITER_CONNECT_H
#define WRITER_CONNECT_H

#include "common/os/contact.h"
#include "common/os/deadline.h"
#include "common/wire/channel.h"
#include "common/wire/control.h"

/* Each makes one attempt. GSTAGE_NOT_FOUND says that no such daemon is there now. */
gstage_status connect_local(const contact_directory *directory, channel *link, gstage_error *error);

/* Connects on this node, given the contact directory's path, or NULL for the default. */
gstage_status connect_path(const char *path, channel *link, gstage_error *error);

/* `node` is a name, or "any" to spread ranks over the daemons that take writers. */
gstage_status connect_remote(const contact_directory *directory, const char *node, uint32_t rank,
                             channel *link, char secret[65], gstage_error *error);

/* Starts the first message. */
wire connect_greeting(channel *link, uint32_t kind);

/* Sends what was written, and waits for a message of this kind, which is left in `reply`. */
gstage_status connect_await(channel *link, uint32_t kind, deadline *d, wire *reply,
                            gstage_error *error);

/* Waits for CONTROL_REPLY, which a working daemon sends at once, and returns its outcome. */
gstage_status connect_await_reply(channel *link, span *text, gstage_error *error);

#endif
