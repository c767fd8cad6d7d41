#include "client/reader/index/persistent.h"

#include "common/error.h"

#include <assert.h>
#include <search.h>

/* Up to this many new items are inserted one by one, rather than all being sorted again. */
enum { MOST_INSERTED = 64 };

static int compare_items(const void *left, const void *right) {
    const persistent_item *a = left;
    const persistent_item *b = right;
    int order = strcmp(a->variable, b->variable);
    return order ? order : strcmp(a->attribute, b->attribute);
}

static int compare_places(const void *a, const void *b) {
    return compare_items(*(persistent_item *const *)a, *(persistent_item *const *)b);
}

persistent_item *persistent_find(const persistent_set *set, const char *variable,
                                 const char *attribute) {
    persistent_item wanted = {.variable = variable, .attribute = attribute};
    persistent_item *const *node =
        (persistent_item *const *)tfind(&wanted, &set->tree, compare_items);
    return node ? *node : NULL;
}

const gstage_attribute *persistent_find_attribute(const persistent_set *set, const char *variable,
                                                  const char *attribute) {
    const persistent_item *item = persistent_find(set, variable, attribute);
    assert(!item || item->parts.count);
    return item ? &item->parts.items[0].attribute : NULL;
}

void persistent_drop_cache(persistent_item *item) {
    if (item->cached)
        item->free_cached(item->cached);
    item->cached = NULL;
}

/* The names share the item's allocation. The item starts with room for one part. */
static persistent_item *item_create(persistent_set *set, const char *variable,
                                    const char *attribute) {
    persistent_item *item = calloc(1, sizeof *item + strlen(variable) + strlen(attribute) + 2);
    if (!item)
        return NULL;
    char *second = stpcpy((char *)(item + 1), variable) + 1;
    stpcpy(second, attribute);
    item->variable = (char *)(item + 1);
    item->attribute = second;
    if (VECTOR_RESERVE(&item->parts, 1) && VECTOR_RESERVE(&set->items, 1) &&
        tsearch(item, &set->tree, compare_items))
        return set->items.items[set->items.count++] = item;
    free(item->parts.items);
    free(item);
    return NULL;
}

static void remove_part(persistent_item *item, size_t index) {
    persistent_drop_cache(item);
    free((void *)item->parts.items[index].records.data);
    VECTOR_REMOVE(&item->parts, index, 1);
}

static void remove_empty_items(persistent_set *set) {
    size_t kept = 0;
    size_t sorted = 0;
    for (size_t i = 0; i < set->items.count; i++) {
        persistent_item *item = set->items.items[i];
        if (item->parts.count) {
            set->items.items[kept++] = item;
            sorted += i < set->sorted;
            continue;
        }
        tdelete(item, &set->tree, compare_items);
        free(item->parts.items);
        free(item);
    }
    set->items.count = kept;
    set->sorted = sorted;
    if (!kept)
        VECTOR_CLEAR(&set->items);
}

gstage_status persistent_put(persistent_set *set, const char *variable, const char *attribute,
                             persistent_part part, gstage_error *error) {
    char *copy = malloc(part.records.size + 1);
    persistent_item *item = copy ? persistent_find(set, variable, attribute) : NULL;
    if (!copy || (item ? !VECTOR_RESERVE(&item->parts, 1)
                       : !(item = item_create(set, variable, attribute)))) {
        free(copy);
        return FAIL_MEMORY(error);
    }
    memcpy(copy, part.records.data, part.records.size);
    copy[part.records.size] = '\0';
    part.records.data = copy;
    gstage_attribute *about = &part.attribute;
    about->variable = *variable ? item->variable : NULL;
    about->name = item->attribute;
    about->count = about->type ? part.records.size / gstage_type_size(about->type) : 0;
    about->values = copy;
    size_t index = VECTOR_PLACE(&item->parts, 0, part.rank);
    if (index < item->parts.count && item->parts.items[index].rank == part.rank)
        remove_part(item, index);
    persistent_drop_cache(item);
    if (part.is_lost && *attribute) {
        free(copy);
        if (!item->parts.count)
            remove_empty_items(set);
        return GSTAGE_OK;
    }
    persistent_part *place = &item->parts.items[index];
    memmove(place + 1, place, (item->parts.count++ - index) * sizeof *place);
    *place = part;
    return GSTAGE_OK;
}

void persistent_forget(persistent_set *set, size_t daemon) {
    VECTOR_EACH (each, &set->items)
        for (size_t i = (*each)->parts.count; i-- > 0;)
            if (daemon == ALL_DAEMONS || (*each)->parts.items[i].daemon == daemon)
                remove_part(*each, i);
    remove_empty_items(set);
}

size_t persistent_place(const persistent_set *set, const char *variable, const char *attribute) {
    persistent_item wanted = {.variable = variable, .attribute = attribute};
    size_t low = 0;
    for (size_t high = set->sorted; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare_items(set->items.items[middle], &wanted) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void persistent_sort(persistent_set *set) {
    if (set->items.count - set->sorted > MOST_INSERTED) {
        VECTOR_SORT(&set->items, compare_places);
        set->sorted = set->items.count;
    }
    for (persistent_item **items = set->items.items; set->sorted < set->items.count;
         set->sorted++) {
        persistent_item *added = items[set->sorted];
        size_t index = persistent_place(set, added->variable, added->attribute);
        memmove((void *)(items + index + 1), (void *)(items + index),
                (set->sorted - index) * sizeof(persistent_item *));
        items[index] = added;
    }
}
