/* A 3-D reaction-diffusion simulation that writes the stream "flow", or another.
 *
 *   gstage-simulation [EDGE [OUTPUTS [ITERATIONS between outputs [STREAM [FEED]]]]]
 *
 * It runs on a GPU if there is one. Built with MPI, ranks divide the grid along axis 0. */
#include "grid.h"

#ifdef WITH_MPI
#include <gstage/mpi.h>
#else
#include <gstage/writer.h>
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank = 0, ranks = 1;
static gstage_error error;

static void check(gstage_status status) {
    if (status == GSTAGE_OK)
        return;
    fprintf(stderr, "simulation: %s\n", error.text);
    exit(EXIT_FAILURE);
}

static float *cpu_allocate(size_t count) {
    return calloc(count, sizeof(float));
}

static void cpu_release(float *field) {
    free(field);
}

static void cpu_copy(float *to, const float *from, size_t count) {
    memcpy(to, from, count * sizeof(float));
}

static void cpu_advance(const grid *g) {
    for (int i = 1; i <= g->planes; i++)
        for (int j = 0; j < g->edge + 2; j++)
            for (int k = 0; k < g->edge + 2; k++)
                grid_advance_cell(g, i, j, k);
}

static const processor on_cpu = {"CPU", cpu_allocate, cpu_release, cpu_copy, cpu_advance};

static float *must(float *memory) {
    if (!memory) {
        fputs("simulation: the grid does not fit into memory\n", stderr);
        exit(EXIT_FAILURE);
    }
    return memory;
}

/* Cubes of v, scattered by a hash of their place so that any number of ranks gives the same. */
static void seed(const processor *on, grid *g, int first_plane) {
    size_t count = (size_t)(g->planes + 2) * grid_plane(g);
    float *u = must(cpu_allocate(count));
    float *v = must(cpu_allocate(count));
    for (size_t cell = 0; cell < count; cell++) {
        size_t row = (size_t)g->edge + 2;
        size_t place[] = {cell / row / row + (size_t)first_plane, cell / row % row, cell % row};
        unsigned hash = 1;
        for (int axis = 0; axis < 3; axis++) {
            hash = (hash + (unsigned)((place[axis] + row - 3) % (row - 2) / 8)) * 2654435761U;
            hash ^= hash >> 15;
        }
        u[cell] = hash % 16 ? 1 : 0.5F;
        v[cell] = hash % 16 ? 0 : 0.25F;
    }
    on->copy(g->u = must(on->allocate(count)), u, count);
    on->copy(g->v = must(on->allocate(count)), v, count);
    g->next_u = must(on->allocate(count));
    g->next_v = must(on->allocate(count));
    free(u);
    free(v);
}

/* Fills the ghost plane `ghost` from the neighbour's plane `inner`, which lies in `direction`. */
static void exchange(const processor *on, const grid *g, float *field, int ghost, int inner,
                     int direction) {
    size_t plane = grid_plane(g);
    float *to = field + (size_t)ghost * plane;
    const float *from = field + (size_t)inner * plane;
#ifdef WITH_MPI
    float *passing = must(cpu_allocate(plane));
    on->copy(passing, from, plane);
    MPI_Sendrecv_replace(passing, (int)plane, MPI_FLOAT, (rank - direction + ranks) % ranks, 0,
                         (rank + direction + ranks) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    on->copy(to, passing, plane);
    free(passing);
#else
    (void)direction;
    on->copy(to, from, plane);
#endif
}

static void iterate(const processor *on, grid *g) {
    on->advance(g);
    *g = (grid){g->planes, g->edge, g->feed, g->next_u, g->next_v, g->u, g->v};
    float *fields[] = {g->u, g->v};
    for (int i = 0; i < 2; i++) {
        exchange(on, g, fields[i], 0, g->planes, -1);
        exchange(on, g, fields[i], g->planes + 1, 1, 1);
    }
}

/* The strides pick the interior out from between the ghost cells. */
static void put_field(gstage_writer *writer, const char *name, const grid *g, const float *field,
                      int first_plane) {
    uint64_t edge = (uint64_t)g->edge;
    int64_t strides[] = {(int64_t)(grid_plane(g) * sizeof(float)),
                         (g->edge + 2) * (int64_t)sizeof(float), sizeof(float)};
    gstage_array interior = {.data = field + grid_plane(g) + g->edge + 3,
                             .type = GSTAGE_FLOAT32,
                             .ndim = 3,
                             .count = {(uint64_t)g->planes, edge, edge},
                             .strides = strides};
    gstage_placement block = {.shape = (uint64_t[]){edge, edge, edge},
                              .start = (uint64_t[]){(uint64_t)first_plane, 0, 0}};
    check(gstage_put(writer, name, &interior, &block, &error));
}

static void fail_usage(void) {
    fputs("usage: gstage-simulation [EDGE [OUTPUTS [ITERATIONS [STREAM [FEED]]]]]\n", stderr);
    exit(2);
}

static int argument(int argc, char **argv, int index, int fallback) {
    long value = index < argc ? strtol(argv[index], NULL, 10) : fallback;
    if (value < 1 || value > 1000000 || (index == 1 && (value < ranks || value > 4096)))
        fail_usage();
    return (int)value;
}

int main(int argc, char **argv) {
#ifdef WITH_MPI
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
#endif
    const processor *on = &on_cpu;
#ifdef WITH_CUDA
    const processor *gpu = gpu_processor(rank);
    on = gpu ? gpu : on;
#endif
    int edge = argument(argc, argv, 1, on == &on_cpu ? 96 : 384);
    int outputs = argument(argc, argv, 2, 20);
    int iterations = argument(argc, argv, 3, on == &on_cpu ? 25 : 200);
    const char *stream = argc > 4 ? argv[4] : "flow";
    float feed = argc > 5 ? strtof(argv[5], NULL) : 0.03F;
    if (!(feed > 0 && feed < 1))
        fail_usage();
    int first_plane = edge * rank / ranks;
    grid g = {.planes = edge * (rank + 1) / ranks - first_plane, .edge = edge, .feed = feed};
    seed(on, &g, first_plane);
    if (rank == 0)
        fprintf(stderr, "simulation: %d^3 cells on the %s, %d outputs\n", edge, on->name, outputs);

    gstage_writer *writer = NULL;
#ifdef WITH_MPI
    check(gstage_mpi_writer_open(stream, MPI_COMM_WORLD, NULL, &writer, &error));
#else
    check(gstage_writer_open(stream, NULL, &writer, &error));
#endif
    double spacing[] = {1.0 / edge, 1.0 / edge, 1.0 / edge};
    check(gstage_put_attribute(writer, NULL, "spacing", GSTAGE_FLOAT64, spacing, 3, &error));
    if (argc > 5)
        check(gstage_put_attribute(writer, NULL, "feed", GSTAGE_FLOAT32, &feed, 1, &error));
    for (int output = 1; output <= outputs; output++) {
        for (int i = 0; i < iterations; i++)
            iterate(on, &g);
        double time = (double)output * iterations;
        check(gstage_begin_step(writer, &error));
        check(gstage_put(writer, "time", &(gstage_array){.data = &time, .type = GSTAGE_FLOAT64},
                         NULL, &error));
        put_field(writer, "u", &g, g.u, first_plane);
        put_field(writer, "v", &g, g.v, first_plane);
        check(gstage_end_step(writer, &error));
    }
    check(gstage_writer_close(writer, &error));

    float *fields[] = {g.u, g.v, g.next_u, g.next_v};
    for (int i = 0; i < 4; i++)
        on->release(fields[i]);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return EXIT_SUCCESS;
}
