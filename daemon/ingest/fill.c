/* Fill values, from the configuration or from attributes, as elements of a variable's type. */
#include "daemon/ingest/ingest.h"

#include "common/chunk.h"

#include <math.h>

static int fraction_bits(gstage_type half) {
    return half == GSTAGE_FLOAT16 ? 10 : 7;
}

/* Of the smallest value's one bit. */
static int least_exponent(gstage_type half) {
    return half == GSTAGE_FLOAT16 ? -24 : -133;
}

typedef union element {
    uint64_t bits;
    float single;
    double real;
} element;

static long double element_value(gstage_type type, element given) {
    int unused = 64 - 8 * (int)gstage_type_size(type);
    if (type <= GSTAGE_INT64)
        return (int64_t)(given.bits << unused) >> unused;
    if (type <= GSTAGE_UINT64)
        return given.bits;
    if (type >= GSTAGE_FLOAT32)
        return type == GSTAGE_FLOAT32 ? given.single : given.real;
    uint64_t size = given.bits & 0x7fff;
    uint64_t octave = max_u64(size >> fraction_bits(type), 1) - 1;
    if (octave + 1 == 0x7fffU >> fraction_bits(type))
        return NAN;
    return ldexpl(size - (octave << fraction_bits(type)), (int)octave + least_exponent(type)) *
           (given.bits >> 15 ? -1 : 1);
}

/* The nearest element, or for integers the equal one. False if there is none. */
static bool element_near(gstage_type type, long double value, uint64_t *bits) {
    element made = {0};
    if (!isfinite(value) || type > GSTAGE_FLOAT64 || (type <= GSTAGE_UINT64 && value < -0x1p63L))
        return false;
    if (type <= GSTAGE_UINT64) {
        made.bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)fmodl(value, 0x1p64L);
        *bits = made.bits &= UINT64_MAX >> (64 - 8 * gstage_type_size(type));
        return element_value(type, made) == value;
    }
    if (type == GSTAGE_FLOAT32) {
        made.single = (float)value;
    } else if (type == GSTAGE_FLOAT64) {
        made.real = (double)value;
    } else {
        int lowest = least_exponent(type);
        int last_place = (int)fmaxl(logbl(value) - fraction_bits(type), lowest);
        made.bits = ((uint64_t)(last_place - lowest) << fraction_bits(type)) +
                    (uint64_t)rintl(ldexpl(fabsl(value), -last_place));
        made.bits = min_u64(made.bits, 0x7fff) | (signbit(value) ? 0x8000 : 0);
    }
    *bits = made.bits;
    return isfinite(element_value(type, made));
}

void fill_note_attribute(writer *w, const attribute_record *record) {
    size_t size = gstage_type_size(record->type);
    if (strcmp(record->name, "_FillValue") != 0 || record->type > GSTAGE_FLOAT64 ||
        record->values.size != size)
        return;
    element given = {0};
    memcpy(&given, record->values.data, size);
    uint64_t key = chunk_checksum(record->variable, strlen(record->variable));
    size_t at = VECTOR_PLACE(&w->fills, 0, key);
    must(VECTOR_RESERVE(&w->fills, 1));
    declared_fill *place = &w->fills.items[at];
    if (at == w->fills.count || place->key != key)
        memmove(place + 1, place, (w->fills.count++ - at) * sizeof *place);
    *place = (declared_fill){key, element_value(record->type, given)};
}

bool fill_choose(const writer *w, const slab_info *info, long double configured, uint64_t *bits) {
    uint64_t key = chunk_checksum(info->name, strlen(info->name));
    size_t at = VECTOR_PLACE(&w->fills, 0, key);
    bool declared = isnan(configured) && at < w->fills.count && w->fills.items[at].key == key;
    return element_near(info->type, declared ? w->fills.items[at].value : configured, bits);
}
