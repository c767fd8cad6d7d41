#include "tests/bench/stream.h"

#include "common/array/box.h"

#include <gstage/reader.h>
#include <gstage/writer.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static gstage_writer *writer;
static gstage_reader *reader;
static gstage_request *requests;
static gstage_put_request *puts_at_once;
static char (*names)[24];
static gstage_error error;

static void check(gstage_status status) {
    if (!status)
        return;
    fprintf(stderr, "bench: %s\n", error.text);
    exit(EXIT_FAILURE);
}

static void make_names(const workload *w) {
    if (!(names = calloc(w->variables, sizeof *names)))
        abort();
    for (size_t i = 0; i < w->variables; i++)
        snprintf(names[i], sizeof names[i], "u%zu", i);
}

void staging_open_writer(const workload *w) {
    make_names(w);
    if (w->batches && !(puts_at_once = calloc(w->variables, sizeof *puts_at_once)))
        abort();
    gstage_writer_options options = {.rank = w->rank, .size = w->ranks};
    check(gstage_writer_open(w->stream, &options, &writer, &error));
}

/* A simulation would compute into a reserved span, which is no cost of staging. So each place in
 * the arena is filled only when it is first handed out; every step has the same values. */
static void fill_span_once(const workload *w, size_t variable, void *span) {
    static void *filled[4096];
    size_t i = 0;
    while (filled[i] && filled[i] != span && i < 4095)
        i++;
    if (filled[i] == span)
        return;
    filled[i] = span;
    const char *values = (const char *)w->array.data + variable * w->pitch;
    if (w->array.memory != GSTAGE_MEMORY_GPU)
        memcpy(span, values, w->bytes);
#ifdef WITH_CUDA
    else
        gpu_copy(span, values, w->bytes);
#endif
}

void staging_write(const workload *w) {
    gstage_placement joined = {.joined = true};
    check(gstage_begin_step(writer, &error));
    for (size_t i = 0; i < w->variables; i++) {
        gstage_array array = w->array;
        void *span = NULL;
        array.data = w->reserves ? NULL : (const char *)array.data + i * w->pitch;
        if (w->batches)
            puts_at_once[i] = (gstage_put_request){names[i], array, joined};
        else
            check(w->reserves ? gstage_reserve(writer, names[i], &array, &joined, &span, &error)
                              : gstage_put(writer, names[i], &array, &joined, &error));
        if (w->reserves)
            fill_span_once(w, i, span);
    }
    if (w->batches)
        check(gstage_put_many(writer, puts_at_once, w->variables, NULL, &error));
    check(gstage_end_step(writer, &error));
}

void staging_close_writer(void) {
    check(gstage_writer_close(writer, &error));
    free(puts_at_once);
    free(names);
}

void staging_open_reader(const workload *w) {
    make_names(w);
    if (!(requests = calloc(w->variables, sizeof *requests)))
        abort();
    check(gstage_reader_open(w->stream, NULL, &reader, &error));
}

static void read_tiles(const workload *w, char *values) {
    enum { MOST = 16384 };
    static gstage_region tiles[MOST];
    static gstage_request wanted[MOST];
    size_t count;
    static int64_t strides[3];
    box_dense_strides(3, w->count, gstage_type_size(w->array.type), strides);
    check(gstage_find_tiles(reader, names[0], w->above, INFINITY, tiles, MOST, &count, &error));
    for (size_t i = 0; i < count && i < MOST; i++) {
        wanted[i] = (gstage_request){.name = names[0], .destination = w->array};
        wanted[i].destination.data = values + box_offset(3, tiles[i].start, strides);
        wanted[i].destination.strides = strides;
        memcpy(wanted[i].destination.count, tiles[i].count, sizeof tiles[i].count);
        memcpy(wanted[i].selection.start, tiles[i].start, sizeof tiles[i].start);
    }
    check(gstage_read_many(reader, wanted, count < MOST ? count : MOST, &error));
}

bool staging_read(const workload *w, char *values) {
    gstage_status status = gstage_next_step(reader, NULL, &error);
    if (status == GSTAGE_END_OF_STREAM)
        return false;
    check(status);
    if (!isnan(w->above)) {
        read_tiles(w, values);
        return true;
    }
    for (size_t i = 0; i < w->variables; i++) {
        requests[i] = (gstage_request){.name = names[i], .destination = w->array};
        requests[i].destination.data = values + i * w->bytes * (size_t)w->ranks;
        memcpy(requests[i].destination.count, w->count, sizeof w->count);
        memcpy(requests[i].selection.start, w->start, sizeof w->start);
    }
    check(gstage_read_many(reader, requests, w->variables, &error));
    return true;
}

void staging_close_reader(void) {
    gstage_reader_close(reader);
    free(requests);
    free(names);
}
