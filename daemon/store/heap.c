#include "daemon/store/heap.h"

#include "common/codec/chunk.h"
#include "common/os/shared_memory.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* Small arrays leave holes by the hundred thousand, so they are kept in a treap: a tree in the
 * order of addresses, which random ranks keep shallow. Holes are never adjacent. */
typedef struct hole {
    size_t start, size;
    size_t largest; /* in its subtree */
    uint64_t rank;  /* no lower than its children's */
    struct hole *below, *above;
} hole;

static size_t largest_in(const hole *tree) {
    return tree ? tree->largest : 0;
}

static hole *updated(hole *tree) {
    tree->largest = max_u64(tree->size, max_u64(largest_in(tree->below), largest_in(tree->above)));
    return tree;
}

static hole *join(hole *low, hole *high) {
    if (!low || !high)
        return low ? low : high;
    if (low->rank > high->rank) {
        low->above = join(low->above, high);
        return updated(low);
    }
    high->below = join(low, high->below);
    return updated(high);
}

/* `*low` gets the holes that end before `address`, and `*high` the rest. */
static void split(hole *tree, size_t address, hole **low, hole **high) {
    if (!tree) {
        *low = *high = NULL;
    } else if (tree->start + tree->size < address) {
        split(tree->above, address, &tree->above, high);
        *low = updated(tree);
    } else {
        split(tree->below, address, low, &tree->below);
        *high = updated(tree);
    }
}

/* Takes from the lowest hole that has `least`, of which there is one. Returns the new root. */
static hole *carve(hole *tree, size_t least, size_t wish, hole *taken) {
    if (largest_in(tree->below) >= least) {
        tree->below = carve(tree->below, least, wish, taken);
    } else if (tree->size < least) {
        tree->above = carve(tree->above, least, wish, taken);
    } else {
        taken->start = tree->start;
        taken->size = min_u64(wish, tree->size);
        tree->start += taken->size;
        tree->size -= taken->size;
    }
    if (tree->size)
        return updated(tree);
    hole *rest = join(tree->below, tree->above);
    free(tree);
    return rest;
}

/* Moves the tree's lowest hole into `grown`, if they touch. Returns the new root. */
static hole *absorb(hole *tree, hole *grown) {
    if (!tree)
        return NULL;
    if (tree->below) {
        tree->below = absorb(tree->below, grown);
        return updated(tree);
    }
    if (tree->start > grown->start + grown->size)
        return tree;
    grown->start = min_u64(grown->start, tree->start);
    grown->size += tree->size;
    hole *rest = tree->above;
    free(tree);
    return rest;
}

static void holes_free(hole *tree) {
    if (!tree)
        return;
    holes_free(tree->below);
    holes_free(tree->above);
    free(tree);
}

/* Even a file in memory counts against `ulimit -f`. */
static bool may_make_file(size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur)
        return true;
    log_line(LOG_WARNING,
             "readers on this node will be slower: `ulimit -f` is below the store's %s",
             text_size(size).text);
    return false;
}

gstage_status heap_open(heap *h, size_t header, size_t capacity, gstage_error *error) {
    header = round_up(header, HUGE_PAGE_BYTES);
    capacity -= capacity % HUGE_PAGE_BYTES;
    *h = (heap){.fd = -1, .file_size = header + capacity};
    if (may_make_file(h->file_size) &&
        ((h->fd = memfd_create("gstage-store", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0 ||
         ftruncate(h->fd, (off_t)h->file_size) ||
         fcntl(h->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)))
        return FAIL_ERRNO(error, "memory.host: cannot make a file in memory");
    if (!(h->file = shared_memory_map(h->fd, h->file_size, PROT_READ | PROT_WRITE)))
        return FAIL_ERRNO(error, "memory.host: cannot reserve %s", text_size(capacity).text);
    h->base = h->file + header;
    h->capacity = h->used = capacity;
    h->is_populated = must_allocate(capacity / HUGE_PAGE_BYTES + 1);
    heap_give(h, h->base, capacity);
    return GSTAGE_OK;
}

void heap_close(heap *h) {
    if (h->file)
        munmap(h->file, h->file_size);
    if (h->fd >= 0) {
        /* A reader that still has the file mapped must not keep its memory. */
        fallocate(h->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)h->file_size);
        close(h->fd);
    }
    free((void *)h->is_populated);
    holes_free(h->holes);
}

void heap_populate(const heap *h, const uint8_t *data, size_t size) {
    size_t start = (size_t)(data - h->base);
    assert(start + size <= h->capacity);
    for (size_t page = start / HUGE_PAGE_BYTES; page * HUGE_PAGE_BYTES < start + size; page++)
        if (!h->is_populated[page] && !atomic_exchange(&h->is_populated[page], true))
            shared_memory_populate(h->base + page * HUGE_PAGE_BYTES, HUGE_PAGE_BYTES);
}

gstage_extent heap_take(heap *h, size_t least, size_t wish) {
    least = max_u64(least, 1);
    if (largest_in(h->holes) < least)
        return (gstage_extent){0};
    hole taken;
    h->holes = carve(h->holes, least, wish, &taken);
    h->used += taken.size;
    return (gstage_extent){h->base + taken.start, taken.size, 0};
}

void heap_give(heap *h, const uint8_t *data, size_t size) {
    if (!size)
        return;
    h->used -= size;
    h->holes_made++;
    hole *given = must_allocate(sizeof *given);
    *given = (hole){.start = (size_t)(data - h->base),
                    .size = size,
                    .rank = chunk_checksum(&h->holes_made, sizeof h->holes_made)};
    hole *low;
    hole *high;
    split(h->holes, given->start, &low, &high);
    high = absorb(absorb(high, given), given); /* its neighbours on both sides */
    h->holes = join(join(low, updated(given)), high);
}
