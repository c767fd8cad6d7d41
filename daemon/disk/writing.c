/* Carrying out a batch, on the writing thread. */
#include "daemon/disk/batch.h"

#include "common/recording/blobs.h"
#include "daemon/disk/files.h"

#include <unistd.h>

enum { BLOCK_BYTES = 4096 };

typedef struct writing {
    batch *batch;
    open_log *log;
    const planned_step *step; /* that is being written */
    part_rows rows;
    VECTOR(blob_ref) tiles;
    /* The page that is being filled, unless it has no bits. */
    const planned_step *last_in_page;
    step_word word;
    page_row page[WINDOW_STEPS];
} writing;

static uint64_t id_of(const open_log *log) {
    return appender_describe(log->appender).log;
}

/* Counts a new blob to a step's segment. */
static blob_ref count_blob(writing *w, const planned_step *step, blob_ref blob) {
    batch *b = w->batch;
    if (step->owner->is_recorded || !blob.size)
        return blob;
    if (b->notes.count) {
        note *open = &b->notes.items[b->notes.count - 1];
        if (open->kind == NOTE_STRETCH && open->cohort == step->owner->id &&
            open->stretch.segment == step->segment &&
            open->stretch.bytes.address + open->stretch.bytes.size == blob.address) {
            open->stretch.bytes.size += blob.size;
            open->stretch.last = step->number;
            return blob;
        }
    }
    stretch bytes = {id_of(w->log), blob.address, blob.size};
    must(VECTOR_PUSH(&b->notes,
                     (note){step->owner->id, NOTE_STRETCH, false,
                            .stretch = {step->segment, step->number, step->number, bytes}}));
    return blob;
}

static void end_page(writing *w) {
    const planned_step *step = w->last_in_page;
    if (!w->word.bits)
        return;
    page_row rows[WINDOW_STEPS];
    size_t count = 0;
    for (size_t i = 0; i < WINDOW_STEPS; i++)
        if (w->word.bits & step_bit(i))
            rows[count++] = w->page[i];
    blob_ref blob = appender_add_blob(w->log->appender, rows, count * sizeof *rows, NULL);
    count_blob(w, step, blob);
    page made = {w->word.window, w->word.bits, w->word.bits, id_of(w->log), blob};
    if (blob.size) /* Otherwise the commit is going to fail. */
        must(VECTOR_PUSH(&w->batch->notes, (note){step->owner->id, NOTE_PAGE,
                                                  step->owner->is_recorded, .page = made}));
    w->word.bits = 0;
}

/* The new page of a window begins with the rows of the old one. If that is damaged they are left
 * out, and their steps are found to be lost when they are read. */
static void begin_page(writing *w) {
    w->word.window = w->step->number / WINDOW_STEPS;
    const page *old = saved_cohort_find_page(w->step->owner, w->word.window);
    if (!old || !(old->kept & w->step->kept))
        return;
    blob_reader *reader = blob_reader_create(w->log->directory, false);
    must(reader);
    buffer bytes = {0};
    gstage_error cause;
    gstage_status status = blob_read(reader, old->log, old->rows, &bytes, &cause);
    if (status && status != GSTAGE_CORRUPT)
        appender_fail(w->log->appender, &cause);
    w->word.bits = status ? 0 : old->kept & w->step->kept;
    for (size_t i = 0, row = 0; i < WINDOW_STEPS && !status; i++)
        if (old->bits & step_bit(i))
            memcpy(&w->page[i], bytes.items + row++ * sizeof(page_row), sizeof(page_row));
    free(bytes.items);
    blob_reader_destroy(reader);
}

static void add_gap(appender *a, const saved_cohort *s, recorded_gap gap) {
    if (gap.first < gap.end)
        appender_add_entry(a, &(journal_entry){.kind = JOURNAL_GAP, .serial = s->id, .gap = gap});
}

/* Returns true if it has made the recorder, and has given it the description. */
static bool make_recorder(appender *a, saved_cohort *s) {
    if (s->recorder)
        return false;
    s->recorder = run_recorder_create(a, s->id);
    must(s->recorder);
    recorded_run first = s->description;
    first.state = RECORDED_OPEN;
    run_recorder_describe(s->recorder, &first);
    return true;
}

static void write_part(writing *w, const planned_part *p) {
    appender *a = w->log->appender;
    w->tiles.count = 0;
    for (size_t i = 0; i < p->tile_count; i++) {
        planned_tile *tile = &w->batch->tiles.items[p->first_tile + i];
        const uint64_t *checksum = tile->lacks_checksum ? NULL : &tile->blob.checksum;
        if (tile->chunk)
            tile->blob = count_blob(w, w->step,
                                    appender_add_blob(a, tile->chunk, tile->blob.size, checksum));
        must(VECTOR_PUSH(&w->tiles, tile->blob.address ? tile->blob : (blob_ref){0}));
    }
    if (!w->step->is_whole)
        return;
    blob_ref blob = appender_add_part(a, p->records, w->tiles.items, w->tiles.count);
    must(VECTOR_PUSH(&w->rows, (listed_part){p->rank, p->key, count_blob(w, w->step, blob)}));
}

static void write_step(writing *w) {
    const planned_step *step = w->step;
    saved_cohort *s = step->owner;
    if (w->word.bits && (w->last_in_page->owner != s || !step->is_whole ||
                         w->word.window != step->number / WINDOW_STEPS))
        end_page(w);
    w->rows.count = 0;
    for (size_t i = 0; i < step->part_count; i++)
        write_part(w, &w->batch->parts.items[step->first_part + i]);
    if (!step->is_whole)
        return;
    make_recorder(w->log->appender, s);
    if (step->has_all_versions)
        run_recorder_forget_versions(s->recorder);
    add_gap(w->log->appender, s, step->gap);
    uint32_t ranks = (uint32_t)(s->ranks.count / sizeof(uint32_t));
    recorded_step added =
        run_recorder_add_step(s->recorder, step->number, ranks, w->rows.items, w->rows.count);
    if (memcmp(&added.base, &s->base, sizeof s->base) != 0)
        count_blob(w, w->step, s->base = added.base);
    count_blob(w, w->step, added.parts);
    if (!w->word.bits)
        begin_page(w);
    w->page[step->number % WINDOW_STEPS] = (page_row){id_of(w->log), added.parts, added.base};
    w->word.bits |= step_bit(step->number);
    w->last_in_page = step;
}

static void write_steps(batch *b, log_kind kind) {
    writing w = {.batch = b, .log = &b->disk->logs[kind]};
    VECTOR_EACH (each, &b->steps) {
        w.step = each;
        if (each->owner->is_recorded == (kind == LOG_RECORDING))
            write_step(&w);
    }
    end_page(&w);
    free(w.rows.items);
    free(w.tiles.items);
    /* A commit fills up the last block, and the next one may then continue the stretch. */
    for (size_t i = b->notes.count; i-- > 0 && kind == LOG_SPILL;) {
        if (b->notes.items[i].kind != NOTE_STRETCH)
            continue;
        stretch *last = &b->notes.items[i].stretch.bytes;
        last->size = round_up(last->address + last->size, BLOCK_BYTES) - last->address;
        break;
    }
}

static void add_states(const batch *b, appender *a) {
    VECTOR_EACH (each, &b->states)
        note_append(a, &(note){each->owner->id, NOTE_STATE, each->owner->is_recorded,
                               .state = {each->bytes.items, each->bytes.count}});
}

/* A state is there twice from the start, since without one the cohort's steps would be unknown. */
static void fill_spill_log(batch *b, appender *a) {
    if (b->restarts_journal)
        appender_restart_journal(a);
    add_states(b, a);
    for (size_t i = 0; b->restarts_journal && i < b->disk->layout.cohorts.count; i++)
        saved_cohort_append_notes(b->disk->layout.cohorts.items[i], a);
    write_steps(b, LOG_SPILL);
    for (uint32_t kind = NOTE_STRETCH; kind >= NOTE_PAGE; kind--)
        VECTOR_EACH (each, &b->notes)
            if (each->kind == kind)
                note_append(a, each);
    bool has_new_state = b->restarts_journal;
    VECTOR_EACH (each, &b->states)
        has_new_state |= !each->owner->is_in_journal;
    if (has_new_state)
        add_states(b, a);
}

static void fill_recording(batch *b, appender *a) {
    VECTOR_EACH (each, &b->descriptions) {
        saved_cohort *s = each->owner;
        bool has_ended = s->description.state != RECORDED_OPEN;
        bool is_described = make_recorder(a, s) && !has_ended;
        add_gap(a, s, each->gap);
        if (!is_described)
            run_recorder_describe(s->recorder, &s->description);
    }
    write_steps(b, LOG_RECORDING);
}

static gstage_status write_log(batch *b, log_kind kind, gstage_error *error) {
    disk_context *d = b->disk;
    TRY(files_open_log(d, kind, 0, error));
    appender *a = d->logs[kind].appender;
    size_t notes = b->notes.count;
    (kind == LOG_SPILL ? fill_spill_log : fill_recording)(b, a);
    if (!b->steps.count)
        appender_add_entry(a, &(journal_entry){.kind = JOURNAL_ALIVE});
    gstage_status status = appender_commit(a, error);
    b->notes.count = status ? notes : b->notes.count;
    return status;
}

/* Room is given back even if the readers' places could not be saved, as on a disk that is full. */
static void give_room_back(batch *b) {
    const open_log *log = &b->disk->logs[LOG_SPILL];
    VECTOR_EACH (each, &b->holes)
        files_punch(log->directory, *each);
    VECTOR_EACH (each, &b->punched)
        if (!files_measure(log->directory, each))
            each->punched = each->size;
    VECTOR_EACH (each, &b->removed) {
        if (log->appender && each->log == id_of(log) &&
            each->number == appender_describe(log->appender).file)
            appender_end_file(log->appender);
        unlink(recording_file_path(log->directory, each->log, each->number).text);
    }
}

/* A directory that has been moved still takes what is written to its open files. */
static bool close_if_vanished(batch *b) {
    bool any = false;
    for (log_kind kind = 0; kind < LOG_KINDS; kind++) {
        if (!files_log_has_vanished(b->disk, kind))
            continue;
        files_close_log(b->disk, kind, false);
        any = b->logs[kind].has_vanished = true;
    }
    for (log_kind kind = 0; kind < LOG_KINDS && any; kind++)
        (void)FAIL(&b->logs[kind].failure, GSTAGE_NOT_FOUND, "its files have vanished");
    return any;
}

void batch_write(batch *b) {
    disk_context *d = b->disk;
    open_log *spill = &d->logs[LOG_SPILL];
    log_outcome *outcome = b->logs;
    if (!close_if_vanished(b)) {
        if (outcome[LOG_RECORDING].is_used)
            write_log(b, LOG_RECORDING, &outcome[LOG_RECORDING].failure);
        if (outcome[LOG_SPILL].is_used && !b->closes_spill_log)
            write_log(b, LOG_SPILL, &outcome[LOG_SPILL].failure);
        close_if_vanished(b);
    }
    give_room_back(b);
    if (spill->appender && !outcome[LOG_SPILL].failure.status &&
        (b->restarts_journal || b->closes_spill_log)) {
        VECTOR_EACH (each, &d->taken)
            unlink(files_name_taken(spill->directory, *each, id_of(spill)).text);
        d->taken.count = 0;
        if (b->closes_spill_log)
            files_close_log(d, LOG_SPILL, true);
    }
    if (b->measures_recordings || outcome[LOG_RECORDING].has_vanished)
        b->earlier_recordings = files_measure_recordings(d);
}
