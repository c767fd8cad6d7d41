#include "daemon/egress/sessions.h"

#include "daemon/egress/step_parts.h"
#include "daemon/egress/tuning.h"

typedef struct session {
    peer peer;
    ledger_reader *reader;
    uint64_t version; /* of its stream, when it was last answered */
    seek_request question;
    seek_answer answer;
    bool answered;
    bool dismissed; /* it has been told that it gets no more steps */
    size_t offered; /* bytes of answers since the question */
    step_parts parts;
} session;

struct sessions {
    const egress_context *context;
    VECTOR(session *) list;
    uint64_t sent_bytes;
};

static session *session_find(const sessions *all, uint64_t id) {
    VECTOR_EACH (each, &all->list)
        if ((*each)->question.session == id)
            return *each;
    return NULL;
}

static void session_end(sessions *all, session *s, bool failed) {
    ledger_detach(s->reader, failed);
    loader_destroy(s->parts.loader);
    VECTOR_REMOVE_VALUE(&all->list, s);
    free(s);
}

static bool send_plain(const peer *to, uint32_t kind, const uint64_t *number) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, kind);
    if (number)
        wire_u64(&message, &(uint64_t){*number});
    return peer_send(to, &out, NULL);
}

void sessions_ping(sessions *all, const char *stream) {
    for (size_t i = all->list.count; i-- > 0;) {
        session *s = all->list.items[i];
        if ((!stream || !strcmp(s->question.stream, stream)) &&
            !send_plain(&s->peer, PROTOCOL_PING, NULL))
            session_end(all, s, true);
    }
}

static gstage_status session_start(sessions *all, const seek_request *question, session **result,
                                   gstage_error *error) {
    sessions_ping(all, question->stream); /* The new reader may replace one that has failed. */
    if (all->list.count == MAX_SESSIONS)
        return FAIL(error, GSTAGE_TOO_LARGE, "the daemon is at its limit of %d readers",
                    MAX_SESSIONS);
    ledger_reader *reader;
    TRY(ledger_attach(all->context->ledger, question, &reader, error));
    *result = must_allocate(sizeof **result);
    (*result)->reader = reader;
    (*result)->parts.context = all->context;
    must(VECTOR_PUSH(&all->list, *result));
    disk_search_for_readers(all->context->disk);
    return GSTAGE_OK;
}

static void send_answer(sessions *all, session *s, const seek_result *found) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_ANSWER);
    wire_seek_answer(&message, s->question.version, &s->answer);
    step_parts_write(&s->parts, &s->peer, &s->question, found, &message);
    must(!message.failed);
    all->sent_bytes += out.count;
    s->offered += out.count;
    if (tuning_has_offered_enough(&s->question, out.count, s->offered))
        s->question.ahead = 0;
    peer_send(&s->peer, &out, NULL);
}

/* Whether the answer that a reader was told makes the current one needless. A reader that was
 * offered a step is not told if the step goes: it finds out when it fetches. */
static bool still_stands(const seek_answer *told, const seek_answer *now) {
    if (now->ranks != told->ranks)
        return false;
    if (told->kind == ANSWER_STEP && told->ranks == told->size)
        return true;
    bool is_same = told->kind == ANSWER_STEP ||
                   (now->kind == told->kind && position_equals(now->at, told->at));
    return is_same && now->offer == told->offer && now->withheld == told->withheld &&
           now->deserted == told->deserted && now->newest.run == told->newest.run &&
           now->newest.ranks == told->newest.ranks;
}

/* Sends the answer if it has changed. Returns true if another is due: the daemon has advanced the
 * question to the next step on the reader's behalf, or has found the step damaged. */
static bool answer_once(sessions *all, session *s) {
    seek_request *question = &s->question;
    seek_result found = ledger_seek(s->reader, question);
    seek_answer *now = &found.answer;
    if (s->answered && still_stands(&s->answer, now))
        return false;
    load_outcome loaded = step_parts_prepare(&s->parts, &s->peer, s->reader, question, &found);
    if (loaded != LOAD_READY)
        return loaded == LOAD_LOST;
    now->serial = question->serial;
    now->daemon = contact_id(all->context->contact);
    now->continues = tuning_offers_next(question, &found);
    s->answer = *now;
    s->answered = !now->continues;
    question->ahead -= now->continues;
    send_answer(all, s, &found);
    if (!found.run)
        return false;
    ledger_give(s->reader, now->at.step);
    question->target = now->at;
    question->aim = question->aim == SEEK_NEWEST ? SEEK_FIRST : question->aim;
    if (!now->continues)
        return false;
    question->target.step++;
    question->serial++;
    question->base = question->version == PROTOCOL_SHORT_VERSION ? 0 : question->target.step;
    return true;
}

static void answer(sessions *all, session *s) {
    const char *dismissal = ledger_dismissal(s->reader);
    if (dismissal && !s->dismissed) {
        gstage_error cause;
        error_format(&cause, GSTAGE_REFUSED, 0, "this reader of stream %s gets no more steps: %s",
                     text_quote(s->question.stream).text, dismissal);
        peer_reject(&s->peer, &cause);
        s->dismissed = true;
    }
    s->parts.awaits_disk = false;
    while (!dismissal && answer_once(all, s))
        continue;
    s->version = ledger_version(s->reader);
}

static gstage_status receive_seek(sessions *all, const peer *from, wire *message,
                                  gstage_error *error) {
    seek_request question = {0};
    wire_seek_request(message, &question);
    if (question.version != PROTOCOL_VERSION && question.version != PROTOCOL_SHORT_VERSION)
        return FAIL(error, GSTAGE_REFUSED, "the reader speaks protocol %u, and the daemon %d",
                    question.version, PROTOCOL_VERSION);
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the reader's question is malformed");
    session *s = session_find(all, question.session);
    if (!s)
        TRY(session_start(all, &question, &s, error));
    if (s->answered && question.serial <= s->question.serial && peer_equals(from, &s->peer) &&
        !s->dismissed) {
        send_plain(&s->peer, PROTOCOL_PING, NULL);
        return GSTAGE_OK;
    }
    s->peer = *from;
    ledger_place_reader(s->reader, from->is_local);
    s->question = question;
    s->answered = s->dismissed = false;
    s->offered = 0;
    if (!ledger_dismissal(s->reader))
        ledger_finish(s->reader, question.finished, question.passed);
    answer(all, s);
    return GSTAGE_OK;
}

gstage_status sessions_receive(sessions *all, const peer *from, uint32_t kind, wire *message,
                               gstage_error *error) {
    if (kind == PROTOCOL_SEEK)
        return receive_seek(all, from, message, error);
    uint64_t id = 0;
    position at = {0};
    wire_u64(message, &id);
    if (kind != PROTOCOL_CONFIRM)
        wire_position(message, &at);
    bool ends = kind == PROTOCOL_LEAVE || kind == PROTOCOL_ABORT;
    wire_require(message, ends || kind == PROTOCOL_FINISH || kind == PROTOCOL_RELEASE ||
                              kind == PROTOCOL_CONFIRM);
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "message %u from the reader is malformed", kind);
    if (kind == PROTOCOL_CONFIRM) {
        send_plain(from, PROTOCOL_CONFIRMED, &id);
        return GSTAGE_OK;
    }
    session *s = session_find(all, id);
    if (!s)
        return GSTAGE_OK;
    if (kind == PROTOCOL_RELEASE)
        ledger_release(s->reader, at);
    else if (!ledger_dismissal(s->reader))
        ledger_finish(s->reader, at, at);
    if (ends)
        session_end(all, s, kind == PROTOCOL_ABORT);
    else if (at.step == RUN_END) /* Its standing question must not take it back into that run. */
        s->question.target = (position){0, 0};
    return GSTAGE_OK;
}

void sessions_answer(sessions *all) {
    VECTOR_EACH (each, &all->list)
        if ((*each)->version != ledger_version((*each)->reader) ||
            step_parts_have_come(&(*each)->parts))
            answer(all, *each);
}

sessions *sessions_create(const egress_context *context) {
    sessions *all = must_allocate(sizeof *all);
    all->context = context;
    return all;
}

void sessions_destroy(sessions *all) {
    while (all->list.count)
        session_end(all, all->list.items[0], false);
    free((void *)all->list.items);
    free(all);
}

size_t sessions_count(const sessions *all) {
    return all->list.count;
}

uint64_t sessions_sent_bytes(const sessions *all) {
    return all->sent_bytes;
}
