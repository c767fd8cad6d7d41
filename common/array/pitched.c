#include "common/array/pitched.h"

#include "common/array/box.h"
#include "common/error.h"
#include "common/util.h"

#define LONGEST_PITCH INT32_MAX

static bool is_row_major(int ndim, const int64_t *strides) {
    for (int axis = 0; axis < ndim; axis++)
        if (strides[axis] <= 0 || (axis && strides[axis] > strides[axis - 1]))
            return false;
    return true;
}

static bool is_pitch(int64_t stride, size_t row_size) {
    return stride >= (int64_t)row_size && stride <= LONGEST_PITCH;
}

/* One two-dimensional transfer covers the last axis, if that is contiguous, and the longest of the
 * other axes. */
static gstage_status start_transfers(strided_copy copy, const pitched_copier *copier,
                                     gstage_error *error) {
    copy_simplify(&copy);
    gstage_transfer transfer = {.size = copy.element_size, .rows = 1};
    int last = copy.ndim - 1;
    if (copy.to_strides[last] == (int64_t)transfer.size &&
        copy.from_strides[last] == (int64_t)transfer.size)
        transfer.size *= copy.count[--copy.ndim];
    int longest = -1;
    for (int axis = 0; axis < copy.ndim; axis++)
        if (is_pitch(copy.to_strides[axis], transfer.size) &&
            is_pitch(copy.from_strides[axis], transfer.size) && copy.count[axis] > transfer.rows)
            transfer.rows = copy.count[longest = axis];
    if (longest >= 0) {
        transfer.to_pitch = (size_t)copy.to_strides[longest];
        transfer.from_pitch = (size_t)copy.from_strides[longest];
        copy.count[longest] = 1;
    }
    for (uint64_t i = 0, count = box_volume(copy.ndim, copy.count); i < count; i++) {
        box place = box_next_slab(copy.ndim, copy.count, i, 1);
        transfer.to = copy.to + box_offset(copy.ndim, place.start, copy.to_strides);
        transfer.from = copy.from + box_offset(copy.ndim, place.start, copy.from_strides);
        TRY(copier->start(copier->context, &transfer, error));
    }
    return GSTAGE_OK;
}

/* One side of a copy, packed in host memory in the order of its addresses. */
typedef struct packed {
    char *memory;
    char *origin;                     /* element (0, ..., 0) in it */
    int64_t strides[GSTAGE_MAX_DIMS]; /* in it, by the axes of the copy */
    strided_copy packing;             /* from the array to `memory`; it is row-major */
} packed;

static bool pack_layout(const strided_copy *copy, const char *array, const int64_t *strides,
                        packed *result) {
    int ndim = copy->ndim;
    int order[GSTAGE_MAX_DIMS] = {0}; /* the axes, from the longest stride down */
    for (int axis = 0; axis < ndim; axis++) {
        int place = axis;
        for (; place && llabs(strides[order[place - 1]]) < llabs(strides[axis]); place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    strided_copy *packing = &result->packing;
    *packing = (strided_copy){.from = array, .element_size = copy->element_size, .ndim = ndim};
    int64_t size = (int64_t)copy->element_size;
    int64_t origin = 0;
    for (int place = ndim - 1; place >= 0; place--) {
        int axis = order[place];
        int64_t count = strides[axis] ? (int64_t)copy->count[axis] : 1;
        packing->count[place] = (uint64_t)count;
        packing->from_strides[place] = llabs(strides[axis]);
        packing->to_strides[place] = size;
        result->strides[axis] = strides[axis] ? size : 0;
        if (strides[axis] < 0) {
            packing->from += (count - 1) * strides[axis];
            origin += (count - 1) * size;
            result->strides[axis] = -size;
        }
        size *= count;
    }
    packing->to = result->memory = malloc((size_t)size);
    result->origin = result->memory ? result->memory + origin : NULL;
    return result->memory;
}

static strided_copy reversed(const strided_copy *copy) {
    strided_copy back = *copy;
    back.to = (char *)copy->from;
    back.from = copy->to;
    memcpy(back.to_strides, copy->from_strides, sizeof back.to_strides);
    memcpy(back.from_strides, copy->to_strides, sizeof back.from_strides);
    return back;
}

/* It waits even after a failure, since the caller frees the memory of the transfers. */
static gstage_status transfer_all(strided_copy copy, const pitched_copier *copier,
                                  gstage_error *error) {
    gstage_status status = start_transfers(copy, copier, error);
    gstage_status last =
        copier->finish ? copier->finish(copier->context, status ? NULL : error) : GSTAGE_OK;
    return status ? status : last;
}

static gstage_status rearrange(strided_copy copy, const packed *to, const packed *from,
                               const pitched_copier *copier, gstage_error *error) {
    TRY(transfer_all(from->packing, copier, error));
    copy.to = to->origin;
    copy.from = from->origin;
    memcpy(copy.to_strides, to->strides, sizeof copy.to_strides);
    memcpy(copy.from_strides, from->strides, sizeof copy.from_strides);
    copy_run(&copy);
    return transfer_all(reversed(&to->packing), copier, error);
}

gstage_status copy_by_pitches(strided_copy copy, const pitched_copier *copier,
                              gstage_error *error) {
    copy_simplify(&copy);
    if (is_row_major(copy.ndim, copy.to_strides) && is_row_major(copy.ndim, copy.from_strides))
        return start_transfers(copy, copier, error);
    packed to = {0};
    packed from = {0};
    gstage_status status = pack_layout(&copy, copy.to, copy.to_strides, &to) &&
                                   pack_layout(&copy, copy.from, copy.from_strides, &from)
                               ? rearrange(copy, &to, &from, copier, error)
                               : FAIL_MEMORY(error);
    free(to.memory);
    free(from.memory);
    return status;
}
