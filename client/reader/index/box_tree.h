/* A tree of bounding boxes, by which to find those of many boxes that meet a given one. */
#ifndef READER_INDEX_BOX_TREE_H
#define READER_INDEX_BOX_TREE_H

#include "common/array/box.h"
#include "common/util.h"

/* A box, and the number of whatever it belongs to. */
typedef struct box_entry {
    box place;
    size_t item;
} box_entry;

typedef VECTOR(box_entry) box_entries;

/* All zero is an empty one. */
typedef struct box_tree {
    int ndim;
    VECTOR(struct box_node) nodes;
} box_tree;

/* Replaces the tree's entries with copies of these, which it shuffles. Of equal boxes, a search
 * tends to find the earlier first. False if memory runs out. */
bool box_tree_build(box_tree *tree, int ndim, box_entries *entries);

/* The next entry that meets the box, or NULL. `*cursor` starts at 0. */
const box_entry *box_tree_next(const box_tree *tree, const box *place, size_t *cursor);

void box_tree_free(box_tree *tree);

#endif
