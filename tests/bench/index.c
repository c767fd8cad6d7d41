/* bench_index DAEMONS BLOCKS: what it costs a reader to get a step's index, check it, and have the
 * variable's range. One rank on each of the nodes n0, n1, ... puts its share of small 3-D blocks.
 */
#include "common/util.h"
#include "tests/support/samples.h"

#include <gstage/reader.h>
#include <gstage/writer.h>
#include <malloc.h>
#include <stdio.h>

enum { STEPS = 5, EDGE = 4, ACROSS = 40 };

static gstage_error error;

static void check(gstage_status status) {
    if (!status)
        return;
    fprintf(stderr, "bench_index: %s\n", error.text);
    exit(EXIT_FAILURE);
}

static void write_rank(int rank, int ranks, uint64_t blocks) {
    static const float values[EDGE * EDGE * EDGE] = {1, 2};
    char node[16];
    snprintf(node, sizeof node, "n%d", rank);
    setenv("GSTAGE_NODE", node, 1);
    gstage_writer *writer;
    check(gstage_writer_open("s", &(gstage_writer_options){.rank = rank, .size = ranks}, &writer,
                             &error));
    gstage_array array = {
        .data = values, .type = GSTAGE_FLOAT32, .ndim = 3, .count = {EDGE, EDGE, EDGE}};
    uint64_t shape[] = {divide_up(blocks, ACROSS * ACROSS) * EDGE, ACROSS * EDGE, ACROSS * EDGE};
    for (int step = 0; step < STEPS; step++) {
        check(gstage_begin_step(writer, &error));
        for (uint64_t i = (uint64_t)rank; i < blocks; i += (uint64_t)ranks) {
            uint64_t start[] = {i / ACROSS / ACROSS * EDGE, i / ACROSS % ACROSS * EDGE,
                                i % ACROSS * EDGE};
            check(gstage_put(writer, "u", &array,
                             &(gstage_placement){.shape = shape, .start = start}, &error));
        }
        check(gstage_end_step(writer, &error));
    }
    check(gstage_writer_close(writer, &error));
}

static size_t allocated(void) {
    struct mallinfo2 now = mallinfo2();
    return now.uordblks + now.hblkhd;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    int daemons = (int)strtol(argv[1], NULL, 10);
    for (int rank = 0; rank < daemons; rank++)
        write_rank(rank, daemons, strtoull(argv[2], NULL, 10));
    gstage_reader *reader;
    size_t before = allocated();
    double began = clock_now();
    check(gstage_reader_open("s", NULL, &reader, &error));
    double open_seconds = clock_now() - began;
    double seconds[STEPS];
    /* Seeking asks for nothing ahead, so that the whole round trip is timed. */
    for (uint64_t step = 0; step < STEPS; step++) {
        began = clock_now();
        check(gstage_seek_step(reader, step, NULL, &error));
        check(gstage_find_variable(reader, "u", &(gstage_variable){0}, &error));
        seconds[step] = clock_now() - began;
    }
    printf("{\"index_ms\": %.3f, \"open_ms\": %.3f, \"wire_bytes\": %llu, \"reader_bytes\": %zu, "
           "\"steps\": %d}\n",
           median(seconds, STEPS) * 1e3, open_seconds * 1e3,
           (unsigned long long)gstage_reader_traffic(reader).index_bytes / STEPS,
           allocated() - before, STEPS);
    gstage_reader_close(reader);
    return EXIT_SUCCESS;
}
