#include "tests/bench/stream.h"

#include <gstage/reader.h>
#include <gstage/writer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static gstage_writer *writer;
static gstage_reader *reader;
static gstage_request *requests;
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
        void *span;
        array.data = w->reserves ? NULL : (const char *)array.data + i * w->pitch;
        check(w->reserves ? gstage_reserve(writer, names[i], &array, &joined, &span, &error)
                          : gstage_put(writer, names[i], &array, &joined, &error));
        if (w->reserves)
            fill_span_once(w, i, span);
    }
    check(gstage_end_step(writer, &error));
}

void staging_close_writer(void) {
    check(gstage_writer_close(writer, &error));
    free(names);
}

void staging_open_reader(const workload *w) {
    make_names(w);
    if (!(requests = calloc(w->variables, sizeof *requests)))
        abort();
    check(gstage_reader_open(w->stream, NULL, &reader, &error));
}

bool staging_read(const workload *w, char *values) {
    gstage_status status = gstage_next_step(reader, NULL, &error);
    if (status == GSTAGE_END_OF_STREAM)
        return false;
    check(status);
    for (size_t i = 0; i < w->variables; i++) {
        requests[i] = (gstage_request){.name = names[i], .destination = w->array};
        requests[i].destination.data = values + i * w->bytes * (size_t)w->ranks;
        requests[i].destination.count[0] *= (uint64_t)w->ranks;
    }
    check(gstage_read_many(reader, requests, w->variables, &error));
    return true;
}

void staging_close_reader(void) {
    gstage_reader_close(reader);
    free(requests);
    free(names);
}
