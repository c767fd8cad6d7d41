#include "daemon/ingest/admission.h"

/* A frozen reader pins the extents that its unfinished sends lie in, so they are kept small. */
enum { MOST_EXTENT = 16 << 20, LEAST_EXTENT = 2 << 20 };

/* A writer that has waited this long is reported to its job, and then no more often than this. */
#define REPORT_AFTER_SECONDS 1.0
#define REPORT_EVERY_SECONDS 60.0

/* Every turn of the loop tries each writer that waits, and there may be thousands. So the words for
 * why one waits for its own reader are kept this long. */
#define CAUSE_SECONDS 0.05

struct admission {
    admission_facts facts;
    LIST_ENTRY(admission) link;
    const writer_context *writer;
    const queue *queue;
    double reported_at;             /* when its job last heard that it waits; or 0 */
    double explained_at;            /* when its cause was last put into words */
    double slowed_since;            /* when it began to wait for the disk; or 0 */
    VECTOR(uint64_t) refused_steps; /* the recent ones that have been reported */
};

admission *admission_create(const writer_context *writer, const queue *q) {
    admission *a = must_allocate(sizeof *a);
    a->writer = writer;
    a->queue = q;
    LIST_INSERT_HEAD(&writer->shared->admissions, a, link);
    return a;
}

void admission_destroy(admission *a) {
    LIST_REMOVE(a, link);
    free(a->refused_steps.items);
    free(a);
}

const admission_facts *admission_describe(const admission *a) {
    return &a->facts;
}

/* Has the ledger remove one step from the store. False if none gives way. */
static bool evict_step(const admission *a) {
    const queue_facts *queued = queue_describe(a->queue);
    const slab *next = item_slab(queued->undispatched);
    /* Running jobs are about to give back what compression saved, which may spare a step. */
    room_request request = {
        .step = queued->dispatch_step,
        .bytes = max_u64(next ? slab_block_bytes(next) : 0,
                         queued->own_part ? part_describe(queued->own_part)->data_bytes : 0),
        .may_drop = encoder_is_idle(a->writer->shared->encoder),
        .waited = a->facts.blocked_since > 0 ? clock_now() - a->facts.blocked_since : 0};
    return ledger_make_room(a->writer->entry, &request);
}

static double share_to_leave(const admission *a) {
    return ledger_share_to_leave(a->writer->entry, queue_describe(a->queue)->dispatch_step);
}

/* Whether that much more fits, beside what the writer has to leave to others. */
static bool fits(const admission *a, size_t used, size_t more, size_t limit) {
    if (used + more <= limit / 2) /* No writer has to leave more than the other half. */
        return true;
    return used + more + (size_t)(share_to_leave(a) * (double)limit) <= limit;
}

bool admission_check_index(admission *a) {
    for (;;) {
        store_usage usage = store_measure(a->writer->shared->store);
        if (fits(a, usage.index, 0, usage.index_limit))
            return true;
        if (!evict_step(a))
            return false;
    }
}

size_t admission_reserve(admission *a, const gstage_tile *tiles, size_t count,
                         extent_list *extents) {
    store *s = a->writer->shared->store;
    size_t capacity = a->writer->shared->store_capacity;
    size_t most = max_u64(LEAST_EXTENT, min_u64(MOST_EXTENT, capacity / 64));
    const queue_facts *queued = queue_describe(a->queue);
    ledger_note_open_part(a->writer->entry, queued->dispatch_step, queued->own_part);
    size_t placed = 0;
    while (placed < count) {
        size_t least = gstage_chunk_bound(gstage_tile_bytes(&tiles[placed]));
        gstage_extent taken = {0};
        if (fits(a, store_measure(s).data, least, capacity))
            taken = store_take(s, least, most);
        if (!taken.size && evict_step(a))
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
        assert(needed);
        store_give(s, taken.data + needed, taken.size - needed);
        taken.size = needed;
        must(VECTOR_PUSH(extents, taken));
    }
    return placed;
}

/* Tells the writer why it waits, or with "" that it no longer does. A writer that is not reading
 * its socket is told on a later call. */
static void send_cause(admission *a, const char *cause) {
    channel *link = a->writer->link;
    if (!strcmp(a->facts.blocked_by, cause) || (link && channel_backlog(link) > 64 * KIB))
        return;
    snprintf(a->facts.blocked_by, sizeof a->facts.blocked_by, "%s", cause);
    if (!link)
        return;
    gstage_error told;
    error_format(&told, *cause ? GSTAGE_TIMEOUT : GSTAGE_OK, 0, "%s", cause);
    wire message = channel_message(link, CONTROL_BLOCKED);
    wire_error(&message, &told);
}

static void block(admission *a, const char *cause) {
    double now = clock_now();
    if (a->facts.blocked_since <= 0)
        a->facts.blocked_since = now;
    a->facts.was_blocked = true;
    if (now - a->facts.blocked_since >= REPORT_AFTER_SECONDS &&
        (a->reported_at <= 0 || now - a->reported_at >= REPORT_EVERY_SECONDS)) {
        char text[1400];
        snprintf(text, sizeof text, "stream %s: rank %u has to wait: %s",
                 text_quote(a->writer->stream).text, a->writer->rank, cause);
        ledger_tell(a->writer->entry, text);
        a->reported_at = now;
    }
    send_cause(a, cause);
}

void admission_unblock(admission *a) {
    double since = a->slowed_since > 0 ? a->slowed_since : a->facts.blocked_since;
    if (since > 0)
        ledger_add_totals(a->writer->entry,
                          (stream_totals){.blocked_seconds = clock_now() - since});
    a->facts.blocked_since = a->slowed_since = 0;
    send_cause(a, "");
}

/* Returns false if the step was noted before. Jobs fail in any order, but none outlasts its step.
 */
static bool note_refusal(admission *a, uint64_t step) {
    for (size_t i = a->refused_steps.count; i-- > 0;) {
        if (a->refused_steps.items[i] == step)
            return false;
        if (a->refused_steps.items[i] + 1 < queue_describe(a->queue)->stored_steps)
            VECTOR_REMOVE(&a->refused_steps, i, 1);
    }
    must(VECTOR_PUSH(&a->refused_steps, step));
    return true;
}

void admission_report_refusal(admission *a, uint64_t step, const gstage_error *cause) {
    if (!note_refusal(a, step))
        return;
    gstage_error told;
    error_format(&told, cause->status, 0, "step %" PRIu64 " of stream %s is not kept: %.600s", step,
                 text_quote(a->writer->stream).text, cause->text);
    ledger_tell(a->writer->entry, told.text);
    if (!a->writer->link)
        return;
    wire message = channel_message(a->writer->link, CONTROL_STEP_REFUSED);
    wire_u64(&message, &step);
    wire_error(&message, &told);
}

void admission_refuse(admission *a, part *p, uint64_t step, const gstage_error *cause) {
    if (part_describe(p)->missed_because)
        return;
    part_fail(p, GSTAGE_MISSED_REFUSED);
    admission_report_refusal(a, step, cause);
}

static bool is_same_run(const writer_context *a, const writer_context *b) {
    return !strcmp(a->stream, b->stream) &&
           ledger_writer_standing(a->entry).key == ledger_writer_standing(b->entry).key;
}

/* The store holds no step that a reader could finish. Memory can then only come free from the
 * unfinished steps of other runs, or from sends that are still under way. */
static bool others_may_free_memory(const admission *a, const part *p) {
    const ingest_context *shared = a->writer->shared;
    if (part_describe(p)->data_bytes > shared->store_capacity / 2)
        return false;
    const admission *other;
    LIST_FOREACH (other, &shared->admissions, link) {
        const queue_facts *queued = queue_describe(other->queue);
        if (other->facts.blocked_since <= 0 && (queued->parts.count || queued->open_steps) &&
            !is_same_run(other->writer, a->writer))
            return true;
    }
    return store_measure(shared->store).stranded;
}

static void refuse_as_too_large(admission *a, part *p) {
    store_usage usage = store_measure(a->writer->shared->store);
    const char *trouble = ledger_disk_trouble(a->writer->shared->ledger);
    gstage_error cause;
    error_format(&cause, GSTAGE_TOO_LARGE, 0,
                 "it does not fit into the daemon's store (%s of data, %s of index); raise "
                 "memory.host%s%s",
                 text_size(usage.data_limit).text, text_size(usage.index_limit).text,
                 !trouble   ? ", or set disk.directory"
                 : *trouble ? ". Besides, "
                            : "",
                 trouble ? trouble : "");
    admission_refuse(a, p, queue_describe(a->queue)->dispatch_step, &cause);
}

full_outcome admission_apply_full_policy(admission *a, part *p) {
    if (ledger_awaits_disk(a->writer->entry)) {
        if (a->slowed_since <= 0)
            a->slowed_since = a->facts.blocked_since > 0 ? a->facts.blocked_since : clock_now();
        return FULL_WAIT;
    }
    /* Work that is under way may yet free memory, or store a step that can give way. */
    if (!encoder_is_idle(a->writer->shared->encoder) || queue_has_dispatched(a->queue))
        return FULL_WAIT;
    double now = clock_now();
    if (a->facts.blocked_since > 0 && now < a->explained_at + CAUSE_SECONDS &&
        ledger_has_backlog(a->writer->entry))
        return FULL_WAIT;
    a->explained_at = now;
    bool leaves_share = share_to_leave(a) > 0;
    char cause[sizeof a->facts.blocked_by];
    const char *trouble = ledger_disk_trouble(a->writer->shared->ledger);
    int length = snprintf(cause, sizeof cause, "the store is full, %.400s%sand ",
                          trouble ? trouble : "", trouble && *trouble ? ", " : "");
    char *rest = cause + length;
    size_t left = sizeof cause - (size_t)length;
    if (!ledger_explain(a->writer->entry, rest, left)) {
        if (!leaves_share && !others_may_free_memory(a, p)) {
            refuse_as_too_large(a, p);
            return FULL_PART_FAILED;
        }
        snprintf(rest, left, "other ranks or streams have yet to end their steps");
    }
    unsigned missed_because = ledger_cause_when_full(a->writer->entry);
    if (missed_because && !part_describe(p)->key && !leaves_share) {
        part_fail(p, missed_because);
        return FULL_PART_FAILED;
    }
    block(a, cause);
    return FULL_WAIT;
}
