/* What a writer's attributes declare about the values of its variables: their NumPy type, which of
 * them are missing, and which are ghost cells. Each slab takes a copy of the first two into the
 * index, so that a reader can tell by which rules the slab was encoded. */
#ifndef DAEMON_INGEST_DECLARATIONS_H
#define DAEMON_INGEST_DECLARATIONS_H

#include "common/wire/index.h"

typedef struct declarations declarations;

declarations *declarations_create(void);
void declarations_destroy(declarations *all);

/* Returns true if the attribute declares missing values. */
bool declarations_add(declarations *all, const attribute_record *record);

/* Sets the record's `meaning`. `configured` is the configuration's fill value, or NaN. */
void declarations_apply(const declarations *all, slab_record *record, long double configured);

/* Adds the missing values that have been declared since declarations_apply. */
void declarations_apply_late(const declarations *all, slab_record *record);

/* The slab's block without its ghost layers, in the variable's shape. */
box declarations_find_interior(const declarations *all, const slab_info *info);

#endif
