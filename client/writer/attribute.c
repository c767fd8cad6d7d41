/* Attributes travel on the control socket. */
#include "client/writer/internal.h"

static gstage_status send_attribute(gstage_writer *w, attribute_record *record,
                                    gstage_error *error) {
    connection *c = w->c;
    patience p = patience_start(w->patience);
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

static gstage_status remember(gstage_writer *w, const attribute_record *record,
                              gstage_error *error) {
    char *values = malloc(record->values.size + 1);
    if (!values || !VECTOR_RESERVE(&w->attributes, 1)) {
        free(values);
        return FAIL_MEMORY(error);
    }
    attribute_record *kept = w->attributes.items;
    const attribute_record *end = kept + w->attributes.count;
    while (kept < end &&
           (strcmp(kept->name, record->name) != 0 || strcmp(kept->variable, record->variable) != 0))
        kept++;
    if (kept < end)
        free((void *)kept->values.data);
    else
        w->attributes.count++;
    *kept = *record;
    kept->values.data =
        record->values.size ? memcpy(values, record->values.data, record->values.size) : values;
    return GSTAGE_OK;
}

gstage_status attributes_resend(gstage_writer *w, gstage_error *error) {
    for (; w->attributes_unsent; w->attributes_unsent--)
        TRY(send_attribute(w, &w->attributes.items[w->attributes_unsent - 1], error));
    return GSTAGE_OK;
}

gstage_status gstage_put_attribute(gstage_writer *w, const char *variable, const char *name,
                                   gstage_type type, const void *values, size_t count,
                                   gstage_error *error) {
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
    if (type == GSTAGE_STRING && !text_is_utf8(values, count))
        return FAIL(error, GSTAGE_INVALID, "attribute %s is not valid UTF-8",
                    text_quote(name).text);
    attribute_record record = {.type = type, .values = {values, count * size}};
    memcpy(record.name, name, strlen(name));
    if (variable)
        memcpy(record.variable, variable, strlen(variable));
    pthread_mutex_lock(&w->lock);
    gstage_status status = send_attribute(w, &record, error);
    if (!status)
        status = remember(w, &record, error);
    pthread_mutex_unlock(&w->lock);
    return status;
}
