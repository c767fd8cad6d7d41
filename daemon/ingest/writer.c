#include "daemon/ingest/writer.h"

#include "common/recording/tiling.h"
#include "daemon/ingest/arena.h"
#include "daemon/ingest/bounds.h"
#include "daemon/ingest/dispatch.h"
#include "daemon/ingest/early.h"
#include "daemon/ingest/host_encode.h"
#include "daemon/ingest/record.h"

#include <sys/mman.h>

/* How long the GPU of a writer that is gone gets to finish its copies. */
#define GRACE_SECONDS 1.0

struct writer {
    writer_context context;
    int pid;
    bool closed;    /* in good order, so its run is not marked as lost */
    double gone_at; /* once it has no link */
    arena *arena;
    declarations *declarations;
    queue *queue;
    admission *admission;
    dispatcher *dispatcher;
    uint64_t step_bytes;        /* of the step that it has not ended yet */
    uint64_t expected_bytes;    /* of that step, going by its blocks and by the step before */
    bool step_stays_on_node;    /* that step is not worth compressing */
    bool step_declared_missing; /* that step has declared missing values */
    control_progress sent_progress;
    bool is_recorded;
    bool wants_disk;       /* it has waited for its steps to get there */
    bool knows_disk_fails; /* it has been told why the disk takes none */
};

gstage_status writer_open(ingest_context *shared, channel *link, const control_open *request,
                          int pid, bool remote, writer **result, gstage_error *error) {
    gstage_arena flags = {.size = CONTROL_FLAG_BYTES, .exported = !remote};
    TRY(shared_memory_create(&flags, error));
    if (!remote)
        channel_attach(link, flags.fd);
    ledger_writer *entry;
    gstage_status status = ledger_open_writer(shared->ledger, request, &entry, error);
    if (status) {
        munmap(flags.data, flags.size);
        return status;
    }
    writer_standing standing = ledger_writer_standing(entry);
    writer *w = must_allocate(sizeof *w);
    w->context = (writer_context){.shared = shared,
                                  .link = link,
                                  .entry = entry,
                                  .settings = standing.settings,
                                  .rank = request->rank,
                                  .remote = remote,
                                  .foreign = !remote && request->pid != (uint64_t)pid,
                                  .flags = flags.data};
    memcpy(w->context.stream, request->stream, sizeof w->context.stream);
    w->pid = pid;
    w->is_recorded = standing.is_recorded;
    w->arena = arena_create(&w->context);
    w->declarations = declarations_create();
    w->queue = queue_create(shared->store, request->rank, request->first_step);
    w->admission = admission_create(&w->context, w->queue);
    w->dispatcher = dispatcher_create(&w->context, w->queue, w->admission);
    control_welcome welcome = {
        standing.key, config_has_relative_bound(standing.settings, request->stream),
        store_measure(shared->store).index_limit / 3, ledger_disk_trouble(shared->ledger) != NULL};
    wire message = channel_message(link, CONTROL_WELCOME);
    wire_control_welcome(&message, &welcome);
    log_line(LOG_DEBUG, "stream %s: rank %u of %u opened", text_quote(request->stream).text,
             request->rank, request->size);
    *result = w;
    return GSTAGE_OK;
}

/* Messages. Each of these leaves `message` failed if it is malformed, and then queues nothing. */

static void push_if_valid(writer *w, item *it, const wire *message) {
    if (message->failed)
        free(it);
    else
        queue_push(w->queue, it);
}

static void expect_bytes(writer *w, uint64_t bytes) {
    ingest_context *shared = w->context.shared;
    bytes = min_u64(bytes, shared->store_capacity);
    shared->step_bytes += bytes - w->expected_bytes;
    w->expected_bytes = bytes;
}

static void receive_slab(writer *w, wire *message) {
    control_slab announced = {0};
    wire_control_slab(message, &announced);
    if (message->failed)
        return;
    item *it = item_create(ITEM_SLAB);
    slab *s = &it->slab;
    s->record.info = announced.info;
    uint64_t sequence = queue_describe(w->queue)->last_sequence + 1;
    wire_require(message, arena_add_slab(w->arena, &announced, sequence, s));
    push_if_valid(w, it, message);
    if (message->failed)
        return;
    const slab_info *info = &s->record.info;
    coding wanted = config_coding(w->context.settings, w->context.stream, info->name);
    if (!w->step_bytes)
        w->step_stays_on_node =
            ledger_writer_destination(w->context.entry) == DESTINATION_THIS_NODE;
    expect_bytes(
        w, max_u64(w->expected_bytes, max_u64(w->step_bytes + slab_bytes(s), slab_block_bytes(s))));
    if (wanted.is_auto && w->step_stays_on_node && !steps_crowd_store(w->context.shared))
        wanted.codec = GSTAGE_CODEC_NONE;
    bounds_choose(s, &wanted, w->declarations);
    w->step_bytes += slab_bytes(s);
    size_t element_size = gstage_type_size(info->type);
    uint64_t step_bytes = max_u64(w->step_bytes, slab_block_bytes(s));
    if (w->is_recorded && s->codec != GSTAGE_CODEC_NONE) /* Uncompressed tiles are contiguous. */
        recording_choose_tile((int)info->ndim, info->slab.count, element_size, step_bytes,
                              s->record.tile);
    else
        tiling_choose((int)info->ndim, info->slab.count, element_size, step_bytes,
                      s->codec == GSTAGE_CODEC_NONE, s->record.tile);
    s->tile_count = tiling_count((int)info->ndim, info->slab.count, s->record.tile);
    if (s->codec == GSTAGE_CODEC_NONE)
        s->put_ranges =
            control_slab_ranges(&announced, s->record.tile, (control_memory *)w->context.flags);
}

static void receive_attribute(writer *w, wire *message) {
    attribute_record record = {0};
    wire_attribute(message, &record);
    if (message->failed)
        return;
    w->step_declared_missing |= declarations_add(w->declarations, &record);
    item *it = item_create(ITEM_ATTRIBUTE);
    snprintf(it->attribute.variable, sizeof it->attribute.variable, "%s", record.variable);
    snprintf(it->attribute.name, sizeof it->attribute.name, "%s", record.name);
    it->attribute.values_size = record.values.size;
    wire out = wire_writer(&it->attribute.record);
    wire_kind(&out, RECORD_ATTRIBUTE);
    wire_attribute(&out, &record);
    must(!out.failed);
    queue_push(w->queue, it);
}

static void receive_cancel(writer *w, wire *message) {
    item *it = item_create(ITEM_CANCEL);
    wire_u64(message, &it->cancel.block_id);
    wire_text(message, it->cancel.static_name, sizeof it->cancel.static_name);
    push_if_valid(w, it, message);
}

static void receive_withdrawal(writer *w, wire *message) {
    item *it = item_create(ITEM_WITHDRAW);
    wire_text(message, it->withdraw.static_name, sizeof it->withdraw.static_name);
    wire_bool(message, &it->withdraw.lost);
    wire_require(message, it->withdraw.static_name[0]);
    push_if_valid(w, it, message);
}

static void receive_skip(writer *w, wire *message) {
    item *it = item_create(ITEM_SKIP);
    wire_u64(message, &it->skip.steps);
    wire_require(message, it->skip.steps && it->skip.steps <= BOX_LIMIT / MAX_OPEN_STEPS &&
                              queue_describe(w->queue)->dispatch_step <= BOX_LIMIT);
    push_if_valid(w, it, message);
}

static void receive_save(writer *w, wire *message) {
    uint64_t steps = 0;
    wire_u64(message, &steps);
    ledger_save_steps(w->context.entry, steps);
    w->wants_disk = true;
}

static void receive_end_step(writer *w, bool cancelled) {
    /* A step may declare missing values after it has put their variable. */
    if (w->step_declared_missing)
        for (item *each = queue_after_last_end(w->queue, false); each; each = item_next(each))
            if (item_slab(each))
                bounds_revise(&each->slab, w->declarations);
    host_encode_choose(w->context.shared, w->queue);
    early_choose(w->context.shared, w->queue, w->step_bytes);
    item *it = item_create(ITEM_END_STEP);
    it->end_step.cancelled = cancelled;
    queue_push(w->queue, it);
    expect_bytes(w, w->step_bytes);
    w->step_bytes = 0;
    w->step_declared_missing = false;
}

static bool is_within_limits(const queue_facts *queued) {
    return queued->last_sequence - queued->last_released <= CONTROL_FLAGS &&
           queued->open_steps <= MAX_OPEN_STEPS &&
           queued->attribute_bytes <= MAX_OPEN_ATTRIBUTE_BYTES &&
           queued->step_items <= 2 * MAX_STEP_SLABS;
}

gstage_status writer_receive(writer *w, uint32_t kind, wire *message, gstage_error *error) {
    assert(w->context.link);
    control_ask ask = {0};
    uint32_t number = 0;
    wire_require(message, !w->closed || kind == CONTROL_RETURN);
    switch (message->failed ? 0 : kind) {
    case CONTROL_ASK:
        wire_control_ask(message, &ask);
        if (!message->failed)
            return arena_grant(w->arena, &ask, error);
        break;
    case CONTROL_RETURN:
        wire_u32(message, &number, MAX_SEGMENTS - 1);
        if (!message->failed)
            return arena_return(w->arena, number, error);
        break;
    case CONTROL_SLAB:
        receive_slab(w, message);
        break;
    case CONTROL_ATTRIBUTE:
        receive_attribute(w, message);
        break;
    case CONTROL_CANCEL:
        receive_cancel(w, message);
        break;
    case CONTROL_WITHDRAW:
        receive_withdrawal(w, message);
        break;
    case CONTROL_SKIP:
        receive_skip(w, message);
        break;
    case CONTROL_SAVE:
        receive_save(w, message);
        break;
    case CONTROL_END_STEP:
    case CONTROL_CANCEL_STEP:
        receive_end_step(w, kind == CONTROL_CANCEL_STEP);
        break;
    case CONTROL_CLOSE:
        w->closed = true;
        ledger_disconnect_writer(w->context.entry, WRITER_CLOSED);
        break;
    default:
        message->failed = true;
    }
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "message %u from the writer is malformed", kind);
    if (!is_within_limits(queue_describe(w->queue)))
        return FAIL(error, GSTAGE_TOO_LARGE, "the writer sent more than it may have outstanding");
    return GSTAGE_OK;
}

/* The way into the store. */

bool writer_dispatch(writer *w) {
    if (!dispatcher_run(w->dispatcher))
        return false;
    /* The bytes of a writer that is gone may never come. Nothing from there on is kept. */
    if (!w->context.link && clock_now() >= w->gone_at + GRACE_SECONDS) {
        queue_discard_from(queue_describe(w->queue)->undispatched);
        w->closed = false;
        dispatcher_run(w->dispatcher);
    }
    return true;
}

static void store_step(writer *w, part_list *parts) {
    if (ledger_end_step(w->context.entry, parts))
        return;
    gstage_error cause;
    error_format(&cause, GSTAGE_TOO_LARGE, 0,
                 "its attributes and static variables would take more than their share of the "
                 "daemon's %s of index; raise memory.host",
                 text_size(store_measure(w->context.shared->store).index_limit).text);
    admission_report_refusal(w->admission, queue_describe(w->queue)->recorded_steps - 1, &cause);
}

static void store_item(writer *w, item *it) {
    if (it->kind == ITEM_END_STEP)
        store_step(w, &it->end_step.parts);
    else if (it->kind == ITEM_SKIP)
        ledger_skip_steps(w->context.entry, it->skip.steps);
    else
        record_item(it);
}

/* Takes the items out of the queue that are done, and stores them if `keeps` is set. */
static bool retire_items(writer *w, bool keeps) {
    for (item *it; (it = queue_release(w->queue));) {
        if (it->kind != ITEM_SLAB)
            continue;
        early_end(w->context.shared, &it->slab);
        arena_remove_slab(w->arena, &it->slab);
    }
    bool any = false;
    for (item *it; (it = queue_record(w->queue)); any = true)
        if (keeps && !it->discarded)
            store_item(w, it);
    for (item *it; (it = queue_retire(w->queue)); any = true) {
        if (it->kind == ITEM_SLAB)
            host_encode_free(w->context.shared, &it->slab);
        item_destroy(it);
    }
    return any;
}

bool writer_retire(writer *w) {
    return retire_items(w, true);
}

static void send_disk_trouble(writer *w) {
    const char *trouble = w->wants_disk ? ledger_disk_trouble(w->context.shared->ledger) : NULL;
    if (!trouble || !*trouble == !w->knows_disk_fails || channel_backlog(w->context.link) > 4 * KIB)
        return;
    w->knows_disk_fails = *trouble;
    gstage_error told;
    error_format(&told, *trouble ? GSTAGE_TIMEOUT : GSTAGE_OK, 0, "%s", trouble);
    wire message = channel_message(w->context.link, CONTROL_DISK);
    wire_error(&message, &told);
}

void writer_send_progress(writer *w) {
    channel *link = w->context.link;
    if (!link)
        return;
    send_disk_trouble(w);
    const queue_facts *queued = queue_describe(w->queue);
    writer_standing standing = ledger_writer_standing(w->context.entry);
    control_progress now = {queued->last_released, queued->stored_steps,
                            min_u64(standing.delivered, queued->stored_steps), standing.dropped,
                            min_u64(standing.on_disk, queued->stored_steps)};
    if (!memcmp(&now, &w->sent_progress, sizeof now) || channel_backlog(link) > 4 * KIB)
        return;
    w->sent_progress = now;
    wire message = channel_message(link, CONTROL_PROGRESS);
    wire_control_progress(&message, &now);
}

writer_status writer_describe(const writer *w) {
    const queue_facts *queued = queue_describe(w->queue);
    const admission_facts *admitted = admission_describe(w->admission);
    arena_traffic traffic = arena_measure(w->arena);
    return (writer_status){.stream = w->context.stream,
                           .rank = w->context.rank,
                           .pid = w->pid,
                           .connected = w->context.link,
                           .stored_steps = queued->stored_steps,
                           .open_steps = queued->open_steps,
                           .blocked_since = admitted->blocked_since,
                           .blocked_by = admitted->blocked_by,
                           .put_bytes = traffic.bytes,
                           .path = traffic.path};
}

/* The end. */

void writer_disconnect(writer *w) {
    assert(w->context.link);
    w->context.link = NULL;
    w->gone_at = clock_now();
    expect_bytes(w, 0);
    bool lost_steps = admission_describe(w->admission)->was_blocked || w->step_bytes;
    if (!w->closed)
        ledger_disconnect_writer(w->context.entry, lost_steps ? WRITER_LOST_STEPS : WRITER_LOST);
    /* A step that it did not end is of no use, and must not wait for the store. */
    queue_discard_from(queue_after_last_end(w->queue, true));
}

bool writer_is_finished(const writer *w) {
    return !w->context.link && queue_is_empty(w->queue);
}

void writer_give_up(writer *w) {
    ledger_lose_steps(w->context.entry, queue_describe(w->queue)->open_steps);
    w->closed = true;
}

void writer_destroy(writer *w) {
    const queue_facts *queued = queue_describe(w->queue);
    queue_discard_from(queued->undispatched);
    while (queued->undispatched)
        queue_mark_dispatched(w->queue);
    retire_items(w, false);
    dispatcher_destroy(w->dispatcher);
    admission_destroy(w->admission);
    queue_destroy(w->queue);
    ledger_leave(w->context.entry, !w->closed);
    arena_destroy(w->arena);
    munmap((void *)w->context.flags, CONTROL_FLAG_BYTES);
    declarations_destroy(w->declarations);
    free(w);
}
