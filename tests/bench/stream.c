/* One side of a stream benchmark: `PROGRAM write|read KEY=VALUE...` prints one line of JSON.
 *
 * The writer writes `steps` steps back to back; or, given `compute_ms`, measures the lost time: the
 * wall time of a GPU-bound loop with output less that of the same loop without, per output. The
 * reader times the steps after the first `warm`, up to number `last`, and compares the final one
 * with the source. */
#include "tests/bench/workload.h"

#include "common/util.h"
#include "tests/support/samples.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>

enum { ROUNDS = 3 };

static double cpu_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

#ifdef WITH_CUDA
/* Seconds per iteration. Each output comes first, so that the daemon's work falls inside. */
static double run_loop(const workload *w, size_t iterations, long kernels) {
    double began = clock_now();
    for (size_t i = 0; i < iterations; i++) {
        if (w)
            staging_write(w);
        gpu_compute(kernels);
        gpu_wait();
    }
    return (clock_now() - began) / (double)iterations;
}

static void measure_lost_time(const workload *w, size_t steps, double compute_seconds) {
    run_loop(NULL, 1, 500);
    long kernels = (long)(compute_seconds / run_loop(NULL, 1, 200) * 200) + 1;
    run_loop(w, 3, 2 * kernels);
    double lost[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double with_output = run_loop(w, steps, kernels);
        lost[round] = with_output - run_loop(NULL, steps / 2 + 1, kernels);
    }
    double middle = median(lost, ROUNDS);
    printf("{\"lost_ms\": %.4f, \"lost_spread_ms\": %.4f}\n", middle * 1e3,
           (lost[ROUNDS - 1] - lost[0]) * 1e3);
}
#endif

/* With `pause_us` the reader keeps up, so that the time in the calls is not time spent waiting. */
static void write_steps(const workload *w, size_t steps) {
    double *calls = calloc(steps, sizeof *calls);
    struct timespec pause = {.tv_nsec = (long)number("pause_us", "0") * 1000};
    for (size_t i = 0; calls && i < steps; i++) {
        double began = clock_now();
        staging_write(w);
        calls[i] = clock_now() - began;
        if (pause.tv_nsec)
            nanosleep(&pause, NULL);
    }
    printf("{\"call_ms\": %.5f", calls ? median(calls, steps) * 1e3 : 0);
    if (w->array.memory != GSTAGE_MEMORY_GPU && pause.tv_nsec) {
        size_t size = w->bytes * w->variables;
        char *copy = allocate(size);
        double times[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            double began = clock_now();
            memcpy(copy, w->array.data, size);
            __asm__ volatile("" : : "r"(copy) : "memory");
            times[round] = clock_now() - began;
        }
        printf(", \"memcpy_ms\": %.5f", median(times, ROUNDS) * 1e3);
    }
    puts("}");
    free(calls);
}

static int run_writer(workload *w) {
    lay_out(w, setting("layout", ""));
    size_t steps = number("steps", "10");
    double compute_seconds = (double)number("compute_ms", "0") * 1e-3;
    if (!strcmp(setting("memory", "host"), "gpu")) {
#ifdef WITH_CUDA
        if (!gpu_is_there())
            return EXIT_SKIPPED;
        const char *base = (const char *)w->array.data - w->offset;
        w->array.data = (char *)gpu_upload(base, w->pitch * w->variables) + w->offset;
        w->array.memory = GSTAGE_MEMORY_GPU;
#else
        return EXIT_SKIPPED;
#endif
    }
    staging_open_writer(w);
#ifdef WITH_CUDA
    if (compute_seconds > 0)
        measure_lost_time(w, steps, compute_seconds);
#endif
    if (compute_seconds <= 0)
        write_steps(w, steps);
    staging_close_writer();
    return EXIT_SUCCESS;
}

/* Of one variable. The fields are of float32 where only some values are to agree. */
static bool has_arrived(const workload *w, const char *source, const char *values) {
    const uint64_t *n = w->array.count;
    size_t size = gstage_type_size(w->array.type);
    bool exact = !number("rounded", "0");
    for (uint64_t row = 0; row < w->count[0] * w->count[1]; row++) {
        uint64_t i = (w->start[0] + row / w->count[1]) % n[0];
        const char *from =
            source + ((i * n[1] + w->start[1] + row % w->count[1]) * n[2] + w->start[2]) * size;
        const char *got = values + row * w->count[2] * size;
        if (!memcmp(from, got, w->count[2] * size))
            continue;
        for (uint64_t k = 0; k < w->count[2]; k++) {
            float wanted = ((const float *)from)[k];
            if ((exact && isnan(w->above)) ||
                !(wanted < w->above ||
                  fabsf(((const float *)got)[k] - wanted) <= (exact ? 0 : 0.5F)))
                return false;
        }
    }
    return true;
}

static int run_reader(const workload *w) {
    size_t size = w->bytes * w->variables * (size_t)w->ranks;
    size_t warm = number("warm", "1");
    char *values = allocate(size + 64) + number("offset", "0") % 64;
    staging_open_reader(w);
    size_t last = number("last", "-1");
    size_t steps = 0;
    size_t timed = 0;
    double began = 0;
    double ended = 0;
    double cpu = 0;
    while (staging_read(w, values)) {
        if (++steps <= last) {
            timed = steps - warm;
            ended = clock_now();
        }
        if (steps != warm)
            continue;
        memset(values, 0xff, size);
        began = clock_now();
        cpu = cpu_seconds();
    }
    cpu = cpu_seconds() - cpu;
    staging_close_reader();
    for (size_t i = 0; i < w->variables; i++) {
        const char *source = (const char *)w->array.data + i * w->bytes;
        if (steps <= warm || !has_arrived(w, source, values + i * w->bytes * (size_t)w->ranks)) {
            fprintf(stderr, "bench: step %zu of %s is not what was written\n", steps,
                    program_invocation_short_name);
            return EXIT_FAILURE;
        }
    }
    double gigabytes = (double)size * 1e-9;
    double rate = (double)timed / (ended - began);
    printf(
        "{\"rate\": %.4f, \"steps_per_second\": %.3f, \"reader_cpu_per_gb\": %.4f, \"gb\": %.6f}\n",
        gigabytes * rate, rate, cpu / gigabytes / (double)(steps - warm),
        gigabytes * (double)steps);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    settings = argv + 2;
    workload w = make_workload();
    return strcmp(argv[1], "write") ? run_reader(&w) : run_writer(&w);
}
