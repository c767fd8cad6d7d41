/* Writes what an item stands for into the index of its part. */
#ifndef DAEMON_INGEST_RECORD_H
#define DAEMON_INGEST_RECORD_H

#include "daemon/ingest/queue.h"

/* The item has a part, and does not end a step. */
void record_item(item *it);

#endif
