/* Small steps of many streams, dealt to a group of workers.
 *
 *   bench_workers STREAMS WORKERS STEPS live|stored
 *
 * All streams are open at once, and each has that many steps of 1 KiB. They are written while the
 * workers read, or before. Every value is checked, and so is that each step is read once. */
#include "common/util.h"

#include <gstage/worker.h>
#include <gstage/writer.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VALUES = 256, MOST_WRITING_PROCESSES = 4 };

/* What all processes share. */
typedef struct board {
    pthread_barrier_t opened, written;
    _Atomic uint64_t worker_microseconds, worker_kib, fewest_steps;
    atomic_uchar reads[];
} board;

static size_t streams, workers, steps, writing_processes;
static bool is_stored;
static board *shared;
static gstage_error error;

static void require(bool condition, const char *text) {
    if (condition)
        return;
    fprintf(stderr, "bench_workers: %s\n", text);
    exit(EXIT_FAILURE);
}

static void fill(uint32_t *values, size_t stream, uint64_t step) {
    for (size_t i = 0; i < VALUES; i++)
        values[i] = (uint32_t)((stream * steps + step) * VALUES + i) * 2654435761U;
}

static gstage_array array_of(const uint32_t *values) {
    return (gstage_array){.data = values, .type = GSTAGE_UINT32, .ndim = 1, .count = {VALUES}};
}

static void write_streams(size_t first) {
    gstage_writer **writers = (gstage_writer **)calloc(streams, sizeof *writers);
    require(writers, "out of memory");
    for (size_t i = first; i < streams; i += writing_processes) {
        char name[32];
        snprintf(name, sizeof name, "member%zu", i);
        require(!gstage_writer_open(name, NULL, &writers[i], &error), error.text);
    }
    pthread_barrier_wait(&shared->opened);
    uint32_t values[VALUES];
    gstage_array array = array_of(values);
    for (size_t step = 0; step < steps; step++) {
        for (size_t i = first; i < streams; i += writing_processes) {
            fill(values, i, step);
            require(!gstage_begin_step(writers[i], &error) &&
                        !gstage_put(writers[i], "u", &array, NULL, &error) &&
                        !gstage_end_step(writers[i], &error),
                    error.text);
        }
    }
    for (size_t i = first; i < streams; i += writing_processes)
        require(!gstage_writer_close(writers[i], &error), error.text);
    free((void *)writers);
    if (is_stored)
        pthread_barrier_wait(&shared->written);
}

static struct rusage usage(void) {
    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    return used;
}

static uint64_t microseconds(struct rusage used) {
    return (uint64_t)((used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 +
                      used.ru_utime.tv_usec + used.ru_stime.tv_usec);
}

static void work(size_t index) {
    (void)index;
    gstage_worker *worker;
    gstage_worker_options options = {.expect = streams, .threads = 1};
    require(!gstage_worker_open("member*", &options, &worker, &error), error.text);
    pthread_barrier_wait(&shared->opened);
    if (is_stored)
        pthread_barrier_wait(&shared->written);
    uint64_t before = microseconds(usage());
    uint64_t count = 0;
    uint32_t values[VALUES];
    uint32_t expected[VALUES];
    gstage_array array = array_of(values);
    gstage_step step;
    gstage_status status;
    for (; !(status = gstage_next_step(worker, &step, &error)); count++) {
        size_t stream = strtoul(gstage_step_stream(worker) + strlen("member"), NULL, 10);
        require(!gstage_read(worker, "u", NULL, &array, &error), error.text);
        fill(expected, stream, step.number);
        require(!memcmp(values, expected, sizeof values), "a step is not what was written");
        shared->reads[stream * steps + step.number]++;
    }
    require(status == GSTAGE_END_OF_STREAM, error.text);
    shared->worker_microseconds += microseconds(usage()) - before;
    shared->worker_kib += (uint64_t)usage().ru_maxrss;
    for (uint64_t fewest = shared->fewest_steps;
         count < fewest && !atomic_compare_exchange_weak(&shared->fewest_steps, &fewest, count);)
        continue;
    gstage_reader_close(worker);
}

static void start_processes(size_t count, void (*run)(size_t index)) {
    for (size_t i = 0; i < count; i++) {
        pid_t child = fork();
        require(child >= 0, "cannot fork");
        if (child)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        run(i);
        exit(EXIT_SUCCESS);
    }
}

static void open_board(void) {
    shared = mmap(NULL, sizeof *shared + streams * steps, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED, "out of memory");
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    unsigned parties = (unsigned)(writing_processes + workers + 1);
    pthread_barrier_init(&shared->opened, &between_processes, parties);
    pthread_barrier_init(&shared->written, &between_processes, parties);
    shared->fewest_steps = UINT64_MAX;
}

int main(int argc, char **argv) {
    require(argc == 5, "usage: bench_workers STREAMS WORKERS STEPS live|stored");
    streams = strtoul(argv[1], NULL, 10);
    workers = strtoul(argv[2], NULL, 10);
    steps = strtoul(argv[3], NULL, 10);
    is_stored = !strcmp(argv[4], "stored");
    writing_processes = min_u64(streams, MOST_WRITING_PROCESSES);
    open_board();
    start_processes(writing_processes, write_streams);
    start_processes(workers, work);
    pthread_barrier_wait(&shared->opened);
    if (is_stored)
        pthread_barrier_wait(&shared->written);
    double began = clock_now();
    for (int status; wait(&status) > 0;)
        require(!status, "a process has failed");
    double seconds = clock_now() - began;
    for (size_t i = 0; i < streams * steps; i++)
        require(shared->reads[i] == 1, "a step was not read exactly once");
    printf("{\"seconds\": %.6f, \"steps\": %zu, \"worker_cpu_seconds\": %.6f, "
           "\"worker_bytes\": %zu, \"fewest_steps\": %zu}\n",
           seconds, streams * steps, (double)shared->worker_microseconds * 1e-6,
           (size_t)shared->worker_kib * 1024 / workers, (size_t)shared->fewest_steps);
    return EXIT_SUCCESS;
}
