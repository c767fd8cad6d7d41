/* The writer's side of its arenas: one for the host, and one for each GPU. An arena consists of
 * segments, which the daemon grants and recalls. Nothing here waits. */
#ifndef WRITER_ARENA_H
#define WRITER_ARENA_H

#include "client/writer/mapping.h"
#include "common/wire/control.h"

enum { NO_ARENA = -1, HOST_ARENA = 0, MAX_ARENAS = 1 + 64 };

typedef struct arena_set arena_set;
typedef struct segment segment;

/* The room of one slab. All zero is that of a slab without elements. */
typedef struct allocation {
    segment *segment;
    char *base; /* of the segment */
    size_t offset;
    uint32_t segment_number;
    int arena;
    bool is_mapped; /* it is the daemon's memory; otherwise a local buffer, which UCX sends from */
} allocation;

typedef struct room_request {
    int arena; /* becomes HOST_ARENA if the daemon wants this GPU's data staged through the host */
    size_t bytes;
    bool needs_all; /* fewer bytes will not do */
    /* arena_find sets these two. */
    size_t usable;  /* at most `bytes` */
    bool is_denied; /* the daemon has just refused to enlarge the arena */
} room_request;

static inline int arena_of(const gpu_access *access) {
    return access->api ? 1 + access->gpu : HOST_ARENA;
}

/* Segments are returned through `link`. NULL if memory runs out. */
arena_set *arenas_create(channel *link);

/* Stops the senders. With `unmap` false the memory is leaked, for a GPU that may still use it. */
void arenas_destroy(arena_set *set, bool unmap);

/* To be called before room is requested for an array that this plugin copies. */
void arenas_use_gpu(arena_set *set, const gpu_api *api);

/* These handle CONTROL_GRANT and CONTROL_RECALL. */
void arenas_receive_grant(arena_set *set, wire *message);
void arenas_receive_recall(arena_set *set, wire *message);

/* The arena for which a grant is awaited, or NO_ARENA. */
int arenas_awaited(const arena_set *set);
bool arenas_sender_failed(const arena_set *set);

/* Whether a GPU may be filling a reserved span. */
bool arenas_may_be_filling(const arena_set *set);

/* Looks for room, without taking it. The daemon's last denial counts only with `is_up_to_date`,
 * which says that its messages have just been read. Less room than requested may then be found. */
bool arena_find(arena_set *set, room_request *request, bool is_up_to_date, allocation *found);
uint64_t arena_size(const arena_set *set, int arena);

/* Fills in the request for another segment. The caller has to send it. */
gstage_status arena_ask(arena_set *set, const room_request *request, control_ask *ask,
                        gstage_error *error);

/* After a denial: returns idle segments, so that the daemon can grant a larger one. Fails if the
 * request can never be met. */
gstage_status arena_return_idle(arena_set *set, const room_request *request, gstage_error *error);

/* Takes room that arena_find has found, for one slab. */
void arena_allocate(allocation *room, size_t bytes);
void arena_release(arena_set *set, segment *s);

/* Takes room for the slabs of a reserved span. Each is later either committed and then released, or
 * detached. Detaching one retires its segment, whose memory the caller is going to keep. */
void arena_reserve(allocation *room, size_t bytes, size_t slabs);
void arena_commit_reserved(segment *s);
void arena_detach_reserved(arena_set *set, segment *s);

/* Has UCX send a slab that is not in the daemon's memory, once `flag` is raised. */
void arena_send(arena_set *set, const allocation *room, size_t bytes, uint64_t sequence,
                const uint32_t *flag);

mapping *segment_mapping(const segment *s);

#endif
