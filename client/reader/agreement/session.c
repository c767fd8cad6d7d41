#include "client/reader/agreement/session.h"

#include <assert.h>
#include <sys/random.h>

/* While a reader waits it looks for new daemons, often at first, and never more than 1/20 of the
 * time: the directory may be large, and on a shared file system. */
#define SCAN_SECONDS 0.05

struct session {
    session_state *state;
    network *network;
    daemon_link_list links;
    size_t last_found;
    double waiting_since, next_scan;
};

session *session_create(session_state *state) {
    session *s = calloc(1, sizeof *s);
    if (s)
        s->state = state;
    return s;
}

void session_destroy(session *s) {
    if (!s)
        return;
    VECTOR_EACH (each, &s->links)
        daemon_link_destroy(*each);
    free((void *)s->links.items);
    network_close(s->network);
    free(s);
}

gstage_status session_start(session *s, const char *directory, int threads, gstage_error *error) {
    assert(!s->network);
    uint64_t *id = &s->state->question.session;
    TRY(contact_locate(directory, &s->state->directory, error));
    if (getrandom(id, sizeof *id, 0) < 0)
        return FAIL_ERRNO(error, "cannot get random bytes");
    *id |= 1;
    return network_open(&s->state->directory, threads, *id / 2, &s->network, error);
}

const daemon_link_list *session_links(const session *s) {
    return &s->links;
}

gstage_status session_link_to(session *s, const contact *address, daemon_link **result,
                              gstage_error *error) {
    /* Daemons are looked up in much the same order each time, so the search starts at the last. */
    uint64_t id = contact_id(address);
    for (size_t i = 0; i < s->links.count; i++) {
        size_t at = (s->last_found + i) % s->links.count;
        if (s->links.items[at]->id == id) {
            *result = s->links.items[s->last_found = at];
            return GSTAGE_OK;
        }
    }
    if (!VECTOR_RESERVE(&s->links, 1) ||
        !(*result = daemon_link_create(s->network, address, s->state)))
        return FAIL_MEMORY(error);
    s->links.items[s->links.count++] = *result;
    return GSTAGE_OK;
}

/* The members of a group divide the daemons by their ids. */
static gstage_status connect_if_own(session *s, const contact *address, gstage_error *error) {
    session_state *state = s->state;
    if (contact_id(address) % (uint64_t)state->group.size != (uint64_t)state->group.rank)
        return GSTAGE_OK;
    if (!network_endpoint(s->network, address)) {
        memcpy(state->unreachable, address->node, sizeof state->unreachable);
        return GSTAGE_OK;
    }
    daemon_link *d;
    TRY(session_link_to(s, address, &d, error));
    d->listed = true;
    if (d->control)
        return GSTAGE_OK;
    TRY(network_connect(s->network, &d->peer.contact, CONNECTION_CONTROL, &d->control, error));
    daemon_link_ask(d, state);
    return GSTAGE_OK;
}

/* A daemon whose contact file is gone is kept while the index refers to it, or while its loss may
 * still have to be reported. */
static bool can_drop(const session *s, const daemon_link *d) {
    return d->control && !d->listed && !d->slot &&
           (d->lost || !d->heard || (!s->state->next.run && daemon_link_is_silent(d)));
}

gstage_status session_scan(session *s, gstage_error *error) {
    double began = clock_now();
    if (began < s->next_scan)
        return GSTAGE_OK;
    contact_list all = {0};
    gstage_status status = contact_read_all(&s->state->directory, &all, error);
    VECTOR_EACH (each, &s->links)
        (*each)->listed &= status != GSTAGE_OK;
    for (size_t i = 0; i < all.count && !status; i++)
        status = connect_if_own(s, &all.items[i], error);
    free(all.items);
    for (size_t i = s->links.count; i-- > 0;) {
        if (!can_drop(s, s->links.items[i]))
            continue;
        daemon_link_destroy(s->links.items[i]);
        VECTOR_REMOVE(&s->links, i, 1);
    }
    double now = clock_now();
    double waited = now - s->waiting_since;
    s->next_scan = now + SCAN_SECONDS + 20 * (now - began) + (waited > 10 ? 1 : waited / 10);
    return status;
}

void session_begin_wait(session *s) {
    s->waiting_since = clock_now();
}

void session_ask(session *s, position target, uint32_t aim) {
    seek_request *question = &s->state->question;
    question->serial += PROTOCOL_MAX_AHEAD + 1; /* past any that a daemon has answered ahead */
    question->target = target;
    question->aim = aim;
    VECTOR_EACH (each, &s->links) {
        daemon_link *d = *each;
        /* A daemon that owes an answer stays quiet since it was first asked. Otherwise a reader
         * that polls would never find it silent, and would wait for it in every poll. */
        double quiet_since = d->answered ? 0 : d->quiet_since;
        daemon_link_forget_answers(d);
        if (d->control)
            daemon_link_ask(d, s->state);
        d->quiet_since = quiet_since > 0 ? quiet_since : d->quiet_since;
    }
}

/* Only a lone reader of a single daemon lets it answer ahead. */
void session_ask_next(session *s) {
    seek_request *question = &s->state->question;
    position next = s->state->next;
    bool is_alone = s->links.count == 1 && s->state->group.size == 1;
    if (is_alone && next.run && s->links.items[0]->answer.continues &&
        question->aim == SEEK_FIRST) {
        question->serial++;
        question->target = next;
        s->links.items[0]->answered = false;
        return;
    }
    question->ahead = is_alone ? tuning_grow_ahead(question->ahead) : 0;
    session_ask(s, next, SEEK_FIRST);
}

void session_tell(session *s, uint32_t kind, position at) {
    assert(kind == PROTOCOL_LEAVE || kind == PROTOCOL_ABORT || kind == PROTOCOL_FINISH ||
           kind == PROTOCOL_RELEASE);
    VECTOR_EACH (each, &s->links) {
        const daemon_link *d = *each;
        if (!d->control)
            continue;
        buffer out = {0};
        wire message = wire_writer(&out);
        wire_kind(&message, kind);
        wire_u64(&message, &s->state->question.session);
        wire_position(&message, &at);
        connection_send(d->control, &out);
    }
}

void session_confirm(session *s) {
    s->state->confirmations++;
    VECTOR_EACH (each, &s->links) {
        if (!(*each)->control)
            continue;
        buffer out = {0};
        wire message = wire_writer(&out);
        wire_kind(&message, PROTOCOL_CONFIRM);
        wire_u64(&message, &s->state->confirmations);
        connection_send((*each)->control, &out);
    }
}

/* A connection that breaks loses the request, so this waits for SILENT_SECONDS at most. */
void session_await_confirmation(session *s) {
    double end = clock_now() + SILENT_SECONDS;
    VECTOR_EACH (each, &s->links) {
        const daemon_link *d = *each;
        while (d->slot && daemon_link_is_awaited(d) && d->listed && !d->lost &&
               d->confirmed < s->state->confirmations && clock_now() < end)
            session_listen(s, clock_wait_ms(end, DEADLINE_SLICE_MS));
    }
}

/* A daemon that finds the connection closed before it has read this takes the reader for failed. */
void session_leave(session *s, bool failed) {
    session_tell(s, failed ? PROTOCOL_ABORT : PROTOCOL_LEAVE, s->state->question.finished);
    s->state->question.stream[0] = '\0'; /* Asking again would start a new session. */
    session_confirm(s);
    double end = clock_now() + 1;
    VECTOR_EACH (each, &s->links) {
        const daemon_link *d = *each;
        while (d->heard && daemon_link_is_awaited(d) && d->listed && !d->lost &&
               d->confirmed < s->state->confirmations && clock_now() < end)
            session_listen(s, clock_wait_ms(end, DEADLINE_SLICE_MS));
    }
}

bool session_listen(session *s, int milliseconds) {
    if (milliseconds) {
        VECTOR_EACH (each, &s->links)
            if ((*each)->control)
                network_watch(s->network, (*each)->control);
        network_wait(s->network, milliseconds);
    }
    bool any = false;
    VECTOR_EACH (each, &s->links)
        any |= (*each)->control && daemon_link_receive(*each, s->state);
    return any;
}

/* Tiles may be slow to come, so a daemon is lost only if it does not answer questions either. A
 * member that does not ask this daemon cannot tell, and gives it four times as long. */
bool session_check_lost(void *context, peer *daemon, double quiet_seconds) {
    session *s = context;
    daemon_link *d = (daemon_link *)daemon;
    assert(d->slot);                  /* so the scan keeps it */
    if (s->state->question.stream[0]) /* A reader of references asks no daemon. */
        session_scan(s, NULL);
    session_listen(s, 0);
    if (d->control ? !daemon_link_is_silent(d) : quiet_seconds < 4 * SILENT_SECONDS)
        return false;
    d->lost = s->state->run.loss_told = true;
    return true;
}
