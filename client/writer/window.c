#include "client/writer/window.h"

#include "common/error.h"

#include <assert.h>

enum { SPARE_ENTRIES = 1024 };

struct send_window {
    uint64_t released, copied, pushed; /* the last sequence numbers that have come so far */
    size_t reserved, attribute_bytes;
    uint32_t next_range_row, range_rows; /* the second counts those that are in use */
    mapping *shared_flags, *local_flags;
    window_entry entries[CONTROL_FLAGS];
};

send_window *window_create(void) {
    return calloc(1, sizeof(send_window));
}

void window_destroy(send_window *window, bool unmap) {
    if (window && unmap) {
        mapping_release(window->shared_flags);
        mapping_release(window->local_flags);
    }
    free(window);
}

bool window_has_room(const send_window *window, size_t attribute_bytes) {
    return window->pushed + window->reserved - window->released < CONTROL_FLAGS - SPARE_ENTRIES &&
           window->attribute_bytes + attribute_bytes <= MAX_OPEN_ATTRIBUTE_BYTES;
}

void window_reserve(send_window *window, size_t count) {
    window->reserved += count;
}

void window_unreserve(send_window *window, size_t count) {
    assert(count <= window->reserved);
    window->reserved -= count;
}

size_t window_reserved(const send_window *window) {
    return window->reserved;
}

uint64_t window_next_sequence(const send_window *window) {
    return window->pushed + 1;
}

void window_push(send_window *window, window_entry entry) {
    assert(window->pushed - window->released < CONTROL_FLAGS);
    window->entries[++window->pushed % CONTROL_FLAGS] = entry;
    window->attribute_bytes += entry.attribute_bytes;
    window->next_range_row += entry.range_rows;
    window->range_rows += entry.range_rows;
}

bool window_release(send_window *window, uint64_t sequence, arena_set *arenas) {
    if (sequence < window->released || sequence > window->pushed)
        return false;
    while (window->released < sequence) {
        const window_entry *entry = &window->entries[++window->released % CONTROL_FLAGS];
        window->attribute_bytes -= entry->attribute_bytes;
        window->range_rows -= entry->range_rows;
        if (entry->segment)
            arena_release(arenas, entry->segment);
    }
    return true;
}

bool window_copies_done(send_window *window) {
    window->copied = max_u64(window->copied, window->released);
    for (; window->copied < window->pushed; window->copied++) {
        uint64_t next = window->copied + 1;
        const uint32_t *flag = window->entries[next % CONTROL_FLAGS].flag;
        if (flag && __atomic_load_n(flag, __ATOMIC_ACQUIRE) != (uint32_t)next)
            return false;
    }
    return true;
}

gstage_status window_map_flags(send_window *window, int fd, gstage_error *error) {
    return mapping_create_sparse(fd, CONTROL_FLAG_BYTES, &window->shared_flags, error);
}

gstage_status window_pin_flags(send_window *window, const allocation *room, const gpu_access *gpu,
                               gstage_error *error) {
    mapping **flags = room->is_mapped ? &window->shared_flags : &window->local_flags;
    if (!*flags)
        TRY(mapping_create(&(gpu_access){0}, -1, CONTROL_FLAGS * sizeof(uint32_t), flags, error));
    return mapping_pin(*flags, gpu, error);
}

uint32_t *window_flags(const send_window *window, const allocation *room) {
    return (uint32_t *)mapping_data(room->is_mapped ? window->shared_flags : window->local_flags);
}

bool window_find_range_rows(const send_window *window, put_range_request *request) {
    request->rows = ((control_memory *)mapping_data(window->shared_flags))->ranges;
    request->first = window->next_range_row;
    return request->pieces.count <= PUT_RANGE_ROWS - window->range_rows;
}
