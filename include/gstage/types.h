/* Statuses, element types and array descriptions, shared by writers and readers. */
#ifndef GSTAGE_TYPES_H
#define GSTAGE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define GSTAGE_API extern "C" __attribute__((visibility("default")))
#else
#define GSTAGE_API __attribute__((visibility("default")))
#endif

#define GSTAGE_MAX_DIMS 8
#define GSTAGE_MAX_NAME 255 /* bytes of UTF-8, for streams, variables, attributes and readers */
#define GSTAGE_DEFAULT_TIMEOUT 120.0 /* seconds */

typedef enum gstage_status {
    GSTAGE_OK = 0,
    GSTAGE_TIMEOUT,       /* the deadline passed; the same call can be made again */
    GSTAGE_END_OF_STREAM, /* every rank of the writer closed, and no step is left */
    GSTAGE_WRITER_LOST,   /* a rank went away without finishing; no whole step is left */
    GSTAGE_DAEMON_LOST,   /* a daemon died or stopped answering */
    GSTAGE_INVALID,       /* an argument, a name or a setting is wrong */
    GSTAGE_BAD_STATE,     /* the call is out of order */
    GSTAGE_NOT_FOUND,     /* no such variable, block or attribute */
    GSTAGE_OUT_OF_BOUNDS, /* a box reaches outside the array's shape */
    GSTAGE_HOLE,          /* part of a selection was written by no rank */
    GSTAGE_CONFLICT,      /* blocks overlap, or ranks disagree on a type or shape */
    GSTAGE_TOO_LARGE,     /* past a budget or a documented limit */
    GSTAGE_REFUSED,       /* by the daemon; or the data needs a newer library */
    GSTAGE_STEP_GONE,     /* the daemon no longer keeps this step */
    GSTAGE_CORRUPT,       /* a message or a tile is damaged */
    GSTAGE_GPU_ERROR,
    GSTAGE_INTERRUPTED, /* by the caller's own hook; the same call can be made again */
    GSTAGE_SYSTEM_ERROR,
} gstage_status;

/* Owned by the caller. Every call takes one (or NULL) and fills it only when it fails. */
typedef struct gstage_error {
    gstage_status status;
    char text[1020];
} gstage_error;

/* Asked about ten times a second while a call waits, on the waiting thread. */
typedef struct gstage_interrupt {
    bool (*wanted)(void *context);
    void *context;
} gstage_interrupt;

typedef enum gstage_type {
    GSTAGE_INT8 = 1,
    GSTAGE_INT16,
    GSTAGE_INT32,
    GSTAGE_INT64,
    GSTAGE_UINT8,
    GSTAGE_UINT16,
    GSTAGE_UINT32,
    GSTAGE_UINT64,
    GSTAGE_FLOAT16,
    GSTAGE_BFLOAT16,
    GSTAGE_FLOAT32,
    GSTAGE_FLOAT64,
    GSTAGE_COMPLEX64,
    GSTAGE_COMPLEX128,
    GSTAGE_STRING, /* an array of this type is one string: a single axis of bytes, in UTF-8 */
} gstage_type;

typedef enum gstage_memory {
    GSTAGE_MEMORY_DETECT = 0,
    GSTAGE_MEMORY_HOST,
    GSTAGE_MEMORY_GPU,
} gstage_memory;

/* An array in the caller's memory. Zero is the default of every field but `data` and `type`. */
typedef struct gstage_array {
    const void *data; /* element (0, ..., 0); may be NULL when a count is 0. Reads write here. */
    gstage_type type;
    int ndim; /* 0 is a scalar */
    uint64_t count[GSTAGE_MAX_DIMS];
    const int64_t *strides; /* bytes per index, of any sign; NULL means dense, last axis fastest */
    gstage_memory memory;
    void *stream; /* a cudaStream_t; NULL is the legacy default stream */
} gstage_array;

/* How the values of an attribute are arranged. All zero is one value, or a flat list of several. */
typedef struct gstage_form {
    int ndim;
    uint64_t shape[GSTAGE_MAX_DIMS]; /* counts elements; for GSTAGE_STRING, whole strings */
    char dtype[256]; /* empty, or the NumPy type that the values encode; see docs/python.md */
} gstage_form;

/* One exact value: `i` for signed integer types, `u` for unsigned ones, `f` for all others. */
typedef union gstage_value {
    int64_t i;
    uint64_t u;
    double f;
} gstage_value;

/* Skips NaN and missing values, orders -0 below +0, and covers the modulus of complex
 * values. */
typedef struct gstage_range {
    bool known; /* false when no value is left */
    gstage_value min, max;
    uint64_t nan_count;
} gstage_range;

/* Bytes per element, or 0 for a number that is no type. */
static inline size_t gstage_type_size(gstage_type type) {
    static const uint8_t sizes[] = {0, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16, 1};
    return (size_t)type < sizeof sizes ? sizes[type] : 0;
}

static inline const char *gstage_type_name(gstage_type type) {
    static const char *const names[] = {"invalid", "int8",      "int16",      "int32",
                                        "int64",   "uint8",     "uint16",     "uint32",
                                        "uint64",  "float16",   "bfloat16",   "float32",
                                        "float64", "complex64", "complex128", "string"};
    return names[gstage_type_size(type) ? (int)type : 0];
}

/* The nearest double to a value of a range. */
static inline double gstage_value_as_double(gstage_type type, gstage_value value) {
    if (type <= GSTAGE_INT64)
        return (double)value.i;
    return type <= GSTAGE_UINT64 ? (double)value.u : value.f;
}

#endif
