/* A reader's state. */
#ifndef READER_INTERNAL_H
#define READER_INTERNAL_H

#include "client/reader/catalog.h"
#include "client/reader/verdict.h"
#include "common/os/contact.h"
#include "common/os/deadline.h"
#include "common/os/pool.h"

#include <unistd.h>
#include <zmq.h>

enum { MAX_LANES = PROTOCOL_MAX_PORTS, SILENT_SECONDS = 4 };

/* A connection for tiles. */
typedef struct lane {
    void *socket;
    size_t owed; /* of its credit */
} lane;

/* A daemon. In a group, one member asks it about steps, and any may fetch from it. */
typedef struct source {
    contact contact;
    uint64_t id;
    bool listed;   /* its contact file is there */
    void *control; /* NULL unless this member asks it */
    double quiet_since;
    int unanswered;  /* questions in a row, about a second apart */
    bool heard;      /* ever */
    bool answered;   /* the current question */
    bool opaque;     /* copying out of its memory has failed */
    int permit;      /* to do so under Yama, or -1 */
    bool lost;       /* and reported as such */
    uint64_t in_run; /* the last of which it had ranks */
    size_t slot;     /* 1 + its place in `step_sources`, if the last step had parts from it; or 0 */
    uint64_t base;   /* see seek_request */
    uint64_t confirmed;
    double answered_at, started_at;
    seek_answer answer;
    zmq_msg_t message; /* the answer, which ends with the step's parts */
    size_t parts_size;
    VECTOR(zmq_msg_t *) early; /* answers to questions that the reader has yet to come to */
    lane lanes[MAX_LANES];
    lane probe; /* for signs of life, when large answers hold up `control` */
} source;

struct gstage_reader {
    contact_directory directory;
    deadline deadline;
    gstage_group group;
    int threads, pid;
    void *context;
    pool *decoders;
    int bell; /* rung by decoders */
    VECTOR(source *) sources;
    uint64_t connections; /* made so far */
    size_t last_found;
    double waiting_since, next_scan;
    char unreachable[100]; /* a node whose daemon listens only on that node */
    gstage_error rejection;

    seek_request question;
    double step_timeout;
    uint64_t confirmations; /* asked for so far */
    position next; /* the first step that gstage_next_step has yet to get; run 0 between runs */
    struct {
        uint64_t key, id; /* of the run that it is in, or whose end it has had */
        bool has_had_step;
        bool loss_told; /* of a daemon, since the last step */
    } run;
    bool in_step, by_number;
    bool has_failed; /* in its last read or wait */
    gstage_step step;
    catalog catalog;
    buffer index;                  /* that the catalog points into */
    VECTOR(source *) step_sources; /* as the catalog numbers them; NULL for one that has left */
    size_t whole_tiles;            /* of the open step, that were read whole or nearly so */
    double fetched_bytes, fetch_seconds; /* in the open step */
    double link_rate, link_rate_at;      /* bytes a second, as last seen */
    uint64_t tags;
    gstage_traffic traffic;
};

static inline gstage_status reader_check(const gstage_reader *r, gstage_error *error) {
    if (!r)
        return FAIL(error, GSTAGE_BAD_STATE, "the reader is closed, or was never opened");
    if (r->pid != getpid())
        return FAIL(error, GSTAGE_BAD_STATE, "a reader cannot be used in a forked process");
    return GSTAGE_OK;
}

static inline gstage_status reader_check_step(const gstage_reader *r, gstage_error *error) {
    TRY(reader_check(r, error));
    return r->in_step
               ? GSTAGE_OK
               : FAIL(error, GSTAGE_BAD_STATE, "no step is open; call gstage_next_step first");
}

static inline int reader_lanes(const gstage_reader *r) {
    return (int)min_u64(divide_up((uint64_t)r->threads, 2), MAX_LANES);
}

/* A daemon that has taken its contact file away gets a moment for its last words. */
static inline bool source_is_silent(const source *s) {
    return s->unanswered >= (s->listed ? SILENT_SECONDS : 2);
}

/* One that has never been heard is given up sooner: its contact file may be a dead daemon's. */
static inline bool source_is_awaited(const source *s) {
    return s->control && !source_is_silent(s) && (s->heard || !s->unanswered);
}

/* connect.c. Makes sure that the process can open this many more descriptors, as ZeroMQ aborts or
 * falls silent when it cannot. */
gstage_status descriptors_ensure(size_t count, gstage_error *error);

/* The endpoint is NULL if the daemon cannot be reached from here. */
const char *endpoint_of(const gstage_reader *r, const contact *daemon);
gstage_status source_connect(gstage_reader *r, const source *s, void **socket, gstage_error *error);
void source_close_lanes(source *s);
void source_probe(gstage_reader *r, source *s);

/* The daemon's process, if tiles are to be copied out of its memory; or 0. */
int source_process(const gstage_reader *r, const source *s);
bool lane_is_broken(const lane *l);
void lane_close(lane *l);

/* Takes over the buffer's bytes. */
void socket_send(void *socket, buffer *message);

/* source.c */
gstage_status sources_scan(gstage_reader *r, gstage_error *error);
gstage_status source_add(gstage_reader *r, const contact *daemon, source **result,
                         gstage_error *error);
void source_destroy(source *s);

/* Puts a new question to every daemon that this member asks. */
void sources_ask(gstage_reader *r, position target, uint32_t aim);

/* The same for the step after the one just opened, which a daemon may be offering already. */
void sources_ask_next(gstage_reader *r);

/* PROTOCOL_FINISH, PROTOCOL_LEAVE or PROTOCOL_ABORT. */
void sources_tell(gstage_reader *r, uint32_t kind);
void sources_release(gstage_reader *r, position step);

/* Asks for a sign that all which was sent so far, in either direction, has arrived. */
void sources_confirm(gstage_reader *r);
void sources_await_confirmation(gstage_reader *r);

/* Waits up to `milliseconds` for answers, and takes them. True if any came. */
bool sources_listen(gstage_reader *r, int milliseconds);

/* group.c: the collectives, which a lone reader does by itself. */
typedef VECTOR(report) report_list;

typedef enum lateness { ON_TIME, PAST_DEADLINE, PAST_GRACE } lateness;

/* Everyone's reports of their daemons. If any member's `status` is a failure, all get the first.
 * `*late` becomes that of the latest member. */
gstage_status group_survey(gstage_reader *r, gstage_status status, lateness *late, report_list *all,
                           gstage_error *error);

/* Builds the catalog from the daemons that have answered with this step. */
gstage_status group_share_index(gstage_reader *r, position at, gstage_error *error);

/* Forgets the attributes and static variables that it has from the daemons. */
void group_forget_index(gstage_reader *r);
gstage_status group_meet(gstage_reader *r, gstage_error *error);

/* agreement.c. `so_far` tells how this member's own setting up went; the others fail with it. */
gstage_status reader_attach(gstage_reader *r, gstage_error *so_far, gstage_error *error);

/* Asks until the daemons agree on a step or an end, after choosing a run if the target has none.
 * With SEEK_NUMBER, only the target's step will do. `error` is not NULL. */
gstage_status reader_agree(gstage_reader *r, position target, uint32_t aim, double timeout,
                           verdict *result, gstage_error *error);

/* reader.c. Sets up a reader that follows no stream, for what is asked of every daemon once. */
gstage_status reader_open_plain(const char *directory, gstage_reader **result, gstage_error *error);

/* steps.c */
void reader_leave_step(gstage_reader *r);

/* lookup.c */
gstage_status reader_find(gstage_reader *r, const char *name, variable **result,
                          gstage_error *error);

#endif
