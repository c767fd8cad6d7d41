/* Fortran's arguments in the C API's terms. An optional argument that is absent is NULL. */
#ifndef CLIENT_FORTRAN_ARGUMENTS_H
#define CLIENT_FORTRAN_ARGUMENTS_H

#include "common/error.h"
#include "common/text.h"

#include <ISO_Fortran_binding.h>
#include <gstage/reader.h>
#include <gstage/writer.h>
#include <limits.h>

typedef const CFI_cdesc_t *argument;

/* The Fortran module's type(gstage_error), which keeps the first failure. */
typedef struct outcome {
    gstage_error error;
    bool reported;
} outcome;

/* Returns the failure that an earlier call has left, and prints it the first time. */
gstage_status outcome_pending(outcome *o);

/* The same, except that the end of a stream does not count as a failure. */
gstage_status outcome_at_close(outcome *o);

/* Starts a procedure. Fails if a failure is pending, or the handle is not open or closed as wanted.
 */
gstage_status outcome_begin(outcome *o, const void *handle, bool wanted_open, const char *what);

static inline gstage_status reader_begin(gstage_reader *const *r, outcome *o) {
    return outcome_begin(o, *r, true, "reader");
}

/* If the error's message quotes indices or shapes, adds that they are in C's order. */
gstage_status in_c_order(gstage_status status, gstage_error *error);

/* Ends a procedure of the module with the call's status, unless that is GSTAGE_OK. */
#define MUST(o, call)                                                                              \
    do {                                                                                           \
        if (((o)->error.status = (call)))                                                          \
            return;                                                                                \
    } while (0)

/* Has room for more than any name or path, so that the C API refuses one that was cut. */
typedef struct string {
    char text[PATH_MAX + 1];
} string;

/* These three leave out trailing blanks, with which Fortran pads its strings. */
size_t trimmed_length(const char *text, size_t length);
const char *string_from(argument text, string *room);
const char *string_or_null(argument text, string *room); /* NULL if absent or blank */

static inline int int_or_zero(const int *value) {
    return value ? *value : 0;
}

/* This and the lists below leave their result as it is if the argument is absent. */
gstage_status number_from(argument number, const char *what, uint64_t *result, gstage_error *error);

gstage_status check_ndim(const char *name, size_t ndim, gstage_error *error);

/* Reads one integer of at least `least` for each axis, and reverses them into C's order. */
gstage_status axes_from(argument list, const char *name, const char *what, int ndim, int64_t least,
                        uint64_t *result, gstage_error *error);
gstage_status start_from(argument list, const char *name, int ndim, uint64_t *result,
                         gstage_error *error);

/* Reverses axes into Fortran's order, and adds `origin`. The axes past `ndim` become 1. */
void axes_to(int ndim, const uint64_t *axes, uint64_t origin, uint64_t result[GSTAGE_MAX_DIMS]);
phrase axes_text(int ndim, const uint64_t *axes, uint64_t origin);

/* Finds the values' type. `wanted` may name one of the same size that Fortran lacks. */
gstage_status type_from(argument values, const char *name, const int *wanted, gstage_type *result,
                        gstage_error *error);

/* Sets all but the memory and the stream. The array's strides are kept in `strides`. */
gstage_status array_from(argument values, const char *name, const int *type, gstage_array *array,
                         int64_t strides[GSTAGE_MAX_DIMS], gstage_error *error);
void memory_from(const int *memory, void *const *stream, gstage_array *array);

/* Counts the elements of a scalar, or of an array of one dimension. */
gstage_status list_length(argument list, const char *name, size_t *length, gstage_error *error);

static inline char *list_item(argument list, size_t index) {
    return (char *)list->base_addr + (list->rank ? (CFI_index_t)index * list->dim[0].sm : 0);
}

/* Leaves the result alone if the flag was not given. */
gstage_status flag_from(argument flag, const char *what, bool *result, gstage_error *error);

typedef struct reader_settings {
    gstage_reader_options options;
    string directory, name;
} reader_settings;

gstage_status reader_settings_from(argument directory, const double *timeout, const int *mode,
                                   argument name, argument every, argument skip_ended,
                                   const int *threads, argument include_ended, argument viewer,
                                   reader_settings *settings, gstage_error *error);

#endif
