/* Moves the writers' queues on, records what is done, and ends a writer once its queue is empty. */
#include "daemon/ingest/ingest.h"

#include <sys/mman.h>

static void record_slab(item *slab) {
    tile_row *rows = must_allocate(slab->tile_count * sizeof *rows);
    const stored_tile *tiles = part_describe(slab->part)->tiles;
    for (size_t i = 0; i < slab->tile_count; i++)
        rows[i] = tiles[slab->record.first_tile + i].row;
    slab->record.rows = (span){(const char *)rows, slab->tile_count * sizeof *rows};
    if (slab->tile_count)
        bounds_note_scalar(&slab->record, tiles[slab->record.first_tile].chunk, rows[0].chunk_size);
    wire out = wire_writer(&slab->bytes);
    wire_kind(&out, RECORD_SLAB);
    wire_slab_record(&out, &slab->record);
    if (slab->codec == GSTAGE_CODEC_BOUNDED) {
        wire_kind(&out, RECORD_BOUND);
        wire_bound(&out, &slab->error_bound);
    }
    must(!out.failed);
    free(rows);
}

static void record(item *done) {
    part *p = done->part;
    if (done->kind == ITEM_WITHDRAW) {
        (done->lost ? part_mark_lost : part_withdraw)(p);
        return;
    }
    if (part_describe(p)->missed_because)
        return;
    if (done->kind == ITEM_SLAB)
        record_slab(done);
    span records = {done->bytes.items, done->bytes.count};
    (done->kind == ITEM_ATTRIBUTE ? part_replace_records : part_add_records)(p, records);
}

static void end_step(writer *w, item *end) {
    if (end->kind == ITEM_SKIP) {
        ledger_skip_steps(w->entry, end->skipped);
    } else if (!ledger_end_step(w->entry, &end->parts)) {
        gstage_error cause;
        error_format(&cause, GSTAGE_TOO_LARGE, 0,
                     "its attributes and static variables would take more than their share of the "
                     "daemon's %s of index; raise memory.host",
                     text_size(store_measure(w->owner->store).index_limit).text);
        room_tell_refusal(w, w->progress.stored, &cause);
    }
    w->open_steps--;
    w->progress.stored += end->kind == ITEM_SKIP ? end->skipped : 1;
}

static void dequeue(writer *w) {
    item *done = w->first;
    w->first = done->next;
    parts_destroy(&done->parts);
    w->owner->copied_bytes -= done->copy_size;
    free(done->copy);
    free(done->bytes.items);
    free(done);
}

static void release(writer *w) {
    for (item *done; (done = w->unreleased) != w->undispatched && !done->readers;) {
        w->unreleased = done->next;
        w->progress.released = max_u64(w->progress.released, done->ticket);
        if (done->segment)
            done->segment->slabs--;
        w->open_attribute_bytes -= done->values_size;
    }
}

static bool retire(writer *w) {
    release(w);
    bool any = false;
    for (item *done; (done = w->first) != w->unreleased && !done->jobs; any = true) {
        if (done->kind == ITEM_END_STEP || done->kind == ITEM_SKIP)
            end_step(w, done);
        else if (done->part)
            record(done);
        dequeue(w);
    }
    return any;
}

static void tell_progress(writer *w) {
    writer_standing standing = ledger_writer_standing(w->entry);
    w->progress.delivered = standing.delivered;
    w->progress.dropped = standing.dropped;
    if (!memcmp(&w->progress, &w->told, sizeof w->told) || channel_backlog(w->link) > 4 * KIB)
        return;
    w->told = w->progress;
    wire message = channel_message(w->link, CONTROL_PROGRESS);
    wire_control_progress(&message, &w->told);
}

static void writer_destroy(writer *w) {
    while (w->first)
        dequeue(w);
    parts_destroy(&w->parts);
    map_clear(&w->parts_by_key);
    ledger_leave(w->entry, !w->closed);
    arena_close(w);
    munmap((void *)w->flags, CONTROL_FLAG_BYTES);
    fill_close(w);
    free(w);
}

void ingest_advance(ingest *in) {
    in->turn++;
    for (bool again = true; again;) {
        again = in->awaits_flags = false;
        VECTOR_EACH (each, &in->writers)
            retire(*each);
        for (size_t i = 0; i < in->writers.count; i++) {
            writer *w = in->writers.items[(i + in->turn) % in->writers.count];
            writer_dispatch(w);
            again |= retire(w);
        }
        for (size_t i = in->writers.count; i-- > 0;) {
            writer *w = in->writers.items[i];
            if (w->link || w->first)
                continue;
            VECTOR_REMOVE(&in->writers, i, 1);
            writer_destroy(w);
            again = true;
        }
    }
    VECTOR_EACH (each, &in->writers)
        if ((*each)->link)
            tell_progress(*each);
}

void ingest_give_up(ingest *in) {
    VECTOR_EACH (each, &in->writers) {
        ledger_lose_steps((*each)->entry, (*each)->open_steps);
        (*each)->closed = true;
    }
}

void ingest_close(ingest *in) {
    VECTOR_EACH (each, &in->writers)
        writer_destroy(*each);
    free(in->writers.items);
}
