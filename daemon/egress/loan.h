/* Lends a tile's chunk to a reader's request. It keeps the chunk in the store for that time, waits
 * until it has landed, and reads it back if it is only on the disk. */
#ifndef DAEMON_EGRESS_LOAN_H
#define DAEMON_EGRESS_LOAN_H

#include "common/codec/chunk.h"
#include "daemon/egress/context.h"

typedef struct lender {
    const egress_context *context;
    bool has_stopped; /* so the workers and the disk are given nothing more */
    bool has_warned;
} lender;

/* Embed this as the first member of the struct that its two functions work on. */
typedef struct tile_loan {
    task task;
    lender *from;
    /* Works on the chunk, on a worker or on one of the disk's threads. It may be NULL. */
    gstage_status (*use)(struct tile_loan *loan);
    /* Follows on the loop thread, also after a failure; and maybe before loan_begin returns. */
    void (*done)(task *loan);
    stored_tile tile; /* from store_find_tile */
    /* The loan sets the rest. */
    gstage_status status;
    log_name log;  /* of a tile that is only on the disk */
    void *loaded;  /* from malloc, with its chunk */
    char *failure; /* why that could not be read */
} tile_loan;

void loan_begin(tile_loan *loan, uint64_t part_id);

/* Gives the chunk back. */
void loan_end(tile_loan *loan);

/* The chunk, as a decoder takes it. */
chunk_claim loan_claim(const tile_loan *loan, size_t elements);

#endif
