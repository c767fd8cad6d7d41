/* Attributes travel on the control socket. */
#include "client/writer/internal.h"

static gstage_status send_attribute(gstage_writer *w, attribute_record *record,
                                    gstage_error *error) {
    connection *c = w->c;
    deadline p = deadline_start(w->deadline);
    TRY(check_more(w, error));
    while (!tickets_are_free(c) ||
           c->attribute_bytes + record->values.size > MAX_OPEN_ATTRIBUTE_BYTES)
        TRY(connection_wait(w, &p, "the daemon to take earlier attributes", error));
    ticket_issue(c)->attribute_bytes = record->values.size;
    c->attribute_bytes += record->values.size;
    w->step_slabs++;
    wire message = channel_message(&c->link, CONTROL_ATTRIBUTE);
    wire_attribute(&message, record);
    connection_check(c, &message);
    if (channel_backlog(&c->link) > MIB)
        channel_flush(&c->link);
    return GSTAGE_OK;
}

static int compare_names(const void *left, const void *right) {
    const attribute_record *a = left;
    const attribute_record *b = right;
    int order = strcmp(a->variable, b->variable);
    return order ? order : strcmp(a->name, b->name);
}

/* The remembered attributes lie in sorted runs, one for each bit that is set in their count, with
 * the shortest last. So adding one sorts few of them on average, and a search looks at few runs. */
static size_t last_run_length(size_t count) {
    return count & -count;
}

static attribute_record *find_remembered(const gstage_writer *w, const attribute_record *record) {
    attribute_record *found = NULL;
    for (size_t end = w->attributes.count; end && !found; end -= last_run_length(end))
        found = bsearch(record, w->attributes.items + end - last_run_length(end),
                        last_run_length(end), sizeof *record, compare_names);
    return found;
}

static bool is_unchanged(const gstage_writer *w, const attribute_record *record) {
    const attribute_record *kept = find_remembered(w, record);
    const gstage_form *form = &record->form;
    return kept && kept->type == record->type && span_equals(kept->values, record->values) &&
           kept->form.ndim == form->ndim && !strcmp(kept->form.dtype, form->dtype) &&
           !memcmp(kept->form.shape, form->shape, (size_t)form->ndim * sizeof *form->shape);
}

static gstage_status remember(gstage_writer *w, attribute_record record, gstage_error *error) {
    char *values = malloc(record.values.size + 1);
    if (!values || !VECTOR_RESERVE(&w->attributes, 1)) {
        free(values);
        return FAIL_MEMORY(error);
    }
    if (record.values.size)
        memcpy(values, record.values.data, record.values.size);
    record.values.data = values;
    attribute_record *kept = find_remembered(w, &record);
    if (kept) {
        free((void *)kept->values.data);
        *kept = record;
        return GSTAGE_OK;
    }
    w->attributes.items[w->attributes.count++] = record;
    size_t length = last_run_length(w->attributes.count);
    qsort(w->attributes.items + w->attributes.count - length, length, sizeof record, compare_names);
    /* Sorting has mixed those that a new daemon has had with those that it has not. */
    if (w->attributes_unsent)
        w->attributes_unsent = w->attributes.count;
    return GSTAGE_OK;
}

static gstage_status set_attribute(gstage_writer *w, attribute_record *record,
                                   gstage_error *error) {
    if (is_unchanged(w, record))
        return GSTAGE_OK;
    uint64_t most = w->c->welcome.most_attribute_bytes;
    if (!w->identity.best_effort && record->values.size > most)
        return FAIL(
            error, GSTAGE_TOO_LARGE,
            "attribute %s is over the %.30s that the daemon has room for; put it as a static "
            "variable, or raise memory.host",
            text_quote(record->name).text, text_size(most).text);
    /* A best-effort writer keeps it for when the daemon takes steps again. */
    gstage_status status = w->c->stalled ? GSTAGE_TIMEOUT : send_attribute(w, record, error);
    TRY(writer_excuse(w, status));
    TRY(remember(w, *record, error));
    if (status)
        w->attributes_unsent = w->attributes.count;
    return GSTAGE_OK;
}

gstage_status attributes_resend(gstage_writer *w, gstage_error *error) {
    for (; w->attributes_unsent; w->attributes_unsent--)
        TRY(send_attribute(w, &w->attributes.items[w->attributes_unsent - 1], error));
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

gstage_status gstage_put_attribute(gstage_writer *w, const char *variable, const char *name,
                                   gstage_type type, const void *values, size_t count,
                                   gstage_error *error) {
    return gstage_put_shaped_attribute(w, variable, name, type, values, count, NULL, error);
}

gstage_status gstage_put_shaped_attribute(gstage_writer *w, const char *variable, const char *name,
                                          gstage_type type, const void *values, size_t count,
                                          const gstage_form *form, gstage_error *error) {
    TRY(writer_check(w, error));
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
    attribute_record record = {.type = type, .values = {values, count * size}};
    if (form)
        record.form = *form;
    if (!attribute_form_fits(&record))
        return FAIL(error, GSTAGE_INVALID, "the form of attribute %s does not fit its values",
                    text_quote(name).text);
    memcpy(record.name, name, strlen(name));
    if (variable)
        memcpy(record.variable, variable, strlen(variable));
    pthread_mutex_lock(&w->lock);
    gstage_status status = set_attribute(w, &record, error);
    pthread_mutex_unlock(&w->lock);
    return status;
}
