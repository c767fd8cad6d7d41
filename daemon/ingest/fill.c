/* What a writer's attributes say about the values of its variables. Each slab takes a copy of that
 * into the index, so that a reader can tell by which rules the slab was encoded. */
#include "daemon/ingest/ingest.h"

#include <search.h>

static const char *const declaring_attributes[] = {MASKED_ATTRIBUTE, FILL_VALUE_ATTRIBUTE,
                                                   MISSING_VALUE_ATTRIBUTE};

typedef struct declarations {
    name_buffer variable; /* comes first, so that a name serves as the key of a search */
    missing_declaration missing[LENGTH(declaring_attributes)];
    span dtype;
    VECTOR(span) dtypes; /* that it has ever had, since slabs in the queue point to them */
} declarations;

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

static declarations *find(const writer *w, const char *variable) {
    void *node = tfind(variable, &w->declarations, compare_names);
    return node ? *(declarations **)node : NULL;
}

static declarations *find_or_add(writer *w, const char *variable) {
    declarations *found = find(w, variable);
    if (!found) {
        found = must_allocate(sizeof *found);
        memcpy(found->variable, variable, strlen(variable));
        must(tsearch(found, &w->declarations, compare_names));
    }
    return found;
}

static void set_dtype(declarations *declared, span text) {
    VECTOR_EACH (each, &declared->dtypes) {
        if (span_equals(*each, text)) {
            declared->dtype = *each;
            return;
        }
    }
    declared->dtype = (span){memcpy(must_allocate(text.size + 1), text.data, text.size), text.size};
    must(VECTOR_PUSH(&declared->dtypes, declared->dtype));
}

void fill_note_attribute(writer *w, const attribute_record *record) {
    if (!strcmp(record->name, DTYPE_ATTRIBUTE) && record->values.size <= MAX_DTYPE_BYTES)
        set_dtype(find_or_add(w, record->variable), record->values);
    for (size_t i = 0; i < LENGTH(declaring_attributes); i++) {
        if (strcmp(record->name, declaring_attributes[i]) != 0)
            continue;
        find_or_add(w, record->variable)->missing[i] =
            missing_declare(record->type, record->values.data,
                            record->values.size / gstage_type_size(record->type));
        w->declared_in_step = true;
    }
}

static bool starts_with(span text, const char *prefix) {
    return text.size >= strlen(prefix) && !memcmp(text.data, prefix, strlen(prefix));
}

static void add_missing(const declarations *declared, size_t first, slab_record *record) {
    for (size_t i = first; i < LENGTH(declaring_attributes); i++)
        missing_add_declared(&record->meaning.missing, record->info.type, &declared->missing[i]);
}

void fill_describe(const writer *w, slab_record *record, long double configured) {
    slab_meaning *meaning = &record->meaning;
    const declarations *declared = find(w, record->info.name);
    if (declared) {
        meaning->dtype = declared->dtype;
        /* NumPy's "not a time" is the smallest integer. */
        if (starts_with(meaning->dtype, "datetime64") || starts_with(meaning->dtype, "timedelta64"))
            missing_add_number(&meaning->missing, record->info.type, INT64_MIN);
        add_missing(declared, 0, record);
    }
    missing_add_number(&meaning->missing, record->info.type, configured);
}

void fill_add_late(const writer *w, slab_record *record) {
    const declarations *declared = find(w, record->info.name);
    if (declared)
        add_missing(declared, 1, record); /* a later mask is that of another put */
}

static void declarations_free(void *node) {
    declarations *declared = node;
    VECTOR_EACH (each, &declared->dtypes)
        free((void *)each->data);
    free(declared->dtypes.items);
    free(declared);
}

void fill_close(writer *w) {
    tdestroy(w->declarations, declarations_free);
}
