/* The reader's tuning for small steps and slow links. Nothing here decides what a reader gets,
 * only how soon. */
#ifndef READER_SHARED_TUNING_H
#define READER_SHARED_TUNING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How long the calling thread waits for the last tiles of a read before it goes to sleep. */
#define TUNING_SPIN_SECONDS 60e-6

enum { TUNING_BATCH_TILES = 32 }; /* the most that one thread is given at once */

/* What a reader has seen of its own habits and of its link. All zero is the start. */
typedef struct tuning {
    size_t whole_tiles;                  /* of the open step, that were read whole or nearly so */
    double fetched_bytes, fetch_seconds; /* over the network, in the open step */
    double link_rate, link_rate_at;      /* bytes a second, and when that was measured */
} tuning;

void tuning_count_tile(tuning *t, uint64_t wanted_elements, uint64_t tile_elements);
void tuning_count_transfer(tuning *t, uint64_t bytes, double seconds);

/* Ends the counts for a step that had `tiles` tiles. Returns the size up to which the next steps
 * should bring their tiles along with the index. */
uint32_t tuning_choose_carry(tuning *t, size_t tiles, size_t daemons, int members);

/* Whether answers of that size can hold up a daemon's signs of life. */
bool tuning_needs_probe(uint32_t carry);

/* How many steps a daemon may offer without being asked, after `ahead` so far. */
uint32_t tuning_grow_ahead(uint32_t ahead);

/* Whether the daemon should send only the wanted elements of a tile. */
bool tuning_prefers_cut(size_t chunk_size, uint64_t wanted_bytes);

/* How many bytes could be decoded in the time that it takes to copy elements out of an uncompressed
 * tile in place. */
size_t tuning_copy_cost(size_t tile_bytes, uint64_t wanted_elements);

/* Whether tiles of this many decoded bytes are worth waking a thread for. */
bool tuning_batch_is_full(size_t tiles, size_t bytes);

/* Whether a full batch can take a further tile and still leave every thread its share. */
bool tuning_batch_can_grow(size_t tiles, size_t tiles_to_come, int threads);

/* How many bytes may have been requested and not yet decoded. */
size_t tuning_decode_budget(int threads);

/* How many connections bring tiles: at most, and from one of several daemons in one read. */
int tuning_most_lanes(int threads);
int tuning_choose_lanes(int most_lanes, size_t daemons, uint64_t bytes);

void tuning_prepare_malloc(void);

#endif
