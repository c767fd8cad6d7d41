/* Room in the store for a writer's steps; and what happens to a step that gets none. */
#include "daemon/ingest/ingest.h"

/* A frozen reader pins the extents that its unfinished sends lie in, so they are kept small. */
enum { MOST_EXTENT = 16 << 20, LEAST_EXTENT = 2 << 20 };

/* A rank that is ahead of another on this daemon must leave that one room, or neither's steps would
 * ever be whole. Until a reader has had a step, more ranks may be about to come. */
static size_t room_to_leave(const writer *w) {
    const run *r = w->run;
    bool ahead = r->members.count < r->size && !r->confirmed && r->oldest < r->steps.count;
    VECTOR_EACH (each, &r->members)
        ahead |= each->rank != w->rank && each->state == MEMBER_WRITING && each->sealed < w->step;
    return ahead ? w->owner->store->heap.capacity / 3 : 0;
}

static bool make_room(writer *w) {
    stream *own = w->run->stream;
    /* Running jobs are about to give back what compression saved, which may spare a step. */
    return store_make_room(w->owner->store, own->drops && !w->owner->encoder->jobs ? own : NULL);
}

bool room_for_index(writer *w) {
    const store *s = w->owner->store;
    while (s->charged > s->charge_limit)
        if (!make_room(w))
            return false;
    return true;
}

size_t room_reserve(writer *w, const gstage_tile *tiles, size_t count, extent_list *extents) {
    heap *memory = &w->owner->store->heap;
    size_t most = max_u64(LEAST_EXTENT, min_u64(MOST_EXTENT, memory->capacity / 64));
    size_t spare = room_to_leave(w);
    size_t placed = 0;
    while (placed < count) {
        size_t least = gstage_chunk_bound(tile_bytes(&tiles[placed]));
        gstage_extent taken = {0};
        if (memory->capacity - memory->used >= spare + least)
            taken = heap_take(memory, least, most);
        if (!taken.size && make_room(w))
            continue;
        if (!taken.size)
            break;
        size_t needed = 0;
        for (; placed < count; placed++) {
            size_t bound = gstage_chunk_bound(tile_bytes(&tiles[placed]));
            if (needed + bound > taken.size)
                break;
            needed += bound;
        }
        heap_give(memory, taken.data + needed, taken.size - needed);
        taken.size = needed;
        must(VECTOR_PUSH(extents, taken));
    }
    return placed;
}

void room_set_blocked(writer *w, const char *cause) {
    double now = clock_now();
    if (w->blocked_since > 0)
        w->run->stream->seconds_blocked += now - w->blocked_since;
    w->blocked_since = *cause ? now : 0;
    if (!strcmp(w->blocked_by, cause) || (w->link && channel_backlog(w->link) > 64 * KIB))
        return;
    snprintf(w->blocked_by, sizeof w->blocked_by, "%s", cause);
    gstage_error told;
    error_format(&told, *cause ? GSTAGE_TIMEOUT : GSTAGE_OK, 0, "%s", cause);
    if (!w->link)
        return;
    wire message = channel_message(w->link, CONTROL_BLOCKED);
    wire_error(&message, &told);
}

/* With no whole step in the store, only others' open steps could still turn into room. */
static bool others_may_free_room(const writer *w, const part *p) {
    const store *s = w->owner->store;
    if (p->bytes > s->heap.capacity / 2)
        return false;
    VECTOR_EACH (each, &w->owner->writers) {
        const writer *other = *each;
        if (other != w && other->blocked_since <= 0 && other->run != w->run &&
            (other->parts.count || other->open_steps))
            return true;
    }
    return s->stranded;
}

bool room_is_out(writer *w, part *p) {
    const store *s = w->owner->store;
    if (w->owner->encoder->jobs || (w->first && w->first != w->undispatched))
        return false;
    char cause[sizeof w->blocked_by];
    int length = snprintf(cause, sizeof cause, "the store is full, and ");
    char *rest = cause + length;
    size_t left = sizeof cause - (size_t)length;
    if (!store_explain(s, rest, left)) {
        if (!room_to_leave(w) && !others_may_free_room(w, p)) {
            gstage_error why;
            error_format(&why, GSTAGE_TOO_LARGE, 0,
                         "it does not fit into the daemon's store (%s of data, %s of index); raise "
                         "memory.host",
                         text_size(s->heap.capacity).text, text_size(s->charge_limit).text);
            writer_fail_part(w, p, GSTAGE_MISSED_REFUSED, &why);
            return true;
        }
        snprintf(rest, left, "other ranks or streams have yet to end their steps");
    }
    if (w->run->stream->drops && !p->key && !room_to_leave(w)) {
        writer_fail_part(w, p, GSTAGE_MISSED_DROPPED, NULL);
        return true;
    }
    room_set_blocked(w, cause);
    return false;
}
