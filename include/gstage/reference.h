/* References, with which other processes read the variables of a reader's open step, as the workers
 * of a task scheduler do: link with -lgstage_reader.
 *
 * A reference says where a variable's tiles are, and holds no secret. Whoever opens it is no reader
 * to the daemons: it claims no run, holds no step, and connects only to the daemons whose tiles it
 * reads. The tiles are there while the reader has the step open. Later a read gives the same
 * values, or GSTAGE_STEP_GONE or GSTAGE_DAEMON_LOST. */
#ifndef GSTAGE_REFERENCE_H
#define GSTAGE_REFERENCE_H

#include <gstage/reader.h>

/* Makes a reference to some variables of the open step, with their attributes and those of the
 * stream's that have up to 1 KiB. The caller frees `*reference`. The step must not be a
 * recording's, which any process can open by itself. */
GSTAGE_API gstage_status gstage_reference_make(gstage_reader *reader, const char *const *names,
                                               size_t count, void **reference, size_t *size,
                                               gstage_error *error);

/* Opens a reader of no stream, which gets its steps from gstage_reference_open alone. Of the
 * options, which may be NULL, it uses `timeout`, `threads` and `interrupt`. */
GSTAGE_API gstage_status gstage_reference_reader_open(const gstage_reader_options *options,
                                                      gstage_reader **reader, gstage_error *error);

/* Makes a reference's variables the open step of such a reader, for lookups and reads. The caller
 * keeps the bytes until it opens another, or closes the reader. The daemons are looked for in the
 * contact directory of the reference's maker, and then in this process's default one. */
GSTAGE_API gstage_status gstage_reference_open(gstage_reader *reader, const void *reference,
                                               size_t size, gstage_step *step, gstage_error *error);

/* Sums up the checksums of a recorded variable's chunks, without reading any. Variables with the
 * same digest have the same values, in whichever step or recording. */
GSTAGE_API gstage_status gstage_recorded_digest(gstage_reader *reader, const char *name,
                                                uint64_t *digest, gstage_error *error);

#endif
