#include "client/fortran/arguments.h"

#include "common/util.h"

gstage_status outcome_pending(outcome *o) {
    if (o->error.status && !o->reported)
        fprintf(stderr, "gstage: %s\n", o->error.text);
    o->reported = o->error.status != GSTAGE_OK;
    return o->error.status;
}

gstage_status outcome_at_close(outcome *o) {
    if (o->error.status == GSTAGE_END_OF_STREAM)
        o->error.status = GSTAGE_OK;
    return outcome_pending(o);
}

gstage_status outcome_begin(outcome *o, const void *handle, bool wanted_open, const char *what) {
    TRY(outcome_pending(o));
    if (wanted_open == (handle != NULL))
        return GSTAGE_OK;
    return FAIL(&o->error, GSTAGE_BAD_STATE, "the %s is %s open", what, handle ? "already" : "not");
}

gstage_status in_c_order(gstage_status status, gstage_error *error) {
    if (status != GSTAGE_HOLE && status != GSTAGE_CONFLICT)
        return status;
    gstage_error cause = *error;
    return FAIL(error, status, "%.950s (axes in C's order, from 0)", cause.text);
}

size_t trimmed_length(const char *text, size_t length) {
    while (length && text[length - 1] == ' ')
        length--;
    return length;
}

const char *string_from(argument text, string *room) {
    size_t length = min_u64(trimmed_length(text->base_addr, text->elem_len), PATH_MAX);
    if (length)
        memcpy(room->text, text->base_addr, length);
    room->text[length] = '\0';
    return room->text;
}

const char *string_or_null(argument text, string *room) {
    return text && *string_from(text, room) ? room->text : NULL;
}

/* 0 if gstage has no such type. */
static gstage_type own_type(argument values) {
    static const struct {
        CFI_type_t code;
        gstage_type type;
    } types[] = {{CFI_type_int8_t, GSTAGE_INT8},
                 {CFI_type_int16_t, GSTAGE_INT16},
                 {CFI_type_int32_t, GSTAGE_INT32},
                 {CFI_type_int64_t, GSTAGE_INT64},
                 {CFI_type_float, GSTAGE_FLOAT32},
                 {CFI_type_double, GSTAGE_FLOAT64},
                 {CFI_type_float_Complex, GSTAGE_COMPLEX64},
                 {CFI_type_double_Complex, GSTAGE_COMPLEX128},
                 {CFI_type_char, GSTAGE_STRING}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (types[i].code == values->type)
            return types[i].type;
    return 0;
}

static bool integer_at(argument list, size_t index, int64_t *value) {
    const void *item = list_item(list, index);
    switch (own_type(list)) {
    case GSTAGE_INT8:
        return *value = *(const int8_t *)item, true;
    case GSTAGE_INT16:
        return *value = *(const int16_t *)item, true;
    case GSTAGE_INT32:
        return *value = *(const int32_t *)item, true;
    case GSTAGE_INT64:
        return *value = *(const int64_t *)item, true;
    default:
        return false;
    }
}

gstage_status flag_from(argument flag, const char *what, bool *result, gstage_error *error) {
    static const uint64_t off = 0;
    if (!flag)
        return GSTAGE_OK;
    if (flag->rank || own_type(flag) || flag->elem_len > sizeof off)
        return FAIL(error, GSTAGE_INVALID, "`%s` must be one logical", what);
    *result = memcmp(flag->base_addr, &off, flag->elem_len) != 0;
    return GSTAGE_OK;
}

gstage_status number_from(argument number, const char *what, uint64_t *result,
                          gstage_error *error) {
    int64_t value;
    if (!number)
        return GSTAGE_OK;
    if (number->rank || !integer_at(number, 0, &value) || value < 0)
        return FAIL(error, GSTAGE_INVALID, "`%s` must be one integer, and not negative", what);
    *result = (uint64_t)value;
    return GSTAGE_OK;
}

gstage_status check_ndim(const char *name, size_t ndim, gstage_error *error) {
    if (ndim <= GSTAGE_MAX_DIMS)
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_INVALID, "%s has %zu dimensions; 0 to %d are possible",
                text_quote(name).text, ndim, GSTAGE_MAX_DIMS);
}

static gstage_status check_extents(argument values, const char *name, gstage_error *error) {
    TRY(check_ndim(name, (size_t)values->rank, error));
    bool empty = values->type == CFI_type_char && !values->elem_len;
    for (int axis = 0; axis < values->rank; axis++)
        empty |= !values->dim[axis].extent;
    if (!values->base_addr && !empty)
        return FAIL(error, GSTAGE_INVALID, "%s: an array is not allocated or associated",
                    text_quote(name).text);
    if (values->rank && values->dim[values->rank - 1].extent == -1)
        return FAIL(error, GSTAGE_INVALID,
                    "%s: the size of an assumed-size array is not known; pass a section of it",
                    text_quote(name).text);
    return GSTAGE_OK;
}

static uint64_t extent(argument values, int axis) {
    return values->dim[axis].extent > 0 ? (uint64_t)values->dim[axis].extent : 0;
}

gstage_status list_length(argument list, const char *name, size_t *length, gstage_error *error) {
    if (list->rank > 1)
        return FAIL(error, GSTAGE_INVALID, "%s: a list has one dimension, not %d",
                    text_quote(name).text, list->rank);
    TRY(check_extents(list, name, error));
    *length = list->rank ? extent(list, 0) : 1;
    return GSTAGE_OK;
}

gstage_status axes_from(argument list, const char *name, const char *what, int ndim, int64_t least,
                        uint64_t *result, gstage_error *error) {
    size_t length;
    if (!list)
        return GSTAGE_OK;
    TRY(list_length(list, name, &length, error));
    if (length != (size_t)ndim)
        return FAIL(error, GSTAGE_INVALID, "%s has %d dimensions, but `%s` has %zu",
                    text_quote(name).text, ndim, what, length);
    for (size_t axis = 0; axis < length; axis++) {
        int64_t value;
        if (!integer_at(list, axis, &value) || value < least)
            return FAIL(error, GSTAGE_INVALID, "%s: %s(%zu) must be an integer of at least %d",
                        text_quote(name).text, what, axis + 1, (int)least);
        result[length - 1 - axis] = (uint64_t)value;
    }
    return GSTAGE_OK;
}

gstage_status start_from(argument list, const char *name, int ndim, uint64_t *result,
                         gstage_error *error) {
    TRY(axes_from(list, name, "start", ndim, 1, result, error));
    for (int axis = 0; list && axis < ndim; axis++)
        result[axis]--;
    return GSTAGE_OK;
}

void axes_to(int ndim, const uint64_t *axes, uint64_t origin, uint64_t result[GSTAGE_MAX_DIMS]) {
    for (int axis = 0; axis < GSTAGE_MAX_DIMS; axis++)
        result[axis] = axis < ndim ? axes[ndim - 1 - axis] + origin : 1;
}

phrase axes_text(int ndim, const uint64_t *axes, uint64_t origin) {
    uint64_t reversed[GSTAGE_MAX_DIMS];
    axes_to(ndim, axes, origin, reversed);
    return text_tuple(ndim, reversed);
}

gstage_status type_from(argument values, const char *name, const int *wanted, gstage_type *result,
                        gstage_error *error) {
    gstage_type type = wanted ? (gstage_type)*wanted : own_type(values);
    if (wanted && (type == GSTAGE_STRING || gstage_type_size(type) != values->elem_len))
        return FAIL(error, GSTAGE_INVALID, "%s: elements of %zu bytes cannot be taken as %s",
                    text_quote(name).text, values->elem_len, gstage_type_name(type));
    *result = type;
    return GSTAGE_OK;
}

gstage_status array_from(argument values, const char *name, const int *type, gstage_array *array,
                         int64_t strides[GSTAGE_MAX_DIMS], gstage_error *error) {
    *array = (gstage_array){.data = values->base_addr, .ndim = values->rank, .strides = strides};
    TRY(type_from(values, name, type, &array->type, error));
    TRY(check_extents(values, name, error));
    for (int axis = 0; axis < array->ndim; axis++) {
        array->count[array->ndim - 1 - axis] = extent(values, axis);
        strides[array->ndim - 1 - axis] = values->dim[axis].sm;
    }
    return GSTAGE_OK;
}

void memory_from(const int *memory, void *const *stream, gstage_array *array) {
    array->memory = (gstage_memory)int_or_zero(memory);
    array->stream = stream ? *stream : NULL;
}

gstage_status reader_settings_from(argument directory, const double *timeout, const int *mode,
                                   argument name, argument every, argument skip_ended,
                                   const int *threads, argument include_ended, argument viewer,
                                   reader_settings *settings, gstage_error *error) {
    settings->options =
        (gstage_reader_options){.directory = string_or_null(directory, &settings->directory),
                                .timeout = timeout ? *timeout : 0,
                                .mode = (gstage_mode)int_or_zero(mode),
                                .name = string_or_null(name, &settings->name),
                                .threads = int_or_zero(threads)};
    TRY(number_from(every, "every", &settings->options.every, error));
    TRY(flag_from(include_ended, "include_ended", &settings->options.include_ended, error));
    TRY(flag_from(viewer, "viewer", &settings->options.viewer, error));
    return flag_from(skip_ended, "skip_ended", &settings->options.skip_ended, error);
}
