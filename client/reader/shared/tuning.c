#include "client/reader/shared/tuning.h"

#include "common/wire/protocol.h"

#include <math.h>

#define SLOW_LINK_RATE 150e6 /* bytes a second */
#define CARRY_SECONDS 0.75
#define RATE_HOLDS_SECONDS 30

enum { BATCH_BYTES = 64 << 10, BYTES_PER_LANE = 2 << 20 };
enum { LEAST_BUDGET = 8 << 20, BUDGET_PER_THREAD = 3 << 20 };

void tuning_count_tile(tuning *t, uint64_t wanted_elements, uint64_t tile_elements) {
    t->whole_tiles += 2 * wanted_elements > tile_elements;
}

void tuning_count_transfer(tuning *t, uint64_t bytes, double seconds) {
    t->fetched_bytes += (double)bytes;
    t->fetch_seconds += seconds;
}

/* A reader that takes most of each step saves a round trip if small steps come whole. On a slow
 * link that goes for larger ones too, up to a size beside which a round trip is short. */
uint32_t tuning_choose_carry(tuning *t, size_t tiles, size_t daemons, int members) {
    if (t->fetched_bytes > PROTOCOL_USUAL_CARRY) {
        /* The first transfer includes the time to connect, so its rate is not used. */
        t->link_rate = t->link_rate_at > 0 ? t->fetched_bytes / t->fetch_seconds : INFINITY;
        t->link_rate_at = clock_now();
    }
    bool reads_most = 2 * t->whole_tiles > tiles;
    *t = (tuning){.link_rate = t->link_rate, .link_rate_at = t->link_rate_at};
    if (!reads_most || members > 1)
        return 0;
    if (t->link_rate > SLOW_LINK_RATE || clock_now() > t->link_rate_at + RATE_HOLDS_SECONDS)
        return PROTOCOL_USUAL_CARRY;
    uint64_t bytes = (uint64_t)(t->link_rate * CARRY_SECONDS) / max_u64(daemons, 1);
    return (uint32_t)min_u64(max_u64(bytes, PROTOCOL_USUAL_CARRY), PROTOCOL_MAX_CARRY);
}

bool tuning_needs_probe(uint32_t carry) {
    return carry > PROTOCOL_USUAL_CARRY;
}

/* Steps that are offered ahead use the carry of an earlier question, so the number starts small
 * while the carry is still settling. */
uint32_t tuning_grow_ahead(uint32_t ahead) {
    return (uint32_t)min_u64(2 * ahead + 1, PROTOCOL_MAX_AHEAD);
}

/* A cut costs the daemon a decode, which pays only if the chunk is much larger than the cut. */
bool tuning_prefers_cut(size_t chunk_size, uint64_t wanted_bytes) {
    return chunk_size > wanted_bytes + wanted_bytes / 2 + 64;
}

/* Copying is several times faster than decoding, and reads at most a cache line for each element.
 */
size_t tuning_copy_cost(size_t tile_bytes, uint64_t wanted_elements) {
    return min_u64(tile_bytes, 64 * wanted_elements) / 4;
}

/* Waking a thread takes about as long as decoding BATCH_BYTES. */
bool tuning_batch_is_full(size_t tiles, size_t bytes) {
    return tiles == TUNING_BATCH_TILES || bytes >= BATCH_BYTES;
}

bool tuning_batch_can_grow(size_t tiles, size_t tiles_to_come, int threads) {
    return tiles < TUNING_BATCH_TILES && tiles * (size_t)threads <= tiles_to_come;
}

size_t tuning_decode_budget(int threads) {
    return LEAST_BUDGET + (size_t)threads * BUDGET_PER_THREAD;
}

int tuning_most_lanes(int threads) {
    return (int)min_u64(divide_up((uint64_t)threads, 2), PROTOCOL_MAX_PORTS);
}

int tuning_choose_lanes(int most_lanes, size_t daemons, uint64_t bytes) {
    return (int)min_u64(divide_up((uint64_t)most_lanes, daemons), bytes / BYTES_PER_LANE + 1);
}

/* Each tile from the network is in memory from malloc. glibc would give that memory back to the
 * system after every few tiles and fault it in again, at several times the cost of decoding, until
 * it has seen a large block freed: from then on it keeps up to twice that much. */
void tuning_prepare_malloc(void) {
    void *volatile block = malloc(16 * MIB);
    free(block);
}
