/* Waiting until the daemons' answers add up to a run, and to a step or an end of it. */
#include "client/reader/internal.h"

/* Members of a group meet at least this often while they wait. */
enum { GROUP_ROUND_MS = 20 };

/* A deadline is for the writer. Past it, the daemons still get this long to say how things stand.
 */
#define GRACE_SECONDS 1.0

typedef struct waiting {
    deadline deadline;
    report_list reports;
    lateness late;
    bool in_grace;
    verdict so_far;
} waiting;

static waiting wait_start(gstage_reader *r, double timeout) {
    deadline own = r->deadline;
    own.seconds = timeout;
    r->waiting_since = clock_now();
    return (waiting){.deadline = deadline_start(own)};
}

static bool may_bring_news(const gstage_reader *r, const source *s, bool in_grace) {
    if (!source_is_awaited(s))
        return false;
    return !s->answered ||
           (in_grace ? s->confirmed < r->confirmations : s->answer.kind == ANSWER_WAIT);
}

/* A lone reader looks again after each answer. A member waits for all of its daemons, so that there
 * are few meetings, and for nothing if only other members' daemons can have news. */
static void listen_for_round(gstage_reader *r, const waiting *w, bool is_first) {
    double end = clock_now() + (r->group.size == 1 ? 0.05 : GROUP_ROUND_MS * 1e-3);
    end = end < w->deadline.at ? end : w->deadline.at;
    for (bool news = sources_listen(r, 0) || is_first; clock_now() < end;) {
        bool awaited = false;
        VECTOR_EACH (each, &r->sources)
            awaited |= may_bring_news(r, *each, w->in_grace);
        if ((news && r->group.size == 1) || ((news || w->in_grace) && !awaited))
            return;
        news |= sources_listen(r, clock_wait_ms(end, DEADLINE_SLICE_MS));
    }
}

static const char *describe_absence(const report_list *reports) {
    static const char *const texts[] = {
        [WITHHELD_NONE] = "no writer has opened it",
        [WITHHELD_READ] = "no new run has begun. One that has ended and been read is still there; "
                          "ask for it with include_ended",
        [WITHHELD_LEFT_BEHIND] = "no new run has begun. One that an earlier job has left behind is "
                                 "still there; ask for it with include_ended",
        [WITHHELD_OTHER_JOB] = "this job has begun no new run. Another job's is there; ask for it "
                               "with include_ended"};
    uint32_t withheld = WITHHELD_NONE;
    VECTOR_EACH (each, reports)
        withheld = (uint32_t)max_u64(withheld, each->answered ? each->answer.withheld : 0);
    return texts[withheld];
}

static gstage_status fail_wait(const gstage_reader *r, const waiting *w, gstage_status status,
                               gstage_error *error) {
    bool any_daemon = false;
    VECTOR_EACH (each, &w->reports)
        any_daemon |= each->heard && !each->silent;
    char detail[600];
    if (!any_daemon)
        snprintf(
            detail, sizeof detail,
            "no daemon answers in the contact directory %s; start gstaged, or use `gstage run`",
            text_quote(r->directory.path).text);
    else if (w->so_far.size)
        snprintf(detail, sizeof detail, "%u of %u ranks have ended step %llu", w->so_far.ranks,
                 w->so_far.size, (unsigned long long)r->question.target.step);
    else
        snprintf(detail, sizeof detail, "%s",
                 r->question.target.run ? "no daemon has the run that was being read"
                                        : describe_absence(&w->reports));
    return FAIL(error, status, "%s waiting for stream %.260s: %.500s%s%s%s", deadline_verb(status),
                text_quote(r->question.stream).text, detail,
                r->unreachable[0] ? "; listen.interface is not set for the daemon of " : "",
                r->unreachable, contact_describe_damage(&r->directory).text);
}

/* Listens for a while, and brings the reports up to date. */
static gstage_status gather_reports(gstage_reader *r, waiting *w, bool is_first,
                                    gstage_error *error) {
    gstage_status status = GSTAGE_OK;
    if (!is_first || !r->sources.count)
        status = sources_scan(r, error);
    if (!status)
        listen_for_round(r, w, is_first);
    gstage_status left = deadline_check(&w->deadline);
    if (!status && left == GSTAGE_INTERRUPTED)
        status = fail_wait(r, w, left, error);
    if (!status && r->rejection.status)
        status = FAIL(error, r->rejection.status, "%s", r->rejection.text);
    if (left == GSTAGE_TIMEOUT)
        w->late = w->in_grace ? PAST_GRACE : PAST_DEADLINE;
    return group_survey(r, status, &w->late, &w->reports, error);
}

static bool all_have_answered(const waiting *w) {
    VECTOR_EACH (each, &w->reports)
        if (each->awaited && (!each->answered || (w->in_grace && !each->confirmed)))
            return false;
    return true;
}

/* Past the deadline, whatever the daemons had sent by then still counts. */
static bool is_over(gstage_reader *r, waiting *w) {
    if (w->in_grace)
        return w->late == PAST_GRACE || all_have_answered(w);
    if (w->late == ON_TIME)
        return false;
    w->in_grace = true;
    w->deadline.at = clock_now() + GRACE_SECONDS;
    sources_confirm(r);
    return false;
}

gstage_status reader_attach(gstage_reader *r, gstage_error *so_far, gstage_error *error) {
    waiting w = wait_start(r, r->step_timeout);
    gstage_error cause = *so_far;
    gstage_status status =
        cause.status ? group_survey(r, cause.status, &w.late, &w.reports, &cause) : GSTAGE_OK;
    for (bool is_first = true; !status; is_first = false) {
        if ((status = gather_reports(r, &w, is_first, &cause)))
            break;
        bool any = false;
        VECTOR_EACH (each, &w.reports)
            any |= each->answered;
        if (any && (all_have_answered(&w) || w.late == PAST_GRACE))
            break;
        if (is_over(r, &w))
            status = fail_wait(r, &w, GSTAGE_TIMEOUT, &cause);
    }
    free(w.reports.items);
    return status ? FAIL(error, status, "%s", cause.text) : GSTAGE_OK;
}

static gstage_status fail_end(gstage_reader *r, const verdict *end, gstage_error *error) {
    phrase stream = text_quote(r->question.stream);
    unsigned long long steps = end->at.step;
    if (end->kind == VERDICT_CLOSED)
        return FAIL(error, GSTAGE_END_OF_STREAM, "stream %s ended after %llu steps", stream.text,
                    steps);
    if (end->miscounted)
        return FAIL(error, GSTAGE_WRITER_LOST,
                    "stream %s: its ranks cannot be told from those of another run, since not all "
                    "of their daemons have seen the same runs; give the ranks a new `run`, or open "
                    "them on a communicator",
                    stream.text);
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
        (*each)->lost |= (*each)->control &&
                         (source_is_silent(*each) || (*each)->id == end->culprit->answer.daemon);
    r->run.loss_told = true;
    return FAIL(error, GSTAGE_DAEMON_LOST,
                "stream %s: the daemon of %s is gone, or does not answer", stream.text,
                end->culprit->node);
}

/* Nothing of an earlier run carries over, not even its key: a new daemon may use that again. */
static void enter_run(gstage_reader *r, position start) {
    group_forget_index(r);
    VECTOR_EACH (each, &r->sources)
        (*each)->in_run = 0;
    memset(&r->run, 0, sizeof r->run);
    r->run.key = r->run.id = start.run;
    r->question.finished = r->question.passed = r->next = start;
}

/* Without a step from it, or after word of its daemon's loss, a run is left in silence. True if
 * there is now another question. */
static bool leave_lost_run(gstage_reader *r, verdict *v, uint32_t aim) {
    bool was_in_it = r->run.has_had_step;
    if (was_in_it && !v->at.run) { /* Its writer may yet come back with a new daemon. */
        v->kind = VERDICT_WAIT;
        return false;
    }
    if (was_in_it && !r->run.loss_told) {
        *v = (verdict){.kind = VERDICT_WRITER_LOST, .at = r->question.target};
        return false;
    }
    enter_run(r, (position){0, 0});
    sources_ask(r, r->next, aim);
    return true;
}

/* Follows a verdict that is no result with the next question. False if there is none. */
static bool ask_again(gstage_reader *r, verdict *v, position *wanted, uint32_t aim) {
    if (v->kind == VERDICT_RUN_GONE)
        return leave_lost_run(r, v, aim);
    if (v->kind != VERDICT_ASK)
        return false;
    if (!r->question.target.run) {
        enter_run(r, v->at);
        r->question.include_ended = false;
        *wanted = (position){v->at.run, aim == SEEK_NUMBER ? wanted->step : v->at.step};
        sources_ask(r, *wanted, aim);
        return true;
    }
    if (aim == SEEK_NUMBER) /* The daemons have only later steps. */
        return false;
    r->question.passed = v->at;
    sources_ask(r, v->at, SEEK_FIRST);
    return true;
}

static gstage_status agree(gstage_reader *r, waiting *w, position wanted, uint32_t aim,
                           gstage_error *error) {
    verdict *v = &w->so_far;
    unsigned missed_because = 0;
    for (bool is_first = true;;) {
        TRY(gather_reports(r, w, is_first, error));
        *v = verdict_reach(w->reports.items, w->reports.count, &r->question);
        missed_because = r->question.target.run ? missed_because | v->missed_because : 0;
        v->missed_because = missed_because;
        if ((is_first = ask_again(r, v, &wanted, aim)) && w->late != PAST_GRACE)
            continue;
        if (is_first || v->kind == VERDICT_WAIT) {
            if (is_over(r, w))
                return fail_wait(r, w, GSTAGE_TIMEOUT, error);
            continue;
        }
        if (aim == SEEK_NUMBER && v->kind != VERDICT_DAEMON_LOST && v->at.step > wanted.step)
            return FAIL(error, GSTAGE_STEP_GONE, "step %llu of stream %s is no longer kept",
                        (unsigned long long)wanted.step, text_quote(r->question.stream).text);
        if (v->kind != VERDICT_ASK)
            return v->kind == VERDICT_STEP ? GSTAGE_OK : fail_end(r, v, error);
        if (is_over(r, w))
            return fail_wait(r, w, GSTAGE_TIMEOUT, error);
    }
}

gstage_status reader_agree(gstage_reader *r, position target, uint32_t aim, double timeout,
                           verdict *result, gstage_error *error) {
    waiting w = wait_start(r, timeout);
    position asked = target.run ? target : (position){0, 0};
    /* A run may have been offered long ago, so the daemons say again which is the one. */
    if (!position_equals(asked, r->question.target) || aim != r->question.aim ||
        aim != SEEK_FIRST || !asked.run)
        sources_ask(r, asked, aim);
    gstage_status status = agree(r, &w, target, aim, error);
    *result = w.so_far;
    result->culprit = NULL;
    free(w.reports.items);
    return status;
}
