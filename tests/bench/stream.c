/* One side of a stream benchmark: `PROGRAM write|read KEY=VALUE...` prints one line of JSON.
 *
 * The writer writes `steps` steps back to back; or, given `compute_ms`, measures the lost time: the
 * wall time of a GPU-bound loop with output less that of the same loop without, per output. The
 * reader times the steps after the first `warm`, up to number `last`, and compares the final one
 * with the source. */
#include "tests/bench/stream.h"

#include "common/box.h"
#include "common/copy.h"
#include "common/util.h"
#include "tests/support/samples.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <sys/mman.h>

enum { ROUNDS = 3 };

static char **settings;

static const char *setting(const char *key, const char *fallback) {
    for (char **each = settings; *each; each++)
        if (!strncmp(*each, key, strlen(key)) && (*each)[strlen(key)] == '=')
            return *each + strlen(key) + 1;
    return fallback;
}

static size_t number(const char *key, const char *fallback) {
    return strtoull(setting(key, fallback), NULL, 10);
}

/* With huge pages, as NumPy asks for them, and touched. */
static char *allocate(size_t size) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    madvise(memory, size, MADV_HUGEPAGE);
    return memset(memory, 0xff, size);
}

/* The particles are one coordinate of each, 64 to a cell and sorted by cell. */
static bool make_up(const char *name, float *values, size_t count) {
    if (strcmp(name, "noise") != 0 && strcmp(name, "constant") != 0 &&
        strcmp(name, "particles") != 0)
        return false;
    uint64_t seed = 1;
    for (size_t i = 0; i < count; i++) {
        float noise = (float)(random_next(&seed) >> 40) * 0x1p-24F;
        size_t cell = i / 64 % 512;
        values[i] = *name == 'n' ? noise : *name == 'p' ? ((float)cell + noise) / 512 : 1.5F;
    }
    return true;
}

/* A field of GSTAGE_TEST_DATA repeated to size, or one that is made up. */
static char *make_source(size_t size, gstage_type *type) {
    const char *name = setting("field", "turbulence");
    char *values = allocate(size);
    field fields[MAX_FIELDS];
    size_t count = fields_load(fields);
    bool found = make_up(name, (float *)values, size / sizeof(float));
    *type = GSTAGE_FLOAT32;
    for (const field *f = fields; f < fields + count && !found; f++) {
        if (!(found = strstr(f->name, name)))
            continue;
        *type = f->array.type;
        for (size_t at = 0; at < size; at += f->bytes)
            memcpy(values + at, f->array.data, min_u64(f->bytes, size - at));
    }
    fields_free(fields, count);
    if (!found) {
        fprintf(stderr, "bench: GSTAGE_TEST_DATA has no field %s\n", name);
        exit(EXIT_SKIPPED);
    }
    return values;
}

static workload make_workload(void) {
    workload w = {.stream = setting("stream", "bench"),
                  .rank = (int)number("rank", "0"),
                  .ranks = (int)number("ranks", "1"),
                  .variables = number("variables", "1"),
                  .reserves = !strcmp(setting("layout", ""), "reserve"),
                  .readers = (int)number("readers", "1"),
                  .batches = number("batch", "0")};
    size_t wanted = number("bytes", "1073741824") / w.variables / (size_t)w.ranks;
    gstage_type type;
    char *values = make_source(wanted * w.variables, &type);
    uint64_t count = wanted / gstage_type_size(type);
    uint64_t edge = number("edge", "512");
    while (edge * edge * edge > 2 * count * (uint64_t)w.ranks) /* one array for any ranks */
        edge /= 2;
    w.array = (gstage_array){values, type, 3, {1, 1, count}, NULL, 0, NULL};
    if (edge) /* 0 is for a list */
        memcpy(w.array.count, (uint64_t[]){count / edge / edge, edge, edge}, 3 * sizeof edge);
    w.pitch = w.bytes = box_volume(3, w.array.count) * gstage_type_size(type);
    memcpy(w.count, w.array.count, sizeof w.count);
    w.count[0] *= (uint64_t)w.ranks;
    size_t plane = number("plane", "3");
    if (plane < 3) {
        w.start[plane] = w.count[plane] / 2;
        w.count[plane] = 1;
    }
    w.above = strtod(setting("above", "nan"), NULL);
    return w;
}

/* Moves the values to where a simulation with this layout would hold them. */
static void lay_out(workload *w, const char *layout) {
    static int64_t strides[3];
    const uint64_t *n = w->array.count;
    size_t size = gstage_type_size(w->array.type);
    size_t offset = 0;
    if (!strcmp(layout, "ghost")) {
        box_dense_strides(3, (uint64_t[]){n[0] + 2, n[1] + 2, n[2] + 2}, size, strides);
        offset = (size_t)(strides[0] + strides[1] + strides[2]);
        w->pitch = (n[0] + 2) * (size_t)strides[0];
    } else if (!strcmp(layout, "struct")) {
        box_dense_strides(3, n, 4 * size, strides);
        w->pitch = 4 * w->bytes;
    } else if (!strcmp(layout, "column")) {
        memcpy(strides, (size_t[]){size, size * n[0], size * n[0] * n[1]}, sizeof strides);
    } else if ((offset = number("offset", "0"))) {
        box_dense_strides(3, n, size, strides);
        w->pitch += 16;
    } else {
        return;
    }
    char *moved = allocate(w->pitch * w->variables);
    for (size_t i = 0; i < w->variables; i++) {
        strided_copy copy = {moved + i * w->pitch + offset,
                             (const char *)w->array.data + i * w->bytes,
                             size,
                             3,
                             {n[0], n[1], n[2]},
                             {strides[0], strides[1], strides[2]},
                             {0},
                             false};
        box_dense_strides(3, n, size, copy.from_strides);
        copy_run(&copy);
    }
    w->array.data = moved + offset;
    w->array.strides = strides;
    w->offset = offset;
}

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
        "{\"rate\": %.4f, \"steps_per_second\": %.1f, \"reader_cpu_per_gb\": %.4f, \"gb\": %.6f}\n",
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
