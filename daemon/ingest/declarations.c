#include "daemon/ingest/declarations.h"

#include "common/array/overlap.h"
#include "daemon/base.h"

#include <search.h>

static const char *const declaring_attributes[] = {MASKED_ATTRIBUTE, FILL_VALUE_ATTRIBUTE,
                                                   MISSING_VALUE_ATTRIBUTE};

typedef struct declared_variable {
    name_buffer variable; /* comes first, so that a name serves as the key of a search */
    missing_declaration missing[LENGTH(declaring_attributes)];
    ghost_layers *ghosts; /* or NULL */
    span dtype;
    VECTOR(span) dtypes; /* all that it has had, since queued slabs point to them */
} declared_variable;

struct declarations {
    void *tree; /* of declared_variable, for tsearch */
};

declarations *declarations_create(void) {
    return must_allocate(sizeof(declarations));
}

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

static declared_variable *find(const declarations *all, const char *variable) {
    void *node = tfind(variable, &all->tree, compare_names);
    return node ? *(declared_variable **)node : NULL;
}

static declared_variable *find_or_add(declarations *all, const char *variable) {
    declared_variable *found = find(all, variable);
    if (!found) {
        found = must_allocate(sizeof *found);
        memcpy(found->variable, variable, strlen(variable));
        must(tsearch(found, &all->tree, compare_names));
    }
    return found;
}

static void set_dtype(declared_variable *declared, span text) {
    VECTOR_EACH (each, &declared->dtypes) {
        if (span_equals(*each, text)) {
            declared->dtype = *each;
            return;
        }
    }
    declared->dtype = (span){memcpy(must_allocate(text.size + 1), text.data, text.size), text.size};
    must(VECTOR_PUSH(&declared->dtypes, declared->dtype));
}

/* Readers report a declaration that is not valid. */
static void set_ghosts(declared_variable *declared, const attribute_record *record) {
    if (!declared->ghosts)
        declared->ghosts = must_allocate(sizeof *declared->ghosts);
    size_t count = record->values.size / gstage_type_size(record->type);
    if (overlap_parse_ghosts(record->type, record->values.data, count, declared->ghosts, NULL))
        declared->ghosts->count = 0;
}

bool declarations_add(declarations *all, const attribute_record *record) {
    if (!strcmp(record->name, GHOSTS_ATTRIBUTE))
        set_ghosts(find_or_add(all, record->variable), record);
    if (!strcmp(record->name, DTYPE_ATTRIBUTE) && record->values.size <= MAX_DTYPE_BYTES)
        set_dtype(find_or_add(all, record->variable), record->values);
    for (size_t i = 0; i < LENGTH(declaring_attributes); i++) {
        if (strcmp(record->name, declaring_attributes[i]) != 0)
            continue;
        find_or_add(all, record->variable)->missing[i] =
            missing_declare(record->type, record->values.data,
                            record->values.size / gstage_type_size(record->type));
        return true;
    }
    return false;
}

static bool starts_with(span text, const char *prefix) {
    return text.size >= strlen(prefix) && !memcmp(text.data, prefix, strlen(prefix));
}

static void add_missing(const declared_variable *declared, size_t first, slab_record *record) {
    for (size_t i = first; i < LENGTH(declaring_attributes); i++)
        missing_add_declared(&record->meaning.missing, record->info.type, &declared->missing[i]);
}

void declarations_apply(const declarations *all, slab_record *record, long double configured) {
    slab_meaning *meaning = &record->meaning;
    const declared_variable *declared = find(all, record->info.name);
    if (declared) {
        meaning->dtype = declared->dtype;
        /* NumPy's "not a time" is the smallest integer. */
        if (starts_with(meaning->dtype, "datetime64") || starts_with(meaning->dtype, "timedelta64"))
            missing_add_number(&meaning->missing, record->info.type, INT64_MIN);
        add_missing(declared, 0, record);
    }
    missing_add_number(&meaning->missing, record->info.type, configured);
}

void declarations_apply_late(const declarations *all, slab_record *record) {
    const declared_variable *declared = find(all, record->info.name);
    if (declared)
        add_missing(declared, 1,
                    record); /* The mask is left out, since a later one is of another put. */
}

box declarations_find_interior(const declarations *all, const slab_info *info) {
    const declared_variable *declared = find(all, info->name);
    if (!declared || !declared->ghosts || !ghosts_fit(declared->ghosts, (int)info->ndim))
        return info->block;
    return ghosts_interior(declared->ghosts, (int)info->ndim, &info->block, info->shape);
}

static void variable_free(void *node) {
    declared_variable *declared = node;
    VECTOR_EACH (each, &declared->dtypes)
        free((void *)each->data);
    free(declared->dtypes.items);
    free(declared->ghosts);
    free(declared);
}

void declarations_destroy(declarations *all) {
    tdestroy(all->tree, variable_free);
    free(all);
}
