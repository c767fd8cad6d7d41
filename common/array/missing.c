#include "common/array/missing.h"

#include "common/util.h"

#include <math.h>

enum { HALF_SIGN = 0x8000, HALF_MAGNITUDE = 0x7fff };

static int fraction_bits(gstage_type half) {
    return half == GSTAGE_FLOAT16 ? 10 : 7;
}

/* The exponent of the smallest value above zero. */
static int least_exponent(gstage_type half) {
    return half == GSTAGE_FLOAT16 ? -24 : -133;
}

static uint64_t half_infinity(gstage_type half) {
    return (uint64_t)HALF_MAGNITUDE >> fraction_bits(half) << fraction_bits(half);
}

static double half_value(gstage_type half, uint64_t bits) {
    uint64_t magnitude = bits & HALF_MAGNITUDE;
    uint64_t octave = max_u64(magnitude >> fraction_bits(half), 1) - 1;
    double size = ldexp((double)(magnitude - (octave << fraction_bits(half))),
                        (int)octave + least_exponent(half));
    if (magnitude >= half_infinity(half))
        size = magnitude == half_infinity(half) ? INFINITY : NAN;
    return bits & HALF_SIGN ? -size : size;
}

/* Rounds a finite number to the nearest element. */
static uint64_t half_bits(gstage_type half, long double number) {
    int lowest = least_exponent(half);
    int last_place = (int)fmaxl(logbl(number) - fraction_bits(half), lowest);
    uint64_t magnitude = ((uint64_t)(last_place - lowest) << fraction_bits(half)) +
                         (uint64_t)rintl(ldexpl(fabsl(number), -last_place));
    return min_u64(magnitude, half_infinity(half)) | (signbit(number) ? HALF_SIGN : 0);
}

#define LOAD(type, element) (*(type *)memcpy(&(type){0}, element, sizeof(type)))

gstage_value element_value(gstage_type type, const void *element) {
    switch (type) {
    case GSTAGE_INT8:
        return (gstage_value){.i = LOAD(int8_t, element)};
    case GSTAGE_INT16:
        return (gstage_value){.i = LOAD(int16_t, element)};
    case GSTAGE_INT32:
        return (gstage_value){.i = LOAD(int32_t, element)};
    case GSTAGE_UINT8:
        return (gstage_value){.u = LOAD(uint8_t, element)};
    case GSTAGE_UINT16:
        return (gstage_value){.u = LOAD(uint16_t, element)};
    case GSTAGE_UINT32:
        return (gstage_value){.u = LOAD(uint32_t, element)};
    case GSTAGE_FLOAT16:
    case GSTAGE_BFLOAT16:
        return (gstage_value){.f = half_value(type, LOAD(uint16_t, element))};
    case GSTAGE_FLOAT32:
        return (gstage_value){.f = LOAD(float, element)};
    default:
        return LOAD(gstage_value, element);
    }
}

uint64_t element_bits(gstage_type type, gstage_value value) {
    if (type == GSTAGE_FLOAT16 || type == GSTAGE_BFLOAT16)
        return half_bits(type, value.f);
    if (type == GSTAGE_FLOAT32)
        return LOAD(uint32_t, &(float){(float)value.f});
    uint64_t bits = 0;
    memcpy(&bits, &value, gstage_type_size(element_real_type(type)));
    return bits;
}

static long double number_of(gstage_type type, gstage_value value) {
    if (type <= GSTAGE_INT64)
        return value.i;
    return type <= GSTAGE_UINT64 ? (long double)value.u : value.f;
}

missing_declaration missing_declare(gstage_type type, const void *values, size_t count) {
    missing_declaration declared = {0};
    if (type == GSTAGE_STRING || count > MAX_DECLARED_MISSING)
        return declared;
    gstage_type real = element_real_type(type);
    for (const char *element = values; declared.count < count; element += gstage_type_size(type))
        declared.values[declared.count++] = number_of(real, element_value(real, element));
    return declared;
}

bool missing_contains(const missing_set *set, gstage_value value) {
    for (size_t i = 0; i < set->count; i++)
        if (set->values[i].u == value.u)
            return true;
    return false;
}

bool missing_add(missing_set *set, gstage_value value) {
    if (missing_contains(set, value))
        return true;
    if (set->count == MAX_MISSING)
        return false;
    set->values[set->count++] = value;
    return true;
}

bool missing_add_number(missing_set *set, gstage_type type, long double number) {
    gstage_type real = element_real_type(type);
    bool is_integer = real <= GSTAGE_UINT64;
    if (!isfinite(number) || (is_integer && (number < -0x1p63L || number >= 0x1p64L)))
        return true;
    gstage_value near = {.f = (double)number};
    if (is_integer)
        near.u = number < 0 ? (uint64_t)(int64_t)number : (uint64_t)number;
    else if (!isfinite(near.f))
        return true;
    near = element_value(real, &(uint64_t){element_bits(real, near)});
    bool fits = is_integer ? number_of(real, near) == number : isfinite(near.f);
    return !fits || missing_add(set, near);
}

bool missing_add_declared(missing_set *set, gstage_type type, const missing_declaration *declared) {
    bool fits = true;
    for (size_t i = 0; i < declared->count; i++)
        fits &= missing_add_number(set, type, declared->values[i]);
    return fits;
}
