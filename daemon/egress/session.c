/* A reader's question stands until the next: it is answered at once, and again on any change. */
#include "daemon/egress/egress.h"

struct session {
    peer peer;
    ledger_reader *reader;
    uint64_t version; /* of its stream, when it was last answered */
    seek_request question;
    seek_answer answer;
    bool answered;
    bool dismissed; /* and told so */
    size_t offered; /* bytes of answers since the question */
};

static session *session_find(const egress *e, uint64_t id) {
    VECTOR_EACH (each, &e->sessions)
        if ((*each)->question.session == id)
            return *each;
    return NULL;
}

static void session_end(egress *e, session *s, bool failed) {
    ledger_detach(s->reader, failed);
    VECTOR_REMOVE_VALUE(&e->sessions, s);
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

/* Finds the readers that have failed: all of them, or those of one stream. */
static void ping(egress *e, const char *stream) {
    for (size_t i = e->sessions.count; i-- > 0;) {
        session *s = e->sessions.items[i];
        if ((!stream || !strcmp(s->question.stream, stream)) &&
            !send_plain(&s->peer, PROTOCOL_PING, NULL))
            session_end(e, s, true);
    }
}

static gstage_status session_start(egress *e, const seek_request *question, session **result,
                                   gstage_error *error) {
    ping(e, question->stream); /* The new reader may be here to replace one of them. */
    if (e->sessions.count == MAX_SESSIONS)
        return FAIL(error, GSTAGE_TOO_LARGE, "the daemon is at its limit of %d readers",
                    MAX_SESSIONS);
    ledger_reader *reader;
    TRY(ledger_attach(e->ledger, question, &reader, error));
    *result = must_allocate(sizeof **result);
    (*result)->reader = reader;
    must(VECTOR_PUSH(&e->sessions, *result));
    return GSTAGE_OK;
}

typedef enum cargo { CARGO_NONE, CARGO_CHUNKS, CARGO_ADDRESSES } cargo;

static void add_part(wire *message, const part *whole, cargo along) {
    const part_facts *p = part_describe(whole);
    if (!p->records.size)
        return;
    buffer tiles = {0};
    wire carried = wire_writer(&tiles);
    for (size_t i = 0; along != CARGO_NONE && i < p->tile_count; i++) {
        stored_tile tile = p->tiles[i];
        bool comes = along == CARGO_CHUNKS;
        wire_carried_tile(
            &carried, &(carried_tile){tile.checksum,
                                      comes ? 0 : (uintptr_t)tile.chunk,
                                      {(const char *)tile.chunk, comes ? tile.row.chunk_size : 0}});
    }
    must(!carried.failed);
    wire_part_entry(
        message,
        &(part_entry){p->id, p->rank, p->checksum, p->records, {tiles.items, tiles.count}});
    free(tiles.items);
}

static void add_version(void *message, const part *p) {
    add_part(message, p, CARGO_NONE);
}

static cargo cargo_for(const egress *e, const session *s, const kept_step *found) {
    bool locates = s->question.locate && s->peer.port == &e->local;
    size_t most = locates ? min_u64(s->question.carry, PROTOCOL_LEAST_LOCATED) : s->question.carry;
    if (found->data_bytes <= most)
        return CARGO_CHUNKS;
    return locates ? CARGO_ADDRESSES : CARGO_NONE;
}

static void send_answer(egress *e, session *s, const seek_result *found) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_ANSWER);
    wire_seek_answer(&message, s->question.version, &s->answer);
    if (found->step) {
        cargo along = cargo_for(e, s, found->step);
        VECTOR_EACH (each, &found->step->parts)
            add_part(&message, *each, along);
        run_visit_versions(found->run, s->answer.at.step, s->answer.base, add_version, &message);
    }
    must(!message.failed);
    e->bytes_out += out.count;
    s->offered += out.count;
    if (s->question.carry > PROTOCOL_USUAL_CARRY ? s->offered > 2 * PROTOCOL_CREDIT
                                                 : out.count > PROTOCOL_USUAL_CARRY / 2)
        s->question.ahead = 0;
    peer_send(&s->peer, &out, NULL);
}

/* Whether a reader that has had the first answer can do without the second. One that was told of
 * a step learns by asking if that has gone since. */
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

/* True if it has moved on to the next question by itself. */
static bool answer_once(egress *e, session *s) {
    seek_request *question = &s->question;
    seek_result found = ledger_seek(s->reader, question);
    seek_answer *now = &found.answer;
    if (s->answered && still_stands(&s->answer, now))
        return false;
    now->serial = question->serial;
    now->daemon = contact_id(e->contact);
    now->continues = found.step && question->ahead && question->aim == SEEK_FIRST &&
                     now->ranks == now->size && found.holds_steps;
    s->answer = *now;
    s->answered = !now->continues;
    question->ahead -= now->continues;
    send_answer(e, s, &found);
    if (!found.step)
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

static void answer(egress *e, session *s) {
    const char *dismissal = ledger_dismissal(s->reader);
    if (dismissal && !s->dismissed) {
        gstage_error cause;
        error_format(&cause, GSTAGE_REFUSED, 0, "this reader of stream %s gets no more steps: %s",
                     text_quote(s->question.stream).text, dismissal);
        peer_reject(&s->peer, &cause);
        s->dismissed = true;
    }
    while (!dismissal && answer_once(e, s))
        continue;
    s->version = ledger_version(s->reader);
}

static gstage_status receive_seek(egress *e, const peer *from, wire *message, gstage_error *error) {
    seek_request question = {0};
    wire_seek_request(message, &question);
    if (question.version != PROTOCOL_VERSION && question.version != PROTOCOL_SHORT_VERSION)
        return FAIL(error, GSTAGE_REFUSED, "the reader speaks protocol %u, and the daemon %d",
                    question.version, PROTOCOL_VERSION);
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the reader's question is malformed");
    session *s = session_find(e, question.session);
    if (!s)
        TRY(session_start(e, &question, &s, error));
    if (s->answered && question.serial <= s->question.serial && peer_equals(from, &s->peer) &&
        !s->dismissed) {
        send_plain(&s->peer, PROTOCOL_PING, NULL);
        return GSTAGE_OK;
    }
    s->peer = *from;
    s->question = question;
    s->answered = s->dismissed = false;
    s->offered = 0;
    if (!ledger_dismissal(s->reader))
        ledger_finish(s->reader, question.finished, question.passed);
    answer(e, s);
    return GSTAGE_OK;
}

gstage_status session_receive(egress *e, const peer *from, uint32_t kind, wire *message,
                              gstage_error *error) {
    if (kind == PROTOCOL_SEEK)
        return receive_seek(e, from, message, error);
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
    session *s = session_find(e, id);
    if (!s)
        return GSTAGE_OK;
    if (kind == PROTOCOL_RELEASE)
        ledger_release(s->reader, at);
    else if (!ledger_dismissal(s->reader))
        ledger_finish(s->reader, at, at);
    if (ends)
        session_end(e, s, kind == PROTOCOL_ABORT);
    else if (at.step == RUN_END) /* Its standing question must not take it back into that run. */
        s->question.target = (position){0, 0};
    return GSTAGE_OK;
}

void sessions_answer(egress *e) {
    VECTOR_EACH (each, &e->sessions)
        if ((*each)->version != ledger_version((*each)->reader))
            answer(e, *each);
}

void sessions_ping(egress *e) {
    ping(e, NULL);
}

void sessions_close(egress *e) {
    while (e->sessions.count)
        session_end(e, e->sessions.items[0], false);
    free((void *)e->sessions.items);
}
