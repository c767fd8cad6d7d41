#include "daemon/store/run.h"

#include "daemon/vector.h"

#include <gstage/reader.h>

enum { RUN_CHARGE = 1024, STEP_CHARGE = 4 * sizeof(kept_step), MISSED_CAUSES = 8 };

/* Every run may have this much of attributes and static variables, whatever the others have. */
enum { LEAST_PERSISTENT_BYTES = 64 << 10 };

typedef struct member {
    member_facts facts;
    versions *versions; /* NULL once no step can need them */
} member;

struct run {
    run_facts facts;
    store *store;
    VECTOR(member) members;
    VECTOR(kept_step) steps; /* those in memory: by number, from `oldest` on */
    size_t oldest;
    step_set on_disk;
    uint64_t next_step; /* a lower one that is in neither is gone */
    size_t persistent_bytes;
    struct {
        uint64_t first, end;
    } gone[MISSED_CAUSES];
};

run *run_create(store *s, uint32_t size) {
    run *r = must_allocate(sizeof *r);
    r->facts.size = size;
    r->store = s;
    store_charge_index(s, RUN_CHARGE);
    return r;
}

void run_destroy(run *r) {
    for (size_t i = r->oldest; i < r->steps.count; i++)
        parts_destroy(&r->steps.items[i].parts);
    VECTOR_EACH (each, &r->members)
        versions_destroy(each->versions);
    store_charge_index(r->store, -(int64_t)(RUN_CHARGE + r->facts.in_memory * STEP_CHARGE));
    step_set_clear(&r->on_disk);
    free(r->steps.items);
    free(r->members.items);
    free(r);
}

const run_facts *run_describe(const run *r) {
    return &r->facts;
}

static member *find_member(const run *r, uint32_t rank) {
    VECTOR_EACH (each, &r->members)
        if (each->facts.rank == rank)
            return each;
    return NULL;
}

const member_facts *run_find_member(const run *r, uint32_t rank) {
    const member *found = find_member(r, rank);
    return found ? &found->facts : NULL;
}

bool run_lags(const run *r, uint64_t steps) {
    VECTOR_EACH (each, &r->members)
        if (each->facts.state == MEMBER_WRITING && each->facts.ended < steps)
            return true;
    return false;
}

/* The index in `steps` of the first one with at least this number. */
static size_t find_step(const run *r, uint64_t number) {
    return VECTOR_PLACE(&r->steps, r->oldest, number);
}

const kept_step *run_in_memory_from(const run *r, uint64_t number) {
    size_t index = find_step(r, number);
    return index < r->steps.count ? &r->steps.items[index] : NULL;
}

const kept_step *run_in_memory(const run *r, uint64_t number) {
    const kept_step *step = run_in_memory_from(r, number);
    return step && step->number == number ? step : NULL;
}

/* As run_step_from, whether the step is whole or not. */
static uint64_t first_kept(const run *r, uint64_t number) {
    const kept_step *step = run_in_memory_from(r, number);
    return min_u64(step ? step->number : NO_STEP, step_set_from(&r->on_disk, number));
}

uint64_t run_step_from(const run *r, uint64_t number) {
    uint64_t found = first_kept(r, number);
    return found < r->facts.whole ? found : NO_STEP;
}

uint64_t run_step_below(const run *r, uint64_t number) {
    number = min_u64(number, r->facts.whole);
    size_t index = find_step(r, number);
    uint64_t on_disk = step_set_below(&r->on_disk, number);
    if (index == r->oldest)
        return on_disk;
    return max_u64(r->steps.items[index - 1].number, on_disk == NO_STEP ? 0 : on_disk);
}

uint64_t run_count_steps(const run *r, uint64_t first) {
    uint64_t count = step_set_count(&r->on_disk, first, r->facts.whole);
    for (size_t i = find_step(r, first), end = find_step(r, r->facts.whole); i < end; i++)
        count += !step_set_has(&r->on_disk, r->steps.items[i].number);
    return count;
}

/* Frees the versions that apply only within the gap around a step that is not in memory. */
static void prune_around(run *r, uint64_t number) {
    size_t index = find_step(r, number);
    uint64_t first = index > r->oldest ? r->steps.items[index - 1].number + 1 : 0;
    uint64_t end = index < r->steps.count ? r->steps.items[index].number : UINT64_MAX;
    bool none_needed = !r->facts.writing && !r->facts.in_memory;
    VECTOR_EACH (each, &r->members) {
        if (none_needed) {
            versions_destroy(each->versions);
            each->versions = NULL;
        } else if (each->versions) {
            versions_prune(each->versions, first, end);
        }
    }
}

static void note_gone(run *r, uint64_t first, uint64_t end, unsigned missed_because) {
    for (int cause = 0; cause < MISSED_CAUSES; cause++) {
        if (!(missed_because >> cause & 1))
            continue;
        r->gone[cause].first = r->gone[cause].end ? min_u64(r->gone[cause].first, first) : first;
        r->gone[cause].end = max_u64(r->gone[cause].end, end);
    }
}

unsigned run_missed_because(const run *r, uint64_t first, uint64_t end) {
    unsigned because = 0;
    for (int cause = 0; cause < MISSED_CAUSES; cause++)
        if (r->gone[cause].first < end && r->gone[cause].end > first)
            because |= 1U << cause;
    return because;
}

static size_t part_bytes(const part *p) {
    return part_describe(p)->data_bytes + part_describe(p)->index_bytes;
}

static void free_step(run *r, uint64_t number) {
    size_t index = find_step(r, number);
    kept_step *step = &r->steps.items[index];
    assert(index < r->steps.count && step->number == number);
    VECTOR_EACH (each, &step->parts)
        r->facts.bytes -= part_bytes(*each);
    parts_destroy(&step->parts);
    store_charge_index(r->store, -STEP_CHARGE);
    r->facts.in_memory--;
    VECTOR_REMOVE_NEAR_FRONT(&r->steps, &r->oldest, index);
    prune_around(r, number);
}

static void set_on_disk(run *r, uint64_t number, bool is_on_disk) {
    (is_on_disk ? step_set_add : step_set_remove)(&r->on_disk, number);
    r->facts.on_disk = r->on_disk.count;
}

void run_remove_step(run *r, uint64_t number, unsigned missed_because) {
    note_gone(r, number, number + 1, missed_because);
    r->facts.counts.dropped += (missed_because & GSTAGE_MISSED_DROPPED) != 0;
    r->facts.counts.refused += (missed_because & GSTAGE_MISSED_REFUSED) != 0;
    r->facts.kept--;
    if (!step_set_has(&r->on_disk, number) || run_in_memory(r, number))
        free_step(r, number);
    set_on_disk(r, number, false);
}

static void remove_steps(run *r, uint64_t first, uint64_t end, unsigned missed_because) {
    for (uint64_t number; (number = first_kept(r, first)) < end;)
        run_remove_step(r, number, missed_because);
}

static void recount(run *r) {
    run_facts *f = &r->facts;
    f->whole = f->end = UINT64_MAX;
    f->ranks = (uint32_t)r->members.count;
    f->writing = f->connected = f->awaited = 0;
    f->has_lost_rank = false;
    uint64_t furthest = 0;
    VECTOR_EACH (each, &r->members) {
        f->whole = min_u64(f->whole, each->facts.ended);
        furthest = max_u64(furthest, each->facts.ended);
        f->connected += each->facts.connected;
        f->awaited += each->facts.is_restored && each->facts.state == MEMBER_WRITING;
        f->has_lost_rank |= each->facts.state == MEMBER_LOST;
        if (each->facts.state == MEMBER_WRITING)
            f->writing++;
        else
            f->end = min_u64(f->end, each->facts.ended);
    }
    if (furthest > f->end) {
        f->counts.cut = furthest - f->end;
        remove_steps(r, f->end, UINT64_MAX, 0);
    }
}

static member *add_member(run *r, member_facts facts) {
    assert(!find_member(r, facts.rank) && r->members.count < r->facts.size);
    must(VECTOR_PUSH(&r->members, (member){facts, NULL}));
    return &r->members.items[r->members.count - 1];
}

void run_join(run *r, uint32_t rank, uint64_t first_step) {
    member *joiner = find_member(r, rank);
    assert(!joiner || joiner->facts.is_restored);
    joiner = joiner ? joiner : add_member(r, (member_facts){.rank = rank});
    uint64_t had = joiner->facts.ended;
    joiner->facts = (member_facts){rank, MEMBER_WRITING, true, false, first_step};
    joiner->versions = versions_create(r->store);
    recount(r);
    if (first_step <= had)
        return;
    remove_steps(r, had, first_step, 0);
    note_gone(r, had, first_step, GSTAGE_MISSED_DAEMON_LOST);
    r->next_step = max_u64(r->next_step, first_step);
}

/* One run may have half of the index, and all together three quarters. */
static bool has_room_for(const run *r, size_t growth) {
    store_usage usage = store_measure(r->store);
    size_t own = r->persistent_bytes + growth;
    return own <= LEAST_PERSISTENT_BYTES ||
           (own <= usage.index_limit / 2 &&
            usage.persistent_index + growth <= usage.index_limit / 4 * 3);
}

/* A version that has failed still replaces the one before it, which would be outdated. Returns
 * false if there was no room for it. */
static bool keep_version(run *r, member *from, part *p) {
    const part_facts *facts = part_describe(p);
    const part *before = versions_current(from->versions, facts->key);
    size_t replaced = before ? part_describe(before)->index_bytes : 0;
    if (facts->missed_because)
        part_mark_lost(p);
    bool fits = facts->index_bytes <= replaced || has_room_for(r, facts->index_bytes - replaced);
    if (!fits && !before) {
        part_destroy(p);
        return false;
    }
    if (!fits)
        part_mark_lost(p);
    r->persistent_bytes += facts->index_bytes - replaced;
    part_seal(p);
    versions_add(from->versions, p, from->facts.ended);
    return fits;
}

/* The step that a rank's part belongs in, or NULL if that is gone. */
static kept_step *step_for(run *r, uint64_t number) {
    size_t index = find_step(r, number);
    bool is_new = number >= r->next_step && number < r->facts.end;
    if (is_new) {
        r->next_step = number + 1;
        r->facts.kept++;
        r->facts.counts.written++;
    } else if (run_in_memory(r, number)) {
        return &r->steps.items[index];
    } else if (!step_set_has(&r->on_disk, number)) {
        return NULL;
    }
    VECTOR_INSERT(&r->steps, index, (kept_step){.number = number});
    store_charge_index(r->store, STEP_CHARGE);
    r->facts.in_memory++;
    return &r->steps.items[index];
}

static void keep_part(run *r, kept_step *home, part *p, double now) {
    part_seal(p);
    must(VECTOR_PUSH(&home->parts, p));
    home->time = now;
    r->facts.bytes += part_bytes(p);
    r->facts.last_step_bytes = 0;
    VECTOR_EACH (each, &home->parts)
        r->facts.last_step_bytes += part_describe(*each)->data_bytes;
}

bool run_end_step(run *r, uint32_t rank, part_list *parts, double now) {
    member *from = find_member(r, rank);
    assert(from && from->facts.state == MEMBER_WRITING);
    uint64_t number = from->facts.ended;
    kept_step *home = step_for(r, number);
    unsigned missed_because = 0;
    bool fits = true;
    bool has_versions = false;
    VECTOR_EACH (each, parts) {
        const part_facts *facts = part_describe(*each);
        has_versions |= facts->key != 0;
        missed_because |= facts->withdrawn ? 0 : facts->missed_because;
        if (facts->key && !facts->withdrawn && number < r->facts.end)
            fits &= keep_version(r, from, *each);
        else if (!facts->key && home)
            keep_part(r, home, *each, now);
        else
            part_destroy(*each);
    }
    VECTOR_CLEAR(parts);
    missed_because |= fits ? 0 : GSTAGE_MISSED_REFUSED;
    if (home && missed_because)
        run_remove_step(r, number, missed_because);
    else if (has_versions && number && !run_in_memory(r, number - 1))
        prune_around(r, number - 1); /* Those that were replaced may apply to no such step. */
    from->facts.ended++;
    recount(r);
    return fits;
}

void run_skip_steps(run *r, uint32_t rank, uint64_t count) {
    member *from = find_member(r, rank);
    uint64_t first = from->facts.ended;
    from->facts.ended += count;
    remove_steps(r, first, from->facts.ended, 0);
    note_gone(r, first, from->facts.ended, GSTAGE_MISSED_DROPPED);
    if (from->facts.ended > r->next_step) {
        r->facts.counts.written += from->facts.ended - r->next_step;
        r->facts.counts.skipped += from->facts.ended - r->next_step;
        r->next_step = from->facts.ended;
    }
    recount(r);
}

void run_disconnect(run *r, uint32_t rank) {
    find_member(r, rank)->facts.connected = false;
    recount(r);
}

void run_leave(run *r, uint32_t rank, bool lost) {
    member *leaver = find_member(r, rank);
    assert(leaver->facts.state == MEMBER_WRITING);
    leaver->facts.state = lost ? MEMBER_LOST : MEMBER_CLOSED;
    leaver->facts.connected = false;
    recount(r);
    if (!r->facts.in_memory)
        prune_around(r, 0);
}

/* A rank that closed while others went on has cut the run short, just as a lost one has. */
bool run_was_cut_short(const run *r, uint32_t *rank) {
    bool lost = false;
    VECTOR_EACH (each, &r->members) {
        if (each->facts.state == MEMBER_WRITING || each->facts.ended != r->facts.end || lost)
            continue;
        *rank = each->facts.rank;
        lost = each->facts.state == MEMBER_LOST;
    }
    return lost || r->facts.counts.cut;
}

const step_set *run_steps_on_disk(const run *r) {
    return &r->on_disk;
}

void run_mark_on_disk(run *r, uint64_t number) {
    assert(run_in_memory(r, number));
    set_on_disk(r, number, true);
}

bool run_is_saved(const run *r, uint64_t number) {
    const kept_step *step = run_in_memory(r, number);
    for (size_t i = 0; step && i < step->parts.count; i++)
        if (!part_describe(step->parts.items[i])->is_saved)
            return false;
    return step_set_has(&r->on_disk, number);
}

void run_unload_step(run *r, uint64_t number) {
    assert(run_is_saved(r, number));
    free_step(r, number);
}

bool run_displace_step(run *r, uint64_t number) {
    bool any = false;
    VECTOR_EACH (each, &run_in_memory(r, number)->parts) {
        r->facts.bytes -= part_bytes(*each);
        any |= part_displace(*each);
        r->facts.bytes += part_bytes(*each);
    }
    return any;
}

bool run_forget_disk(run *r, uint64_t number) {
    const kept_step *step = run_in_memory(r, number);
    if (!step)
        return false;
    size_t come = 0;
    VECTOR_EACH (each, &r->members)
        come += each->facts.ended > number;
    VECTOR_EACH (each, &step->parts)
        if (part_describe(*each)->is_displaced || step->parts.count < come)
            return false;
    VECTOR_EACH (each, &step->parts)
        part_forget_disk(*each);
    set_on_disk(r, number, false);
    return true;
}

/* The steps that no known cause accounts for have died with the earlier daemon. */
static void note_lost(run *r, uint64_t first, uint64_t end) {
    if (first < end && !run_missed_because(r, end - 1, end))
        note_gone(r, first, end, GSTAGE_MISSED_DAEMON_LOST);
}

void run_restore(run *r, const member_facts *ranks, size_t count, const step_set *saved) {
    uint64_t ended = 0;
    for (size_t i = 0; i < count; i++)
        ended = max_u64(ended, add_member(r, ranks[i])->facts.ended);
    for (uint64_t number = 0; (number = first_kept(r, number)) < ended; number++)
        if (!step_set_has(saved, number))
            run_remove_step(r, number, GSTAGE_MISSED_DAEMON_LOST);
    uint64_t after = 0;
    for (uint64_t number; (number = step_set_from(saved, after)) < ended; after = number + 1) {
        note_lost(r, after, number);
        if (number < r->next_step && first_kept(r, number) != number)
            continue;
        r->facts.kept += number >= r->next_step;
        set_on_disk(r, number, true);
    }
    note_lost(r, after, ended);
    r->next_step = max_u64(r->next_step, ended);
    recount(r);
}

void run_wire_gaps(run *r, wire *w) {
    for (int cause = 0; cause < MISSED_CAUSES; cause++) {
        uint64_t range[] = {r->gone[cause].first, r->gone[cause].end};
        wire_tuple(w, LENGTH(range), range);
        if (!w->failed && range[0] < range[1])
            note_gone(r, range[0], range[1], 1U << cause);
    }
}

uint64_t run_check_base(const run *r, uint64_t step, uint64_t base) {
    VECTOR_EACH (each, &r->members)
        if (base > step + 1 && each->versions && versions_changed_after(each->versions, step))
            return 0;
    return base;
}

void run_visit_versions(const run *r, uint64_t step, uint64_t base, part_visitor *visit,
                        void *context) {
    const part_list *parts = &run_in_memory(r, step)->parts;
    VECTOR_EACH (each, &r->members) {
        bool is_in_memory = parts->count == r->members.count;
        for (size_t i = 0; i < parts->count && !is_in_memory; i++)
            is_in_memory = part_describe(parts->items[i])->rank == each->facts.rank;
        if (each->versions && is_in_memory)
            versions_visit(each->versions, base, step, visit, context);
    }
}
