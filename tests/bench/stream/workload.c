#include "tests/bench/stream/workload.h"

#include "common/array/box.h"
#include "common/util.h"
#include "tests/bench/stream/settings.h"
#include "tests/support/samples.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static const processor *choose_processor(const char *key) {
    if (!setting_is(key, "gpu"))
        return &processor_cpu;
#ifdef WITH_CUDA
    const processor *gpu = processor_find_gpu();
    if (gpu)
        return gpu;
#endif
    fputs("bench: there is no GPU, or this build has no CUDA\n", stderr);
    exit(EXIT_SKIPPED);
}

/* The field is a .npy file of float32, float64 or int32. Its shape plays no part. */
static void map_field(workload *w) {
    const char *path = setting_text("field", "");
    int file = open(path, O_RDONLY);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    const char *start = mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0);
    const char *newline = start == MAP_FAILED ? NULL : memchr(start + 10, '\n', size - 10);
    if (!newline)
        bench_fail("the field \"%s\" cannot be read", path);
    close(file);
    size_t header = (size_t)(newline + 1 - start);
    w->block.type = memmem(start, header, "<f4", 3)   ? GSTAGE_FLOAT32
                    : memmem(start, header, "<f8", 3) ? GSTAGE_FLOAT64
                                                      : GSTAGE_INT32;
    /* With an odd number of elements, a field never repeats in step with the planes. */
    size_t element = gstage_type_size(w->block.type);
    w->field_bytes = (((size - header) / element - 1) | 1) * element;
    w->field = w->on->share(start + header, w->field_bytes);
}

static workload read_settings(const char *memory_key) {
    workload w = {.stream = setting_text("stream", "bench"),
                  .recording = setting_text("recording", NULL),
                  .rank = (int)setting_number("rank", 0),
                  .ranks = (int)setting_number("ranks", 1),
                  .variables = setting_number("variables", 1),
                  .block.count = {1, 1, 1},
                  .above = setting_real("above", NAN),
                  .on = choose_processor(memory_key)};
    uint64_t *n = w.block.count;
    char *shape = (char *)setting_text("shape", "64,64,64");
    do
        n[w.block.ndim++] = strtoull(shape, &shape, 10);
    while (*shape++ == ',' && w.block.ndim < 3);
    w.block.memory = w.on->memory;
    map_field(&w);
    w.block_bytes = box_volume(3, n) * gstage_type_size(w.block.type);
    /* Steps start a multiple of 256 bytes apart where planes are small, to stay aligned. */
    w.planes_per_step = w.block_bytes / n[0] < 256 ? 64 : 1;
    return w;
}

/* The array has these counts and strides, and starts at this index of the stack of planes. */
static window make_window(const workload *w, const uint64_t *start, const uint64_t *count,
                          char *array, const int64_t *strides) {
    window made = {.copy = {.to = array,
                            .from = w->field,
                            .element_size = gstage_type_size(w->block.type),
                            .ndim = 3},
                   .period = w->field_bytes,
                   .above = w->above};
    memcpy(made.copy.count, count, 3 * sizeof *count);
    memcpy(made.copy.to_strides, strides, 3 * sizeof *strides);
    box_dense_strides(3, w->block.count, made.copy.element_size, made.copy.from_strides);
    made.first = (uint64_t)box_offset(3, start, made.copy.from_strides);
    copy_simplify(&made.copy);
    return made;
}

/* Sets the strides that a simulation with the setting `layout` would have, and returns the offset
 * of the first element. */
static size_t choose_strides(const uint64_t *n, int ndim, size_t size, int64_t *strides) {
    if (setting_is("layout", "ghost") && ndim == 3) {
        box_dense_strides(3, (uint64_t[]){n[0], n[1] + 2, n[2] + 2}, size, strides);
        return (size_t)(strides[0] + strides[1] + strides[2]);
    }
    if (setting_is("layout", "column"))
        memcpy(strides, (size_t[]){size, size * n[0], size * n[0] * n[1]}, 3 * sizeof *strides);
    else
        box_dense_strides(3, n, setting_is("layout", "struct") ? 4 * size : size, strides);
    return setting_number("offset", 0);
}

workload workload_for_writer(void) {
    static int64_t strides[3];
    workload w = read_settings("from");
    const uint64_t *n = w.block.count;
    uint64_t variable_planes = n[0] * (uint64_t)w.ranks;
    uint64_t planes =
        (w.variables - 1) * variable_planes + n[0] + WORKLOAD_DISTINCT_STEPS * w.planes_per_step;
    uint64_t count[] = {round_up(planes, 32), n[1], n[2]};
    size_t size = gstage_type_size(w.block.type);
    size_t offset = choose_strides(count, w.block.ndim, size, strides);
    size_t last = (size_t)box_offset(3, (uint64_t[]){count[0] - 1, n[1] - 1, n[2] - 1}, strides);
    char *memory = w.on->allocate(offset + last + 4 * size) + offset;
    window all =
        make_window(&w, (uint64_t[]){(uint64_t)w.rank * n[0], 0, 0}, count, memory, strides);
    w.on->fill(&all);
    bool is_dense = !setting_text("layout", NULL) || setting_is("layout", "reserve");
    w.block.strides = is_dense ? NULL : strides;
    w.first_step = memory;
    w.pitch = variable_planes * (size_t)strides[0];
    w.step_pitch = w.planes_per_step * (size_t)strides[0];
    return w;
}

workload workload_for_reader(void) {
    workload w = read_settings("into");
    memcpy(w.count, w.block.count, sizeof w.count);
    w.count[0] *= (uint64_t)w.ranks;
    if (setting_number("split", 0)) {
        w.count[0] /= setting_number("readers", 1);
        w.start[0] = w.count[0] * setting_number("reader", 0);
    }
    size_t plane = setting_number("plane", 3);
    if (plane < 3) {
        w.start[plane] += w.count[plane] / 2;
        w.count[plane] = 1;
    }
    w.pitch = box_volume(3, w.count) * gstage_type_size(w.block.type);
    return w;
}

const char *workload_step(const workload *w, uint64_t step) {
    return w->first_step + step % WORKLOAD_DISTINCT_STEPS * w->step_pitch;
}

window workload_window(const workload *w, uint64_t step, size_t variable, char *array) {
    uint64_t start[] = {w->start[0] + variable * w->block.count[0] * (uint64_t)w->ranks +
                            step % WORKLOAD_DISTINCT_STEPS * w->planes_per_step,
                        w->start[1], w->start[2]};
    int64_t strides[3];
    box_dense_strides(3, w->count, gstage_type_size(w->block.type), strides);
    window made = make_window(w, start, w->count, array, strides);
    made.bound = setting_real("bound", 0);
    return made;
}
