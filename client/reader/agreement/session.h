/* A reader's session with all daemons of its contact directory: finding them, putting one question
 * to them all, and listening. */
#ifndef READER_AGREEMENT_SESSION_H
#define READER_AGREEMENT_SESSION_H

#include "client/reader/agreement/daemon_link.h"

typedef struct session session;
typedef VECTOR(daemon_link *) daemon_link_list;

/* The caller sets the state's group, and keeps the state until it destroys the session. Returns
 * NULL if memory ran out. */
session *session_create(session_state *state);
void session_destroy(session *s); /* safe on NULL */

/* Locates the contact directory, and starts the network with this many threads. */
gstage_status session_start(session *s, const char *directory, int threads, gstage_error *error);

const daemon_link_list *session_links(const session *s);

/* Finds the link to a daemon, or adds one that is not connected. */
gstage_status session_link_to(session *s, const contact *address, daemon_link **result,
                              gstage_error *error);

/* Connects to new daemons and drops those that have gone, unless it has done so just now. Scans
 * become rarer as time passes after session_begin_wait. */
gstage_status session_scan(session *s, gstage_error *error);
void session_begin_wait(session *s);

/* Puts a new question to every daemon that this member asks. */
void session_ask(session *s, position target, uint32_t aim);

/* The same for the step after the one just opened, which a daemon may be offering already. */
void session_ask_next(session *s);

/* Sends PROTOCOL_FINISH, PROTOCOL_LEAVE, PROTOCOL_ABORT or PROTOCOL_RELEASE with a position. */
void session_tell(session *s, uint32_t kind, position at);

/* Asks for a sign that all which was sent so far, in either direction, has arrived. */
void session_confirm(session *s);
void session_await_confirmation(session *s);

/* Says goodbye, and waits up to a second until the daemons have heard it. */
void session_leave(session *s, bool failed);

/* Waits up to `milliseconds` for answers, and takes them. True if any came. */
bool session_listen(session *s, int milliseconds);

/* A transfer's `is_lost`, with the session as its context. */
bool session_check_lost(void *context, peer *daemon, double quiet_seconds);

#endif
