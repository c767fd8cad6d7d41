/* Copies between strided arrays. */
#ifndef COMMON_ARRAY_COPY_H
#define COMMON_ARRAY_COPY_H

#include <gstage/backend.h>

typedef struct strided_copy {
    char *to;
    const char *from;
    size_t element_size;
    int ndim;
    uint64_t count[GSTAGE_MAX_DIMS];
    int64_t to_strides[GSTAGE_MAX_DIMS], from_strides[GSTAGE_MAX_DIMS];
    bool past_cache; /* part of a copy so large that caching what it writes would only cost time */
} strided_copy;

#define COPY_PAST_CACHE_BYTES ((uint64_t)32 << 20)

/* Drops axes of one element and joins neighbours that are contiguous on both sides. At least one
 * axis remains. */
void copy_simplify(strided_copy *copy);

/* Whether both sides of a simplified copy are one stretch of memory. */
static inline bool copy_is_dense(const strided_copy *copy) {
    return copy->ndim == 1 && copy->to_strides[0] == (int64_t)copy->element_size &&
           copy->from_strides[0] == copy->to_strides[0];
}

/* Whether a simplified copy goes past the cache, which needs dense rows of some length. */
bool copy_streams(const strided_copy *copy);

/* Both arrays are in host memory, and have at least one element. */
void copy_run(strided_copy *copy);

/* copy_run in two steps, so that many short copies can share one fence. Other threads may not see
 * their results before it. */
void copy_run_unfenced(strided_copy *copy);
void copy_fence(void);

/* Copies a tile in host memory to `to`, densely. */
void tile_gather(const gstage_tile *tile, char *to);

/* Checks a caller's array and gives its strides. `name` is for the message. */
gstage_status array_check(const char *name, const gstage_array *array, bool needs_data,
                          int64_t *strides, gstage_error *error);

#endif
