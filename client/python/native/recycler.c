#include "recycler.h"

enum { SMALLEST_BLOCK = 512, CLASS_BITS = 3 };

/* This much more is kept, for programs that collect small steps into batches. */
enum { SPARE_BYTES = 256 << 20 };

static SLIST_HEAD(, recycler) all;
static uint64_t steps_opened;

void recycler_start(recycler *r, void (*destroy)(memory_block *block)) {
    *r = (recycler){.destroy = destroy};
    TAILQ_INIT(&r->idle);
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        TAILQ_INIT(&r->of_size[i]);
    SLIST_INSERT_HEAD(&all, r, link);
}

/* Rounds the size, which is below 2^63, and returns the list for it. */
static block_list *list_for(recycler *r, size_t *size) {
    size_t below = (*size > SMALLEST_BLOCK ? *size : SMALLEST_BLOCK) - 1;
    int shift = 63 - __builtin_clzll(below) - CLASS_BITS;
    *size = ((below >> shift) + 1) << shift;
    return &r->of_size[((size_t)shift << CLASS_BITS) + (below >> shift)];
}

static void remove_idle(recycler *r, memory_block *block) {
    block_list *list = list_for(r, &block->size);
    TAILQ_REMOVE(list, block, by_size);
    TAILQ_REMOVE(&r->idle, block, by_age);
    r->idle_bytes -= block->size;
}

static size_t most_idle(const recycler *r) {
    return r->this_step ? r->this_step + r->last_step + SPARE_BYTES : 0;
}

static void trim(recycler *r, size_t most) {
    while (r->idle_bytes > most) {
        memory_block *oldest = TAILQ_FIRST(&r->idle);
        remove_idle(r, oldest);
        r->destroy(oldest);
    }
}

memory_block *recycler_take(recycler *r, size_t *size, uint64_t latest) {
    if (r->step != steps_opened) {
        r->step = steps_opened;
        r->last_step = r->this_step;
        r->this_step = 0;
    }
    memory_block *block = TAILQ_FIRST(list_for(r, size));
    if (block && block->idle_since <= latest)
        remove_idle(r, block);
    else
        block = NULL;
    r->this_step += *size;
    trim(r, most_idle(r));
    return block;
}

void recycler_return(memory_block *block) {
    recycler *r = block->owner;
    block_list *list = list_for(r, &block->size);
    block->idle_since = ++r->returns;
    TAILQ_INSERT_TAIL(list, block, by_size);
    TAILQ_INSERT_TAIL(&r->idle, block, by_age);
    r->idle_bytes += block->size;
    trim(r, most_idle(r));
}

void recycler_empty(recycler *r) {
    trim(r, 0);
}

void recyclers_count_step(void) {
    steps_opened++;
}

void recyclers_release(void) {
    recycler *r;
    SLIST_FOREACH(r, &all, link) {
        r->this_step = r->last_step = 0;
        recycler_empty(r);
    }
}
