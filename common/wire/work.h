/* The messages between workers and daemons, which docs/protocol.md explains. */
#ifndef COMMON_WIRE_WORK_H
#define COMMON_WIRE_WORK_H

#include "common/wire/protocol.h"

#define WORK_VERSION 1
#define WORK_MAX_EXPECT (UINT64_C(1) << 20)
#define WORK_MAX_PAYLOAD (PROTOCOL_MAX_REQUEST - 4 * KIB)

enum work_kind {
    PROTOCOL_WORK = 11,       /* work_request */
    PROTOCOL_WORK_REPLY = 24, /* work_reply, and with a step its parts */
};

/* What a worker asks of one daemon. The question stands until the next. */
enum work_want {
    WANT_NOTHING,
    WANT_DEAL_NOW,   /* a deal, if there is one */
    WANT_DEAL,       /* the same, or else the first that there is */
    WANT_RELAY,      /* as WANT_DEAL_NOW, but no step */
    WANT_PARTS,      /* of a step that another daemon has dealt; the payload is its progress */
    WANT_KEEPING,    /* of the payload, which has the outcomes of daemons that have gone */
    WANT_OUTCOMES,   /* all that it has, now */
    WANT_FORGETTING, /* of the old outcomes, which make up a round of their own */
    WANT_ROUND_OVER, /* the streams that the worker expected have ended */
    WANT_LEAVING,
    WANT_ABORTING, /* as WANT_LEAVING, from a worker that has failed */
};

/* What has become of a deal. */
enum deal_fate {
    FATE_TAKEN,
    FATE_OPENED, /* the other daemons have sent their parts */
    FATE_FINISHED,
    FATE_RETURNED,
    FATE_POSTPONED, /* some ranks have yet to end the step */
    FATE_GONE,      /* another daemon no longer has it */
    FATE_CUT_OFF,   /* a rank on another daemon has left before it */
};

/* What a daemon could deal to a worker. */
enum work_supply { SUPPLY_NONE, SUPPLY_POSTPONED, SUPPLY_FRESH };

typedef struct deal_report {
    uint64_t ticket; /* of the last deal that the worker has taken from this daemon; or 0 */
    uint32_t fate;
    uint32_t missed_because; /* with FATE_GONE */
} deal_report;

typedef struct work_request {
    uint32_t version;
    uint64_t session, serial;
    name_buffer group, pattern;
    uint64_t job;
    uint64_t age_ms; /* since the worker's process began, or since its last round was over */
    process_name process;
    uint32_t carry; /* as in a seek_request */
    bool locate;
    deal_report last;
    uint64_t endings; /* outcomes are wanted once the daemon has counted so many; 0 for never */
    uint32_t want;
    name_buffer stream; /* this and `at` go with WANT_PARTS */
    position at;
    span payload;
} work_request;

/* A step for a worker, or with the number RUN_END only the task of passing `progress` on. */
typedef struct deal {
    uint64_t ticket;
    name_buffer stream;
    position at;
    uint64_t missed; /* steps of the run that no worker gets, and none has been told of */
    uint32_t missed_because;
    span progress; /* for the run's other daemons; empty if it has none */
} deal;

enum reply_kind {
    REPLY_NOTHING,
    REPLY_DEAL,
    REPLY_PARTS,
    REPLY_NEWS,     /* no answer to the question */
    REPLY_FAREWELL, /* the same, from a daemon that is stopping */
};

/* Which outcomes a reply has. */
enum outcome_extent { OUTCOMES_NONE, OUTCOMES_ALL, OUTCOMES_NEW };

typedef struct work_reply {
    uint64_t daemon, serial;
    uint32_t kind, supply, extent;
    uint64_t endings;   /* counted so far */
    span outcomes;      /* any number of work_outcome */
    deal deal;          /* with REPLY_DEAL */
    seek_answer answer; /* the same, and with REPLY_PARTS */
} work_reply;

enum outcome_state { OUTCOME_UNFINISHED, OUTCOME_CUT_SHORT, OUTCOME_ENDED };

/* How far a group has got with a run. */
typedef struct work_outcome {
    uint64_t id; /* differs between runs, of whatever stream */
    span stream;
    uint32_t state;
    bool is_old;     /* earlier workers had seen it end before this one started */
    uint64_t missed; /* at its end */
    uint32_t missed_because;
} work_outcome;

void wire_work_request(wire *w, work_request *message);
void wire_work_reply(wire *w, work_reply *message);
void wire_work_outcome(wire *w, work_outcome *value);

#endif
