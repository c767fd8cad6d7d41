/* The module's procedures for a reader's steps and arrays. gstage.f90 declares them. */
#include "client/fortran/arguments.h"

#include <gstage/binding.h>

typedef struct fortran_step {
    uint64_t run, number, missed;
    int missed_because, writers, variable_count, attribute_count;
    bool ended;
} fortran_step;

GSTAGE_API void gstage_fortran_reader_open(gstage_reader **r, argument stream, outcome *o,
                                           argument directory, const double *timeout,
                                           const int *mode, argument name, argument every,
                                           argument skip_ended, const int *threads,
                                           argument include_ended, argument viewer) {
    string own;
    reader_settings settings;
    MUST(o, outcome_begin(o, *r, false, "reader"));
    MUST(o, reader_settings_from(directory, timeout, mode, name, every, skip_ended, threads,
                                 include_ended, viewer, &settings, &o->error));
    MUST(o, gstage_reader_open(string_from(stream, &own), &settings.options, r, &o->error));
}

GSTAGE_API void gstage_fortran_recording_open(gstage_reader **r, argument recording,
                                              argument stream, outcome *o, argument run,
                                              const double *timeout, const int *mode,
                                              argument every, const int *threads) {
    string own;
    uint64_t id = 0;
    reader_settings s;
    MUST(o, outcome_begin(o, *r, false, "reader"));
    MUST(o, number_from(run, "run", &id, &o->error));
    MUST(o, reader_settings_from(NULL, timeout, mode, NULL, every, NULL, threads, NULL, NULL, &s,
                                 &o->error));
    MUST(o, gstage_recording_open(string_from(recording, &s.directory), string_from(stream, &own),
                                  id, &s.options, r, &o->error));
}

GSTAGE_API void gstage_fortran_reader_close(gstage_reader **r, outcome *o) {
    gstage_status held = outcome_at_close(o);
    gstage_reader_leave(*r, held && held != GSTAGE_WRITER_LOST);
    *r = NULL;
}

/* Opens the step of that number, or the next step if no number is given. */
static gstage_status enter(gstage_reader *const *r, argument number, const double *timeout,
                           gstage_step *step, outcome *o) {
    uint64_t wanted = 0;
    TRY(reader_begin(r, o));
    TRY(number_from(number, "number", &wanted, &o->error));
    if (number)
        return gstage_seek_step(*r, wanted, step, &o->error);
    return timeout ? gstage_next_step_within(*r, *timeout, step, &o->error)
                   : gstage_next_step(*r, step, &o->error);
}

static void open_step(gstage_reader *const *r, argument number, const double *timeout, outcome *o,
                      fortran_step *step) {
    gstage_step s = {0};
    o->error.status = enter(r, number, timeout, &s, o);
    if (step)
        *step = (fortran_step){.run = s.run,
                               .number = s.number,
                               .missed = s.missed,
                               .missed_because = (int)s.missed_because,
                               .writers = s.writers,
                               .variable_count = (int)s.variable_count,
                               .attribute_count = (int)s.attribute_count,
                               .ended = s.ended};
}

GSTAGE_API void gstage_fortran_seek_step(gstage_reader *const *r, argument number, outcome *o,
                                         fortran_step *step) {
    open_step(r, number, NULL, o, step);
}

GSTAGE_API void gstage_fortran_next_step(gstage_reader *const *r, outcome *o, fortran_step *step,
                                         const double *timeout) {
    open_step(r, NULL, timeout, o, step);
}

GSTAGE_API void gstage_fortran_finish_step(gstage_reader *const *r, outcome *o) {
    MUST(o, reader_begin(r, o));
    MUST(o, gstage_finish_step(*r, &o->error));
}

static gstage_status get(gstage_reader *r, const char *name, const gstage_selection *selection,
                         bool is_whole, const gstage_array *array, gstage_error *error) {
    gstage_variable v;
    TRY(in_c_order(gstage_find_variable(r, name, &v, error), error));
    if (is_whole && (v.ndim != array->ndim ||
                     memcmp(v.shape, array->count, (size_t)v.ndim * sizeof *v.shape) != 0))
        return FAIL(error, GSTAGE_INVALID, "%s has shape %.200s, but the array has %.200s",
                    text_quote(name).text, axes_text(v.ndim, v.shape, 0).text,
                    axes_text(array->ndim, array->count, 0).text);
    gstage_status status = gstage_read(r, name, selection, array, error);
    if (status != GSTAGE_OUT_OF_BOUNDS)
        return in_c_order(status, error);
    return FAIL(error, status,
                "%s: %.160s elements from %.160s in strides of %.160s are outside the shape %.160s",
                text_quote(name).text, axes_text(v.ndim, array->count, 0).text,
                axes_text(v.ndim, selection->start, 1).text,
                axes_text(v.ndim, selection->stride, 0).text, axes_text(v.ndim, v.shape, 0).text);
}

GSTAGE_API void gstage_fortran_get(gstage_reader *const *r, argument name, argument values,
                                   outcome *o, argument start, argument stride, const void *fill,
                                   const int *type, const int *memory, void *const *stream) {
    string own;
    gstage_array array;
    int64_t strides[GSTAGE_MAX_DIMS];
    gstage_selection selection = {.stride = {1, 1, 1, 1, 1, 1, 1, 1}, .fill = fill};
    MUST(o, reader_begin(r, o));
    MUST(o, array_from(values, string_from(name, &own), type, &array, strides, &o->error));
    memory_from(memory, stream, &array);
    MUST(o, start_from(start, own.text, array.ndim, selection.start, &o->error));
    MUST(o, axes_from(stride, own.text, "stride", array.ndim, 1, selection.stride, &o->error));
    MUST(o, get(*r, own.text, &selection, !start && !stride, &array, &o->error));
}
