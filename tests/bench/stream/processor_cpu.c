#include "tests/bench/stream/processor.h"

#include "common/array/box.h"
#include "common/util.h"
#include "tests/bench/stream/settings.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_THREADS = 32, RUN_ELEMENTS = 16384 };

/* Works on elements of a window that lie in one row, and returns false if one is wrong. */
typedef bool run_work(const window *w, char *in_array, const char *in_field, size_t count);

/* One thread's share of every window. */
typedef struct share {
    const window *windows;
    size_t count;
    run_work *work;
    uint64_t number, threads;
    size_t first_wrong;
} share;

static bool work_on_elements(const window *w, run_work *work, uint64_t index, uint64_t end) {
    uint64_t row = w->copy.count[w->copy.ndim - 1];
    uint64_t stride = (uint64_t)w->copy.from_strides[w->copy.ndim - 1];
    bool is_right = true;
    while (index < end) {
        char *in_array;
        const char *in_field;
        window_locate(w, index, &in_array, &in_field);
        uint64_t count = min_u64(min_u64(end - index, row - index % row), RUN_ELEMENTS);
        uint64_t left = w->period - (uint64_t)(in_field - w->copy.from);
        count = stride ? min_u64(count, divide_up(left, stride)) : count;
        is_right &= work(w, in_array, in_field, count);
        index += count;
    }
    return is_right;
}

static void *work_on_share(void *argument) {
    share *s = argument;
    /* None of this is timed, so it may use the CPUs that the process is otherwise kept off. */
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
    for (size_t i = 0; i < s->count; i++) {
        const window *w = &s->windows[i];
        uint64_t total = box_volume(w->copy.ndim, w->copy.count);
        if (!work_on_elements(w, s->work, total * s->number / s->threads,
                              total * (s->number + 1) / s->threads))
            s->first_wrong = min_u64(s->first_wrong, i);
    }
    return NULL;
}

static size_t work_in_parallel(const window *windows, size_t count, run_work *work) {
    uint64_t threads = min_u64((uint64_t)sysconf(_SC_NPROCESSORS_ONLN), MOST_THREADS);
    share shares[MOST_THREADS];
    pthread_t handles[MOST_THREADS];
    for (uint64_t i = 0; i < threads; i++) {
        shares[i] = (share){windows, count, work, i, threads, count};
        if (pthread_create(&handles[i], NULL, work_on_share, &shares[i]))
            bench_fail("a thread cannot be started");
    }
    size_t first_wrong = count;
    for (uint64_t i = 0; i < threads; i++) {
        pthread_join(handles[i], NULL);
        first_wrong = min_u64(first_wrong, shares[i].first_wrong);
    }
    return first_wrong;
}

static bool poison_run(const window *w, char *in_array, const char *in_field, size_t count) {
    (void)in_field;
    memset(in_array, WINDOW_POISON, count * w->copy.element_size);
    return true;
}

static bool fill_run(const window *w, char *in_array, const char *in_field, size_t count) {
    const window own = *w;
    int last = own.copy.ndim - 1;
    for (int64_t i = 0; i < (int64_t)count; i++)
        window_store(&own, in_array + i * own.copy.to_strides[last],
                     window_bits(&own, in_field + i * own.copy.from_strides[last]));
    return true;
}

/* A reader's array is dense. */
static bool check_run(const window *w, char *in_array, const char *in_field, size_t count) {
    size_t size = w->copy.element_size;
    size_t stride = (size_t)w->copy.from_strides[w->copy.ndim - 1];
    bool is_right = true;
    if (stride != size || memcmp(in_array, in_field, count * size) != 0)
        for (size_t i = 0; i < count; i++)
            is_right &= window_accepts(w, in_array + i * size, in_field + i * stride);
    return poison_run(w, in_array, in_field, count) && is_right;
}

/* It asks for huge pages, as NumPy does. */
static char *allocate(size_t size) {
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        bench_fail("there is no memory for %zu bytes", size);
    madvise(memory, size, MADV_HUGEPAGE);
    window all = {.copy = {memory, memory, 1, 1, {size}, {1}, {1}, false}, .period = size};
    work_in_parallel(&all, 1, poison_run);
    return memory;
}

static const char *share_values(const char *values, size_t size) {
    (void)size;
    return values;
}

static void copy(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
}

static void fill(const window *w) {
    work_in_parallel(w, 1, fill_run);
}

static size_t check(const window *windows, size_t count) {
    return work_in_parallel(windows, count, check_run);
}

static void compute(void) {
    static volatile unsigned state = 1;
    for (int i = 0; i < 100000; i++)
        state = (state ^ state >> 7) * 2654435761U;
}

static void sweep(void) {
    static const size_t pieces = 128;
    static char *grid;
    static size_t next;
    grid = grid ? grid : allocate(pieces * MIB);
    next++;
    memcpy(grid + next % pieces * MIB, grid + (next + pieces / 2) % pieces * MIB, MIB);
}

static void wait_for_nothing(void) {}

const processor processor_cpu = {.memory = GSTAGE_MEMORY_HOST,
                                 .allocate = allocate,
                                 .allocate_staging = allocate,
                                 .share = share_values,
                                 .copy = copy,
                                 .fill = fill,
                                 .check = check,
                                 .compute = compute,
                                 .sweep = sweep,
                                 .wait = wait_for_nothing};
