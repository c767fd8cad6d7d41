#include "daemon/store/run.h"

#include <gstage/reader.h>

enum { RUN_CHARGE = 1024, STEP_CHARGE = 4 * sizeof(kept_step), MISSED_CAUSES = 7 };

/* Every run may have this much of attributes and static variables, whatever the others have. */
enum { LEAST_PERSISTENT_BYTES = 64 << 10 };

typedef enum member_state { MEMBER_WRITING, MEMBER_CLOSED, MEMBER_LOST } member_state;

/* A rank that came to this daemon. */
typedef struct member {
    uint32_t rank;
    member_state state;
    bool connected;
    uint64_t ended;     /* steps */
    versions *versions; /* NULL once no step can need them */
} member;

struct run {
    run_facts facts;
    store *store;
    VECTOR(member) members;
    VECTOR(kept_step) steps; /* by number, from `oldest` on */
    size_t oldest;
    uint64_t next_step; /* a lower one that is not in `steps` is gone */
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
    store_charge_index(r->store, -(int64_t)(RUN_CHARGE + r->facts.kept * STEP_CHARGE));
    free(r->steps.items);
    free(r->members.items);
    free(r);
}

const run_facts *run_describe(const run *r) {
    return &r->facts;
}

static member *find_member(const run *r, uint32_t rank) {
    VECTOR_EACH (each, &r->members)
        if (each->rank == rank)
            return each;
    return NULL;
}

bool run_has_rank(const run *r, uint32_t rank) {
    return find_member(r, rank);
}

bool run_is_connected(const run *r, uint32_t rank) {
    const member *found = find_member(r, rank);
    return found && found->connected;
}

bool run_lags(const run *r, uint64_t steps) {
    VECTOR_EACH (each, &r->members)
        if (each->state == MEMBER_WRITING && each->ended < steps)
            return true;
    return false;
}

/* The index in `steps` of the first one with at least this number. */
static size_t find_step(const run *r, uint64_t number) {
    return VECTOR_PLACE(&r->steps, r->oldest, number);
}

static bool is_kept(const run *r, uint64_t number) {
    size_t index = find_step(r, number);
    return index < r->steps.count && r->steps.items[index].number == number;
}

const kept_step *run_step_from(const run *r, uint64_t number) {
    size_t index = find_step(r, number);
    bool found = index < r->steps.count && r->steps.items[index].number < r->facts.whole;
    return found ? &r->steps.items[index] : NULL;
}

const kept_step *run_step_below(const run *r, uint64_t number) {
    size_t index = find_step(r, min_u64(number, r->facts.whole));
    return index > r->oldest ? &r->steps.items[index - 1] : NULL;
}

/* Frees the versions that apply only within the gap around a step that is not kept. */
static void prune_around(run *r, uint64_t number) {
    size_t index = find_step(r, number);
    uint64_t first = index > r->oldest ? r->steps.items[index - 1].number + 1 : 0;
    uint64_t end = index < r->steps.count ? r->steps.items[index].number : UINT64_MAX;
    bool none_needed = !r->facts.writing && !r->facts.kept;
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

void run_remove_step(run *r, uint64_t number, unsigned missed_because) {
    size_t index = find_step(r, number);
    kept_step *steps = r->steps.items;
    assert(index < r->steps.count && steps[index].number == number);
    note_gone(r, number, number + 1, missed_because);
    r->facts.counts.dropped += (missed_because & GSTAGE_MISSED_DROPPED) != 0;
    r->facts.counts.refused += (missed_because & GSTAGE_MISSED_REFUSED) != 0;
    VECTOR_EACH (each, &steps[index].parts)
        r->facts.bytes -= part_bytes(*each);
    parts_destroy(&steps[index].parts);
    store_charge_index(r->store, -STEP_CHARGE);
    r->facts.kept--;
    if (index - r->oldest > r->steps.count - index) { /* the shorter side moves */
        VECTOR_REMOVE(&r->steps, index, 1);
    } else {
        memmove(steps + r->oldest + 1, steps + r->oldest, (index - r->oldest) * sizeof *steps);
        r->oldest++;
    }
    if (2 * r->oldest >= r->steps.count) {
        VECTOR_REMOVE(&r->steps, 0, r->oldest);
        r->oldest = 0;
    }
    prune_around(r, number);
}

static void remove_steps(run *r, uint64_t first, uint64_t end, unsigned missed_because) {
    for (size_t index;
         (index = find_step(r, first)) < r->steps.count && r->steps.items[index].number < end;)
        run_remove_step(r, r->steps.items[index].number, missed_because);
}

static void recount(run *r) {
    run_facts *f = &r->facts;
    f->whole = f->end = UINT64_MAX;
    f->ranks = (uint32_t)r->members.count;
    f->writing = f->connected = 0;
    uint64_t furthest = 0;
    VECTOR_EACH (each, &r->members) {
        f->whole = min_u64(f->whole, each->ended);
        furthest = max_u64(furthest, each->ended);
        f->connected += each->connected;
        f->has_lost_rank |= each->state == MEMBER_LOST;
        if (each->state == MEMBER_WRITING)
            f->writing++;
        else
            f->end = min_u64(f->end, each->ended);
    }
    if (furthest > f->end) {
        f->counts.cut = furthest - f->end;
        remove_steps(r, f->end, UINT64_MAX, 0);
    }
}

void run_join(run *r, uint32_t rank, uint64_t first_step) {
    assert(!find_member(r, rank) && r->members.count < r->facts.size);
    member added = {rank, MEMBER_WRITING, true, first_step, versions_create(r->store)};
    must(VECTOR_PUSH(&r->members, added));
    recount(r);
    if (!first_step)
        return;
    remove_steps(r, 0, first_step, 0);
    note_gone(r, 0, first_step, GSTAGE_MISSED_DAEMON_LOST);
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
    versions_add(from->versions, p, from->ended);
    return fits;
}

/* The step that a rank's part belongs in, or NULL if that is gone. */
static kept_step *step_for(run *r, uint64_t number) {
    if (number >= r->next_step && number < r->facts.end) {
        must(VECTOR_PUSH(&r->steps, (kept_step){.number = number}));
        store_charge_index(r->store, STEP_CHARGE);
        r->next_step = number + 1;
        r->facts.kept++;
        r->facts.counts.written++;
    }
    return is_kept(r, number) ? &r->steps.items[find_step(r, number)] : NULL;
}

static void keep_part(run *r, kept_step *home, part *p, double now) {
    part_seal(p);
    must(VECTOR_PUSH(&home->parts, p));
    home->time = now;
    home->data_bytes += part_describe(p)->data_bytes;
    r->facts.bytes += part_bytes(p);
    r->facts.last_step_bytes = home->data_bytes;
}

bool run_end_step(run *r, uint32_t rank, part_list *parts, double now) {
    member *from = find_member(r, rank);
    assert(from && from->state == MEMBER_WRITING);
    uint64_t number = from->ended;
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
    else if (has_versions && number && !is_kept(r, number - 1))
        prune_around(r, number - 1); /* Those that were replaced may apply to no kept step. */
    from->ended++;
    recount(r);
    return fits;
}

void run_skip_steps(run *r, uint32_t rank, uint64_t count) {
    member *from = find_member(r, rank);
    uint64_t first = from->ended;
    from->ended += count;
    remove_steps(r, first, from->ended, 0);
    note_gone(r, first, from->ended, GSTAGE_MISSED_DROPPED);
    if (from->ended > r->next_step) {
        r->facts.counts.written += from->ended - r->next_step;
        r->facts.counts.skipped += from->ended - r->next_step;
        r->next_step = from->ended;
    }
    recount(r);
}

void run_disconnect(run *r, uint32_t rank) {
    find_member(r, rank)->connected = false;
    recount(r);
}

void run_leave(run *r, uint32_t rank, bool lost) {
    member *leaver = find_member(r, rank);
    assert(leaver->state == MEMBER_WRITING);
    leaver->state = lost ? MEMBER_LOST : MEMBER_CLOSED;
    leaver->connected = false;
    recount(r);
    if (!r->facts.kept)
        prune_around(r, 0);
}

/* A rank that closed while others went on has cut the run short, just as a lost one has. */
bool run_was_cut_short(const run *r, uint32_t *rank) {
    bool lost = false;
    VECTOR_EACH (each, &r->members) {
        if (each->state == MEMBER_WRITING || each->ended != r->facts.end || lost)
            continue;
        *rank = each->rank;
        lost = each->state == MEMBER_LOST;
    }
    return lost || r->facts.counts.cut;
}

uint64_t run_check_base(const run *r, uint64_t step, uint64_t base) {
    VECTOR_EACH (each, &r->members)
        if (base > step + 1 && each->versions && versions_changed_after(each->versions, step))
            return 0;
    return base;
}

void run_visit_versions(const run *r, uint64_t step, uint64_t base, part_visitor *visit,
                        void *context) {
    VECTOR_EACH (each, &r->members)
        if (each->versions)
            versions_visit(each->versions, base, step, visit, context);
}
