/* The conformance suite: `test_backend BACKEND ROUNDS`. Stock Blosc2 has to decompress every
 * chunk. */
#include "common/array/copy.h"
#include "common/codec/bounded_decoder.h"
#include "common/codec/cut.h"
#include "common/codec/planes.h"
#include "common/simd.h"
#include "tests/support/rig.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

#define print_error blosc2_print_error /* cmocka has one too */
#include <blosc2.h>
#undef print_error
#include <math.h>
#include <stdio.h>

static rig backend;
static const char *backend_name;
static long rounds;
static size_t bounded_chunks; /* how many have been checked */

typedef struct trial {
    gstage_array array;
    uint64_t tile[GSTAGE_MAX_DIMS];
    size_t first_tile;
    gstage_tile like;
} trial;

static size_t trial_add(trial *t, size_t offset) {
    size_t bytes = box_volume(t->array.ndim, t->array.count) * gstage_type_size(t->array.type);
    assert_ok(rig_upload(&backend, offset, t->array.data, bytes, &error));
    t->first_tile = backend.tiles.count;
    rig_add_array(&backend, offset, &t->array, &t->like, t->tile);
    return offset + bytes;
}

static void gather_plainly(const trial *t, const box *place, char *to) {
    size_t size = gstage_type_size(t->array.type);
    for (uint64_t i = 0; i < box_volume(t->array.ndim, place->count); i++) {
        uint64_t from = 0;
        uint64_t pitch = 1;
        uint64_t rest = i;
        for (int axis = t->array.ndim - 1; axis >= 0; pitch *= t->array.count[axis--]) {
            from += (place->start[axis] + rest % place->count[axis]) * pitch;
            rest /= place->count[axis];
        }
        memcpy(to + i * size, (const char *)t->array.data + from * size, size);
    }
}

static bool is_fill(const gstage_tile *tile, const char *values, size_t i) {
    size_t size = gstage_type_size(tile->type);
    return tile->has_fill && !memcmp(values + i * size, &tile->fill, size);
}

/* Readers may compare numbers rather than bits, so zeros of either sign count. */
static bool equals_fill(const gstage_tile *tile, const char *values, size_t i) {
    const char *value = values + i * gstage_type_size(tile->type);
    return tile->has_fill && reference_error(tile->type, &tile->fill, value, 0) == 0;
}

static void check_range(const gstage_tile *tile, const char *values) {
    static char counted[GSTAGE_TILE_BYTES];
    size_t size = gstage_type_size(tile->type);
    size_t kept = 0;
    for (size_t i = 0; i < gstage_tile_elements(tile); i++)
        if (!is_fill(tile, values, i) && (tile->operation != GSTAGE_OP_FINITE_RANGE ||
                                          !reference_is_infinite(tile->type, values, i)))
            memcpy(counted + size * kept++, values + i * size, size);
    gstage_range range = reference_range(tile->type, counted, kept);
    if (!same_range(&range, &tile->range))
        fail_msg("%s: range %llx..%llx, not %llx..%llx", gstage_type_name(tile->type),
                 (long long)tile->range.min.i, (long long)tile->range.max.i, (long long)range.min.i,
                 (long long)range.max.i);
}

static void check_values(const gstage_tile *tile, const char *expected, const char *decoded) {
    size_t count = gstage_tile_elements(tile);
    if (gstage_tile_codec(tile) != GSTAGE_CODEC_BOUNDED) {
        assert_true(!memcmp(decoded, expected, count * gstage_type_size(tile->type)));
        return;
    }
    for (size_t i = 0; i < count; i++) {
        long double moved = reference_error(tile->type, expected, decoded, i);
        if (moved > tile->error_bound || is_fill(tile, expected, i) != is_fill(tile, decoded, i) ||
            equals_fill(tile, expected, i) != equals_fill(tile, decoded, i))
            fail_msg("%s: element %zu has moved by %Lg, with a bound of %g",
                     gstage_type_name(tile->type), i, moved, tile->error_bound);
    }
}

static void take_in_order(void *context, const void *values, size_t first, size_t count) {
    strided_copy *rest = context;
    assert_int_equal(first, rest->count[0]);
    memcpy(rest->to + first * rest->element_size, values, count * rest->element_size);
    rest->count[0] += count;
}

static chunk_claim claim_for(const gstage_tile *tile, const void *chunk, size_t size) {
    return (chunk_claim){.data = chunk,
                         .size = size,
                         .checksum = chunk_checksum(chunk, size),
                         .elements = gstage_tile_elements(tile),
                         .element_size = gstage_type_size(tile->type)};
}

static chunk_header header_of(const gstage_tile *tile) {
    chunk_header header;
    memcpy(&header, tile->chunk, sizeof header);
    return header;
}

static bool has_payload(const gstage_tile *tile) {
    chunk_header header = header_of(tile);
    return gstage_type_size(tile->type) > 1 && chunk_is_bounded(&header);
}

/* Our own decoder gives the same bits into a sink and for a random stretch, with any of the
 * processor's instruction sets. */
static void check_decoding(const gstage_tile *tile, const char *decoded, char *room) {
    chunk_claim claim = claim_for(tile, tile->chunk, tile->chunk_size);
    size_t count = claim.elements;
    size_t size = claim.element_size;
    uint64_t seed = claim.checksum;
    simd_level best = simd_level_in_use;
    simd_level_in_use = random_below(&seed, best + 1);
    strided_copy taken = {.to = memset(room, 0xee, count * size), .element_size = size};
    assert_ok(bounded_decode(&claim, chunk_thread_buffer(1),
                             &(chunk_sink){.take = take_in_order, .context = &taken}, &error));
    assert_true(taken.count[0] == count && !memcmp(decoded, room, count * size));
    simd_level_in_use = best;
    claim.is_mapped = random_below(&seed, 2);
    claim.skip_first = random_below(&seed, count);
    claim.skip_last = random_below(&seed, count - claim.skip_first);
    assert_ok(bounded_decode(&claim, memset(room, 0xee, count * size), NULL, &error));
    size_t first = claim.skip_first * size;
    assert_true(!memcmp(decoded + first, room + first, (count - claim.skip_last) * size - first));
}

/* The chunk that a daemon makes of a random cut has the same bits as the whole tile. */
static void check_cut(const gstage_tile *tile, const char *decoded, char *room) {
    static char chunk[2 * GSTAGE_TILE_BYTES];
    static char wanted[GSTAGE_TILE_BYTES];
    chunk_claim claim = claim_for(tile, tile->chunk, tile->chunk_size);
    uint64_t seed = claim.checksum;
    fetch_request request = {.ndim = (uint32_t)tile->ndim};
    strided_copy copy = {wanted, decoded, claim.element_size, tile->ndim, {0}, {0}, {0}, false};
    for (int axis = 0; axis < tile->ndim; axis++) {
        uint64_t length = request.shape[axis] = tile->count[axis];
        uint64_t start = request.cut.start[axis] = random_below(&seed, length / 2 + 1);
        uint64_t stride = request.stride[axis] = 1 + random_below(&seed, 2);
        copy.count[axis] = request.cut.count[axis] =
            1 + random_below(&seed, divide_up(length - start, stride));
    }
    box_dense_strides(copy.ndim, request.shape, copy.element_size, copy.from_strides);
    box_dense_strides(copy.ndim, copy.count, copy.element_size, copy.to_strides);
    copy.from += box_offset(copy.ndim, request.cut.start, copy.from_strides);
    for (int axis = 0; axis < tile->ndim; axis++)
        copy.from_strides[axis] *= (int64_t)request.stride[axis];
    size_t count = box_volume(copy.ndim, copy.count);
    copy_run(&copy);
    uint32_t size;
    assert_ok(cut_encode(&request, claim, chunk, &size, &error));
    assert_true(size <= gstage_chunk_bound(count * claim.element_size));
    claim = claim_for(tile, chunk, size);
    claim.elements = count;
    assert_ok(bounded_decode(&claim, room, NULL, &error));
    assert_true(!memcmp(wanted, room, count * claim.element_size));
}

/* A chunk that was made wrongly has a checksum that holds. The sanitizers watch this one. The
 * damage adds up, and comes ever nearer to the start of the chunk. */
static void check_damage(const gstage_tile *tile, chunk_header header, const void *body,
                         char *room) {
    size_t size = header.chunk_size - sizeof header;
    uint8_t *chunk = malloc(header.chunk_size);
    assert_non_null(chunk);
    memcpy(chunk, &header, sizeof header);
    for (uint64_t seed = size, round = 0; round < 12; round++) {
        if (round % 2 == 0)
            memcpy(chunk + sizeof header, body, size);
        size_t reach = min_u64(size, round < 6 ? MIB >> 2 * round : sizeof(bounded_header));
        chunk[sizeof header + random_below(&seed, reach)] ^= 1U << random_below(&seed, 8);
        chunk_claim claim = claim_for(tile, chunk, header.chunk_size);
        gstage_status status = bounded_decode(&claim, room, NULL, NULL);
        assert_true(status == GSTAGE_OK || status == GSTAGE_CORRUPT);
    }
    free(chunk);
}

/* Replaces the payload in `decoded` by the elements. GPUs decode only chunks in the form that the
 * CPU's quick way takes too, with the header in its place. */
static void check_payload(const gstage_tile *tile, char *decoded, char *room) {
    chunk_header header = header_of(tile);
    assert_int_equal(gstage_tile_codec(tile), GSTAGE_CODEC_BOUNDED);
    assert_true(header.size % 2);
    assert_memory_equal(tile->chunk + BOUNDED_HEADER_AT, decoded, sizeof(bounded_header));
    frames_decoder *frames = frames_create();
    chunk_claim bytes = {
        .data = tile->chunk, .size = tile->chunk_size, .elements = header.size, .element_size = 1};
    assert_true(frames && planes_are_one(&header) &&
                planes_decode_one(frames, &bytes, (uint8_t *)room));
    assert_true(!memcmp(room, decoded, header.size));
    frames_free(frames);
    check_damage(tile, chunk_header_stored(header.size, 1), decoded, room);
    chunk_claim claim = claim_for(tile, tile->chunk, tile->chunk_size);
    assert_ok(bounded_decode(&claim, decoded, NULL, &error));
    bounded_chunks++;
}

/* Returns the size of the chunks. */
static size_t trial_check(const trial *t) {
    static char expected[GSTAGE_TILE_BYTES];
    static char decoded[GSTAGE_TILE_BYTES];
    static char room[GSTAGE_TILE_BYTES];
    const gstage_array *array = &t->array;
    size_t size = gstage_type_size(array->type);
    size_t stored = 0;
    for (uint64_t i = 0; i < tiling_count(array->ndim, array->count, t->tile); i++) {
        const gstage_tile *tile = &backend.tiles.items[t->first_tile + i];
        box place = tiling_box(array->ndim, array->count, t->tile, i);
        size_t count = gstage_tile_elements(tile);
        gather_plainly(t, &place, expected);
        if (tile->operation != GSTAGE_OP_COPY)
            check_range(tile, expected);
        if (!gstage_tile_makes_chunk(tile))
            continue;
        assert_true(tile->chunk_size <= gstage_chunk_bound(count * size));
        chunk_header header = header_of(tile);
        assert_int_equal(
            blosc2_decompress(tile->chunk, (int32_t)tile->chunk_size, decoded, sizeof decoded),
            has_payload(tile) ? header.size : count * size);
        if (has_payload(tile))
            check_payload(tile, decoded, room);
        check_values(tile, expected, decoded);
        check_decoding(tile, decoded, room);
        if (tile->ndim && gstage_tile_codec(tile) == GSTAGE_CODEC_BOUNDED)
            check_cut(tile, decoded, room);
        if (planes_apply(&header) || has_payload(tile))
            check_damage(tile, header, tile->chunk + sizeof header, room);
        stored += tile->chunk_size;
    }
    return stored;
}

static size_t check_like(gstage_array array, gstage_tile like) {
    trial t = {.array = array, .like = like};
    double seconds;
    backend.tiles.count = 0;
    trial_add(&t, 0);
    assert_ok(rig_encode(&backend, 16 * MIB, GIB, &seconds, &error));
    return trial_check(&t);
}

static size_t check_alone(gstage_array array, gstage_codec codec) {
    return check_like(array, (gstage_tile){.codec = codec});
}

static gstage_range range_of(const float *values, uint64_t count) {
    gstage_array array = {.data = values, .type = GSTAGE_FLOAT32, .ndim = 1, .count = {count}};
    check_alone(array, GSTAGE_CODEC_NONE);
    check_alone(array, GSTAGE_CODEC_LOSSLESS);
    return backend.tiles.items[0].range;
}

TEST(ranges_skip_nan_and_keep_signs) {
    for (int place = 0; place < 4; place++) {
        float values[] = {3, 1, 7, 0};
        values[3] = values[place];
        values[place] = nanf("0x123");
        gstage_range range = range_of(values, 4);
        assert_true(range.known && range.min.f == 1 && range.max.f == 7 && range.nan_count == 1);
    }
    assert_false(range_of((float[]){NAN, -NAN}, 2).known);
    gstage_range range = range_of((float[]){INFINITY, INFINITY}, 2);
    assert_true(range.min.f == INFINITY && range.max.f == INFINITY);
    range = range_of((float[]){-2, -1, -3}, 3);
    assert_true(range.min.f == -3 && range.max.f == -1);
    range = range_of((float[]){0.0F, -0.0F}, 2);
    assert_true(signbit(range.min.f) && !signbit(range.max.f));
}

/* The array has room for its data, from malloc. */
static gstage_array random_shape(uint64_t *seed, gstage_type type) {
    gstage_array array = {.type = type};
    array.ndim = (int)random_below(seed, random_below(seed, 3) ? 4 : GSTAGE_MAX_DIMS + 1);
    uint64_t budget = ((uint64_t)4 * MIB >> random_below(seed, random_below(seed, 2) ? 7 : 18)) /
                      gstage_type_size(array.type);
    bool round = random_below(seed, 2);
    for (int axis = array.ndim - 1; axis >= 0; axis--) {
        uint64_t fair = (uint64_t)pow((double)budget, 1.0 / (axis + 1));
        uint64_t count = axis ? 1 + random_below(seed, 2 * fair) : budget - random_below(seed, 2);
        array.count[axis] = max_u64(1, round && count > 8 ? count / 8 * 8 : min_u64(count, budget));
        budget = max_u64(1, budget / array.count[axis]);
    }
    array.data = malloc(box_volume(array.ndim, array.count) * gstage_type_size(array.type));
    assert_non_null(array.data);
    return array;
}

static gstage_array random_array(uint64_t *seed) {
    gstage_array array = random_shape(seed, 1 + random_below(seed, GSTAGE_COMPLEX128));
    sample_fill(seed, array.type, (void *)array.data, box_volume(array.ndim, array.count));
    return array;
}

/* Bounds are mostly near the values, but also among the denormals and near the largest number. */
static gstage_tile random_coding(uint64_t *seed, const gstage_array *array) {
    static const int exponents[] = {-1074, -1022, -149, -126, -20, -12, -6,  0,
                                    0,     5,     9,    100,  124, 965, 1019};
    static const gstage_operation plain[] = {GSTAGE_OP_ENCODE, GSTAGE_OP_COPY, GSTAGE_OP_RANGE};
    gstage_tile like = {0};
    /* An operation that does not encode must ignore the codec, so it gets any. */
    gstage_codec ignored = random_below(seed, 2) ? GSTAGE_CODEC_BOUNDED : GSTAGE_CODEC_LOSSLESS;
    if (!random_below(seed, 4)) {
        like.operation = plain[random_below(seed, LENGTH(plain))];
        like.codec = like.operation == GSTAGE_OP_ENCODE ? GSTAGE_CODEC_NONE : ignored;
    }
    if (array->type >= GSTAGE_FLOAT16 && random_below(seed, 3)) {
        like.operation = random_below(seed, 6) ? GSTAGE_OP_ENCODE : GSTAGE_OP_FINITE_RANGE;
        like.codec = GSTAGE_CODEC_BOUNDED;
    }
    like.error_bound =
        ldexp(1 + (double)random_below(seed, 5) / 5,
              exponents[random_below(seed, LENGTH(exponents))] + (int)random_below(seed, 4));
    if (array->type > GSTAGE_FLOAT64 || random_below(seed, 2))
        return like;
    size_t size = gstage_type_size(array->type);
    size_t chosen = random_below(seed, box_volume(array->ndim, array->count));
    if (random_below(seed, 4))
        memcpy(&like.fill, (const char *)array->data + chosen * size, size);
    like.has_fill = reference_range(array->type, &like.fill, 1).known &&
                    !reference_is_infinite(array->type, &like.fill, 0);
    return like;
}

TEST(random_jobs_decode_within_their_bounds) {
    int own_device = backend.device;
    for (long round = 0; round < rounds; round++) {
        backend.device = round % 2 ? 0 : own_device; /* The host stands in for a GPU too. */
        uint64_t seed = (uint64_t)round;
        trial trials[4];
        size_t offset = 0;
        backend.tiles.count = 0;
        for (size_t i = 0; i < LENGTH(trials); i++) {
            trials[i].array = random_array(&seed);
            offset = round_up(offset, random_below(&seed, 2) ? 256 : 16) +
                     random_below(&seed, 2) * gstage_type_size(trials[i].array.type);
            trials[i].like = random_coding(&seed, &trials[i].array);
            offset = trial_add(&trials[i], offset);
        }
        double seconds;
        /* Early rounds have little scratch, so that a job takes several passes. */
        assert_ok(
            rig_encode(&backend, 3 * MIB, round < rounds / 2 ? 2 * MIB : GIB, &seconds, &error));
        for (size_t i = 0; i < LENGTH(trials); i++) {
            trial_check(&trials[i]);
            free((void *)trials[i].array.data);
        }
    }
    backend.device = own_device;
}

/* Encodes an array with a bound and without, and compares the sizes of each tile's chunks. */
static void check_against_lossless(gstage_array array, gstage_tile like) {
    static uint32_t sizes[1024];
    check_like(array, like);
    assert_true(backend.tiles.count <= LENGTH(sizes));
    for (size_t i = 0; i < backend.tiles.count; i++) {
        sizes[i] = backend.tiles.items[i].chunk_size;
        backend.tiles.items[i].codec = GSTAGE_CODEC_LOSSLESS;
    }
    double seconds;
    assert_ok(rig_encode(&backend, 16 * MIB, GIB, &seconds, &error));
    for (size_t i = 0; i < backend.tiles.count; i++)
        if (sizes[i] > backend.tiles.items[i].chunk_size)
            fail_msg("%s: tile %zu has %u bytes with a bound, and %u without",
                     gstage_type_name(array.type), i, sizes[i], backend.tiles.items[i].chunk_size);
}

TEST(random_fields_hold_their_bounds_and_beat_lossless) {
    int own_device = backend.device;
    size_t with_payloads = 0;
    for (long round = 0; round < rounds; round++) {
        backend.device = round % 4 ? own_device : 0;
        uint64_t seed = ~(uint64_t)round;
        gstage_array array = random_shape(&seed, GSTAGE_FLOAT16 + round % 6);
        gstage_tile like = sample_field(&seed, &array);
        if (round % 5 == 4) /* Ramps, runs and few values suit the lossless encoder. */
            sample_fill(&seed, array.type, (void *)array.data, box_volume(array.ndim, array.count));
        size_t before = bounded_chunks;
        check_against_lossless(array, like);
        with_payloads += bounded_chunks > before;
        free((void *)array.data);
    }
    backend.device = own_device;
    assert_true(with_payloads >= (size_t)rounds / 4);
}

/* Every 16-bit pattern; as the top of a wider element, with the rest all 0, all 1 or random. */
TEST(the_bound_holds_at_every_scale) {
    enum { COUNT = 1 << 16 };
    static uint16_t words[4 * COUNT];
    uint64_t seed = 3;
    for (long round = 0; round < rounds; round++) {
        gstage_array array = {
            .data = words, .type = GSTAGE_FLOAT16 + round % 4, .ndim = 1, .count = {COUNT}};
        size_t each = gstage_type_size(array.type) / 2;
        for (size_t i = 0; i < COUNT; i++) {
            uint64_t rest = random_below(&seed, 2) ? random_next(&seed) : -random_below(&seed, 2);
            memcpy(words + i * each, &rest, 2 * each);
            words[i * each + each - 1] = (uint16_t)i;
        }
        int reach = array.type == GSTAGE_FLOAT16 ? 26 : array.type == GSTAGE_FLOAT64 ? 1023 : 150;
        int exponent = (int)random_below(&seed, 2 * (uint64_t)reach + 1) - reach;
        check_like(array,
                   (gstage_tile){.codec = GSTAGE_CODEC_BOUNDED,
                                 .error_bound =
                                     ldexp(1 + (double)random_below(&seed, 3) * 0.4999, exponent)});
    }
}

/* One run, of each length around the format's boundaries, between stretches of noise. */
TEST(runs_of_every_length_code_decode) {
    enum { SIZE = 16384, CASES = 60 };
    static uint8_t bytes[CASES][SIZE];
    uint64_t seed = 1;
    for (size_t i = 0; i < CASES; i++) {
        size_t run = i < 45 ? 20 + 3 * i : (size_t)131 << (i - 45) / 2 % 7;
        size_t literals = i < 45 ? 1 + 3 * i / 2 : (size_t)64 << (i - 45) % 8;
        for (size_t at = 0; at < SIZE; at++)
            bytes[i][at] = at % (run + literals) < literals ? (uint8_t)random_next(&seed) : 0;
    }
    check_alone(
        (gstage_array){.data = bytes, .type = GSTAGE_UINT8, .ndim = 1, .count = {sizeof bytes}},
        GSTAGE_CODEC_LOSSLESS);
}

/* Blosc2 takes a block whose coded size equals its own for a stored one. */
TEST(blocks_near_break_even_decode) {
    uint8_t bytes[1000];
    for (size_t run = 40; run < 80; run++) {
        uint64_t seed = 2;
        for (size_t at = 0; at < sizeof bytes; at++)
            bytes[at] = at >= 100 && at < 100 + run ? 0 : (uint8_t)random_next(&seed);
        check_alone((gstage_array){.data = bytes, .type = GSTAGE_UINT8, .ndim = 1, .count = {1000}},
                    GSTAGE_CODEC_LOSSLESS);
    }
}

/* The geometric mean of the ratios. With a bound, only floating-point fields count. */
static double check_public_fields(double relative_bound) {
    field fields[MAX_FIELDS];
    size_t count = fields_load(fields);
    if (!count) {
        print_message("skipped: GSTAGE_TEST_DATA is not set\n");
        skip();
    }
    double logs = 0;
    size_t taken = 0;
    for (const field *f = fields; f < fields + count; f++) {
        if (relative_bound > 0 && f->array.type < GSTAGE_FLOAT16)
            continue;
        gstage_tile like = relative_bound > 0 ? field_bounded(f, relative_bound) : (gstage_tile){0};
        double ratio = (double)f->bytes / (double)check_like(f->array, like);
        print_message("%-40s %.3f\n", f->name, ratio);
        logs += log(ratio);
        taken++;
    }
    fields_free(fields, count);
    double mean = exp(logs / (double)taken);
    print_message("%-40s %.3f\n", "geometric mean", mean);
    return mean;
}

TEST(public_fields_decode_exactly_and_shrink) {
    assert_true(check_public_fields(0) >= (strcmp(backend_name, "host") ? 2.10 : 1.9));
}

TEST(public_fields_shrink_far_with_a_bound) {
    assert_true(check_public_fields(1e-3) >= 18.3);
    if (rounds < 50) /* The emulated GPU is slow. */
        return;
    assert_true(check_public_fields(1e-2) >= 48);
    assert_true(check_public_fields(1e-4) >= 9.4);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    backend_name = argv[1];
    rounds = strtol(argv[2], NULL, 10);
    gstage_error error;
    if (rig_open(&backend, backend_name, 32 * MIB, &error)) {
        printf("skipped: the %s backend cannot start: %s\n", backend_name, error.text);
        return strcasestr(error.text, "cuda") || strstr(error.text, "HIP") ? EXIT_SKIPPED : 1;
    }
    blosc2_init();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_jobs_decode_within_their_bounds),
        cmocka_unit_test(random_fields_hold_their_bounds_and_beat_lossless),
        cmocka_unit_test(the_bound_holds_at_every_scale),
        cmocka_unit_test(public_fields_shrink_far_with_a_bound),
        cmocka_unit_test(ranges_skip_nan_and_keep_signs),
        cmocka_unit_test(runs_of_every_length_code_decode),
        cmocka_unit_test(blocks_near_break_even_decode),
        cmocka_unit_test(public_fields_decode_exactly_and_shrink),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rig_close(&backend);
    return failures;
}
