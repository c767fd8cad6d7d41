/* What goes into the next batch. */
#include "daemon/disk/batch.h"

#include <sys/random.h>

/* A segment has this share of the limit. It repeats the attributes and static variables, so it is
 * also at least this many times as large as those. */
enum { SEGMENTS = 64, VERSIONS_IN_SEGMENT = 8 };

/* What the format adds to a part and to a commit, at most. */
enum { PART_EXTRA = 256, COMMIT_EXTRA = 16 << 10 };

static const run *run_of(const saved_cohort *s) {
    return s->cohort ? cohort_describe(s->cohort)->run : NULL;
}

/* Freeing */

/* A page lies with the step that was last added to it, and may outlast that. */
static bool has_needed_page(const saved_cohort *s, const segment *g) {
    for (size_t i = VECTOR_PLACE(&s->pages, 0, g->first / WINDOW_STEPS);
         i < s->pages.count && s->pages.items[i].window <= g->last / WINDOW_STEPS; i++) {
        const page *p = &s->pages.items[i];
        if (p->kept & step_set_word(run_steps_on_disk(run_of(s)), p->window) &&
            segment_has_address(g, p->log, p->rows.address))
            return true;
    }
    return false;
}

static bool is_needed(const saved_cohort *s, const segment *g) {
    if (!run_of(s))
        return s->state.count;
    return cohort_needs(s->cohort, g->first, g->last) || has_needed_page(s, g);
}

/* The cohort's state says from which step on the disk has any. Gaps after that are in the pages. */
static void plan_gaps(batch *b, saved_cohort *s, const segment *g) {
    const step_set *on_disk = run_steps_on_disk(run_of(s));
    uint64_t first = max_u64(g->first, step_set_from(on_disk, 0));
    for (size_t i = VECTOR_PLACE(&s->pages, 0, first / WINDOW_STEPS);
         first <= g->last && i < s->pages.count &&
         s->pages.items[i].window <= g->last / WINDOW_STEPS;
         i++) {
        page *p = &s->pages.items[i];
        p->kept &= step_set_word(on_disk, p->window);
        must(VECTOR_PUSH(&b->notes, (note){s->id, NOTE_PAGE, s->is_recorded, .page = *p}));
        b->logs[LOG_SPILL].is_used = true;
    }
}

static void free_segment(batch *b, saved_cohort *s, segment *g) {
    if (run_of(s))
        plan_gaps(b, s, g);
    VECTOR_EACH (each, &g->stretches) {
        spill_file *file = layout_find_file(&b->disk->layout, each->log,
                                            blob_file((blob_ref){.address = each->address}));
        if (!file)
            continue;
        file->stretches--;
        must(VECTOR_PUSH(&b->holes, *each));
    }
    free(g->stretches.items);
    s->continues &= g->id != s->segment;
}

/* Steps mostly go in their order, so unless `is_thorough` this looks only at the first pages. */
static void prune_pages(saved_cohort *s, bool is_thorough) {
    const run *r = run_of(s);
    size_t kept = 0;
    size_t seen = 0;
    for (; !s->state.count && seen < s->pages.count && (is_thorough || !kept); seen++) {
        page *p = &s->pages.items[seen];
        p->kept &= r ? step_set_word(run_steps_on_disk(r), p->window) : 0;
        if (p->kept)
            s->pages.items[kept++] = *p;
    }
    VECTOR_REMOVE(&s->pages, kept, seen - kept);
}

/* A file that loses its last stretch is removed, and needs no holes. */
static void plan_files(batch *b) {
    disk_layout *layout = &b->disk->layout;
    for (size_t i = layout->files.count; i-- > 0;) {
        if (layout->files.items[i].stretches)
            continue;
        must(VECTOR_PUSH(&b->removed, layout->files.items[i]));
        VECTOR_REMOVE(&layout->files, i, 1);
    }
    size_t kept = 0;
    const spill_file *previous = NULL;
    VECTOR_EACH (each, &b->holes) {
        const spill_file *file =
            layout_find_file(layout, each->log, blob_file((blob_ref){.address = each->address}));
        if (!file)
            continue;
        b->holes.items[kept++] = *each;
        if (file != previous)
            must(VECTOR_PUSH(&b->punched, *file));
        previous = file;
    }
    b->holes.count = kept;
}

bool batch_plan_freeing(batch *b) {
    saved_cohorts *all = &b->disk->layout.cohorts;
    for (size_t i = all->count; i-- > 0;) {
        saved_cohort *s = all->items[i];
        size_t kept = 0;
        VECTOR_EACH (each, &s->segments) {
            if (is_needed(s, each))
                s->segments.items[kept++] = *each;
            else
                free_segment(b, s, each);
        }
        s->segments.count = kept;
        prune_pages(s, false);
        if (run_of(s) || s->is_in_journal || s->state.count)
            continue;
        VECTOR_REMOVE(all, i, 1);
        saved_cohort_destroy(s);
    }
    plan_files(b);
    return b->holes.count || b->removed.count;
}

bool batch_make_room(const batch *b) {
    for (disk_tier tier = DISK_UNOWED; tier < (b->is_pressing ? DISK_TIERS : DISK_DROPPABLE);
         tier++)
        VECTOR_EACH (s, &b->disk->layout.cohorts)
            VECTOR_EACH (each, &(*s)->segments)
                if (run_of(*s) && cohort_needs((*s)->cohort, each->first, each->last) &&
                    cohort_give_way((*s)->cohort, each->first, each->last, tier))
                    return true;
    return false;
}

/* Steps */

typedef struct planner {
    batch *batch;
    uint64_t most, room;
    size_t index_bytes, most_index;
    cohort *cohort;  /* whose versions are being visited */
    part_list parts; /* of the step that is being planned */
    VECTOR(save_request) damaged;
} planner;

static saved_cohort *saved_cohort_of(disk_context *d, cohort *c) {
    const cohort_facts *facts = cohort_describe(c);
    if (facts->user)
        return facts->user;
    uint64_t id = 0;
    while (!id)
        must(getrandom(&id, sizeof id, 0) >= 0 || errno == EINTR);
    saved_cohort *s = layout_add(&d->layout, id);
    s->cohort = c;
    s->is_recorded = facts->is_recorded;
    cohort_acquire(c);
    cohort_set_user(c, s);
    return s;
}

/* Brings the description up to date. Returns whether the log has to be given it. */
static bool describe(saved_cohort *s) {
    const cohort_facts *facts = cohort_describe(s->cohort);
    recorded_run *to = &s->description;
    size_t rank_bytes = facts->ranks.count * sizeof(uint32_t);
    if (!to->size) {
        *to = (recorded_run){.key = facts->key,
                             .given_id = facts->marks.given_id,
                             .resumed = facts->marks.resumed,
                             .opened_ms = recording_time_ms() - (uint64_t)(facts->age * 1e3),
                             .size = run_describe(facts->run)->size};
        snprintf(to->stream, sizeof to->stream, "%s", facts->stream);
    }
    if (s->ranks.count != rank_bytes) {
        s->ranks.count = 0;
        must(buffer_append(&s->ranks, facts->ranks.items, rank_bytes));
        to->ranks = (span){s->ranks.items, s->ranks.count};
        to->nonce = facts->marks.nonce;
        s->is_described = false;
    }
    if (s->is_recorded && to->state == RECORDED_OPEN && cohort_has_ended(s->cohort)) {
        to->state = run_was_cut_short(facts->run, &to->lost_rank) ? RECORDED_LOST : RECORDED_CLOSED;
        to->steps = run_describe(facts->run)->end;
        cohort_close(s->cohort);
        s->is_described = false;
    }
    return !s->is_described;
}

static recorded_gap gap_before(const saved_cohort *s, uint64_t end) {
    const cohort_facts *facts = cohort_describe(s->cohort);
    uint64_t first = max_u64(s->planned_below, facts->first_step);
    if (!s->is_recorded || first >= end)
        return (recorded_gap){0};
    /* Steps give way only after they have been recorded. */
    unsigned because = run_missed_because(facts->run, first, end) & ~GSTAGE_MISSED_EXPIRED;
    return (recorded_gap){first, end, because ? because : GSTAGE_MISSED_DROPPED};
}

static void plan_description(void *context, cohort *c) {
    batch *b = context;
    if (cohort_describe(c)->is_restored)
        return;
    saved_cohort *s = saved_cohort_of(b->disk, c);
    if (!describe(s))
        return;
    must(VECTOR_PUSH(&b->descriptions,
                     (planned_description){s, gap_before(s, s->description.steps)}));
    b->logs[LOG_RECORDING].is_used = true;
}

/* Whether the log that the cohort is writing has the tile's chunk. */
static bool is_written(const planner *p, const part_facts *facts, const stored_tile *tile) {
    return tile->address && facts->log.id == p->batch->disk->logs[facts->log.is_recording].id;
}

static uint64_t count_new_bytes(const planner *p, const part *whole) {
    const part_facts *facts = part_describe(whole);
    uint64_t bytes = facts->records.size + facts->tile_count * sizeof(blob_ref) + PART_EXTRA;
    for (const stored_tile *tile = facts->tiles; tile < facts->tiles + facts->tile_count; tile++)
        bytes += is_written(p, facts, tile) ? 0 : tile->row.chunk_size;
    return bytes;
}

static bool has_landed(const stored_tile *tile) {
    return tile->home && piece_describe(tile->home) == PIECE_LANDED;
}

/* Takes every tile; or, unless `is_whole`, the new chunks that the batch has room for. */
static void plan_part(planner *p, part *from, bool is_whole) {
    batch *b = p->batch;
    const part_facts *facts = part_describe(from);
    planned_part added = {from, facts->rank, facts->key, facts->records, b->tiles.count, 0};
    for (size_t i = 0; i < facts->tile_count; i++) {
        const stored_tile *tile = &facts->tiles[i];
        bool is_new = !is_written(p, facts, tile);
        if (!is_whole && (!is_new || !has_landed(tile))) {
            b->awaits_landing |= is_new && tile->home;
            continue;
        }
        b->lacks_room |= !is_whole && b->bytes + tile->row.chunk_size > p->room;
        if (!is_whole && (b->bytes >= p->most || b->bytes + tile->row.chunk_size > p->room))
            break;
        blob_ref blob = {is_new ? 0 : tile->address, tile->row.chunk_size, tile->checksum};
        must(VECTOR_PUSH(
            &b->tiles, (planned_tile){i, is_new ? tile->chunk : NULL, blob, tile->lacks_checksum}));
        b->bytes += is_whole ? 0 : blob.size;
    }
    added.tile_count = b->tiles.count - added.first_tile;
    if (!is_whole && !added.tile_count)
        return;
    part_acquire(from);
    must(VECTOR_PUSH(&b->parts, added));
}

static void plan_parts(planner *p, planned_step step) {
    batch *b = p->batch;
    step.first_part = b->parts.count;
    VECTOR_EACH (each, &p->parts)
        plan_part(p, *each, step.is_whole);
    step.part_count = b->parts.count - step.first_part;
    if (!step.part_count)
        return;
    describe(step.owner);
    must(VECTOR_PUSH(&b->steps, step));
    b->logs[step.owner->is_recorded].is_used = true;
}

static void collect_part(void *context, part *found) {
    planner *p = context;
    if (cohort_has_rank(p->cohort, part_describe(found)->rank))
        must(VECTOR_PUSH(&p->parts, found));
}

static bool are_parts_ready(planner *p, const save_request *request) {
    VECTOR_EACH (each, &p->parts) {
        if (part_has_landed(*each))
            continue;
        p->batch->awaits_landing = true;
        if (part_is_damaged(*each))
            must(VECTOR_PUSH(&p->damaged, *request));
        return false;
    }
    return true;
}

static bool plan_whole_step(planner *p, saved_cohort *s, const save_request *request,
                            uint64_t own_bytes) {
    batch *b = p->batch;
    const run *r = run_of(s);
    uint64_t segment_bytes =
        max_u64(b->disk->limit / SEGMENTS, VERSIONS_IN_SEGMENT * s->version_bytes);
    bool continues = s->continues && request->step >= s->planned_below &&
                     (s->is_recorded || s->segment_bytes < segment_bytes);
    size_t own = p->parts.count;
    run_visit_versions(r, request->step, continues ? s->planned_below : 0, collect_part, p);
    uint64_t bytes = own_bytes;
    for (size_t i = own; i < p->parts.count; i++)
        bytes += count_new_bytes(p, p->parts.items[i]);
    b->lacks_room |= b->bytes + bytes > p->room;
    if (b->bytes + bytes > p->room || !are_parts_ready(p, request))
        return false;
    if (!continues) {
        s->segment++;
        s->segment_bytes = 0;
        s->version_bytes = bytes - own_bytes;
    }
    uint64_t window = request->step / WINDOW_STEPS;
    plan_parts(p, (planned_step){s, request->step, s->segment, true, !continues,
                                 step_set_word(run_steps_on_disk(r), window),
                                 .gap = gap_before(s, request->step)});
    cohort_close(s->cohort);
    s->continues = true;
    s->first_planned = s->first_planned ? s->first_planned : request->step + 1;
    s->planned_below = request->step + 1;
    s->segment_bytes += bytes;
    b->bytes += bytes;
    VECTOR_EACH (each, &p->parts)
        p->index_bytes += part_describe(*each)->index_bytes;
    return true;
}

/* A step that is larger than a batch goes in pieces, so that its memory comes free in pieces too.
 */
static bool plan_step(void *context, const save_request *request) {
    planner *p = context;
    batch *b = p->batch;
    b->is_full |= b->bytes >= p->most || p->index_bytes >= p->most_index;
    /* Chunks of the newest steps must not take the room that older ones are waiting for. */
    if (b->is_full || (b->lacks_room && !request->is_whole))
        return false;
    saved_cohort *s = saved_cohort_of(b->disk, request->cohort);
    p->cohort = request->cohort;
    p->parts.count = 0;
    for (size_t i = 0; i < request->part_count; i++)
        collect_part(p, request->parts[i]);
    uint64_t bytes = 0;
    VECTOR_EACH (each, &p->parts)
        bytes += count_new_bytes(p, *each);
    size_t before = b->steps.count;
    if (!request->is_whole || bytes > 2 * p->most)
        plan_parts(p,
                   (planned_step){s, request->step, .segment = segment_of_chunks(request->step)});
    if (!request->is_whole || b->steps.count > before)
        return !request->is_whole;
    return plan_whole_step(p, s, request, bytes);
}

void batch_plan_steps(batch *b, uint64_t most, uint64_t room) {
    disk_context *d = b->disk;
    planner p = {.batch = b,
                 .most = most,
                 .room = room - min_u64(room, COMMIT_EXTRA),
                 .most_index = store_measure(d->store).index_limit / 4};
    b->is_pressing = ledger_choose_saving(d->ledger, plan_step, &p);
    ledger_visit_recorded(d->ledger, plan_description, b);
    b->settles = true;
    VECTOR_EACH (each, &p.damaged)
        cohort_lose_step(each->cohort, each->step, "a GPU has failed to deliver its values");
    free(p.damaged.items);
    free((void *)p.parts.items);
}

/* States */

static void plan_state(batch *b, saved_cohort *s) {
    const run *r = run_of(s);
    planned_state state = {s, r ? cohort_describe(s->cohort)->changes : 0, {0}};
    uint64_t planned = s->first_planned ? s->first_planned - 1 : NO_STEP;
    uint64_t first = min_u64(planned, r ? step_set_from(run_steps_on_disk(r), 0) : NO_STEP);
    bool has_steps = first != NO_STEP || s->state.count;
    if (has_steps == s->is_in_journal && planned == NO_STEP &&
        (!has_steps || (state.changes == s->noted_changes && !b->restarts_journal)))
        return;
    wire out = wire_writer(&state.bytes);
    if (first != NO_STEP)
        cohort_write_state(s->cohort, first, &out);
    must(!out.failed && buffer_append(&state.bytes, s->state.items, s->state.count));
    must(VECTOR_PUSH(&b->states, state));
}

void batch_plan_states(batch *b) {
    const disk_layout *layout = &b->disk->layout;
    bool holds_steps = layout->files.count || b->steps.count;
    VECTOR_EACH (each, &layout->cohorts) {
        if (b->restarts_journal)
            prune_pages(*each, true);
        plan_state(b, *each);
        holds_steps |= (*each)->pages.count || (*each)->state.count;
    }
    bool is_open = b->disk->logs[LOG_SPILL].id;
    b->closes_spill_log = is_open && !holds_steps;
    b->logs[LOG_SPILL].is_used |=
        b->states.count || (is_open && b->restarts_journal) || b->closes_spill_log;
}
