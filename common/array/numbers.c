#include "common/array/numbers.h"

#include "common/util.h"

#include <math.h>

enum { STRETCH = 1024 };

static inline double from_bfloat16(uint16_t bits) {
    float number;
    memcpy(&number, &(uint32_t){(uint32_t)bits << 16}, sizeof number);
    return number;
}

static inline double from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? (double)((int64_t)(fraction + 1024) << exponent) * 0x1p-25
                                 : fraction * 0x1p-24;
    return bits >> 15 ? -size : size;
}

/* hypot would let an infinite part hide a NaN in the other. */
static inline double modulus(double re, double im) {
    return isnan(re) || isnan(im) ? NAN : hypot(re, im);
}

/* Converts elements that consist of PARTS numbers `x` of type T. A missing value is known by the
 * bits of the first. */
#define CONVERT(T, PARTS, number)                                                                  \
    do {                                                                                           \
        T x[PARTS];                                                                                \
        for (size_t i = 0; i < count; i++) {                                                       \
            memcpy(x, elements + i * sizeof x, sizeof x);                                          \
            numbers[i] = (number);                                                                 \
        }                                                                                          \
        for (size_t m = 0; m < missing->count; m++) {                                              \
            uint64_t bits = element_bits(element_real_type(type), missing->values[m]);             \
            for (size_t i = 0; i < count; i++)                                                     \
                numbers[i] = memcmp(elements + i * sizeof x, &bits, sizeof *x) ? numbers[i] : NAN; \
        }                                                                                          \
        return;                                                                                    \
    } while (0)

/* NOLINTNEXTLINE(readability-function-cognitive-complexity,readability-function-size) */
static void convert(gstage_type type, const missing_set *missing, const char *restrict elements,
                    size_t count, double *restrict numbers) {
    switch (type) {
    case GSTAGE_INT8:
        CONVERT(int8_t, 1, *x);
    case GSTAGE_INT16:
        CONVERT(int16_t, 1, *x);
    case GSTAGE_INT32:
        CONVERT(int32_t, 1, *x);
    case GSTAGE_INT64:
        CONVERT(int64_t, 1, (double)*x);
    case GSTAGE_UINT16:
        CONVERT(uint16_t, 1, *x);
    case GSTAGE_UINT32:
        CONVERT(uint32_t, 1, *x);
    case GSTAGE_UINT64:
        CONVERT(uint64_t, 1, (double)*x);
    case GSTAGE_FLOAT16:
        CONVERT(uint16_t, 1, from_float16(*x));
    case GSTAGE_BFLOAT16:
        CONVERT(uint16_t, 1, from_bfloat16(*x));
    case GSTAGE_FLOAT32:
        CONVERT(float, 1, *x);
    case GSTAGE_FLOAT64:
        CONVERT(double, 1, *x);
    case GSTAGE_COMPLEX64:
        CONVERT(float, 2, modulus(x[0], x[1]));
    case GSTAGE_COMPLEX128:
        CONVERT(double, 2, modulus(x[0], x[1]));
    default:
        CONVERT(uint8_t, 1, *x);
    }
}

void numbers_visit(gstage_type type, const missing_set *missing, const void *elements, size_t count,
                   number_taker *take, void *context) {
    double numbers[STRETCH];
    for (size_t at = 0; at < count; at += STRETCH) {
        size_t size = min_u64(STRETCH, count - at);
        convert(type, missing, (const char *)elements + at * gstage_type_size(type), size, numbers);
        take(context, numbers, size);
    }
}
