#include "common/codec/payload.h"

#include "common/util.h"

#include <assert.h>

static void *carve(char **memory, size_t size) {
    *memory += round_up(size, 64);
    return *memory - round_up(size, 64);
}

/* An axis of length 1 is left out, as it changes nothing. The others then need no more memory in
 * all than the tile's integers would. Returns the memory that is left. */
static char *begin(payload_pass *pass, const bounded_header *header, char *memory) {
    pass->loops = SIMD_BEST(residuals_loops_for)(header->type);
    size_t width = pass->loops->width;
    pass->integers = carve(&memory, RESIDUALS_STRETCH * width);
    pass->axis_count = 0;
    const size_t lengths[] = {header->depth, header->rows, header->row};
    size_t lag = header->components;
    for (int axis = 2; axis >= 0; lag *= lengths[axis--])
        for (int order = 0; order < header->orders[axis] && lengths[axis] > 1; order++)
            pass->axes[pass->axis_count++] = (residuals_axis){
                .lag = lag,
                .period = lag * lengths[axis],
                .previous = carve(&memory, max_u64(lag, BOUNDED_MOST_COMPONENTS) * width)};
    return memory;
}

void payload_begin_writing(payload_pass *pass, const bounded_header *header, uint32_t numbers,
                           char *memory) {
    const char *start = memory;
    memory = begin(pass, header, memory);
    size_t room = (size_t)bounded_group_count(numbers) * BOUNDED_GROUP + RESIDUALS_OVERRUN;
    pass->start = (residuals_streams){.wide_pitch = room};
    pass->start.classes = carve(&memory, room / 32 + RESIDUALS_OVERRUN);
    pass->start.nibbles = carve(&memory, room / 2 + RESIDUALS_OVERRUN);
    pass->start.bytes = carve(&memory, room);
    pass->start.wide = carve(&memory, room * pass->loops->width);
    pass->next = pass->start;
    assert(memory - start <= PAYLOAD_WRITING_BYTES);
    (void)start;
}

void payload_write(payload_pass *pass, size_t count) {
    for (int i = 0; i < pass->axis_count; i++)
        pass->loops->difference(&pass->axes[i], pass->integers, count);
    pass->loops->pack(&pass->next, pass->integers, count);
}

void payload_end_writing(payload_pass *pass, bounded_header *header,
                         const uint8_t *streams[BOUNDED_STREAMS]) {
    const residuals_streams *start = &pass->start;
    *pass->next.classes = 0; /* pads them to an odd size */
    header->groups[0] = (uint32_t)(pass->next.nibbles - start->nibbles) / (BOUNDED_GROUP / 2);
    header->groups[1] = (uint32_t)(pass->next.bytes - start->bytes) / BOUNDED_GROUP;
    header->groups[2] = (uint32_t)pass->next.wide_done / BOUNDED_GROUP;
    header->wide_planes = (uint8_t)pass->next.wide_planes;
    streams[BOUNDED_STREAM_HEADER] = (const uint8_t *)header;
    streams[BOUNDED_STREAM_CLASSES] = start->classes;
    streams[BOUNDED_STREAM_NIBBLES] = start->nibbles;
    streams[BOUNDED_STREAM_BYTES] = start->bytes;
    for (int plane = 0; plane < header->wide_planes; plane++)
        streams[BOUNDED_STREAM_WIDE + plane] = start->wide + (size_t)plane * start->wide_pitch;
}

/* Counts the padding too, so that the tile's own groups cannot take more than the streams have. */
static bool classes_agree(const bounded_header *header, const uint8_t *classes, size_t size) {
    uint32_t low = 0;
    uint32_t high = 0;
    uint32_t both = 0;
    for (size_t i = 0; i < size; i++) {
        uint8_t own[] = {classes[i] & 0x55, classes[i] >> 1 & 0x55, 0};
        own[2] = own[0] & own[1];
        for (int k = 0; k < 3; k++) {
            own[k] = (uint8_t)((own[k] + (own[k] >> 2)) & 0x33);
            own[k] = (uint8_t)((own[k] + (own[k] >> 4)) & 0x0f);
        }
        low += own[0];
        high += own[1];
        both += own[2];
    }
    return low - both == header->groups[0] && high - both == header->groups[1] &&
           both == header->groups[2];
}

bool payload_begin_reading(payload_pass *pass, const bounded_header *header, uint32_t numbers,
                           uint8_t *payload, char *memory) {
    begin(pass, header, memory);
    pass->next = (residuals_streams){
        .classes = payload + bounded_stream_start(header, numbers, BOUNDED_STREAM_CLASSES),
        .nibbles = payload + bounded_stream_start(header, numbers, BOUNDED_STREAM_NIBBLES),
        .bytes = payload + bounded_stream_start(header, numbers, BOUNDED_STREAM_BYTES),
        .wide = payload + bounded_stream_start(header, numbers, BOUNDED_STREAM_WIDE),
        .wide_pitch = bounded_stream_size(header, numbers, BOUNDED_STREAM_WIDE),
        .wide_planes = header->wide_planes};
    return classes_agree(header, pass->next.classes,
                         bounded_stream_size(header, numbers, BOUNDED_STREAM_CLASSES));
}

void payload_read(payload_pass *pass, size_t count) {
    pass->loops->unpack(&pass->next, pass->integers, count);
    for (int i = 0; i < pass->axis_count; i++)
        pass->loops->sum(&pass->axes[i], pass->integers, count);
}
