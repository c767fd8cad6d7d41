/* Reads "v" of the stream "flow", and prints for each step how much of the grid has reacted.
 * Built with MPI, ranks divide the grid along axis 1, across the simulation's own division. */
#ifdef WITH_MPI
#include <gstage/mpi.h>
#else
#include <gstage/reader.h>
#endif

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int rank = 0, ranks = 1;
static gstage_error error;

static void check(gstage_status status) {
    if (status == GSTAGE_OK)
        return;
    fprintf(stderr, "analysis: %s\n", error.text);
    exit(EXIT_FAILURE);
}

static double now(void) {
    struct timespec time;
    timespec_get(&time, TIME_UTC);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void analyse(gstage_reader *reader, const gstage_step *step, float **values) {
    gstage_variable v;
    check(gstage_find_variable(reader, "v", &v, &error));
    uint64_t first = v.shape[1] * (uint64_t)rank / (uint64_t)ranks;
    uint64_t rows = v.shape[1] * (uint64_t)(rank + 1) / (uint64_t)ranks - first;
    size_t count = v.shape[0] * rows * v.shape[2];
    float *room = realloc(*values, count * sizeof(float) + 1);
    if (!room)
        abort();
    *values = room;

    double began = now();
    gstage_array mine = {
        .data = room, .type = GSTAGE_FLOAT32, .ndim = 3, .count = {v.shape[0], rows, v.shape[2]}};
    check(gstage_read(reader, "v", &(gstage_selection){.start = {0, first, 0}}, &mine, &error));
    double seconds = now() - began;

    uint64_t reacted = 0;
    for (size_t i = 0; i < count; i++)
        reacted += room[i] > 0.1F;
#ifdef WITH_MPI
    MPI_Allreduce(MPI_IN_PLACE, &reacted, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
#endif
    if (rank == 0)
        printf("%4" PRIu64 " %12.6g %10.6g %13" PRIu64 " %7.2f %10.2f\n", step->number,
               v.range.min.f, v.range.max.f, reacted, (double)v.bytes / (double)v.stored_bytes,
               (double)v.bytes / seconds * 1e-9);
    fflush(stdout);
}

int main(void) {
    gstage_reader *reader = NULL;
#ifdef WITH_MPI
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    check(gstage_mpi_reader_open("flow", MPI_COMM_WORLD, NULL, &reader, &error));
#else
    check(gstage_reader_open("flow", NULL, &reader, &error));
#endif
    if (rank == 0)
        printf("step     min of v   max of v cells reacted   ratio  read GB/s\n");
    float *values = NULL;
    gstage_step step;
    gstage_status status;
    while ((status = gstage_next_step(reader, &step, &error)) == GSTAGE_OK)
        analyse(reader, &step, &values);
    check(status == GSTAGE_END_OF_STREAM ? GSTAGE_OK : status);
    gstage_reader_close(reader);
    free(values);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return EXIT_SUCCESS;
}
