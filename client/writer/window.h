/* The send window: the messages that the daemon has not released yet. Every slab, attribute, cancel
 * and withdrawal has a sequence number, from 1, and the daemon releases them in that order.
 *
 * A GPU tells that it has filled a slab by writing the slab's sequence number into a ring of flags.
 * There is one ring that the daemon sees, and a local one for the slabs that UCX sends. */
#ifndef WRITER_WINDOW_H
#define WRITER_WINDOW_H

#include "client/writer/arena.h"

typedef struct send_window send_window;

typedef struct window_entry {
    segment *segment;     /* in which the message has a slab, or NULL */
    const uint32_t *flag; /* that a GPU is to raise, or NULL */
    size_t attribute_bytes;
    uint32_t range_rows; /* that the slab has taken */
} window_entry;

/* NULL if memory runs out. With `unmap` false the flags are leaked, for a GPU that is late. */
send_window *window_create(void);
void window_destroy(send_window *window, bool unmap);

/* Whether a message with this many bytes of attribute values may be sent now. Beyond that there is
 * room for one batch of slabs and for cancels, which cannot wait. */
bool window_has_room(const send_window *window, size_t attribute_bytes);

/* Counts slabs that are being filled, and will need an entry without waiting for it. */
void window_reserve(send_window *window, size_t count);
void window_unreserve(send_window *window, size_t count);
size_t window_reserved(const send_window *window);

uint64_t window_next_sequence(const send_window *window);
void window_push(send_window *window, window_entry entry);

/* Frees the entries up to `sequence`, and their slabs. False if that number is impossible. */
bool window_release(send_window *window, uint64_t sequence, arena_set *arenas);

/* Whether the GPUs have raised all the flags in the window. */
bool window_copies_done(send_window *window);

/* Maps the daemon's ring of flags, and takes over `fd`. */
gstage_status window_map_flags(send_window *window, int fd, gstage_error *error);

/* Lets the GPU reach the ring for this room, which window_flags then gives. */
gstage_status window_pin_flags(send_window *window, const allocation *room, const gpu_access *gpu,
                               gstage_error *error);
uint32_t *window_flags(const send_window *window, const allocation *room);

/* Finds rows for the ranges of the next slab to be pushed. Returns false if too few are free. */
bool window_find_range_rows(const send_window *window, put_range_request *request);

#endif
