/* What a backend finds beside ranges and chunks: `test_survey BACKEND ROUNDS` checks its moments,
 * its checksums, and the bounds that it makes of relative ones. */
#include "common/codec/chunk.h"

#include "tests/support/rig.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

static rig backend;
static long rounds;

static void encode(const gstage_array *array, gstage_tile like) {
    uint64_t tile[GSTAGE_MAX_DIMS];
    double seconds;
    size_t bytes = box_volume(array->ndim, array->count) * gstage_type_size(array->type);
    backend.tiles.count = 0;
    assert_ok(rig_upload(&backend, 0, array->data, bytes, &error));
    rig_add_array(&backend, 0, array, &like, tile);
    VECTOR_EACH (each, &backend.tiles)
        each->block_range = like.block_range;
    assert_ok(rig_encode(&backend, 16 * MIB, GIB, &seconds, &error));
    VECTOR_EACH (each, &backend.tiles)
        if (each->has_checksum)
            assert_true(each->checksum == chunk_checksum(each->chunk, each->chunk_size));
}

/* Returns false for an element that a range leaves out. */
static bool value_of(const gstage_tile *tile, const char *element, long double *value) {
    if (tile->has_fill && !memcmp(element, &tile->fill, gstage_type_size(tile->type)))
        return false;
    gstage_range range = reference_range(tile->type, element, 1);
    bool is_unsigned = tile->type == GSTAGE_UINT64;
    *value = tile->type >= GSTAGE_FLOAT16 ? range.min.f
             : is_unsigned                ? (long double)range.min.u
                                          : (long double)range.min.i;
    return range.known;
}

/* The tile is a stretch of the list `values`. */
static void check_moments(const gstage_tile *tile, const char *values) {
    static long double kept[GSTAGE_TILE_BYTES];
    const char *first = values + ((const char *)tile->data - (const char *)backend.arena.data);
    size_t count = 0;
    for (size_t i = 0; i < tile->count[0]; i++)
        count += value_of(tile, first + i * gstage_type_size(tile->type), &kept[count]);
    assert_int_equal(tile->moments.count, count);
    long double sum = 0;
    long double squares = 0;
    for (size_t i = 0; i < count; i++)
        sum += isfinite(kept[0]) ? kept[i] - kept[0] : kept[i];
    long double mean = count ? kept[0] + sum / count : 0;
    for (size_t i = 0; i < count; i++)
        squares += (kept[i] - mean) * (kept[i] - mean);
    if (!isfinite(mean)) {
        assert_true(isnan(mean) ? isnan(tile->moments.mean) : tile->moments.mean == mean);
        assert_true(isnan(tile->moments.squares));
    } else if (count && squares < 1e300) {
        /* An integer of 64 bits is rounded to a double. */
        bool rounds_values = tile->type == GSTAGE_INT64 || tile->type == GSTAGE_UINT64;
        long double spread = sqrtl(squares / count);
        long double last_place = fabsl(mean) * 0x1p-52 + 1e-150;
        assert_true(fabsl(tile->moments.mean - mean) <= 1e-9 * spread + 2 * last_place);
        assert_true(fabsl(sqrtl(tile->moments.squares / count) - spread) <=
                    1e-8 * spread + (rounds_values ? last_place : 1e-150));
    }
}

static void check_list(gstage_array list, gstage_tile like) {
    static const gstage_tile ways[] = {{.operation = GSTAGE_OP_RANGE},
                                       {.codec = GSTAGE_CODEC_LOSSLESS},
                                       {.codec = GSTAGE_CODEC_BOUNDED}};
    for (size_t i = 0; i < LENGTH(ways); i++) {
        like.operation = ways[i].operation;
        like.codec = ways[i].codec;
        encode(&list, like);
        VECTOR_EACH (tile, &backend.tiles)
            check_moments(tile, list.data);
    }
}

TEST(moments_are_those_of_the_values_that_count) {
    static uint64_t values[2 * 40000];
    for (long round = 0; round < rounds; round++) {
        uint64_t seed = (uint64_t)round;
        gstage_array list = {.data = values, .type = 1 + round % GSTAGE_COMPLEX128, .ndim = 1};
        list.count[0] = 1 + random_below(&seed, 40000 >> 4 * random_below(&seed, 3));
        gstage_tile like = {.error_bound = 1};
        if (list.type >= GSTAGE_FLOAT16 && random_below(&seed, 3)) {
            like = sample_field(&seed, &list);
        } else {
            sample_fill(&seed, list.type, values, list.count[0]);
            memcpy(&like.fill, values, min_u64(gstage_type_size(list.type), sizeof like.fill));
            like.has_fill = list.type < GSTAGE_FLOAT16 && random_below(&seed, 2);
        }
        check_list(list, like);
    }
}

TEST(moments_are_accurate_far_from_zero) {
    enum { COUNT = 20000 };
    static float floats[COUNT];
    static double doubles[COUNT];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++) {
        double noise = (double)random_below(&seed, 1000) / 300;
        floats[i] = i < 5000 ? -1 : (float)(1e30 + 1e23 * noise);
        doubles[i] = i < 5000 ? NAN : -1e-9 + 1e-20 * noise;
    }
    check_list((gstage_array){.data = floats, .type = GSTAGE_FLOAT32, .ndim = 1, .count = {COUNT}},
               (gstage_tile){.error_bound = 1e24, .has_fill = true, .fill = 0xbf800000});
    check_list((gstage_array){.data = doubles, .type = GSTAGE_FLOAT64, .ndim = 1, .count = {COUNT}},
               (gstage_tile){.error_bound = 1e-22});
}

/* Returns the bound that all tiles of a block of floats have got. */
static double bound_of(const float *values, uint64_t count, gstage_tile like) {
    like.codec = GSTAGE_CODEC_BOUNDED;
    like.relative_bound = 0.125;
    encode(&(gstage_array){.data = values, .type = GSTAGE_FLOAT32, .ndim = 1, .count = {count}},
           like);
    VECTOR_EACH (tile, &backend.tiles)
        assert_true(tile->error_bound == backend.tiles.items[0].error_bound);
    return backend.tiles.items[0].error_bound;
}

static bool is_just_under(double found, double wanted) {
    return found <= wanted && found > wanted * (1 - 1e-12);
}

TEST(a_relative_bound_is_of_the_finite_range_of_the_block) {
    enum { COUNT = 150001 };
    static float values[COUNT];
    if (!backend.api->finds_bounds) {
        print_message("skipped: this backend leaves relative bounds to the daemon\n");
        skip();
    }
    gstage_tile like = {.error_bound = DBL_MAX, .has_fill = true, .fill = 0x42c80000}; /* 100 */
    assert_true(bound_of(values, COUNT, like) == 0);
    assert_true(backend.tiles.count > 1);
    memcpy(values, (float[]){-3, INFINITY, NAN, 100, -INFINITY}, 5 * sizeof *values);
    values[COUNT - 1] = 5;
    assert_true(is_just_under(bound_of(values, COUNT, like), 1));
    like.block_range = (gstage_range){.known = true, .min.f = 0, .max.f = 13};
    assert_true(is_just_under(bound_of(values, 1000, like), 2));
    like.error_bound = 0.5;
    assert_true(bound_of(values, 1000, like) == 0.5);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    rounds = strtol(argv[2], NULL, 10);
    gstage_error error;
    if (rig_open(&backend, argv[1], 8 * MIB, &error)) {
        printf("skipped: the %s backend cannot start: %s\n", argv[1], error.text);
        return strcasestr(error.text, "cuda") || strstr(error.text, "HIP") ? EXIT_SKIPPED : 1;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moments_are_those_of_the_values_that_count),
        cmocka_unit_test(moments_are_accurate_far_from_zero),
        cmocka_unit_test(a_relative_bound_is_of_the_finite_range_of_the_block),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close(&backend);
    return failures;
}
