#include "common/array/scatter.h"

#include "common/array/box.h"
#include "common/util.h"

#include <assert.h>

/* The processor can be writing about this much to memory while it decodes the next stretch. */
enum { STREAMED_STRETCH_BYTES = 4096 };

size_t scatter_begin(scatter *s, const strided_copy *whole) {
    strided_copy *own = &s->whole;
    *own = *whole;
    box_dense_strides(own->ndim, own->count, own->element_size, own->from_strides);
    copy_simplify(own);
    s->streams = copy_streams(own);
    s->row_bytes = own->count[own->ndim - 1] * own->element_size;
    s->row = own->to;
    s->done = s->in_row = s->tails.next = 0;
    memset(s->index, 0, sizeof s->index);
    return s->streams ? STREAMED_STRETCH_BYTES : 0;
}

/* Moves on by some rows, which do not reach past the end of the axis before the last. */
static void skip_rows(scatter *s, uint64_t rows) {
    const strided_copy *whole = &s->whole;
    for (int axis = whole->ndim - 2; axis >= 0; axis--, rows = 1) {
        if (s->index[axis] + rows < whole->count[axis]) {
            s->index[axis] += rows;
            s->row += (int64_t)rows * whole->to_strides[axis];
            return;
        }
        s->row -= (int64_t)s->index[axis] * whole->to_strides[axis];
        s->index[axis] = 0;
    }
}

static void stream_stretch(scatter *s, const char *from, size_t bytes) {
    int outer = s->whole.ndim - 2;
    while (bytes) {
        stream_copy rows = {.to = s->row + s->in_row,
                            .from = from,
                            .to_pitch = outer < 0 ? 0 : s->whole.to_strides[outer],
                            .from_pitch = (int64_t)s->row_bytes,
                            .size = min_u64(bytes, s->row_bytes - s->in_row),
                            .count = 1};
        if (rows.size == s->row_bytes && outer >= 0)
            rows.count = min_u64(bytes / rows.size, s->whole.count[outer] - s->index[outer]);
        SIMD_BEST(stream_rows)(&rows, &s->tails);
        from += rows.count * rows.size;
        bytes -= rows.count * rows.size;
        if ((s->in_row += rows.size) == s->row_bytes) {
            s->in_row = 0;
            skip_rows(s, rows.count);
        }
    }
}

static void copy_stretch(const strided_copy *whole, const char *from, size_t first, size_t count) {
    for (size_t done = 0; done < count;) {
        box piece = box_next_slab(whole->ndim, whole->count, first + done, count - done);
        strided_copy copy = *whole;
        copy.to += box_offset(copy.ndim, piece.start, copy.to_strides);
        copy.from = from + done * copy.element_size;
        memcpy(copy.count, piece.count, sizeof copy.count);
        done += box_volume(copy.ndim, piece.count);
        copy_run_unfenced(&copy);
    }
}

void scatter_take(void *context, const void *values, size_t first, size_t count) {
    scatter *s = context;
    assert(first == s->done);
    s->done += count;
    if (s->streams)
        stream_stretch(s, values, count * s->whole.element_size);
    else
        copy_stretch(&s->whole, values, first, count);
}

void scatter_finish(scatter *s) {
    SIMD_BEST(stream_write_tails)(&s->tails);
    copy_fence();
}
