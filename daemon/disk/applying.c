/* What has come of a batch, back on the loop thread. */
#include "daemon/disk/batch.h"

static void apply_note(disk_layout *layout, saved_cohort *s, const note *n) {
    bool is_added = saved_cohort_apply(s, n);
    if (n->kind != NOTE_STRETCH)
        return;
    const stretch *bytes = &n->stretch.bytes;
    blob_ref place = {.address = bytes->address};
    if (!layout_find_file(layout, bytes->log, blob_file(place)))
        must(VECTOR_PUSH(&layout->files, (spill_file){bytes->log, blob_file(place), .size = 0}));
    spill_file *file = layout_find_file(layout, bytes->log, blob_file(place));
    file->size = max_u64(file->size, blob_offset(place) + bytes->size);
    file->stretches += is_added;
}

static void apply_step(const batch *b, const planned_step *step) {
    saved_cohort *s = step->owner;
    log_name log = {b->disk->logs[s->is_recorded].id, s->is_recorded};
    for (size_t i = 0; i < step->part_count; i++) {
        const planned_part *p = &b->parts.items[step->first_part + i];
        if (p->key) /* Versions leave memory only together with their steps. */
            continue;
        for (size_t j = 0; j < p->tile_count; j++) {
            const planned_tile *tile = &b->tiles.items[p->first_tile + j];
            part_set_address(p->part, log, tile->number, tile->blob.address, tile->blob.checksum);
        }
        if (step->is_whole)
            part_mark_saved(p->part, log);
    }
    if (step->is_whole) {
        s->written_below = step->number + 1;
        if (b->logs[LOG_SPILL].failure.status)
            cohort_note_unlisted(s->cohort, step->number);
        cohort_note_saved(s->cohort, step->number);
    } else {
        cohort_note_chunks(s->cohort, step->number);
    }
}

/* After a failure, the log's recorders may remember blobs that are not there. */
static void start_afresh(saved_cohort *s, bool has_vanished) {
    run_recorder_destroy(s->recorder);
    s->recorder = NULL;
    s->continues = false;
    s->planned_below = s->written_below;
    if (!has_vanished)
        return;
    s->is_described &= s->description.state != RECORDED_OPEN;
    s->pages.count = s->state.count = 0;
    VECTOR_EACH (each, &s->segments)
        free(each->stretches.items);
    s->segments.count = 0;
}

static void apply_vanishing(const batch *b, log_kind kind) {
    disk_context *d = b->disk;
    char cause[500];
    snprintf(cause, sizeof cause, "files in %s have been removed or moved",
             text_quote(d->logs[kind].directory).text);
    if (kind == LOG_SPILL)
        d->layout.files.count = d->taken.count = 0;
    ledger_lose_disk(d->ledger, kind == LOG_RECORDING, cause);
}

static void apply_logs(const batch *b) {
    disk_context *d = b->disk;
    for (log_kind kind = 0; kind < LOG_KINDS; kind++) {
        open_log *log = &d->logs[kind];
        appender_facts facts =
            log->appender ? appender_describe(log->appender) : (appender_facts){0};
        log->id = facts.log;
        log->bytes = facts.journal_bytes + (kind == LOG_RECORDING ? facts.data_bytes : 0);
        log->committed_at = b->logs[kind].is_used ? clock_now() : log->committed_at;
    }
    VECTOR_EACH (each, &b->punched) {
        spill_file *file = layout_find_file(&d->layout, each->log, each->number);
        file->punched = min_u64(each->punched, file->size);
    }
    if (b->measures_recordings || b->logs[LOG_RECORDING].has_vanished)
        d->earlier_recordings = b->earlier_recordings;
}

void batch_apply(batch *b) {
    disk_context *d = b->disk;
    const log_outcome *outcome = b->logs;
    apply_logs(b);
    saved_cohort *s = NULL;
    VECTOR_EACH (each, &b->notes) {
        s = s && s->id == each->cohort ? s : layout_find(&d->layout, each->cohort);
        if (!outcome[s->is_recorded].failure.status)
            apply_note(&d->layout, s, each);
    }
    VECTOR_EACH (each, &b->steps)
        if (!outcome[each->owner->is_recorded].failure.status)
            apply_step(b, each);
    VECTOR_EACH (each, &b->descriptions)
        each->owner->is_described = !outcome[LOG_RECORDING].failure.status;
    for (size_t i = 0; i < b->states.count && !outcome[LOG_SPILL].failure.status; i++) {
        const planned_state *state = &b->states.items[i];
        state->owner->is_in_journal = state->bytes.count;
        state->owner->noted_changes = state->changes;
    }
    VECTOR_EACH (each, &d->layout.cohorts) {
        const log_outcome *own = &outcome[(*each)->is_recorded];
        (*each)->first_planned = 0;
        (*each)->is_in_journal &= d->logs[LOG_SPILL].id != 0;
        if (own->failure.status)
            start_afresh(*each, own->has_vanished);
        if ((*each)->cohort && b->restarts_journal && outcome[LOG_SPILL].is_used &&
            !outcome[LOG_SPILL].failure.status)
            cohort_note_listed((*each)->cohort);
    }
    for (log_kind kind = 0; kind < LOG_KINDS; kind++)
        if (outcome[kind].has_vanished)
            apply_vanishing(b, kind);
    if (b->settles && !outcome[LOG_SPILL].failure.status && !outcome[LOG_RECORDING].failure.status)
        ledger_note_settled(d->ledger);
}

void batch_clear(batch *b) {
    VECTOR_EACH (each, &b->parts)
        part_destroy(each->part);
    VECTOR_EACH (each, &b->states)
        free(each->bytes.items);
    void *arrays[] = {b->steps.items,        b->parts.items,   b->tiles.items,
                      b->states.items,       b->holes.items,   b->punched.items,
                      b->descriptions.items, b->removed.items, b->notes.items};
    for (size_t i = 0; i < LENGTH(arrays); i++)
        free(arrays[i]);
    *b = (batch){.disk = b->disk};
}
