/* A slab is reserved, filled, committed, and released by the daemon. Slabs from a GPU are not
 * announced until the step ends or the arena is full, so that the daemon can encode them in one
 * burst. */
#include "client/writer/internal.h"

enum { PROMPT_BYTES = 256 << 10 };

/* Small GPU arrays go straight to host memory: that is quicker than a context switch. */
enum { SMALL_ARRAY_BYTES = 256 << 10, SMALL_STEP_BYTES = 1 << 20 };

int slab_arena(gstage_writer *w, const slab *whole) {
    size_t bytes = slab_bytes(whole);
    if (!whole->access.api)
        return HOST_ARENA;
    if (bytes > SMALL_ARRAY_BYTES || w->step_small_bytes + bytes > SMALL_STEP_BYTES)
        return 1 + whole->access.gpu;
    w->step_small_bytes += max_u64(bytes, 16 * KIB);
    return HOST_ARENA;
}

static host_memory *flags_for(connection *c, const segment *s) {
    return s->mapped ? &c->flags : &c->twin_flags;
}

gstage_status slab_prepare(connection *c, const slab *s, segment *home, gstage_error *error) {
    if (!s->access.api)
        return GSTAGE_OK;
    c->gpu = s->access.api;
    host_memory *flags = flags_for(c, home);
    if (!flags->data)
        TRY(host_memory_map(flags, -1, CONTROL_FLAG_BYTES, error));
    TRY(host_memory_pin(c, flags, s->access.gpu, error));
    return home->arena == HOST_ARENA ? host_memory_pin(c, &home->memory, s->access.gpu, error)
                                     : GSTAGE_OK;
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

static bool has_flag(const slab *s) {
    return s->place.segment && s->access.api;
}

bool slabs_share_flags(const slab *a, const slab *b) {
    return has_flag(a) && has_flag(b) && a->access.gpu == b->access.gpu && a->stream == b->stream &&
           a->place.segment->mapped == b->place.segment->mapped;
}

static bool ends_block(const slab_info *info) {
    for (uint32_t axis = 0; axis < info->ndim; axis++)
        if (info->slab.start[axis] + info->slab.count[axis] < info->block.count[axis])
            return false;
    return true;
}

static void announce(gstage_writer *w, const slab *s, const uint32_t *flags) {
    connection *c = w->c;
    segment *home = s->place.segment;
    uint64_t number = c->issued + 1;
    const uint32_t *flag = flags ? flags + number % CONTROL_FLAGS : NULL;
    *ticket_issue(c) = (ticket){home, flag, 0};
    w->step_slabs++;
    control_slab told = {s->info, home ? (uint32_t)(home - c->segments) : 0, s->place.offset,
                         flag != NULL, s->access.api != NULL};
    wire message = channel_message(&c->link, CONTROL_SLAB);
    wire_control_slab(&message, &told);
    connection_check(c, &message);
    if (home && !home->mapped)
        sender_queue(c->arenas[home->arena].sender, &(parcel){number, told.segment, told.offset},
                     slab_data(s), slab_bytes(s), flag);
    if (home && home->arena == HOST_ARENA && slab_bytes(s) > PROMPT_BYTES &&
        (!c->welcome.whole_blocks || ends_block(&s->info)))
        channel_flush(&c->link);
}

gstage_status slabs_commit(gstage_writer *w, const slab *slabs, size_t count, gstage_error *error) {
    connection *c = w->c;
    flag_run run = {NULL, CONTROL_FLAGS, (uint32_t)(c->issued + 1), (uint32_t)count};
    gstage_status status = GSTAGE_OK;
    if (has_flag(slabs)) {
        run.ring = (uint32_t *)flags_for(c, slabs->place.segment)->data;
        status = slabs->access.api->signal(slabs->access.gpu, slabs->stream, &run, error);
    }
    for (const slab *s = slabs; s < slabs + count; s++) {
        if (status)
            arena_release(c, s->place.segment);
        else
            announce(w, s, run.ring);
    }
    return status;
}
