/* Reads the index of a recorded step, and fills a catalog with it. The two halves are joined by
 * bytes, which the first member of a group sends to the others. Attributes and static variables are
 * read only where they differ from those of the step before. */
#ifndef READER_RECORDING_STEP_LOADER_H
#define READER_RECORDING_STEP_LOADER_H

#include "client/reader/index/catalog.h"
#include "client/reader/recording/run_steps.h"
#include "common/recording/blobs.h"

typedef struct step_loader step_loader;

step_loader *step_loader_create(blob_reader *files); /* NULL if memory ran out */
void step_loader_destroy(step_loader *l);            /* safe on NULL */

/* Appends the changes that turn the catalog of the last step into that of this whole step. */
gstage_status step_loader_read(step_loader *l, const matched_run *run, uint64_t number, buffer *out,
                               gstage_error *error);

/* To be called if the changes of a read have not all reached the catalog. */
void step_loader_forget(step_loader *l);

/* Applies the changes, and seals the catalog. It points into them until it leaves the step. */
gstage_status step_loader_apply(span changes, catalog *c, gstage_error *error);

#endif
