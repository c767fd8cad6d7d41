/* Reaching a daemon's control socket. */
#ifndef WRITER_DIAL_H
#define WRITER_DIAL_H

#include "common/os/contact.h"
#include "common/os/deadline.h"
#include "common/wire/channel.h"
#include "common/wire/control.h"

/* Each makes one attempt. GSTAGE_NOT_FOUND says that no such daemon is there now. */
gstage_status dial_local(const contact_directory *directory, channel *link, gstage_error *error);

/* The same, given the contact directory's path or NULL. */
gstage_status dial_path(const char *path, channel *link, gstage_error *error);

/* `node` is a name, or "any" to spread ranks over the daemons that take writers. */
gstage_status dial_remote(const contact_directory *directory, const char *node, uint32_t rank,
                          channel *link, char secret[65], gstage_error *error);

/* Starts the first message. */
wire dial_greeting(channel *link, uint32_t kind);

/* Sends what was written, and waits for a message of this kind, which is left in `reply`. */
gstage_status dial_await(channel *link, uint32_t kind, deadline *p, wire *reply,
                         gstage_error *error);

/* The same for CONTROL_REPLY, which a daemon that lives sends at once. */
gstage_status dial_await_reply(channel *link, span *text, gstage_error *error);

#endif
