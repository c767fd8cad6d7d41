#include "client/reader/agreement/daemon_link.h"

#include "client/reader/transport/transports.h"

#include <assert.h>

daemon_link *daemon_link_create(network *n, const contact *address, const session_state *state) {
    daemon_link *d = calloc(1, sizeof *d);
    if (!d)
        return NULL;
    transports_attach(&d->peer, n, address);
    d->id = contact_id(address);
    d->confirmed = state->confirmations;
    d->dialect = state->dialect;
    net_message_init(&d->message);
    return d;
}

static void drop_early(daemon_link *d, size_t count) {
    for (size_t i = 0; i < count; i++) {
        net_message_close(d->early.items[i]);
        free(d->early.items[i]);
    }
    VECTOR_REMOVE(&d->early, 0, count);
}

void daemon_link_destroy(daemon_link *d) {
    if (d->dialect)
        d->dialect->drop(d->dialect->context, d);
    daemon_link_forget_answers(d);
    free((void *)d->early.items);
    transports_detach(&d->peer);
    connection_close(&d->probe);
    connection_close(&d->control);
    net_message_close(&d->message);
    free(d);
}

void daemon_link_forget_answers(daemon_link *d) {
    d->answered = false;
    drop_early(d, d->early.count);
}

/* A daemon is told that a whole run is finished only if it had that run, since another daemon may
 * use the same key for a new one. */
static position finished_for(const session_state *state, const daemon_link *d) {
    position finished = state->question.finished;
    bool is_known =
        finished.step < RUN_END || (d->in_run == finished.run && !state->question.target.run);
    return is_known ? finished : (position){0, 0};
}

static bool connect_probe(daemon_link *d) {
    return d->probe ||
           !network_connect(d->peer.network, &d->peer.contact, CONNECTION_DATA, &d->probe, NULL);
}

/* On a slow link a large answer holds up all signs of life. So a daemon that has fallen quiet is
 * asked, on another connection, for a tile that it does not have. */
static void send_probe(daemon_link *d) {
    if (connection_is_broken(d->probe))
        connection_close(&d->probe);
    if (!connect_probe(d))
        return;
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_FETCH);
    wire_fetch_request(&message, &(fetch_request){.tile = UINT64_MAX});
    connection_send(d->probe, &out);
}

void daemon_link_ask(daemon_link *d, const session_state *state) {
    assert(d->control);
    d->quiet_since = clock_now();
    if (!state->question.stream[0])
        return;
    /* The handshake has to be done before a large answer fills the link. */
    if (tuning_needs_probe(state->question.carry))
        connect_probe(d);
    if (d->dialect) {
        d->dialect->ask(d->dialect->context, d);
        return;
    }
    seek_request own = state->question;
    own.locate = transports_want_addresses(&d->peer);
    own.finished = finished_for(state, d);
    own.stranger = own.target.run && state->run.has_had_step && !d->slot;
    own.base = d->base;
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_SEEK);
    wire_seek_request(&message, &own);
    connection_send(d->control, &out);
}

static void keep_early(daemon_link *d, net_message *received) {
    net_message *kept =
        d->early.count <= 4 * (size_t)PROTOCOL_MAX_AHEAD ? malloc(sizeof *kept) : NULL;
    if (!kept || !VECTOR_PUSH(&d->early, kept)) {
        free(kept);
        return;
    }
    net_message_init(kept);
    net_message_move(kept, received);
}

void daemon_link_take_answer(daemon_link *d, const seek_answer *answer, net_message *received,
                             size_t parts_size) {
    d->answer = *answer;
    d->answered = true;
    d->answered_at = clock_now();
    /* An answer may have waited in a queue, so the earliest estimate of the daemon's start is the
     * best. */
    double started_at = d->answered_at - (double)answer->uptime_ms / 1e3;
    d->started_at = d->started_at && d->started_at < started_at ? d->started_at : started_at;
    d->in_run = answer->kind == ANSWER_ABSENT ? d->in_run : answer->at.run;
    d->parts_size = parts_size;
    net_message_move(&d->message, received);
}

static bool take_message(session_state *state, daemon_link *d, net_message *received) {
    wire message = wire_reader(net_message_bytes(received));
    uint32_t kind = 0;
    seek_answer answer = {0};
    wire_u32(&message, &kind, UINT32_MAX);
    if (kind == PROTOCOL_REJECT)
        wire_error(&message, &state->rejection);
    if (kind == PROTOCOL_PING)
        transports_tidy(&d->peer);
    if (kind == PROTOCOL_CONFIRMED) {
        wire_u64(&message, &d->confirmed);
        return true;
    }
    if (d->dialect)
        return d->dialect->take(d->dialect->context, d, received) || kind == PROTOCOL_REJECT;
    if (kind == PROTOCOL_ANSWER)
        wire_seek_answer(&message, PROTOCOL_VERSION, &answer);
    /* Whoever has taken over the port of a dead daemon does not know its id. */
    if (message.failed || answer.daemon != d->id)
        return kind == PROTOCOL_REJECT;
    d->heard = true;
    if (answer.serial > state->question.serial)
        keep_early(d, received);
    if (answer.serial != state->question.serial)
        return false;
    daemon_link_take_answer(d, &answer, received, message.in.size);
    return true;
}

bool daemon_link_receive(daemon_link *d, session_state *state) {
    assert(d->control);
    bool any = false;
    size_t taken = 0;
    while (taken < d->early.count && !(d->answered && d->answer.continues))
        any |= take_message(state, d, d->early.items[taken++]);
    drop_early(d, taken);
    net_message received;
    net_message_init(&received);
    while (connection_receive(d->control, &received)) {
        state->index_bytes += net_message_bytes(&received).size;
        any |= take_message(state, d, &received);
        if (!d->heard)
            continue;
        d->quiet_since = clock_now();
        d->unanswered = 0;
        d->lost &= !d->listed;
    }
    while (d->probe && connection_receive(d->probe, &received))
        d->unanswered = 0;
    net_message_close(&received);
    /* A daemon pings once a second. Asking again also restores the session after a broken
     * connection. */
    if (clock_now() > d->quiet_since + (!d->listed ? 0.3 : d->unanswered ? 0.8 : 1.3)) {
        d->unanswered++;
        transports_tidy(&d->peer);
        daemon_link_ask(d, state);
        if (d->heard && d->listed && !d->lost)
            send_probe(d);
    }
    return any;
}

daemon_report daemon_link_report(const daemon_link *d, const session_state *state) {
    daemon_report made = {.answer = d->answer,
                          .in_run = d->in_run,
                          .answered = d->answered,
                          .heard = d->heard,
                          .awaited = daemon_link_is_awaited(d),
                          .confirmed = d->confirmed >= state->confirmations,
                          .listed = d->listed,
                          .had_step = d->slot,
                          .silent = daemon_link_is_silent(d),
                          .lost = d->lost};
    /* Members share no clock, so times go as ages. */
    uint64_t since = (uint64_t)((clock_now() - d->answered_at) * 1e3);
    made.answer.age_ms += since;
    made.answer.newest.age_ms += since;
    made.answer.marks.counted_ms += made.answer.marks.counted_ms ? since : 0;
    made.answer.uptime_ms = (uint64_t)((clock_now() - d->started_at) * 1e3);
    /* A silent daemon's last answer no longer holds, unless it says how the run ended. */
    made.answered &= !made.silent || d->answer.kind >= ANSWER_CLOSED;
    made.answer.daemon = d->id;
    snprintf(made.node, sizeof made.node, "%.64s", d->peer.contact.node);
    return made;
}

bool daemon_link_offers(daemon_link *d, position step, span *parts) {
    if (!d->answered || daemon_link_is_silent(d) || d->answer.kind != ANSWER_STEP ||
        !position_equals(d->answer.at, step))
        return false;
    span whole = net_message_bytes(&d->message);
    assert(d->parts_size <= whole.size);
    *parts = (span){whole.data + whole.size - d->parts_size, d->parts_size};
    return true;
}
