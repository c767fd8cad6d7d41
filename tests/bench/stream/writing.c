#include "tests/bench/stream/writing.h"

#include "tests/bench/stream/board.h"
#include "tests/bench/stream/plan.h"
#include "tests/bench/stream/staging.h"
#include "tests/support/samples.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* The memory-bound simulation waits for its processor after so many kernels, as a solver does for
 * a residual or a halo. */
enum { KERNELS_PER_WAIT = 4 };

static workload work;
static plan p;
static uint64_t written;
static uint64_t planted_step = UINT64_MAX - 1;
static bool is_memory_bound;
static size_t kernels;     /* in one iteration of the simulation */
static char *own_array;    /* what a simulation that reserves would compute into without staging */
static double *call_times; /* of the steps of the latest stretch */

/* The setting `plant` makes the last two steps wrong, to show that readers notice. */
static uint64_t plant_fault(uint64_t step) {
    bool is_first = step == planted_step;
    if (setting_is("plant", "swap"))
        return is_first ? step + 1 : step - 1;
    if (setting_is("plant", "stale"))
        return is_first ? step : step - 1;
    if (setting_is("plant", "value") && !is_first) {
        char *middle = (char *)workload_step(&work, step) + work.block_bytes / 8 * 4;
        work.on->copy(middle, &(float){-12345}, sizeof(float));
    }
    return step;
}

static void write_step(size_t index) {
    bool is_planted = written == planted_step || written == planted_step + 1;
    const char *values = workload_step(&work, is_planted ? plant_fault(written) : written);
    double began = clock_now();
    if (work.rank == 0)
        board_stamp_step(written, began);
    staging_write(&work, values);
    call_times[index] = clock_now() - began;
    written++;
}

static void iterate(void) {
    for (size_t i = 1; i <= kernels; i++) {
        is_memory_bound ? work.on->sweep() : work.on->compute();
        if (i == kernels || (is_memory_bound && i % KERNELS_PER_WAIT == 0))
            work.on->wait();
    }
}

/* Returns the seconds that one iteration takes without output. */
static double time_iterations(size_t count) {
    double began = clock_now();
    for (size_t i = 0; i < count; i++)
        iterate();
    return (clock_now() - began) / (double)count;
}

/* Returns the seconds that it takes to compute a step's values into the simulation's own array. */
static double time_own_fill(void) {
    double began = clock_now();
    for (size_t i = 0; own_array && i < work.variables; i++)
        work.on->copy(own_array, work.first_step + i * work.pitch, work.block_bytes);
    work.on->wait();
    return own_array ? clock_now() - began : 0;
}

/* Simulates with an output before each iteration, and returns the seconds lost to each. The loop
 * goes on until the readers have everything, so that all that they take from it is counted. */
static double simulate_stretch(bool is_timed) {
    iterate();
    double without_output = is_timed ? time_iterations(p.steps / 2 + 1) : 0;
    double own_fill = time_own_fill();
    uint64_t due = p.stored ? 0 : (written + p.steps) * setting_number("readers", 1);
    double began = clock_now();
    size_t iterations = 0;
    for (; iterations < p.steps || board_arrivals() < due; iterations++) {
        if (iterations < p.steps)
            write_step(iterations);
        iterate();
    }
    return (clock_now() - began - (double)iterations * without_output) / (double)p.steps - own_fill;
}

static void write_stretch(size_t steps) {
    struct timespec pause = {(time_t)p.pause, (long)(fmod(p.pause, 1) * 1e9)};
    for (size_t i = 0; i < steps; i++) {
        write_step(i);
        if (p.pause > 0)
            nanosleep(&pause, NULL);
    }
}

static void prepare_simulation(void) {
    is_memory_bound = !setting_is("loop", "compute");
    kernels = 200;
    iterate();
    kernels = (size_t)(p.compute / time_iterations(1) * (double)kernels) + 1;
    if (setting_is("layout", "reserve"))
        own_array = work.on->allocate(work.block_bytes);
}

/* A recording counts as written only once it has left the page cache. */
static void await_disk(void) {
    if (!work.recording)
        return;
    int directory = open(work.recording, O_RDONLY);
    if (directory < 0 || syncfs(directory))
        bench_fail("%s cannot be written out", work.recording);
    close(directory);
}

static double time_memcpy(void) {
    char *copy = processor_cpu.allocate(work.block_bytes);
    double times[3];
    for (size_t i = 0; i < LENGTH(times); i++) {
        double began = clock_now();
        processor_cpu.copy(copy, work.first_step, work.block_bytes);
        times[i] = clock_now() - began;
    }
    return median(times, LENGTH(times));
}

void writing_run(void) {
    work = workload_for_writer();
    p = plan_from_settings();
    if (setting_text("plant", NULL))
        planted_step = (p.warm + p.rounds) * (p.steps + p.has_lone_step) - 2;
    call_times = (double *)processor_cpu.allocate(p.steps * sizeof(double));
    double *calls = (double *)processor_cpu.allocate(p.rounds * sizeof(double));
    double *lost = (double *)processor_cpu.allocate(p.rounds * sizeof(double));
    if (p.compute > 0)
        prepare_simulation();
    staging_open_writer(&work);
    double opened = clock_now();
    double cpu = 0;
    for (size_t round = 0; round < p.warm + p.rounds; round++) {
        if (p.has_lone_step) {
            board_meet();
            write_stretch(1);
            board_meet();
        }
        size_t timed = round < p.warm ? 0 : round - p.warm;
        board_meet();
        cpu = (timed ? cpu : 0) - cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
        lost[timed] = 0;
        if (p.compute > 0)
            lost[timed] = simulate_stretch(round >= p.warm);
        else
            write_stretch(p.steps);
        if (p.stored) {
            staging_flush(&work);
            await_disk();
            board_meet();
        }
        board_meet();
        cpu += cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
        calls[timed] = median(call_times, p.steps);
    }
    staging_close_writer();
    await_disk();
    printf("{\"write_seconds\": %.6f, \"writer_cpu_seconds\": %.6f, \"call_ms\": %.5f",
           clock_now() - opened, cpu, median(calls, p.rounds) * 1e3);
    if (p.compute > 0) {
        double middle = median(lost, p.rounds);
        printf(", \"lost_ms\": %.4f, \"lost_spread_ms\": %.4f", middle * 1e3,
               (lost[p.rounds - 1] - lost[0]) * 1e3);
    }
    if (setting_number("memcpy", 0))
        printf(", \"memcpy_ms\": %.5f", time_memcpy() * 1e3);
    puts("}");
}
