/* The module's procedures for writers. gstage.f90 declares them. */
#include "client/fortran/arguments.h"

#include <stdlib.h>

static gstage_status begin(gstage_writer *const *w, outcome *o) {
    return outcome_begin(o, *w, true, "writer");
}

GSTAGE_API void gstage_fortran_writer_open(gstage_writer **w, argument stream, outcome *o,
                                           argument directory, const double *timeout,
                                           const int *rank, const int *size, argument run,
                                           argument best_effort) {
    string name, path;
    MUST(o, outcome_begin(o, *w, false, "writer"));
    gstage_writer_options options = {.directory = string_or_null(directory, &path),
                                     .timeout = timeout ? *timeout : 0,
                                     .rank = int_or_zero(rank),
                                     .size = int_or_zero(size)};
    MUST(o, number_from(run, "run", &options.run, &o->error));
    MUST(o, flag_from(best_effort, "best_effort", &options.best_effort, &o->error));
    MUST(o, gstage_writer_open(string_from(stream, &name), &options, w, &o->error));
}

static void act(gstage_writer *const *w, outcome *o,
                gstage_status (*action)(gstage_writer *, gstage_error *)) {
    MUST(o, begin(w, o));
    MUST(o, action(*w, &o->error));
}

GSTAGE_API void gstage_fortran_begin_step(gstage_writer *const *w, outcome *o) {
    act(w, o, gstage_begin_step);
}

GSTAGE_API void gstage_fortran_end_step(gstage_writer *const *w, outcome *o) {
    act(w, o, gstage_end_step);
}

GSTAGE_API void gstage_fortran_cancel_step(gstage_writer *const *w, outcome *o) {
    act(w, o, gstage_cancel_step);
}

GSTAGE_API void gstage_fortran_flush(gstage_writer *const *w, outcome *o) {
    act(w, o, gstage_flush);
}

GSTAGE_API void gstage_fortran_flush_to_disk(gstage_writer *const *w, outcome *o) {
    act(w, o, gstage_flush_to_disk);
}

GSTAGE_API void gstage_fortran_await_copies(gstage_writer *const *w, outcome *o) {
    MUST(o, begin(w, o));
    MUST(o, gstage_await_copies(*w, true, &o->error));
}

GSTAGE_API void gstage_fortran_progress(gstage_writer *const *w, gstage_progress *progress) {
    *progress = gstage_writer_progress(*w);
}

/* Puts the array or, if `span` is not NULL, reserves it and stores its address there. */
static gstage_status place(gstage_writer *w, const char *name, const gstage_array *array,
                           void **span, argument shape, argument start, gstage_placement where,
                           gstage_error *error) {
    int ndim = array->ndim;
    uint64_t whole[GSTAGE_MAX_DIMS];
    uint64_t corner[GSTAGE_MAX_DIMS] = {0};
    where.shape = shape ? whole : NULL;
    where.start = start ? corner : NULL;
    memcpy(whole, array->count, sizeof whole);
    TRY(axes_from(shape, name, "shape", ndim, 0, whole, error));
    TRY(start_from(start, name, ndim, corner, error));
    gstage_status status = span ? gstage_reserve(w, name, array, &where, span, error)
                                : gstage_put(w, name, array, &where, error);
    if (status != GSTAGE_OUT_OF_BOUNDS)
        return status;
    return FAIL(error, status, "%s: a block of %.200s at %.200s is outside the shape %.200s",
                text_quote(name).text, axes_text(ndim, array->count, 0).text,
                axes_text(ndim, corner, 1).text, axes_text(ndim, whole, 0).text);
}

GSTAGE_API void gstage_fortran_put(gstage_writer *const *w, argument name, argument values,
                                   outcome *o, argument shape, argument start, bool joined,
                                   bool is_static, bool local, const int *type, const int *memory,
                                   void *const *stream) {
    string own;
    gstage_array array;
    int64_t strides[GSTAGE_MAX_DIMS];
    MUST(o, begin(w, o));
    MUST(o, array_from(values, string_from(name, &own), type, &array, strides, &o->error));
    memory_from(memory, stream, &array);
    gstage_placement where = {.joined = joined, .is_static = is_static, .local = local};
    MUST(o, place(*w, own.text, &array, NULL, shape, start, where, &o->error));
}

GSTAGE_API void gstage_fortran_reserve(gstage_writer *const *w, argument name, int type,
                                       argument count, void **data, outcome *o, argument shape,
                                       argument start, bool joined, bool is_static, bool local,
                                       const int *memory, void *const *stream) {
    string own;
    size_t ndim;
    *data = NULL;
    MUST(o, begin(w, o));
    MUST(o, list_length(count, string_from(name, &own), &ndim, &o->error));
    MUST(o, check_ndim(own.text, ndim, &o->error));
    gstage_array array = {.type = (gstage_type)type, .ndim = (int)ndim};
    MUST(o, axes_from(count, own.text, "count", array.ndim, 0, array.count, &o->error));
    memory_from(memory, stream, &array);
    gstage_placement where = {.joined = joined, .is_static = is_static, .local = local};
    MUST(o, place(*w, own.text, &array, data, shape, start, where, &o->error));
}

GSTAGE_API void gstage_fortran_put_string(gstage_writer *const *w, argument name, argument text,
                                          outcome *o, bool joined, bool is_static) {
    string own;
    gstage_array bytes = {text->base_addr, GSTAGE_STRING, 1,
                          .count = {trimmed_length(text->base_addr, text->elem_len)},
                          .memory = GSTAGE_MEMORY_HOST};
    gstage_placement where = {.joined = joined, .is_static = is_static};
    MUST(o, begin(w, o));
    MUST(o, gstage_put(*w, string_from(name, &own), &bytes, &where, &o->error));
}

/* Returns the bytes. Strings lose their padding, and have NUL bytes between them. */
static size_t pack(argument values, size_t count, bool is_text, char *packed) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        const char *item = list_item(values, i);
        size_t length = is_text ? trimmed_length(item, values->elem_len) : values->elem_len;
        if (is_text && i)
            packed[size++] = '\0';
        if (length)
            memcpy(packed + size, item, length);
        size += length;
    }
    return size;
}

GSTAGE_API void gstage_fortran_put_attribute(gstage_writer *const *w, argument name,
                                             argument values, outcome *o, argument variable,
                                             const int *wanted) {
    string own, owner;
    gstage_type type;
    size_t count;
    MUST(o, begin(w, o));
    MUST(o, type_from(values, string_from(name, &own), wanted, &type, &o->error));
    MUST(o, list_length(values, own.text, &count, &o->error));
    char *packed = calloc(count + 1, values->elem_len + 1);
    MUST(o, packed ? GSTAGE_OK : FAIL_MEMORY(&o->error));
    size_t size = pack(values, count, type == GSTAGE_STRING, packed);
    o->error.status = gstage_put_attribute(*w, string_or_null(variable, &owner), own.text, type,
                                           packed, size / gstage_type_size(type), &o->error);
    free(packed);
}

/* No call follows this one, so its own failure is reported at once. */
static void finish(gstage_writer **w, outcome *o,
                   gstage_status (*action)(gstage_writer *, gstage_error *)) {
    if (outcome_at_close(o))
        gstage_writer_abort(*w, NULL);
    else
        o->error.status = action(*w, &o->error);
    *w = NULL;
    outcome_pending(o);
}

GSTAGE_API void gstage_fortran_writer_close(gstage_writer **w, outcome *o) {
    finish(w, o, gstage_writer_close);
}

GSTAGE_API void gstage_fortran_abort(gstage_writer **w, outcome *o) {
    finish(w, o, gstage_writer_abort);
}
