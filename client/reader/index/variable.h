/* A variable of a step: its shape and range, and a tree by which to find the slabs in a box. */
#ifndef READER_INDEX_VARIABLE_H
#define READER_INDEX_VARIABLE_H

#include "client/reader/index/box_tree.h"
#include "client/reader/shared/slab.h"
#include "common/array/overlap.h"

typedef struct variable_block {
    gstage_region region;
    const slab *slabs;
    size_t slab_count;
    uint64_t elements; /* of those slabs */
} variable_block;

/* Plain data, which the catalog fills in when the variable is first looked up. */
typedef struct variable {
    gstage_variable about; /* for strings, its type is uint8 */
    slab *slabs;
    size_t slab_count;
    bool examined;
    gstage_status status;   /* of the examination */
    gstage_status conflict; /* why its blocks, which can be read, make no global array */
    char *failure;          /* the text of either status */
    variable_block *blocks;
    ghost_layers ghosts;
    box_entries pieces; /* if it overlaps; each with the index of its block */
    box_tree tree;      /* of the slabs' parts that lie in the pieces; each with its slab's index */
    missing_set missing;
    uint64_t fill_element[2];         /* the first missing value as an element, and a NUL byte */
    VECTOR(gstage_range) tile_ranges; /* in the order of the slabs; these overrule their rows */
    bool ranges_are_corrected;        /* `tile_ranges` is complete */
    bool has_global_range;
    gstage_range global_range; /* if it overlaps; the range in `about` is that of all blocks */
} variable;

/* Works out the variable from its slabs, and checks that its blocks agree. */
gstage_status variable_examine(variable *v, gstage_error *error);

/* Merges the ranges of its tiles into those of its blocks, and into its own. */
void variable_merge_ranges(variable *v);

static inline bool variable_has_strings(const variable *v) {
    return v->slabs->layout >= LAYOUT_STRING;
}

/* A tile of one of its slabs, with its corrected range. */
gstage_region variable_tile(const variable *v, const slab *s, uint64_t number);

/* A request for a part of a block, as that block has it, into a dense array on the host. */
gstage_request variable_request(const variable *v, const gstage_region *part, void *elements);

void variable_free(variable *v);

#endif
