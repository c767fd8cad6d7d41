#include "client/reader/decode/joined_copy.h"

/* The largest pitch that CUDA's copies take. */
#define LARGEST_PITCH ((size_t)INT32_MAX)

bool joined_copy_extend(gstage_transfer *joined, const gstage_transfer *next) {
    if (!joined->size) {
        *joined = *next;
        return true;
    }
    if (joined->rows > 1 || (char *)joined->to + joined->size != next->to ||
        (const char *)joined->from + joined->size != next->from)
        return false;
    joined->size += next->size;
    return true;
}

bool joined_copy_add_row(gstage_transfer *joined, const gstage_transfer *next) {
    if (!joined->size)
        return joined_copy_extend(joined, next);
    gstage_transfer rows = *joined;
    size_t to_distance = (uintptr_t)next->to - (uintptr_t)rows.to;
    size_t from_distance = (uintptr_t)next->from - (uintptr_t)rows.from;
    if (rows.rows <= 1)
        rows = (gstage_transfer){rows.to, rows.from, rows.size, 1, to_distance, from_distance};
    if (next->size != rows.size || to_distance != rows.rows * rows.to_pitch ||
        from_distance != rows.rows * rows.from_pitch || rows.to_pitch < rows.size ||
        rows.from_pitch < rows.size || rows.to_pitch > LARGEST_PITCH ||
        rows.from_pitch > LARGEST_PITCH)
        return false;
    rows.rows++;
    *joined = rows;
    return true;
}
