/* The records that describe a step's contents, from the writer through the store to the reader. */
#ifndef COMMON_WIRE_INDEX_H
#define COMMON_WIRE_INDEX_H

#include "common/array/box.h"
#include "common/array/missing.h"
#include "common/text.h"
#include "common/wire/wire.h"

#define MAX_RANKS (1u << 24)
#define MAX_ATTRIBUTE_BYTES (16 * MIB)
#define MAX_STEP_SLABS (1u << 20) /* of one rank */

/* How a variable's blocks are arranged. In all layouts but the first, a block has no shape or start
 * but its own. A block of the last two is one string, as an axis of uint8. */
enum { LAYOUT_GLOBAL, LAYOUT_JOINED, LAYOUT_LOCAL, LAYOUT_STRING, LAYOUT_STRINGS };

/* A slab is the piece of a block (one put) that went through the arena in one go. */
typedef struct slab_info {
    name_buffer name;
    uint32_t type, ndim, layout;
    bool is_static;
    uint64_t block_id;               /* rises with each put of the rank */
    uint64_t shape[GSTAGE_MAX_DIMS]; /* of the variable; of the block unless LAYOUT_GLOBAL */
    box block;                       /* in the shape */
    box slab;                        /* in the block */
} slab_info;

typedef struct attribute_record {
    name_buffer variable; /* empty for the stream */
    name_buffer name;
    uint32_t type;
    span values;
    gstage_form form;
} attribute_record;

/* A row of the table of tiles, little-endian. Without a range, `min` is above `max`. */
typedef struct tile_row {
    gstage_value min, max;
    uint32_t nan_count, chunk_size;
} tile_row;

_Static_assert(sizeof(tile_row) == 24 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "tile rows are copied to the wire as they are");

/* A row of a slab's table of moments, which are as gstage_moments has them. */
typedef struct __attribute__((packed)) moment_row {
    double mean, squares;
    uint32_t count;
} moment_row;

/* What a reader needs to know of a slab's values, beyond their type and ranges. */
typedef struct slab_meaning {
    span dtype;          /* see DTYPE_ATTRIBUTE */
    missing_set missing; /* that its rank had declared when it was encoded */
    uint64_t scalar[2];  /* the bytes of a complex scalar, of which a range has only the modulus */
} slab_meaning;

typedef struct slab_record {
    slab_info info;
    uint64_t tile[GSTAGE_MAX_DIMS];
    uint64_t first_tile; /* the number of its first tile in the part */
    span rows;
    slab_meaning meaning;
} slab_record;

/* Stands for a static variable (with an empty `attribute`) or an attribute that a daemon lacks. */
typedef struct lost_record {
    name_buffer variable, attribute;
} lost_record;

/* Every kind after RECORD_LOST has exactly one field, which is binary. That lets a reader skip the
 * kinds that were added after it was built. */
enum record_kind {
    RECORD_END, /* is never written */
    RECORD_SLAB,
    RECORD_ATTRIBUTE,
    RECORD_CANCEL,
    RECORD_BOUND,
    RECORD_LOST,
    RECORD_CODEC,   /* is left out for CODEC_ID_BLOSC2 */
    RECORD_MOMENTS, /* is left out for one element, which its range describes */
    RECORD_KIND_COUNT,
};

/* Reads the kind of the next record that this release knows, and skips any others before it.
 * Returns RECORD_END if there is none, or if the wire has failed. */
enum record_kind wire_next_record(wire *w);

/* Up to `most` numbers of 8 bytes, as one binary field. Returns their count. */
size_t wire_words(wire *w, void *words, size_t count, size_t most);
void wire_missing(wire *w, uint32_t type, missing_set *missing);

/* Reading also checks that boxes, sizes and counts are consistent. */
void wire_slab_info(wire *w, slab_info *info);
void wire_slab_record(wire *w, slab_record *record);
void wire_attribute(wire *w, attribute_record *record);
void wire_lost(wire *w, lost_record *record);

/* These records describe the last slab before them. */
void wire_bound(wire *w, double *error_bound);
void wire_codec(wire *w, uint32_t *id);
void wire_moments(wire *w, uint64_t tile_count, span *rows);

/* Whether the form is valid, and its shape has as many elements as the attribute has values. */
bool attribute_form_fits(const attribute_record *record);

tile_row tile_row_make(const gstage_range *range, uint32_t chunk_size);
gstage_range tile_row_range(gstage_type type, const tile_row *row);

/* The order of ranges, in which -0 is below +0. */
static inline bool value_is_below(gstage_type type, gstage_value a, gstage_value b) {
    if (type <= GSTAGE_INT64)
        return a.i < b.i;
    if (type <= GSTAGE_UINT64)
        return a.u < b.u;
    return a.f < b.f || (a.f == b.f && a.i < b.i);
}

/* These two widen `range` to take in a value, or another range. */
static inline void range_include(gstage_type type, gstage_range *range, gstage_value value) {
    if (!range->known || value_is_below(type, value, range->min))
        range->min = value;
    if (!range->known || value_is_below(type, range->max, value))
        range->max = value;
    range->known = true;
}

void range_merge(gstage_type type, gstage_range *range, const gstage_range *other);

static inline bool span_equals(span a, span b) {
    return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

#endif
