#include "common/array/box.h"

#include "common/util.h"

/* A brick's rows are this many times longer than its other edges, which keeps copies fast. */
enum { ROW_BIAS = 8, ROW_GRAIN = 32 };

enum { FEWEST_TILES = 6, SMALLEST_LIMIT = 64 << 10 };

uint64_t box_volume(int ndim, const uint64_t *count) {
    uint64_t volume = 1;
    bool empty = false;
    for (int axis = 0; axis < ndim; axis++) {
        empty |= count[axis] == 0;
        if (__builtin_mul_overflow(volume, max_u64(count[axis], 1), &volume) || volume > BOX_LIMIT)
            return UINT64_MAX;
    }
    return empty ? 0 : volume;
}

bool box_fits(int ndim, const box *inner, const uint64_t *shape) {
    for (int axis = 0; axis < ndim; axis++)
        if (inner->count[axis] > shape[axis] ||
            inner->start[axis] > shape[axis] - inner->count[axis])
            return false;
    return true;
}

bool box_meets(int ndim, const box *a, const box *b) {
    for (int axis = 0; axis < ndim; axis++)
        if (max_u64(a->start[axis], b->start[axis]) >=
            min_u64(a->start[axis] + a->count[axis], b->start[axis] + b->count[axis]))
            return false;
    return true;
}

bool box_intersect(int ndim, const box *a, const box *b, box *shared) {
    box both = {{0}, {0}};
    for (int axis = 0; axis < ndim; axis++) {
        uint64_t end = min_u64(a->start[axis] + a->count[axis], b->start[axis] + b->count[axis]);
        both.start[axis] = max_u64(a->start[axis], b->start[axis]);
        both.count[axis] = max_u64(end, both.start[axis]) - both.start[axis];
    }
    *shared = both;
    return box_volume(ndim, both.count);
}

void box_dense_strides(int ndim, const uint64_t *count, size_t element_size, int64_t *strides) {
    uint64_t stride = element_size;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        strides[axis] = (int64_t)stride;
        stride *= count[axis];
    }
}

int64_t box_offset(int ndim, const uint64_t *index, const int64_t *strides) {
    int64_t offset = 0;
    for (int axis = 0; axis < ndim; axis++)
        offset += (int64_t)index[axis] * strides[axis];
    return offset;
}

box box_next_slab(int ndim, const uint64_t *count, uint64_t done, uint64_t most) {
    box slab = {{0}, {0}};
    for (int axis = ndim - 1; axis >= 0; axis--) {
        slab.start[axis] = done % count[axis];
        done /= count[axis];
        slab.count[axis] = min_u64(most, count[axis] - slab.start[axis]);
        most = slab.count[axis] == count[axis] ? most / count[axis] : 1;
    }
    return slab;
}

void tiling_choose(int ndim, const uint64_t *count, size_t element_size, uint64_t step_bytes,
                   bool contiguous, uint64_t *tile) {
    uint64_t most = GSTAGE_TILE_BYTES;
    while (most > SMALLEST_LIMIT && most * FEWEST_TILES > step_bytes)
        most /= 2;
    most /= element_size;
    for (int axis = 0; axis < ndim; axis++)
        tile[axis] = max_u64(count[axis], 1);
    if (contiguous || ndim <= 1) {
        box first = box_next_slab(ndim, tile, 0, most);
        memcpy(tile, first.count, (size_t)ndim * sizeof *tile);
        return;
    }
    int last = ndim - 1;
    while (box_volume(ndim, tile) > most) {
        int longest = 0;
        for (int axis = 1; axis < last; axis++)
            if (tile[axis] > tile[longest])
                longest = axis;
        if (tile[last] > ROW_BIAS * tile[longest] && tile[last] > (uint64_t)2 * ROW_GRAIN)
            tile[last] = round_up(divide_up(tile[last], 2), ROW_GRAIN);
        else
            tile[longest] = divide_up(tile[longest], 2);
    }
    /* Halving may leave a tile at half of its limit. It then grows along the first axis, by as much
     * as still divides that axis evenly. */
    uint64_t fitting = most / box_volume(last, tile + 1);
    if (count[0] > tile[0])
        tile[0] = divide_up(count[0], divide_up(count[0], fitting));
}

uint64_t tiling_count(int ndim, const uint64_t *count, const uint64_t *tile) {
    uint64_t tiles = 1;
    for (int axis = 0; axis < ndim; axis++)
        tiles *= divide_up(count[axis], tile[axis]);
    return tiles;
}

box tiling_box(int ndim, const uint64_t *count, const uint64_t *tile, uint64_t number) {
    box result = {{0}, {0}};
    for (int axis = ndim - 1; axis >= 0; axis--) {
        if (number) { /* a small array has only tile 0, and is spared the divisions */
            uint64_t across = divide_up(count[axis], tile[axis]);
            result.start[axis] = number % across * tile[axis];
            number /= across;
        }
        result.count[axis] = min_u64(tile[axis], count[axis] - result.start[axis]);
    }
    return result;
}

gstage_tile box_as_tile(const char *data, gstage_type type, int ndim, const uint64_t *count,
                        const box *place) {
    gstage_tile result = {.type = type, .ndim = ndim};
    uint64_t pitch = 1;
    for (int axis = ndim - 1; axis >= 0; pitch *= count[axis--]) {
        result.count[axis] = (uint32_t)place->count[axis];
        result.pitch[axis] = pitch;
        data += place->start[axis] * pitch * gstage_type_size(type);
    }
    result.data = data;
    return result;
}

gstage_tile tiling_tile(const char *data, gstage_type type, int ndim, const uint64_t *count,
                        const uint64_t *tile, uint64_t number) {
    box place = tiling_box(ndim, count, tile, number);
    return box_as_tile(data, type, ndim, count, &place);
}
