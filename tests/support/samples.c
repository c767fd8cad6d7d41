#include "tests/support/samples.h"

#include "common/array/box.h"
#include "common/util.h"

#include <float.h>
#include <glob.h>
#include <math.h>
#include <stdio.h>

uint64_t random_next(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

uint64_t random_below(uint64_t *state, uint64_t bound) {
    return random_next(state) % bound;
}

static gstage_type component_type(gstage_type type) {
    if (type == GSTAGE_COMPLEX64)
        return GSTAGE_FLOAT32;
    return type == GSTAGE_COMPLEX128 ? GSTAGE_FLOAT64 : type;
}

static uint64_t bits_near(gstage_type type, double value) {
    float narrow = (float)value;
    uint64_t bits = 0;
    if (type <= GSTAGE_UINT64)
        return (uint64_t)(int64_t)value;
    if (type == GSTAGE_FLOAT64) {
        memcpy(&bits, &value, sizeof value);
        return bits;
    }
    if (type == GSTAGE_FLOAT16)
        narrow = fminf(fabsf(narrow), 65536) * 0x1p-112F;
    memcpy(&bits, &narrow, sizeof narrow);
    if (type == GSTAGE_FLOAT16)
        return bits >> 13 | (signbit(value) ? 0x8000 : 0);
    return type == GSTAGE_FLOAT32 ? bits : bits >> 16;
}

static uint64_t special_bits(uint64_t *state, gstage_type type) {
    uint64_t top = (uint64_t)1 << (8 * gstage_type_size(type) - 1);
    uint64_t infinity = type == GSTAGE_FLOAT16 ? 0x7c00 : top - 1;
    if (type > GSTAGE_FLOAT16)
        infinity = bits_near(type, INFINITY);
    uint64_t choices[] = {0, 1, infinity, infinity - 1, infinity + 1, top - 1};
    return choices[random_below(state, LENGTH(choices))] | (random_below(state, 2) ? top : 0);
}

enum style { NOISE, WAVE, CONSTANT, ZERO, RUNS, SPIKES, FEW, RAMP, SPECIAL, STYLES };

static void fill_stretch(uint64_t *state, gstage_type type, enum style style, char *to,
                         size_t count) {
    size_t size = gstage_type_size(type);
    uint64_t bits = style == ZERO ? 0 : random_next(state);
    uint64_t period = 2 + random_below(state, (uint64_t)4 << random_below(state, 9));
    double height = (double)((uint64_t)1 << random_below(state, 20));
    for (size_t i = 0; i < count; i++) {
        if (style == NOISE || (style == RUNS && !random_below(state, period)))
            bits = random_next(state);
        else if (style == WAVE)
            bits = bits_near(type, height * sin((double)i / (double)period));
        else if (style == SPIKES)
            bits = i % period ? 0 : random_next(state);
        else if (style == FEW)
            bits = bits_near(type, (double)random_below(state, period));
        else if (style == RAMP)
            bits += period;
        else if (style == SPECIAL && (!i || period > 16))
            bits = special_bits(state, type);
        memcpy(to + i * size, &bits, size);
    }
}

void sample_fill(uint64_t *state, gstage_type type, void *data, size_t count) {
    count *= gstage_type_size(type) / gstage_type_size(component_type(type));
    type = component_type(type);
    enum style styles[] = {random_below(state, STYLES), random_below(state, STYLES)};
    uint64_t longest = random_below(state, 3) ? (uint64_t)8 << random_below(state, 16) : UINT64_MAX;
    for (size_t at = 0, length; at < count; at += length) {
        length = min_u64(count - at, 1 + random_below(state, longest));
        fill_stretch(state, type, styles[random_below(state, 2)],
                     (char *)data + at * gstage_type_size(type), length);
    }
}

static double random_fraction(uint64_t *state) {
    return (double)(random_next(state) >> 11) * 0x1p-53;
}

/* A sum of one wave along each axis, which lies between -1 and 1. */
static double waves_at(const gstage_array *array, const double *rates, size_t element) {
    double sum = 0;
    for (size_t axis = min_u64((size_t)array->ndim, GSTAGE_MAX_DIMS); axis--;
         element /= array->count[axis])
        sum += sin((double)axis + rates[axis] * (double)(element % array->count[axis]));
    return sum / fmax(array->ndim, 1);
}

gstage_tile sample_field(uint64_t *state, const gstage_array *array) {
    gstage_type type = component_type(array->type);
    size_t size = gstage_type_size(type);
    size_t parts = gstage_type_size(array->type) / size;
    int digits = size == 2 ? 12 : size == 4 ? 26 : 55;
    int reach = type == GSTAGE_FLOAT16 ? 15 : type == GSTAGE_FLOAT64 ? 1023 : 127;
    reach = random_below(state, 3) ? 8 : reach;
    double height = ldexp(1, (int)random_below(state, 2 * (uint64_t)reach + 1) - reach);
    double offset = random_below(state, 3) ? 0 : ldexp(1, (int)random_below(state, digits / 2));
    double noise = ldexp(1, -(int)random_below(state, 2 * (uint64_t)digits));
    double steps = random_below(state, 4) ? 0 : (double)(1 + random_below(state, 100));
    double shore = random_below(state, 2) ? -2 : random_fraction(state) - 0.5;
    uint64_t awkward = random_below(state, 2) ? UINT64_MAX : 2U << random_below(state, 14);
    double rates[GSTAGE_MAX_DIMS];
    for (int axis = 0; axis < GSTAGE_MAX_DIMS; axis++)
        rates[axis] = ldexp(random_fraction(state), 1 - (int)random_below(state, 10));
    /* A bound that is a power of two, or the fill value being a multiple of it, leaves no slack. */
    double bound = ldexp(random_below(state, 3) ? 1 + random_fraction(state) : 1,
                         -1 - (int)random_below(state, random_below(state, 2) ? 12 : digits));
    const uint64_t marks[] = {0, bits_near(type, -0.0), bits_near(type, -9999),
                              bits_near(type, height * (offset + 2 * bound)),
                              special_bits(state, type)};
    uint64_t mark = marks[random_below(state, LENGTH(marks))];
    gstage_tile like = {.codec = GSTAGE_CODEC_BOUNDED,
                        .error_bound = fmax(height * bound, DBL_TRUE_MIN),
                        .fill = random_below(state, 4) ? mark : marks[random_below(state, 4)]};
    like.has_fill = parts == 1 && random_below(state, 2) &&
                    reference_range(type, &like.fill, 1).known &&
                    !reference_is_infinite(type, &like.fill, 0);
    for (size_t i = 0; i < box_volume(array->ndim, array->count) * parts; i++) {
        double wave = waves_at(array, rates, i / parts) * (i % parts ? -0.5 : 1);
        double value = steps ? round(wave * steps) / steps : wave + noise * random_fraction(state);
        uint64_t bits = wave < shore ? mark : bits_near(type, height * (offset + value));
        if (!random_below(state, awkward))
            bits = random_below(state, 2) ? special_bits(state, type) : random_next(state);
        memcpy((char *)array->data + i * size, &bits, size);
    }
    return like;
}

static long double real_at(gstage_type type, const void *data, size_t i) {
    uint64_t bits = 0;
    size_t size = gstage_type_size(type);
    memcpy(&bits, (const char *)data + i * size, size);
    if (type <= GSTAGE_INT64)
        return (int64_t)(bits << (64 - 8 * size)) >> (64 - 8 * size);
    if (type <= GSTAGE_UINT64)
        return bits;
    if (type == GSTAGE_FLOAT16) {
        int exponent = (int)(bits >> 10 & 31);
        double fraction = (double)(bits & 1023);
        double value = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
        if (exponent == 31)
            value = fraction ? NAN : INFINITY;
        return bits >> 15 ? -value : value;
    }
    double wide;
    float narrow;
    bits <<= type == GSTAGE_BFLOAT16 ? 16 : 0;
    memcpy(&wide, &bits, sizeof wide);
    memcpy(&narrow, &bits, sizeof narrow);
    return type == GSTAGE_FLOAT64 ? wide : narrow;
}

static long double value_at(gstage_type type, const void *data, size_t i) {
    if (type == component_type(type))
        return real_at(type, data, i);
    double re = (double)real_at(component_type(type), data, 2 * i);
    double im = (double)real_at(component_type(type), data, 2 * i + 1);
    int scale = 0;
    if (isfinite(re) && isfinite(im))
        frexp(fmax(fabs(re), fabs(im)), &scale);
    re = ldexp(re, -scale);
    im = ldexp(im, -scale);
    return fabs(ldexp(sqrt(fma(re, re, im * im)), scale));
}

long double reference_error(gstage_type type, const void *before, const void *after, size_t i) {
    gstage_type part = component_type(type);
    size_t size = gstage_type_size(part);
    size_t parts = gstage_type_size(type) / size;
    long double error = 0;
    for (size_t k = i * parts; k < (i + 1) * parts; k++) {
        if (!memcmp((const char *)before + k * size, (const char *)after + k * size, size))
            continue;
        long double moved = real_at(part, after, k) - real_at(part, before, k);
        error = isfinite(moved) ? hypotl(error, moved) : INFINITY;
    }
    return error;
}

bool reference_is_infinite(gstage_type type, const void *data, size_t i) {
    return isinf(value_at(type, data, i));
}

static bool is_below(long double a, long double b) {
    return a < b || (a == b && signbit(a) && !signbit(b));
}

static gstage_value to_value(gstage_type type, long double value) {
    if (type <= GSTAGE_INT64)
        return (gstage_value){.i = (int64_t)value};
    if (type <= GSTAGE_UINT64)
        return (gstage_value){.u = (uint64_t)value};
    return (gstage_value){.f = (double)value};
}

gstage_range reference_range(gstage_type type, const void *data, size_t count) {
    gstage_range range = {0};
    long double low = 0;
    long double high = 0;
    for (size_t i = 0; i < count; i++) {
        long double value = value_at(type, data, i);
        if (isnan(value)) {
            range.nan_count++;
            continue;
        }
        low = !range.known || is_below(value, low) ? value : low;
        high = !range.known || is_below(high, value) ? value : high;
        range.known = true;
    }
    range.min = to_value(type, low);
    range.max = to_value(type, high);
    return range;
}

bool same_range(const gstage_range *a, const gstage_range *b) {
    return a->known == b->known && a->nan_count == b->nan_count &&
           (!a->known || (a->min.u == b->min.u && a->max.u == b->max.u));
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

bool field_load(const char *path, field *result) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return false;
    char header[1024] = {0};
    char *shape = NULL;
    *result = (field){0};
    if (fread(header, 1, 10, file) == 10 && fgets(header, sizeof header, file))
        shape = strchr(header, '(');
    gstage_array *array = &result->array;
    array->type = strstr(header, "<f4") ? GSTAGE_FLOAT32 : GSTAGE_FLOAT64;
    array->type = strstr(header, "<i4") ? GSTAGE_INT32 : array->type;
    result->bytes = gstage_type_size(array->type);
    for (uint64_t count; shape && *shape != ')' && (count = strtoull(shape + 1, &shape, 10));)
        result->bytes *= array->count[array->ndim++] = count;
    void *data = malloc(result->bytes);
    bool loaded = array->ndim && data && fread(data, 1, result->bytes, file) == result->bytes;
    fclose(file);
    if (!loaded) {
        free(data);
        return false;
    }
    array->data = data;
    const char *name = strrchr(path, '/') + 1;
    snprintf(result->name, sizeof result->name, "%.*s", (int)strlen(name) - 4, name);
    return true;
}

size_t fields_load(field fields[MAX_FIELDS]) {
    const char *directory = getenv("GSTAGE_TEST_DATA");
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/*.npy", directory ? directory : "");
    glob_t found;
    if (!directory || glob(pattern, 0, NULL, &found))
        return 0;
    size_t count = 0;
    for (size_t i = 0; i < found.gl_pathc && count < MAX_FIELDS; i++)
        count += field_load(found.gl_pathv[i], &fields[count]);
    globfree(&found);
    return count;
}

void fields_free(field *fields, size_t count) {
    for (size_t i = 0; i < count; i++)
        free((void *)fields[i].array.data);
}

gstage_tile field_bounded(const field *f, double relative_bound) {
    const long double fill = 0x1.ep122;
    long double low = INFINITY;
    long double high = -INFINITY;
    gstage_tile like = {.codec = GSTAGE_CODEC_BOUNDED,
                        .fill = bits_near(f->array.type, (double)fill)};
    for (size_t i = 0; i < f->bytes / gstage_type_size(f->array.type); i++) {
        long double value = value_at(f->array.type, f->array.data, i);
        like.has_fill |= value == fill;
        low = value == fill ? low : fminl(low, value);
        high = value == fill ? high : fmaxl(high, value);
    }
    like.error_bound = (double)(high - low) * relative_bound;
    return like;
}
