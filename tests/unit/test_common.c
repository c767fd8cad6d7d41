/* Seeded properties of boxes, copies, the codec and text. */
#include "common/array/scatter.h"
#include "common/map.h"
#include "common/simd.h"
#include "common/wire/protocol.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

enum { ROUNDS = 2000 };

static int random_shape(uint64_t *seed, uint64_t most, uint64_t *count) {
    int ndim = (int)random_below(seed, GSTAGE_MAX_DIMS + 1);
    for (int axis = 0; axis < ndim; axis++) {
        count[axis] = 1 + random_below(seed, 1 + (most >> random_below(seed, 30)) % most);
        most = max_u64(most / count[axis], 1);
    }
    return ndim;
}

TEST(slabs_are_contiguous_and_cover_the_array) {
    for (uint64_t seed = 0, round = 0; round < ROUNDS; round++) {
        uint64_t count[GSTAGE_MAX_DIMS];
        int64_t strides[GSTAGE_MAX_DIMS];
        int ndim = random_shape(&seed, 99999, count);
        box_dense_strides(ndim, count, 1, strides);
        uint64_t done = 0;
        while (done < box_volume(ndim, count)) {
            uint64_t most = 1 + random_below(&seed, 3000);
            box slab = box_next_slab(ndim, count, done, most);
            uint64_t volume = box_volume(ndim, slab.count);
            assert_true(volume >= 1 && volume <= most && box_fits(ndim, &slab, count));
            assert_int_equal(box_offset(ndim, slab.start, strides), done);
            for (int axis = 0; axis < ndim; axis++)
                slab.start[axis] += slab.count[axis] - 1;
            assert_int_equal(box_offset(ndim, slab.start, strides), (done += volume) - 1);
        }
        assert_int_equal(done, box_volume(ndim, count));
    }
}

TEST(tiles_are_bounded_and_cover_the_slab) {
    for (uint64_t seed = 1, round = 0; round < ROUNDS; round++) {
        uint64_t count[GSTAGE_MAX_DIMS];
        uint64_t tile[GSTAGE_MAX_DIMS];
        size_t size = (size_t)1 << random_below(&seed, 5);
        int ndim = random_shape(&seed, (GIB - 1) / size, count);
        bool is_small = round % 3 == 0;
        tiling_choose(ndim, count, size, is_small ? 0 : GIB, round % 2, tile);
        uint64_t covered = 0;
        uint64_t tiles = tiling_count(ndim, count, tile);
        for (uint64_t number = 0; number < tiles; number++) {
            box place = tiling_box(ndim, count, tile, number);
            assert_true(box_fits(ndim, &place, count));
            assert_true(box_volume(ndim, place.count) * size <= GSTAGE_TILE_BYTES);
            covered += box_volume(ndim, place.count);
        }
        assert_int_equal(covered, box_volume(ndim, count));
        assert_true(tiles <= 1 + (is_small ? 128 : 8) * covered * size / GSTAGE_TILE_BYTES);
    }
}

/* Returns the offset of element (0, ..., 0) in a buffer of `*size` bytes. */
static size_t random_strides(uint64_t *seed, const strided_copy *copy, int64_t *strides,
                             size_t *size) {
    int first = copy->ndim ? (int)random_below(seed, (uint64_t)copy->ndim) : 0;
    size_t origin = 0;
    *size = copy->element_size * (random_below(seed, 4) ? 1 : 2);
    for (int i = 0; i < copy->ndim; i++) {
        int axis = (first + copy->ndim - i) % copy->ndim;
        bool reversed = !random_below(seed, 5);
        strides[axis] = reversed ? -(int64_t)*size : (int64_t)*size;
        origin += reversed ? *size * (copy->count[axis] - 1) : 0;
        *size *= copy->count[axis] + !random_below(seed, 4);
    }
    return origin;
}

TEST(strided_copies_agree_with_a_plain_loop) {
    const simd_level best = simd_level_in_use;
    for (uint64_t seed = 2, round = 0; round < ROUNDS; round++) {
        simd_level_in_use = round % (best + 1);
        strided_copy copy = {.element_size = (size_t)1 << random_below(&seed, 5),
                             .past_cache = random_below(&seed, 2)};
        copy.ndim = random_shape(&seed, 9999, copy.count);
        size_t from_size;
        size_t to_size;
        size_t from_origin = random_strides(&seed, &copy, copy.from_strides, &from_size);
        size_t to_origin = random_strides(&seed, &copy, copy.to_strides, &to_size);
        char *from = test_malloc(from_size);
        char *to = test_calloc(1, to_size);
        char *expected = test_calloc(1, to_size);
        for (size_t i = 0; i < from_size; i++)
            from[i] = (char)(i * 7 + i / 251);
        for (uint64_t i = 0; i < box_volume(copy.ndim, copy.count); i++) {
            box at = box_next_slab(copy.ndim, copy.count, i, 1);
            memcpy(expected + to_origin + box_offset(copy.ndim, at.start, copy.to_strides),
                   from + from_origin + box_offset(copy.ndim, at.start, copy.from_strides),
                   copy.element_size);
        }
        copy.from = from + from_origin;
        copy.to = to + to_origin;
        copy_run(&copy);
        assert_true(!memcmp(to, expected, to_size));
        test_free(from);
        test_free(to);
        test_free(expected);
    }
}

/* Scatters one tile, which is dense, in stretches of random sizes. */
static void scatter_randomly(uint64_t *seed, scatter *s, const strided_copy *whole,
                             const char *from) {
    size_t total = box_volume(whole->ndim, whole->count);
    scatter_begin(s, whole);
    for (size_t done = 0, count; done < total; done += count) {
        count = min_u64(total - done, 1 + random_below(seed, (size_t)8 << random_below(seed, 12)));
        scatter_take(s, from + done * whole->element_size, done, count);
    }
}

/* Bytes at odd addresses are kept back as tails on every x86 processor. */
TEST(scattered_tiles_make_up_the_array) {
    const simd_level best = simd_level_in_use;
    static char expected[1 << 20];
    static char got[sizeof expected];
    static char dense[sizeof expected];
    static stream_tail places[100];
    sample_fill(&(uint64_t){5}, GSTAGE_UINT8, expected, sizeof expected);
    for (uint64_t seed = 5, round = 0; round < ROUNDS / 4; round++) {
        simd_level_in_use = round % (best + 1);
        size_t size = (size_t)1 << random_below(&seed, 3) * 2;
        uint64_t count[] = {1 + random_below(&seed, 9), 1 + random_below(&seed, 30),
                            1 + random_below(&seed, 3000 / size)};
        uint64_t tile[3];
        for (int axis = 0; axis < 3; axis++)
            tile[axis] = 1 + random_below(&seed, count[axis]);
        size_t offset = random_below(&seed, 64 / size) * size;
        size_t bytes = box_volume(3, count) * size;
        scatter s = {
            .tails = {.places = places, .capacity = 1 + random_below(&seed, LENGTH(places))}};
        memset(got, 0, offset + bytes + 64);
        for (uint64_t number = 0; number < tiling_count(3, count, tile); number++) {
            box place = tiling_box(3, count, tile, number);
            strided_copy whole = {.element_size = size, .ndim = 3, .past_cache = round % 5};
            memcpy(whole.count, place.count, sizeof whole.count);
            box_dense_strides(3, count, size, whole.to_strides);
            int64_t at = box_offset(3, place.start, whole.to_strides);
            strided_copy gather = whole;
            memcpy(gather.from_strides, whole.to_strides, sizeof gather.from_strides);
            box_dense_strides(3, place.count, size, gather.to_strides);
            gather.from = expected + at;
            gather.to = dense;
            copy_run(&gather);
            whole.to = got + offset + at;
            scatter_randomly(&seed, &s, &whole, dense);
        }
        scatter_finish(&s);
        assert_true(!memcmp(got + offset, expected, bytes));
        for (size_t i = 0; i < 64; i++)
            assert_true(!got[offset + bytes + i] && (i >= offset || !got[i]));
    }
}

TEST(a_map_agrees_with_an_array) {
    static char *expected[1000];
    static char values[1000];
    map m = {0};
    for (uint64_t seed = 4, round = 0; round < 40; round++) {
        size_t keys = 1 + random_below(&seed, LENGTH(values) >> round % 8);
        for (size_t i = 0; i < 4 * keys; i++) {
            uint64_t key = random_below(&seed, keys);
            assert_ptr_equal(map_get(&m, key << round), expected[key]);
            expected[key] = i % 5 ? &values[i / 4] : NULL;
            assert_true(map_put(&m, key << round, expected[key]));
        }
        map_reuse(&m);
        memset((void *)expected, 0, sizeof expected);
    }
    map_clear(&m);
}

TEST(a_message_reads_back_and_fails_when_cut_short) {
    for (uint64_t seed = 3, round = 0; round < 200; round++) {
        seek_request sent = {
            .version = 1, .session = random_next(&seed) | 1, .stream = "fl\xc3\xb6w"};
        sent.every = 1 + (random_next(&seed) >> (7 + random_below(&seed, 57)));
        sent.target = (position){random_below(&seed, BOX_LIMIT), random_below(&seed, 70000)};
        buffer bytes = {0};
        wire out = wire_writer(&bytes);
        wire_seek_request(&out, &sent);
        for (size_t size = 0; size <= bytes.count; size++) {
            seek_request got = {0};
            wire in = wire_reader((span){bytes.items, size});
            wire_seek_request(&in, &got);
            assert_int_equal(in.failed, size < bytes.count);
            assert_true(in.failed || (got.session == sent.session && got.every == sent.every &&
                                      position_equals(got.target, sent.target) &&
                                      !strcmp(got.stream, sent.stream)));
        }
        free(bytes.items);
    }
}

TEST(names_are_utf8_and_are_quoted_safely) {
    static const char *const wrong[] = {"\x80",         "\xc0\xaf",         "\xe2\x82",
                                        "\xed\xa0\x80", "\xf4\x90\x80\x80", ""};
    for (size_t i = 0; i < LENGTH(wrong); i++)
        assert_status(GSTAGE_INVALID, name_check("stream", wrong[i], &error));
    assert_ok(name_check("stream", "\xf0\x9f\x8c\x8a/\xe2\x82\xac", &error));
    assert_string_equal(text_quote("a\"\\\x1b\xc2\x9b").text, "\"a\\\"\\\\\\u001b\\u009b\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slabs_are_contiguous_and_cover_the_array),
        cmocka_unit_test(tiles_are_bounded_and_cover_the_slab),
        cmocka_unit_test(strided_copies_agree_with_a_plain_loop),
        cmocka_unit_test(scattered_tiles_make_up_the_array),
        cmocka_unit_test(a_map_agrees_with_an_array),
        cmocka_unit_test(a_message_reads_back_and_fails_when_cut_short),
        cmocka_unit_test(names_are_utf8_and_are_quoted_safely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
