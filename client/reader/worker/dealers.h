/* A worker's conversation with each daemon. Calls in this directory run one way: each of tally.c,
 * dealers.c, assembly.c, round.c and worker.c uses only those before it. */
#ifndef READER_WORKER_DEALERS_H
#define READER_WORKER_DEALERS_H

#include "client/reader/agreement/session.h"
#include "common/map.h"
#include "common/wire/work.h"

/* What a worker keeps beside a daemon_link. */
typedef struct dealer {
    daemon_link *link;
    uint64_t serial;
    uint32_t want;
    name_buffer stream;
    position at;
    buffer payload;
    deal_report last;
    bool must_report; /* `last` has changed since it was sent */
    bool has_replied; /* to the current question */
    bool has_deal;    /* that the worker has yet to take */
    bool has_left;    /* it has said farewell */
    deal deal;
    buffer progress; /* of that deal */
    uint32_t supply;
    buffer outcomes;
    uint64_t endings, wanted_endings; /* as of `outcomes`; see work_request for the second */
} dealer;

typedef struct dealers {
    session *session;
    session_state *state;
    link_dialect dialect;
    work_request identity; /* the fields that are the same in all requests */
    double started_at;
    bool counts_streams;
    bool has_news; /* for the count of streams */
    buffer legacy; /* the outcomes of daemons that have gone */
    map legacy_ids;
    char lost_node[100]; /* whose daemon's loss the caller has yet to be told of */
    bool is_out_of_memory;
} dealers;

/* The session's links speak for the worker from now on. `all` has to outlive the session. */
void dealers_start(dealers *all, session *s, session_state *state, const char *group);
void dealers_free(dealers *all);

#define DEALERS_EACH(each, all)                                                                    \
    VECTOR_EACH (link_, session_links((all)->session))                                             \
        for (dealer * (each) = (*link_)->companion; (each); (each) = NULL)

static inline bool dealer_is_awaited(const dealer *d) {
    return !d->has_left && daemon_link_is_awaited(d->link);
}

static inline bool dealer_is_usable(const dealer *d) {
    return d->link->heard && dealer_is_awaited(d);
}

/* Puts a new question. With that, the daemon takes back a deal that the worker has not taken. */
void dealer_ask(dealers *all, dealer *d, uint32_t want);
void dealer_ask_with(dealers *all, dealer *d, uint32_t want, span payload);

/* Sends the question again, with whatever has changed beside it. */
void dealer_repeat(dealers *all, dealer *d);

void dealer_take_deal(dealer *d);

/* The daemon learns of this with the next question. */
void dealer_note_fate(dealer *d, uint32_t fate, unsigned missed_because);

/* Looks for new daemons, and fails if one is lost or has turned the worker down. */
gstage_status dealers_check(dealers *all, gstage_error *error);

/* Whether a daemon that may yet reply has not. */
bool dealers_are_awaited(const dealers *all);

/* Asks all daemons, and waits until they have replied or are silent. False if interrupted. */
bool dealers_ask_all(dealers *all, uint32_t want, deadline *limit);

#endif
