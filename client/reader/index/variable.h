/* A variable of a step: its shape and range, and a tree by which to find the slabs in a box. */
#ifndef READER_INDEX_VARIABLE_H
#define READER_INDEX_VARIABLE_H

#include "client/reader/shared/slab.h"

/* A node of a tree of bounding boxes. The first child follows its parent in the array. */
typedef struct slab_node {
    box place;
    const slab *leaf; /* or NULL */
    size_t after;     /* the node that follows its subtree */
} slab_node;

/* Plain data, which the catalog fills in when the variable is first looked up. */
typedef struct variable {
    gstage_variable about;
    slab *slabs;
    size_t slab_count;
    bool examined;
    gstage_status status; /* of the examination */
    char *failure;        /* the text of a status other than GSTAGE_OK */
    gstage_region *blocks;
    VECTOR(slab_node) tree;
    missing_set missing;
    uint64_t fill_element[2];         /* the first missing value as an element, and a NUL byte */
    VECTOR(gstage_range) tile_ranges; /* in the order of the slabs; these overrule their rows */
    bool ranges_are_corrected;
} variable;

/* Works out the variable from its slabs, and checks that its blocks agree and do not overlap. */
gstage_status variable_examine(variable *v, gstage_error *error);

/* Merges the ranges of its tiles into those of its blocks, and into its own. */
void variable_merge_ranges(variable *v);

/* The next slab that meets the box, or NULL. `*cursor` starts at 0. */
const slab *variable_next_slab(const variable *v, const box *place, size_t *cursor);

void variable_free(variable *v);

#endif
