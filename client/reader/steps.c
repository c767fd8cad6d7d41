/* Getting from one step to the next. */
#include "client/reader/internal.h"

#include <math.h>

/* Members of a group meet at least this often while they wait. */
enum { GROUP_ROUND_MS = 20 };

/* How long a new reader gives slower daemons to say where it should start. */
#define START_SECONDS 1.0

#define SLOW_LINK_RATE 150e6 /* bytes a second */
#define CARRY_SECONDS 0.75
#define RATE_HOLDS_SECONDS 30

static bool awaits_answer(const source *s) {
    return s->control && !source_is_silent(s) && (!s->answered || s->answer.kind == ANSWER_WAIT);
}

/* A lone reader looks again after each answer. A member waits for all of its daemons, so that there
 * are few meetings, and for nothing if only other members' daemons can have news. */
static void listen_for_round(gstage_reader *r, const patience *p, bool is_first) {
    double end = clock_now() + (r->group.size == 1 ? 0.05 : GROUP_ROUND_MS * 1e-3);
    end = end < p->deadline ? end : p->deadline;
    for (bool news = sources_listen(r, 0) || is_first; clock_now() < end;) {
        bool awaited = false;
        VECTOR_EACH (each, &r->sources)
            awaited |= awaits_answer(*each);
        if (news && (r->group.size == 1 || !awaited))
            return;
        news |= sources_listen(r, clock_wait_ms(end, PATIENCE_SLICE_MS));
    }
}

static gstage_status fail_wait(const gstage_reader *r, gstage_status status,
                               const report_list *last, const verdict *so_far,
                               gstage_error *error) {
    bool any_daemon = false;
    VECTOR_EACH (each, last)
        any_daemon |= each->heard && !each->silent;
    char detail[600] = "no writer has opened it";
    if (!any_daemon)
        snprintf(
            detail, sizeof detail,
            "no daemon answers in the contact directory %s; start gstaged, or use `gstage run`",
            text_quote(r->directory.path).text);
    else if (so_far->size)
        snprintf(detail, sizeof detail, "%u of %u ranks have ended step %llu", so_far->ranks,
                 so_far->size, (unsigned long long)r->question.target.step);
    return FAIL(error, status, "%s waiting for stream %.260s: %.500s%s%s%s", patience_verb(status),
                text_quote(r->question.stream).text, detail,
                r->unreachable[0] ? "; listen.interface is not set for the daemon of " : "",
                r->unreachable, contact_describe_damage(&r->directory).text);
}

/* Listens for a while, and brings `reports` up to date. `error` is not NULL. */
static gstage_status survey(gstage_reader *r, patience *p, bool is_first, report_list *reports,
                            const verdict *so_far, gstage_error *error) {
    gstage_status status = is_first ? GSTAGE_OK : patience_left(p);
    if (status)
        fail_wait(r, status, reports, so_far, error);
    else if (!is_first || !r->sources.count)
        status = sources_scan(r, error);
    if (!status)
        listen_for_round(r, p, is_first);
    if (!status && r->rejection.status)
        status = FAIL(error, r->rejection.status, "%s", r->rejection.text);
    return group_survey(r, status, reports, error);
}

static bool all_have_answered(const report_list *reports, bool *any) {
    bool all = true;
    VECTOR_EACH (each, reports) {
        *any |= each->answered;
        all &= each->answered;
    }
    return all;
}

gstage_status reader_attach(gstage_reader *r, gstage_error *so_far, gstage_error *error) {
    patience p = patience_start(r->patience);
    r->waiting_since = clock_now();
    report_list reports = {0};
    gstage_error cause = *so_far;
    gstage_status status =
        cause.status ? group_survey(r, cause.status, &reports, &cause) : GSTAGE_OK;
    bool any = false;
    /* Counting rounds, not seconds, keeps a group's members in step. */
    int rounds_left = (int)(START_SECONDS * 1e3 / GROUP_ROUND_MS);
    for (bool is_first = true; !status && rounds_left; is_first = false, rounds_left -= any) {
        status = survey(r, &p, is_first, &reports, &(verdict){0}, &cause);
        if (all_have_answered(&reports, &any) && any)
            break;
    }
    free(reports.items);
    return status && !(any && status == GSTAGE_TIMEOUT) ? FAIL(error, status, "%s", cause.text)
                                                        : GSTAGE_OK;
}

/* A reader that takes most of each step saves a round trip if small steps come whole. On a slow
 * link that goes for larger ones too, up to a size beside which a round trip is short. */
static uint32_t choose_carry(gstage_reader *r) {
    if (r->fetched_bytes > PROTOCOL_USUAL_CARRY) {
        r->link_rate = r->link_rate_at > 0 ? r->fetched_bytes / r->fetch_seconds : INFINITY;
        r->link_rate_at = clock_now(); /* the first fetch had to connect, and does not count */
    }
    r->fetched_bytes = r->fetch_seconds = 0;
    if (2 * r->whole_tiles <= r->catalog.tile_count || r->group.size > 1)
        return 0;
    if (r->link_rate > SLOW_LINK_RATE || clock_now() > r->link_rate_at + RATE_HOLDS_SECONDS)
        return PROTOCOL_USUAL_CARRY;
    uint64_t bytes = (uint64_t)(r->link_rate * CARRY_SECONDS) / r->sources.count;
    return (uint32_t)min_u64(max_u64(bytes, PROTOCOL_USUAL_CARRY), PROTOCOL_MAX_CARRY);
}

void reader_leave_step(gstage_reader *r) {
    r->question.carry = choose_carry(r);
    r->whole_tiles = 0;
    catalog_clear(&r->catalog);
    free(r->index.items);
    r->index = (buffer){0};
    r->step_sources.count = 0;
    r->in_step = false;
}

static gstage_status fail_end(gstage_reader *r, const verdict *end, gstage_error *error) {
    phrase stream = text_quote(r->question.stream);
    unsigned long long steps = end->at.step;
    if (end->kind == VERDICT_CLOSED)
        return FAIL(error, GSTAGE_END_OF_STREAM, "stream %s ended after %llu steps", stream.text,
                    steps);
    if (end->kind == VERDICT_WRITER_LOST && !end->culprit)
        return FAIL(error, GSTAGE_WRITER_LOST,
                    "stream %s: a new run has begun, and some ranks of this one never came, or "
                    "were lost with their daemon",
                    stream.text);
    if (end->kind == VERDICT_WRITER_LOST)
        return FAIL(error, GSTAGE_WRITER_LOST,
                    "stream %s: rank %u went away after %llu steps, without finishing the run",
                    stream.text, end->culprit->answer.lost_rank, steps);
    VECTOR_EACH (each, &r->sources)
        (*each)->lost |= (*each)->control && source_is_silent(*each);
    return FAIL(error, GSTAGE_DAEMON_LOST,
                "stream %s: the daemon of %s is gone, or does not answer", stream.text,
                end->culprit->node);
}

/* Asks until the daemons agree on a step or an end. With SEEK_NUMBER, only the target will do. */
static gstage_status pursue(gstage_reader *r, position target, uint32_t aim, report_list *reports,
                            verdict *result, gstage_error *error) {
    patience p = patience_start(r->patience);
    r->waiting_since = clock_now();
    if (position_compare(target, r->question.target) || aim != r->question.aim || aim != SEEK_FIRST)
        sources_ask(r, target, aim);
    unsigned missed_because = 0;
    for (bool is_first = true;; is_first = result->kind == VERDICT_ASK) {
        TRY(survey(r, &p, is_first, reports, result, error));
        *result =
            verdict_reach(reports->items, reports->count, r->question.target, r->question.aim);
        result->missed_because = missed_because |= result->missed_because;
        if (result->kind == VERDICT_WAIT)
            continue;
        if (aim == SEEK_NUMBER && result->kind != VERDICT_DAEMON_LOST &&
            position_compare(result->at, target) > 0)
            return FAIL(error, GSTAGE_STEP_GONE, "step %llu of stream %s is no longer kept",
                        (unsigned long long)target.step, text_quote(r->question.stream).text);
        if (result->kind != VERDICT_ASK)
            return result->kind == VERDICT_STEP ? GSTAGE_OK : fail_end(r, result, error);
        bool is_new_run = result->at.run != r->question.target.run;
        if (is_new_run)
            r->question.finished = r->next = result->at;
        r->question.passed = result->at;
        sources_ask(r, result->at, is_new_run ? aim : SEEK_FIRST);
    }
}

static uint64_t wanted_between(const gstage_reader *r, uint64_t first, uint64_t end) {
    uint64_t every = r->question.every;
    return end > first ? divide_up(end, every) - divide_up(first, every) : 0;
}

static gstage_status open_step(gstage_reader *r, position target, uint32_t aim, gstage_step *step,
                               gstage_error *error) {
    report_list reports = {0};
    verdict found = {0};
    gstage_error cause;
    gstage_status status = pursue(r, target, aim, &reports, &found, &cause);
    free(reports.items);
    if (!status && (status = group_share_index(r, found.at, &cause)))
        reader_leave_step(r);
    bool has_ended = status == GSTAGE_END_OF_STREAM || status == GSTAGE_WRITER_LOST;
    if (status && !has_ended)
        return FAIL(error, status, "%s", cause.text);
    r->in_step = !status;
    r->by_number = aim == SEEK_NUMBER;
    uint64_t missed = r->by_number ? 0 : wanted_between(r, r->next.step, found.at.step);
    unsigned because = r->question.latest ? GSTAGE_MISSED_SKIPPED : GSTAGE_MISSED_EXPIRED;
    if (found.missed_because)
        because = found.missed_because | (because & GSTAGE_MISSED_SKIPPED);
    r->step = (gstage_step){found.at.run,
                            found.at.step,
                            missed,
                            missed ? because : 0,
                            (int)found.size,
                            r->catalog.variables.count,
                            r->catalog.attributes.count};
    if (step)
        *step = r->step;
    if (!r->by_number) {
        r->next = has_ended ? (position){found.at.run + 1, 0}
                            : (position){found.at.run, found.at.step + 1};
        r->question.finished = has_ended ? r->next : r->question.finished;
        r->question.passed = found.at;
        r->last_run = found.at.run;
        /* The next index travels while the caller works on this step. */
        if (!r->question.latest)
            sources_ask_next(r);
        else if (has_ended)
            sources_tell(r, PROTOCOL_FINISH);
    }
    return status ? FAIL(error, status, "%s", cause.text) : GSTAGE_OK;
}

static gstage_status finish(gstage_reader *r, bool counts, gstage_error *error) {
    if (!r->in_step)
        return GSTAGE_OK;
    reader_leave_step(r);
    TRY(group_meet(r, error));
    if (counts && (!r->by_number || r->step.number + 1 == r->next.step)) {
        r->question.finished = r->next;
        sources_tell(r, PROTOCOL_FINISH);
    }
    return GSTAGE_OK;
}

gstage_status gstage_finish_step(gstage_reader *r, gstage_error *error) {
    TRY(reader_check_step(r, error));
    return finish(r, true, error);
}

gstage_status gstage_next_step(gstage_reader *r, gstage_step *step, gstage_error *error) {
    TRY(reader_check(r, error));
    TRY(finish(r, true, error));
    return open_step(r, r->next, r->question.latest ? SEEK_NEWEST : SEEK_FIRST, step, error);
}

/* Learns which run the reader is in, without taking a step of it. */
static gstage_status find_run(gstage_reader *r, gstage_error *error) {
    patience p = patience_start(r->patience);
    report_list reports = {0};
    verdict start = {0};
    gstage_error cause;
    gstage_status status = GSTAGE_OK;
    for (bool is_first = true; !status && start.kind != VERDICT_ASK; is_first = false)
        if (!(status = survey(r, &p, is_first, &reports, &start, &cause)))
            start = verdict_reach(reports.items, reports.count, (position){0, 0}, SEEK_FIRST);
    free(reports.items);
    if (status)
        return FAIL(error, status, "%s", cause.text);
    r->question.finished = r->next = start.at;
    return GSTAGE_OK;
}

gstage_status gstage_seek_step(gstage_reader *r, uint64_t number, gstage_step *step,
                               gstage_error *error) {
    TRY(reader_check(r, error));
    if (number > BOX_LIMIT)
        return FAIL(error, GSTAGE_INVALID, "step numbers end at 2^58");
    TRY(finish(r, false, error));
    if (!r->next.run)
        TRY(find_run(r, error));
    return open_step(r, (position){r->last_run ? r->last_run : r->next.run, number}, SEEK_NUMBER,
                     step, error);
}
