/* gstage's C API. Built with MPI, the readers are the ranks of one program. */
#include "tests/bench/stream/staging.h"

#include "common/array/box.h"
#include "tests/bench/stream/settings.h"

#include <gstage/reader.h>
#include <gstage/writer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef WITH_MPI
#include <gstage/mpi.h>
#endif

static gstage_writer *writer;
static gstage_reader *reader;
static gstage_request *requests;
static gstage_put_request *puts_at_once; /* only with the setting `batch` */
static char (*names)[24];
static bool reserves;
static gstage_error error;

static void check(gstage_status status) {
    if (status)
        bench_fail("%s", error.text);
}

static void make_names(const workload *w) {
    names = (void *)processor_cpu.allocate(w->variables * sizeof *names);
    for (size_t i = 0; i < w->variables; i++)
        snprintf(names[i], sizeof names[i], "u%zu", i);
}

void staging_open_writer(const workload *w) {
    make_names(w);
    reserves = setting_is("layout", "reserve");
    if (setting_number("batch", 0))
        puts_at_once = (void *)processor_cpu.allocate(w->variables * sizeof *puts_at_once);
    gstage_writer_options options = {.rank = w->rank, .size = w->ranks};
    check(gstage_writer_open(w->stream, &options, &writer, &error));
}

void staging_write(const workload *w, const char *values) {
    gstage_placement joined = {.joined = true};
    check(gstage_begin_step(writer, &error));
    for (size_t i = 0; i < w->variables; i++, values += w->pitch) {
        gstage_array array = w->block;
        array.data = reserves ? NULL : values;
        if (puts_at_once) {
            puts_at_once[i] = (gstage_put_request){names[i], array, joined};
        } else if (reserves) {
            void *span;
            check(gstage_reserve(writer, names[i], &array, &joined, &span, &error));
            w->on->copy(span, values, w->block_bytes);
        } else {
            check(gstage_put(writer, names[i], &array, &joined, &error));
        }
    }
    if (puts_at_once)
        check(gstage_put_many(writer, puts_at_once, w->variables, NULL, &error));
    check(gstage_end_step(writer, &error));
}

void staging_flush(const workload *w) {
    check((w->recording ? gstage_flush_to_disk : gstage_flush)(writer, &error));
}

void staging_close_writer(void) {
    check(gstage_writer_close(writer, &error));
}

void staging_open_reader(const workload *w) {
    make_names(w);
    requests = (void *)processor_cpu.allocate(w->variables * sizeof *requests);
#ifdef WITH_MPI
    MPI_Init(NULL, NULL);
    check(gstage_mpi_reader_open(w->stream, MPI_COMM_WORLD, NULL, &reader, &error));
#else
    check(w->recording ? gstage_recording_open(w->recording, w->stream, 0, NULL, &reader, &error)
                       : gstage_reader_open(w->stream, NULL, &reader, &error));
#endif
}

/* Reads the tiles that reach a value into their places in the whole array. */
static void read_tiles(const workload *w, char *values) {
    enum { MOST = 16384 };
    static gstage_region tiles[MOST];
    static gstage_request wanted[MOST];
    size_t count;
    static int64_t strides[3];
    box_dense_strides(3, w->count, gstage_type_size(w->block.type), strides);
    check(gstage_find_tiles(reader, names[0], w->above, INFINITY, tiles, MOST, &count, &error));
    if (count > MOST)
        bench_fail("a range query found more than %d tiles", MOST);
    for (size_t i = 0; i < count; i++) {
        wanted[i] = (gstage_request){.name = names[0], .destination = w->block};
        wanted[i].destination.data = values + box_offset(w->block.ndim, tiles[i].start, strides);
        wanted[i].destination.strides = strides;
        memcpy(wanted[i].destination.count, tiles[i].count, sizeof tiles[i].count);
        memcpy(wanted[i].selection.start, tiles[i].start, sizeof tiles[i].start);
    }
    check(gstage_read_many(reader, wanted, count, &error));
}

char *staging_read(const workload *w, char *values) {
    gstage_status status = gstage_next_step(reader, NULL, &error);
    if (status == GSTAGE_END_OF_STREAM)
        return NULL;
    check(status);
    if (!isnan(w->above)) {
        read_tiles(w, values);
        return values;
    }
    for (size_t i = 0; i < w->variables; i++) {
        requests[i] = (gstage_request){.name = names[i], .destination = w->block};
        requests[i].destination.data = values + i * w->pitch;
        memcpy(requests[i].destination.count, w->count, sizeof w->count);
        memcpy(requests[i].selection.start, w->start, sizeof w->start);
    }
    check(gstage_read_many(reader, requests, w->variables, &error));
    return values;
}

void staging_close_reader(void) {
    gstage_reader_close(reader);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
}
