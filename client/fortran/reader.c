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

/* Finds the counts of the block of that number, which is 1 for the first. */
static gstage_status select_block(gstage_reader *r, const gstage_variable *v, int number,
                                  gstage_selection *selection, uint64_t *count,
                                  gstage_error *error) {
    if (number < 1 || (size_t)number > v->block_count)
        return FAIL(error, GSTAGE_NOT_FOUND, "%s has blocks 1 to %zu, and no block %d",
                    text_quote(v->name).text, v->block_count, number);
    gstage_region block;
    selection->in_block = true;
    selection->block = (size_t)number - 1;
    TRY(gstage_block_at(r, v->name, selection->block, &block, error));
    memcpy(count, block.count, sizeof block.count);
    return GSTAGE_OK;
}

static gstage_status get(gstage_reader *r, const char *name, const int *block,
                         gstage_selection *selection, bool is_whole, const gstage_array *array,
                         gstage_error *error) {
    gstage_variable v;
    TRY(in_c_order(gstage_peek_variable(r, name, &v, error), error));
    if (block)
        TRY(select_block(r, &v, *block, selection, v.shape, error));
    if (is_whole && (v.ndim != array->ndim ||
                     memcmp(v.shape, array->count, (size_t)v.ndim * sizeof *v.shape) != 0))
        return FAIL(error, GSTAGE_INVALID, "%s%s has shape %.200s, but the array has %.200s",
                    block ? "that block of " : "", text_quote(name).text,
                    axes_text(v.ndim, v.shape, 0).text,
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
                                   const int *type, const int *memory, void *const *stream,
                                   const int *block) {
    string own;
    gstage_array array;
    int64_t strides[GSTAGE_MAX_DIMS];
    gstage_selection selection = {.stride = {1, 1, 1, 1, 1, 1, 1, 1}, .fill = fill};
    MUST(o, reader_begin(r, o));
    MUST(o, array_from(values, string_from(name, &own), type, &array, strides, &o->error));
    memory_from(memory, stream, &array);
    MUST(o, start_from(start, own.text, array.ndim, selection.start, &o->error));
    MUST(o, axes_from(stride, own.text, "stride", array.ndim, 1, selection.stride, &o->error));
    MUST(o, get(*r, own.text, block, &selection, !start && !stride, &array, &o->error));
}

/* Pads the text with blanks. */
GSTAGE_API void gstage_fortran_get_string(gstage_reader *const *r, argument name, argument text,
                                          outcome *o, const int *block) {
    string own;
    gstage_variable v;
    gstage_selection selection = {0};
    gstage_array bytes = {text->base_addr, GSTAGE_STRING, 1, .memory = GSTAGE_MEMORY_HOST};
    if (text->elem_len)
        memset(text->base_addr, ' ', text->elem_len);
    MUST(o, reader_begin(r, o));
    MUST(o, gstage_peek_variable(*r, string_from(name, &own), &v, &o->error));
    if (v.type != GSTAGE_STRING)
        MUST(o, FAIL(&o->error, GSTAGE_INVALID, "%s is %s, and no string", text_quote(v.name).text,
                     gstage_type_name(v.type)));
    if (!block && v.block_count > 1)
        MUST(o, FAIL(&o->error, GSTAGE_INVALID, "%s has %zu strings; choose one with `block`",
                     text_quote(v.name).text, v.block_count));
    MUST(o, select_block(*r, &v, block ? *block : 1, &selection, bytes.count, &o->error));
    if (bytes.count[0] > text->elem_len)
        MUST(o, FAIL(&o->error, GSTAGE_INVALID, "%s has %llu characters, but there is room for %zu",
                     text_quote(v.name).text, (unsigned long long)bytes.count[0], text->elem_len));
    MUST(o, gstage_read(*r, v.name, &selection, &bytes, &o->error));
}
