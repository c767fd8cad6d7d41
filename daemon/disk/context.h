/* What the files of this directory share. While a batch or a takeover is with the writing thread,
 * the loop thread changes nothing of this, and that thread only the appenders and recorders. */
#ifndef DAEMON_DISK_CONTEXT_H
#define DAEMON_DISK_CONTEXT_H

#include "common/recording/appender.h"
#include "daemon/disk/layout.h"

/* A daemon writes two logs. The spilled steps and all notes go into the first, which the next
 * daemon takes over. The second is the user's recording. */
typedef enum log_kind { LOG_SPILL, LOG_RECORDING, LOG_KINDS } log_kind;

typedef struct open_log {
    char *directory;
    appender *appender; /* or NULL */
    uint64_t id;        /* or 0; the loop thread may read this at any time */
    uint64_t bytes;     /* of the journal, and for a recording of the data files too */
    int beacon;         /* with the log's id, while it is open */
    double committed_at;
} open_log;

typedef struct disk_context {
    const char *node;
    store *store;
    ledger *ledger;
    open_log logs[LOG_KINDS];
    disk_layout layout;
    uint64_t limit;
    uint64_t earlier_recordings; /* the bytes of this node's other recordings */
    VECTOR(uint64_t) taken;      /* logs whose journals go once this daemon's has their notes */
} disk_context;

#endif
