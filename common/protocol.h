/* The messages between readers and daemons, as docs/protocol.md specifies them. */
#ifndef COMMON_PROTOCOL_H
#define COMMON_PROTOCOL_H

#include "common/index.h"

#define PROTOCOL_VERSION 1
#define PROTOCOL_MAX_REQUEST (64 * KIB) /* bytes in a message to a daemon */
#define PROTOCOL_MAX_REPLY GIB          /* bytes in a message from one: a step's index */

/* A connection may have asked for this many bytes that it has not yet received. */
#define PROTOCOL_CREDIT (8 * MIB)

#define PROTOCOL_LEAST_LOCATED (64 * KIB)
#define PROTOCOL_MAX_PORTS 8
#define PROTOCOL_MAX_AHEAD 64
#define PROTOCOL_USUAL_CARRY (256 * KIB)
#define PROTOCOL_MAX_CARRY PROTOCOL_CREDIT

enum protocol_kind {
    PROTOCOL_SEEK = 1,
    PROTOCOL_FINISH, /* session, position: every step before it is finished */
    PROTOCOL_LEAVE,  /* the same, and the reader closes */
    PROTOCOL_FETCH,  /* any number of fetch_request */
    PROTOCOL_LOCATE, /* the same, from a reader that can copy out of the daemon's memory */
    PROTOCOL_ANSWER = 16,
    PROTOCOL_TILE, /* tile_reply; its chunk is a second frame */
    PROTOCOL_PING,
    PROTOCOL_REJECT, /* error */
    PROTOCOL_PLACE,  /* tile_reply, and the chunk's address */
};

/* Positions are ordered by run, then by step. Run 0 means "wherever this reader should start". */
typedef struct position {
    uint64_t run, step;
} position;

static inline int position_compare(position a, position b) {
    return a.run != b.run ? compare_u64(a.run, b.run) : compare_u64(a.step, b.step);
}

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
    bool locate;    /* and a larger one the addresses of its tiles */
} seek_request;

enum answer_kind {
    ANSWER_ABSENT, /* no rank of such a run has come to this daemon */
    ANSWER_WAIT,   /* the run goes on, but has no such step yet */
    ANSWER_STEP,
    ANSWER_CLOSED, /* the ranks here closed after `at.step` steps */
    ANSWER_LOST,   /* `lost_rank` went away after `at.step` steps */
};

typedef struct seek_answer {
    uint64_t serial;
    uint64_t daemon; /* the id in its contact file, which only the true daemon knows */
    uint32_t kind;
    position at;
    position from;        /* where the daemon has this reader's first unfinished step */
    uint32_t size, ranks; /* of the writer in all, and on this daemon */
    uint64_t steps;       /* that those have ended */
    bool deserted;        /* they have all left */
    bool superseded;      /* it has a later run than the one asked about */
    uint32_t lost_rank;
    uint32_t missed_because; /* of the steps before `at` that it no longer has */
    bool continues; /* the daemon goes on as if asked for the next step, with the next serial */
} seek_answer;

/* With ANSWER_STEP, any number of these follow. */
typedef struct part_entry {
    uint64_t id;
    uint32_t rank;
    uint64_t checksum; /* of `records` */
    span records;
    span tiles; /* empty, or a carried_tile for each of the part's tiles */
} part_entry;

typedef struct carried_tile {
    uint64_t checksum;
    uint64_t address; /* in the daemon, if the chunk is empty */
    span chunk;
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

/* Whether PROTOCOL_LOCATE gets an address for this request, rather than a chunk. */
static inline bool fetch_can_locate(const fetch_request *request, size_t chunk_size) {
    return !request->ndim && chunk_size >= PROTOCOL_LEAST_LOCATED;
}

/* What a request for a chunk takes of the credit. */
static inline size_t fetch_cost(const fetch_request *request, size_t chunk_size,
                                size_t element_size) {
    size_t cut = box_volume((int)request->ndim, request->cut.count) * element_size;
    return max_u64(request->ndim ? cut : chunk_size, 4 * KIB);
}

void wire_position(wire *w, position *value);
void wire_seek_request(wire *w, seek_request *message);
void wire_seek_answer(wire *w, seek_answer *message);
void wire_part_entry(wire *w, part_entry *message);
void wire_carried_tile(wire *w, carried_tile *message);
void wire_fetch_request(wire *w, fetch_request *message);
void wire_tile_reply(wire *w, tile_reply *message);

#endif
