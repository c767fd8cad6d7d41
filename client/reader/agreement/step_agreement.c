#include "client/reader/agreement/step_agreement.h"

#include <gstage/reader.h>

/* Clocks and messages are allowed to differ by this much. */
enum { SLACK_MS = 50 };

static bool is_in_run(const daemon_report *r) {
    return r->answered && r->answer.kind != ANSWER_ABSENT;
}

static bool any_is_awaited(const daemon_report *reports, size_t count) {
    for (const daemon_report *r = reports; r < reports + count; r++)
        if (r->awaited && !r->answered)
            return true;
    return false;
}

static bool is_better_offer(const seek_answer *a, const seek_answer *b, bool latest) {
    if (a->offer != b->offer)
        return a->offer > b->offer;
    return offer_prefers_newest(a->offer, latest) ? a->age_ms < b->age_ms : a->age_ms > b->age_ms;
}

/* The best run that any daemon offers, and the furthest step at which any would have the reader
 * start. */
static position best_offer(const daemon_report *reports, size_t count, bool latest) {
    const seek_answer *best = NULL;
    for (const daemon_report *r = reports; r < reports + count; r++)
        if (r->answered && r->answer.offer && (!best || is_better_offer(&r->answer, best, latest)))
            best = &r->answer;
    position start = {best ? best->at.run : 0, 0};
    for (const daemon_report *r = reports; r < reports + count && best; r++)
        if (r->answered && r->answer.from.run == start.run)
            start.step = max_u64(start.step, r->answer.from.step);
    return start;
}

static step_agreement choose_run(const daemon_report *reports, size_t count, bool latest) {
    position start = best_offer(reports, count, latest);
    bool is_chosen = start.run && !any_is_awaited(reports, count);
    return (step_agreement){.kind = is_chosen ? AGREEMENT_ASK : AGREEMENT_WAIT, .at = start};
}

/* No daemon that has answered has the run. */
static step_agreement judge_absence(const daemon_report *reports, size_t count, bool latest) {
    bool any_answered = false;
    for (const daemon_report *r = reports; r < reports + count; r++)
        any_answered |= r->answered;
    if (!any_answered || any_is_awaited(reports, count))
        return (step_agreement){.kind = AGREEMENT_WAIT};
    return (step_agreement){.kind = AGREEMENT_RUN_GONE, .at = best_offer(reports, count, latest)};
}

/* The sum of the answers about one run. */
typedef struct tally {
    uint32_t size;                       /* the writer's ranks */
    uint32_t present, with_step, closed; /* ranks that have come, offer a step, or have left */
    uint64_t lowest, highest; /* of the steps offered, or known to be the first possible */
    uint64_t end;             /* the fewest steps after which any ranks left */
    const daemon_report *first_to_end;
    bool uneven; /* a rank was lost, or ranks left after different numbers of steps */
    unsigned missed_because;
    run_marks marks;
    uint64_t age_ms;
    uint64_t counted_ms;      /* the longest that any daemon has been counting opens */
    uint64_t least_uptime_ms; /* of the daemons that have not taken their ranks over from another */
    bool had_ended;
} tally;

static tally tally_answers(const daemon_report *reports, size_t count, position target) {
    tally t = {.lowest = UINT64_MAX,
               .highest = target.step,
               .end = UINT64_MAX,
               .least_uptime_ms = UINT64_MAX,
               .had_ended = true};
    for (const daemon_report *r = reports; r < reports + count; r++) {
        const seek_answer *answer = &r->answer;
        if (!is_in_run(r))
            continue;
        if (t.present)
            run_marks_merge(&t.marks, &answer->marks);
        else
            t.marks = answer->marks;
        t.size = answer->size;
        t.present += answer->ranks;
        t.missed_because |= answer->missed_because;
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
static bool is_superseded(const daemon_report *reports, size_t count, uint64_t run,
                          const tally *t) {
    const seek_answer *newest = NULL;
    for (const daemon_report *r = reports; r < reports + count; r++) {
        const seek_answer *answer = &r->answer;
        if (r->answered && answer->newest.run && answer->newest.run != run &&
            (is_in_run(r) || answer->newest.age_ms < t->age_ms) &&
            (!newest || answer->newest.age_ms < newest->newest.age_ms))
            newest = answer;
    }
    uint64_t ranks = 0;
    for (const daemon_report *r = reports; r < reports + count && newest; r++)
        ranks +=
            r->answered && r->answer.newest.run == newest->newest.run ? r->answer.newest.ranks : 0;
    return newest && ranks >= newest->newest.size;
}

/* Whether the ranks that are missing will never come: those that came have all left, and a later
 * run has begun. `*steps` is raised to the most steps that any ranks ended. */
static bool is_abandoned(const daemon_report *reports, size_t count, uint64_t run, const tally *t,
                         uint64_t *steps) {
    for (const daemon_report *r = reports; r < reports + count; r++) {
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
static bool may_count_ranks_twice(const daemon_report *reports, size_t count) {
    for (const daemon_report *r = reports; r < reports + count; r++) {
        if (is_in_run(r) && r->answer.marks.resumed)
            return true;
        for (const daemon_report *other = reports; other < r && is_in_run(r); other++)
            if (is_in_run(other) && !strcmp(other->node, r->node))
                return true;
    }
    return false;
}

static step_agreement judge_run(const daemon_report *reports, size_t count,
                                const seek_request *question) {
    position target = question->target;
    uint32_t aim = question->aim;
    tally t = tally_answers(reports, count, target);
    if (!t.present)
        return judge_absence(reports, count, question->latest);
    step_agreement result = {.kind = AGREEMENT_WAIT,
                             .at = target,
                             .size = t.size,
                             .ranks = t.with_step,
                             .missed_because = t.missed_because,
                             .cause = t.first_to_end,
                             .run_id = run_marks_id(&t.marks),
                             .had_ended = t.had_ended};
    if (t.present > t.size && may_count_ranks_twice(reports, count))
        return result;
    if (is_miscounted(&t)) {
        result.kind = AGREEMENT_WRITER_LOST;
        result.miscounted = true;
        return result;
    }
    if (t.first_to_end) {
        /* The ranks of one daemon have left, so no later step can be whole. Other daemons may still
         * offer earlier steps, which that daemon no longer keeps. */
        result.at.step = t.end;
        if (t.uneven || (t.with_step && t.highest >= t.end))
            result.kind = AGREEMENT_WRITER_LOST;
        else if (t.closed >= t.size)
            result.kind = AGREEMENT_CLOSED;
        else if (t.with_step)
            result.kind = AGREEMENT_ASK;
    } else if (t.with_step >= t.size && t.lowest == t.highest) {
        result.kind = AGREEMENT_STEP;
        result.at.step = t.lowest;
    } else if (aim == SEEK_NEWEST ? t.with_step >= t.size : t.highest > target.step) {
        result.kind = AGREEMENT_ASK;
        result.at.step = aim == SEEK_NEWEST ? t.lowest : t.highest;
    }
    uint64_t steps = target.step;
    if (result.kind == AGREEMENT_WAIT && t.present < t.size &&
        is_abandoned(reports, count, target.run, &t, &steps)) {
        result.kind = AGREEMENT_WRITER_LOST;
        result.at.step = steps;
        result.missed_because = GSTAGE_MISSED_DAEMON_LOST;
        result.cause = NULL;
    }
    return result;
}

/* A daemon whose loss the reader has yet to be told of, and which matters to this agreement. */
static const daemon_report *find_lost_daemon(const daemon_report *reports, size_t count,
                                             uint64_t run, agreement_kind kind) {
    const daemon_report *bystander = NULL;
    bool any_alive = false;
    for (const daemon_report *r = reports; r < reports + count; r++) {
        any_alive |= !r->silent;
        if (!r->heard || r->lost)
            continue;
        bool had_run = run && r->in_run == run;
        /* If the step is whole without this daemon, its ranks have moved to another. */
        bool is_replaced = kind == AGREEMENT_STEP && !is_in_run(r);
        bool is_missed = r->silent && (kind == AGREEMENT_WAIT || kind == AGREEMENT_RUN_GONE);
        if (had_run && (is_replaced || is_missed))
            return r;
        /* One that has taken its contact file away has stopped cleanly. */
        bystander = r->silent && r->listed ? r : bystander;
    }
    return kind == AGREEMENT_WAIT && !any_alive ? bystander : NULL;
}

step_agreement step_agreement_reach(const daemon_report *reports, size_t count,
                                    const seek_request *question) {
    step_agreement result = question->target.run ? judge_run(reports, count, question)
                                                 : choose_run(reports, count, question->latest);
    const daemon_report *lost = find_lost_daemon(reports, count, question->target.run, result.kind);
    return lost ? (step_agreement){.kind = AGREEMENT_DAEMON_LOST,
                                   .at = question->target,
                                   .cause = lost}
                : result;
}
