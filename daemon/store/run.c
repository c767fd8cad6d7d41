/* A run of a simulation: its ranks on this daemon, and its steps as they become whole. */
#include "daemon/store/store.h"

enum { RUN_CHARGE = sizeof(run) + 256, STEP_CHARGE = 4 * sizeof(step) };

member *run_member(const run *r, uint32_t rank) {
    VECTOR_EACH (each, &r->members)
        if (each->rank == rank)
            return each;
    return NULL;
}

size_t run_find_step(const run *r, uint64_t number) {
    return VECTOR_PLACE(&r->steps, r->oldest, number);
}

/* How many versions were put at or before the step. */
static size_t versions_through(const lasting *item, uint64_t step_number) {
    size_t low = 0;
    for (size_t high = item->versions.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (item->versions.items[middle]->step <= step_number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const part *lasting_at(const lasting *item, uint64_t step_number) {
    size_t count = versions_through(item, step_number);
    return count ? item->versions.items[count - 1] : NULL;
}

/* Frees the versions that no step, kept or still to come, can show. */
static void prune_lasting(store *s, run *r) {
    bool has_steps = r->oldest < r->steps.count;
    uint64_t oldest = has_steps ? r->steps.items[r->oldest].number : r->next_step;
    VECTOR_EACH (item, &r->lasting) {
        size_t stale = item->versions.count;
        if (has_steps || r->writing)
            stale = max_u64(versions_through(item, oldest), 1) - 1;
        for (size_t i = 0; i < stale; i++)
            part_destroy(s, item->versions.items[i]);
        VECTOR_REMOVE(&item->versions, 0, stale);
    }
}

static void note_gone(run *r, uint64_t first, uint64_t end, unsigned missed_because) {
    for (int cause = 0; cause < MISSED_CAUSES; cause++) {
        if (!(missed_because >> cause & 1))
            continue;
        r->gone[cause].first = r->gone[cause].end ? min_u64(r->gone[cause].first, first) : first;
        r->gone[cause].end = max_u64(r->gone[cause].end, end);
    }
    r->stream->changed = true;
}

static void count_loss(run *r, unsigned missed_because) {
    r->stream->dropped += (missed_because & GSTAGE_MISSED_DROPPED) != 0;
    r->stream->refused += (missed_because & GSTAGE_MISSED_REFUSED) != 0;
}

void run_remove_step(store *s, run *r, size_t index, unsigned missed_because) {
    step *steps = r->steps.items;
    note_gone(r, steps[index].number, steps[index].number + 1, missed_because);
    count_loss(r, missed_because);
    parts_destroy(s, &steps[index].parts);
    s->charged -= STEP_CHARGE;
    if (index + 1 == r->steps.count) {
        r->steps.count--;
    } else {
        memmove(steps + r->oldest + 1, steps + r->oldest, (index - r->oldest) * sizeof *steps);
        r->oldest++;
    }
    if (2 * r->oldest >= r->steps.count) {
        VECTOR_REMOVE(&r->steps, 0, r->oldest);
        r->oldest = 0;
    }
    prune_lasting(s, r);
}

static void recount(store *s, run *r) {
    r->whole = r->end = UINT64_MAX;
    r->writing = 0;
    VECTOR_EACH (each, &r->members) {
        r->whole = min_u64(r->whole, each->sealed);
        if (each->state == MEMBER_WRITING)
            r->writing++;
        else
            r->end = min_u64(r->end, each->sealed);
    }
    while (r->oldest < r->steps.count && r->steps.items[r->steps.count - 1].number >= r->end)
        run_remove_step(s, r, r->steps.count - 1, 0);
    r->stream->changed = true;
}

static bool has_lost_member(const run *r) {
    VECTOR_EACH (each, &r->members)
        if (each->state == MEMBER_LOST)
            return true;
    return false;
}

static run *run_create(store *s, stream *owner, uint32_t size, uint64_t id) {
    run *r = must_allocate(sizeof *r);
    *r = (run){.stream = owner, .id = id, .size = size, .numbered_here = !id};
    /* Ranks on other nodes must arrive at the same number, so only a lone one can use the clock. */
    if (!id)
        r->id = max_u64(owner->last_run + 1, size == 1 ? clock_epoch_microseconds() : 0);
    owner->last_run = r->id;
    VECTOR_EACH (each, &owner->cursors)
        r->was_seen |= (*each)->attached;
    must(VECTOR_PUSH(&owner->runs, r));
    s->charged += RUN_CHARGE;
    return r;
}

gstage_status run_join(store *s, stream *owner, uint32_t rank, uint32_t size, uint64_t id,
                       uint64_t first_step, run **result, gstage_error *error) {
    run *r = owner->runs.count ? owner->runs.items[owner->runs.count - 1] : NULL;
    const member *before = r ? run_member(r, rank) : NULL;
    if (before && before->connected)
        return FAIL(error, GSTAGE_REFUSED, "stream %s already has a writer of rank %u",
                    text_quote(owner->name).text, rank);
    bool same_id = r && (id ? id == r->id : r->numbered_here && !has_lost_member(r));
    bool awaited = same_id && !before && r->members.count < r->size;
    if (awaited && size != r->size && (id || r->writing))
        return FAIL(error, GSTAGE_CONFLICT,
                    "stream %s: rank %u says that there are %u ranks, but rank %u said %u",
                    text_quote(owner->name).text, rank, size, r->members.items[0].rank, r->size);
    if (!awaited || size != r->size) {
        if (id && id <= owner->last_run)
            return FAIL(error, GSTAGE_REFUSED,
                        "stream %s has had run %" PRIu64 ", so rank %u cannot open run %" PRIu64
                        ": a new run needs a higher id",
                        text_quote(owner->name).text, owner->last_run, rank, id);
        r = run_create(s, owner, size, id);
    }
    must(VECTOR_PUSH(&r->members, (member){rank, MEMBER_WRITING, true, first_step}));
    if (first_step) {
        while (r->oldest < r->steps.count && r->steps.items[r->oldest].number < first_step)
            run_remove_step(s, r, r->oldest, 0);
        note_gone(r, 0, first_step, GSTAGE_MISSED_DAEMON_LOST);
        r->next_step = max_u64(r->next_step, first_step);
    }
    recount(s, r);
    *result = r;
    return GSTAGE_OK;
}

/* One that did not fit stays as an empty version: an outdated one must not show through. */
static void keep_lasting(store *s, run *r, part *p) {
    lasting *item = NULL;
    for (size_t i = 0; i < r->lasting.count && !item; i++)
        if (r->lasting.items[i].key == p->key && r->lasting.items[i].rank == p->rank)
            item = &r->lasting.items[i];
    if (!item) {
        must(VECTOR_PUSH(&r->lasting, (lasting){.rank = p->rank, .key = p->key}));
        item = &r->lasting.items[r->lasting.count - 1];
    }
    if (p->missed_because)
        part_empty(s, p);
    part_seal(s, p);
    must(VECTOR_PUSH(&item->versions, p));
}

/* The step that a rank's part belongs in, or NULL if that is gone. */
static step *step_for(store *s, run *r, uint64_t number, unsigned missed_because) {
    if (number >= r->next_step && number < r->end) {
        must(VECTOR_PUSH(&r->steps, (step){.number = number, .age = s->ages++}));
        s->charged += STEP_CHARGE;
        r->next_step = number + 1;
        r->stream->steps_in++;
    }
    size_t index = run_find_step(r, number);
    if (index == r->steps.count || r->steps.items[index].number != number)
        return NULL;
    if (!missed_because)
        return &r->steps.items[index];
    run_remove_step(s, r, index, missed_because);
    return NULL;
}

void run_seal(store *s, run *r, uint32_t rank, part_list *parts) {
    uint64_t number = run_member(r, rank)->sealed++;
    unsigned missed_because = 0;
    VECTOR_EACH (each, parts)
        missed_because |= (*each)->missed_because;
    step *home = step_for(s, r, number, missed_because);
    VECTOR_EACH (each, parts) {
        if ((*each)->key && number < r->end) {
            keep_lasting(s, r, *each);
        } else if (home) {
            part_seal(s, *each);
            must(VECTOR_PUSH(&home->parts, *each));
        } else {
            part_destroy(s, *each);
        }
    }
    free(parts->items);
    *parts = (part_list){0};
    recount(s, r);
}

void run_leave(store *s, run *r, uint32_t rank, member_state how) {
    member *leaver = run_member(r, rank);
    leaver->state = how;
    leaver->connected = false;
    recount(s, r);
    prune_lasting(s, r);
}

void run_destroy(store *s, run *r) {
    for (size_t i = r->oldest; i < r->steps.count; i++) {
        parts_destroy(s, &r->steps.items[i].parts);
        s->charged -= STEP_CHARGE;
    }
    VECTOR_EACH (item, &r->lasting)
        parts_destroy(s, &item->versions);
    s->charged -= RUN_CHARGE;
    free(r->lasting.items);
    free(r->steps.items);
    free(r->members.items);
    free(r);
}
