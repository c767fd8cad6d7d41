#include "daemon/egress/dealer.h"

#include "common/os/process_start.h"
#include "daemon/egress/step_parts.h"
#include "daemon/ledger/groups.h"

#include <search.h>
#include <sys/queue.h>

typedef struct session {
    uint64_t id; /* first, for the search tree */
    TAILQ_ENTRY(session) link;
    peer peer;
    ledger_worker *worker;
    work_request question; /* without its payload */
    step_parts parts;
    uint64_t start_ticks;         /* of its process; 0 if that is on another host */
    double patience;              /* for how long it keeps its step without a connection */
    double away_since;            /* or 0 */
    bool is_answered, is_settled; /* at least once; and for good */
    bool is_dismissed;            /* it has been told that it gets no more steps */
    uint32_t told_supply;
    uint64_t told_endings;
    seek_answer told_answer;
} session;

struct dealer {
    const egress_context *context;
    void *tree;
    TAILQ_HEAD(, session) sessions; /* the one that has had a deal last comes last */
    size_t count;
    uint64_t sent_bytes;
};

static int compare_ids(const void *a, const void *b) {
    return compare_u64(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void session_end(dealer *d, session *s, bool failed) {
    ledger_remove_worker(s->worker, failed);
    loader_destroy(s->parts.loader);
    tdelete(s, &d->tree, compare_ids);
    TAILQ_REMOVE(&d->sessions, s, link);
    d->count--;
    free(s);
}

static void note_absence(session *s) {
    if (s->away_since <= 0)
        s->away_since = clock_now();
}

static bool ping(const session *s) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_PING);
    return peer_send(&s->peer, &out, NULL);
}

/* A connection also breaks if its process is frozen or cut off. So a worker keeps its step for a
 * while, unless its process is known to have ended. */
static bool is_dead(const session *s) {
    return !ledger_worker_deal(s->worker) || clock_now() > s->away_since + s->patience ||
           (s->start_ticks && process_start_ticks(s->question.process.pid) != s->start_ticks);
}

static void ping_group(dealer *d, const char *group) {
    for (session *s = TAILQ_FIRST(&d->sessions), *next; s; s = next) {
        next = TAILQ_NEXT(s, link);
        if ((group && strcmp(s->question.group, group) != 0) || (s->away_since <= 0 && ping(s)))
            continue;
        note_absence(s);
        if (is_dead(s))
            session_end(d, s, true);
    }
}

/* Workers that count streams hear of each ending within a second, in case this daemon dies. */
void dealer_ping(dealer *d) {
    ping_group(d, NULL);
    session *s;
    TAILQ_FOREACH (s, &d->sessions, link)
        s->question.endings = min_u64(s->question.endings, s->told_endings + 1);
}

static gstage_status session_start(dealer *d, const peer *from, const work_request *question,
                                   session **result, gstage_error *error) {
    const egress_context *context = d->context;
    if (d->count == MAX_WORKERS)
        return FAIL(error, GSTAGE_TOO_LARGE, "the daemon is at its limit of %d workers",
                    MAX_WORKERS);
    ledger_worker *worker;
    if (ledger_add_worker(context->ledger, question, from->is_local, &worker, NULL)) {
        ping_group(d, question->group); /* The workers that are in its way may be dead. */
        TRY(ledger_add_worker(context->ledger, question, from->is_local, &worker, error));
    }
    const config *settings = ledger_job_settings(context->ledger, question->job);
    bool is_on_this_host = !strcmp(question->process.host, context->contact->host);
    session *s = *result = must_allocate(sizeof *s);
    *s = (session){.id = question->session,
                   .worker = worker,
                   .parts.context = context,
                   .start_ticks = is_on_this_host ? process_start_ticks(question->process.pid) : 0,
                   .patience = (settings ? settings : context->settings)->reader_timeout};
    must(tsearch(s, &d->tree, compare_ids));
    TAILQ_INSERT_HEAD(&d->sessions, s, link);
    d->count++;
    disk_search_for_readers(context->disk);
    return GSTAGE_OK;
}

static bool wants_outcomes(const session *s) {
    return s->question.endings &&
           ledger_group_endings(s->worker) >= max_u64(s->question.endings, s->told_endings + 1);
}

static seek_request step_question(const session *s) {
    return (seek_request){.version = PROTOCOL_VERSION,
                          .every = 1,
                          .aim = SEEK_NUMBER,
                          .carry = s->question.carry,
                          .locate = s->question.locate};
}

/* `found` goes with a deal and with parts. Returns false if the worker's connection is gone. */
static bool send_reply(dealer *d, session *s, uint32_t kind, const seek_result *found) {
    work_reply reply = {.daemon = contact_id(d->context->contact),
                        .serial = s->question.serial,
                        .kind = kind,
                        .supply = ledger_worker_supply(s->worker),
                        .endings = ledger_group_endings(s->worker)};
    buffer outcomes = {0};
    if (kind == REPLY_FAREWELL || (kind == REPLY_NOTHING && s->question.want == WANT_OUTCOMES))
        reply.extent = OUTCOMES_ALL;
    else if (wants_outcomes(s))
        reply.extent = OUTCOMES_NEW;
    if (reply.extent) {
        wire list = wire_writer(&outcomes);
        ledger_write_outcomes(s->worker, reply.extent == OUTCOMES_ALL ? 0 : s->told_endings + 1,
                              &list);
        must(!list.failed);
        reply.outcomes = (span){outcomes.items, outcomes.count};
        s->question.endings = 0;
        s->told_endings = reply.endings;
    }
    if (kind == REPLY_DEAL)
        reply.deal = *ledger_worker_deal(s->worker);
    if (found)
        reply.answer = s->told_answer = found->answer;
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_WORK_REPLY);
    wire_work_reply(&message, &reply);
    seek_request question = step_question(s);
    if (found)
        step_parts_write(&s->parts, &s->peer, &question, found, &message);
    must(!message.failed);
    free(outcomes.items);
    d->sent_bytes += out.count;
    s->told_supply = reply.supply;
    s->is_answered |= kind < REPLY_NEWS;
    if (peer_send(&s->peer, &out, NULL))
        return true;
    note_absence(s);
    return false;
}

static load_outcome prepare(session *s, worker_step *step) {
    seek_request question = step_question(s);
    return step_parts_prepare(&s->parts, &s->peer, step->reader, &question, &step->found);
}

static void take_back(session *s) {
    const deal *given = ledger_worker_deal(s->worker);
    if (given && given->ticket != s->question.last.ticket)
        ledger_settle(s->worker, (deal_report){given->ticket, FATE_RETURNED, 0});
}

/* Sends the worker's deal, unless that waits for the disk. Returns false if its step is gone. */
static bool send_deal(dealer *d, session *s) {
    worker_step step = ledger_find_dealt(s->worker);
    bool is_relay = ledger_worker_deal(s->worker)->at.step == RUN_END;
    load_outcome loaded = step.found.run || is_relay ? prepare(s, &step) : LOAD_LOST;
    if (loaded == LOAD_PENDING)
        return true;
    s->is_settled = loaded != LOAD_LOST;
    if (loaded != LOAD_READY || !send_reply(d, s, REPLY_DEAL, &step.found))
        take_back(s);
    TAILQ_REMOVE(&d->sessions, s, link);
    TAILQ_INSERT_TAIL(&d->sessions, s, link);
    return s->is_settled;
}

static void answer_with_deal(dealer *d, session *s) {
    const deal *given = ledger_worker_deal(s->worker);
    if (given && given->ticket == s->question.last.ticket) { /* It has the answer already. */
        s->is_settled = true;
        return;
    }
    while (ledger_worker_deal(s->worker) || ledger_deal(s->worker, s->question.want == WANT_RELAY))
        if (send_deal(d, s))
            return;
    s->is_settled = s->question.want != WANT_DEAL;
    if (!s->is_answered)
        send_reply(d, s, REPLY_NOTHING, NULL);
}

static bool is_same_answer(const seek_answer *a, const seek_answer *b) {
    return a->kind == b->kind && a->at.step == b->at.step && a->ranks == b->ranks &&
           a->deserted == b->deserted && a->newest.run == b->newest.run &&
           a->newest.ranks == b->newest.ranks;
}

static void answer_with_parts(dealer *d, session *s) {
    for (;;) {
        worker_step step = ledger_find_parts(s->worker, s->question.stream, s->question.at);
        if (s->is_answered && is_same_answer(&s->told_answer, &step.found.answer))
            return;
        load_outcome loaded = prepare(s, &step);
        s->is_settled = loaded == LOAD_FAILED;
        if (loaded == LOAD_READY)
            send_reply(d, s, REPLY_PARTS, &step.found);
        if (loaded != LOAD_LOST)
            return;
    }
}

static void tell_dismissal(session *s, const char *why) {
    gstage_error cause;
    error_format(&cause, GSTAGE_REFUSED, 0, "this worker of group %s gets no more steps: %s",
                 text_quote(s->question.group).text, why);
    peer_reject(&s->peer, &cause);
    s->is_dismissed = true;
}

static void answer(dealer *d, session *s) {
    uint32_t want = s->question.want;
    const char *dismissal = ledger_worker_dismissal(s->worker);
    if (s->away_since > 0 || (s->parts.awaits_disk && !step_parts_have_come(&s->parts)))
        return;
    s->parts.awaits_disk = false;
    if (dismissal && !s->is_dismissed)
        tell_dismissal(s, dismissal);
    if (!s->is_settled && want == WANT_PARTS) {
        answer_with_parts(d, s);
    } else if (!s->is_settled && want >= WANT_DEAL_NOW && want <= WANT_RELAY) {
        answer_with_deal(d, s);
    } else if (!s->is_settled) {
        send_reply(d, s, REPLY_NOTHING, NULL);
        s->is_settled = true;
    }
    if (wants_outcomes(s) ||
        (s->told_supply < SUPPLY_FRESH && ledger_worker_supply(s->worker) > s->told_supply))
        send_reply(d, s, REPLY_NEWS, NULL);
}

void dealer_answer(dealer *d) {
    session *s = TAILQ_FIRST(&d->sessions);
    for (size_t left = d->count; left--;) {
        session *next = TAILQ_NEXT(s, link);
        answer(d, s);
        s = next;
    }
}

/* Does what a new question asks for beside its answer. */
static bool act_on(session *s, span payload) {
    const work_request *question = &s->question;
    take_back(s);
    if (question->want == WANT_FORGETTING)
        ledger_forget_old_outcomes(s->worker);
    if (question->want == WANT_ROUND_OVER)
        ledger_end_round(s->worker);
    if (question->want == WANT_KEEPING)
        return ledger_keep_outcomes(s->worker, payload);
    return question->want != WANT_PARTS ||
           ledger_take_progress(s->worker, question->stream, question->at.run, payload);
}

/* A question that comes again on a new connection is answered again, with the same deal. */
gstage_status dealer_receive(dealer *d, const peer *from, wire *message, gstage_error *error) {
    work_request question = {0};
    wire_work_request(message, &question);
    if (question.version != WORK_VERSION)
        return FAIL(error, GSTAGE_REFUSED, "the worker speaks protocol %u, and the daemon %d",
                    question.version, WORK_VERSION);
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the worker's question is malformed");
    session *const *node = (session *const *)tfind(&question.session, &d->tree, compare_ids);
    session *s = node ? *node : NULL;
    if (!s && question.want >= WANT_LEAVING)
        return GSTAGE_OK;
    if (!s)
        TRY(session_start(d, from, &question, &s, error));
    if (node && question.serial < s->question.serial)
        return GSTAGE_OK;
    bool is_new = !node || question.serial > s->question.serial;
    bool is_repeated = !is_new && peer_equals(from, &s->peer) && s->away_since <= 0;
    if (!peer_equals(from, &s->peer)) /* What it was told last may have been lost. */
        s->told_endings = 0;
    s->peer = *from;
    s->away_since = 0;
    s->question = question;
    s->question.payload = (span){0};
    ledger_settle(s->worker, question.last);
    if (question.want >= WANT_LEAVING) {
        take_back(s);
        session_end(d, s, question.want == WANT_ABORTING);
    } else if (is_repeated) {
        ping(s);
    } else {
        s->is_answered = s->is_settled = s->is_dismissed = s->parts.awaits_disk = false;
        if (is_new && !act_on(s, question.payload))
            return FAIL(error, GSTAGE_CORRUPT, "what the worker has passed on is malformed");
    }
    return GSTAGE_OK;
}

void dealer_say_farewell(dealer *d) {
    session *s;
    TAILQ_FOREACH (s, &d->sessions, link)
        send_reply(d, s, REPLY_FAREWELL, NULL);
}

dealer *dealer_create(const egress_context *context) {
    dealer *d = must_allocate(sizeof *d);
    d->context = context;
    TAILQ_INIT(&d->sessions);
    return d;
}

void dealer_destroy(dealer *d) {
    for (session *s = TAILQ_FIRST(&d->sessions), *next; s; s = next) {
        next = TAILQ_NEXT(s, link);
        session_end(d, s, false);
    }
    free(d);
}

size_t dealer_count(const dealer *d) {
    return d->count;
}

uint64_t dealer_sent_bytes(const dealer *d) {
    return d->sent_bytes;
}
