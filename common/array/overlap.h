/* The attributes by which a writer says that a variable's blocks overlap, and which of them wins.
 */
#ifndef COMMON_ARRAY_OVERLAP_H
#define COMMON_ARRAY_OVERLAP_H

#include "common/array/box.h"

#define GHOSTS_ATTRIBUTE "gstage_ghosts"
#define OVERLAP_ATTRIBUTE "gstage_overlap"

typedef enum overlap_winner { WINNER_NONE, WINNER_FIRST, WINNER_LAST } overlap_winner;

/* The values of GHOSTS_ATTRIBUTE. All zero declares none. */
typedef struct ghost_layers {
    size_t count;
    uint64_t widths[2 * GSTAGE_MAX_DIMS];
} ghost_layers;

/* These read an attribute's values. One that has none declares nothing. */
gstage_status overlap_parse_winner(gstage_type type, const void *values, size_t count,
                                   overlap_winner *winner, gstage_error *error);
gstage_status overlap_parse_ghosts(gstage_type type, const void *values, size_t count,
                                   ghost_layers *ghosts, gstage_error *error);

/* Whether there is one width, one for each axis, or two for each. */
bool ghosts_fit(const ghost_layers *ghosts, int ndim);

/* The block without its ghost layers. A side that lies on the edge of the shape has none. */
box ghosts_interior(const ghost_layers *ghosts, int ndim, const box *block, const uint64_t *shape);

#endif
