#include "client/reader/worker/assembly.h"

#include "common/codec/chunk.h"

/* For how long a worker that has nothing else to do waits for ranks that are behind rank 0. */
#define PATIENCE_SECONDS 0.05

enum { MOST_HOMES = 1 << 16 };

#define EVERY_DAEMON UINTPTR_MAX

void assembler_free(assembler *a) {
    map_clear(&a->homes);
    free(a->reports.items);
}

static uintptr_t bit_of(const dealer *d) {
    return (uintptr_t)1 << d->link->id % 64;
}

static uint64_t key_of(const deal *d) {
    return chunk_checksum(d->stream, strlen(d->stream)) ^ d->at.run;
}

static void ask_for_parts(dealers *all, const dealer *from, uintptr_t homes) {
    DEALERS_EACH(each, all) {
        if (each == from)
            continue;
        each->link->answered = false;
        if (!(homes & bit_of(each)))
            continue;
        memcpy(each->stream, from->deal.stream, sizeof each->stream);
        each->at = from->deal.at;
        dealer_ask_with(all, each, WANT_PARTS, from->deal.progress);
    }
}

static bool has_part_in(const dealer *d, const dealer *from, uintptr_t homes) {
    return d == from || (homes & bit_of(d) && d->want == WANT_PARTS && !d->has_left);
}

/* What the daemons that were asked have said so far. */
typedef struct replies {
    bool is_complete, has_fresh_work;
    bool is_cut_short;
    uintptr_t homes;
} replies;

static replies gather_reports(assembler *a, dealers *all, const dealer *from, uintptr_t homes) {
    replies seen = {.is_complete = true};
    uint64_t end = UINT64_MAX;
    uint64_t most_steps = 0;
    a->reports.count = 0;
    DEALERS_EACH(each, all) {
        seen.has_fresh_work |= dealer_is_usable(each) && each->supply == SUPPLY_FRESH;
        if (!has_part_in(each, from, homes)) {
            each->link->answered = false; /* That would be an answer about another step. */
            continue;
        }
        daemon_report report = daemon_link_report(each->link, all->state);
        report.in_run = 0; /* A daemon's loss is reported elsewhere. */
        report.had_step = false;
        seen.is_complete &= each->has_replied || !dealer_is_awaited(each);
        all->is_out_of_memory |= !VECTOR_PUSH(&a->reports, report);
        const seek_answer *answer = &report.answer;
        if (!report.answered || answer->kind == ANSWER_ABSENT)
            continue;
        seen.homes |= bit_of(each);
        seen.is_cut_short |= answer->kind == ANSWER_LOST;
        end = answer->kind == ANSWER_CLOSED ? min_u64(end, answer->steps) : end;
        most_steps = max_u64(most_steps, answer->steps);
    }
    seen.is_cut_short |= most_steps > end;
    return seen;
}

/* Returns FATE_TAKEN while nothing is certain. */
static uint32_t judge(const step_agreement *so_far, position wanted, uintptr_t homes) {
    if (so_far->kind == AGREEMENT_STEP && so_far->at.step == wanted.step)
        return FATE_OPENED;
    if (so_far->kind == AGREEMENT_STEP || so_far->kind == AGREEMENT_ASK)
        return FATE_GONE;
    /* Ranks may seem to have been abandoned only because their daemon was not asked. */
    bool is_certain = so_far->cause || homes == EVERY_DAEMON;
    if (so_far->kind == AGREEMENT_WRITER_LOST && is_certain)
        return so_far->cause && so_far->at.step > wanted.step ? FATE_GONE : FATE_CUT_OFF;
    return FATE_TAKEN;
}

/* The next deal of the run goes to the same daemons, or to all if that has not been enough. */
static void remember_homes(assembler *a, uint64_t key, uintptr_t homes) {
    if (a->homes.count == MOST_HOMES)
        map_clear(&a->homes);
    map_put(&a->homes, key, (void *)homes); /* NOLINT(performance-no-int-to-ptr) */
}

uint32_t assembler_run(assembler *a, dealers *all, dealer *from, deadline *limit,
                       step_agreement *result) {
    const deal *d = &from->deal;
    seek_request question = {.target = d->at, .aim = SEEK_NUMBER};
    uint64_t key = d->progress.size ? key_of(d) : 0;
    uintptr_t homes = d->progress.size ? (uintptr_t)map_get(&a->homes, key) : 0;
    homes = d->progress.size && !homes ? EVERY_DAEMON : homes;
    ask_for_parts(all, from, homes);
    for (double end = clock_now() + PATIENCE_SECONDS;;) {
        replies seen = gather_reports(a, all, from, homes);
        if (d->at.step == RUN_END && seen.is_complete)
            return seen.is_cut_short ? FATE_CUT_OFF : FATE_FINISHED;
        *result = step_agreement_reach(a->reports.items, a->reports.count, &question);
        uint32_t fate = d->at.step == RUN_END ? FATE_TAKEN : judge(result, d->at, homes);
        bool is_hopeless = seen.is_complete && (seen.has_fresh_work || clock_now() >= end);
        if (fate == FATE_TAKEN && is_hopeless)
            fate = FATE_POSTPONED;
        if (fate != FATE_TAKEN && homes)
            remember_homes(a, key, fate == FATE_OPENED ? seen.homes : 0);
        if (fate != FATE_TAKEN)
            return fate;
        if (deadline_check(limit) == GSTAGE_INTERRUPTED || all->state->rejection.status)
            return FATE_RETURNED;
        session_listen(all->session, seen.is_complete ? clock_wait_ms(end, DEADLINE_SLICE_MS)
                                                      : DEADLINE_SLICE_MS);
    }
}
