#include "tests/bench/stream/reading.h"

#include "tests/bench/stream/board.h"
#include "tests/bench/stream/plan.h"
#include "tests/bench/stream/staging.h"
#include "tests/support/samples.h"

#include <stdio.h>
#include <sys/resource.h>

typedef struct cost {
    double seconds, reader_cpu, daemon_cpu;
} cost;

static workload work;
static plan p;
static uint64_t checked; /* the steps so far that have been found right */
static char *arrays;     /* one for each step of a stretch; or one for all, if they are stored */
static size_t array_pitch;
static window *windows;
static double *latencies; /* of the steps of the latest stretch */
static clockid_t daemon_clock;
static bool has_daemon;
static double check_seconds;

static char *read_step(size_t index, char *array) {
    char *values = staging_read(&work, array);
    if (!values)
        bench_fail("the stream ended early");
    latencies[index] = clock_now() - board_step_time(checked + (p.stored ? 0 : index));
    board_count_arrival();
    return values;
}

/* Compares every value of the next steps with the field. */
static void check_steps(char *values, size_t steps) {
    double began = clock_now();
    size_t count = steps * work.variables;
    for (size_t i = 0; i < count; i++) {
        size_t step = i / work.variables;
        size_t variable = i % work.variables;
        windows[i] = workload_window(&work, checked + step, variable,
                                     values + step * array_pitch + variable * work.pitch);
    }
    size_t wrong = work.on->check(windows, count);
    if (wrong < count)
        bench_fail("u%zu of step %zu is not what was written", wrong % work.variables,
                   (size_t)checked + wrong / work.variables);
    checked += steps;
    check_seconds += clock_now() - began;
}

/* The writers are at work meanwhile, so all steps are kept, and checked once the last is there. */
static cost read_live(size_t steps, double began) {
    double cpu = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
    for (size_t i = 0; i < steps; i++)
        read_step(i, arrays + i * array_pitch);
    return (cost){clock_now() - began, cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu, 0};
}

/* Nothing else is at work, so the clocks can simply stop while each step is checked. */
static cost read_stored(size_t steps) {
    cost sum = {0};
    board_meet();
    for (size_t i = 0; i < steps; i++) {
        double cpu = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID);
        double began = clock_now();
        char *values = read_step(i, arrays);
        sum.seconds += clock_now() - began;
        sum.reader_cpu += cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;
        check_steps(values, 1);
    }
    return sum;
}

static cost read_stretch(size_t steps) {
    double daemon_cpu = has_daemon ? cpu_seconds(daemon_clock) : 0;
    double began = board_meet();
    cost spent = p.stored ? read_stored(steps) : read_live(steps, began);
    board_meet();
    spent.daemon_cpu = has_daemon ? cpu_seconds(daemon_clock) - daemon_cpu : 0;
    if (!p.stored)
        check_steps(arrays, steps);
    return spent;
}

static long bytes_from_disk(void) {
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return used.ru_inblock * 512;
}

static void allocate_arrays(void) {
    size_t kept = p.stored ? 1 : p.steps;
    size_t offset = setting_number("offset", 0);
    array_pitch = round_up(work.pitch * work.variables, 256);
    arrays = work.on->allocate(kept * array_pitch + offset) + offset;
    windows = (window *)processor_cpu.allocate(kept * work.variables * sizeof *windows);
    latencies = (double *)processor_cpu.allocate(p.steps * sizeof *latencies);
}

void reading_run(void) {
    work = workload_for_reader();
    p = plan_from_settings();
    allocate_arrays();
    has_daemon = setting_text("daemon", NULL) &&
                 !clock_getcpuclockid((pid_t)setting_number("daemon", 0), &daemon_clock);
    double *seconds = (double *)processor_cpu.allocate(p.rounds * sizeof(double));
    double *latency = (double *)processor_cpu.allocate(p.rounds * sizeof(double));
    long from_disk = bytes_from_disk();
    staging_open_reader(&work);
    double lone = p.has_lone_step ? INFINITY : 0;
    cost sum = {0};
    for (size_t round = 0; round < p.warm + p.rounds; round++) {
        if (p.has_lone_step)
            lone = fmin(lone, read_stretch(1).seconds);
        cost spent = read_stretch(p.steps);
        if (round < p.warm)
            continue;
        seconds[round - p.warm] = spent.seconds;
        latency[round - p.warm] = median(latencies, p.steps);
        sum.reader_cpu += spent.reader_cpu;
        sum.daemon_cpu += spent.daemon_cpu;
    }
    from_disk = bytes_from_disk() - from_disk;
    if (staging_read(&work, arrays))
        bench_fail("the stream has more steps than were written");
    staging_close_reader();
    /* A stretch takes as long as one step alone, and a steady interval for each further one. */
    double steps = (double)(p.steps - p.has_lone_step);
    double middle = median(seconds, p.rounds);
    printf("{\"steps_per_second\": %.4f, \"slowest_steps_per_second\": %.4f, \"latency_ms\": %.4f, "
           "\"reader_cpu_seconds\": %.6f, \"daemon_cpu_seconds\": %.6f, \"checked_steps\": %zu, "
           "\"check_seconds\": %.3f, \"disk_bytes\": %ld}\n",
           steps / (middle - lone), steps / (seconds[p.rounds - 1] - lone),
           median(latency, p.rounds) * 1e3, sum.reader_cpu, sum.daemon_cpu, (size_t)checked,
           check_seconds, from_disk);
}
