/* Attributes or static variables, as a reader keeps them from step to step: each name with the part
 * that each rank has put under it. */
#ifndef READER_PERSISTENT_H
#define READER_PERSISTENT_H

#include "common/wire/protocol.h"

#include <gstage/reader.h>

#define ALL_SOURCES SIZE_MAX

typedef struct persistent_part {
    uint64_t rank;
    size_t source;
    uint64_t id;
    span records; /* or an attribute's values; the set's own copy has a NUL byte after them */
    bool is_lost;
    gstage_attribute attribute; /* given with only its type and form */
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
    size_t sorted; /* that many of them, from the first */
} persistent_set;

/* Copies the part, in place of the rank's earlier one. An attribute that is lost is removed. */
gstage_status persistent_put(persistent_set *set, const char *variable, const char *attribute,
                             persistent_part part, gstage_error *error);
persistent_item *persistent_find(const persistent_set *set, const char *variable,
                                 const char *attribute);
void persistent_drop_cache(persistent_item *item);

/* With ALL_SOURCES, this frees all of the set's memory. */
void persistent_forget(persistent_set *set, size_t source);

/* Sorts the items by their names; and finds the first sorted one that is not before these. */
void persistent_sort(persistent_set *set);
size_t persistent_place(const persistent_set *set, const char *variable, const char *attribute);

#endif
