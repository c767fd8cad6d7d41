/* Keeps the memory of a read's result, once that has been freed, for a later read. New memory costs
 * more than the read itself, since the system has to map and clear it.
 *
 * The host and each GPU have a recycler. It keeps at most what it has handed out for the last two
 * steps that were read, plus 256 MiB, and nothing once a reader has closed. The GIL guards all of
 * them, which also makes them safe across a fork. */
#ifndef NATIVE_RECYCLER_H
#define NATIVE_RECYCLER_H

#include "convert.h"

#include <sys/queue.h>

enum { SIZE_CLASSES = 8 * 64 };

typedef struct memory_block {
    void *data;
    size_t size;
    struct recycler *owner;
    uint64_t idle_since; /* the owner's `returns` when this block came back */
    TAILQ_ENTRY(memory_block) by_age, by_size;
} memory_block;

typedef TAILQ_HEAD(block_list, memory_block) block_list;

typedef struct recycler {
    /* Frees a block and its memory. It may release the GIL. */
    void (*destroy)(memory_block *block);
    uint64_t returns; /* how many blocks have come back so far */
    /* The rest is private. */
    uint64_t step;
    size_t this_step, last_step, idle_bytes;
    block_list idle, of_size[SIZE_CLASSES]; /* the oldest first */
    SLIST_ENTRY(recycler) link;
} recycler;

/* A recycler lasts as long as the process. */
void recycler_start(recycler *r, void (*destroy)(memory_block *block));

/* Rounds `*size` up to one of eight sizes between powers of two. Returns an idle block of that size
 * whose `idle_since` is at most `latest`, or else NULL, and the caller then makes one. */
memory_block *recycler_take(recycler *r, size_t *size, uint64_t latest);

void recycler_return(memory_block *block);

/* Destroys the idle blocks. */
void recycler_empty(recycler *r);

/* A reader calls these when it has opened a step, and when it closes. */
void recyclers_count_step(void);
void recyclers_release(void);

#endif
