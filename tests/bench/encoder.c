/* bench_encoder BACKEND MIB [FIELD]: one line of JSON for each public field.
 *
 * The ratio is that of the field as it is. Speeds are of the field repeated to size, once stacked
 * in its own shape, whose rows are mostly odd, and once in planes of 512 x 512. On a GPU they count
 * all kernels, from the first sample to the chunk's checksum, and not the copy to the host. The
 * bounded figures are for an error of 1/1000 of the range; the loose and the tight ones for 1/100
 * and 1/10,000. They have that bound as an absolute one, except for the relative speed. */
#include "common/codec/codec.h"
#include "tests/support/rig.h"
#include "tests/support/samples.h"

#include <float.h>
#include <stdio.h>

static rig backend;
static gstage_error error;

static void check(gstage_status status) {
    if (!status)
        return;
    fprintf(stderr, "bench_encoder: %s\n", error.text);
    exit(EXIT_SKIPPED);
}

/* Some of the chunks are decoded, which checks their checksums too. The tests check the values. */
static void check_chunks(void) {
    for (size_t i = 0; i < backend.tiles.count; i += 1 + backend.tiles.count / 16) {
        const gstage_tile *tile = &backend.tiles.items[i];
        if (!gstage_tile_makes_chunk(tile))
            continue;
        chunk_claim claim = {.data = tile->chunk,
                             .size = tile->chunk_size,
                             .checksum = tile->checksum,
                             .elements = gstage_tile_elements(tile),
                             .element_size = gstage_type_size(tile->type),
                             .is_mapped = !tile->has_checksum};
        codec_id id = tile->codec == GSTAGE_CODEC_BOUNDED ? CODEC_ID_BOUNDED : CODEC_ID_BLOSC2;
        if (codec_find(id)->decode(&claim, chunk_thread_buffer(0), NULL, &error)) {
            fprintf(stderr, "bench_encoder: chunk %zu is wrong: %s\n", i, error.text);
            exit(EXIT_FAILURE);
        }
    }
}

/* Returns GB/s, the median of the runs after the first. */
static double measure(const gstage_array *array, gstage_tile like, size_t runs, double *ratio) {
    uint64_t tile[GSTAGE_MAX_DIMS];
    double seconds[8] = {0};
    backend.tiles.count = 0;
    rig_add_array(&backend, 0, array, &like, tile);
    for (size_t i = 0; i <= runs; i++) {
        double began = clock_now();
        check(rig_encode(&backend, 16 * MIB, 16 * GIB, &seconds[i], &error));
        seconds[i] = backend.access.api ? seconds[i] : clock_now() - began;
    }
    check_chunks();
    double bytes = (double)(box_volume(array->ndim, array->count) * gstage_type_size(array->type));
    double stored = 0;
    VECTOR_EACH (each, &backend.tiles)
        stored += each->chunk_size;
    *ratio = bytes / stored;
    return bytes / median(seconds + 1, runs) * 1e-9;
}

static void bench_bounds(const field *f, const gstage_array *stacked, size_t runs) {
    static const struct {
        const char *name;
        double share;
    } bounds[] = {{"bounded", 1e-3}, {"loose", 1e-2}, {"tight", 1e-4}};
    double ratio;
    double unused;
    for (size_t i = 0; i < LENGTH(bounds); i++) {
        gstage_tile like = field_bounded(f, bounds[i].share);
        measure(&f->array, like, 1, &ratio);
        printf(", \"%s_ratio\": %.4f, \"%s_speed\": %.2f", bounds[i].name, ratio, bounds[i].name,
               measure(stacked, like, runs, &unused));
    }
    if (!backend.api->finds_bounds)
        return;
    gstage_tile like = field_bounded(f, 1e-3);
    like.error_bound = DBL_MAX;
    like.relative_bound = 1e-3;
    printf(", \"relative_speed\": %.2f", measure(stacked, like, runs, &unused));
}

static void bench_field(const field *f, size_t size) {
    for (size_t at = 0; at < size; at += f->bytes)
        check(rig_upload(&backend, at, f->array.data, min_u64(f->bytes, size - at), &error));
    size_t runs = backend.access.api ? 3 : 1;
    gstage_array stacked = f->array;
    stacked.count[0] *= size / f->bytes;
    gstage_array planes = {.type = f->array.type, .ndim = 3, .count = {0, 512, 512}};
    planes.count[0] = size / 512 / 512 / gstage_type_size(planes.type);
    double ratio;
    double stacked_ratio;
    double unused;
    gstage_tile lossless = {.codec = GSTAGE_CODEC_LOSSLESS};
    measure(&f->array, lossless, 1, &ratio);
    double stacked_speed = measure(&stacked, lossless, runs, &stacked_ratio);
    double planes_speed = measure(&planes, lossless, runs, &unused);
    double range_speed =
        measure(&stacked, (gstage_tile){.operation = GSTAGE_OP_RANGE}, runs, &unused);
    printf("{\"field\": \"%s\", \"ratio\": %.4f, \"stacked_ratio\": %.4f, \"speed\": %.2f, "
           "\"planes_speed\": %.2f, \"range_speed\": %.2f",
           f->name, ratio, stacked_ratio, stacked_speed, planes_speed, range_speed);
    if (f->array.type >= GSTAGE_FLOAT16)
        bench_bounds(f, &stacked, runs);
    puts("}");
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    size_t size = strtoull(argv[2], NULL, 10) * MIB;
    field fields[MAX_FIELDS];
    size_t count = fields_load(fields);
    check(rig_open(&backend, argv[1], size, &error));
    for (size_t i = 0; i < count; i++)
        if (argc == 3 || strstr(fields[i].name, argv[3]))
            bench_field(&fields[i], size);
    rig_close(&backend);
    fields_free(fields, count);
    return EXIT_SUCCESS;
}
