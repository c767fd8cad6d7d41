#include "tests/bench/workload.h"

#include "common/array/box.h"
#include "common/array/copy.h"
#include "common/util.h"
#include "tests/support/samples.h"

#include <stdio.h>
#include <sys/mman.h>

char **settings;

const char *setting(const char *key, const char *fallback) {
    for (char **each = settings; *each; each++)
        if (!strncmp(*each, key, strlen(key)) && (*each)[strlen(key)] == '=')
            return *each + strlen(key) + 1;
    return fallback;
}

size_t number(const char *key, const char *fallback) {
    return strtoull(setting(key, fallback), NULL, 10);
}

char *allocate(size_t size) {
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

workload make_workload(void) {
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

void lay_out(workload *w, const char *layout) {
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
