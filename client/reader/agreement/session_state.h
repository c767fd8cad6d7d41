/* Where a reader stands with the daemons, as plain data that the agreement's files share. */
#ifndef READER_AGREEMENT_SESSION_STATE_H
#define READER_AGREEMENT_SESSION_STATE_H

#include "common/os/contact.h"
#include "common/wire/protocol.h"

#include <gstage/reader.h>

struct daemon_link;
struct net_message;

/* What a worker says to a daemon and hears from it, in the place of questions and answers. */
typedef struct link_dialect {
    void (*ask)(void *context, struct daemon_link *link);
    bool (*take)(void *context, struct daemon_link *link, struct net_message *received);
    void (*drop)(void *context, struct daemon_link *link);
    void *context;
} link_dialect;

typedef struct session_state {
    contact_directory directory;
    gstage_group group;
    const link_dialect *dialect; /* NULL for a reader */
    seek_request question;       /* no daemon is asked while its stream is empty */
    position next; /* the first step that gstage_next_step has yet to get; run 0 between runs */
    struct {
        uint64_t key, id; /* as the daemons and as users know it */
        bool has_had_step;
        bool loss_told;     /* the caller has been told of a daemon's loss since the last step */
    } run;                  /* that the reader is in, or whose end it has had */
    uint64_t confirmations; /* asked for so far */
    uint64_t index_bytes;   /* received so far */
    gstage_error rejection; /* from a daemon that has turned the reader down */
    char unreachable[100];  /* a node whose daemon listens only on that node */
} session_state;

#endif
