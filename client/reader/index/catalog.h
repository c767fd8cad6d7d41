/* A step's index, as the reader holds it: variables, their blocks and slabs, and attributes.
 * Attributes and static variables stay from step to step, and the daemons send only what changes.
 */
#ifndef READER_INDEX_CATALOG_H
#define READER_INDEX_CATALOG_H

#include "client/reader/index/persistent.h"
#include "client/reader/index/variable.h"

typedef struct catalog catalog;

typedef struct catalog_facts {
    size_t variable_count; /* static ones included */
    size_t attribute_count;
    size_t tile_count;           /* of all but static variables */
    const carried_tile *carried; /* see a slab's `carried` */
} catalog_facts;

catalog *catalog_create(void);    /* NULL if memory ran out */
void catalog_destroy(catalog *c); /* safe on NULL */
catalog_facts catalog_describe(const catalog *c);

/* Adds the parts that follow a daemon's answer. The caller keeps their bytes until it leaves the
 * step. After the last daemon's parts, catalog_seal makes them searchable. */
gstage_status catalog_add(catalog *c, size_t daemon, span parts, gstage_error *error);

/* Adds a part of a recording in that way. Its records are followed at once by the table of its
 * chunks, which has `table_size` bytes. Its id is that of its log. */
gstage_status catalog_add_recorded(catalog *c, size_t daemon, const part_entry *entry,
                                   size_t table_size, gstage_error *error);

gstage_status catalog_seal(catalog *c, gstage_error *error);
void catalog_leave_step(catalog *c);

/* Forgets the attributes and static variables of one daemon, or with ALL_DAEMONS of all. */
void catalog_forget(catalog *c, size_t daemon);

/* These two set NULL if there is no such variable. The first fails if its blocks conflict. */
gstage_status catalog_find(catalog *c, const char *name, variable **result, gstage_error *error);
gstage_status catalog_name_at(catalog *c, size_t index, const char **name, gstage_error *error);

/* `owner` is a variable's name, or NULL for the stream. Attributes are numbered in the order of
 * their owners and names, so those of one owner are `*count` in a row from `*first`. */
const gstage_attribute *catalog_find_attribute(const catalog *c, const char *owner,
                                               const char *name);
const gstage_attribute *catalog_attribute_at(catalog *c, size_t index);
void catalog_attributes_of(catalog *c, const char *owner, size_t *first, size_t *count);

#endif
