#include "client/reader/verdict.h"

#include <gstage/reader.h>

/* Before it has a run, a reader takes the furthest place that any daemon has for it. */
static verdict choose_start(const report *reports, size_t count) {
    verdict result = {.kind = VERDICT_WAIT};
    for (const report *r = reports; r < reports + count; r++) {
        position start = r->answer.from;
        if (r->answer.at.run != start.run)
            start = (position){r->answer.at.run, 0};
        if (r->answered && position_compare(start, result.at) > 0)
            result = (verdict){.kind = VERDICT_ASK, .at = start};
    }
    return result;
}

static bool is_in_run(const report *r) {
    return r->answered && r->answer.kind != ANSWER_ABSENT;
}

/* No daemon has this run, so the reader moves on to the next that one has. */
static verdict choose_next_run(const report *reports, size_t count, position target) {
    verdict result = {.kind = VERDICT_WAIT};
    for (const report *r = reports; r < reports + count; r++) {
        if (!r->answered && !r->silent && r->in_run == target.run)
            return (verdict){.kind = VERDICT_WAIT};
        uint64_t run = r->answered ? r->answer.at.run : 0;
        if (run > target.run && (!result.at.run || run < result.at.run))
            result = (verdict){.kind = VERDICT_ASK, .at = {run, 0}};
    }
    return result;
}

typedef struct tally {
    uint32_t size, present, with_step, closed;
    uint64_t lowest, highest; /* of the steps offered, or known to be the first possible */
    uint64_t end;
    const report *first_to_end;
    bool uneven;
    unsigned missed_because;
} tally;

static tally count_up(const report *reports, size_t count, position target) {
    tally t = {.lowest = UINT64_MAX, .highest = target.step, .end = UINT64_MAX};
    for (const report *r = reports; r < reports + count; r++) {
        const seek_answer *answer = &r->answer;
        if (!is_in_run(r))
            continue;
        t.size = answer->size;
        t.present += answer->ranks;
        t.missed_because |= answer->missed_because;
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

/* Ranks are missing, as they never came or their daemon died, and a later run has begun. */
static bool is_abandoned(const report *reports, size_t count, uint64_t *steps) {
    bool superseded = false;
    for (const report *r = reports; r < reports + count; r++) {
        if (r->answered ? is_in_run(r) && !r->answer.deserted : !r->silent)
            return false;
        superseded |= r->answered && r->answer.superseded;
        *steps = is_in_run(r) ? max_u64(*steps, r->answer.steps) : *steps;
    }
    return superseded;
}

static verdict judge_run(const report *reports, size_t count, position target, uint32_t aim) {
    tally t = count_up(reports, count, target);
    if (!t.present)
        return choose_next_run(reports, count, target);
    verdict result = {VERDICT_WAIT, target, t.size, t.with_step, t.missed_because, t.first_to_end};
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
    if (result.kind == VERDICT_WAIT && t.present < t.size && is_abandoned(reports, count, &steps))
        return (verdict){
            VERDICT_WRITER_LOST, {target.run, steps}, t.size, 0, GSTAGE_MISSED_DAEMON_LOST, NULL};
    return result;
}

verdict verdict_reach(const report *reports, size_t count, position target, uint32_t aim) {
    verdict result =
        target.run ? judge_run(reports, count, target, aim) : choose_start(reports, count);
    const report *culprit = NULL;
    bool any_alive = false;
    bool was_needed = false;
    for (const report *r = reports; r < reports + count; r++) {
        any_alive |= !r->silent;
        if (r->silent && r->heard && !r->lost && !was_needed) {
            culprit = r;
            was_needed = target.run && r->in_run == target.run;
        }
    }
    bool depends = result.kind == VERDICT_WAIT ||
                   (result.kind == VERDICT_STEP && was_needed && is_in_run(culprit));
    if (culprit && depends && (was_needed || !any_alive))
        return (verdict){.kind = VERDICT_DAEMON_LOST, .at = target, .culprit = culprit};
    return result;
}
