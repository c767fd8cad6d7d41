/* The conversation with one daemon: questions, answers, and noticing its silence. */
#ifndef READER_AGREEMENT_DAEMON_LINK_H
#define READER_AGREEMENT_DAEMON_LINK_H

#include "client/reader/agreement/session_state.h"
#include "client/reader/agreement/step_agreement.h"
#include "client/reader/transport/transfer.h"

/* A daemon that leaves this many questions in a row unanswered is silent. */
enum { SILENT_SECONDS = 4 };

/* In a group, one member asks a daemon about steps, and any member may fetch tiles from it. */
typedef struct daemon_link {
    peer peer; /* comes first, so that a peer leads back to its link */
    uint64_t id;
    connection *control; /* NULL unless this member asks the daemon */
    connection *probe;   /* for signs of life, when large answers hold up `control` */
    bool listed, heard, answered, lost; /* as in a daemon_report */
    uint64_t in_run;
    uint64_t confirmed; /* the last confirmation that has come back */
    int unanswered;     /* questions in a row, about a second apart */
    double quiet_since, answered_at, started_at;
    seek_answer answer;
    net_message message; /* the answer, which ends with the step's parts */
    size_t parts_size;
    VECTOR(net_message *) early; /* answers to questions that the reader has yet to come to */
    size_t slot; /* 1 + its number in the step's index, if the last step had parts from it; or 0 */
    uint64_t base;               /* see seek_request */
    const link_dialect *dialect; /* or NULL */
    void *companion;             /* the dialect's own */
} daemon_link;

/* Returns NULL if memory ran out. The link has no connection yet. */
daemon_link *daemon_link_create(network *n, const contact *address, const session_state *state);
void daemon_link_destroy(daemon_link *d);

/* Sends the current question. */
void daemon_link_ask(daemon_link *d, const session_state *state);

/* Keeps an answer, and takes over its message, whose last `parts_size` bytes are the parts. */
void daemon_link_take_answer(daemon_link *d, const seek_answer *answer, net_message *received,
                             size_t parts_size);

/* Forgets the answers to earlier questions. */
void daemon_link_forget_answers(daemon_link *d);

/* Takes the messages that are there, and asks again if the daemon has been quiet. True for news:
 * an answer to the current question, a confirmation or a rejection. */
bool daemon_link_receive(daemon_link *d, session_state *state);

daemon_report daemon_link_report(const daemon_link *d, const session_state *state);

/* Whether the daemon offers this step. If so, `*parts` is its share of the index. */
bool daemon_link_offers(daemon_link *d, position step, span *parts);

/* A daemon that has removed its contact file is stopping, and is given up on sooner. */
static inline bool daemon_link_is_silent(const daemon_link *d) {
    return d->unanswered >= (d->listed ? SILENT_SECONDS : 2);
}

/* One that has never been heard gets only one question: its contact file may be a dead daemon's. */
static inline bool daemon_link_is_awaited(const daemon_link *d) {
    return d->control && !daemon_link_is_silent(d) && (d->heard || !d->unanswered);
}

#endif
