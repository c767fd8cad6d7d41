/* What a daemon says of a run, and of who is owed its steps. */
#ifndef COMMON_WIRE_LISTING_H
#define COMMON_WIRE_LISTING_H

#include "common/wire/protocol.h"

/* Who has a claim on steps. */
typedef enum holder_state {
    HOLDER_FIRST,    /* whichever reader comes first */
    HOLDER_EXPECTED, /* a reader with a name, which has not come to this run */
    HOLDER_ATTACHED,
    HOLDER_CLOSED,
    HOLDER_FAILED,
    HOLDER_RECORDING,
} holder_state;

extern const char *const holder_state_names[];

typedef struct holder_name {
    name_buffer name; /* empty for a reader without one */
    process_name process;
    bool is_group; /* of workers; it has a name, and no process */
} holder_name;

typedef struct claim_listing {
    holder_name holder;
    uint32_t state;
    bool latest, viewer;
    uint64_t next_step, owed_steps;
    uint64_t workers; /* of a group */
} claim_listing;

typedef VECTOR(claim_listing) claim_listings;

typedef struct run_listing {
    name_buffer stream;
    uint64_t key, age_ms;
    run_marks marks;
    uint32_t size, ranks;
    bool live, cut_short, read, left_behind;
    uint64_t steps, kept_steps, owed_steps, bytes;
    uint64_t disk_steps; /* of those that are kept */
    claim_listings claims;
} run_listing;

/* The run's id as readers get it in gstage_step, once the listing covers every rank. */
static inline uint64_t run_listing_id(const run_listing *listed) {
    return run_marks_id(&listed->marks);
}

/* Reading allocates the claims, which the caller frees whatever the outcome. */
void wire_run_listing(wire *w, run_listing *value);

/* What `gstage discard --reader` takes: the reader's name, or else HOST:PID. */
phrase holder_label(const holder_name *holder);

/* Describes the holder for use in a sentence, with its host, pid and program. */
void holder_describe(const holder_name *holder, holder_state state, char *text, size_t size);

#endif
