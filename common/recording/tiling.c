#include "common/recording/tiling.h"

#include "common/util.h"

/* A plane should cross an eighth of the tiles at most, unless that makes them too small. */
enum { PLANE_SHARE = 8, SHORT_EDGE = 64, SMALL_TILE_BYTES = 64 << 10, ROW_GRAIN = 32 };

void recording_choose_tile(int ndim, const uint64_t *count, size_t element_size,
                           uint64_t step_bytes, uint64_t *tile) {
    tiling_choose(ndim, count, element_size, step_bytes, false, tile);
    if (ndim < 3)
        return;
    uint64_t most = box_volume(ndim, tile);
    for (int axis = 0; axis < ndim; axis++)
        tile[axis] = max_u64(count[axis], 1);
    for (;;) {
        int longest = 0;
        for (int axis = 1; axis < ndim; axis++)
            longest = tile[axis] > tile[longest] ? axis : longest;
        uint64_t edge = tile[longest];
        uint64_t volume = box_volume(ndim, tile);
        if (volume <= most && (edge <= SHORT_EDGE || edge * PLANE_SHARE <= count[longest] ||
                               volume * element_size <= SMALL_TILE_BYTES))
            return;
        bool is_long_row = longest == ndim - 1 && edge > SHORT_EDGE;
        tile[longest] = round_up(divide_up(edge, 2), is_long_row ? ROW_GRAIN : 1);
    }
}
