/* Moves the writers' queues on, records what is done, and ends a writer once its queue is empty. */
#include "daemon/ingest/ingest.h"

#include <sys/mman.h>

static void record_slab(item *slab) {
    tile_row *rows = must_allocate(slab->tile_count * sizeof *rows);
    for (size_t i = 0; i < slab->tile_count; i++)
        rows[i] = slab->part->tiles.items[slab->record.first_tile + i].row;
    slab->record.rows = (span){(const char *)rows, slab->tile_count * sizeof *rows};
    if (slab->tile_count)
        bounds_note_scalar(&slab->record, slab->part->tiles.items[slab->record.first_tile].chunk,
                           rows[0].chunk_size);
    wire out = wire_writer(&slab->part->records);
    wire_kind(&out, RECORD_SLAB);
    wire_slab_record(&out, &slab->record);
    if (slab->codec == GSTAGE_CODEC_BOUNDED) {
        wire_kind(&out, RECORD_BOUND);
        wire_bound(&out, &slab->error_bound);
    }
    must(!out.failed);
    free(rows);
}

static void record(store *s, item *done) {
    part *p = done->part;
    if (done->kind == ITEM_SLAB) {
        record_slab(done);
    } else {
        if (done->kind == ITEM_ATTRIBUTE)
            p->records.count = 0; /* the step's last value stands */
        must(buffer_append(&p->records, done->bytes.items, done->bytes.count));
    }
    part_recharge(s, p);
}

static void dequeue(writer *w) {
    item *done = w->first;
    w->first = done->next;
    parts_destroy(w->owner->store, &done->parts);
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
        if (done->kind == ITEM_END_STEP) {
            run_seal(w->owner->store, w->run, w->rank, &done->parts);
            w->open_steps--;
            w->progress.stored++;
        } else if (done->part && !done->part->missed_because) {
            record(w->owner->store, done);
        }
        dequeue(w);
    }
    return any;
}

static void tell_progress(writer *w) {
    w->progress.delivered = run_first_owed(w->run);
    if (!memcmp(&w->progress, &w->told, sizeof w->told) || channel_backlog(w->link) > 4 * KIB)
        return;
    w->told = w->progress;
    wire message = channel_message(w->link, CONTROL_PROGRESS);
    wire_control_progress(&message, &w->told);
}

static void writer_destroy(writer *w) {
    while (w->first)
        dequeue(w);
    parts_destroy(w->owner->store, &w->parts);
    arena_close(w);
    munmap((void *)w->flags, CONTROL_FLAG_BYTES);
    fill_close(w);
    free(w);
}

static void leave_run(writer *w) {
    if (!w->closed)
        log_line(LOG_WARNING,
                 "stream %s: rank %u went away without closing, after %" PRIu64 " steps",
                 text_quote(w->run->stream->name).text, w->rank, w->progress.stored);
    run_leave(w->owner->store, w->run, w->rank, w->closed ? MEMBER_CLOSED : MEMBER_LOST);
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
            leave_run(w);
            writer_destroy(w);
            again = true;
        }
    }
    VECTOR_EACH (each, &in->writers)
        if ((*each)->link)
            tell_progress(*each);
}

void ingest_close(ingest *in) {
    VECTOR_EACH (each, &in->writers)
        writer_destroy(*each);
    free(in->writers.items);
}
