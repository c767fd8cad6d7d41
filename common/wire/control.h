/* The messages of a daemon's control socket. A frame holds any number of them, each a kind and
 * then the fields that its function below lists. Both ends come from one build of gstage. */
#ifndef COMMON_WIRE_CONTROL_H
#define COMMON_WIRE_CONTROL_H

#include "common/wire/channel.h"
#include "common/wire/index.h"
#include "common/wire/put_ranges.h"

#define CONTROL_VERSION 3

/* Each slab, attribute, cancel and withdrawal takes the next sequence number, from 1. A writer may
 * have at most this many that the daemon has not released. The bytes of the slab with number n are
 * in the arena once flag n % CONTROL_FLAGS holds the low 32 bits of n. */
#define CONTROL_FLAGS 16384u

/* The memory that a daemon shares with each writer on its node. The writer's GPUs write to it. */
typedef struct control_memory {
    uint32_t flags[CONTROL_FLAGS];
    put_range_row ranges[PUT_RANGE_ROWS];
} control_memory;

#define CONTROL_FLAG_BYTES sizeof(control_memory)
#define MAX_OPEN_STEPS 1024 /* ended by a writer, and not yet stored */
#define MAX_OPEN_ATTRIBUTE_BYTES (2 * MAX_ATTRIBUTE_BYTES)
#define HOST_ARENA_GRAIN (64 * KIB)

/* The exit status of `gstage run` and gstaged when steps that were owed are lost or refused. */
#define EXIT_STEPS_LOST 74

#define MAX_SEGMENTS 256 /* of one writer */

enum control_kind {
    /* To the daemon. The first message is CONTROL_VERSION and one of OPEN, REPORT and HOLD. */
    CONTROL_OPEN = 1,
    CONTROL_REPORT,  /* format */
    CONTROL_HOLD,    /* control_hold */
    CONTROL_RELEASE, /* whether the job was interrupted */
    CONTROL_ASK,
    CONTROL_RETURN, /* segment */
    CONTROL_SLAB,
    CONTROL_ATTRIBUTE,
    CONTROL_CANCEL, /* block_id, and the name if it is static */
    CONTROL_END_STEP,
    CONTROL_CANCEL_STEP,
    CONTROL_CLOSE,
    CONTROL_SKIP,     /* the number of steps that the writer has given up between two others */
    CONTROL_WITHDRAW, /* a static variable's name, and whether no earlier version stands either */
    CONTROL_SAVE,     /* a number of steps, which the writer wants on the disk */
    /* From the daemon. */
    CONTROL_WELCOME = 32, /* control_welcome; with the flags' descriptor, on the same node */
    CONTROL_GRANT,        /* with the descriptor of the segment, if it is to be mapped */
    CONTROL_RECALL,       /* segment: return it once it is idle */
    CONTROL_PROGRESS,
    CONTROL_BLOCKED,      /* error: why the writer has to wait; GSTAGE_OK when it no longer does */
    CONTROL_STEP_REFUSED, /* step, error */
    CONTROL_REPLY,        /* error, bytes: the answer to REPORT, HOLD and RELEASE */
    CONTROL_REJECT,       /* error: the daemon hangs up */
    CONTROL_NOTICE,       /* bytes: a line for the job's user */
    CONTROL_AT_RISK,      /* whether the job's steps would be lost if the daemon died */
    CONTROL_DISK,         /* error: why the disk takes no steps; GSTAGE_OK when it does again */
};

typedef struct control_open {
    name_buffer stream;
    uint32_t rank, size;
    uint64_t pid;   /* as the writer sees it */
    uint64_t nonce; /* random, for each opening of a writer */
    uint64_t job;   /* see job_current */
    /* The ranks of a run have the same label and team. Each rank's k-th open of them is run k. */
    uint64_t label, team;
    bool label_is_id;    /* users know the first such run by it */
    uint64_t age_ms;     /* of the process */
    uint64_t key;        /* that an earlier daemon gave the run, or 0 */
    uint64_t first_step; /* the earlier ones went to another daemon, or to none */
    bool best_effort;
    char secret[65]; /* from the contact file; needed from another node */
} control_open;

typedef struct control_welcome {
    uint64_t key;
    bool whole_blocks;             /* the daemon wants to see them at once, to take their ranges */
    uint64_t most_attribute_bytes; /* of one attribute */
    bool has_disk;
} control_welcome;

typedef struct control_hold {
    uint64_t job;  /* or 0 */
    span settings; /* as `gstaged --print` gives them; empty for the defaults */
} control_hold;

/* Asks for a segment of the arena. */
typedef struct control_ask {
    bool on_gpu;
    uint8_t uuid[16];
    bool can_map; /* false once mapping this kind of memory has failed */
    bool can_ucx;
    uint64_t least, wish;
} control_ask;

enum grant_route {
    ROUTE_MAPPED, /* the writer maps the daemon's memory */
    ROUTE_UCX,    /* the writer fills memory of its own, and UCX carries it over */
    ROUTE_STAGED, /* no segment: this GPU's data is to go through the host arena */
};

typedef struct control_grant {
    uint32_t route;
    uint32_t segment;
    uint64_t size;  /* 0: there is no room now */
    uint64_t limit; /* the most that one segment could ever be */
    span ucx_address;
    bool ucx_network;
    gstage_error failure; /* why there is no host arena at all */
} control_grant;

typedef struct control_slab {
    slab_info info;
    uint32_t segment;
    uint64_t offset;
    bool flagged; /* its bytes are there only once its flag is up */
    bool from_gpu;
    uint32_t ranged_tile_bytes; /* the size of the tiles whose ranges come with its bytes, or 0 */
    uint32_t first_range;
} control_slab;

/* The ranges that came with a slab, if it is cut into these contiguous tiles. Their `rows` are
 * NULL if none came, or they are of other tiles. They hold until the slab is released. */
put_range_request control_slab_ranges(const control_slab *announced, const uint64_t *tile,
                                      control_memory *memory);

typedef struct control_progress {
    uint64_t released; /* the last sequence number that the daemon is done with */
    uint64_t stored, delivered, dropped, on_disk;
} control_progress;

/* Writes CONTROL_REPLY. `outcome` is NULL for success. */
void control_reply(channel *link, gstage_error *outcome, span text);

void wire_control_open(wire *w, control_open *message);
void wire_control_welcome(wire *w, control_welcome *message);
void wire_control_hold(wire *w, control_hold *message);
void wire_control_ask(wire *w, control_ask *message);
void wire_control_grant(wire *w, control_grant *message);
void wire_control_slab(wire *w, control_slab *message);
void wire_control_progress(wire *w, control_progress *message);

#endif
