/* The messages between readers and daemons, as docs/protocol.md specifies them. */
#ifndef COMMON_WIRE_PROTOCOL_H
#define COMMON_WIRE_PROTOCOL_H

#include "common/wire/index.h"

#define PROTOCOL_VERSION 2
#define PROTOCOL_SHORT_VERSION 1        /* without the fields that a simple reader can do without */
#define PROTOCOL_MAX_REQUEST (64 * KIB) /* bytes in a message to a daemon */
#define PROTOCOL_MAX_REPLY GIB          /* bytes in a message from one: a step's index */

/* A connection may have asked for this many bytes that it has not yet received. */
#define PROTOCOL_CREDIT (8 * MIB)

#define PROTOCOL_MAX_PORTS 8
#define PROTOCOL_MAX_AHEAD 64
#define PROTOCOL_USUAL_CARRY (256 * KIB)
#define PROTOCOL_MAX_CARRY PROTOCOL_CREDIT

enum protocol_kind {
    PROTOCOL_SEEK = 1,
    PROTOCOL_FINISH,      /* session, position: every step before it is finished */
    PROTOCOL_LEAVE,       /* as PROTOCOL_FINISH, and the reader closes */
    PROTOCOL_FETCH,       /* any number of fetch_request */
    PROTOCOL_RELEASE = 6, /* session, position: that one step is finished */
    PROTOCOL_CONFIRM,     /* a number, which comes back once all that was sent before it is done */
    PROTOCOL_ABORT,       /* as PROTOCOL_LEAVE, from a reader that has failed */
    PROTOCOL_LIST,
    PROTOCOL_DISCARD, /* stream, reader (or empty) */
    PROTOCOL_ANSWER = 16,
    PROTOCOL_TILE, /* tile_reply; its chunk is a second frame */
    PROTOCOL_PING,
    PROTOCOL_REJECT, /* error */
    PROTOCOL_CONFIRMED = 21,
    PROTOCOL_LISTING,   /* the daemon's id, and any number of run_listing */
    PROTOCOL_DISCARDED, /* the daemon's id, whether it had that stream or reader, steps */
};

/* Runs have no order. Run 0 asks which run the reader should take next. */
typedef struct position {
    uint64_t run, step;
} position;

/* As a step's number: the reader is done with the whole run. */
#define RUN_END (4 * BOX_LIMIT)

/* The id by which users know a run. It fits a double, for the sake of JSON. */
static inline uint64_t run_id_from(uint64_t bits) {
    return bits % ((uint64_t)1 << 52) + ((uint64_t)1 << 52);
}

static inline bool position_equals(position a, position b) {
    return a.run == b.run && a.step == b.step;
}

/* The process that a reader is, for messages. */
typedef struct process_name {
    char host[65];
    uint64_t pid;
    char program[64];
} process_name;

enum seek_aim {
    SEEK_FIRST,  /* the first step at or after the target that `every` allows */
    SEEK_NEWEST, /* the newest such step of that run */
    SEEK_NUMBER, /* as SEEK_FIRST, whatever `every` says */
};

typedef struct seek_request {
    uint32_t version;
    uint64_t session; /* random; names the reader across reconnections */
    uint64_t serial;  /* rises with each new question */
    name_buffer stream, name;
    bool latest, skip_ended;
    uint64_t every;
    position finished; /* a named reader would resume here */
    position passed;   /* no step before this is owed to it either, as none of them can be whole */
    position target;
    uint32_t aim;
    uint32_t ahead; /* further steps that the daemon may offer without being asked */
    uint32_t carry; /* a step of at most this many bytes is to bring its tiles along */
    bool locate;    /* a larger step is to bring the places of its tiles */
    /* The short version ends here. */
    uint64_t job;
    bool viewer, include_ended;
    bool stranger; /* it has had steps of the target's run, but none from this daemon */
    uint64_t base; /* 1 + a step whose attributes and static variables it has from here; or 0 */
    process_name process;
} seek_request;

enum answer_kind {
    ANSWER_ABSENT, /* no rank of such a run has come to this daemon */
    ANSWER_WAIT,   /* the run goes on, but has no such step yet */
    ANSWER_STEP,
    ANSWER_CLOSED, /* the ranks here closed after `at.step` steps */
    ANSWER_LOST,   /* `lost_rank` went away after `at.step` steps */
};

/* Why a daemon offers a run to a reader. Of several offers, the highest is taken. */
enum offer_reason {
    OFFER_NONE,
    OFFER_ENDED, /* to a viewer, or on request */
    OFFER_LIVE,
    OFFER_UNREAD,
    OFFER_RESUMED,
    OFFER_OWN_JOB = 8, /* is added to the others */
};

/* Whether a reader takes the newer of two runs that are offered for the same reason. */
static inline bool offer_prefers_newest(uint32_t reason, bool latest) {
    return latest || reason % OFFER_OWN_JOB == OFFER_ENDED;
}

/* Why a daemon does not offer a run that it has. */
enum withheld_reason {
    WITHHELD_NONE,
    WITHHELD_READ,
    WITHHELD_LEFT_BEHIND,
    WITHHELD_OTHER_JOB,
};

/* What tells a run from others that ranks have opened under the same `run`, or under none. Such
 * ranks are matched by counting their opens. */
typedef struct run_marks {
    uint64_t nonce;      /* the sum of a random number from each rank here */
    uint64_t given_id;   /* the id that its writer gave, unless an earlier run had that; or 0 */
    bool resumed;        /* a rank began it with an earlier daemon */
    uint64_t counted_ms; /* since the count on this daemon has been in use; or 0 */
} run_marks;

/* Takes in what another daemon has of the same run. */
static inline void run_marks_merge(run_marks *into, const run_marks *other) {
    into->nonce += other->nonce;
    into->given_id = into->given_id == other->given_id ? into->given_id : 0;
}

/* The id by which users know the run, once the marks cover every rank. */
static inline uint64_t run_marks_id(const run_marks *marks) {
    return marks->given_id ? marks->given_id : run_id_from(marks->nonce);
}

typedef struct seek_answer {
    uint64_t serial;
    uint64_t daemon; /* the id in its contact file, which only the true daemon knows */
    uint32_t kind;
    position at;
    position from;        /* where the daemon has this reader's first unfinished step */
    uint32_t size, ranks; /* of the writer in all, and on this daemon */
    uint64_t steps;       /* that this daemon's ranks have ended */
    bool deserted;        /* those ranks have all left */
    bool superseded;      /* it has a later run than the one asked about */
    uint32_t lost_rank;
    uint32_t missed_because; /* of the steps before `at` that it no longer has */
    bool continues; /* the daemon goes on as if asked for the next step, with the next serial */
    /* The short version ends here. */
    uint32_t offer, withheld; /* with ANSWER_ABSENT, where `at.run` is the run that is offered */
    uint64_t age_ms;          /* of the run of `at` */
    uint64_t uptime_ms;
    run_marks marks;
    bool had_ended; /* when the reader came */
    uint64_t base;  /* the parts add to what the reader has of this base; with 0 they are all */
    struct {
        uint64_t run, age_ms;
        uint32_t size, ranks;
    } newest; /* of the stream's runs here */
} seek_answer;

/* With ANSWER_STEP, any number of these follow. */
typedef struct part_entry {
    uint64_t id;
    uint32_t rank;
    uint64_t checksum; /* of `records` */
    span records;
    span tiles; /* empty, or a carried_tile for each of the part's tiles */
} part_entry;

/* A tile's chunk, or its place in the memory that common/wire/sharing.h describes. */
typedef struct carried_tile {
    uint64_t checksum;
    uint64_t address; /* 0 with a chunk; otherwise its offset in the store, and the rest follows */
    span chunk;
    uint64_t ticket;              /* of its piece; 0 if the tile has to be fetched */
    uint64_t arena, arena_offset; /* a ticket or 0; its values are there until the piece lands */
} carried_tile;

typedef struct fetch_request {
    uint64_t tag; /* comes back with the tile */
    uint64_t part, tile;
    /* Unless `ndim` is 0, only a lattice of the tile's elements is wanted. */
    uint32_t ndim;
    uint64_t shape[GSTAGE_MAX_DIMS], stride[GSTAGE_MAX_DIMS];
    box cut;
} fetch_request;

typedef struct tile_reply {
    uint64_t tag;
    uint32_t status; /* a gstage_status */
    uint64_t checksum;
} tile_reply;

/* What a request for a chunk takes of the credit. */
static inline size_t fetch_cost(const fetch_request *request, size_t chunk_size,
                                size_t element_size) {
    size_t cut = box_volume((int)request->ndim, request->cut.count) * element_size;
    return max_u64(request->ndim ? cut : chunk_size, 4 * KIB);
}

void wire_position(wire *w, position *value);
void wire_seek_request(wire *w, seek_request *message);
void wire_seek_answer(wire *w, uint32_t version, seek_answer *message);
void wire_process_name(wire *w, process_name *value);
void wire_part_entry(wire *w, part_entry *message);
void wire_carried_tile(wire *w, carried_tile *message);
void wire_fetch_request(wire *w, fetch_request *message);
void wire_tile_reply(wire *w, tile_reply *message);

#endif
