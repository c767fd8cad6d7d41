#include "client/writer/attribute.h"

#include "client/writer/put.h"
#include "common/array/overlap.h"

#include <search.h>

struct attribute_set {
    VECTOR(attribute_record *) all; /* each owns its values */
    void *by_name;                  /* a search tree of the same records */
    size_t unsent;                  /* the daemon may lack this many, from the first on */
};

attribute_set *attributes_create(void) {
    return calloc(1, sizeof(attribute_set));
}

static void record_free(void *record) {
    free((void *)((attribute_record *)record)->values.data);
    free(record);
}

void attributes_destroy(attribute_set *set) {
    if (!set)
        return;
    tdestroy(set->by_name, record_free);
    VECTOR_CLEAR(&set->all);
    free(set);
}

static gstage_status send_attribute(connection *c, step_state *step, attribute_record *record,
                                    gstage_error *error) {
    channel *link = connection_channel(c);
    deadline d = deadline_start(step->timeout);
    TRY(put_check_capacity(c, step, error));
    while (!window_has_room(connection_window(c), record->values.size))
        TRY(connection_wait(c, &d, "the daemon to take earlier attributes", error));
    window_push(connection_window(c), (window_entry){.attribute_bytes = record->values.size});
    step->messages++;
    wire message = channel_message(link, CONTROL_ATTRIBUTE);
    wire_attribute(&message, record);
    connection_check(c, &message);
    if (channel_backlog(link) > MIB)
        channel_flush(link);
    return GSTAGE_OK;
}

static int compare_names(const void *left, const void *right) {
    const attribute_record *a = left;
    const attribute_record *b = right;
    int order = strcmp(a->variable, b->variable);
    return order ? order : strcmp(a->name, b->name);
}

static attribute_record *find(const attribute_set *set, const attribute_record *record) {
    attribute_record **found = (attribute_record **)tfind(record, &set->by_name, compare_names);
    return found ? *found : NULL;
}

static bool is_unchanged(const attribute_set *set, const attribute_record *record) {
    const attribute_record *kept = find(set, record);
    const gstage_form *form = &record->form;
    return kept && kept->type == record->type && span_equals(kept->values, record->values) &&
           kept->form.ndim == form->ndim && !strcmp(kept->form.dtype, form->dtype) &&
           !memcmp(kept->form.shape, form->shape, (size_t)form->ndim * sizeof *form->shape);
}

/* Adds a record of this name that has no values yet. NULL if memory runs out. */
static attribute_record *add(attribute_set *set, const attribute_record *record) {
    attribute_record *added = malloc(sizeof *added);
    if (!added)
        return NULL;
    *added = *record;
    added->values = (span){0};
    if (VECTOR_RESERVE(&set->all, 1) && tsearch(added, &set->by_name, compare_names))
        return set->all.items[set->all.count++] = added;
    free(added);
    return NULL;
}

static gstage_status keep_copy(attribute_set *set, const attribute_record *record,
                               gstage_error *error) {
    char *values = malloc(record->values.size + 1);
    attribute_record *kept = find(set, record);
    if (!values || (!kept && !(kept = add(set, record)))) {
        free(values);
        return FAIL_MEMORY(error);
    }
    if (record->values.size)
        memcpy(values, record->values.data, record->values.size);
    free((void *)kept->values.data);
    *kept = *record;
    kept->values.data = values;
    return GSTAGE_OK;
}

gstage_status attributes_put(attribute_set *set, connection *c, step_state *step,
                             attribute_record *record, gstage_error *error) {
    if (is_unchanged(set, record))
        return GSTAGE_OK;
    uint64_t most = connection_status(c)->welcome.most_attribute_bytes;
    if (!step->best_effort && record->values.size > most)
        return FAIL(
            error, GSTAGE_TOO_LARGE,
            "attribute %s is over the %.30s that the daemon has room for; put it as a static "
            "variable, or raise memory.host",
            text_quote(record->name).text, text_size(most).text);
    /* If a best-effort writer cannot send it now, it does so when the daemon takes steps again. */
    gstage_status status =
        step->daemon.is_stalled ? GSTAGE_TIMEOUT : send_attribute(c, step, record, error);
    TRY(step_absorb_failure(step, status));
    TRY(keep_copy(set, record, error));
    if (!variables_note_attribute(step->variables, record))
        return FAIL_MEMORY(error);
    if (status)
        attributes_mark_unsent(set);
    return GSTAGE_OK;
}

void attributes_mark_unsent(attribute_set *set) {
    set->unsent = set->all.count;
}

gstage_status attributes_send_unsent(attribute_set *set, connection *c, step_state *step,
                                     gstage_error *error) {
    for (; set->unsent; set->unsent--)
        TRY(send_attribute(c, step, set->all.items[set->unsent - 1], error));
    return GSTAGE_OK;
}

/* The daemon and readers act on some of a variable's attributes, and have limits for them. */
static size_t most_values(const char *variable, const char *name, gstage_type type) {
    if (variable && type != GSTAGE_STRING &&
        (!strcmp(name, FILL_VALUE_ATTRIBUTE) || !strcmp(name, MISSING_VALUE_ATTRIBUTE)))
        return MAX_DECLARED_MISSING;
    return variable && !strcmp(name, DTYPE_ATTRIBUTE) ? MAX_DTYPE_BYTES / gstage_type_size(type)
                                                      : SIZE_MAX;
}

gstage_status attribute_check_arguments(const char *variable, const char *name, gstage_type type,
                                        const void *values, size_t count, const gstage_form *form,
                                        attribute_record *record, gstage_error *error) {
    TRY(name_check("attribute", name, error));
    if (variable)
        TRY(name_check("variable", variable, error));
    size_t size = gstage_type_size(type);
    if (!size || (count && !values))
        return FAIL(error, GSTAGE_INVALID, "attribute %s has no valid type, or NULL for its values",
                    text_quote(name).text);
    if (count > MAX_ATTRIBUTE_BYTES / size)
        return FAIL(error, GSTAGE_TOO_LARGE, "attribute %s is over %s; put it as a static variable",
                    text_quote(name).text, text_size(MAX_ATTRIBUTE_BYTES).text);
    if (count > most_values(variable, name, type))
        return FAIL(error, GSTAGE_TOO_LARGE, "attribute %s of %s has %zu values; the limit is %zu",
                    text_quote(name).text, text_quote(variable).text, count,
                    most_values(variable, name, type));
    if (type == GSTAGE_STRING && !text_is_utf8(values, count))
        return FAIL(error, GSTAGE_INVALID, "attribute %s is not valid UTF-8",
                    text_quote(name).text);
    if (!strcmp(name, OVERLAP_ATTRIBUTE))
        TRY(overlap_parse_winner(type, values, count, &(overlap_winner){0}, error));
    if (!strcmp(name, GHOSTS_ATTRIBUTE))
        TRY(variable ? overlap_parse_ghosts(type, values, count, &(ghost_layers){0}, error)
                     : FAIL(error, GSTAGE_INVALID,
                            "the attribute " GHOSTS_ATTRIBUTE
                            " belongs to a variable, not to the stream"));
    *record = (attribute_record){.type = type, .values = {values, count * size}};
    if (form)
        record->form = *form;
    if (!attribute_form_fits(record))
        return FAIL(error, GSTAGE_INVALID, "the form of attribute %s does not fit its values",
                    text_quote(name).text);
    memcpy(record->name, name, strlen(name));
    if (variable)
        memcpy(record->variable, variable, strlen(variable));
    return GSTAGE_OK;
}
