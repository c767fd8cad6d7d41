/* Writers and readers on a communicator: link with -lgstage_mpi. */
#ifndef GSTAGE_MPI_H
#define GSTAGE_MPI_H

#include <gstage/reader.h>
#include <gstage/writer.h>
#include <mpi.h>

/* Collective, and the only call on the writer that is. It sets `rank`, `size` and `run` of the
 * options, and fails on every rank if it fails on one. */
GSTAGE_API gstage_status gstage_mpi_writer_open(const char *stream, MPI_Comm comm,
                                                const gstage_writer_options *options,
                                                gstage_writer **writer, gstage_error *error);

/* Collective, as are next, seek, finish and close on the reader; reads are each rank's own. Close
 * it before MPI_Finalize. */
GSTAGE_API gstage_status gstage_mpi_reader_open(const char *stream, MPI_Comm comm,
                                                const gstage_reader_options *options,
                                                gstage_reader **reader, gstage_error *error);

/* Opens a recording in the same way; see gstage_recording_open. Rank 0 alone reads its index. */
GSTAGE_API gstage_status gstage_mpi_recording_open(const char *recording, const char *stream,
                                                   uint64_t run, MPI_Comm comm,
                                                   const gstage_reader_options *options,
                                                   gstage_reader **reader, gstage_error *error);

#endif
