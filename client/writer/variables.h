/* What a writer remembers of its variables: the names in the open step, and for each static one
 * whether the daemon has it. A static variable changes as a whole or not at all. */
#ifndef WRITER_VARIABLES_H
#define WRITER_VARIABLES_H

#include "common/wire/index.h"

typedef struct variable_table variable_table;

/* NULL if memory runs out; and destroying is safe on NULL. */
variable_table *variables_create(void);
void variables_destroy(variable_table *table);

/* Before a put: fails if the step has the variable already, and either put is all of it. */
gstage_status variables_check(variable_table *table, const slab_info *info, gstage_error *error);

/* Takes note if the attribute says that blocks may overlap. False if memory runs out. */
bool variables_note_attribute(variable_table *table, const attribute_record *record);

typedef enum put_outcome {
    PUT_COPIED,
    PUT_RESERVED, /* the caller fills it by the end of the step */
    PUT_FAILED,
    PUT_UNDONE, /* after it had been noted as copied */
} put_outcome;

void variables_note(variable_table *table, const slab_info *info, put_outcome outcome);

typedef enum step_outcome { STEP_ENDED, STEP_CANCELLED, STEP_SKIPPED } step_outcome;

/* What the daemon has to be told of a static variable before the step's end. */
typedef struct withdrawal {
    const char *name; /* NULL when there is no more to tell */
    bool lost;        /* no earlier version stands either */
} withdrawal;

/* Applies the step's changes to its static variables, and stops at each that the daemon has to be
 * told of; so it is called until the name is NULL. A version that was put in a skipped step is
 * lost, which the daemon is told at the end of the next step that is not skipped. */
withdrawal variables_end_step(variable_table *table, uint64_t step, step_outcome outcome);

/* Whether variables_end_step may have anything to tell. */
bool variables_have_pending(const variable_table *table);

/* These note that the daemon has refused a step, that it is gone, and that there is a new one. */
void variables_lose_step(variable_table *table, uint64_t step);
void variables_lose_all(variable_table *table);
void variables_reconnect(variable_table *table);

/* The name of a static variable that the daemon lacks, or NULL past the last. */
const char *variables_lost_at(variable_table *table, size_t index);

/* The end of a message about a lost daemon; empty if no static variable is lost. */
phrase variables_describe_lost(variable_table *table);

#endif
