/* Seeded test data, a plain reference for ranges, and the public fields. */
#ifndef TESTS_SAMPLES_H
#define TESTS_SAMPLES_H

#include <gstage/backend.h>

/* The exit status by which a test program tells CTest that it could not run. */
#define EXIT_SKIPPED 77

uint64_t random_next(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t bound);

/* Noise, smooth waves, constants, runs, few values and special values, in random stretches. */
void sample_fill(uint64_t *state, gstage_type type, void *data, size_t count);

/* Fills an array of floats or complex numbers with waves or steps of a random size, offset and
 * roughness, some with holes and awkward values. Returns the codec, a bound and perhaps a fill
 * value to go with them. */
gstage_tile sample_field(uint64_t *state, const gstage_array *array);

gstage_range reference_range(gstage_type type, const void *data, size_t count);

/* How far element `i` has moved: 0 only for equal values, and infinite if a NaN or an infinity is
 * not what it was. */
long double reference_error(gstage_type type, const void *before, const void *after, size_t i);
bool reference_is_infinite(gstage_type type, const void *data, size_t i);
bool same_range(const gstage_range *a, const gstage_range *b);

/* Sorts the values. */
double median(double *values, size_t count);

typedef struct field {
    char name[128];
    gstage_array array; /* its data is from malloc */
    size_t bytes;
} field;

enum { MAX_FIELDS = 32 };

/* Loads one .npy file of float32, float64 or int32. */
bool field_load(const char *path, field *result);

/* Loads the .npy files of GSTAGE_TEST_DATA in the order of their names, and returns how many. */
size_t fields_load(field fields[MAX_FIELDS]);
void fields_free(field *fields, size_t count);

/* The codec, bound and fill value for a relative bound on a field. Fill is as netCDF has it. */
gstage_tile field_bounded(const field *f, double relative_bound);

#endif
