/* Missing values: the numbers that mark places without data, such as land in an ocean model. */
#ifndef COMMON_ARRAY_MISSING_H
#define COMMON_ARRAY_MISSING_H

#include <gstage/types.h>

/* The attributes that declare a variable's missing values, as in the CF conventions. */
#define FILL_VALUE_ATTRIBUTE "_FillValue"
#define MISSING_VALUE_ATTRIBUTE "missing_value"

/* The Python package sets these two before a put, and they hold for that put alone: the number that
 * stands for a masked array's masked places, and the NumPy type that the elements encode. */
#define MASKED_ATTRIBUTE "gstage_masked"
#define DTYPE_ATTRIBUTE "gstage_dtype"

enum { MAX_DECLARED_MISSING = 6, MAX_MISSING = 10, MAX_DTYPE_BYTES = 16 << 10 };

/* The values of one of those attributes, whatever its type. */
typedef struct missing_declaration {
    size_t count;
    long double values[MAX_DECLARED_MISSING];
} missing_declaration;

/* Distinct finite values of one variable's type. Of a complex type, they are real parts. */
typedef struct missing_set {
    size_t count;
    gstage_value values[MAX_MISSING];
} missing_set;

/* An attribute that is text, or that has too many values, declares nothing. */
missing_declaration missing_declare(gstage_type type, const void *values, size_t count);

/* Adds the nearest value of the type, or for integers the equal one, if there is one. These three
 * return false if the set is too full. */
bool missing_add_number(missing_set *set, gstage_type type, long double number);
bool missing_add_declared(missing_set *set, gstage_type type, const missing_declaration *declared);
bool missing_add(missing_set *set, gstage_value value);

bool missing_contains(const missing_set *set, gstage_value value);

/* Backends keep one value exact and out of the ranges, and none of a complex type. This returns how
 * many values at the front of the set they treat in that way. */
static inline size_t missing_count_encoded(const missing_set *set, gstage_type type) {
    return set->count && type < GSTAGE_COMPLEX64;
}

/* The type itself, or that of a complex type's two parts. */
static inline gstage_type element_real_type(gstage_type type) {
    return type < GSTAGE_COMPLEX64 ? type : type - GSTAGE_COMPLEX64 + GSTAGE_FLOAT32;
}

/* These convert between an element of a real type and its value. */
gstage_value element_value(gstage_type type, const void *element);
uint64_t element_bits(gstage_type type, gstage_value value);

#endif
