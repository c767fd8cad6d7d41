/* bench_decoder MIB [BOUNDED_BACKEND [FIELD]]: one line of JSON for each public field.
 *
 * The field is stacked in its own shape, encoded, and its chunks are put on the GPU. Speeds are of
 * the wall time in which the reader's waves turn them into a dense array, with and without their
 * checksums. The bounded figures are for an error of 1/1000 of the range. Every value is compared
 * with what the CPU decodes. */
#include "client/reader/decode/place.h"
#include "client/reader/decode/waves.h"
#include "common/error.h"
#include "common/os/plugin.h"
#include "tests/gpu_decoder/reading.h"
#include "tests/support/samples.h"

#include <stdio.h>

/* This much is encoded. Copies of its chunks make up the full size. */
enum { PART_BYTES = 128 << 20, RUNS = 15 };

static gstage_error error;
static const gpu_decoder_api *api;
static gpu_access gpu;
static waves *lanes;
static size_t parts;
static char *chunks, *target; /* on the GPU */
static char *got, *expected, *store;

static void check(gstage_status status, int exit_status) {
    if (!status)
        return;
    fprintf(stderr, "bench_decoder: %s\n", error.text);
    exit(exit_status);
}

static void require(bool condition, const char *complaint) {
    snprintf(error.text, sizeof error.text, "%s", complaint);
    check(condition ? GSTAGE_OK : GSTAGE_CORRUPT, EXIT_FAILURE);
}

static gpu_tile describe(const arrival *from) {
    box wanted = {{0}, {0}};
    fetch_request request = place_request(from, &wanted);
    gpu_tile tile = place_on_gpu(from, &request, &wanted);
    require(api->recognize(from->chunk.data, &tile), "the GPU does not take a chunk");
    return tile;
}

/* Returns the seconds. */
static double decode_all(const arrival *tiles, const gpu_tile *described, size_t count,
                         bool has_checksums) {
    double began = clock_now();
    size_t left = parts * count;
    for (size_t part = 0; part < parts; part++) {
        for (size_t i = 0; i < count; i++) {
            arrival from = tiles[i];
            gpu_tile tile = described[i];
            tile.has_checksum = has_checksums;
            tile.wanted.to += part * PART_BYTES;
            from.chunk.data =
                chunks + 2 * part * PART_BYTES + (from.chunk.data - from.mapping.base);
            bool is_added;
            check(waves_add(lanes, &from, &tile, WAVE_IN_PLACE, left--, &is_added, &error),
                  EXIT_FAILURE);
            require(is_added, "the GPU has no memory for the decoder");
        }
    }
    check(waves_finish(lanes, false, &error), EXIT_FAILURE);
    return clock_now() - began;
}

static void verify(reading *r, const arrival *tiles, size_t bytes) {
    r->target.access = (gpu_access){.gpu = -1};
    r->target.data = expected;
    for (size_t i = 0; i < r->fetches.count; i++)
        check(place_tile(&tiles[i], &error), EXIT_FAILURE);
    for (size_t part = 0; part < parts; part++) {
        check(reading_copy(&gpu, got, target + part * PART_BYTES, bytes, &error), EXIT_FAILURE);
        require(!memcmp(got, expected, bytes), "the GPU's values differ from the CPU's");
    }
}

static void measure(rig *source, const field *f, gstage_tile like, const char *prefix) {
    gstage_array stacked = f->array;
    stacked.count[0] *= PART_BYTES / f->bytes;
    size_t bytes = PART_BYTES / f->bytes * f->bytes;
    for (size_t at = 0; at < bytes; at += f->bytes)
        check(rig_upload(source, at, f->array.data, f->bytes, &error), EXIT_FAILURE);
    reading r;
    check(reading_open(&r, source, 0, store, &stacked, &like, &error), EXIT_FAILURE);
    r.target.access = gpu;
    r.target.data = target;
    reading_plan(&r);
    arrival *tiles = calloc(r.fetches.count, sizeof *tiles);
    gpu_tile *described = calloc(r.fetches.count, sizeof *described);
    require(tiles && described, "out of memory");
    size_t stored = 0;
    size_t end = 0;
    for (size_t i = 0; i < r.fetches.count; i++) {
        tiles[i] = reading_arrival(&r, &r.fetches.items[i], false);
        described[i] = describe(&tiles[i]);
        stored += tiles[i].chunk.size;
        end = max_u64(end,
                      (size_t)(tiles[i].chunk.data - tiles[i].mapping.base) + tiles[i].chunk.size);
    }
    for (size_t part = 0; part < parts; part++)
        check(reading_copy(&gpu, chunks + 2 * part * PART_BYTES, store, end, &error), EXIT_FAILURE);
    printf(", \"%sratio\": %.3f", prefix, (double)bytes / (double)stored);
    for (int is_checked = 0; is_checked < 2; is_checked++) {
        double seconds[1 + RUNS];
        for (size_t i = 0; i < LENGTH(seconds); i++)
            seconds[i] = decode_all(tiles, described, r.fetches.count, is_checked);
        printf(", \"%s%sspeed\": %.1f", prefix, is_checked ? "checked_" : "",
               (double)(parts * bytes) / median(seconds + 1, RUNS) * 1e-9);
    }
    verify(&r, tiles, bytes);
    free(tiles);
    free(described);
    reading_close(&r);
}

static gstage_status set_up(rig *encoder, rig *bounded_encoder, const char *bounded_backend) {
    TRY(rig_open(encoder, "cuda", PART_BYTES, &error));
    TRY(rig_open(bounded_encoder, bounded_backend, PART_BYTES, &error));
    TRY(plugin_load("decoder_cuda", "gstage_gpu_decoder", GPU_DECODER_VERSION, (const void **)&api,
                    &error));
    gpu = encoder->access;
    TRY(gpu.api->map(gpu.gpu, -1, (3 * parts + 1) * PART_BYTES, (void **)&target, &error));
    chunks = target + parts * PART_BYTES;
    gpu_session *session;
    TRY(api->open(gpu.gpu, target, &session, &error));
    lanes = waves_create(api, session);
    got = aligned_alloc(2 * MIB, 4 * (size_t)PART_BYTES);
    require(lanes && got, "out of memory");
    expected = got + PART_BYTES;
    store = expected + PART_BYTES;
    return gpu.api->pin(gpu.gpu, got, PART_BYTES, &error);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    parts = divide_up(strtoull(argv[1], NULL, 10) * MIB, PART_BYTES);
    static rig encoder;
    static rig bounded_encoder;
    check(set_up(&encoder, &bounded_encoder, argc > 2 ? argv[2] : "cuda"), EXIT_SKIPPED);
    field fields[MAX_FIELDS];
    size_t count = fields_load(fields);
    for (const field *f = fields; f < fields + count; f++) {
        if (argc > 3 && !strstr(f->name, argv[3]))
            continue;
        printf("{\"field\": \"%s\"", f->name);
        measure(&encoder, f, (gstage_tile){.codec = GSTAGE_CODEC_LOSSLESS}, "");
        if (f->array.type >= GSTAGE_FLOAT16)
            measure(&bounded_encoder, f, field_bounded(f, 1e-3), "bounded_");
        puts("}");
    }
    waves_destroy(lanes);
    fields_free(fields, count);
    return EXIT_SUCCESS;
}
