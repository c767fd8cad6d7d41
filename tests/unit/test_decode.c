/* The CPU's decoder of a GPU's chunks against stock Blosc2, with each instruction set that this
 * processor has. The emulated CUDA encoder makes the chunks. */
#include "common/codec/planes.h"
#include "common/simd.h"
#include "tests/support/rig.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

#define print_error blosc2_print_error /* cmocka has that name too */
#include <blosc2.h>
#undef print_error
#include <pthread.h>
#include <sys/mman.h>

enum { GUARD_BYTES = 65536, FENCED_BYTES = 2 * GSTAGE_TILE_BYTES, DAMAGE_ROUNDS = 40 };

/* A chunk that starts, or ends, at memory that cannot be read. */
typedef struct specimen {
    chunk_claim claim;
    uint8_t *bytes, *values;
} specimen;

static VECTOR(specimen) specimens;
static simd_level best_level;
static frames_decoder *decoder;
static uint8_t decoded[GSTAGE_TILE_BYTES], reference[GSTAGE_TILE_BYTES];

static uint8_t *fenced_copy(const void *data, size_t size, bool at_end) {
    uint8_t *all =
        mmap(NULL, FENCED_BYTES + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(all != MAP_FAILED);
    assert_int_equal(mprotect(all + GUARD_BYTES, FENCED_BYTES, PROT_READ | PROT_WRITE), 0);
    return memcpy(all + GUARD_BYTES + (at_end ? FENCED_BYTES - size : 0), data, size);
}

/* Each byte of an element takes a random walk. Its steps have a spread that differs from byte to
 * byte, so that the planes get short codes, long codes, or none. */
static void fill_walks(uint64_t *seed, size_t size, size_t count, bool has_runs, uint8_t *values) {
    size_t first_spread = random_below(seed, 8);
    memset(values, 0, size);
    for (size_t i = 1, resting = 0; i < count; i++) {
        if (has_runs && !resting && !random_below(seed, 300))
            resting = random_below(seed, (uint64_t)1 << random_below(seed, 13));
        resting -= resting > 0;
        for (size_t byte = 0; byte < size; byte++) {
            uint64_t bits = random_next(seed);
            uint64_t spread = 2U << (first_spread + 3 * byte) % 8;
            uint64_t step = (bits & 0xffff) % spread >> (bits >> 16) % 3;
            values[i * size + byte] =
                (uint8_t)(values[(i - 1) * size + byte] + (resting ? 0 : step));
        }
    }
}

static void add_specimen(rig *r, gstage_type type, size_t count, uint8_t *values) {
    size_t size = gstage_type_size(type);
    uint64_t tile[GSTAGE_MAX_DIMS];
    double seconds;
    r->tiles.count = 0;
    /* An array that lies late in a step gets tiles of the full size. */
    assert_ok(rig_upload(r, 8 * MIB, values, count * size, &error));
    rig_add_array(r, 8 * MIB, &(gstage_array){.type = type, .ndim = 1, .count = {count}},
                  &(gstage_tile){.codec = GSTAGE_CODEC_LOSSLESS}, tile);
    assert_int_equal(r->tiles.count, 1);
    assert_ok(rig_encode(r, 16 * MIB, GIB, &seconds, &error));
    const gstage_tile *made = r->tiles.items;
    uint8_t *bytes = fenced_copy(made->chunk, made->chunk_size, specimens.count % 3);
    chunk_claim claim = {.data = bytes,
                         .size = made->chunk_size,
                         .elements = count,
                         .element_size = size,
                         .is_mapped = true};
    assert_true(VECTOR_PUSH(&specimens, (specimen){claim, bytes, values}));
}

/* Skips the test if the emulated encoder has not been built. */
static void need_specimens(void) {
    static const gstage_type types[] = {GSTAGE_UINT8, GSTAGE_INT16, GSTAGE_FLOAT32, GSTAGE_FLOAT64,
                                        GSTAGE_COMPLEX128};
    static rig r;
    if (specimens.count)
        return;
    if (rig_open(&r, "emulated", 16 * MIB, NULL))
        skip();
    for (uint64_t seed = 1, i = 0; i < 4 * LENGTH(types); i++) {
        gstage_type type = types[i / 4];
        size_t size = gstage_type_size(type);
        size_t most = GSTAGE_TILE_BYTES / size;
        size_t count =
            i % 4 == 0 ? most : (most >> 2 * (i % 4 - 1)) * 5 / 8 + random_below(&seed, 999);
        uint8_t *values = fenced_copy(decoded, count * size, true);
        if (i % 4 == 2)
            sample_fill(&seed, type, values, count);
        else
            fill_walks(&seed, size, count, i % 2, values);
        add_specimen(&r, type, count, values);
    }
    rig_close(&r);
}

static size_t bytes_of(const specimen *s) {
    return s->claim.elements * s->claim.element_size;
}

static void take_values(void *context, const void *values, size_t first, size_t count) {
    size_t size = ((const specimen *)context)->claim.element_size;
    memcpy(decoded + first * size, values, count * size);
}

TEST(every_chunk_takes_the_fast_path_and_is_exact) {
    need_specimens();
    VECTOR_EACH (s, &specimens) {
        chunk_header header;
        memcpy(&header, s->bytes, sizeof header);
        assert_true(planes_apply(&header));
        for (simd_level_in_use = 0; simd_level_in_use <= best_level; simd_level_in_use++) {
            memset(decoded, 0xee, sizeof decoded);
            assert_true(planes_decode(decoder, &s->claim, NULL,
                                      &(chunk_sink){.take = take_values, .context = s}));
            assert_true(!memcmp(decoded, s->values, bytes_of(s)));
        }
    }
}

static void damage(uint64_t *seed, const specimen *s, size_t *at, uint8_t *flipped) {
    size_t room = s->claim.size - sizeof(chunk_header);
    size_t distance = random_below(seed, min_u64(room, (uint64_t)16 << random_below(seed, 17)));
    *at = sizeof(chunk_header) + (random_below(seed, 2) ? distance : room - 1 - distance);
    *flipped = (uint8_t)(1U << random_below(seed, 8));
}

TEST(a_damaged_chunk_is_refused_or_gives_what_blosc2_gives) {
    need_specimens();
    uint64_t seed = 2;
    size_t refused = 0;
    size_t agreed = 0;
    VECTOR_EACH (s, &specimens) {
        for (size_t round = 0; round < DAMAGE_ROUNDS; round++) {
            size_t at;
            uint8_t flipped;
            damage(&seed, s, &at, &flipped);
            s->bytes[at] ^= flipped;
            simd_level_in_use = round % (best_level + 1);
            if (!planes_decode(decoder, &s->claim, decoded, NULL)) {
                refused++;
            } else if (blosc2_decompress(s->bytes, (int32_t)s->claim.size, reference,
                                         sizeof reference) == (int)bytes_of(s)) {
                assert_true(!memcmp(decoded, reference, bytes_of(s)));
                agreed++;
            }
            s->bytes[at] ^= flipped;
        }
    }
    assert_true(refused > DAMAGE_ROUNDS && agreed > DAMAGE_ROUNDS);
}

static atomic_bool is_scribbling;

static void *scribble(void *context) {
    const specimen *s = context;
    for (uint64_t seed = 3; is_scribbling;) {
        size_t at;
        uint8_t flipped;
        damage(&seed, s, &at, &flipped);
        volatile uint8_t *byte = s->bytes + at - random_below(&seed, sizeof(chunk_header));
        *byte ^= flipped;
        *byte ^= flipped;
    }
    return NULL;
}

TEST(a_mapped_chunk_may_change_while_it_is_decoded) {
    need_specimens();
    VECTOR_EACH (s, &specimens) {
        pthread_t thread;
        is_scribbling = true;
        assert_int_equal(pthread_create(&thread, NULL, scribble, s), 0);
        for (size_t round = 0; round < DAMAGE_ROUNDS; round++) {
            simd_level_in_use = round % (best_level + 1);
            gstage_status status = chunk_decode(&s->claim, decoded, NULL, NULL);
            assert_true(status == GSTAGE_OK || status == GSTAGE_CORRUPT);
        }
        is_scribbling = false;
        pthread_join(thread, NULL);
        assert_ok(chunk_decode(&s->claim, decoded, NULL, &error));
        assert_true(!memcmp(decoded, s->values, bytes_of(s)));
    }
}

TEST(only_a_mapped_and_uncompressed_chunk_is_used_where_it_lies) {
    struct {
        chunk_header header;
        float values[3];
    } chunk = {chunk_header_stored(sizeof chunk.values, sizeof(float)), {1, 2, 3}};
    chunk_claim claim = {.data = &chunk, .size = sizeof chunk, .elements = 3, .element_size = 4};
    simd_level_in_use = best_level;
    assert_null(chunk_mapped_values(&claim));
    assert_status(GSTAGE_CORRUPT, chunk_decode(&claim, decoded, NULL, &error));
    claim.is_mapped = true;
    assert_ptr_equal(chunk_mapped_values(&claim), chunk.values);
    claim.elements = 4;
    assert_null(chunk_mapped_values(&claim));
}

TEST(encoding_gives_up_at_its_limit) {
    uint32_t size;
    uint32_t limited;
    fill_walks(&(uint64_t){4}, 4, 9999, true, reference);
    assert_ok(chunk_encode(reference, 39996, 4, CHUNK_SMALL, decoded, &size, &error));
    for (size_t limit = 0; limit <= size; limit = 3 * limit + 1) {
        assert_ok(
            chunk_encode_below(limit, reference, 39996, 4, CHUNK_SMALL, decoded, &limited, &error));
        assert_int_equal(limited, 0);
    }
    assert_ok(
        chunk_encode_below(39996, reference, 39996, 4, CHUNK_SMALL, decoded, &limited, &error));
    assert_int_equal(limited, size);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_chunk_takes_the_fast_path_and_is_exact),
        cmocka_unit_test(a_damaged_chunk_is_refused_or_gives_what_blosc2_gives),
        cmocka_unit_test(a_mapped_chunk_may_change_while_it_is_decoded),
        cmocka_unit_test(only_a_mapped_and_uncompressed_chunk_is_used_where_it_lies),
        cmocka_unit_test(encoding_gives_up_at_its_limit),
    };
    best_level = simd_level_in_use;
    blosc2_init();
    decoder = frames_create();
    return decoder ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_FAILURE;
}
