#include "client/reader/catalog.h"

#include "common/chunk.h"
#include "common/error.h"

static bool add_slab(catalog *c, size_t source, const part_entry *entry,
                     const slab_record *record) {
    const slab_info *info = &record->info;
    slab added = {.name = strdup(info->name),
                  .type = info->type,
                  .ndim = info->ndim,
                  .layout = info->layout,
                  .rank = entry->rank,
                  .is_static = info->is_static,
                  .source = source,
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
    if (added.name && VECTOR_PUSH(&c->slabs, added))
        return true;
    free(added.name);
    return false;
}

static bool add_attribute(catalog *c, uint32_t rank, const attribute_record *record) {
    size_t size = record->values.size;
    char *values = calloc(1, size + strlen(record->name) + strlen(record->variable) + 3);
    if (!values)
        return false;
    memcpy(values, record->values.data, size);
    char *name = values + size + 1;
    char *owner = stpcpy(name, record->name) + 1;
    stpcpy(owner, record->variable);
    attribute added = {{*owner ? owner : NULL, name, record->type,
                        size / gstage_type_size(record->type), values, record->form},
                       rank};
    if (VECTOR_PUSH(&c->attributes, added))
        return true;
    free(values);
    return false;
}

/* Takes back the slabs of a put that failed; they are among those from `first` on. */
static void cancel_block(catalog *c, size_t first, uint64_t block_id) {
    size_t kept = first;
    for (size_t i = first; i < c->slabs.count; i++) {
        if (c->slabs.items[i].block_id == block_id)
            free(c->slabs.items[i].name);
        else
            c->slabs.items[kept++] = c->slabs.items[i];
    }
    c->slabs.count = kept;
}

/* The part's slabs are those from `first` on. */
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

static gstage_status add_part(catalog *c, size_t source, const part_entry *entry,
                              gstage_error *error) {
    wire records = wire_reader(entry->records);
    wire_require(&records, chunk_checksum(records.in.data, records.in.size) == entry->checksum);
    size_t first = c->slabs.count;
    for (bool stored = true; wire_has_more(&records);) {
        uint32_t kind = 0;
        wire_u32(&records, &kind, RECORD_BOUND);
        if (kind == RECORD_SLAB) {
            slab_record record = {0};
            wire_slab_record(&records, &record);
            stored = records.failed || add_slab(c, source, entry, &record);
        } else if (kind == RECORD_ATTRIBUTE) {
            attribute_record record = {0};
            wire_attribute(&records, &record);
            stored = records.failed || add_attribute(c, entry->rank, &record);
        } else if (kind == RECORD_BOUND && c->slabs.count > first) {
            wire_bound(&records, &c->slabs.items[c->slabs.count - 1].error_bound);
        } else {
            uint64_t block_id = 0;
            wire_require(&records, kind == RECORD_CANCEL);
            wire_u64(&records, &block_id);
            cancel_block(c, first, block_id);
        }
        if (!stored)
            return FAIL_MEMORY(error);
    }
    if (records.failed)
        return FAIL(error, GSTAGE_CORRUPT, "the index of rank %u is damaged", entry->rank);
    return add_tiles(c, first, entry->tiles, error);
}

gstage_status catalog_add(catalog *c, size_t source, span parts, gstage_error *error) {
    for (wire message = wire_reader(parts); wire_has_more(&message);) {
        part_entry entry = {0};
        wire_part_entry(&message, &entry);
        if (message.failed)
            return FAIL(error, GSTAGE_CORRUPT, "a daemon's index is malformed");
        TRY(add_part(c, source, &entry, error));
    }
    return GSTAGE_OK;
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

static int compare_attribute_names(const void *left, const void *right) {
    const gstage_attribute *a = left;
    const gstage_attribute *b = right;
    int order = strcmp(a->variable ? a->variable : "", b->variable ? b->variable : "");
    return order ? order : strcmp(a->name, b->name);
}

static int compare_attributes(const void *a, const void *b) {
    int order = compare_attribute_names(a, b);
    return order ? order : compare_u64(((const attribute *)a)->rank, ((const attribute *)b)->rank);
}

static void drop_repeated_attributes(catalog *c) {
    VECTOR_SORT(&c->attributes, compare_attributes);
    size_t kept = 0;
    VECTOR_EACH (each, &c->attributes) {
        if (kept && !compare_attribute_names(&c->attributes.items[kept - 1], each))
            free((void *)each->about.values);
        else
            c->attributes.items[kept++] = *each;
    }
    c->attributes.count = kept;
}

/* A rank that puts a variable into a step hides its static version there. */
static void drop_hidden_slabs(catalog *c) {
    VECTOR_SORT(&c->slabs, compare_slabs);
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

gstage_status catalog_seal(catalog *c, gstage_error *error) {
    drop_repeated_attributes(c);
    drop_hidden_slabs(c);
    VECTOR_EACH (each, &c->slabs) {
        bool is_new = each == c->slabs.items || strcmp(each[-1].name, each->name) != 0;
        if (is_new &&
            !VECTOR_PUSH(&c->variables, (variable){.about.name = each->name, .slabs = each}))
            return FAIL_MEMORY(error);
        c->variables.items[c->variables.count - 1].slab_count++;
    }
    return GSTAGE_OK;
}

void catalog_clear(catalog *c) {
    VECTOR_EACH (each, &c->variables)
        variable_free(each);
    VECTOR_EACH (each, &c->slabs)
        free(each->name);
    VECTOR_EACH (each, &c->attributes)
        free((void *)each->about.values);
    free(c->carried.items);
    free(c->variables.items);
    free(c->slabs.items);
    free(c->attributes.items);
    *c = (catalog){0};
}

static int compare_name(const void *name, const void *candidate) {
    return strcmp(name, ((const variable *)candidate)->about.name);
}

variable *catalog_find(const catalog *c, const char *name) {
    if (!c->variables.count)
        return NULL;
    return bsearch(name, c->variables.items, c->variables.count, sizeof(variable), compare_name);
}

const attribute *catalog_find_attribute(const catalog *c, const char *owner, const char *name) {
    if (!c->attributes.count)
        return NULL;
    return bsearch(&(gstage_attribute){.variable = owner, .name = name}, c->attributes.items,
                   c->attributes.count, sizeof(attribute), compare_attribute_names);
}
