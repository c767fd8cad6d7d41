/* Boxes of indices, and how an array is cut into slabs and tiles. */
#ifndef COMMON_ARRAY_BOX_H
#define COMMON_ARRAY_BOX_H

#include <gstage/backend.h>

/* No array, and no index, goes past this: sums and byte offsets then cannot overflow. */
#define BOX_LIMIT ((uint64_t)1 << 58)

typedef struct box {
    uint64_t start[GSTAGE_MAX_DIMS], count[GSTAGE_MAX_DIMS];
} box;

/* The product of the counts, or UINT64_MAX if it, or any of them, is past BOX_LIMIT. */
uint64_t box_volume(int ndim, const uint64_t *count);

bool box_fits(int ndim, const box *inner, const uint64_t *shape);
bool box_meets(int ndim, const box *a, const box *b);

/* Sets the box that both have, which may be one of them. False if it has no elements. */
bool box_intersect(int ndim, const box *a, const box *b, box *shared);

/* Bytes per index of a dense array whose last axis is the fastest. */
void box_dense_strides(int ndim, const uint64_t *count, size_t element_size, int64_t *strides);

int64_t box_offset(int ndim, const uint64_t *index, const int64_t *strides);

/* The slab that starts `done` elements into an array of these counts: a box that is contiguous in
 * row-major order and has at most `most` elements. */
box box_next_slab(int ndim, const uint64_t *count, uint64_t done, uint64_t most);

/* Chooses the counts of a slab's tiles: bricks, or pieces that are contiguous in memory. A step
 * that is not known to have many bytes gets small tiles, so that a reader's threads all have some.
 */
void tiling_choose(int ndim, const uint64_t *count, size_t element_size, uint64_t step_bytes,
                   bool contiguous, uint64_t *tile);

/* Tiles are numbered in row-major order, and those at the far edges are cut short. */
uint64_t tiling_count(int ndim, const uint64_t *count, const uint64_t *tile);
box tiling_box(int ndim, const uint64_t *count, const uint64_t *tile, uint64_t number);

/* A box or a tile of the dense array at `data`, as a backend takes it. */
gstage_tile box_as_tile(const char *data, gstage_type type, int ndim, const uint64_t *count,
                        const box *place);
gstage_tile tiling_tile(const char *data, gstage_type type, int ndim, const uint64_t *count,
                        const uint64_t *tile, uint64_t number);

#endif
