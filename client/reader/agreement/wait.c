#include "client/reader/agreement/wait.h"

#include "client/reader/agreement/group.h"

#include <assert.h>

/* Members of a group meet at least this often while they wait. */
enum { GROUP_ROUND_MS = 20 };

/* The deadline limits the wait for the writer. After it, the daemons get this long to deliver what
 * they have already sent. */
#define GRACE_SECONDS 1.0

typedef struct waiting {
    session *session;
    session_state *state;
    step_index *index;
    deadline deadline;
    report_list reports;
    lateness late;
    bool in_grace;
    step_agreement so_far;
} waiting;

static waiting wait_start(session *s, session_state *state, step_index *index, deadline limit) {
    session_begin_wait(s);
    return (waiting){
        .session = s, .state = state, .index = index, .deadline = deadline_start(limit)};
}

static bool may_bring_news(const waiting *w, const daemon_link *d) {
    if (!daemon_link_is_awaited(d))
        return false;
    return !d->answered ||
           (w->in_grace ? d->confirmed < w->state->confirmations : d->answer.kind == ANSWER_WAIT);
}

/* A lone reader returns after each answer. A member of a group waits for all of its daemons, so
 * that there are few collectives. It does not wait at all if only other members' daemons can have
 * news. */
static void listen_for_round(const waiting *w, bool is_first) {
    double end = clock_now() + (w->state->group.size == 1 ? 0.05 : GROUP_ROUND_MS * 1e-3);
    end = end < w->deadline.at ? end : w->deadline.at;
    for (bool news = session_listen(w->session, 0) || is_first; clock_now() < end;) {
        bool awaited = false;
        VECTOR_EACH (each, session_links(w->session))
            awaited |= may_bring_news(w, *each);
        if ((news && w->state->group.size == 1) || ((news || w->in_grace) && !awaited))
            return;
        news |= session_listen(w->session, clock_wait_ms(end, DEADLINE_SLICE_MS));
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

static gstage_status fail_wait(const waiting *w, gstage_status status, gstage_error *error) {
    bool any_daemon = false;
    VECTOR_EACH (each, &w->reports)
        any_daemon |= each->heard && !each->silent;
    char detail[600];
    if (!any_daemon)
        snprintf(
            detail, sizeof detail,
            "no daemon answers in the contact directory %s; start gstaged, or use `gstage run`",
            text_quote(w->state->directory.path).text);
    else if (w->so_far.size)
        snprintf(detail, sizeof detail, "%u of %u ranks have ended step %llu", w->so_far.ranks,
                 w->so_far.size, (unsigned long long)w->state->question.target.step);
    else
        snprintf(detail, sizeof detail, "%s",
                 w->state->question.target.run ? "no daemon has the run that was being read"
                                               : describe_absence(&w->reports));
    return FAIL(error, status, "%s waiting for stream %.260s: %.500s%s%s%s", deadline_verb(status),
                text_quote(w->state->question.stream).text, detail,
                w->state->unreachable[0] ? "; listen.interface is not set for the daemon of " : "",
                w->state->unreachable, contact_describe_damage(&w->state->directory).text);
}

/* Listens for a while, and brings the reports up to date. */
static gstage_status gather_reports(waiting *w, bool is_first, gstage_error *error) {
    gstage_status status = GSTAGE_OK;
    if (!is_first || !session_links(w->session)->count)
        status = session_scan(w->session, error);
    if (!status)
        listen_for_round(w, is_first);
    gstage_status left = deadline_check(&w->deadline);
    if (!status && left == GSTAGE_INTERRUPTED)
        status = fail_wait(w, left, error);
    if (!status && w->state->rejection.status)
        status = FAIL(error, w->state->rejection.status, "%s", w->state->rejection.text);
    if (left == GSTAGE_TIMEOUT)
        w->late = w->in_grace ? PAST_GRACE : PAST_DEADLINE;
    return group_exchange_reports(w->session, w->state, status, &w->late, &w->reports, error);
}

static bool all_have_answered(const waiting *w) {
    VECTOR_EACH (each, &w->reports)
        if (each->awaited && (!each->answered || (w->in_grace && !each->confirmed)))
            return false;
    return true;
}

/* Whether to give up. When the deadline passes, this starts the grace period, which lasts until the
 * daemons confirm that all they had sent has arrived. */
static bool is_over(waiting *w) {
    if (w->in_grace)
        return w->late == PAST_GRACE || all_have_answered(w);
    if (w->late == ON_TIME)
        return false;
    w->in_grace = true;
    w->deadline.at = clock_now() + GRACE_SECONDS;
    session_confirm(w->session);
    return false;
}

gstage_status wait_for_daemons(session *s, session_state *state, deadline limit,
                               const gstage_error *set_up, gstage_error *error) {
    waiting w = wait_start(s, state, NULL, limit);
    gstage_error cause = *set_up;
    gstage_status status =
        cause.status ? group_exchange_reports(s, state, cause.status, &w.late, &w.reports, &cause)
                     : GSTAGE_OK;
    for (bool is_first = true; !status; is_first = false) {
        if ((status = gather_reports(&w, is_first, &cause)))
            break;
        bool any = false;
        VECTOR_EACH (each, &w.reports)
            any |= each->answered;
        if (any && (all_have_answered(&w) || w.late == PAST_GRACE))
            break;
        if (is_over(&w))
            status = fail_wait(&w, GSTAGE_TIMEOUT, &cause);
    }
    free(w.reports.items);
    return status ? FAIL(error, status, "%s", cause.text) : GSTAGE_OK;
}

static gstage_status fail_end(const waiting *w, const step_agreement *end, gstage_error *error) {
    phrase stream = text_quote(w->state->question.stream);
    unsigned long long steps = end->at.step;
    if (end->kind == AGREEMENT_CLOSED)
        return FAIL(error, GSTAGE_END_OF_STREAM, "stream %s ended after %llu steps", stream.text,
                    steps);
    if (end->miscounted)
        return FAIL(error, GSTAGE_WRITER_LOST,
                    "stream %s: its ranks cannot be told from those of another run, since not all "
                    "of their daemons have seen the same runs; give the ranks a new `run`, or open "
                    "them on a communicator",
                    stream.text);
    if (end->kind == AGREEMENT_WRITER_LOST && !end->cause)
        return FAIL(error, GSTAGE_WRITER_LOST,
                    "stream %s: a new run has begun, and some ranks of this one never came, or "
                    "were lost with their daemon",
                    stream.text);
    if (end->kind == AGREEMENT_WRITER_LOST)
        return FAIL(error, GSTAGE_WRITER_LOST,
                    "stream %s: rank %u went away after %llu steps, without finishing the run",
                    stream.text, end->cause->answer.lost_rank, steps);
    assert(end->kind == AGREEMENT_DAEMON_LOST && end->cause);
    VECTOR_EACH (each, session_links(w->session))
        (*each)->lost |= (*each)->control &&
                         (daemon_link_is_silent(*each) || (*each)->id == end->cause->answer.daemon);
    w->state->run.loss_told = true;
    return FAIL(error, GSTAGE_DAEMON_LOST,
                "stream %s: the daemon of %s is gone, or does not answer", stream.text,
                end->cause->node);
}

/* Nothing of an earlier run carries over, not even its key: a new daemon may use that again. */
static void enter_run(waiting *w, position start) {
    step_index_forget(w->index);
    VECTOR_EACH (each, session_links(w->session))
        (*each)->in_run = 0;
    memset(&w->state->run, 0, sizeof w->state->run);
    w->state->run.key = w->state->run.id = start.run;
    w->state->question.finished = w->state->question.passed = w->state->next = start;
}

/* Handles a run that no daemon has any longer. The reader moves on without an error if it has had
 * no step of the run, or has been told of its daemon's loss. True if it has asked a new question.
 */
static bool leave_lost_run(waiting *w, step_agreement *v, uint32_t aim) {
    bool was_in_it = w->state->run.has_had_step;
    if (was_in_it && !v->at.run) { /* Its writer may yet come back with a new daemon. */
        v->kind = AGREEMENT_WAIT;
        return false;
    }
    if (was_in_it && !w->state->run.loss_told) {
        *v = (step_agreement){.kind = AGREEMENT_WRITER_LOST, .at = w->state->question.target};
        return false;
    }
    enter_run(w, (position){0, 0});
    session_ask(w->session, w->state->next, aim);
    return true;
}

/* Asks the next question, if the agreement calls for one. False if it does not. */
static bool ask_again(waiting *w, step_agreement *v, position *wanted, uint32_t aim) {
    if (v->kind == AGREEMENT_RUN_GONE)
        return leave_lost_run(w, v, aim);
    if (v->kind != AGREEMENT_ASK)
        return false;
    if (!w->state->question.target.run) {
        enter_run(w, v->at);
        w->state->question.include_ended = false;
        *wanted = (position){v->at.run, aim == SEEK_NUMBER ? wanted->step : v->at.step};
        session_ask(w->session, *wanted, aim);
        return true;
    }
    if (aim == SEEK_NUMBER) /* The daemons have only later steps. */
        return false;
    w->state->question.passed = v->at;
    session_ask(w->session, v->at, SEEK_FIRST);
    return true;
}

static gstage_status agree(waiting *w, position wanted, uint32_t aim, gstage_error *error) {
    step_agreement *v = &w->so_far;
    unsigned missed_because = 0;
    for (bool is_first = true;;) {
        TRY(gather_reports(w, is_first, error));
        *v = step_agreement_reach(w->reports.items, w->reports.count, &w->state->question);
        missed_because = w->state->question.target.run ? missed_because | v->missed_because : 0;
        v->missed_because = missed_because;
        if ((is_first = ask_again(w, v, &wanted, aim)) && w->late != PAST_GRACE)
            continue;
        if (is_first || v->kind == AGREEMENT_WAIT) {
            if (is_over(w))
                return fail_wait(w, GSTAGE_TIMEOUT, error);
            continue;
        }
        if (aim == SEEK_NUMBER && v->kind != AGREEMENT_DAEMON_LOST && v->at.step > wanted.step)
            return FAIL(error, GSTAGE_STEP_GONE, "step %llu of stream %s is no longer kept",
                        (unsigned long long)wanted.step,
                        text_quote(w->state->question.stream).text);
        if (v->kind != AGREEMENT_ASK)
            return v->kind == AGREEMENT_STEP ? GSTAGE_OK : fail_end(w, v, error);
        if (is_over(w))
            return fail_wait(w, GSTAGE_TIMEOUT, error);
    }
}

gstage_status wait_for_step(session *s, session_state *state, step_index *index, deadline limit,
                            position target, uint32_t aim, step_agreement *result,
                            gstage_error *error) {
    waiting w = wait_start(s, state, index, limit);
    position asked = target.run ? target : (position){0, 0};
    /* The question may be out already, from session_ask_next. One for a run is always asked again,
     * since an old offer may no longer be the best. */
    if (!position_equals(asked, state->question.target) || aim != state->question.aim ||
        aim != SEEK_FIRST || !asked.run)
        session_ask(s, asked, aim);
    gstage_status status = agree(&w, target, aim, error);
    *result = w.so_far;
    result->cause = NULL;
    free(w.reports.items);
    return status;
}
