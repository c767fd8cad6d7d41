/* The daemons: finding them, asking them, and noticing their silence. */
#include "client/reader/internal.h"

#include "common/os/permit.h"

/* While a reader waits it looks for new daemons, often at first, and never more than 1/20 of the
 * time: the directory may be large, and on a shared file system. */
#define SCAN_SECONDS 0.05

/* A run's key means something only to the daemons that had the run. */
static position finished_for(const gstage_reader *r, const source *s) {
    position finished = r->question.finished;
    bool is_known =
        finished.step < RUN_END || (s->in_run == finished.run && !r->question.target.run);
    return is_known ? finished : (position){0, 0};
}

static void source_ask(gstage_reader *r, source *s) {
    s->quiet_since = clock_now();
    if (!r->question.stream[0])
        return;
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_SEEK);
    if (r->question.carry > PROTOCOL_USUAL_CARRY && !s->probe.socket) /* while the link is clear */
        source_connect(r, s, &s->probe.socket, NULL);
    seek_request own = r->question;
    own.locate = own.carry && source_process(r, s);
    own.finished = finished_for(r, s);
    own.stranger = own.target.run && r->run.has_had_step && !s->slot;
    own.base = s->base;
    wire_seek_request(&message, &own);
    socket_send(s->control, &out);
}

gstage_status source_add(gstage_reader *r, const contact *daemon, source **result,
                         gstage_error *error) {
    /* Contact files come in much the same order each time. */
    uint64_t id = contact_id(daemon);
    for (size_t i = 0; i < r->sources.count; i++) {
        size_t at = (r->last_found + i) % r->sources.count;
        if (r->sources.items[at]->id == id) {
            *result = r->sources.items[r->last_found = at];
            return GSTAGE_OK;
        }
    }
    source *s = calloc(1, sizeof *s);
    if (!s || !VECTOR_PUSH(&r->sources, s)) {
        free(s);
        return FAIL_MEMORY(error);
    }
    s->contact = *daemon;
    s->id = id;
    s->confirmed = r->confirmations;
    s->permit = source_process(r, s) ? permit_request(daemon) : -1;
    zmq_msg_init(&s->message);
    *result = s;
    return GSTAGE_OK;
}

static void drop_early(source *s, size_t count) {
    for (size_t i = 0; i < count; i++) {
        zmq_msg_close(s->early.items[i]);
        free(s->early.items[i]);
    }
    VECTOR_REMOVE(&s->early, 0, count);
}

void source_destroy(source *s) {
    drop_early(s, s->early.count);
    free((void *)s->early.items);
    if (s->permit >= 0)
        close(s->permit);
    source_close_lanes(s);
    lane_close(&s->probe);
    if (s->control)
        zmq_close(s->control);
    zmq_msg_close(&s->message);
    free(s);
}

static gstage_status take_up(gstage_reader *r, const contact *daemon, gstage_error *error) {
    if (contact_id(daemon) % (uint64_t)r->group.size != (uint64_t)r->group.rank)
        return GSTAGE_OK;
    if (!endpoint_of(r, daemon)) {
        memcpy(r->unreachable, daemon->node, sizeof r->unreachable);
        return GSTAGE_OK;
    }
    source *s;
    TRY(source_add(r, daemon, &s, error));
    s->listed = true;
    if (s->control)
        return GSTAGE_OK;
    TRY(source_connect(r, s, &s->control, error));
    source_ask(r, s);
    return GSTAGE_OK;
}

gstage_status sources_scan(gstage_reader *r, gstage_error *error) {
    double began = clock_now();
    if (began < r->next_scan)
        return GSTAGE_OK;
    contact_list all = {0};
    gstage_status status = contact_read_all(&r->directory, &all, error);
    VECTOR_EACH (each, &r->sources)
        (*each)->listed &= status != GSTAGE_OK;
    for (size_t i = 0; i < all.count && !status; i++)
        status = take_up(r, &all.items[i], error);
    free(all.items);
    for (size_t i = r->sources.count; i-- > 0;) {
        source *s = r->sources.items[i];
        if (s->control && !s->listed && !s->slot &&
            (s->lost || !s->heard || (!r->next.run && source_is_silent(s)))) {
            source_destroy(s);
            VECTOR_REMOVE(&r->sources, i, 1);
        }
    }
    double now = clock_now();
    double waited = now - r->waiting_since;
    r->next_scan = now + SCAN_SECONDS + 20 * (now - began) + (waited > 10 ? 1 : waited / 10);
    return status;
}

void sources_ask(gstage_reader *r, position target, uint32_t aim) {
    r->question.serial += PROTOCOL_MAX_AHEAD + 1; /* past any that a daemon has gone on to */
    r->question.target = target;
    r->question.aim = aim;
    VECTOR_EACH (each, &r->sources) {
        (*each)->answered = false;
        drop_early(*each, (*each)->early.count);
        if ((*each)->control)
            source_ask(r, *each);
    }
}

void sources_ask_next(gstage_reader *r) {
    bool is_alone = r->sources.count == 1 && r->group.size == 1;
    if (!is_alone || !r->next.run || !r->sources.items[0]->answer.continues ||
        r->question.aim != SEEK_FIRST) {
        /* It grows slowly, since what is offered ahead follows the reader's habits of before. */
        r->question.ahead =
            is_alone ? (uint32_t)min_u64(2 * r->question.ahead + 1, PROTOCOL_MAX_AHEAD) : 0;
        sources_ask(r, r->next, SEEK_FIRST);
        return;
    }
    r->question.serial++;
    r->question.target = r->next;
    r->sources.items[0]->answered = false;
}

static void source_tell(const gstage_reader *r, const source *s, uint32_t kind, position at) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, kind);
    wire_u64(&message, &(uint64_t){r->question.session});
    wire_position(&message, &at);
    socket_send(s->control, &out);
}

void sources_tell(gstage_reader *r, uint32_t kind) {
    VECTOR_EACH (each, &r->sources) {
        source *s = *each;
        if (!s->control)
            continue;
        source_tell(r, s, kind, r->question.finished);
        if (kind != PROTOCOL_FINISH && s->heard && s->listed && !s->unanswered)
            zmq_setsockopt(s->control, ZMQ_LINGER, &(int){1000}, sizeof(int));
    }
}

void sources_release(gstage_reader *r, position step) {
    VECTOR_EACH (each, &r->sources)
        if ((*each)->control)
            source_tell(r, *each, PROTOCOL_RELEASE, step);
}

void sources_confirm(gstage_reader *r) {
    r->confirmations++;
    VECTOR_EACH (each, &r->sources) {
        buffer out = {0};
        wire message = wire_writer(&out);
        if (!(*each)->control)
            continue;
        wire_kind(&message, PROTOCOL_CONFIRM);
        wire_u64(&message, &r->confirmations);
        socket_send((*each)->control, &out);
    }
}

/* A connection that breaks loses the request, so this gives up with the daemon's silence. */
void sources_await_confirmation(gstage_reader *r) {
    double end = clock_now() + SILENT_SECONDS;
    for (size_t i = 0; i < r->sources.count; i++) {
        const source *s = r->sources.items[i];
        while (s->slot && source_is_awaited(s) && s->listed && !s->lost &&
               s->confirmed < r->confirmations && clock_now() < end)
            sources_listen(r, clock_wait_ms(end, DEADLINE_SLICE_MS));
    }
}

static void keep_early(source *s, zmq_msg_t *received) {
    zmq_msg_t *kept =
        s->early.count <= 4 * (size_t)PROTOCOL_MAX_AHEAD ? malloc(sizeof *kept) : NULL;
    if (!kept || !VECTOR_PUSH(&s->early, kept)) {
        free(kept);
        return;
    }
    zmq_msg_init(kept);
    zmq_msg_move(kept, received);
}

/* True for news: an answer to the current question, a confirmation or a rejection. */
static bool take_message(gstage_reader *r, source *s, zmq_msg_t *received) {
    wire message = wire_reader((span){zmq_msg_data(received), zmq_msg_size(received)});
    uint32_t kind = 0;
    seek_answer answer = {0};
    wire_u32(&message, &kind, UINT32_MAX);
    if (kind == PROTOCOL_REJECT)
        wire_error(&message, &r->rejection);
    if (kind == PROTOCOL_CONFIRMED) {
        wire_u64(&message, &s->confirmed);
        return true;
    }
    if (kind == PROTOCOL_ANSWER)
        wire_seek_answer(&message, PROTOCOL_VERSION, &answer);
    /* Whoever has taken over the port of a dead daemon does not know its id. */
    if (message.failed || answer.daemon != s->id)
        return kind == PROTOCOL_REJECT;
    s->heard = true;
    if (answer.serial > r->question.serial)
        keep_early(s, received);
    if (answer.serial != r->question.serial)
        return false;
    s->answer = answer;
    s->answered = true;
    s->answered_at = clock_now();
    /* An answer may have waited in a queue, so the earliest estimate is the best. */
    double started_at = s->answered_at - (double)answer.uptime_ms / 1e3;
    s->started_at = s->started_at && s->started_at < started_at ? s->started_at : started_at;
    s->in_run = answer.kind == ANSWER_ABSENT ? s->in_run : answer.at.run;
    s->parts_size = message.in.size;
    zmq_msg_move(&s->message, received);
    return true;
}

static bool source_receive(gstage_reader *r, source *s) {
    bool any = false;
    size_t taken = 0;
    while (taken < s->early.count && !(s->answered && s->answer.continues))
        any |= take_message(r, s, s->early.items[taken++]);
    drop_early(s, taken);
    zmq_msg_t received;
    zmq_msg_init(&received);
    while (zmq_msg_recv(&received, s->control, ZMQ_DONTWAIT) >= 0) {
        r->traffic.index_bytes += zmq_msg_size(&received);
        any |= take_message(r, s, &received);
        if (!s->heard)
            continue;
        s->quiet_since = clock_now();
        s->unanswered = 0;
        s->lost &= !s->listed;
    }
    while (s->probe.socket && zmq_msg_recv(&received, s->probe.socket, ZMQ_DONTWAIT) >= 0)
        s->unanswered = 0;
    zmq_msg_close(&received);
    /* Asking again also restores the session after a broken connection. */
    if (clock_now() > s->quiet_since + (!s->listed ? 0.3 : s->unanswered ? 0.8 : 1.3)) {
        s->unanswered++;
        source_ask(r, s);
        if (s->heard && s->listed && !s->lost)
            source_probe(r, s);
    }
    return any;
}

bool sources_listen(gstage_reader *r, int milliseconds) {
    zmq_pollitem_t *items = milliseconds ? calloc(r->sources.count + 1, sizeof *items) : NULL;
    int count = 0;
    VECTOR_EACH (each, &r->sources)
        if (items && (*each)->control)
            items[count++] = (zmq_pollitem_t){.socket = (*each)->control, .events = ZMQ_POLLIN};
    if (milliseconds)
        zmq_poll(items, count, milliseconds);
    free(items);
    bool any = false;
    VECTOR_EACH (each, &r->sources)
        any |= (*each)->control && source_receive(r, *each);
    return any;
}
