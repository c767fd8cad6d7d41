/* Attributes or static variables, as a reader keeps them from step to step: each name with the part
 * that each rank has put under it. */
#ifndef READER_INDEX_PERSISTENT_H
#define READER_INDEX_PERSISTENT_H

#include "common/wire/protocol.h"

#include <gstage/reader.h>

#define ALL_DAEMONS SIZE_MAX

typedef struct persistent_part {
    uint64_t rank;
    size_t daemon;
    uint64_t id;
    span records; /* for an attribute, its values; the set's copy ends with an added NUL byte */
    bool is_lost;
    size_t table_size;          /* in a recording, `records` ends in so many bytes of blob_refs */
    gstage_attribute attribute; /* the caller sets its type and form, and the set the rest */
} persistent_part;

typedef struct persistent_item {
    const char *variable, *attribute; /* either may be empty */
    VECTOR(persistent_part) parts;    /* by rank; never empty */
    void *cached;                     /* what was made of the parts, or NULL */
    void (*free_cached)(void *cached);
} persistent_item;

/* All zero is an empty one. */
typedef struct persistent_set {
    void *tree;
    VECTOR(persistent_item *) items;
    size_t sorted; /* how many items at the front are in order */
} persistent_set;

/* Copies the part, in place of the rank's earlier one. An attribute that is lost is removed. */
gstage_status persistent_put(persistent_set *set, const char *variable, const char *attribute,
                             persistent_part part, gstage_error *error);
persistent_item *persistent_find(const persistent_set *set, const char *variable,
                                 const char *attribute);

/* The attribute as the lowest rank has put it, or NULL. `variable` is empty for the stream. */
const gstage_attribute *persistent_find_attribute(const persistent_set *set, const char *variable,
                                                  const char *attribute);

void persistent_drop_cache(persistent_item *item);

/* With ALL_DAEMONS, this frees all of the set's memory. */
void persistent_forget(persistent_set *set, size_t daemon);

/* Sorts the items by their names. */
void persistent_sort(persistent_set *set);

/* The index of the first sorted item that does not come before these names. */
size_t persistent_place(const persistent_set *set, const char *variable, const char *attribute);

#endif
