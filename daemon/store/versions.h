/* The versions of one rank's attributes and static variables. A version applies from the step in
 * which it was put until the step that replaces it, and is kept while one of those steps is. */
#ifndef DAEMON_VERSIONS_H
#define DAEMON_VERSIONS_H

#include "daemon/store/part.h"

typedef struct versions versions;

versions *versions_create(store *s);
void versions_destroy(versions *all);

/* The current version with that key, or NULL. */
const part *versions_current(const versions *all, uint64_t key);

/* Takes over a sealed part. Steps come in order. */
void versions_add(versions *all, part *p, uint64_t step);

/* No step from `first` up to `end` is kept, so the versions that apply only to those go. */
void versions_prune(versions *all, uint64_t first, uint64_t end);

/* Whether any version was put after this step. */
bool versions_changed_after(const versions *all, uint64_t step);

typedef void part_visitor(void *context, part *p);

/* Visits the versions that apply to `step` and were put in step `since` or later. */
void versions_visit(const versions *all, uint64_t since, uint64_t step, part_visitor *visit,
                    void *context);

#endif
