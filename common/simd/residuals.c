#include "common/simd/residuals.h"

#include "common/simd/vector.h"

#ifdef __BMI2__
#include <immintrin.h>
#endif

enum { GROUPS = RESIDUALS_STRETCH / BOUNDED_GROUP };

#define LOW_NIBBLES 0x0f0f0f0f0f0f0f0fU

/* For VECTOR_PICK: the second vector moved up by `n` bytes, behind the end of the first; and the
 * first vector's last `n` bytes, repeated. */
#define MOVED_UP(i, n) (VECTOR_BYTES + (i) - (n))
#define LAST_REPEATED(i, n) (VECTOR_BYTES - (n) + (i) % (n))

/* A group's bytes of one plane are a word, in which the first number is lowest. */
ALWAYS_INLINE uint64_t load_word(const void *from) {
    uint64_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

ALWAYS_INLINE void store_word(void *to, uint64_t word) {
    memcpy(to, &word, sizeof word);
}

/* Processors with AVX-512 do each of these two in one fast instruction. Some with AVX2 have that
 * instruction too, but take hundreds of cycles for it. */
ALWAYS_INLINE uint64_t nibbles_to_bytes(uint64_t word) {
#ifdef __AVX512VBMI2__
    return _pdep_u64(word, LOW_NIBBLES);
#else
    word = (word & 0xffff) | (word & 0xffff0000) << 16;
    word = (word | word << 8) & 0x00ff00ff00ff00ff;
    return (word | word << 4) & LOW_NIBBLES;
#endif
}

ALWAYS_INLINE uint64_t bytes_to_nibbles(uint64_t word) {
#ifdef __AVX512VBMI2__
    return _pext_u64(word, LOW_NIBBLES);
#else
    word = (word | word >> 4) & 0x00ff00ff00ff00ff;
    word = (word | word >> 8) & 0x0000ffff0000ffff;
    return word | word >> 16;
#endif
}

/* Gathers the lowest byte of each code, and lists the wide groups. Returns how many there are.
 * Classes are hard to predict, so this has no branch on them. */
static size_t gather_lowest(residuals_streams *streams, size_t groups, uint8_t *lowest,
                            uint16_t *wide_groups) {
    uint8_t *nibbles = streams->nibbles;
    uint8_t *bytes = streams->bytes;
    const uint8_t *classes = streams->classes;
    size_t wide = 0;
    for (size_t group = 0; group < groups; group++) {
        unsigned class = classes[group / 4] >> 2 * (group % 4) & 3;
        uint64_t is_nibble = 0 - (uint64_t)(class == BOUNDED_NIBBLE);
        uint64_t is_byte = 0 - (uint64_t)(class == BOUNDED_BYTE);
        store_word(lowest + BOUNDED_GROUP * group,
                   (nibbles_to_bytes(load_word(nibbles)) & is_nibble) |
                       (load_word(bytes) & is_byte));
        nibbles += is_nibble & BOUNDED_GROUP / 2;
        bytes += is_byte & BOUNDED_GROUP;
        wide_groups[wide] = (uint16_t)group;
        wide += class == BOUNDED_WIDE;
    }
    streams->classes += groups / 4;
    streams->nibbles = nibbles;
    streams->bytes = bytes;
    return wide;
}

/* The reverse of gather_lowest, for a multiple of four groups. `upper` has a byte for each code,
 * which is set if the code has more than its lowest. */
static size_t scatter_lowest(residuals_streams *streams, size_t groups, const uint8_t *lowest,
                             const uint8_t *upper, uint16_t *wide_groups) {
    uint8_t *nibbles = streams->nibbles;
    uint8_t *bytes = streams->bytes;
    uint8_t *classes = streams->classes;
    size_t wide = 0;
    unsigned recent = 0;
    for (size_t group = 0; group < groups; group++) {
        uint64_t word = load_word(lowest + BOUNDED_GROUP * group);
        unsigned class = (unsigned)(word != 0) + ((word & ~LOW_NIBBLES) != 0);
        class |= (unsigned)(load_word(upper + BOUNDED_GROUP * group) != 0) * BOUNDED_WIDE;
        store_word(nibbles, bytes_to_nibbles(word));
        store_word(bytes, word);
        nibbles += (size_t)(class == BOUNDED_NIBBLE) * (BOUNDED_GROUP / 2);
        bytes += (size_t)(class == BOUNDED_BYTE) * BOUNDED_GROUP;
        wide_groups[wide] = (uint16_t)group;
        wide += class == BOUNDED_WIDE;
        recent = recent >> 2 | class << 6;
        classes[group / 4] = (uint8_t)recent;
    }
    streams->classes += groups / 4;
    streams->nibbles = nibbles;
    streams->bytes = bytes;
    return wide;
}

#define WIDTH 32
#include "common/simd/residuals_of_width.h"
#undef WIDTH
#define WIDTH 64
#include "common/simd/residuals_of_width.h"

const residuals_loops *SIMD_NAME(residuals_loops_for)(uint32_t type) {
    return type == GSTAGE_FLOAT64 ? &loops64 : &loops32;
}
