/* What the steps hold, and what a reader takes of them.
 *
 * Picture the field, repeated without end, as a stack of planes. A step's variables follow each
 * other in that stack, and each step starts further along than the one before. So every value
 * changes from step to step at no cost to the writer, and a reader can work out what it is due. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "tests/bench/stream/processor.h"

/* After so many steps, the next starts where the first did. It is a prime, so that no ring of
 * buffers is likely to come round with it. */
enum { WORKLOAD_DISTINCT_STEPS = 127 };

/* The Fortran and Python stagings mirror the members up to `above`. */
typedef struct workload {
    const char *stream;
    const char *recording; /* NULL, or the directory that the steps are recorded in */
    int rank, ranks;       /* each writer adds one block to each variable, along axis 0 */
    size_t variables;
    /* A block without its data, in this process's kind of memory. Counts past `ndim` are 1. */
    gstage_array block;
    size_t pitch;                /* bytes from one variable to the next, in this process's memory */
    uint64_t start[3], count[3]; /* what a reader takes of each variable */
    double above;                /* unless NaN, it takes only the tiles that reach this value */

    const processor *on;
    size_t block_bytes;
    const char *field; /* in the processor's memory */
    size_t field_bytes;
    uint64_t planes_per_step; /* how much further along each step starts */
    const char *first_step;   /* in a writer's memory */
    size_t step_pitch;        /* bytes from one step to the next there */
} workload;

/* Both take what they need from the settings. They end the program with EXIT_SKIPPED if those ask
 * for a GPU and there is none. */
workload workload_for_writer(void);
workload workload_for_reader(void);

/* Returns the first variable of a writer's step. */
const char *workload_step(const workload *w, uint64_t step);

/* Pairs a reader's array with what it should hold of one variable of a step. */
window workload_window(const workload *w, uint64_t step, size_t variable, char *array);

#endif
