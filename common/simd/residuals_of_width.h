/* The part of residuals.c that depends on the width of an integer. That file includes this one for
 * each WIDTH, and the width is added to the end of each name. The compiler vectorizes the loops. */
#ifndef OF_WIDTH
#define JOIN_WIDTH(start, width, end) start##width##end
#define EXPAND_WIDTH(start, width, end) JOIN_WIDTH(start, width, end)
#define OF_WIDTH(name) EXPAND_WIDTH(name, WIDTH, )
#define INTEGER EXPAND_WIDTH(uint, WIDTH, _t)
#endif

/* Takes a difference or a sum along an axis whose lag is too short for vectors. */
ALWAYS_INLINE void OF_WIDTH(walk_short)(INTEGER *values, size_t count, size_t lag,
                                        INTEGER *previous, bool sums) {
    INTEGER last = *previous;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i += lag) {
        INTEGER own = sums ? values[i] + last : values[i];
        values[i] = sums ? own : own - last;
        last = own;
    }
    *previous = last;
}

typedef INTEGER OF_WIDTH(lanes) __attribute__((vector_size(VECTOR_BYTES)));

/* Each lane becomes the sum of those up to it. */
ALWAYS_INLINE OF_WIDTH(lanes) OF_WIDTH(running_sums)(OF_WIDTH(lanes) own) {
    const byte_vector zeros = {0};
#define ADD_MOVED_UP(n) own += (OF_WIDTH(lanes))VECTOR_PICK(zeros, (byte_vector)own, MOVED_UP, n)
#if WIDTH == 32
    ADD_MOVED_UP(4);
#endif
    ADD_MOVED_UP(8);
#if VECTOR_BYTES > 16
    ADD_MOVED_UP(16);
#endif
#if VECTOR_BYTES > 32
    ADD_MOVED_UP(32);
#endif
    return own;
}

/* The same as walk_short with a lag of 1, which is the usual one. */
ALWAYS_INLINE void OF_WIDTH(walk_neighbours)(INTEGER *values, size_t count, INTEGER *previous,
                                             bool sums) {
    enum { LANES = VECTOR_BYTES / sizeof *values };
    OF_WIDTH(lanes) last = (OF_WIDTH(lanes)){0} + *previous;
    for (; count >= LANES; count -= LANES, values += LANES) {
        byte_vector own = vector_load(values);
        if (sums) {
            own = (byte_vector)OF_WIDTH(running_sums)((OF_WIDTH(lanes))own);
            vector_store(values, (byte_vector)((OF_WIDTH(lanes))own + last));
            last += (OF_WIDTH(lanes))VECTOR_PICK(own, own, LAST_REPEATED, WIDTH / 8);
        } else {
            byte_vector before = VECTOR_PICK((byte_vector)last, own, MOVED_UP, WIDTH / 8);
            last = (OF_WIDTH(lanes))own;
            vector_store(values, (byte_vector)(last - (OF_WIDTH(lanes))before));
        }
    }
    *previous = last[LANES - 1];
    OF_WIDTH(walk_short)(values, count, 1, previous, sums);
}

ALWAYS_INLINE void OF_WIDTH(walk_long)(INTEGER *restrict values, size_t count,
                                       INTEGER *restrict previous, bool sums) {
    for (size_t i = 0; i < count; i++) {
        INTEGER own = sums ? values[i] + previous[i] : values[i];
        values[i] = sums ? own : own - previous[i];
        previous[i] = own;
    }
}

ALWAYS_INLINE void OF_WIDTH(walk)(residuals_axis *axis, INTEGER *values, size_t count, bool sums) {
    INTEGER *previous = axis->previous;
    size_t lag = axis->lag;
    size_t period = axis->period;
    size_t at = axis->at;
    bool is_short = lag <= BOUNDED_MOST_COMPONENTS;
    for (size_t slot = at % lag; count; slot = 0) {
        size_t left = is_short ? period - at : lag - slot;
        size_t taken = count < left ? count : left;
        if (!at && is_short)
            memset(previous, 0, BOUNDED_MOST_COMPONENTS * sizeof *previous);
        else if (!at)
            memset(previous, 0, lag * sizeof *previous);
        if (lag == 1)
            OF_WIDTH(walk_neighbours)(values, taken, previous, sums);
        else if (!is_short)
            OF_WIDTH(walk_long)(values, taken, previous + slot, sums);
        for (size_t i = 0; lag > 1 && is_short && i < lag && i < taken; i++)
            OF_WIDTH(walk_short)(values + i, taken - i, lag, previous + (slot + i) % lag, sums);
        at = at + taken < period ? at + taken : 0;
        values += taken;
        count -= taken;
    }
    axis->at = at;
}

static void OF_WIDTH(difference)(residuals_axis *axis, void *integers, size_t count) {
    OF_WIDTH(walk)(axis, integers, count, false);
}

static void OF_WIDTH(sum)(residuals_axis *axis, void *integers, size_t count) {
    OF_WIDTH(walk)(axis, integers, count, true);
}

/* Moves the wide groups together, and appends their planes to the streams. */
static void OF_WIDTH(pack_wide)(residuals_streams *streams, INTEGER *restrict codes,
                                const uint16_t *groups, size_t count) {
    for (size_t i = 0; i < count; i++) {
        INTEGER group[BOUNDED_GROUP];
        memcpy(group, codes + (size_t)BOUNDED_GROUP * groups[i], sizeof group);
        memcpy(codes + BOUNDED_GROUP * i, group, sizeof group);
    }
    size_t size = BOUNDED_GROUP * count;
    INTEGER bits = 0;
    for (size_t i = 0; i < size; i++)
        bits |= codes[i];
    for (int plane = 0; plane < WIDTH / 8; plane++) {
        uint8_t *to = streams->wide + (size_t)plane * streams->wide_pitch;
        if (plane == streams->wide_planes) {
            if (!(bits >> 8 * plane))
                break;
            memset(to - streams->wide_done, 0, streams->wide_done);
            streams->wide_planes++;
        }
        for (size_t i = 0; i < size; i++)
            to[i] = (uint8_t)(codes[i] >> 8 * plane);
    }
    streams->wide += size;
    streams->wide_done += size;
}

static void OF_WIDTH(pack)(residuals_streams *streams, void *integers, size_t count) {
    INTEGER *restrict codes = integers;
    uint8_t lowest[RESIDUALS_STRETCH];
    uint8_t upper[RESIDUALS_STRETCH];
    uint16_t wide_groups[GROUPS];
    size_t groups = (size_t)(bounded_group_count((uint32_t)count) + 3) / 4 * 4;
    memset(codes + count, 0, (groups * BOUNDED_GROUP - count) * sizeof *codes);
    for (size_t i = 0; i < groups * BOUNDED_GROUP; i++) {
        codes[i] = OF_WIDTH(bounded_zigzag)(codes[i]);
        lowest[i] = (uint8_t)codes[i];
        upper[i] = codes[i] > 255;
    }
    size_t wide = scatter_lowest(streams, groups, lowest, upper, wide_groups);
    OF_WIDTH(pack_wide)(streams, codes, wide_groups, wide);
}

static void OF_WIDTH(unpack_wide)(residuals_streams *streams, INTEGER *residuals,
                                  const uint16_t *groups, size_t count) {
    INTEGER codes[RESIDUALS_STRETCH];
    size_t size = BOUNDED_GROUP * count;
    memset(codes, 0, size * sizeof *codes);
    for (int plane = 0; plane < streams->wide_planes; plane++) {
        const uint8_t *from = streams->wide + (size_t)plane * streams->wide_pitch;
        for (size_t i = 0; i < size; i++)
            codes[i] |= (INTEGER)from[i] << 8 * plane;
    }
    for (size_t i = 0; i < size; i++)
        codes[i] = OF_WIDTH(bounded_unzigzag)(codes[i]);
    for (size_t i = 0; i < count; i++)
        memcpy(residuals + (size_t)BOUNDED_GROUP * groups[i], codes + BOUNDED_GROUP * i,
               BOUNDED_GROUP * sizeof *codes);
    streams->wide += size;
}

static void OF_WIDTH(unpack)(residuals_streams *streams, void *integers, size_t count) {
    INTEGER *residuals = integers;
    uint8_t lowest[RESIDUALS_STRETCH];
    uint16_t wide_groups[GROUPS];
    size_t groups = bounded_group_count((uint32_t)count);
    size_t wide = gather_lowest(streams, groups, lowest, wide_groups);
    for (size_t i = 0; i < groups * BOUNDED_GROUP; i++)
        residuals[i] = OF_WIDTH(bounded_unzigzag)(lowest[i]);
    OF_WIDTH(unpack_wide)(streams, residuals, wide_groups, wide);
}

/* The numbers need not be aligned. */
ALWAYS_INLINE void OF_WIDTH(restore_as)(uint32_t type, const bounded_header *header,
                                        const INTEGER *restrict sums, size_t count,
                                        char *restrict numbers) {
    OF_WIDTH(bounded_grid) grid = OF_WIDTH(bounded_grid_of)(header);
    for (size_t i = 0; i < count; i++) {
        INTEGER bits = OF_WIDTH(bounded_restore)(grid, sums[i], type);
        uint16_t half = (uint16_t)bits;
        if (bounded_number_size(type) == sizeof half)
            memcpy(numbers + i * sizeof half, &half, sizeof half);
        else
            memcpy(numbers + i * sizeof bits, &bits, sizeof bits);
    }
}

static void OF_WIDTH(restore)(const bounded_header *header, const void *integers, size_t count,
                              void *numbers) {
    if (header->type == GSTAGE_FLOAT16 && WIDTH == 32)
        OF_WIDTH(restore_as)(GSTAGE_FLOAT16, header, integers, count, numbers);
    else if (header->type == GSTAGE_BFLOAT16 && WIDTH == 32)
        OF_WIDTH(restore_as)(GSTAGE_BFLOAT16, header, integers, count, numbers);
    else
        OF_WIDTH(restore_as)(WIDTH == 32 ? GSTAGE_FLOAT32 : GSTAGE_FLOAT64, header, integers, count,
                             numbers);
}

static const residuals_loops OF_WIDTH(loops) = {.width = WIDTH / 8,
                                                .difference = OF_WIDTH(difference),
                                                .sum = OF_WIDTH(sum),
                                                .pack = OF_WIDTH(pack),
                                                .unpack = OF_WIDTH(unpack),
                                                .restore = OF_WIDTH(restore)};
