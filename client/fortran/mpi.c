/* The procedures that gstage_mpi.f90 declares. */
#include "client/fortran/arguments.h"
#include "client/mpi/running.h"

#include <gstage/mpi.h>

/* A type(MPI_Comm) holds nothing but the integer handle. Converting one aborts unless MPI runs. */
static gstage_status comm_from(argument handle, MPI_Comm *comm, gstage_error *error) {
    if (handle->rank || handle->elem_len != sizeof(MPI_Fint) || handle->type == CFI_type_float)
        return FAIL(error, GSTAGE_INVALID, "`comm` must be a type(MPI_Comm) or an integer");
    *comm = mpi_is_running() ? MPI_Comm_f2c(*(const MPI_Fint *)handle->base_addr) : MPI_COMM_NULL;
    return GSTAGE_OK;
}

GSTAGE_API void gstage_fortran_mpi_writer_open(gstage_writer **w, argument stream, argument handle,
                                               outcome *o, argument directory,
                                               const double *timeout, argument best_effort) {
    string name, path;
    MPI_Comm comm;
    MUST(o, outcome_begin(o, *w, false, "writer"));
    MUST(o, comm_from(handle, &comm, &o->error));
    gstage_writer_options options = {.directory = string_or_null(directory, &path),
                                     .timeout = timeout ? *timeout : 0};
    MUST(o, flag_from(best_effort, "best_effort", &options.best_effort, &o->error));
    MUST(o, gstage_mpi_writer_open(string_from(stream, &name), comm, &options, w, &o->error));
}

GSTAGE_API void gstage_fortran_mpi_reader_open(gstage_reader **r, argument stream, argument handle,
                                               outcome *o, argument directory,
                                               const double *timeout, const int *mode,
                                               argument name, argument every, argument skip_ended,
                                               const int *threads, argument include_ended,
                                               argument viewer) {
    string own;
    reader_settings s;
    MPI_Comm comm;
    MUST(o, outcome_begin(o, *r, false, "reader"));
    MUST(o, comm_from(handle, &comm, &o->error));
    MUST(o, reader_settings_from(directory, timeout, mode, name, every, skip_ended, threads,
                                 include_ended, viewer, &s, &o->error));
    MUST(o, gstage_mpi_reader_open(string_from(stream, &own), comm, &s.options, r, &o->error));
}

GSTAGE_API void gstage_fortran_mpi_recording_open(gstage_reader **r, argument recording,
                                                  argument stream, argument handle, outcome *o,
                                                  argument run, const double *timeout,
                                                  const int *mode, argument every,
                                                  const int *threads) {
    string own;
    uint64_t id = 0;
    reader_settings s;
    MPI_Comm comm;
    MUST(o, outcome_begin(o, *r, false, "reader"));
    MUST(o, comm_from(handle, &comm, &o->error));
    MUST(o, number_from(run, "run", &id, &o->error));
    MUST(o, reader_settings_from(NULL, timeout, mode, NULL, every, NULL, threads, NULL, NULL, &s,
                                 &o->error));
    MUST(o,
         gstage_mpi_recording_open(string_from(recording, &s.directory), string_from(stream, &own),
                                   id, comm, &s.options, r, &o->error));
}
