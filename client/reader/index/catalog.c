#include "client/reader/index/catalog.h"

#include "client/reader/index/missing.h"
#include "client/reader/index/pieces.h"
#include "common/codec/codec.h"
#include "common/error.h"
#include "common/recording/format.h"

#include <assert.h>

typedef VECTOR(slab) slab_list;

/* A variable that the step has although no rank has put it into this step. */
typedef struct static_variable {
    variable whole;
    slab_list slabs;
} static_variable;

struct catalog {
    persistent_set statics, attributes;
    /* The rest is about the open step. */
    VECTOR(carried_tile) carried;
    size_t tile_count, variable_count;
    slab_list slabs;
    VECTOR(variable) variables; /* that have been put into this step, sorted by name */
    VECTOR(const char *) names; /* of all variables, once they have been listed */
};

catalog *catalog_create(void) {
    return calloc(1, sizeof(catalog));
}

void catalog_destroy(catalog *c) {
    if (!c)
        return;
    catalog_leave_step(c);
    catalog_forget(c, ALL_DAEMONS);
    free(c);
}

catalog_facts catalog_describe(const catalog *c) {
    return (catalog_facts){c->variable_count, c->attributes.items.count, c->tile_count,
                           c->carried.items};
}

static bool add_slab(slab_list *slabs, size_t daemon, const part_entry *entry,
                     const slab_record *record) {
    const slab_info *info = &record->info;
    slab added = {.name = strdup(info->name),
                  .type = info->type,
                  .ndim = info->ndim,
                  .layout = info->layout,
                  .rank = entry->rank,
                  .codec = CODEC_ID_BLOSC2,
                  .is_static = info->is_static,
                  .daemon = daemon,
                  .part = entry->id,
                  .block_id = info->block_id,
                  .first_tile = record->first_tile,
                  .block = info->block,
                  .place = info->slab,
                  .rows = record->rows,
                  .meaning = record->meaning};
    memcpy(added.shape, info->shape, sizeof added.shape);
    memcpy(added.tile, record->tile, sizeof added.tile);
    for (uint32_t axis = 0; axis < info->ndim; axis++)
        added.place.start[axis] += info->block.start[axis];
    if (added.name && VECTOR_PUSH(slabs, added))
        return true;
    free(added.name);
    return false;
}

/* Takes back the slabs of a put that failed; they are among those from `first` on. */
static void cancel_block(slab_list *slabs, size_t first, uint64_t block_id) {
    size_t kept = first;
    for (size_t i = first; i < slabs->count; i++) {
        if (slabs->items[i].block_id == block_id)
            free(slabs->items[i].name);
        else
            slabs->items[kept++] = slabs->items[i];
    }
    slabs->count = kept;
}

static gstage_status fail_damaged(const part_entry *entry, gstage_error *error) {
    return FAIL(error, GSTAGE_CORRUPT, "the index of rank %u is damaged", entry->rank);
}

/* Gives a slab its stretch of the table that follows a recorded part's records. */
static bool find_chunks(slab *s, span records, size_t table_size) {
    size_t count = table_size / sizeof(blob_ref);
    if (s->first_tile > count || slab_tile_count(s) > count - s->first_tile)
        return false;
    s->chunks = (span){records.data + records.size + s->first_tile * sizeof(blob_ref),
                       slab_tile_count(s) * sizeof(blob_ref)};
    return true;
}

static gstage_status add_slabs(slab_list *slabs, size_t daemon, const part_entry *entry,
                               size_t table_size, gstage_error *error) {
    wire records = wire_reader(entry->records);
    size_t first = slabs->count;
    const char *taken = records.in.data;
    for (enum record_kind kind; (kind = wire_next_record(&records)) != RECORD_END;) {
        if (kind == RECORD_SLAB) {
            slab_record record = {0};
            wire_slab_record(&records, &record);
            if (!records.failed && !add_slab(slabs, daemon, entry, &record))
                return FAIL_MEMORY(error);
        } else if (kind == RECORD_BOUND && slabs->count > first) {
            wire_bound(&records, &slabs->items[slabs->count - 1].error_bound);
        } else if (kind == RECORD_CODEC && slabs->count > first) {
            wire_codec(&records, &slabs->items[slabs->count - 1].codec);
        } else if (kind == RECORD_MOMENTS && slabs->count > first) {
            slab *last = &slabs->items[slabs->count - 1];
            wire_moments(&records, slab_tile_count(last), &last->moments);
        } else {
            uint64_t block_id = 0;
            wire_require(&records, kind == RECORD_CANCEL);
            wire_u64(&records, &block_id);
            cancel_block(slabs, first, block_id);
        }
        if (kind != RECORD_CANCEL && !records.failed && slabs->count > first) {
            span *own = &slabs->items[slabs->count - 1].records;
            own->data = own->data ? own->data : taken;
            own->size = (size_t)(records.in.data - own->data);
        }
        taken = records.in.data;
    }
    for (size_t i = first; i < slabs->count && table_size; i++)
        wire_require(&records, find_chunks(&slabs->items[i], entry->records, table_size));
    return records.failed ? fail_damaged(entry, error) : GSTAGE_OK;
}

static void slabs_free(slab_list *slabs) {
    VECTOR_EACH (each, slabs)
        free(each->name);
    VECTOR_CLEAR(slabs);
}

/* The slabs point into the item's parts. */
static gstage_status add_static_slabs(slab_list *slabs, const persistent_item *item,
                                      gstage_error *error) {
    VECTOR_EACH (each, &item->parts) {
        size_t first = slabs->count;
        part_entry entry = {.id = each->id,
                            .rank = (uint32_t)each->rank,
                            .records = {each->records.data, each->records.size - each->table_size}};
        slab_record lost = {.info.is_static = true};
        memcpy(lost.info.name, item->variable, strlen(item->variable));
        if (!each->is_lost)
            TRY(add_slabs(slabs, each->daemon, &entry, each->table_size, error));
        else if (add_slab(slabs, each->daemon, &entry, &lost))
            slabs->items[first].is_lost = true;
        else
            return FAIL_MEMORY(error);
        bool is_own = slabs->count > first;
        for (size_t i = first; i < slabs->count; i++)
            is_own &= slabs->items[i].is_static && !strcmp(slabs->items[i].name, item->variable);
        if (!is_own)
            return fail_damaged(&entry, error);
    }
    return GSTAGE_OK;
}

static void static_variable_free(void *cached) {
    static_variable *v = cached;
    variable_free(&v->whole);
    slabs_free(&v->slabs);
    free(v);
}

/* An attribute can declare missing values or overlaps, so the static variables that it describes
 * are examined again. */
static gstage_status keep_attribute(catalog *c, const char *owner, const char *name,
                                    persistent_part part, gstage_error *error) {
    persistent_item *described = persistent_find(&c->statics, owner, "");
    if (described)
        persistent_drop_cache(described);
    if (!owner[0] && !strcmp(name, OVERLAP_ATTRIBUTE))
        VECTOR_EACH (each, &c->statics.items)
            persistent_drop_cache(*each);
    return persistent_put(&c->attributes, owner, name, part, error);
}

/* Keeps the chunks or addresses that came with a part, whose slabs are those from `first` on. */
static gstage_status add_tiles(catalog *c, size_t first, span tiles, gstage_error *error) {
    size_t base = c->carried.count;
    for (wire message = wire_reader(tiles); wire_has_more(&message);) {
        carried_tile tile = {0};
        wire_carried_tile(&message, &tile);
        if (!VECTOR_PUSH(&c->carried, tile))
            return FAIL_MEMORY(error);
    }
    size_t count = c->carried.count - base;
    for (size_t i = first; i < c->slabs.count; i++) {
        slab *s = &c->slabs.items[i];
        c->tile_count += s->is_static ? 0 : slab_tile_count(s);
        if (s->first_tile < count && slab_tile_count(s) <= count - s->first_tile)
            s->carried = base + s->first_tile + 1;
        s->located = s->carried && c->carried.items[s->carried - 1].address;
    }
    return GSTAGE_OK;
}

/* A part's first known record tells whether it has the step's slabs, a static variable or an
 * attribute. */
static gstage_status add_part(catalog *c, size_t daemon, const part_entry *entry, size_t table_size,
                              gstage_error *error) {
    wire first = wire_reader(entry->records);
    wire_require(&first, first.in.size);
    enum record_kind kind = wire_next_record(&first);
    persistent_part part = {.rank = entry->rank,
                            .daemon = daemon,
                            .id = entry->id,
                            .records = {entry->records.data, entry->records.size + table_size},
                            .is_lost = kind == RECORD_LOST,
                            .table_size = table_size};
    lost_record names = {0};
    if (kind == RECORD_SLAB) {
        slab_info info = {0};
        wire_slab_info(&first, &info);
        if (info.is_static)
            memcpy(names.variable, info.name, sizeof info.name);
    } else if (kind == RECORD_ATTRIBUTE) {
        attribute_record record = {0};
        wire_attribute(&first, &record);
        memcpy(names.variable, record.variable, sizeof record.variable);
        memcpy(names.attribute, record.name, sizeof record.name);
        part.records = record.values;
        part.table_size = 0;
        part.attribute = (gstage_attribute){.type = record.type, .form = record.form};
    } else if (kind == RECORD_LOST) {
        wire_lost(&first, &names);
    }
    if (first.failed)
        return fail_damaged(entry, error);
    if (names.attribute[0])
        return keep_attribute(c, names.variable, names.attribute, part, error);
    if (names.variable[0])
        return persistent_put(&c->statics, names.variable, "", part, error);
    size_t before = c->slabs.count;
    TRY(add_slabs(&c->slabs, daemon, entry, table_size, error));
    return add_tiles(c, before, entry->tiles, error);
}

gstage_status catalog_add(catalog *c, size_t daemon, span parts, gstage_error *error) {
    for (wire message = wire_reader(parts); wire_has_more(&message);) {
        part_entry entry = {0};
        wire_part_entry(&message, &entry);
        if (message.failed)
            return FAIL(error, GSTAGE_CORRUPT, "a daemon's index is malformed");
        if (chunk_checksum(entry.records.data, entry.records.size) != entry.checksum)
            return fail_damaged(&entry, error);
        TRY(add_part(c, daemon, &entry, 0, error));
    }
    return GSTAGE_OK;
}

gstage_status catalog_add_recorded(catalog *c, size_t daemon, const part_entry *entry,
                                   size_t table_size, gstage_error *error) {
    return add_part(c, daemon, entry, table_size, error);
}

/* A rank's own blocks of this step come before its static ones. */
static int compare_slabs(const void *left, const void *right) {
    const slab *a = left;
    const slab *b = right;
    int order = strcmp(a->name, b->name);
    order = order ? order : compare_u64(a->rank, b->rank);
    order = order ? order : compare_u64(a->is_static, b->is_static);
    return order ? order : compare_u64(a->block_id, b->block_id);
}

/* A rank that puts a variable into a step hides its static version there. */
static void drop_hidden_slabs(catalog *c) {
    size_t kept = 0;
    VECTOR_EACH (each, &c->slabs) {
        const slab *last = kept ? &c->slabs.items[kept - 1] : NULL;
        if (last && each->is_static && !last->is_static && last->rank == each->rank &&
            !strcmp(last->name, each->name))
            free(each->name);
        else
            c->slabs.items[kept++] = *each;
    }
    c->slabs.count = kept;
}

/* Completes the step's variables with the static blocks of the same name, and counts the names that
 * have both. */
static gstage_status add_static_blocks(catalog *c, size_t *shared, gstage_error *error) {
    size_t own = c->slabs.count;
    for (size_t i = 0; i < own && c->statics.items.count; i++) {
        const char *name = c->slabs.items[i].name;
        const persistent_item *item = i && !strcmp(c->slabs.items[i - 1].name, name)
                                          ? NULL
                                          : persistent_find(&c->statics, name, "");
        if (!item)
            continue;
        TRY(add_static_slabs(&c->slabs, item, error));
        ++*shared;
    }
    return GSTAGE_OK;
}

gstage_status catalog_seal(catalog *c, gstage_error *error) {
    assert(!c->variables.count);
    size_t shared = 0;
    VECTOR_SORT(&c->slabs, compare_slabs);
    TRY(add_static_blocks(c, &shared, error));
    if (shared) {
        VECTOR_SORT(&c->slabs, compare_slabs);
        drop_hidden_slabs(c);
    }
    VECTOR_EACH (each, &c->slabs) {
        bool is_new = each == c->slabs.items || strcmp(each[-1].name, each->name) != 0;
        if (is_new &&
            !VECTOR_PUSH(&c->variables, (variable){.about.name = each->name, .slabs = each}))
            return FAIL_MEMORY(error);
        c->variables.items[c->variables.count - 1].slab_count++;
    }
    c->variable_count = c->variables.count + c->statics.items.count - shared;
    return GSTAGE_OK;
}

void catalog_leave_step(catalog *c) {
    VECTOR_EACH (each, &c->variables)
        variable_free(each);
    slabs_free(&c->slabs);
    VECTOR_CLEAR(&c->carried);
    VECTOR_CLEAR(&c->variables);
    VECTOR_CLEAR(&c->names);
    c->tile_count = c->variable_count = 0;
}

void catalog_forget(catalog *c, size_t daemon) {
    persistent_forget(&c->statics, daemon);
    persistent_forget(&c->attributes, daemon);
}

static int compare_name(const void *name, const void *candidate) {
    return strcmp(name, ((const variable *)candidate)->about.name);
}

static gstage_status find_variable(catalog *c, const char *name, variable **result,
                                   gstage_error *error) {
    *result = c->variables.count ? bsearch(name, c->variables.items, c->variables.count,
                                           sizeof(variable), compare_name)
                                 : NULL;
    persistent_item *item = *result ? NULL : persistent_find(&c->statics, name, "");
    if (!item)
        return GSTAGE_OK;
    if (!item->cached) {
        static_variable *made = calloc(1, sizeof *made);
        if (!made)
            return FAIL_MEMORY(error);
        gstage_status status = add_static_slabs(&made->slabs, item, error);
        if (status) {
            static_variable_free(made);
            return status;
        }
        VECTOR_SORT(&made->slabs, compare_slabs);
        made->whole = (variable){.about.name = item->variable,
                                 .slabs = made->slabs.items,
                                 .slab_count = made->slabs.count};
        item->cached = made;
        item->free_cached = static_variable_free;
    }
    *result = &((static_variable *)item->cached)->whole;
    return GSTAGE_OK;
}

/* A variable is examined once, and a failure is repeated on every later lookup. */
gstage_status catalog_find(catalog *c, const char *name, variable **result, gstage_error *error) {
    TRY(find_variable(c, name, result, error));
    variable *v = *result;
    if (v && !v->examined) {
        gstage_error cause;
        v->examined = true;
        if ((v->status = variable_examine(v, &cause)) ||
            (v->status = missing_gather(&c->attributes, v, &cause)) ||
            (v->status = pieces_arrange(&c->attributes, v, &cause)))
            v->failure = strdup(cause.text);
    }
    return v && v->status ? FAIL(error, v->status, "%s", v->failure ? v->failure : "out of memory")
                          : GSTAGE_OK;
}

/* Merges the names of the step's variables with those of the static ones. */
static gstage_status list_names(catalog *c, gstage_error *error) {
    if (!VECTOR_RESERVE(&c->names, c->variable_count))
        return FAIL_MEMORY(error);
    persistent_sort(&c->statics);
    for (size_t own = 0, kept = 0; c->names.count < c->variable_count;) {
        const char *first = own < c->variables.count ? c->variables.items[own].about.name : NULL;
        const char *second =
            kept < c->statics.items.count ? c->statics.items.items[kept]->variable : NULL;
        int order = first && second ? strcmp(first, second) : first ? -1 : 1;
        c->names.items[c->names.count++] = order <= 0 ? first : second;
        own += order <= 0;
        kept += order >= 0;
    }
    return GSTAGE_OK;
}

gstage_status catalog_name_at(catalog *c, size_t index, const char **name, gstage_error *error) {
    if (c->names.count < c->variable_count)
        TRY(list_names(c, error));
    *name = index < c->names.count ? c->names.items[index] : NULL;
    return GSTAGE_OK;
}

const gstage_attribute *catalog_find_attribute(const catalog *c, const char *owner,
                                               const char *name) {
    return persistent_find_attribute(&c->attributes, owner ? owner : "", name);
}

const gstage_attribute *catalog_attribute_at(catalog *c, size_t index) {
    assert(index < c->attributes.items.count);
    persistent_sort(&c->attributes);
    return &c->attributes.items.items[index]->parts.items[0].attribute;
}

void catalog_attributes_of(catalog *c, const char *owner, size_t *first, size_t *count) {
    persistent_set *all = &c->attributes;
    owner = owner ? owner : "";
    persistent_sort(all);
    size_t end = *first = persistent_place(all, owner, "");
    while (end < all->items.count && !strcmp(all->items.items[end]->variable, owner))
        end++;
    *count = end - *first;
}
