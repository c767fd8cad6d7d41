/* A step's index, as the reader holds it: variables, their blocks and slabs, and attributes. */
#ifndef READER_CATALOG_H
#define READER_CATALOG_H

#include "client/reader/persistent.h"

#include <gstage/reader.h>

/* Points into the records that it came from, which the catalog's owner keeps. */
typedef struct slab {
    char *name;
    uint32_t type, ndim, layout, rank;
    bool is_static;
    bool is_lost;  /* it only stands for a static variable that its daemon lacks */
    size_t source; /* the daemon, as the reader numbers them */
    uint64_t part, block_id, first_tile;
    uint64_t shape[GSTAGE_MAX_DIMS], tile[GSTAGE_MAX_DIMS];
    box block;
    box place; /* in the variable */
    double error_bound;
    span rows;
    slab_meaning meaning;
    size_t carried; /* where its tiles begin in the catalog's `carried`, plus 1; or 0 */
    bool located;   /* only their addresses are there */
} slab;

/* A node of a tree of bounding boxes. The first child follows its parent. */
typedef struct bound {
    box place;
    const slab *leaf; /* or NULL */
    size_t after;     /* the node that follows its subtree */
} bound;

typedef struct variable {
    gstage_variable about;
    slab *slabs;
    size_t slab_count;
    bool examined;
    gstage_status status;
    char *flaw; /* the text of a status other than GSTAGE_OK */
    gstage_region *blocks;
    VECTOR(bound) tree;
    missing_set missing;
    uint64_t fill_element[2];         /* the first of them as an element, and a NUL byte */
    VECTOR(gstage_range) tile_ranges; /* in the order of the slabs; these overrule their rows */
    bool ranges_are_corrected;
} variable;

typedef VECTOR(slab) slab_list;

/* A variable that the step has, and no rank has put into it anew. */
typedef struct static_variable {
    variable whole;
    slab_list slabs;
} static_variable;

typedef struct catalog {
    /* These stay from step to step, and the daemons send only what changes. */
    persistent_set statics, attributes;
    /* These are the open step's. */
    VECTOR(carried_tile) carried;
    size_t tile_count; /* of all but static variables */
    slab_list slabs;
    VECTOR(variable) variables;
    size_t variable_count;      /* static ones included */
    VECTOR(const char *) names; /* of them all, once they have been listed */
} catalog;

/* catalog.c. Adds the parts that follow an answer; catalog_seal then makes them searchable. */
gstage_status catalog_add(catalog *c, size_t source, span parts, gstage_error *error);
gstage_status catalog_seal(catalog *c, gstage_error *error);
void catalog_leave_step(catalog *c);

/* Forgets the attributes and static variables of one source, or with ALL_SOURCES of all. */
void catalog_forget(catalog *c, size_t source);

/* Each of these sets NULL if there is no such thing. */
gstage_status catalog_find(catalog *c, const char *name, variable **result, gstage_error *error);
gstage_status catalog_name_at(catalog *c, size_t index, const char **name, gstage_error *error);
const gstage_attribute *catalog_find_attribute(const catalog *c, const char *owner,
                                               const char *name);

/* variable.c. Works out a variable when it is first used, and checks that its blocks agree. */
gstage_status variable_examine(const catalog *c, variable *v, gstage_error *error);
void variable_merge_ranges(variable *v); /* of its tiles into those of its blocks, and its own */
void variable_free(variable *v);

/* The next slab that meets the box, or NULL. `*cursor` starts at 0. */
const slab *variable_next_slab(const variable *v, const box *place, size_t *cursor);

/* missing.c. Finds a variable's missing values, and checks that no slab has lost track of them. */
gstage_status missing_gather(const catalog *c, variable *v, gstage_error *error);

/* Fetches those tiles whose range may include a missing value, and takes their ranges again. */
gstage_status missing_correct_ranges(gstage_reader *r, variable *v, gstage_error *error);

tile_row slab_row(const slab *s, uint64_t number);

/* Its box is in the variable. */
gstage_region slab_tile(const slab *s, uint64_t number);

static inline uint64_t slab_tile_count(const slab *s) {
    return s->rows.size / sizeof(tile_row);
}

#endif
