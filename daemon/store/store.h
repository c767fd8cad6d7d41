/* The bounded store: streams have runs, runs have steps, and a step has a part from each rank.
 * It does no I/O, and only the loop thread uses it. */
#ifndef DAEMON_STORE_H
#define DAEMON_STORE_H

#include "common/protocol.h"
#include "daemon/config/config.h"
#include "daemon/store/heap.h"

#include <gstage/reader.h>

#define MAX_STREAMS 4096
#define MAX_CURSORS 4096 /* of one stream */
#define MISSED_CAUSES 6

/* A stretch of the heap. It goes back when its part, and every send from it, are done. */
typedef struct piece {
    uint8_t *data;
    size_t size;
    size_t users;
} piece;

typedef struct stored_tile {
    const uint8_t *chunk;
    piece *home;
    uint64_t checksum;
    tile_row row;
    uint32_t element_size;
} stored_tile;

/* What one rank put into one step; or one static variable or attribute of a rank, which lasts. */
typedef struct part {
    uint64_t id; /* 0 until it is sealed */
    uint32_t rank;
    uint64_t step;
    uint64_t key; /* of a lasting part: a hash of its name; otherwise 0 */
    unsigned missed_because;
    buffer records;
    uint64_t checksum;
    VECTOR(stored_tile) tiles;
    VECTOR(piece *) pieces;
    size_t bytes;  /* of the heap */
    size_t charge; /* to the bookkeeping budget */
} part;

typedef VECTOR(part *) part_list;

typedef struct step {
    uint64_t number;
    uint64_t age; /* lower is older, across streams */
    part_list parts;
} step;

typedef struct lasting {
    uint32_t rank;
    uint64_t key;
    part_list versions; /* by step */
} lasting;

typedef enum member_state { MEMBER_WRITING, MEMBER_CLOSED, MEMBER_LOST } member_state;

/* A rank that came to this daemon. */
typedef struct member {
    uint32_t rank;
    member_state state;
    bool connected;
    uint64_t sealed; /* steps */
} member;

typedef struct run {
    struct stream *stream;
    uint64_t id;
    uint32_t size;
    bool numbered_here; /* the writers gave no id */
    bool was_seen;      /* by a reader */
    bool confirmed;     /* a reader finished a step, so no further rank will come here */
    VECTOR(member) members;
    VECTOR(step) steps; /* by number, from `oldest` on */
    size_t oldest;
    VECTOR(lasting) lasting;
    uint64_t next_step; /* a lower one that is not in `steps` is gone */
    uint64_t whole;     /* every member has sealed the steps below this */
    uint64_t end;       /* no step from here on can be whole; UINT64_MAX while all are writing */
    size_t writing;     /* members */
    struct {
        uint64_t first, end;
    } gone[MISSED_CAUSES];
} run;

/* What the store knows of a reader. */
typedef struct cursor {
    char *name; /* or NULL */
    bool latest;
    uint64_t every;
    position finished;  /* every step before this */
    position owed_from; /* the same, or later while it passes over steps that cannot be whole */
    position leases[2]; /* the steps that it may have open, which give way last */
    bool attached, configured;
    double attached_at;
    double held_until; /* steps are owed to it until then, though it is not attached */
} cursor;

typedef struct stream {
    char *name;
    bool drops, had_reader;
    bool changed; /* for egress to look at, and clear */
    VECTOR(run *) runs;
    VECTOR(cursor *) cursors;
    uint64_t last_run;
    uint64_t steps_in, raw_bytes, stored_bytes, dropped, refused;
    double seconds_blocked;
} stream;

typedef struct part_slot {
    part *holder;
    uint32_t generation;
} part_slot;

typedef struct store {
    const config *settings;
    heap heap;
    size_t charged, charge_limit; /* bookkeeping: memory from malloc that grows with the steps */
    size_t stranded;              /* bytes that only unfinished sends still hold */
    uint64_t ages;
    VECTOR(stream *) streams;
    VECTOR(part_slot) slots;
    VECTOR(uint32_t) free_slots;
} store;

/* part.c */
part *part_create(uint32_t rank, uint64_t step_number, uint64_t key);
void part_destroy(store *s, part *p);
void parts_destroy(store *s, part_list *parts);
void part_empty(store *s, part *p);
void part_recharge(store *s, part *p); /* after it has grown */
void part_seal(store *s, part *p);
part *part_find(const store *s, uint64_t id);

/* Keeps the used bytes of an extent, and gives back the rest. NULL if none are used. */
piece *part_adopt(store *s, part *p, const gstage_extent *extent);
void piece_release(store *s, piece *p);

/* stream.c */
gstage_status store_open(store *s, const config *settings, size_t capacity, size_t charge_limit,
                         gstage_error *error);
void store_close(store *s);
gstage_status store_stream(store *s, const char *name, stream **result, gstage_error *error);

/* Forgets ended runs, and streams, that hold nothing. */
void store_tidy(store *s);

/* run.c */
gstage_status run_join(store *s, stream *owner, uint32_t rank, uint32_t size, uint64_t id,
                       uint64_t first_step, run **result, gstage_error *error);
member *run_member(const run *r, uint32_t rank);

/* Ends the rank's next step, and takes over its parts. */
void run_seal(store *s, run *r, uint32_t rank, part_list *parts);
void run_leave(store *s, run *r, uint32_t rank, member_state how);
void run_remove_step(store *s, run *r, size_t index, unsigned missed_because);
void run_destroy(store *s, run *r);

/* The index in `steps` of the first one with at least this number. */
size_t run_find_step(const run *r, uint64_t number);

/* The version of a lasting part that belongs to a step, or NULL. */
const part *lasting_at(const lasting *item, uint64_t step_number);

/* readers.c */
gstage_status cursor_attach(stream *owner, const seek_request *request, cursor **result,
                            gstage_error *error);
void cursor_detach(store *s, stream *owner, cursor *reader, bool vanished);
void cursor_finish(stream *owner, cursor *reader, position finished, position passed);
cursor *cursor_create(stream *owner, const char *name);
void cursor_destroy(stream *owner, cursor *reader);
bool cursor_holds_steps(const cursor *reader);

/* Forgets the readers that did not come back in time. True if more are yet to expire. */
bool cursors_expire(stream *owner);

/* Fills in all of the answer but `serial` and `daemon`. With ANSWER_STEP, returns the step. */
const step *stream_seek(const stream *owner, const cursor *reader, const seek_request *request,
                        seek_answer *answer, const run **found);

/* retention.c */
bool step_is_owed_to(const run *r, uint64_t number, const cursor *reader);

/* The lowest step of the run that may still be owed to anyone. */
uint64_t run_first_owed(const run *r);

/* How many whole steps are owed to the reader, or with NULL to anyone. */
uint64_t stream_owed(const stream *owner, const cursor *reader);

/* Removes the oldest step that is owed to nobody; failing that, the oldest of `dropper`, which
 * may be NULL. False if there is none. */
bool store_make_room(store *s, stream *dropper);

/* Says whom the store's oldest step is kept for. False if the store has no whole step. */
bool store_explain(const store *s, char *text, size_t size);

#endif
