/* Room in the store for a writer's steps; and what happens to a step that gets none. */
#include "daemon/ingest/ingest.h"

/* A frozen reader pins the extents that its unfinished sends lie in, so they are kept small. */
enum { MOST_EXTENT = 16 << 20, LEAST_EXTENT = 2 << 20 };

/* A writer that has waited this long is reported to its job, and then no more often than this. */
#define REPORT_AFTER_SECONDS 1.0
#define REPORT_EVERY_SECONDS 60.0

static bool make_room(writer *w) {
    const slab_info *info = &w->undispatched->record.info;
    size_t block = box_volume((int)info->ndim, info->block.count) * gstage_type_size(info->type);
    /* Running jobs are about to give back what compression saved, which may spare a step. */
    room_request request = {
        .step = w->step,
        .bytes = max_u64(block, w->own_part ? part_describe(w->own_part)->data_bytes : 0),
        .may_drop = !w->owner->encoder->jobs,
        .waited = w->blocked_since > 0 ? clock_now() - w->blocked_since : 0};
    return ledger_make_room(w->entry, &request);
}

/* Whether that much more fits, beside what the writer has to leave to others. */
static bool fits(const writer *w, size_t used, size_t more, size_t limit) {
    if (used + more <= limit / 2) /* No writer has to leave more than the other half. */
        return true;
    double share = ledger_share_to_leave(w->entry, w->step);
    return used + more + (size_t)(share * (double)limit) <= limit;
}

bool room_for_index(writer *w) {
    for (;;) {
        store_usage usage = store_measure(w->owner->store);
        if (fits(w, usage.index, 0, usage.index_limit))
            return true;
        if (!make_room(w))
            return false;
    }
}

size_t room_reserve(writer *w, const gstage_tile *tiles, size_t count, extent_list *extents) {
    store *s = w->owner->store;
    size_t capacity = w->owner->store_capacity;
    size_t most = max_u64(LEAST_EXTENT, min_u64(MOST_EXTENT, capacity / 64));
    size_t placed = 0;
    while (placed < count) {
        size_t least = gstage_chunk_bound(gstage_tile_bytes(&tiles[placed]));
        gstage_extent taken = {0};
        if (fits(w, store_measure(s).data, least, capacity))
            taken = store_take(s, least, most);
        if (!taken.size && make_room(w))
            continue;
        if (!taken.size)
            break;
        size_t needed = 0;
        for (; placed < count; placed++) {
            size_t bound = gstage_chunk_bound(gstage_tile_bytes(&tiles[placed]));
            if (needed + bound > taken.size)
                break;
            needed += bound;
        }
        store_give(s, taken.data + needed, taken.size - needed);
        taken.size = needed;
        must(VECTOR_PUSH(extents, taken));
    }
    return placed;
}

void room_set_blocked(writer *w, const char *cause) {
    double now = clock_now();
    if (!*cause && w->blocked_since > 0)
        ledger_add_totals(w->entry, (stream_totals){.blocked_seconds = now - w->blocked_since});
    if (!*cause || w->blocked_since <= 0)
        w->blocked_since = *cause ? now : 0;
    w->was_blocked |= *cause != '\0';
    if (*cause && now - w->blocked_since >= REPORT_AFTER_SECONDS &&
        (w->block_logged_at <= 0 || now - w->block_logged_at >= REPORT_EVERY_SECONDS)) {
        char text[1400];
        snprintf(text, sizeof text, "stream %s: rank %u has to wait: %s",
                 text_quote(w->stream).text, w->rank, cause);
        ledger_tell(w->entry, text);
        w->block_logged_at = now;
    }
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

void room_tell_refusal(writer *w, uint64_t step, const gstage_error *cause) {
    if (w->refused_steps > step)
        return;
    w->refused_steps = step + 1;
    gstage_error told;
    error_format(&told, cause->status, 0, "step %" PRIu64 " of stream %s is not kept: %.600s", step,
                 text_quote(w->stream).text, cause->text);
    ledger_tell(w->entry, told.text);
    if (!w->link)
        return;
    wire message = channel_message(w->link, CONTROL_STEP_REFUSED);
    wire_u64(&message, &step);
    wire_error(&message, &told);
}

/* The step that a part is of: those before it in the queue have ended. */
static uint64_t step_of(const writer *w, const part *p) {
    uint64_t step = w->progress.stored;
    for (const item *each = w->first; each != w->undispatched && each->part != p; each = each->next)
        step += each->kind == ITEM_END_STEP ? 1 : each->kind == ITEM_SKIP ? each->skipped : 0;
    return step;
}

void room_refuse(writer *w, part *p, const gstage_error *cause) {
    if (part_describe(p)->missed_because)
        return;
    part_fail(p, GSTAGE_MISSED_REFUSED);
    room_tell_refusal(w, step_of(w, p), cause);
}

/* With no owed step in the store, only others' open steps could still turn into room. */
static bool others_may_free_room(const writer *w, const part *p) {
    if (part_describe(p)->data_bytes > w->owner->store_capacity / 2)
        return false;
    uint64_t key = ledger_writer_standing(w->entry).key;
    VECTOR_EACH (each, &w->owner->writers) {
        const writer *other = *each;
        if (other->blocked_since <= 0 && (other->parts.count || other->open_steps) &&
            (strcmp(other->stream, w->stream) != 0 ||
             ledger_writer_standing(other->entry).key != key))
            return true;
    }
    return store_measure(w->owner->store).stranded;
}

bool room_is_out(writer *w, part *p) {
    if (w->owner->encoder->jobs || (w->first && w->first != w->undispatched))
        return false;
    bool leaves_room = ledger_share_to_leave(w->entry, w->step) > 0;
    char cause[sizeof w->blocked_by];
    int length = snprintf(cause, sizeof cause, "the store is full, and ");
    char *rest = cause + length;
    size_t left = sizeof cause - (size_t)length;
    if (!ledger_explain(w->entry, rest, left)) {
        if (!leaves_room && !others_may_free_room(w, p)) {
            store_usage usage = store_measure(w->owner->store);
            gstage_error why;
            error_format(&why, GSTAGE_TOO_LARGE, 0,
                         "it does not fit into the daemon's store (%s of data, %s of index); raise "
                         "memory.host",
                         text_size(usage.data_limit).text, text_size(usage.index_limit).text);
            room_refuse(w, p, &why);
            return true;
        }
        snprintf(rest, left, "other ranks or streams have yet to end their steps");
    }
    unsigned missed_because = ledger_cause_when_full(w->entry);
    if (missed_because && !part_describe(p)->key && !leaves_room) {
        part_fail(p, missed_because);
        return true;
    }
    room_set_blocked(w, cause);
    return false;
}
