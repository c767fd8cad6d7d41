#include "client/reader/index/box_tree.h"

#include <assert.h>

/* The first child follows its parent in the array. */
typedef struct box_node {
    box_entry entry; /* of a leaf; or else a box around those below it */
    size_t after;    /* the node that follows its subtree */
} box_node;

/* Moves the entries that start at `pivot` or before to the front, and counts them. */
static size_t partition(box_entry *entries, size_t count, int axis, uint64_t pivot) {
    size_t front = 0;
    for (size_t i = 0; i < count; i++) {
        if (entries[i].place.start[axis] <= pivot && front++ != i) {
            box_entry moved = entries[i];
            entries[i] = entries[front - 1];
            entries[front - 1] = moved;
        }
    }
    return front;
}

/* Each node halves the range of starts on the axis that has the most boxes across. */
static void build_subtree(box_tree *tree, box_entry *entries, size_t count) {
    assert(count && tree->nodes.count < tree->nodes.capacity);
    size_t index = tree->nodes.count++;
    box_entry own = entries[0];
    uint64_t last_start[GSTAGE_MAX_DIMS] = {0};
    uint64_t end[GSTAGE_MAX_DIMS] = {0};
    double lengths[GSTAGE_MAX_DIMS] = {0};
    for (size_t i = 0; i < count; i++) {
        const box *place = &entries[i].place;
        for (int axis = 0; axis < tree->ndim; axis++) {
            own.place.start[axis] = min_u64(own.place.start[axis], place->start[axis]);
            last_start[axis] = max_u64(last_start[axis], place->start[axis]);
            end[axis] = max_u64(end[axis], place->start[axis] + place->count[axis]);
            lengths[axis] += (double)place->count[axis];
        }
    }
    int widest = 0;
    double most = 0;
    for (int axis = 0; axis < tree->ndim; axis++) {
        double across = (double)(last_start[axis] - own.place.start[axis]) / lengths[axis];
        own.place.count[axis] = end[axis] - own.place.start[axis];
        widest = across > most ? axis : widest;
        most = across > most ? across : most;
    }
    if (count > 1) {
        uint64_t pivot = (own.place.start[widest] + last_start[widest]) / 2;
        size_t half = most > 0 ? partition(entries, count, widest, pivot) : count / 2;
        build_subtree(tree, entries, half);
        build_subtree(tree, entries + half, count - half);
    }
    tree->nodes.items[index] = (box_node){own, tree->nodes.count};
}

bool box_tree_build(box_tree *tree, int ndim, box_entries *entries) {
    tree->ndim = ndim;
    tree->nodes.count = 0;
    if (!VECTOR_RESERVE(&tree->nodes, 2 * entries->count))
        return false;
    if (entries->count)
        build_subtree(tree, entries->items, entries->count);
    return true;
}

const box_entry *box_tree_next(const box_tree *tree, const box *place, size_t *cursor) {
    while (*cursor < tree->nodes.count) {
        const box_node *node = &tree->nodes.items[*cursor];
        bool is_leaf = node->after == *cursor + 1;
        bool meets = box_meets(tree->ndim, &node->entry.place, place);
        *cursor = meets ? *cursor + 1 : node->after;
        if (meets && is_leaf)
            return &node->entry;
    }
    return NULL;
}

void box_tree_free(box_tree *tree) {
    VECTOR_CLEAR(&tree->nodes);
}
