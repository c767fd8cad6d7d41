#include "client/writer/slab.h"

#include <assert.h>

/* A slab in host memory that is larger than this is announced to the daemon at once. */
enum { PROMPT_BYTES = 256 << 10 };

/* Small GPU arrays go straight to host memory, since that is quicker than a context switch. */
enum { SMALL_ARRAY_BYTES = 256 << 10, SMALL_STEP_BYTES = 1 << 20 };

int slab_choose_arena(step_state *step, const slab *whole) {
    if (!whole->access.api)
        return HOST_ARENA;
    size_t bytes = slab_bytes(whole);
    if (bytes > SMALL_ARRAY_BYTES || step->small_gpu_bytes + bytes > SMALL_STEP_BYTES)
        return arena_of(&whole->access);
    step->small_gpu_bytes += max_u64(bytes, 16 * KIB);
    return HOST_ARENA;
}

gstage_status slab_pin(connection *c, const slab *s, gstage_error *error) {
    if (!s->access.api)
        return GSTAGE_OK;
    arenas_use_gpu(connection_arenas(c), s->access.api);
    TRY(window_pin_flags(connection_window(c), &s->room, &s->access, error));
    if (s->room.arena != HOST_ARENA)
        return GSTAGE_OK;
    return mapping_pin(segment_mapping(s->room.segment), &s->access, error);
}

gstage_status slab_find_room(connection *c, slab *s, room_request *request, deadline *d,
                             gstage_error *error) {
    if (s->access.api)
        arenas_use_gpu(connection_arenas(c), s->access.api);
    TRY(connection_await_room(c, request, d, &s->room, error));
    return slab_pin(c, s, error);
}

strided_copy slab_copy(const slab *s, const gstage_array *array, const int64_t *strides) {
    strided_copy copy = {.to = slab_data(s),
                         .from = (const char *)array->data +
                                 box_offset(array->ndim, s->info.slab.start, strides),
                         .element_size = gstage_type_size(array->type),
                         .ndim = array->ndim};
    copy.past_cache =
        box_volume(copy.ndim, array->count) * copy.element_size >= COPY_PAST_CACHE_BYTES;
    memcpy(copy.count, s->info.slab.count, sizeof copy.count);
    memcpy(copy.from_strides, strides, sizeof copy.from_strides);
    box_dense_strides(copy.ndim, copy.count, copy.element_size, copy.to_strides);
    copy_simplify(&copy);
    return copy;
}

bool slab_copy_with_ranges(connection *c, const step_state *step, slab *s,
                           const strided_copy *copy) {
    const slab_info *info = &s->info;
    s->ranges = (put_range_request){.type = info->type};
    if (s->room.arena == HOST_ARENA || !s->room.is_mapped || s->access.must_wait)
        return false;
    /* The daemon uses the ranges if it chooses the same tiles. */
    uint64_t tile[GSTAGE_MAX_DIMS];
    uint64_t block_bytes =
        box_volume((int)info->ndim, info->block.count) * gstage_type_size(info->type);
    tiling_choose((int)info->ndim, info->slab.count, gstage_type_size(info->type),
                  max_u64(step->bytes + slab_bytes(s), block_bytes), true, tile);
    put_range_request request = {
        .type = info->type,
        .pieces = put_pieces_of(info->type, (int)info->ndim, info->slab.count, tile)};
    if (!window_find_range_rows(connection_window(c), &request) ||
        !s->access.api->copy_with_ranges(s->access.gpu, s->stream, copy, &request))
        return false;
    s->ranges = request;
    return true;
}

gstage_status slab_order_after_fill(slab *s, uint64_t *idle_gpus, gstage_error *error) {
    gpu_access *access = &s->access;
    if (!access->api || !slab_bytes(s))
        return GSTAGE_OK;
    /* A known stream is checked again, as a graph capture may have begun since the reserve. */
    if (s->stream != GSTAGE_EVERY_STREAM)
        return access->api->choose(s->stream, &access->gpu, error);
    uint64_t bit = (uint64_t)1 << access->gpu;
    if (!(*idle_gpus & bit))
        TRY(access->api->wait(access->gpu, GSTAGE_EVERY_STREAM, error));
    *idle_gpus |= bit;
    return GSTAGE_OK;
}

static bool has_flag(const slab *s) {
    return s->room.segment && s->access.api;
}

bool slabs_share_flags(const slab *a, const slab *b) {
    return has_flag(a) && has_flag(b) && a->access.gpu == b->access.gpu && a->stream == b->stream &&
           a->room.is_mapped == b->room.is_mapped;
}

static bool ends_block(const slab_info *info) {
    for (uint32_t axis = 0; axis < info->ndim; axis++)
        if (info->slab.start[axis] + info->slab.count[axis] < info->block.count[axis])
            return false;
    return true;
}

static void announce(connection *c, const slab *s, const uint32_t *flags) {
    const allocation *room = &s->room;
    send_window *window = connection_window(c);
    channel *link = connection_channel(c);
    uint64_t sequence = window_next_sequence(window);
    const uint32_t *flag = flags ? flags + sequence % CONTROL_FLAGS : NULL;
    window_push(window, (window_entry){room->segment, flag, 0, s->ranges.pieces.count});
    control_slab fields = {s->info,        room->segment_number,  room->offset,
                           flag != NULL,   s->access.api != NULL, s->ranges.pieces.tile_bytes,
                           s->ranges.first};
    wire message = channel_message(link, CONTROL_SLAB);
    wire_control_slab(&message, &fields);
    connection_check(c, &message);
    if (!room->segment)
        return;
    if (!room->is_mapped)
        arena_send(connection_arenas(c), room, slab_bytes(s), sequence, flag);
    if (room->arena == HOST_ARENA && slab_bytes(s) > PROMPT_BYTES &&
        (!connection_status(c)->welcome.whole_blocks || ends_block(&s->info)))
        channel_flush(link);
}

gstage_status slabs_commit(connection *c, step_state *step, const slab *slabs, size_t count,
                           gstage_error *error) {
    assert(count == 1 || (count <= GPU_BATCH && slabs_share_flags(slabs, slabs + count - 1)));
    flag_run run = {NULL, CONTROL_FLAGS, 0, (uint32_t)count};
    gstage_status status = GSTAGE_OK;
    if (has_flag(slabs)) {
        run.ring = window_flags(connection_window(c), &slabs->room);
        run.first = (uint32_t)window_next_sequence(connection_window(c));
        status = slabs->access.api->signal(slabs->access.gpu, slabs->stream, &run, error);
    }
    for (const slab *s = slabs; s < slabs + count; s++) {
        if (status)
            arena_release(connection_arenas(c), s->room.segment);
        else
            announce(c, s, run.ring);
        step->bytes += status ? 0 : slab_bytes(s);
    }
    step->messages += status ? 0 : count;
    return status;
}
