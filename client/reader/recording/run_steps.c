#include "client/reader/recording/run_steps.h"

#include <gstage/reader.h>

/* Whether a later share has taken over any of this one's ranks; and has that step, unless the
 * number is NO_STEP. */
static bool is_replaced(const matched_run *run, size_t index, uint64_t number) {
    for (size_t later = index + 1; run->has_overlap && later < run->shares.count; later++) {
        const run_share *other = run->shares.items[later];
        if (other->about.resumed && (number == NO_STEP || share_find_step(other, number)) &&
            shares_overlap(run->shares.items[index], other))
            return true;
    }
    return false;
}

bool run_takes_share(const matched_run *run, size_t index, uint64_t number) {
    return share_find_step(run->shares.items[index], number) && !is_replaced(run, index, number);
}

/* A step counts only with all the ranks that its share has, so the ranks that are added up differ.
 */
static bool is_whole(const matched_run *run, uint64_t number) {
    uint64_t ranks = 0;
    for (size_t i = 0; i < run->shares.count; i++) {
        const run_share *share = run->shares.items[i];
        const recorded_step *step = share_find_step(share, number);
        if (step && step->ranks == share->ranks.count && !is_replaced(run, i, number))
            ranks += step->ranks;
    }
    return ranks == matched_about(run)->size && !run->is_ambiguous;
}

/* A whole step has the lowest rank of the first share, so only that share and those that have taken
 * ranks over need to be searched. */
static size_t count_leading_shares(const matched_run *run) {
    return run->has_overlap ? run->shares.count : 1;
}

uint64_t run_first_step(const matched_run *run, uint64_t first, uint64_t every) {
    while (first < BOX_LIMIT) {
        uint64_t next = NO_STEP;
        first = round_up(first, every);
        for (size_t i = 0; i < count_leading_shares(run); i++) {
            const run_share *share = run->shares.items[i];
            size_t place = VECTOR_PLACE(&share->steps, 0, first);
            if (place < share->steps.count)
                next = min_u64(next, share->steps.items[place].number);
        }
        if (next == NO_STEP || (next % every == 0 && is_whole(run, next)))
            return next;
        first = next + 1;
    }
    return NO_STEP;
}

uint64_t run_last_step(const matched_run *run, uint64_t first, uint64_t every) {
    for (uint64_t end = NO_STEP; end > first;) {
        uint64_t above = 0;
        for (size_t i = 0; i < count_leading_shares(run); i++) {
            const run_share *share = run->shares.items[i];
            size_t place = VECTOR_PLACE(&share->steps, 0, end);
            above = max_u64(above, place ? share->steps.items[place - 1].number + 1 : 0);
        }
        if (above <= first)
            break;
        end = above - 1;
        if (end % every == 0 && is_whole(run, end))
            return end;
    }
    return NO_STEP;
}

step_range run_next_range(const matched_run *run, uint64_t first) {
    step_range range = {run_first_step(run, first, 1), NO_STEP};
    for (range.end = range.first; range.end != NO_STEP && is_whole(run, range.end);)
        range.end++;
    return range;
}

const run_share *run_damaged_share(const matched_run *run) {
    VECTOR_EACH (each, &run->shares)
        if ((*each)->log->cursor.damaged_bytes)
            return *each;
    return NULL;
}

/* Adds the causes that a share gives. Returns how many of the steps it has, or gives a cause for.
 */
static uint64_t count_accounted(const run_share *share, uint64_t first, uint64_t end,
                                unsigned *because) {
    uint64_t count = VECTOR_PLACE(&share->steps, 0, end) - VECTOR_PLACE(&share->steps, 0, first);
    size_t place = VECTOR_PLACE(&share->gaps, 0, first + 1);
    for (size_t i = place ? place - 1 : 0; i < share->gaps.count; i++) {
        const recorded_gap *gap = &share->gaps.items[i];
        if (gap->first >= end)
            break;
        if (gap->end <= first)
            continue;
        *because |= gap->missed_because;
        count += min_u64(gap->end, end) - max_u64(gap->first, first);
    }
    return count;
}

/* The steps that a share should have: from where the one before it stopped, until it was replaced.
 */
static step_range find_duty(const matched_run *run, size_t index) {
    const run_share *share = run->shares.items[index];
    bool has_left = is_replaced(run, index, NO_STEP) && !share->log->cursor.damaged_bytes;
    bool goes_on = share->about.state == RECORDED_OPEN && share->log->is_alive;
    step_range duty = {0, has_left || goes_on ? share->frontier : NO_STEP};
    for (size_t i = 0; i < index && share->about.resumed; i++)
        if (shares_overlap(run->shares.items[i], share))
            duty.first = max_u64(duty.first, run->shares.items[i]->frontier);
    return duty;
}

unsigned run_gap_causes(const matched_run *run, uint64_t first, uint64_t end) {
    unsigned because = run->ranks < matched_about(run)->size ? GSTAGE_MISSED_DAEMON_LOST : 0;
    for (size_t i = 0; i < run->shares.count; i++) {
        const run_share *share = run->shares.items[i];
        step_range duty = find_duty(run, i);
        duty = (step_range){max_u64(duty.first, first), min_u64(duty.end, end)};
        if (duty.first < duty.end &&
            count_accounted(share, duty.first, duty.end, &because) < duty.end - duty.first)
            because |= share->log->cursor.damaged_bytes ? GSTAGE_MISSED_DAMAGED
                                                        : GSTAGE_MISSED_DAEMON_LOST;
    }
    return because ? because : GSTAGE_MISSED_DAEMON_LOST;
}

run_end run_find_end(const matched_run *run) {
    run_end end = {RUN_CLOSED, NO_STEP, NULL};
    uint64_t furthest = 0;
    uint64_t slowest = NO_STEP; /* of the shares that go on */
    for (size_t i = 0; i < run->shares.count; i++) {
        const run_share *share = run->shares.items[i];
        bool is_open = share->about.state == RECORDED_OPEN;
        uint64_t steps = is_open ? share->frontier : share->about.steps;
        furthest = max_u64(furthest, steps);
        if (is_replaced(run, i, NO_STEP))
            continue;
        if (is_open && share->log->is_alive) {
            slowest = min_u64(slowest, steps);
        } else if (steps < end.steps || (steps == end.steps && end.outcome == RUN_CLOSED)) {
            run_outcome ending = share->about.state == RECORDED_LOST ? RUN_RANK_LOST : RUN_CLOSED;
            end = (run_end){is_open ? RUN_DAEMON_LOST : ending, steps, share};
        }
    }
    if (run->is_ambiguous)
        return (run_end){RUN_AMBIGUOUS, furthest, NULL};
    if (end.outcome == RUN_CLOSED && end.cause && furthest > end.steps)
        end.outcome = RUN_RANK_LOST; /* It has closed while the others went on. */
    if (slowest != NO_STEP && (slowest < end.steps || end.outcome == RUN_CLOSED))
        return (run_end){RUN_GOES_ON, furthest, NULL};
    if (run->ranks < matched_about(run)->size)
        return (run_end){RUN_LACKS_RANKS, furthest, NULL};
    end.steps = end.outcome == RUN_DAEMON_LOST ? furthest : end.steps;
    return end;
}

phrase run_explain_end(const matched_run *run, const run_end *end) {
    phrase out = {""};
    const run_share *cause = end->cause;
    if (end->outcome == RUN_AMBIGUOUS)
        snprintf(out.text, sizeof out.text,
                 "its ranks cannot be told from those of another run that was recorded at the same "
                 "time; move the files of each job into a directory of their own");
    else if (end->outcome == RUN_LACKS_RANKS)
        snprintf(out.text, sizeof out.text,
                 "the recording has only %u of its %u ranks; the others never came, or the files "
                 "of their nodes are not in this directory",
                 run->ranks, matched_about(run)->size);
    else if (end->outcome == RUN_DAEMON_LOST)
        snprintf(out.text, sizeof out.text,
                 "the daemon of %.120s ended after recording %llu steps, without closing the run; "
                 "or its file %.60s has been cut short",
                 text_quote(cause->log->about.node).text, (unsigned long long)cause->frontier,
                 recording_file_name(cause->log->cursor.log, 0).text);
    else if (end->outcome == RUN_RANK_LOST)
        snprintf(out.text, sizeof out.text,
                 "rank %u went away after %llu steps, without finishing the run",
                 cause->about.state == RECORDED_LOST ? cause->about.lost_rank
                                                     : cause->ranks.items[0],
                 (unsigned long long)end->steps);
    return out;
}
