#include "client/reader/index/pieces.h"

#include "common/error.h"

#include <assert.h>

/* Only blocks that cross each other like a lattice come near these limits. */
enum { MOST_PIECES = 1 << 18, MOST_PIECES_PER_BLOCK = 64 };

/* More than a box has neighbours. To compare all of a large box's rivals would be quadratic. */
enum { MOST_RIVALS = 32 };

box pieces_interior(const variable *v, size_t block) {
    box place = region_box(&v->blocks[block].region);
    return ghosts_interior(&v->ghosts, v->about.ndim, &place, v->about.shape);
}

/* Adds the parts of the block's slabs that lie in the box. */
static bool add_slab_parts(const variable *v, size_t block, const box *place, box_entries *parts) {
    const variable_block *b = &v->blocks[block];
    for (const slab *s = b->slabs; s < b->slabs + b->slab_count; s++) {
        box_entry part = {.item = (size_t)(s - v->slabs)};
        if (box_intersect(v->about.ndim, &s->place, place, &part.place) &&
            !VECTOR_PUSH(parts, part))
            return false;
    }
    return true;
}

static bool build_tree(variable *v) {
    box_entries parts = {0};
    bool fits = VECTOR_RESERVE(&parts, v->slab_count);
    for (size_t i = 0; fits && i < v->about.piece_count; i++) {
        gstage_region piece = pieces_at(v, i);
        box place = region_box(&piece);
        fits = add_slab_parts(v, piece.block, &place, &parts);
    }
    fits = fits && box_tree_build(&v->tree, v->about.ndim, &parts);
    free(parts.items);
    return fits;
}

/* Looks in the tree for two slabs that overlap. If there are any, it says which. */
static gstage_status check_overlaps(const variable *v, gstage_error *error) {
    int ndim = v->about.ndim;
    for (size_t i = 0; i < v->about.piece_count && v->about.piece_count > 1; i++) {
        gstage_region piece = pieces_at(v, i);
        box place = region_box(&piece);
        size_t cursor = 0;
        for (const box_entry *other; (other = box_tree_next(&v->tree, &place, &cursor));) {
            const slab *s = &v->slabs[other->item];
            if (s->block_index == piece.block)
                continue;
            box_intersect(ndim, &place, &other->place, &place);
            return FAIL(error, GSTAGE_CONFLICT,
                        "%s: blocks of rank %d and rank %u overlap at %s; read them one by one, or "
                        "have the writer declare " GHOSTS_ATTRIBUTE " or " OVERLAP_ATTRIBUTE,
                        text_quote(s->name).text, piece.rank, s->rank,
                        text_tuple(ndim, place.start).text);
        }
    }
    return GSTAGE_OK;
}

/* Makes the blocks' interiors the pieces. */
static bool list_interiors(variable *v) {
    for (size_t i = 0; i < v->about.block_count; i++) {
        box_entry interior = {pieces_interior(v, i), i};
        uint64_t volume = box_volume(v->about.ndim, interior.place.count);
        v->about.overlaps |= volume < box_volume(v->about.ndim, v->blocks[i].region.count);
        if (volume && !VECTOR_PUSH(&v->pieces, interior))
            return false;
    }
    v->about.piece_count = v->about.overlaps ? v->pieces.count : v->about.block_count;
    return true;
}

/* Finds the largest part of a box that belongs to a block which wins over the box's own. To take
 * that away first leaves the fewest pieces, and none as thin as a shared edge. */
static bool find_loss(const box_tree *blocks, overlap_winner winner, const box_entry *own,
                      box *loss) {
    uint64_t whole = box_volume(blocks->ndim, own->place.count);
    uint64_t largest = 0;
    size_t cursor = 0;
    int rivals = 0;
    for (const box_entry *other; largest < whole && rivals < MOST_RIVALS &&
                                 (other = box_tree_next(blocks, &own->place, &cursor));) {
        if (winner == WINNER_FIRST ? other->item >= own->item : other->item <= own->item)
            continue;
        rivals++;
        box shared;
        box_intersect(blocks->ndim, &own->place, &other->place, &shared);
        uint64_t volume = box_volume(blocks->ndim, shared.count);
        if (volume > largest)
            *loss = shared;
        largest = max_u64(largest, volume);
    }
    return largest;
}

/* Adds the boxes that are left of `rest` around a box inside it. */
static bool add_remainders(int ndim, box_entry rest, const box *loss, box_entries *list) {
    for (int axis = 0; axis < ndim; axis++) {
        box_entry below = rest;
        box_entry above = rest;
        below.place.count[axis] = loss->start[axis] - rest.place.start[axis];
        above.place.start[axis] = loss->start[axis] + loss->count[axis];
        above.place.count[axis] -= below.place.count[axis] + loss->count[axis];
        if ((above.place.count[axis] && !VECTOR_PUSH(list, above)) ||
            (below.place.count[axis] && !VECTOR_PUSH(list, below)))
            return false;
        rest.place.start[axis] = loss->start[axis];
        rest.place.count[axis] = loss->count[axis];
    }
    return true;
}

static int compare_rising(const void *left, const void *right) {
    return compare_u64(((const box_entry *)left)->item, ((const box_entry *)right)->item);
}

static int compare_falling(const void *left, const void *right) {
    return -compare_rising(left, right);
}

/* Takes from each piece what other blocks win. The pieces stay in the order of their blocks. */
static gstage_status settle_overlaps(variable *v, overlap_winner winner, gstage_error *error) {
    box_entries open = v->pieces;
    box_tree blocks = {0};
    v->pieces = (box_entries){0};
    VECTOR_SORT(&open, winner == WINNER_FIRST ? compare_rising : compare_falling);
    bool fits = box_tree_build(&blocks, v->about.ndim, &open);
    VECTOR_SORT(&open, compare_falling);
    size_t most = MOST_PIECES + MOST_PIECES_PER_BLOCK * open.count;
    size_t tried = 0;
    for (; fits && open.count && tried < most; tried++) {
        box_entry next = open.items[--open.count];
        box loss;
        fits = find_loss(&blocks, winner, &next, &loss)
                   ? add_remainders(v->about.ndim, next, &loss, &open)
                   : VECTOR_PUSH(&v->pieces, next);
    }
    size_t left = open.count;
    free(open.items);
    box_tree_free(&blocks);
    v->about.piece_count = v->pieces.count;
    if (fits && left)
        return FAIL(error, GSTAGE_TOO_LARGE,
                    "%s: its blocks cut each other into over %zu pieces; read them one by one",
                    text_quote(v->about.name).text, most);
    return fits && build_tree(v) ? GSTAGE_OK : FAIL_MEMORY(error);
}

static gstage_status find_ghosts(const persistent_set *attributes, variable *v,
                                 gstage_error *error) {
    const gstage_variable *about = &v->about;
    const gstage_attribute *found =
        persistent_find_attribute(attributes, about->name, GHOSTS_ATTRIBUTE);
    if (!found)
        return GSTAGE_OK;
    ghost_layers ghosts;
    TRY(overlap_parse_ghosts(found->type, found->values, found->count, &ghosts, error));
    if (ghosts.count && about->joined)
        return FAIL(error, GSTAGE_CONFLICT,
                    "%s has the attribute " GHOSTS_ATTRIBUTE ", so its blocks need a shape and a "
                    "start, and cannot be joined or local",
                    text_quote(about->name).text);
    if (!ghosts_fit(&ghosts, about->ndim))
        return FAIL(error, GSTAGE_CONFLICT,
                    "%s has %d axes, but its attribute " GHOSTS_ATTRIBUTE " has %zu numbers; give "
                    "one, one for each axis, or two for each",
                    text_quote(about->name).text, about->ndim, ghosts.count);
    v->ghosts = ghosts;
    return GSTAGE_OK;
}

/* Any two NaNs count as the same value, and so do any two missing values. */
static bool same_scalar(const slab *a, const slab *b) {
    gstage_range one = slab_tile(a, 0).range;
    gstage_range other = slab_tile(b, 0).range;
    if (!one.known || !other.known)
        return one.known == other.known && one.nan_count == other.nan_count;
    if (a->type >= GSTAGE_COMPLEX64)
        return !memcmp(a->meaning.scalar, b->meaning.scalar, sizeof a->meaning.scalar);
    return one.min.u == other.min.u;
}

static gstage_status check_scalars(const variable *v, gstage_error *error) {
    const slab *first = v->slabs;
    for (const slab *other = first + 1; other < first + v->slab_count; other++)
        if (!same_scalar(first, other))
            return FAIL(
                error, GSTAGE_CONFLICT,
                "%s: ranks %u and %u put different values of this scalar; for one value from "
                "each, put joined blocks of one element",
                text_quote(v->about.name).text, first->rank, other->rank);
    return GSTAGE_OK;
}

static gstage_status find_winner(const persistent_set *attributes, const variable *v,
                                 overlap_winner *winner, gstage_error *error) {
    const gstage_attribute *found =
        persistent_find_attribute(attributes, v->about.name, OVERLAP_ATTRIBUTE);
    found = found ? found : persistent_find_attribute(attributes, "", OVERLAP_ATTRIBUTE);
    *winner = WINNER_NONE;
    return found ? overlap_parse_winner(found->type, found->values, found->count, winner, error)
                 : GSTAGE_OK;
}

/* Every rank may put a scalar. If they agree, the first stands for them all. */
static gstage_status arrange_scalar(const persistent_set *attributes, variable *v,
                                    gstage_error *error) {
    v->about.piece_count = 1;
    if (check_scalars(v, error)) {
        overlap_winner winner;
        TRY(find_winner(attributes, v, &winner, error));
        if (!winner)
            return GSTAGE_CONFLICT;
        v->about.overlaps = true;
        size_t block = winner == WINNER_FIRST ? 0 : v->about.block_count - 1;
        if (!VECTOR_PUSH(&v->pieces, (box_entry){.item = block}))
            return FAIL_MEMORY(error);
    }
    return build_tree(v) ? GSTAGE_OK : FAIL_MEMORY(error);
}

static gstage_status arrange(const persistent_set *attributes, variable *v, gstage_error *error) {
    v->about.piece_count = v->about.block_count;
    TRY(find_ghosts(attributes, v, error));
    if ((v->ghosts.count && !list_interiors(v)) || !build_tree(v))
        return FAIL_MEMORY(error);
    if (v->about.joined || !check_overlaps(v, error))
        return GSTAGE_OK;
    overlap_winner winner;
    TRY(find_winner(attributes, v, &winner, error));
    if (!winner)
        return GSTAGE_CONFLICT;
    v->about.overlaps = true;
    return v->pieces.count || list_interiors(v) ? settle_overlaps(v, winner, error)
                                                : FAIL_MEMORY(error);
}

gstage_status pieces_arrange(const persistent_set *attributes, variable *v, gstage_error *error) {
    if (!v->about.ndim)
        return arrange_scalar(attributes, v, error);
    gstage_error cause;
    if (!(v->conflict = arrange(attributes, v, &cause)))
        return GSTAGE_OK;
    v->about.overlaps = true;
    v->about.piece_count = 0;
    v->failure = v->conflict == GSTAGE_SYSTEM_ERROR ? NULL : strdup(cause.text);
    return v->failure ? GSTAGE_OK : FAIL_MEMORY(error);
}

gstage_status pieces_check(const variable *v, gstage_error *error) {
    return v->conflict ? FAIL(error, v->conflict, "%s", v->failure) : GSTAGE_OK;
}

gstage_region pieces_at(const variable *v, size_t index) {
    assert(index < v->about.piece_count);
    if (!v->about.overlaps)
        return v->blocks[index].region;
    const box_entry *piece = &v->pieces.items[index];
    return region_cut(v->blocks[piece->item].region, &piece->place);
}
