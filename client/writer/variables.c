#include "client/writer/variables.h"

#include "common/array/overlap.h"
#include "common/codec/chunk.h"
#include "common/error.h"
#include "common/map.h"

#include <assert.h>

/* What the open step has done to a static variable. */
typedef struct static_change {
    bool is_touched;
    uint64_t all_elements; /* of the variable; 0 if it is joined, or its blocks may overlap */
    bool is_reserved;      /* some of it may not have been filled yet */
    uint64_t elements;     /* that were put */
    uint64_t failed_block; /* a hash of one that failed, and has not been put again; or 0 */
} static_change;

typedef struct static_entry {
    static_change change;
    bool has_version;  /* at the daemon */
    uint64_t elements; /* that this rank has in that version */
    uint64_t step;     /* in which that was put */
    bool is_lost, is_loss_told, is_pending;
    char name[];
} static_entry;

struct variable_table {
    map in_step; /* by a hash of the name, and of whether it is static */
    map statics;
    map overlapping; /* by a hash of the owner's name, and of which attribute has declared it */
    VECTOR(static_entry *) all;
    VECTOR(static_entry *) pending; /* for the end of the step; it has room for all of them */
    size_t lost_count;
    size_t last_index, last_place; /* where variables_lost_at stopped, so that a scan is linear */
};

/* The values of `in_step`. */
static char as_blocks, as_whole;

static uint64_t name_key(const char *name, bool flag) {
    return chunk_checksum(name, strlen(name)) << 1 | flag;
}

static uint64_t key_of(const slab_info *info) {
    return name_key(info->name, info->is_static);
}

static uint64_t elements_of(const slab_info *info) {
    return box_volume((int)info->ndim, info->block.count);
}

static bool is_whole(const slab_info *info) {
    return (info->layout == LAYOUT_GLOBAL || info->layout == LAYOUT_STRING) && elements_of(info) &&
           !memcmp(info->block.count, info->shape, info->ndim * sizeof *info->shape);
}

variable_table *variables_create(void) {
    return calloc(1, sizeof(variable_table));
}

void variables_destroy(variable_table *table) {
    if (!table)
        return;
    VECTOR_EACH (each, &table->all)
        free(*each);
    map_clear(&table->in_step);
    map_clear(&table->statics);
    map_clear(&table->overlapping);
    free((void *)table->all.items);
    free((void *)table->pending.items);
    free(table);
}

static bool add_static(variable_table *table, const slab_info *info) {
    static_entry *added = calloc(1, sizeof *added + strlen(info->name) + 1);
    if (added && VECTOR_RESERVE(&table->all, 1) &&
        VECTOR_RESERVE(&table->pending, table->all.count + 1 - table->pending.count) &&
        map_put(&table->statics, key_of(info), added)) {
        memcpy(added->name, info->name, strlen(info->name));
        table->all.items[table->all.count++] = added;
        return true;
    }
    free(added);
    return false;
}

bool variables_note_attribute(variable_table *table, const attribute_record *record) {
    bool is_ghosts = record->variable[0] && !strcmp(record->name, GHOSTS_ATTRIBUTE);
    if (!is_ghosts && strcmp(record->name, OVERLAP_ATTRIBUTE) != 0)
        return true;
    return map_put(&table->overlapping, name_key(record->variable, is_ghosts),
                   record->values.size ? table : NULL);
}

static bool may_overlap(const variable_table *table, const slab_info *info) {
    const map *declared = &table->overlapping;
    return declared->count && info->layout == LAYOUT_GLOBAL &&
           (map_get(declared, name_key(info->name, false)) ||
            map_get(declared, name_key(info->name, true)) ||
            map_get(declared, name_key("", false)));
}

gstage_status variables_check(variable_table *table, const slab_info *info, gstage_error *error) {
    uint64_t key = key_of(info);
    const char *earlier = map_get(&table->in_step, key);
    if (earlier && elements_of(info) && (earlier == &as_whole || is_whole(info)) &&
        !may_overlap(table, info))
        return FAIL(error, GSTAGE_CONFLICT,
                    "%s is already in this step; give each block a shape and a start, or make them "
                    "joined",
                    text_quote(info->name).text);
    bool is_known = !info->is_static || map_get(&table->statics, key) || add_static(table, info);
    return is_known ? GSTAGE_OK : FAIL_MEMORY(error);
}

bool variables_have_pending(const variable_table *table) {
    return table->pending.count;
}

static void make_pending(variable_table *table, static_entry *entry) {
    assert(entry->is_pending || table->pending.count < table->pending.capacity);
    if (!entry->is_pending)
        table->pending.items[table->pending.count++] = entry;
    entry->is_pending = true;
}

void variables_note(variable_table *table, const slab_info *info, put_outcome outcome) {
    uint64_t key = key_of(info);
    bool is_in = outcome == PUT_COPIED || outcome == PUT_RESERVED;
    /* If memory runs out here, a second put goes unnoticed until a reader finds the overlap. */
    if (is_in && elements_of(info))
        map_put(&table->in_step, key, is_whole(info) ? &as_whole : &as_blocks);
    else if (outcome == PUT_UNDONE && is_whole(info))
        map_put(&table->in_step, key, NULL);
    static_entry *entry = info->is_static ? map_get(&table->statics, key) : NULL;
    if (!entry)
        return;
    static_change *change = &entry->change;
    uint64_t block = chunk_checksum(&info->block, sizeof info->block) | 1;
    make_pending(table, entry);
    change->is_touched = true;
    change->is_reserved |= outcome == PUT_RESERVED;
    change->all_elements =
        (info->layout == LAYOUT_GLOBAL && !may_overlap(table, info)) || is_whole(info)
            ? box_volume((int)info->ndim, info->shape)
            : 0;
    if (is_in)
        change->elements += elements_of(info);
    else if (outcome == PUT_UNDONE)
        change->elements -= elements_of(info);
    /* Putting a failed block again clears the failure. If two different blocks have failed, the sum
     * of their hashes matches neither, so the variable stays incomplete in this step. */
    if (is_in && change->failed_block == block)
        change->failed_block = 0;
    else if (!is_in && change->failed_block != block)
        change->failed_block += block;
}

static void set_lost(variable_table *table, static_entry *entry, bool is_lost) {
    table->lost_count += (size_t)is_lost - (size_t)entry->is_lost;
    entry->is_lost = is_lost;
    entry->has_version = !is_lost;
    table->last_index = table->last_place = 0;
}

/* A cancelled step may have stopped between two blocks. Its version counts only if it has all of
 * the variable's elements, or as many as this rank put the last time. */
static bool is_complete(const static_entry *entry, step_outcome outcome) {
    const static_change *change = &entry->change;
    if (change->failed_block || outcome != STEP_CANCELLED)
        return !change->failed_block && outcome == STEP_ENDED;
    return !change->is_reserved &&
           ((change->elements && change->elements == change->all_elements) ||
            (entry->has_version && change->elements == entry->elements));
}

/* Returns whether the daemon has to be told. */
static bool apply_change(variable_table *table, static_entry *entry, uint64_t step,
                         step_outcome outcome) {
    bool was_touched = entry->change.is_touched;
    bool is_kept = was_touched && is_complete(entry, outcome);
    if (is_kept) {
        set_lost(table, entry, false);
        entry->elements = entry->change.elements;
        entry->step = step;
    } else if (was_touched &&
               (outcome == STEP_SKIPPED || (!entry->has_version && entry->change.elements))) {
        set_lost(table, entry, true);
    }
    entry->change = (static_change){0};
    return !is_kept && (was_touched || (entry->is_lost && !entry->is_loss_told));
}

withdrawal variables_end_step(variable_table *table, uint64_t step, step_outcome outcome) {
    map_reuse(&table->in_step);
    if (outcome == STEP_SKIPPED) {
        VECTOR_EACH (each, &table->pending)
            (*each)->is_loss_told &= !apply_change(table, *each, step, outcome);
        return (withdrawal){0};
    }
    while (table->pending.count) {
        static_entry *entry = table->pending.items[--table->pending.count];
        bool must_tell = apply_change(table, entry, step, outcome);
        entry->is_pending = false;
        entry->is_loss_told = entry->is_lost;
        if (must_tell)
            return (withdrawal){entry->name, entry->is_lost};
    }
    return (withdrawal){0};
}

static void lose(variable_table *table, static_entry *entry) {
    set_lost(table, entry, true);
    entry->is_loss_told = false;
    make_pending(table, entry);
}

void variables_lose_step(variable_table *table, uint64_t step) {
    VECTOR_EACH (each, &table->all) {
        if (!(*each)->has_version || (*each)->step != step)
            continue;
        /* The daemon knows whether it has kept the variable, so it need not be told. */
        set_lost(table, *each, true);
        (*each)->is_loss_told = true;
    }
}

void variables_lose_all(variable_table *table) {
    VECTOR_EACH (each, &table->all)
        if ((*each)->has_version || (*each)->is_lost || (*each)->change.elements)
            lose(table, *each);
}

void variables_reconnect(variable_table *table) {
    variables_lose_all(table);
    variables_end_step(table, 0, STEP_SKIPPED);
}

const char *variables_lost_at(variable_table *table, size_t index) {
    if (index >= table->lost_count)
        return NULL;
    if (index < table->last_index)
        table->last_index = table->last_place = 0;
    /* `last_index` of them lie before `last_place`. */
    for (;; table->last_place++) {
        const static_entry *entry = table->all.items[table->last_place];
        if (entry->is_lost && table->last_index == index)
            return entry->name;
        table->last_index += entry->is_lost;
    }
}

phrase variables_describe_lost(variable_table *table) {
    phrase out = {""};
    size_t length = 0;
    const char *name;
    for (size_t i = 0; length < sizeof out.text && (name = variables_lost_at(table, i)); i++)
        length += (size_t)snprintf(
            out.text + length, sizeof out.text - length, "%s%s",
            i ? ", " : "; put these static variables again: ", text_quote(name).text);
    if (length >= sizeof out.text)
        memcpy(out.text + sizeof out.text - 4, "...", 4);
    return out;
}
