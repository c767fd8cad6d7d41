#include "client/mpi/running.h"
#include "common/error.h"
#include "common/wire/protocol.h"

#include <gstage/mpi.h>
#include <limits.h>
#include <sys/random.h>

/* A duplicate of the caller's communicator, on which MPI returns errors rather than abort. */
typedef struct party {
    MPI_Comm comm;
    int rank, size;
    int *sizes, *offsets;
} party;

static gstage_status check(int result, gstage_error *error) {
    if (result == MPI_SUCCESS)
        return GSTAGE_OK;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(result, text, &(int){0});
    return FAIL(error, GSTAGE_SYSTEM_ERROR, "MPI failed: %.900s", text);
}

static void party_free(void *context) {
    party *p = context;
    if (mpi_is_running())
        MPI_Comm_free(&p->comm);
    free(p);
}

static gstage_status party_create(MPI_Comm comm, party **result, gstage_error *error) {
    if (!mpi_is_running() || comm == MPI_COMM_NULL)
        return FAIL(error, GSTAGE_BAD_STATE, "MPI is not initialized, or the communicator is null");
    int size;
    TRY(check(MPI_Comm_size(comm, &size), error));
    party *p = malloc(sizeof *p + 2 * (size_t)size * sizeof(int));
    if (!p)
        return FAIL_MEMORY(error);
    *p = (party){.size = size, .sizes = (int *)(p + 1), .offsets = (int *)(p + 1) + size};
    gstage_status status = check(MPI_Comm_dup(comm, &p->comm), error);
    if (status) {
        free(p);
        return status;
    }
    MPI_Comm_set_errhandler(p->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(p->comm, &p->rank);
    *result = p;
    return GSTAGE_OK;
}

/* Every rank gets the failure of the lowest rank that had one. */
static gstage_status agree(const party *p, gstage_error *own, gstage_error *error) {
    int first = own->status ? p->rank : p->size;
    TRY(check(MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, p->comm), error));
    if (first == p->size)
        return GSTAGE_OK;
    TRY(check(MPI_Bcast(own, sizeof *own, MPI_BYTE, first, p->comm), error));
    return FAIL(error, own->status, "rank %d: %.980s", first, own->text);
}

gstage_status gstage_mpi_writer_open(const char *stream, MPI_Comm comm,
                                     const gstage_writer_options *options, gstage_writer **writer,
                                     gstage_error *error) {
    party *p;
    TRY(party_create(comm, &p, error));
    gstage_writer_options own = options ? *options : (gstage_writer_options){0};
    own.rank = p->rank;
    own.size = p->size;
    uint64_t bits = 0;
    gstage_error cause = {0};
    if (!own.run && !p->rank && getrandom(&bits, sizeof bits, 0) < 0)
        error_format(&cause, GSTAGE_SYSTEM_ERROR, errno, "cannot get random bytes");
    own.run = own.run || p->rank ? own.run : run_id_from(bits);
    /* No rank gets past this before all have closed an earlier run. */
    gstage_status status =
        check(MPI_Allreduce(MPI_IN_PLACE, &own.run, 1, MPI_UINT64_T, MPI_MAX, p->comm), error);
    gstage_writer *opened = NULL;
    if (!status) {
        if (!cause.status)
            gstage_writer_open(stream, &own, writer ? &opened : NULL, &cause);
        status = agree(p, &cause, error);
    }
    party_free(p);
    if (status || !writer)
        gstage_writer_abort(opened, NULL);
    else
        *writer = opened;
    return status;
}

static gstage_status gather(void *context, const void *mine, size_t size, void **all, size_t *total,
                            gstage_error *error) {
    party *p = context;
    if (!mpi_is_running())
        return FAIL(error, GSTAGE_BAD_STATE, "MPI has been finalized");
    int own = (int)min_u64(size, INT_MAX);
    TRY(check(MPI_Allgather(&own, 1, MPI_INT, p->sizes, 1, MPI_INT, p->comm), error));
    size_t sum = 0;
    for (int rank = 0; rank < p->size; sum += (size_t)p->sizes[rank++])
        p->offsets[rank] = (int)min_u64(sum, INT_MAX);
    if (sum >= INT_MAX)
        return FAIL(error, GSTAGE_TOO_LARGE, "a step's index is past MPI's limit of 2 GiB");
    if (!(*all = malloc(sum + 1)))
        return FAIL_MEMORY(error);
    *total = sum;
    if (!sum)
        return GSTAGE_OK;
    return check(MPI_Allgatherv(mine, own, MPI_BYTE, *all, p->sizes, p->offsets, MPI_BYTE, p->comm),
                 error);
}

/* Copies the options, and makes them those of a group. */
static gstage_status join_group(MPI_Comm comm, const gstage_reader_options *given,
                                gstage_reader_options *options, gstage_group *group,
                                gstage_error *error) {
    party *p;
    TRY(party_create(comm, &p, error));
    *group = (gstage_group){p->rank, p->size, p, gather, party_free};
    *options = given ? *given : (gstage_reader_options){0};
    options->group = group;
    return GSTAGE_OK;
}

gstage_status gstage_mpi_reader_open(const char *stream, MPI_Comm comm,
                                     const gstage_reader_options *options, gstage_reader **reader,
                                     gstage_error *error) {
    gstage_reader_options own;
    gstage_group group;
    TRY(join_group(comm, options, &own, &group, error));
    return gstage_reader_open(stream, &own, reader, error);
}

gstage_status gstage_mpi_recording_open(const char *recording, const char *stream, uint64_t run,
                                        MPI_Comm comm, const gstage_reader_options *options,
                                        gstage_reader **reader, gstage_error *error) {
    gstage_reader_options own;
    gstage_group group;
    TRY(join_group(comm, options, &own, &group, error));
    return gstage_recording_open(recording, stream, run, &own, reader, error);
}
