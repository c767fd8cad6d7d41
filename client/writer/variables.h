/* What a writer remembers of its variables: the names in the open step, and for each static one
 * whether the daemon has it. A static variable changes as a whole or not at all. */
#ifndef WRITER_VARIABLES_H
#define WRITER_VARIABLES_H

#include "common/map.h"
#include "common/wire/index.h"

typedef struct static_entry static_entry;

/* All zero is an empty one. */
typedef struct variable_book {
    map in_step; /* by a hash of the name, and of whether it is static */
    map statics;
    VECTOR(static_entry *) all;
    VECTOR(static_entry *) pending; /* what the end of the step has to settle; room for them all */
    size_t lost_count;
    size_t last_index, last_place; /* of the last lost one that was asked for */
} variable_book;

void variables_free(variable_book *book);

/* Before a put: fails if the step has the variable whole, or is to have it whole a second time. */
gstage_status variables_check(variable_book *book, const slab_info *info, gstage_error *error);

typedef enum put_outcome {
    PUT_COPIED,
    PUT_RESERVED, /* the caller fills it by the end of the step */
    PUT_FAILED,
    PUT_UNDONE, /* after it had been noted as copied */
} put_outcome;

void variables_note(variable_book *book, const slab_info *info, put_outcome outcome);

typedef enum step_outcome { STEP_ENDED, STEP_CANCELLED, STEP_SKIPPED } step_outcome;

/* What the daemon has to be told of a static variable before the step's end. */
typedef struct withdrawal {
    const char *name; /* NULL when there is no more to tell */
    bool lost;        /* no earlier version stands either */
} withdrawal;

/* Settles the step's static variables, up to the next that the daemon has to be told of. The
 * version of a skipped step is lost, and is told of with the next step that is not. */
withdrawal variables_settle(variable_book *book, uint64_t step, step_outcome outcome);

/* The daemon has refused a step, or is gone; and another has taken its place. */
void variables_lose_step(variable_book *book, uint64_t step);
void variables_lose_all(variable_book *book);
void variables_reconnect(variable_book *book);

/* NULL past the last. */
const char *variables_lost_at(variable_book *book, size_t index);

/* The end of a message about a lost daemon; empty if no static variable is lost. */
phrase variables_describe_lost(variable_book *book);

#endif
