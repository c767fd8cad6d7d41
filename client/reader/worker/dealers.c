#include "client/reader/worker/dealers.h"

#include "client/reader/transport/transports.h"
#include "common/error.h"

static void send_question(void *context, daemon_link *link) {
    dealers *all = context;
    dealer *d = link->companion;
    if (!d && !(d = link->companion = calloc(1, sizeof *d))) {
        all->is_out_of_memory = true;
        return;
    }
    if (!d->link) {
        *d = (dealer){.link = link, .serial = 1, .wanted_endings = all->counts_streams};
        all->has_news = true;
    }
    if (d->has_left)
        return;
    work_request *request = &all->identity;
    request->serial = d->serial;
    request->age_ms = (uint64_t)((clock_now() - all->started_at) * 1e3);
    request->carry = all->state->question.carry;
    request->locate = transports_want_addresses(&link->peer);
    request->last = d->last;
    request->endings = d->wanted_endings;
    request->want = d->want;
    memcpy(request->stream, d->stream, sizeof d->stream);
    request->at = d->at;
    request->payload = (span){d->payload.items, d->payload.count};
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_WORK);
    wire_work_request(&message, request);
    all->is_out_of_memory |= message.failed;
    connection_send(link->control, &out);
    d->must_report = false;
}

/* What has ended on a daemon stays ended when that has gone. */
static void inherit(dealers *all, dealer *d) {
    wire out = wire_writer(&all->legacy);
    wire in = wire_reader((span){d->outcomes.items, d->outcomes.count});
    while (wire_has_more(&in)) {
        work_outcome next = {0};
        wire_work_outcome(&in, &next);
        if (in.failed || !next.state || map_get(&all->legacy_ids, next.id))
            continue;
        wire_work_outcome(&out, &next);
        all->is_out_of_memory |= out.failed || !map_put(&all->legacy_ids, next.id, all);
    }
    VECTOR_CLEAR(&d->outcomes);
    d->endings = 0;
    d->supply = SUPPLY_NONE;
    all->has_news = true;
}

static void take_outcomes(dealers *all, dealer *d, const work_reply *reply) {
    if (!reply->extent || !all->counts_streams)
        return;
    if (reply->extent == OUTCOMES_ALL)
        d->outcomes.count = 0;
    all->is_out_of_memory |=
        !buffer_append(&d->outcomes, reply->outcomes.data, reply->outcomes.size);
    d->endings = reply->endings;
    d->wanted_endings = 0;
    all->has_news = true;
}

static bool take_reply(void *context, daemon_link *link, net_message *received) {
    dealers *all = context;
    dealer *d = link->companion;
    wire message = wire_reader(net_message_bytes(received));
    uint32_t kind = 0;
    work_reply reply = {0};
    wire_u32(&message, &kind, UINT32_MAX);
    wire_require(&message, kind == PROTOCOL_WORK_REPLY);
    wire_work_reply(&message, &reply);
    if (!d || message.failed || reply.daemon != link->id)
        return false;
    link->heard = true;
    d->supply = reply.supply;
    take_outcomes(all, d, &reply);
    if (reply.kind == REPLY_FAREWELL) {
        d->has_left = link->lost = true;
        link->listed = false;
        d->has_deal = false;
        inherit(all, d);
    }
    bool is_stale = reply.serial != d->serial ||
                    (reply.kind == REPLY_DEAL && (d->want == WANT_NOTHING || d->has_deal));
    if (reply.kind >= REPLY_NEWS || is_stale)
        return true;
    d->has_replied = true;
    if (reply.kind == REPLY_NOTHING)
        return true;
    if ((d->has_deal = reply.kind == REPLY_DEAL)) {
        span progress = reply.deal.progress;
        d->progress.count = 0;
        all->is_out_of_memory |= !buffer_append(&d->progress, progress.data, progress.size);
        d->deal = reply.deal;
        d->deal.progress = (span){d->progress.items, d->progress.count};
    }
    daemon_link_take_answer(link, &reply.answer, received, message.in.size);
    return true;
}

static void note_loss(dealers *all, dealer *d) {
    daemon_link *link = d->link;
    if (!link->heard || link->lost || d->has_left)
        return;
    link->lost = true;
    memcpy(all->lost_node, link->peer.contact.node, sizeof all->lost_node);
}

static void drop_dealer(void *context, daemon_link *link) {
    dealer *d = link->companion;
    if (!d)
        return;
    note_loss(context, d);
    inherit(context, d);
    free(d->payload.items);
    free(d->progress.items);
    free(d);
}

void dealers_start(dealers *all, session *s, session_state *state, const char *group) {
    const seek_request *own = &state->question;
    all->session = s;
    all->state = state;
    all->dialect = (link_dialect){send_question, take_reply, drop_dealer, all};
    all->identity = (work_request){
        .version = WORK_VERSION, .session = own->session, .job = own->job, .process = own->process};
    memcpy(all->identity.group, group, strlen(group));
    memcpy(all->identity.pattern, own->stream, sizeof own->stream);
    state->dialect = &all->dialect;
}

void dealers_free(dealers *all) {
    free(all->legacy.items);
    map_clear(&all->legacy_ids);
}

void dealer_repeat(dealers *all, dealer *d) {
    send_question(all, d->link);
}

void dealer_ask_with(dealers *all, dealer *d, uint32_t want, span payload) {
    d->serial++;
    d->want = want;
    d->has_replied = d->has_deal = d->link->answered = false;
    d->payload.count = 0;
    all->is_out_of_memory |= !buffer_append(&d->payload, payload.data, payload.size);
    if (want != WANT_PARTS)
        d->stream[0] = '\0';
    send_question(all, d->link);
}

void dealer_ask(dealers *all, dealer *d, uint32_t want) {
    dealer_ask_with(all, d, want, (span){0});
}

/* The question is answered, and must not bring another deal if it is repeated. */
void dealer_take_deal(dealer *d) {
    d->has_deal = false;
    d->want = WANT_NOTHING;
    d->last = (deal_report){d->deal.ticket, FATE_TAKEN, 0};
}

void dealer_note_fate(dealer *d, uint32_t fate, unsigned missed_because) {
    d->last.fate = fate;
    d->last.missed_because = missed_because;
    d->must_report = true;
}

gstage_status dealers_check(dealers *all, gstage_error *error) {
    TRY(session_scan(all->session, error));
    DEALERS_EACH(each, all) {
        if (!daemon_link_is_silent(each->link))
            continue;
        note_loss(all, each);
        if (each->outcomes.count)
            inherit(all, each);
    }
    gstage_error rejection = {.status = all->state->rejection.status};
    if (rejection.status) {
        all->state->rejection.status = GSTAGE_OK;
        return FAIL(error, rejection.status, "%s", all->state->rejection.text);
    }
    if (all->is_out_of_memory)
        return FAIL_MEMORY(error);
    if (!all->lost_node[0])
        return GSTAGE_OK;
    phrase node;
    snprintf(node.text, sizeof node.text, "%s", all->lost_node);
    all->lost_node[0] = '\0';
    return FAIL(error, GSTAGE_DAEMON_LOST,
                "streams %s: the daemon of %s is gone, or does not answer",
                text_quote(all->identity.pattern).text, node.text);
}

bool dealers_are_awaited(const dealers *all) {
    DEALERS_EACH(each, all)
    if (!each->has_replied && dealer_is_awaited(each))
        return true;
    return false;
}

bool dealers_ask_all(dealers *all, uint32_t want, deadline *limit) {
    DEALERS_EACH(each, all)
    dealer_ask(all, each, want);
    while (dealers_are_awaited(all) && !all->state->rejection.status) {
        if (deadline_check(limit) == GSTAGE_INTERRUPTED)
            return false;
        session_listen(all->session, DEADLINE_SLICE_MS);
    }
    return true;
}
