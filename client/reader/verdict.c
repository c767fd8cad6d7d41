#include "client/reader/verdict.h"

#include <gstage/reader.h>

/* Clocks and messages are allowed to differ by this much. */
enum { SLACK_MS = 50 };

static bool is_in_run(const report *r) {
    return r->answered && r->answer.kind != ANSWER_ABSENT;
}

static bool any_is_awaited(const report *reports, size_t count) {
    for (const report *r = reports; r < reports + count; r++)
        if (r->awaited && !r->answered)
            return true;
    return false;
}

static bool is_better_offer(const seek_answer *a, const seek_answer *b, bool latest) {
    if (a->offer != b->offer)
        return a->offer > b->offer;
    return offer_prefers_newest(a->offer, latest) ? a->age_ms < b->age_ms : a->age_ms > b->age_ms;
}

/* The best run that any daemon offers, from the furthest place that any has for the reader. */
static position best_offer(const report *reports, size_t count, bool latest) {
    const seek_answer *best = NULL;
    for (const report *r = reports; r < reports + count; r++)
        if (r->answered && r->answer.offer && (!best || is_better_offer(&r->answer, best, latest)))
            best = &r->answer;
    position start = {best ? best->at.run : 0, 0};
    for (const report *r = reports; r < reports + count && best; r++)
        if (r->answered && r->answer.from.run == start.run)
            start.step = max_u64(start.step, r->answer.from.step);
    return start;
}

static verdict choose_run(const report *reports, size_t count, bool latest) {
    position start = best_offer(reports, count, latest);
    bool is_chosen = start.run && !any_is_awaited(reports, count);
    return (verdict){.kind = is_chosen ? VERDICT_ASK : VERDICT_WAIT, .at = start};
}

static verdict judge_absence(const report *reports, size_t count, bool latest) {
    bool any_answered = false;
    for (const report *r = reports; r < reports + count; r++)
        any_answered |= r->answered;
    if (!any_answered || any_is_awaited(reports, count))
        return (verdict){.kind = VERDICT_WAIT};
    return (verdict){.kind = VERDICT_RUN_GONE, .at = best_offer(reports, count, latest)};
}

typedef struct tally {
    uint32_t size, present, with_step, closed;
    uint64_t lowest, highest; /* of the steps offered, or known to be the first possible */
    uint64_t end;
    const report *first_to_end;
    bool uneven;
    unsigned missed_because;
    uint64_t nonce, age_ms;
    uint64_t counted_ms, least_uptime_ms; /* the second of daemons whose ranks are new */
    bool numbered_by_nonce, had_ended;
} tally;

static tally count_up(const report *reports, size_t count, position target) {
    tally t = {.lowest = UINT64_MAX,
               .highest = target.step,
               .end = UINT64_MAX,
               .least_uptime_ms = UINT64_MAX,
               .had_ended = true};
    for (const report *r = reports; r < reports + count; r++) {
        const seek_answer *answer = &r->answer;
        if (!is_in_run(r))
            continue;
        t.size = answer->size;
        t.present += answer->ranks;
        t.missed_because |= answer->missed_because;
        t.nonce += answer->marks.nonce;
        t.numbered_by_nonce |= answer->marks.numbered_by_nonce;
        t.had_ended &= answer->had_ended;
        t.age_ms = max_u64(t.age_ms, answer->age_ms);
        t.counted_ms = max_u64(t.counted_ms, answer->marks.counted_ms);
        if (!answer->marks.resumed && !r->had_step)
            t.least_uptime_ms = min_u64(t.least_uptime_ms, answer->uptime_ms);
        if (answer->kind == ANSWER_STEP || answer->kind == ANSWER_WAIT) {
            t.with_step += answer->kind == ANSWER_STEP ? answer->ranks : 0;
            t.lowest = min_u64(t.lowest, answer->at.step);
            t.highest = max_u64(t.highest, answer->at.step);
            continue;
        }
        t.closed += answer->ranks;
        t.uneven |= answer->kind == ANSWER_LOST || (t.first_to_end && answer->at.step != t.end);
        if (answer->at.step < t.end || (answer->at.step == t.end && answer->kind == ANSWER_LOST)) {
            t.end = answer->at.step;
            t.first_to_end = r;
        }
    }
    return t;
}

/* Whether a run that is newer than the tallied one has all of its ranks. */
static bool is_superseded(const report *reports, size_t count, uint64_t run, const tally *t) {
    const seek_answer *newest = NULL;
    for (const report *r = reports; r < reports + count; r++) {
        const seek_answer *answer = &r->answer;
        if (r->answered && answer->newest.run && answer->newest.run != run &&
            (is_in_run(r) || answer->newest.age_ms < t->age_ms) &&
            (!newest || answer->newest.age_ms < newest->newest.age_ms))
            newest = answer;
    }
    uint64_t ranks = 0;
    for (const report *r = reports; r < reports + count && newest; r++)
        ranks +=
            r->answered && r->answer.newest.run == newest->newest.run ? r->answer.newest.ranks : 0;
    return newest && ranks >= newest->newest.size;
}

/* Ranks are missing, as they never came or their daemon died, and a later run has begun. */
static bool is_abandoned(const report *reports, size_t count, uint64_t run, const tally *t,
                         uint64_t *steps) {
    for (const report *r = reports; r < reports + count; r++) {
        if (r->answered ? is_in_run(r) && !r->answer.deserted : !r->silent)
            return false;
        *steps = is_in_run(r) ? max_u64(*steps, r->answer.steps) : *steps;
    }
    return is_superseded(reports, count, run, t);
}

/* Daemons match ranks by counting their opens. One that started after another had begun to count
 * may mean a different run by the same key. */
static bool is_miscounted(const tally *t) {
    return t->present > t->size ||
           (t->least_uptime_ms < t->counted_ms && t->counted_ms - t->least_uptime_ms > SLACK_MS);
}

/* A daemon that has died may still seem to have the ranks that are now with another. */
static bool may_count_ranks_twice(const report *reports, size_t count) {
    for (const report *r = reports; r < reports + count; r++) {
        if (is_in_run(r) && r->answer.marks.resumed)
            return true;
        for (const report *other = reports; other < r && is_in_run(r); other++)
            if (is_in_run(other) && !strcmp(other->node, r->node))
                return true;
    }
    return false;
}

static verdict judge_run(const report *reports, size_t count, const seek_request *question) {
    position target = question->target;
    uint32_t aim = question->aim;
    tally t = count_up(reports, count, target);
    if (!t.present)
        return judge_absence(reports, count, question->latest);
    verdict result = {VERDICT_WAIT,
                      target,
                      t.size,
                      t.with_step,
                      t.missed_because,
                      t.first_to_end,
                      false,
                      t.numbered_by_nonce ? run_id_from(t.nonce) : target.run,
                      t.had_ended};
    if (t.present > t.size && may_count_ranks_twice(reports, count))
        return result;
    if (is_miscounted(&t)) {
        result.kind = VERDICT_WRITER_LOST;
        result.miscounted = true;
        return result;
    }
    if (t.first_to_end) {
        /* One daemon has no further step, so none can be whole. Others' steps may be earlier ones
         * that it no longer keeps. */
        result.at.step = t.end;
        if (t.uneven || (t.with_step && t.highest >= t.end))
            result.kind = VERDICT_WRITER_LOST;
        else if (t.closed >= t.size)
            result.kind = VERDICT_CLOSED;
        else if (t.with_step)
            result.kind = VERDICT_ASK;
    } else if (t.with_step >= t.size && t.lowest == t.highest) {
        result.kind = VERDICT_STEP;
        result.at.step = t.lowest;
    } else if (aim == SEEK_NEWEST ? t.with_step >= t.size : t.highest > target.step) {
        result.kind = VERDICT_ASK;
        result.at.step = aim == SEEK_NEWEST ? t.lowest : t.highest;
    }
    uint64_t steps = target.step;
    if (result.kind == VERDICT_WAIT && t.present < t.size &&
        is_abandoned(reports, count, target.run, &t, &steps)) {
        result.kind = VERDICT_WRITER_LOST;
        result.at.step = steps;
        result.missed_because = GSTAGE_MISSED_DAEMON_LOST;
        result.culprit = NULL;
    }
    return result;
}

/* A daemon whose loss the reader has yet to be told of, and which matters to this verdict. */
static const report *find_lost_daemon(const report *reports, size_t count, uint64_t run,
                                      verdict_kind kind) {
    const report *bystander = NULL;
    bool any_alive = false;
    for (const report *r = reports; r < reports + count; r++) {
        any_alive |= !r->silent;
        if (!r->heard || r->lost)
            continue;
        bool had_run = run && r->in_run == run;
        /* A step that does without it shows that it has been replaced. */
        bool is_replaced = kind == VERDICT_STEP && !is_in_run(r);
        bool is_missed = r->silent && (kind == VERDICT_WAIT || kind == VERDICT_RUN_GONE);
        if (had_run && (is_replaced || is_missed))
            return r;
        /* One that has taken its contact file away has ended as it should. */
        bystander = r->silent && r->listed ? r : bystander;
    }
    return kind == VERDICT_WAIT && !any_alive ? bystander : NULL;
}

verdict verdict_reach(const report *reports, size_t count, const seek_request *question) {
    verdict result = question->target.run ? judge_run(reports, count, question)
                                          : choose_run(reports, count, question->latest);
    const report *lost = find_lost_daemon(reports, count, question->target.run, result.kind);
    return lost ? (verdict){.kind = VERDICT_DAEMON_LOST, .at = question->target, .culprit = lost}
                : result;
}
