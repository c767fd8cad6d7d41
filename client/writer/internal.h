/* A writer's state. Unless a function says otherwise, its caller holds the lock. */
#ifndef WRITER_INTERNAL_H
#define WRITER_INTERNAL_H

#include "client/writer/dial.h"
#include "client/writer/variables.h"
#include "common/os/gpu.h"
#include "common/os/transport.h"

#include <gstage/binding.h>
#include <pthread.h>
#include <unistd.h>

enum { HOST_ARENA = 0, MAX_ARENAS = 1 + 64 }; /* GPU n has arena 1 + n */

typedef struct sender sender;

/* Host memory, which is pinned once a GPU is to write to it. */
typedef struct host_memory {
    char *data;
    size_t size;
    int pinned_on; /* a GPU, plus 1; or 0 */
} host_memory;

/* It is filled from the bottom, and starts again when all that is in it has been released. */
typedef struct segment {
    host_memory memory; /* or GPU memory; `data` is NULL for a free number */
    int arena;
    bool mapped; /* the daemon's own; otherwise a twin of it, which UCX copies from */
    bool recalled;
    size_t filled;
    size_t live, spans; /* places in it that are not released; and of those, reserved spans */
    struct shared_memory *shared; /* with holds, once there has been one in it; or NULL */
} segment;

typedef struct arena {
    uint64_t held, limit;
    double denied_until, staged_until;
    bool cannot_map, cannot_ucx;
    gstage_error failure; /* to be reported */
    sender *sender;
} arena;

/* Room for one slab. */
typedef struct place {
    segment *segment;
    size_t offset;
} place;

/* A slab on its way to the daemon. */
typedef struct slab {
    slab_info info;
    place place;
    gpu_access access; /* if a GPU fills it */
    void *stream;
    gstage_span_hold *hold; /* on a reserved span, or NULL */
} slab;

typedef struct ticket {
    segment *segment;
    const uint32_t *flag; /* that a GPU is to raise, or NULL */
    size_t attribute_bytes;
} ticket;

/* All that ends with a daemon. */
typedef struct connection {
    channel link;
    gstage_error lost;    /* why it is of no more use */
    gstage_error blocked; /* why the daemon takes nothing more for now */
    control_welcome welcome;
    bool is_mourned;     /* its loss has been noted */
    bool welcomed;       /* a best-effort writer does not wait for that */
    bool stalled;        /* nor again for a daemon that has let it down, until that has caught up */
    bool has_open_step;  /* the daemon has had the beginning of a step, and not its end */
    uint64_t told_steps; /* ended, as far as the daemon has been told */
    uint64_t skipped_to; /* the end of the last steps that it was told were skipped */
    host_memory flags, twin_flags;
    const gpu_api *gpu;
    segment segments[MAX_SEGMENTS];
    size_t segment_end;
    arena arenas[MAX_ARENAS];
    struct hold_list *holds; /* or NULL */
    int asking;              /* the arena for which a grant is awaited, plus 1; or 0 */
    uint64_t issued, copied; /* tickets; every copy up to `copied` is done */
    size_t unissued;         /* tickets that slabs being filled are going to need */
    size_t attribute_bytes;
    control_progress progress;
    ticket tickets[CONTROL_FLAGS];
} connection;

typedef enum writer_state { BETWEEN_STEPS, IN_STEP, ENDING_STEP, CLOSING } writer_state;

struct gstage_writer {
    pthread_mutex_t lock;
    contact_directory directory;
    deadline deadline;     /* with the daemon */
    deadline gpu_deadline; /* with its own GPU, which for a best-effort writer is longer */
    control_open identity;
    connection *c;
    bool loss_reported, cancelling;
    bool gave_up;  /* its last wait for the daemon timed out, or was interrupted */
    bool skipping; /* a best-effort writer has given up the open step */
    uint64_t skipped;
    double next_attempt; /* of a best-effort writer to reach a daemon */
    variable_book variables;
    writer_state state;
    uint64_t ended; /* steps */
    uint64_t blocks;
    size_t step_slabs, step_small_bytes;
    VECTOR(slab) spans;
    VECTOR(attribute_record) attributes; /* as they stand, for a daemon that is restarted */
    size_t attributes_unsent;
    gstage_error unended; /* a step that was open at the close */
    gstage_error refusal; /* not yet reported */
    uint64_t refused_step;
};

static inline gstage_status writer_check(const gstage_writer *w, gstage_error *error) {
    if (!w)
        return FAIL(error, GSTAGE_BAD_STATE, "the writer is closed, or was never opened");
    if (w->identity.pid != (uint64_t)getpid())
        return FAIL(error, GSTAGE_BAD_STATE, "a writer cannot be used in a forked process");
    return GSTAGE_OK;
}

/* connection.c */
gstage_status connection_open(gstage_writer *w, deadline *p, gstage_error *error);

/* For a best-effort writer: one attempt, which leaves a connection that is lost or not yet welcomed
 * if it does not succeed at once. Fails only if memory runs out. */
gstage_status connection_try(gstage_writer *w, gstage_error *error);
void connection_close(connection *c, deadline *p);

/* Reports, once, that the daemon could not keep a step. */
gstage_status take_refusal(gstage_writer *w, gstage_error *error);

/* Takes what the daemon has sent. Fails if the daemon is lost. */
gstage_status connection_poll(gstage_writer *w, gstage_error *error);

/* Sends what was written, sleeps without the lock until something may have changed, and polls. */
gstage_status connection_wait(gstage_writer *w, deadline *p, const char *for_what,
                              gstage_error *error);

/* To be called with every message once it is written. */
void connection_check(connection *c, const wire *message);

bool connection_copies_done(connection *c);
bool tickets_are_free(const connection *c);
ticket *ticket_issue(connection *c);

/* arena.c */
typedef struct need {
    int arena;     /* may change to HOST_ARENA */
    size_t bytes;  /* that are wanted */
    bool all;      /* fewer will not do */
    size_t usable; /* set on success; at most `bytes` */
} need;

/* Finds a segment with room, which arena_fill then takes. */
gstage_status arena_find(gstage_writer *w, need *n, deadline *p, segment **result,
                         gstage_error *error);
segment *arena_find_now(connection *c, const need *n); /* or NULL */
place arena_fill(segment *s, size_t bytes);
void arena_release(connection *c, segment *s);
void arena_receive(connection *c, uint32_t kind, wire *message);
void arena_close(connection *c);
gstage_status host_memory_map(host_memory *memory, int fd, size_t size, gstage_error *error);
gstage_status host_memory_pin(connection *c, host_memory *memory, int gpu, gstage_error *error);
void host_memory_unmap(const gpu_api *api, const host_memory *memory);

/* attribute.c: sends those that the present daemon has not had. */
gstage_status attributes_resend(gstage_writer *w, gstage_error *error);

static inline size_t slab_bytes(const slab *s) {
    return box_volume((int)s->info.ndim, s->info.slab.count) * gstage_type_size(s->info.type);
}

static inline char *slab_data(const slab *s) {
    return s->place.segment->memory.data + s->place.offset;
}

/* slab.c. The arena for a put. */
int slab_arena(gstage_writer *w, const slab *whole);

/* Makes the segment and its flags reachable for the GPU, if one is to fill the slab. */
gstage_status slab_prepare(connection *c, const slab *s, segment *home, gstage_error *error);

/* The simplified copy that fills it. */
strided_copy slab_copy(const slab *s, const gstage_array *array, const int64_t *strides);
bool slabs_share_flags(const slab *a, const slab *b);

/* One slab, or several that share flags. Tickets are free. A failure gives up their places. */
gstage_status slabs_commit(gstage_writer *w, const slab *slabs, size_t count, gstage_error *error);

/* put.c. The halves of gstage_put. The first needs no lock, and the second takes it. */
gstage_status put_examine(const gstage_writer *w, const char *name, const gstage_array *array,
                          const gstage_placement *placement, slab *s, int64_t *strides,
                          gstage_error *error);
gstage_status put_examined(gstage_writer *w, slab *s, const gstage_array *array,
                           const int64_t *strides, gstage_error *error);

/* Copies a block into the step from element `*done` on, and counts what it has committed there. */
gstage_status put_slabs(gstage_writer *w, slab *s, const gstage_array *array,
                        const int64_t *strides, uint64_t *done, gstage_error *error);

/* Takes a block out of the step again, of which some slabs were committed. */
void put_cancel(gstage_writer *w, slab_info *info);

/* Whether the step can take one more put or attribute. */
gstage_status check_more(gstage_writer *w, gstage_error *error);
gstage_status check_step(gstage_writer *w, const slab_info *info, gstage_error *error);

/* Returns the status of a call. A best-effort writer gives up its step instead of failing for a
 * reason that lies with the daemon or the machine. */
gstage_status writer_excuse(gstage_writer *w, gstage_status status);
gstage_status check_put(const gstage_writer *w, const char *name, const gstage_array *array,
                        bool has_data, const gstage_placement *placement, slab *s, int64_t *strides,
                        gstage_error *error);
gstage_status find_room(gstage_writer *w, const slab *s, need *n, deadline *p, segment **found,
                        gstage_error *error);
gstage_status await_ticket(gstage_writer *w, deadline *p, gstage_error *error);

/* span.c */
gstage_status commit_spans(gstage_writer *w, deadline *p, gstage_error *error);

/* steps.c. Sends what was written, and waits until the socket has taken it. */
gstage_status send_all(gstage_writer *w, deadline *p, gstage_error *error);
void send_plain(connection *c, uint32_t kind);
gstage_status step_begin(gstage_writer *w, deadline *p, gstage_error *error);
gstage_status step_end(gstage_writer *w, deadline *p, gstage_error *error);
gstage_status step_cancel(gstage_writer *w, deadline *p, gstage_error *error);

/* Tells the daemon of the steps that a best-effort writer has skipped since its last. */
gstage_status steps_catch_up(gstage_writer *w, deadline *p, gstage_error *error);

/* sender.c: a thread that hands slabs to UCX once their flags are up. `gpu` is -1 for the host. */
gstage_status sender_open(const control_grant *grant, const gpu_api *api, int gpu, sender **result,
                          gstage_error *error);
void sender_close(sender *s);
void sender_queue(sender *s, const parcel *label, const void *data, size_t size,
                  const uint32_t *flag);
bool sender_failed(const sender *s);

#endif
