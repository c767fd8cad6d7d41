/* The bounded codec on one field: `bench_ratios BACKEND FIELD.npy RELATIVE_BOUND...`.
 *
 * For each bound it prints the ratio of the field as one step, in the daemon's tiles, and the rates
 * at which one core encodes and decodes it. The first rate means something only for a backend that
 * works on the caller's thread. Every value is checked. */
#include "common/array/copy.h"
#include "common/codec/bounded_decoder.h"
#include "common/error.h"
#include "tests/support/rig.h"
#include "tests/support/samples.h"

#include <stdio.h>
#include <time.h>

enum { ROUNDS = 5 };

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Decodes the tiles one after the other into `to`, with their checksums. */
static gstage_status decode_all(const rig *backend, const uint64_t *checksums, char *to,
                                gstage_error *error) {
    VECTOR_EACH (tile, &backend->tiles) {
        chunk_claim claim = {.data = tile->chunk,
                             .size = tile->chunk_size,
                             .checksum = *checksums++,
                             .elements = gstage_tile_elements(tile),
                             .element_size = gstage_type_size(tile->type)};
        TRY(bounded_decode(&claim, to, NULL, error));
        to += gstage_tile_bytes(tile);
    }
    return GSTAGE_OK;
}

static gstage_status check_all(const rig *backend, const field *f, const char *decoded,
                               gstage_error *error) {
    static char expected[GSTAGE_TILE_BYTES];
    VECTOR_EACH (tile, &backend->tiles) {
        gstage_tile on_host = *tile;
        on_host.data = (const char *)f->array.data +
                       ((const char *)tile->data - (const char *)backend->arena.data);
        tile_gather(&on_host, expected);
        for (size_t i = 0; i < gstage_tile_elements(tile); i++)
            if (reference_error(tile->type, expected, decoded, i) > tile->error_bound)
                return FAIL(error, GSTAGE_CORRUPT, "a value has moved further than its bound");
        decoded += gstage_tile_bytes(tile);
    }
    return GSTAGE_OK;
}

static gstage_status measure(rig *backend, const field *f, double relative_bound,
                             uint64_t *checksums, char *decoded, gstage_error *error) {
    gstage_tile like = field_bounded(f, relative_bound);
    uint64_t shape[GSTAGE_MAX_DIMS];
    backend->tiles.count = 0;
    rig_add_array(backend, 0, &f->array, &like, shape);
    double encoding[ROUNDS];
    double decoding[ROUNDS];
    size_t stored = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double on_device;
        double start = thread_seconds();
        TRY(rig_encode(backend, 16 * MIB, GIB, &on_device, error));
        encoding[round] = thread_seconds() - start;
        stored = 0;
        for (size_t i = 0; i < backend->tiles.count; i++) {
            const gstage_tile *tile = &backend->tiles.items[i];
            checksums[i] = chunk_checksum(tile->chunk, tile->chunk_size);
            stored += tile->chunk_size;
        }
        start = thread_seconds();
        TRY(decode_all(backend, checksums, decoded, error));
        decoding[round] = thread_seconds() - start;
    }
    TRY(check_all(backend, f, decoded, error));
    double bytes = (double)f->bytes;
    printf("{\"relative_bound\": %g, \"bound\": %.17g, \"ratio\": %.3f, \"encode_speed\": %.3f, "
           "\"decode_speed\": %.3f}\n",
           relative_bound, like.error_bound, bytes / (double)stored,
           bytes / median(encoding, ROUNDS) / 1e9, bytes / median(decoding, ROUNDS) / 1e9);
    return GSTAGE_OK;
}

static gstage_status measure_bounds(const char *name, const field *f, char **bounds,
                                    gstage_error *error) {
    rig backend;
    TRY(rig_open(&backend, name, f->bytes, error));
    uint64_t *checksums = calloc(f->bytes / KIB + 1, sizeof *checksums); /* one for each tile */
    char *decoded = malloc(f->bytes);
    gstage_status status = checksums && decoded
                               ? rig_upload(&backend, 0, f->array.data, f->bytes, error)
                               : FAIL_MEMORY(error);
    for (; !status && *bounds; bounds++)
        status = measure(&backend, f, strtod(*bounds, NULL), checksums, decoded, error);
    free(decoded);
    free(checksums);
    rig_close(&backend);
    return status;
}

int main(int argc, char **argv) {
    field f;
    if (argc < 4 || !field_load(argv[2], &f)) {
        fputs("usage: bench_ratios BACKEND FIELD.npy RELATIVE_BOUND...\n", stderr);
        return 2;
    }
    gstage_error error;
    gstage_status status = measure_bounds(argv[1], &f, argv + 3, &error);
    if (status)
        fprintf(stderr, "bench_ratios: %s\n", error.text);
    fields_free(&f, 1);
    return status != GSTAGE_OK;
}
