#include "common/wire/put_ranges.h"

#include "common/array/moments.h"
#include "common/wire/index.h"

put_pieces put_pieces_of(gstage_type type, int ndim, const uint64_t *count, const uint64_t *tile) {
    uint64_t bytes = box_volume(ndim, tile) * gstage_type_size(type);
    uint64_t period = gstage_type_size(type);
    for (int axis = ndim - 1; axis >= 0; axis--) {
        period *= count[axis];
        if (tile[axis] < count[axis])
            break;
    }
    uint64_t pieces = divide_up(bytes, PUT_PIECE_BYTES);
    return (put_pieces){(uint32_t)bytes, (uint32_t)period, (uint32_t)divide_up(period, bytes),
                        (uint32_t)pieces, (uint32_t)(pieces * tiling_count(ndim, count, tile))};
}

put_range_row put_ranges_find(const put_range_request *done, uint64_t tile) {
    uint64_t pieces = done->pieces.pieces_in_tile;
    gstage_range range = {0};
    moment_total total = {0};
    for (uint64_t piece = tile * pieces; piece < (tile + 1) * pieces; piece++) {
        const put_range_row *row = &done->rows[(done->first + piece) % PUT_RANGE_ROWS];
        range_merge(done->type, &range, &row->range);
        moment_total_add(&total, &row->moments);
    }
    return (put_range_row){range, moment_total_round(&total)};
}
