/* A GPU's scratch memory, in which tiles are encoded and their chunks then wait to be fetched. It
 * is used as a ring, and its size follows the demand. Only the loop thread uses it. */
#ifndef DAEMON_ENCODE_SCRATCH_H
#define DAEMON_ENCODE_SCRATCH_H

#include "daemon/encode/backend.h"

#include <sys/queue.h>

typedef struct scratch scratch;

/* A stretch that is in use. It is all zero while it holds nothing. */
typedef struct scratch_hold {
    const uint8_t *start, *end;
    TAILQ_ENTRY(scratch_hold) link;
} scratch_hold;

/* `least` is the size below which it never wants to be, once it is needed at all. */
scratch *scratch_create(const backend *b, int device, size_t least);
void scratch_destroy(scratch *s);

size_t scratch_size(const scratch *s);
bool scratch_is_empty(const scratch *s);

/* Notes that this many bytes are wanted, besides those that are held. */
void scratch_note_demand(scratch *s, size_t bytes);

/* Begins a new period. A demand is remembered to the end of the next one. */
void scratch_age_demand(scratch *s);
void scratch_forget_demand(scratch *s);

/* The size that would have met the recent demands; 0 if there have been none. */
size_t scratch_wish(const scratch *s);

/* Gives it about this size, or as much of that as the GPU has. Returns false if it first has to
 * empty. No kernel may be using it. */
bool scratch_resize(scratch *s, size_t size);

/* The free stretch to use next, for `wanted` bytes. It may be smaller or larger than that. */
gstage_extent scratch_find_room(const scratch *s, size_t wanted);

/* Holds are taken in the order of their places in that room, and are released in any order. */
void scratch_keep(scratch *s, scratch_hold *hold, const uint8_t *start, const uint8_t *end);
void scratch_release(scratch *s, scratch_hold *hold);

#endif
