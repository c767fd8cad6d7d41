/* test_gpu_decoder BACKEND ROUNDS [SEED [TESTS]]: the GPU's decoder, and the reader's ways to it,
 * on seeded random arrays, selections and layouts. Stock Blosc2 and the CPU's decoder are the
 * judges. The backend encodes the arrays. Unless it is `cuda`, the decoder runs in emulation. */
#include "client/reader/decode/gpu_route.h"
#include "client/reader/decode/place.h"
#include "common/codec/bounded.h"
#include "common/codec/codec.h"
#include "common/error.h"
#include "common/os/plugin.h"
#include "tests/gpu_decoder/reading.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

#define print_error blosc2_print_error /* cmocka has that name too */
#include <blosc2.h>
#undef print_error

#include <math.h>
#include <stdio.h>

enum { ARENA_BYTES = 48 << 20, TARGET_BYTES = 2 * ARENA_BYTES, GUARD = 64, UNTOUCHED = 0x5a };

typedef enum way { BY_COPY, MAPPED, ON_GPU } way;

static bool is_emulated;
static uint64_t rounds, seed;
static rig encoder, host_encoder;
static gpu_route *route;
static const gpu_api *real_api;
static gpu_api counting_api;
static gpu_access gpu;
static size_t copies; /* through the clients' plugin, as each tile that the CPU decodes needs */
static char *store, *values, *result, *expected; /* on the host */
static char *target_on_gpu, *values_on_gpu;
static size_t target_offset, target_size; /* with the guards */

static gstage_status counted_copy(int number, void *stream, const strided_copy *copy,
                                  gstage_error *error) {
    copies++;
    return real_api->copy(number, stream, copy, error);
}

static uint64_t below(uint64_t bound) {
    return random_below(&seed, bound);
}

static gstage_array random_array(gstage_type type, uint64_t most_bytes) {
    gstage_array array = {.type = type, .ndim = below(5) ? 1 + (int)below(4) : (int)below(9)};
    uint64_t left = most_bytes / gstage_type_size(type) >> (below(3) ? 0 : below(12));
    for (int axis = array.ndim - 1; axis >= 0; axis--) {
        uint64_t even = (uint64_t)pow((double)left, 1.0 / (axis + 1));
        uint64_t count =
            axis && !below(4) ? 1 + below(4) : even / 2 + below(axis ? 2 * even + 1 : even / 2 + 1);
        count = count > 16 && below(2) ? count & ~15U : count;
        left /= array.count[axis] = max_u64(min_u64(count, left), 1);
    }
    return array;
}

static size_t bytes_of(const gstage_array *array) {
    return box_volume(array->ndim, array->count) * gstage_type_size(array->type);
}

/* Waves along every axis, with some noise and a few numbers that no bound covers. */
static void fill_smoothly(const gstage_array *array) {
    size_t parts = array->type >= GSTAGE_COMPLEX64 ? 2 : 1;
    size_t size = gstage_type_size(array->type) / parts;
    double noise = below(2) ? 0 : pow(0.1, (double)below(5));
    double pace = pow(0.3, (double)below(4));
    uint64_t rarity = below(2) ? UINT64_MAX : 2000;
    for (size_t i = 0; i < bytes_of(array) / size; i++) {
        double value = 1;
        uint64_t rest = i / parts;
        for (int axis = array->ndim - 1; axis >= 0; rest /= array->count[axis--])
            value *=
                1 + sin(pace * (double)(rest % array->count[axis]) + axis + (double)(i % parts));
        value += noise * (double)below(1000) / 1000;
        value = below(rarity) ? value : below(2) ? NAN : INFINITY;
        float narrow = (float)value;
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof bits);
        /* A float16 takes the bits of a bfloat16 too, and is then as smooth. */
        bits >>= size == 2 ? 16 : 0;
        memcpy(values + i * size, size == 8 ? (void *)&value : &bits, size);
    }
}

static void open_random(reading *r, rig *source, gstage_codec codec, uint64_t most_bytes) {
    static uint64_t turn;
    bool is_bounded = codec == GSTAGE_CODEC_BOUNDED;
    uint64_t first = is_bounded ? GSTAGE_FLOAT16 : GSTAGE_INT8;
    gstage_type type = (gstage_type)(first + 5 * turn++ % (GSTAGE_COMPLEX128 + 1 - first));
    type = below(4) ? type : (gstage_type)(first + below(GSTAGE_COMPLEX128 + 1 - first));
    gstage_array array = random_array(type, most_bytes);
    if (type >= GSTAGE_FLOAT16 && below(is_bounded ? 5 : 2))
        fill_smoothly(&array);
    else
        sample_fill(&seed, type, values, bytes_of(&array) / gstage_type_size(type));
    gstage_tile like = {.codec = codec, .error_bound = is_bounded ? pow(0.1, (double)below(6)) : 0};
    /* An array that follows many bytes in its step gets tiles of the full size. */
    size_t offset = codec != GSTAGE_CODEC_NONE && below(3) ? ARENA_BYTES / 2 : 0;
    assert_ok(rig_upload(source, offset, values, bytes_of(&array), &error));
    assert_ok(reading_open(r, source, offset, store, &array, &like, &error));
}

static void select_randomly(read_target *t) {
    for (int axis = 0; axis < t->ndim; axis++) {
        uint64_t size = t->count[axis];
        if (below(2))
            continue;
        t->start[axis] = below(size);
        t->stride[axis] = below(2) ? 1 : 1 + below(below(4) ? 4 : 100);
        t->count[axis] =
            below(4) ? 1 + below((size - 1 - t->start[axis]) / t->stride[axis] + 1) : 1;
    }
}

/* Pads, reverses, swaps and misaligns the axes of the target, or leaves it dense. */
static void lay_out(read_target *t, bool is_dense) {
    size_t size = gstage_type_size(t->type);
    bool is_transposed = !is_dense && !below(4);
    target_offset = GUARD + (is_dense || below(2) ? 0 : below(3) ? size : 1);
    target_size = size;
    for (int i = 0; i < t->ndim; i++) {
        int axis = is_transposed ? i : t->ndim - 1 - i;
        if (!is_dense && t->count[axis] > 1 && (i == 1 || i == 2) && below(2))
            target_size += target_size / 4 / size * size;
        t->strides[axis] = (int64_t)target_size;
        if (!is_dense && !below(6)) {
            target_offset += (t->count[axis] - 1) * target_size;
            t->strides[axis] *= -1;
        }
        target_size *= t->count[axis];
    }
    target_size += 3 * (size_t)GUARD;
}

static void prepare_random(reading *r) {
    if (below(2))
        select_randomly(&r->target);
    lay_out(&r->target, below(2));
    reading_plan(r);
}

static gstage_status read_on_cpu(reading *r, way by) {
    r->target.access = (gpu_access){.gpu = -1};
    r->target.data = (char *)memset(expected, UNTOUCHED, target_size) + target_offset;
    VECTOR_EACH (fetch, &r->fetches) {
        arrival tile = reading_arrival(r, fetch, by == MAPPED);
        TRY(place_tile(&tile, NULL));
    }
    return GSTAGE_OK;
}

static gstage_status hand_over(const arrival *tile, gstage_error *error) {
    bool is_taken = false;
    if (arrival_is_shared(tile))
        TRY(gpu_route_take_shared(route, tile, &is_taken, error));
    if (!is_taken)
        TRY(gpu_route_take_copy(route, tile, &is_taken, error));
    return is_taken ? GSTAGE_OK : place_tile(tile, error);
}

/* Leaves the target in `result`. Each checksum is off by `checksum_error`. */
static gstage_status read_on_gpu(reading *r, way by, uint64_t checksum_error, gstage_error *cause) {
    r->target.access = gpu;
    r->target.data = target_on_gpu + target_offset;
    assert_ok(reading_copy(&gpu, target_on_gpu, memset(result, UNTOUCHED, target_size), target_size,
                           &error));
    copies = 0;
    gpu_route_begin(route, r->fetches.count + 20); /* so that it is not too small for the GPU */
    gstage_status status = GSTAGE_OK;
    for (size_t i = 0; i < r->fetches.count && !status; i++) {
        arrival tile = reading_arrival(r, &r->fetches.items[i], by == MAPPED);
        const gstage_tile *source = &r->source->tiles.items[tile.fetch->tile];
        tile.checksum += checksum_error;
        if ((tile.on_gpu = by == ON_GPU))
            tile.chunk =
                (span){values_on_gpu + ((const char *)source->data - (char *)r->source->arena.data),
                       gstage_tile_bytes(source)};
        status = hand_over(&tile, cause);
    }
    gstage_status finished = gpu_route_finish(route, status, cause);
    assert_ok(
        reading_copy(&(gpu_access){.api = real_api}, result, target_on_gpu, target_size, &error));
    return status ? status : finished;
}

static void assert_same(const reading *r) {
    for (size_t i = 0; i < target_size; i++)
        if (result[i] != expected[i])
            fail_msg("byte %zu differs, for %s in %d dimensions", i,
                     gstage_type_name(r->target.type), r->target.ndim);
}

/* Returns the number of copies that the read took. */
static size_t check_read(reading *r, way by) {
    assert_int_equal(read_on_cpu(r, by), GSTAGE_OK);
    assert_ok(read_on_gpu(r, by, 0, &error));
    assert_same(r);
    return copies;
}

static uint64_t usual_bytes(void) {
    return is_emulated ? (below(6) ? 300 : 1200) * KIB : (below(8) ? 3 : 24) * MIB;
}

static size_t chunks_for_cpu(const reading *r) {
    size_t count = 0;
    VECTOR_EACH (fetch, &r->fetches)
        count += r->slab.codec == CODEC_ID_BOUNDED &&
                 !chunk_is_bounded((const chunk_header *)r->source->tiles.items[fetch->tile].chunk);
    return count;
}

static void check_codec(rig *source, gstage_codec codec) {
    size_t on_gpu = 0; /* the bounded codec leaves some arrays to the lossless one */
    for (uint64_t round = 0; round < (on_gpu > rounds / 3 ? rounds : 10 * rounds); round++) {
        reading r;
        open_random(&r, source, codec, usual_bytes());
        prepare_random(&r);
        assert_true(check_read(&r, round % 2 ? MAPPED : BY_COPY) <= chunks_for_cpu(&r));
        on_gpu += r.fetches.count - chunks_for_cpu(&r);
        reading_close(&r);
    }
    assert_true(on_gpu > rounds / 3);
}

TEST(lossless_chunks_are_decoded_on_the_gpu) {
    check_codec(&encoder, GSTAGE_CODEC_LOSSLESS);
}

TEST(bounded_chunks_give_the_same_bits_on_the_gpu) {
    check_codec(&host_encoder, GSTAGE_CODEC_BOUNDED);
    check_codec(&encoder, GSTAGE_CODEC_BOUNDED);
}

TEST(chunks_of_the_cpu_encoder_are_left_to_the_cpu) {
    for (uint64_t round = 0; round < rounds / 4; round++) {
        reading r;
        open_random(&r, &host_encoder, GSTAGE_CODEC_LOSSLESS, usual_bytes());
        prepare_random(&r);
        check_read(&r, round % 2 ? MAPPED : BY_COPY);
        reading_close(&r);
    }
}

TEST(uncompressed_tiles_come_by_every_way) {
    for (uint64_t round = 0; round < rounds; round++) {
        reading r;
        open_random(&r, &host_encoder, GSTAGE_CODEC_NONE, round % 4 ? usual_bytes() : 3 * MIB);
        size_t size = box_volume(r.target.ndim, r.target.count) * gstage_type_size(r.target.type);
        assert_ok(reading_copy(&gpu, values_on_gpu, values, size, &error));
        prepare_random(&r);
        check_read(&r, (way)(round % 3));
        reading_close(&r);
    }
}

/* The array is larger than a pinned region, and than the memory of all emulated lanes. */
TEST(large_uncompressed_arrays_take_few_copies) {
    gstage_array array = {.type = GSTAGE_FLOAT64, .ndim = 2, .count = {5001, 1000}};
    for (size_t i = 0; i < bytes_of(&array) / 8; i++)
        ((uint64_t *)values)[i] = random_next(&seed);
    reading r;
    assert_ok(rig_upload(&host_encoder, 0, values, bytes_of(&array), &error));
    assert_ok(reading_copy(&gpu, values_on_gpu, values, bytes_of(&array), &error));
    assert_ok(reading_open(&r, &host_encoder, 0, store, &array,
                           &(gstage_tile){.codec = GSTAGE_CODEC_NONE}, &error));
    lay_out(&r.target, true);
    reading_plan(&r);
    assert_int_equal(check_read(&r, ON_GPU), 1);
    assert_int_equal(check_read(&r, MAPPED), 0);
    r.target.count[1] = 40;
    lay_out(&r.target, true);
    assert_int_equal(check_read(&r, MAPPED), 0);
    assert_int_equal(check_read(&r, BY_COPY), 0);
    reading_close(&r);
}

TEST(a_wrong_checksum_is_an_error_that_names_the_tile) {
    reading r;
    gstage_error error;
    open_random(&r, &encoder, GSTAGE_CODEC_LOSSLESS, 100 * KIB);
    prepare_random(&r);
    assert_int_equal(read_on_gpu(&r, BY_COPY, 1, &error), GSTAGE_CORRUPT);
    assert_non_null(strstr(error.text, "the tile at"));
    assert_non_null(strstr(error.text, "checksum"));
    for (size_t i = 0; i < target_size; i++)
        assert_int_equal(result[i], UNTOUCHED);
    check_read(&r, BY_COPY);
    reading_close(&r);
}

/* Most damage goes where the headers, trees and sequences are. */
static void damage(uint8_t *chunk, size_t size) {
    for (uint64_t count = below(3) ? 1 : 1 + below(8); count; count--) {
        size_t at = below(3) ? below(min_u64(size, 8 << below(8))) : below(size);
        at = below(3) ? min_u64(at + (below(8) ? sizeof(chunk_header) : 0), size - 1)
                      : size - 1 - at;
        chunk[at] = (uint8_t)(below(2)   ? chunk[at] ^ 1U << below(8)
                              : below(2) ? below(256)
                                         : below(2) - 1);
    }
}

/* What the kernels accept, stock Blosc2 accepts too, with the same result. */
static void assert_stock_agrees(reading *r, const gstage_tile *tile) {
    blosc2_context *stock = blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS);
    int size = blosc2_decompress_ctx(stock, tile->chunk, (int32_t)tile->chunk_size,
                                     expected + target_offset, (int32_t)gstage_tile_bytes(tile));
    blosc2_free_ctx(stock);
    assert_true(size > 0);
    if (!chunk_is_bounded((const chunk_header *)tile->chunk) || r->slab.codec != CODEC_ID_BOUNDED)
        assert_same(r);
}

static void check_damage(rig *source, gstage_codec codec) {
    static uint8_t intact[GSTAGE_TILE_BYTES];
    size_t accepted = 0;
    size_t refused = 0;
    for (uint64_t round = 0; round < rounds; round++) {
        reading r;
        open_random(&r, source, codec, (below(8) ? 24 : 150) * KIB);
        const gstage_tile *tile = source->tiles.items;
        memcpy(r.target.count, r.slab.tile, sizeof r.target.count);
        lay_out(&r.target, true);
        reading_plan(&r);
        memcpy(intact, tile->chunk, tile->chunk_size);
        for (int trial = 0; trial < 20; trial++) {
            if (trial)
                damage(memcpy(tile->chunk, intact, tile->chunk_size), tile->chunk_size);
            gstage_status status =
                read_on_gpu(&r, trial % 2 ? MAPPED : BY_COPY, 0, &(gstage_error){0});
            assert_int_equal(status, read_on_cpu(&r, BY_COPY));
            if (status) { /* the target's own elements are undefined */
                size_t size = gstage_tile_bytes(tile);
                memcpy(expected + target_offset, result + target_offset, size);
            }
            assert_same(&r);
            if (!status && !copies && !(tile->chunk[2] & CHUNK_STORED))
                assert_stock_agrees(&r, tile);
            accepted += trial && !status && !copies;
            refused += status == GSTAGE_CORRUPT;
        }
        reading_close(&r);
    }
    assert_true(accepted && refused);
}

TEST(damaged_lossless_chunks_are_refused_or_decoded_as_blosc2_does) {
    check_damage(&encoder, GSTAGE_CODEC_LOSSLESS);
}

TEST(damaged_bounded_chunks_are_refused_or_decoded_as_the_cpu_does) {
    check_damage(&host_encoder, GSTAGE_CODEC_BOUNDED);
}

static gstage_status set_up(const char *backend, gstage_error *error) {
    TRY(rig_open(&encoder, backend, ARENA_BYTES, error));
    TRY(rig_open(&host_encoder, "host", ARENA_BYTES, error));
    TRY(plugin_load(is_emulated ? "client_mock" : "client_cuda", "gstage_gpu", GPU_API_VERSION,
                    (const void **)&real_api, error));
    counting_api = *real_api;
    counting_api.copy = counted_copy;
    gpu.api = &counting_api;
    TRY(real_api->map(0, -1, TARGET_BYTES, (void **)&target_on_gpu, error));
    TRY(real_api->map(0, -1, ARENA_BYTES, (void **)&values_on_gpu, error));
    route = gpu_route_create(is_emulated ? "decoder_emulated" : "decoder_cuda");
    values = aligned_alloc(2 * MIB, ARENA_BYTES + 2 * TARGET_BYTES + encoder.setup.store_size);
    if (!route || !values)
        return FAIL_MEMORY(error);
    result = values + ARENA_BYTES;
    expected = result + TARGET_BYTES;
    store = expected + TARGET_BYTES;
    return real_api->pin(0, values, ARENA_BYTES + TARGET_BYTES, error);
}

int main(int argc, char **argv) {
    if (argc < 3)
        return 2;
    is_emulated = strcmp(argv[1], "cuda") != 0;
    rounds = strtoull(argv[2], NULL, 10);
    seed = argc > 3 ? strtoull(argv[3], NULL, 10) : 1;
    blosc2_init();
    gstage_error error;
    if (set_up(argv[1], &error)) {
        printf("skipped: %s\n", error.text);
        return strcmp(argv[1], "emulated") ? EXIT_SKIPPED : EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lossless_chunks_are_decoded_on_the_gpu),
        cmocka_unit_test(bounded_chunks_give_the_same_bits_on_the_gpu),
        cmocka_unit_test(chunks_of_the_cpu_encoder_are_left_to_the_cpu),
        cmocka_unit_test(uncompressed_tiles_come_by_every_way),
        cmocka_unit_test(large_uncompressed_arrays_take_few_copies),
        cmocka_unit_test(a_wrong_checksum_is_an_error_that_names_the_tile),
        cmocka_unit_test(damaged_lossless_chunks_are_refused_or_decoded_as_blosc2_does),
        cmocka_unit_test(damaged_bounded_chunks_are_refused_or_decoded_as_the_cpu_does),
    };
    if (argc > 4)
        cmocka_set_test_filter(argv[4]);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gpu_route_destroy(route);
    return failures;
}
