#include "common/array/copy.h"

#include "common/array/box.h"
#include "common/array/transpose.h"
#include "common/error.h"
#include "common/simd/stream.h"
#include "common/text.h"
#include "common/util.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Edge of the squares in which a transposing copy works, so that both sides stay in the cache. */
enum { SQUARE = 32 };

/* One copy keeps back the tails of this many rows, which is enough to prefetch their lines. */
enum { FEW_TAILS = 64 };

void copy_simplify(strided_copy *copy) {
    int kept = 0;
    for (int axis = 0; axis < copy->ndim; axis++) {
        int64_t count = (int64_t)copy->count[axis];
        if (count == 1)
            continue;
        if (kept && copy->to_strides[kept - 1] == count * copy->to_strides[axis] &&
            copy->from_strides[kept - 1] == count * copy->from_strides[axis])
            count *= (int64_t)copy->count[--kept];
        copy->count[kept] = (uint64_t)count;
        copy->to_strides[kept] = copy->to_strides[axis];
        copy->from_strides[kept++] = copy->from_strides[axis];
    }
    if (!kept) {
        copy->count[0] = 1;
        copy->to_strides[0] = copy->from_strides[0] = (int64_t)copy->element_size;
    }
    copy->ndim = kept ? kept : 1;
}

static inline void copy_each(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                             uint64_t count, size_t size) {
    for (int64_t i = 0; i < (int64_t)count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, size);
}

static void copy_row(const strided_copy *copy, char *to, const char *from, uint64_t count) {
    int64_t to_stride = copy->to_strides[copy->ndim - 1];
    int64_t from_stride = copy->from_strides[copy->ndim - 1];
    size_t size = copy->element_size;
    if (to_stride == (int64_t)size && from_stride == to_stride)
        memcpy(to, from, count * size);
    else if (size == 1) /* constant sizes become single moves */
        copy_each(to, to_stride, from, from_stride, count, 1);
    else if (size == 2)
        copy_each(to, to_stride, from, from_stride, count, 2);
    else if (size == 4)
        copy_each(to, to_stride, from, from_stride, count, 4);
    else if (size == 8)
        copy_each(to, to_stride, from, from_stride, count, 8);
    else
        copy_each(to, to_stride, from, from_stride, count, size);
}

/* An axis other than the last along which one side is denser than along the last, or -1. */
static int transposed_axis(const strided_copy *copy) {
    int last = copy->ndim - 1;
    int best = -1;
    bool gathers = llabs(copy->from_strides[last]) > llabs(copy->to_strides[last]);
    const int64_t *strides = gathers ? copy->from_strides : copy->to_strides;
    for (int axis = 0; axis < last; axis++)
        if (strides[axis] && llabs(strides[axis]) < llabs(strides[best < 0 ? last : best]))
            best = axis;
    return best;
}

static void copy_plane(const strided_copy *copy, int across, char *to, const char *from) {
    int last = copy->ndim - 1;
    int64_t rows = (int64_t)copy->count[across];
    int64_t columns = (int64_t)copy->count[last];
    int64_t size = (int64_t)copy->element_size;
    bool gathers = copy->from_strides[across] == size && copy->to_strides[last] == size;
    bool scatters = copy->to_strides[across] == size && copy->from_strides[last] == size;
    if ((gathers || scatters) && (size == 4 || size == 8) && rows >= 4 && columns >= 4) {
        transpose(&(transposition){copy->element_size, gathers ? columns : rows,
                                   gathers ? rows : columns,
                                   copy->from_strides[gathers ? last : across],
                                   copy->to_strides[gathers ? across : last]},
                  to, from);
        return;
    }
    for (int64_t top = 0; top < rows; top += SQUARE)
        for (int64_t left = 0; left < columns; left += SQUARE)
            for (int64_t row = top; row < rows && row < top + SQUARE; row++)
                copy_row(copy, to + row * copy->to_strides[across] + left * copy->to_strides[last],
                         from + row * copy->from_strides[across] + left * copy->from_strides[last],
                         min_u64(SQUARE, (uint64_t)(columns - left)));
}

/* Moves an index on along the first `axes` axes, except for `skipped`. False after the last. */
static bool advance(const strided_copy *copy, int axes, int skipped, uint64_t *index) {
    int axis = axes - 1;
    while (axis >= 0 && (axis == skipped || ++index[axis] == copy->count[axis]))
        index[axis--] = 0;
    return axis >= 0;
}

static void copy_through_cache(const strided_copy *copy) {
    int last = copy->ndim - 1;
    int across = transposed_axis(copy);
    uint64_t index[GSTAGE_MAX_DIMS] = {0};
    do {
        char *to = copy->to + box_offset(last, index, copy->to_strides);
        const char *from = copy->from + box_offset(last, index, copy->from_strides);
        if (across < 0)
            copy_row(copy, to, from, copy->count[last]);
        else
            copy_plane(copy, across, to, from);
    } while (advance(copy, last, across, index));
}

/* It takes two axes at a time. */
static void copy_past_cache(const strided_copy *copy) {
    int last = copy->ndim - 1;
    int outer = last ? last - 1 : 0;
    stream_copy rows = {.to_pitch = copy->to_strides[outer],
                        .from_pitch = copy->from_strides[outer],
                        .size = copy->count[last] * copy->element_size,
                        .count = last ? copy->count[outer] : 1};
    stream_tail places[FEW_TAILS];
    stream_tails tails = {.places = places, .capacity = FEW_TAILS};
    uint64_t index[GSTAGE_MAX_DIMS] = {0};
    do {
        rows.to = copy->to + box_offset(outer, index, copy->to_strides);
        rows.from = copy->from + box_offset(outer, index, copy->from_strides);
        SIMD_BEST(stream_rows)(&rows, &tails);
    } while (advance(copy, outer, -1, index));
    SIMD_BEST(stream_write_tails)(&tails);
}

bool copy_streams(const strided_copy *copy) {
    int last = copy->ndim - 1;
    int64_t size = (int64_t)copy->element_size;
    return copy->past_cache && copy->to_strides[last] == size && copy->from_strides[last] == size &&
           copy->count[last] * copy->element_size >= STREAM_SHORTEST_ROW;
}

void copy_run_unfenced(strided_copy *copy) {
    copy_simplify(copy);
    if (copy_streams(copy))
        copy_past_cache(copy);
    else
        copy_through_cache(copy);
}

void copy_fence(void) {
#ifdef __SSE2__
    _mm_sfence();
#endif
}

void copy_run(strided_copy *copy) {
    copy_run_unfenced(copy);
    copy_fence();
}

void tile_gather(const gstage_tile *tile, char *to) {
    strided_copy copy = {to, tile->data, gstage_type_size(tile->type), .ndim = tile->ndim};
    for (int axis = 0; axis < tile->ndim; axis++) {
        copy.count[axis] = tile->count[axis];
        copy.from_strides[axis] = (int64_t)(tile->pitch[axis] * copy.element_size);
    }
    box_dense_strides(copy.ndim, copy.count, copy.element_size, copy.to_strides);
    copy_run(&copy);
}

gstage_status array_check(const char *name, const gstage_array *array, bool needs_data,
                          int64_t *strides, gstage_error *error) {
    if (!array)
        return FAIL(error, GSTAGE_INVALID, "%s: the array is NULL", text_quote(name).text);
    if (!gstage_type_size(array->type))
        return FAIL(error, GSTAGE_INVALID, "%s: %d is not an element type of arrays",
                    text_quote(name).text, (int)array->type);
    if (array->type == GSTAGE_STRING && array->ndim != 1)
        return FAIL(error, GSTAGE_INVALID, "%s: a string has one axis, which counts its bytes",
                    text_quote(name).text);
    if (array->ndim < 0 || array->ndim > GSTAGE_MAX_DIMS)
        return FAIL(error, GSTAGE_INVALID, "%s has %d dimensions; 0 to %d are possible",
                    text_quote(name).text, array->ndim, GSTAGE_MAX_DIMS);
    if ((unsigned)array->memory > GSTAGE_MEMORY_GPU)
        return FAIL(error, GSTAGE_INVALID, "%s: %d is not a memory space", text_quote(name).text,
                    (int)array->memory);
    uint64_t volume = box_volume(array->ndim, array->count);
    if (volume == UINT64_MAX)
        return FAIL(error, GSTAGE_TOO_LARGE, "%s: counts %s are past the limit of 2^58 elements",
                    text_quote(name).text, text_tuple(array->ndim, array->count).text);
    if (needs_data && volume && !array->data)
        return FAIL(error, GSTAGE_INVALID, "%s: data is NULL, but the counts are %s",
                    text_quote(name).text, text_tuple(array->ndim, array->count).text);
    if (array->strides)
        memcpy(strides, array->strides, (size_t)array->ndim * sizeof *strides);
    else
        box_dense_strides(array->ndim, array->count, gstage_type_size(array->type), strides);
    return GSTAGE_OK;
}
