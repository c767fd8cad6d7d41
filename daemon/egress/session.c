/* A reader's question stands until the next: it is answered at once, and again on any change. */
#include "daemon/egress/egress.h"

static session *session_find(const egress *e, uint64_t id) {
    VECTOR_EACH (each, &e->sessions)
        if ((*each)->question.session == id)
            return *each;
    return NULL;
}

static void session_end(egress *e, session *s, bool vanished) {
    if (s->cursor && vanished && !s->cursor->latest)
        log_line(LOG_WARNING, "a reader of stream %s vanished; its steps are kept for %g s more",
                 text_quote(s->question.stream).text, e->store->settings->reader_timeout);
    if (s->cursor)
        cursor_detach(e->store, s->stream, s->cursor, vanished);
    for (size_t i = 0; i < e->sessions.count; i++)
        if (e->sessions.items[i] == s)
            VECTOR_REMOVE(&e->sessions, i, 1);
    free(s);
}

static gstage_status fail_replaced(const session *s, gstage_error *error) {
    return FAIL(error, GSTAGE_REFUSED, "a newer reader of stream %s has taken the name %s",
                text_quote(s->question.stream).text, text_quote(s->question.name).text);
}

static gstage_status session_start(egress *e, const seek_request *question, session **result,
                                   gstage_error *error) {
    if (e->sessions.count == MAX_SESSIONS)
        return FAIL(error, GSTAGE_TOO_LARGE, "the daemon is at its limit of %d readers",
                    MAX_SESSIONS);
    stream *owner;
    cursor *reader;
    TRY(store_stream(e->store, question->stream, &owner, error));
    TRY(cursor_attach(owner, question, &reader, error));
    VECTOR_EACH (each, &e->sessions) {
        gstage_error cause;
        if ((*each)->cursor != reader)
            continue;
        (*each)->cursor = NULL;
        fail_replaced(*each, &cause);
        peer_reject(&(*each)->peer, &cause);
    }
    session *added = must_allocate(sizeof *added);
    *added = (session){.stream = owner, .cursor = reader};
    must(VECTOR_PUSH(&e->sessions, added));
    *result = added;
    return GSTAGE_OK;
}

typedef enum cargo { CARGO_NONE, CARGO_CHUNKS, CARGO_ADDRESSES } cargo;

static void add_part(wire *message, const part *p, cargo along) {
    if (!p || !p->records.count)
        return;
    buffer tiles = {0};
    wire carried = wire_writer(&tiles);
    for (size_t i = 0; along != CARGO_NONE && i < p->tiles.count; i++) {
        stored_tile tile = p->tiles.items[i];
        bool whole = along == CARGO_CHUNKS;
        wire_carried_tile(
            &carried, &(carried_tile){tile.checksum,
                                      whole ? 0 : (uintptr_t)tile.chunk,
                                      {(const char *)tile.chunk, whole ? tile.row.chunk_size : 0}});
    }
    must(!carried.failed);
    wire_part_entry(message, &(part_entry){p->id,
                                           p->rank,
                                           p->checksum,
                                           {p->records.items, p->records.count},
                                           {tiles.items, tiles.count}});
    free(tiles.items);
}

static cargo cargo_for(const egress *e, const session *s, const step *found) {
    size_t bytes = 0;
    VECTOR_EACH (each, &found->parts)
        bytes += (*each)->bytes;
    bool locates = s->question.locate && s->peer.port == &e->local;
    if (bytes <= (locates ? min_u64(s->question.carry, PROTOCOL_LEAST_LOCATED) : s->question.carry))
        return CARGO_CHUNKS;
    return locates ? CARGO_ADDRESSES : CARGO_NONE;
}

static void send_answer(egress *e, session *s, const run *r, const step *found) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_ANSWER);
    wire_seek_answer(&message, &s->answer);
    if (found) {
        cargo along = cargo_for(e, s, found);
        VECTOR_EACH (each, &found->parts)
            add_part(&message, *each, along);
        VECTOR_EACH (each, &r->lasting)
            add_part(&message, lasting_at(each, found->number), CARGO_NONE);
    }
    must(!message.failed);
    e->bytes_out += out.count;
    s->offered += out.count;
    if (s->question.carry > PROTOCOL_USUAL_CARRY ? s->offered > 2 * PROTOCOL_CREDIT
                                                 : out.count > PROTOCOL_USUAL_CARRY / 2)
        s->question.ahead = 0;
    peer_send(&s->peer, &out, NULL);
}

static bool same_answer(const seek_answer *a, const seek_answer *b) {
    return a->kind == b->kind && !position_compare(a->at, b->at) && a->ranks == b->ranks;
}

/* True if it has moved on to the next question by itself. */
static bool answer_once(egress *e, session *s) {
    seek_request *question = &s->question;
    const run *r = NULL;
    seek_answer now;
    const step *found = stream_seek(s->stream, s->cursor, question, &now, &r);
    /* A reader that was told of a step learns by asking if that has gone since. */
    bool stands = s->answer.kind == ANSWER_STEP ? now.ranks == s->answer.ranks
                                                : same_answer(&now, &s->answer);
    stands &= now.deserted == s->answer.deserted && now.superseded == s->answer.superseded;
    if (s->answered && stands)
        return false;
    now.serial = question->serial;
    now.daemon = contact_id(e->contact);
    now.continues = found && question->ahead && question->aim == SEEK_FIRST &&
                    now.ranks == now.size && !s->stream->drops && cursor_holds_steps(s->cursor);
    s->answer = now;
    s->answered = !now.continues;
    question->ahead -= now.continues;
    send_answer(e, s, r, found);
    if (!found)
        return false;
    s->cursor->leases[0] = question->target = now.at;
    question->aim = question->aim == SEEK_NEWEST ? SEEK_FIRST : question->aim;
    question->target.step += now.continues;
    question->serial += now.continues;
    return now.continues;
}

static void answer(egress *e, session *s) {
    while (answer_once(e, s))
        continue;
}

static bool ping(const session *s) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_PING);
    return peer_send(&s->peer, &out, NULL);
}

static gstage_status receive_seek(egress *e, const peer *from, wire *message, gstage_error *error) {
    seek_request question = {0};
    wire_seek_request(message, &question);
    if (question.version != PROTOCOL_VERSION)
        return FAIL(error, GSTAGE_REFUSED, "the reader speaks protocol %u, and the daemon %d",
                    question.version, PROTOCOL_VERSION);
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the reader's question is malformed");
    session *s = session_find(e, question.session);
    if (!s)
        TRY(session_start(e, &question, &s, error));
    else if (!s->cursor)
        return fail_replaced(s, error);
    if (s->answered && question.serial <= s->question.serial && peer_equals(from, &s->peer)) {
        ping(s);
        return GSTAGE_OK;
    }
    s->peer = *from;
    s->question = question;
    s->answered = false;
    s->offered = 0;
    s->cursor->leases[1] = s->cursor->leases[0];
    cursor_finish(s->stream, s->cursor, question.finished, question.passed);
    answer(e, s);
    return GSTAGE_OK;
}

gstage_status session_receive(egress *e, const peer *from, uint32_t kind, wire *message,
                              gstage_error *error) {
    if (kind == PROTOCOL_SEEK)
        return receive_seek(e, from, message, error);
    uint64_t id = 0;
    position finished = {0};
    wire_u64(message, &id);
    wire_position(message, &finished);
    if (message->failed || (kind != PROTOCOL_FINISH && kind != PROTOCOL_LEAVE))
        return FAIL(error, GSTAGE_CORRUPT, "message %u from the reader is malformed", kind);
    session *s = session_find(e, id);
    if (s && s->cursor)
        cursor_finish(s->stream, s->cursor, finished, finished);
    if (s && kind == PROTOCOL_LEAVE)
        session_end(e, s, false);
    return GSTAGE_OK;
}

void sessions_answer(egress *e) {
    VECTOR_EACH (each, &e->sessions)
        if ((*each)->cursor && (*each)->stream->changed)
            answer(e, *each);
    VECTOR_EACH (each, &e->store->streams)
        (*each)->changed = false;
}

void sessions_ping(egress *e) {
    for (size_t i = e->sessions.count; i-- > 0;)
        if (!ping(e->sessions.items[i]))
            session_end(e, e->sessions.items[i], true);
}
