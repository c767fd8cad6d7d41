/* An MPI simulation that an analysis steers; see docs/steering.md and steer.py.
 *
 * usage: gstage-steered [ITERATIONS]
 *
 * Each rank heats its part of a rod. The analysis sets the heater's power, and says when to stop.
 */
#include <gstage/mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

enum { CELLS = 1000, OUTPUT_EVERY = 5, NAME_SIZE = 32 };

typedef struct parameters {
    double power, stop;
} parameters;

static gstage_error error;

static void check(gstage_status status) {
    if (status) {
        fprintf(stderr, "%s\n", error.text);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* The steering stream has a new name in each run, which the output tells to the analysis. So no run
 * gets what was meant for another. */
static gstage_reader *listen_for_steering(gstage_writer *output) {
    unsigned long long random = 0;
    char name[NAME_SIZE];
    if (getrandom(&random, sizeof random, 0) < 0)
        MPI_Abort(MPI_COMM_WORLD, 1);
    snprintf(name, sizeof name, "rod-steering-%llx", random);
    gstage_reader *reader;
    check(gstage_reader_open(name, NULL, &reader, &error));
    check(
        gstage_put_attribute(output, NULL, "steering", GSTAGE_STRING, name, strlen(name), &error));
    return reader;
}

static gstage_status read_number(gstage_reader *reader, const char *name, double *value) {
    return gstage_read(reader, name, NULL, &(gstage_array){.data = value, .type = GSTAGE_FLOAT64},
                       &error);
}

/* Rank 0 looks for new parameters, and does not wait for any. The broadcast gives them to all ranks
 * in the same iteration. The simulation goes on whatever has become of the analysis. */
static void poll_steering(gstage_reader *steering, parameters *now) {
    while (steering && gstage_next_step_within(steering, 0, NULL, &error) == GSTAGE_OK) {
        parameters given;
        if (read_number(steering, "power", &given.power) ||
            read_number(steering, "stop", &given.stop))
            fprintf(stderr, "the steering is ignored: %s\n", error.text);
        else
            *now = given;
    }
    MPI_Bcast(now, sizeof *now, MPI_BYTE, 0, MPI_COMM_WORLD);
}

/* The output says which power it was made with, since the analysis may be some steps behind. */
static void write_output(gstage_writer *output, int rank, const double *rod, double power) {
    gstage_array array = {.data = rod, .type = GSTAGE_FLOAT64, .ndim = 1, .count = {CELLS}};
    check(gstage_begin_step(output, &error));
    check(gstage_put(output, "T", &array, &(gstage_placement){.joined = true}, &error));
    if (!rank)
        check(gstage_put(output, "power", &(gstage_array){.data = &power, .type = GSTAGE_FLOAT64},
                         NULL, &error));
    check(gstage_end_step(output, &error));
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long iterations = argc > 1 ? strtol(argv[1], NULL, 10) : 10000;
    gstage_writer *output;
    check(gstage_mpi_writer_open("rod", MPI_COMM_WORLD, NULL, &output, &error));
    gstage_reader *steering = rank ? NULL : listen_for_steering(output);

    static double rod[CELLS];
    parameters now = {.power = 1};
    for (long iteration = 0; iteration < iterations && !now.stop; iteration++) {
        double before = now.power;
        poll_steering(steering, &now);
        if (now.power != before)
            printf("rank %d has power %g from iteration %ld\n", rank, now.power, iteration);
        for (int cell = 0; cell < CELLS; cell++)
            rod[cell] += 0.2 * (10 * now.power - rod[cell]);
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL); /* A real iteration takes time. */
        if (iteration % OUTPUT_EVERY == 0)
            write_output(output, rank, rod, now.power);
    }

    gstage_reader_close(steering);
    check(gstage_writer_close(output, &error));
    return MPI_Finalize();
}
