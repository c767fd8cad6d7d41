#include "daemon/encode/scratch.h"

struct scratch {
    const backend *backend;
    int device;
    gstage_arena memory;
    size_t asked; /* which is more than its size if the GPU was too full */
    size_t least, wish;
    size_t peaks[2]; /* of the demand, in this period and the one before */
    size_t held;
    TAILQ_HEAD(hold_list, scratch_hold) holds; /* the oldest is first */
};

scratch *scratch_create(const backend *b, int device, size_t least) {
    scratch *s = must_allocate(sizeof *s);
    *s = (scratch){.backend = b, .device = device, .least = least};
    TAILQ_INIT(&s->holds);
    return s;
}

void scratch_destroy(scratch *s) {
    if (s)
        must(scratch_resize(s, 0));
    free(s);
}

size_t scratch_size(const scratch *s) {
    return s->memory.size;
}

bool scratch_is_empty(const scratch *s) {
    return TAILQ_EMPTY(&s->holds);
}

/* Allocating takes milliseconds, so the wish grows with room to spare, and shrinks only when most
 * of it goes unused. A large wish leaves smaller arenas, which alone can halve the demand. */
static void revise_wish(scratch *s) {
    size_t peak = max_u64(s->peaks[0], s->peaks[1]);
    if (peak > s->wish || peak < s->wish / 4)
        s->wish = peak ? max_u64(s->least, round_up(peak + peak / 8, GSTAGE_ARENA_GRAIN)) : 0;
}

void scratch_note_demand(scratch *s, size_t bytes) {
    s->peaks[0] = max_u64(s->peaks[0], s->held + bytes);
    revise_wish(s);
}

void scratch_age_demand(scratch *s) {
    s->peaks[1] = s->peaks[0];
    s->peaks[0] = 0;
    revise_wish(s);
}

void scratch_forget_demand(scratch *s) {
    s->peaks[0] = s->peaks[1] = s->wish = 0;
}

size_t scratch_wish(const scratch *s) {
    return s->wish;
}

static void allocate(scratch *s, size_t size) {
    const backend *b = s->backend;
    for (; size; size = size / 2 / GSTAGE_ARENA_GRAIN * GSTAGE_ARENA_GRAIN) {
        gstage_arena memory = {.size = size};
        gstage_status status = b->api->create_arena(b->state, s->device, &memory, NULL);
        if (!status)
            s->memory = memory;
        if (status != GSTAGE_SYSTEM_ERROR)
            return;
    }
}

bool scratch_resize(scratch *s, size_t size) {
    assert(size % GSTAGE_ARENA_GRAIN == 0);
    if (s->memory.size <= size && size <= s->asked + s->asked / 8)
        return true;
    if (!scratch_is_empty(s))
        return false;
    if (s->memory.size)
        s->backend->api->destroy_arena(s->backend->state, s->device, &s->memory);
    s->memory = (gstage_arena){0};
    allocate(s, size);
    /* With less than the least, some jobs do not fit, so the next call tries again. */
    s->asked = s->memory.size < s->least ? s->memory.size : size;
    return true;
}

static gstage_extent stretch(const uint8_t *start, const uint8_t *end) {
    return (gstage_extent){(uint8_t *)start, (size_t)(end - start), 0};
}

gstage_extent scratch_find_room(const scratch *s, size_t wanted) {
    uint8_t *base = s->memory.data;
    if (scratch_is_empty(s))
        return (gstage_extent){base, s->memory.size, 0};
    const uint8_t *oldest = TAILQ_FIRST(&s->holds)->start;
    const uint8_t *newest = TAILQ_LAST(&s->holds, hold_list)->end;
    if (newest <= oldest)
        return stretch(newest, oldest);
    gstage_extent above = stretch(newest, base + s->memory.size);
    gstage_extent below = stretch(base, oldest);
    return above.size >= min_u64(wanted, below.size) ? above : below;
}

void scratch_keep(scratch *s, scratch_hold *hold, const uint8_t *start, const uint8_t *end) {
    const uint8_t *base = s->memory.data;
    end = base + gstage_chunk_room((size_t)(end - base));
    assert(!hold->start && base <= start && start < end && end <= base + s->memory.size);
    hold->start = start;
    hold->end = end;
    s->held += (size_t)(end - start);
    TAILQ_INSERT_TAIL(&s->holds, hold, link);
}

void scratch_release(scratch *s, scratch_hold *hold) {
    if (!hold->start)
        return;
    s->held -= (size_t)(hold->end - hold->start);
    TAILQ_REMOVE(&s->holds, hold, link);
    hold->start = hold->end = NULL;
}
