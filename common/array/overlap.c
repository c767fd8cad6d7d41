#include "common/array/overlap.h"

#include "common/array/missing.h"
#include "common/error.h"
#include "common/util.h"

#include <assert.h>
#include <math.h>
#include <strings.h>

gstage_status overlap_parse_winner(gstage_type type, const void *values, size_t count,
                                   overlap_winner *winner, gstage_error *error) {
    static const char *const words[] = {"", "first", "last"};
    for (*winner = WINNER_NONE; count && *winner <= WINNER_LAST; ++*winner)
        if (type == GSTAGE_STRING && count == strlen(words[*winner]) &&
            !strncasecmp(values, words[*winner], count))
            return GSTAGE_OK;
    *winner = WINNER_NONE;
    return count ? FAIL(error, GSTAGE_INVALID,
                        "the attribute " OVERLAP_ATTRIBUTE " must be \"first\" or \"last\"")
                 : GSTAGE_OK;
}

gstage_status overlap_parse_ghosts(gstage_type type, const void *values, size_t count,
                                   ghost_layers *ghosts, gstage_error *error) {
    *ghosts = (ghost_layers){0};
    bool is_list = type < GSTAGE_COMPLEX64 && count <= LENGTH(ghosts->widths);
    for (const char *each = values; is_list && ghosts->count < count;
         each += gstage_type_size(type)) {
        double width = gstage_value_as_double(type, element_value(type, each));
        if (!(width >= 0 && width <= (double)BOX_LIMIT && width == floor(width)))
            break;
        ghosts->widths[ghosts->count++] = (uint64_t)width;
    }
    return ghosts->count == count
               ? GSTAGE_OK
               : FAIL(error, GSTAGE_INVALID,
                      "the attribute " GHOSTS_ATTRIBUTE " must be up to %zu whole numbers, none "
                      "of them negative",
                      LENGTH(ghosts->widths));
}

bool ghosts_fit(const ghost_layers *ghosts, int ndim) {
    return ghosts->count <= 1 || ghosts->count == (size_t)ndim || ghosts->count == 2 * (size_t)ndim;
}

box ghosts_interior(const ghost_layers *ghosts, int ndim, const box *block, const uint64_t *shape) {
    assert(ghosts_fit(ghosts, ndim));
    box interior = *block;
    for (size_t axis = 0; axis < (size_t)ndim; axis++) {
        size_t each = ghosts->count / (size_t)ndim;
        const uint64_t *widths = &ghosts->widths[axis * each];
        uint64_t end = block->start[axis] + block->count[axis];
        uint64_t low = block->start[axis] ? min_u64(widths[0], block->count[axis]) : 0;
        uint64_t high = end < shape[axis] ? widths[each == 2] : 0;
        interior.start[axis] += low;
        interior.count[axis] -= min_u64(low + high, block->count[axis]);
    }
    return interior;
}
