/* Hands the tiles of one read to the reader's threads, and collects their failures. */
#ifndef READER_DECODING_H
#define READER_DECODING_H

#include "client/reader/plan.h"

#include <stdatomic.h>

typedef struct decoding {
    gstage_reader *reader;
    size_t awaited;        /* errands whose tiles have yet to come */
    atomic_size_t held;    /* the cost of those asked for and not yet decoded */
    struct chore *filling; /* tiles that wait for company */
    atomic_size_t running;
    atomic_int failures;
    gstage_error failure; /* the first */
} decoding;

/* A tile that has come. */
typedef struct arrival {
    errand *errand;
    uint64_t checksum;
    int pid; /* if the chunk is at `address` in that process; or 0 */
    uint64_t address;
} arrival;

/* Takes over the chunk. */
gstage_status decoding_add(decoding *d, arrival tile, zmq_msg_t *chunk, gstage_error *error);

/* Adds the tiles that came along with the index, or whose addresses did. */
gstage_status decoding_add_carried(decoding *d, errand_list *errands, gstage_error *error);

/* Decodes the tiles that wait for company, before the caller waits for more. */
void decoding_flush(decoding *d);

/* Tiles that are still waiting are passed over. */
void decoding_fail(decoding *d, const gstage_error *cause);

/* Helps the threads, waits for them, and returns the first failure. */
gstage_status decoding_finish(decoding *d, gstage_error *error);

#endif
