/* Taking over the steps that daemons have left on the disk. A daemon takes those of its own node
 * when it starts. It takes another node's only when they are asked for, since several jobs may
 * share the directory, and only one daemon at a time can serve them. */
#ifndef DAEMON_DISK_TAKEOVER_H
#define DAEMON_DISK_TAKEOVER_H

#include "daemon/disk/context.h"

typedef struct takeover {
    disk_context *disk;
    name_list streams; /* that are asked for */
    bool takes_all;
    disk_layout found;
} takeover;

/* On the writing thread, or before the loop runs. Reads the journals, and claims those it takes. */
void takeover_search(takeover *t);

/* Gives the ledger what was found, and frees the rest. Returns whether a journal was taken. */
bool takeover_apply(takeover *t);

#endif
