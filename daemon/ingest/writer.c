/* A writer's life in the daemon: its opening, its messages, and its going away. */
#include "daemon/ingest/ingest.h"

#include <sys/mman.h>
#include <unistd.h>

gstage_status writer_open(ingest *in, channel *link, const control_open *request, int pid,
                          bool remote, writer **result, gstage_error *error) {
    gstage_arena flags = {.size = CONTROL_FLAG_BYTES, .exported = !remote};
    TRY(shared_memory_create(&flags, error));
    if (!remote)
        channel_attach(link, flags.fd);
    ledger_writer *entry;
    gstage_status status = ledger_open_writer(in->ledger, request, &entry, error);
    if (status) {
        munmap(flags.data, flags.size);
        return status;
    }
    writer_standing standing = ledger_writer_standing(entry);
    writer *w = must_allocate(sizeof *w);
    w->owner = in;
    w->link = link;
    w->remote = remote;
    w->foreign = !remote && request->pid != (uint64_t)pid;
    w->pid = pid;
    w->entry = entry;
    w->settings = standing.settings;
    memcpy(w->stream, request->stream, sizeof w->stream);
    w->rank = request->rank;
    w->flags = flags.data;
    w->step = w->progress.stored = request->first_step;
    must(VECTOR_PUSH(&in->writers, w));
    wire message = channel_message(link, CONTROL_WELCOME);
    wire_control_welcome(&message,
                         &(control_welcome){standing.key, config_surveys(w->settings, w->stream),
                                            store_measure(in->store).index_limit / 3});
    log_line(LOG_DEBUG, "stream %s: rank %u of %u opened", text_quote(w->stream).text, w->rank,
             request->size);
    *result = w;
    return GSTAGE_OK;
}

static item *enqueue(writer *w, item_kind kind) {
    item *added = must_allocate(sizeof *added);
    added->kind = kind;
    if (kind != ITEM_END_STEP && kind != ITEM_SKIP) {
        added->ticket = ++w->tickets;
        w->step_items++;
    }
    *(w->first ? &w->last->next : &w->first) = added;
    w->last = added;
    if (!w->undispatched)
        w->undispatched = added;
    if (!w->unreleased)
        w->unreleased = added;
    return added;
}

static void name_item(item *added, const char *variable, const char *attribute) {
    added->key = persistent_key((persistent_name){variable, attribute});
    snprintf(added->record.info.name, sizeof added->record.info.name, "%s", variable);
    snprintf(added->attribute, sizeof added->attribute, "%s", attribute);
}

static int path_of(const segment *s, bool from_gpu) {
    if (!s->arena.exported)
        return s->engine->device < 0 ? PATH_UCX_HOST : PATH_UCX_GPU;
    if (s->engine->device >= 0)
        return PATH_CUDA_IPC;
    return from_gpu ? PATH_STAGED : PATH_SHARED;
}

static void receive_slab(writer *w, wire *message) {
    control_slab slab = {0};
    wire_control_slab(message, &slab);
    if (message->failed)
        return;
    const slab_info *info = &slab.info;
    size_t size = gstage_type_size(info->type);
    uint64_t bytes = box_volume((int)info->ndim, info->slab.count) * size;
    segment *s = bytes ? &w->segments[slab.segment] : NULL;
    wire_require(message, !s || (s->engine && bytes <= min_u64(s->arena.size, GSTAGE_SLAB_BYTES) &&
                                 slab.offset <= s->arena.size - bytes && slab.offset % size == 0));
    if (message->failed)
        return;
    item *added = enqueue(w, ITEM_SLAB);
    added->record.info = *info;
    if (info->is_static)
        name_item(added, info->name, "");
    added->segment = s;
    bounds_choose(w, added);
    w->step_bytes += bytes;
    uint64_t known = max_u64(w->step_bytes, box_volume((int)info->ndim, info->block.count) * size);
    tiling_choose((int)info->ndim, info->slab.count, size, known, added->codec == GSTAGE_CODEC_NONE,
                  added->record.tile);
    added->tile_count = tiling_count((int)info->ndim, info->slab.count, added->record.tile);
    if (!s)
        return;
    s->slabs++;
    added->engine = s->engine;
    added->data = (const char *)s->arena.data + slab.offset;
    added->flagged = slab.flagged || !s->arena.exported;
    if (!s->arena.exported)
        receiver_expect(w->receivers[s->engine - w->owner->encoder->engines]);
    w->path_bytes[path_of(s, slab.from_gpu)] += bytes;
}

static void receive_attribute(writer *w, wire *message) {
    attribute_record record = {0};
    wire_attribute(message, &record);
    if (message->failed)
        return;
    fill_note_attribute(w, &record);
    item *added = enqueue(w, ITEM_ATTRIBUTE);
    name_item(added, record.variable, record.name);
    added->values_size = record.values.size;
    w->open_attribute_bytes += record.values.size;
    wire out = wire_writer(&added->bytes);
    wire_kind(&out, RECORD_ATTRIBUTE);
    wire_attribute(&out, &record);
    must(!out.failed);
}

static void receive_cancel(writer *w, wire *message) {
    uint64_t block_id = 0;
    name_buffer static_name;
    wire_u64(message, &block_id);
    wire_text(message, static_name, sizeof static_name);
    item *added = enqueue(w, ITEM_CANCEL);
    if (static_name[0])
        name_item(added, static_name, "");
    wire out = wire_writer(&added->bytes);
    wire_kind(&out, RECORD_CANCEL);
    wire_u64(&out, &block_id);
    must(!out.failed);
}

static void receive_withdrawal(writer *w, wire *message) {
    name_buffer name;
    bool lost = false;
    wire_text(message, name, sizeof name);
    wire_bool(message, &lost);
    wire_require(message, name[0]);
    if (message->failed)
        return;
    item *added = enqueue(w, ITEM_WITHDRAW);
    name_item(added, name, "");
    added->lost = lost;
}

static void receive_skip(writer *w, wire *message) {
    uint64_t count = 0;
    wire_u64(message, &count);
    wire_require(message, count && count <= BOX_LIMIT / MAX_OPEN_STEPS && w->step <= BOX_LIMIT);
    if (message->failed)
        return;
    enqueue(w, ITEM_SKIP)->skipped = count;
    w->open_steps++;
}

gstage_status writer_receive(writer *w, uint32_t kind, wire *message, gstage_error *error) {
    control_ask ask = {0};
    uint32_t number = 0;
    wire_require(message, !w->closed || kind == CONTROL_RETURN);
    switch (message->failed ? 0 : kind) {
    case CONTROL_ASK:
        wire_control_ask(message, &ask);
        if (!message->failed)
            return arena_grant(w, &ask, error);
        break;
    case CONTROL_RETURN:
        wire_u32(message, &number, MAX_SEGMENTS - 1);
        if (!message->failed)
            return arena_return(w, number, error);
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
    case CONTROL_END_STEP:
    case CONTROL_CANCEL_STEP:
        bounds_end_step(w);
        detour_choose(w);
        enqueue(w, ITEM_END_STEP)->cancelled = kind == CONTROL_CANCEL_STEP;
        w->open_steps++;
        w->step_items = w->step_bytes = 0;
        break;
    case CONTROL_CLOSE:
        w->closed = true;
        ledger_disconnect_writer(w->entry, WRITER_CLOSED);
        break;
    default:
        message->failed = true;
    }
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "message %u from the writer is malformed", kind);
    if (w->tickets - w->progress.released > CONTROL_FLAGS || w->open_steps > MAX_OPEN_STEPS ||
        w->open_attribute_bytes > MAX_OPEN_ATTRIBUTE_BYTES || w->step_items > 2 * MAX_STEP_SLABS)
        return FAIL(error, GSTAGE_TOO_LARGE, "the writer sent more than it may have outstanding");
    return GSTAGE_OK;
}

void writer_disconnect(writer *w) {
    w->link = NULL;
    w->gone_at = clock_now();
    if (!w->closed)
        ledger_disconnect_writer(w->entry,
                                 w->was_blocked || w->step_bytes ? WRITER_LOST_STEPS : WRITER_LOST);
    /* A step that it did not end is of no use, and must not wait for room. */
    item *last_end = NULL;
    for (item *each = w->undispatched; each; each = each->next)
        last_end = each->kind == ITEM_END_STEP || each->kind == ITEM_SKIP ? each : last_end;
    for (item *each = last_end ? last_end->next : w->undispatched; each; each = each->next)
        each->kind = ITEM_DISCARDED;
}
