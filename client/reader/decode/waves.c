#include "client/reader/decode/waves.h"

#include "client/reader/decode/joined_copy.h"
#include "client/reader/decode/pins.h"
#include "client/reader/decode/place.h"
#include "common/error.h"

#include <assert.h>
#include <pthread.h>

/* A lane's memory has the small chunks at its start, the other chunks after them, and the kernels'
 * scratch memory at its end. */
enum { SMALL_BYTES = 1 << 20, LEAST_LANE_BYTES = 12 << 20, MOST_LANE_BYTES = 192 << 20 };
enum { SCRATCH_ALIGNMENT = 256 };

/* However small its chunks are, a wave decodes about this much at most. So DMA still overlaps with
 * the kernels, and yet the lanes take 1 GiB at once. */
enum { MOST_DECODED_BYTES = 344 << 20 };

/* DMA moves this much in less time than it takes to start another copy. */
enum { WIDEST_GAP = 64 << 10 };

/* What the CPU needs to decode a tile after all. */
typedef struct origin {
    tile_fetch *fetch;
    const char *mapped; /* or NULL */
    bool may_refetch;
} origin;

typedef struct wave {
    gstage_extent memory;
    size_t wished; /* the most memory that has been asked for */
    char *small;   /* the small chunks, on the host */
    VECTOR(gpu_tile) tiles;
    VECTOR(origin) origins;
    size_t small_end, chunks_end, scratch_start, decoded_bytes;
    uint64_t mapping_number; /* of the last chunk, if `mapped_end` is not NULL */
    const char *mapped_end;
    gstage_transfer chunks, values; /* the copies that later tiles may still join */
    bool has_work, is_running;
} wave;

struct waves {
    const gpu_decoder_api *api;
    gpu_session *session;
    pthread_rwlock_t uploads; /* each has it for reading, so that a launch can wait for them all */
    wave lanes[GPU_LANES];
    int current;
};

waves *waves_create(const gpu_decoder_api *api, gpu_session *session) {
    waves *w = malloc(sizeof *w);
    if (w)
        *w = (waves){.api = api, .session = session, .uploads = PTHREAD_RWLOCK_INITIALIZER};
    else
        api->close(session);
    return w;
}

void waves_destroy(waves *w) {
    if (!w)
        return;
    for (wave *each = w->lanes; each < w->lanes + GPU_LANES; each++) {
        free(each->small);
        free(each->tiles.items);
        free(each->origins.items);
    }
    w->api->close(w->session);
    free(w);
}

gpu_session *waves_session(const waves *w) {
    return w->session;
}

static gstage_status queue(waves *w, gstage_transfer *copy, gstage_error *error) {
    gstage_transfer queued = *copy;
    *copy = (gstage_transfer){0};
    return queued.size ? w->api->transfer(w->session, w->current, &queued, error) : GSTAGE_OK;
}

static gstage_status join(waves *w, gstage_transfer *joined, gstage_transfer rest,
                          bool (*add)(gstage_transfer *, const gstage_transfer *),
                          gstage_error *error) {
    w->lanes[w->current].has_work = true;
    while (rest.size) {
        const char *from = rest.from;
        gstage_transfer piece = rest;
        piece.size = min_u64(rest.size, (size_t)(pins_region_end(from) - from));
        if (pins_region_end(from) != pins_region_end(joined->from) || !add(joined, &piece)) {
            TRY(queue(w, joined, error));
            *joined = piece;
        }
        rest = (gstage_transfer){.to = (char *)rest.to + piece.size,
                                 .from = from + piece.size,
                                 .size = rest.size - piece.size};
    }
    return GSTAGE_OK;
}

static gstage_status launch(waves *w, gstage_error *error) {
    wave *own = &w->lanes[w->current];
    pthread_rwlock_wrlock(&w->uploads);
    pthread_rwlock_unlock(&w->uploads);
    TRY(queue(w, &own->values, error));
    TRY(queue(w, &own->chunks, error));
    if (own->small_end)
        TRY(w->api->upload(w->session, w->current, own->memory.data, own->small, own->small_end,
                           error));
    if (own->tiles.count)
        TRY(w->api->decode(w->session, w->current, own->tiles.items, own->tiles.count, error));
    own->is_running = true;
    w->current = (w->current + 1) % GPU_LANES;
    return GSTAGE_OK;
}

static gstage_status decode_on_cpu(waves *w, int lane, size_t number, gstage_error *error) {
    const gpu_tile *tile = &w->lanes[lane].tiles.items[number];
    const origin *from = &w->lanes[lane].origins.items[number];
    arrival again = {.fetch = from->fetch,
                     .checksum = tile->checksum,
                     .chunk = {from->mapped, tile->size},
                     .is_mapped = from->mapped};
    char *copy = NULL;
    gstage_status status = GSTAGE_OK;
    if (!from->mapped) {
        if (!(again.chunk.data = copy = malloc(tile->size)))
            return FAIL_MEMORY(error);
        gstage_transfer back = {.to = copy, .from = tile->chunk, .size = tile->size};
        status = w->api->transfer(w->session, lane, &back, error);
        status = status ? status : w->api->wait(w->session, lane, &(const uint32_t *){0}, error);
    }
    status = status ? status : place_tile(&again, error);
    free(copy);
    if (status && from->may_refetch)
        from->fetch->must_refetch = true;
    return from->may_refetch ? GSTAGE_OK : status;
}

/* Waits for a lane, and leaves it empty. */
static gstage_status retire(waves *w, int lane, bool has_failed, gstage_error *error) {
    wave *own = &w->lanes[lane];
    const uint32_t *declined = NULL;
    gstage_status status = GSTAGE_OK;
    if (own->has_work)
        status = w->api->wait(w->session, lane, &declined, has_failed ? NULL : error);
    for (size_t i = 0; i < own->tiles.count && declined && !status && !has_failed; i++)
        if (declined[i])
            status = decode_on_cpu(w, lane, i, error);
    own->tiles.count = own->origins.count = own->small_end = own->decoded_bytes = 0;
    own->mapped_end = NULL;
    own->chunks = own->values = (gstage_transfer){0};
    own->has_work = own->is_running = false;
    return status;
}

static gstage_status reopen_current(waves *w, gstage_error *error) {
    return w->lanes[w->current].is_running ? retire(w, w->current, false, error) : GSTAGE_OK;
}

/* Asks for enough memory for the rest of the read, if its tiles are all like the first. */
static void begin_wave(waves *w, size_t bytes) {
    wave *own = &w->lanes[w->current];
    size_t wish = LEAST_LANE_BYTES;
    while (wish < SMALL_BYTES + bytes && wish < MOST_LANE_BYTES)
        wish *= 4;
    if (wish > own->wished) {
        own->memory = w->api->grow(w->session, w->current, wish);
        own->wished = own->memory.size ? wish : 0;
    }
    own->chunks_end = SMALL_BYTES;
    own->scratch_start = own->memory.size;
}

/* The bytes between a chunk and the one before it, if they are to go along in one copy. */
static bool finds_gap(const wave *own, const arrival *from, size_t *gap) {
    *gap = (uintptr_t)from->chunk.data - (uintptr_t)own->mapped_end;
    return own->mapped_end && own->mapping_number == from->mapping.number && *gap <= WIDEST_GAP &&
           (own->chunks_end + *gap) % GPU_CHUNK_ALIGNMENT == 0;
}

/* Finds where in the lane's memory the tile's chunk would start. False if the wave is full. */
static bool find_room(const wave *own, const arrival *from, const gpu_tile *tile,
                      wave_source source, size_t *start) {
    size_t gap;
    size_t end = own->chunks_end;
    if (source == WAVE_SMALL) {
        *start = round_up(max_u64(own->small_end, GPU_CHUNK_MARGIN), GPU_CHUNK_ALIGNMENT);
        if (*start + tile->size > SMALL_BYTES)
            return false;
    } else if (source != WAVE_IN_PLACE) {
        bool joins = source == WAVE_PINNED && finds_gap(own, from, &gap);
        *start = joins ? end + gap : round_up(end, GPU_CHUNK_ALIGNMENT);
        end = *start + tile->size;
    }
    return own->tiles.count < GPU_WAVE_TILES && own->decoded_bytes < MOST_DECODED_BYTES &&
           end + GPU_CHUNK_MARGIN + round_up(tile->scratch_size, SCRATCH_ALIGNMENT) <=
               own->scratch_start;
}

static gstage_status send_pinned(waves *w, const arrival *from, size_t start, gstage_error *error) {
    wave *own = &w->lanes[w->current];
    size_t gap;
    gap = finds_gap(own, from, &gap) ? gap : 0;
    own->mapping_number = from->mapping.number;
    own->mapped_end = from->chunk.data + from->chunk.size;
    gstage_transfer copy = {.to = own->memory.data + start - gap,
                            .from = from->chunk.data - gap,
                            .size = gap + from->chunk.size};
    return join(w, &own->chunks, copy, joined_copy_extend, error);
}

static gstage_status send_small(waves *w, const arrival *from, size_t start, gstage_error *error) {
    wave *own = &w->lanes[w->current];
    if (!own->small && !(own->small = calloc(1, SMALL_BYTES)))
        return FAIL_MEMORY(error);
    memcpy(own->small + start, from->chunk.data, from->chunk.size);
    own->small_end = start + from->chunk.size;
    return GSTAGE_OK;
}

gstage_status waves_add(waves *w, const arrival *from, gpu_tile *tile, wave_source source,
                        size_t tiles_left, bool *is_added, gstage_error *error) {
    size_t start = 0;
    wave *own = &w->lanes[w->current];
    *is_added = false;
    if (!own->is_running && own->tiles.count && !find_room(own, from, tile, source, &start))
        TRY(launch(w, error));
    TRY(reopen_current(w, error));
    own = &w->lanes[w->current];
    size_t bytes = tile->scratch_size + (source == WAVE_IN_PLACE ? 0 : tile->size);
    if (!own->tiles.count)
        begin_wave(w, min_u64(tiles_left, GPU_WAVE_TILES) * (bytes + 2 * SCRATCH_ALIGNMENT));
    if (!find_room(own, from, tile, source, &start))
        return GSTAGE_OK;
    if (!VECTOR_RESERVE(&own->tiles, 1) || !VECTOR_RESERVE(&own->origins, 1))
        return FAIL_MEMORY(error);
    if (source == WAVE_PINNED)
        TRY(send_pinned(w, from, start, error));
    if (source == WAVE_SMALL)
        TRY(send_small(w, from, start, error));
    if (source == WAVE_UPLOAD) {
        own->mapped_end = NULL;
        pthread_rwlock_rdlock(&w->uploads);
    }
    if (source == WAVE_PINNED || source == WAVE_UPLOAD)
        own->chunks_end = start + tile->size;
    own->decoded_bytes +=
        tile->scratch_size ? gpu_tile_elements(tile) * tile->wanted.element_size : 0;
    own->scratch_start -= round_up(tile->scratch_size, SCRATCH_ALIGNMENT);
    tile->scratch = (char *)own->memory.data + own->scratch_start;
    tile->chunk = source == WAVE_IN_PLACE ? from->chunk.data : (char *)own->memory.data + start;
    own->tiles.items[own->tiles.count++] = *tile;
    own->origins.items[own->origins.count++] =
        (origin){from->fetch, from->is_mapped ? from->chunk.data : NULL, from->load};
    own->has_work = *is_added = true;
    return GSTAGE_OK;
}

gstage_status waves_upload(waves *w, const arrival *from, const gpu_tile *tile,
                           gstage_error *error) {
    gstage_status status = w->api->upload(w->session, w->current, (char *)tile->chunk,
                                          from->chunk.data, tile->size, error);
    pthread_rwlock_unlock(&w->uploads);
    return status;
}

gstage_status waves_copy(waves *w, const gstage_transfer *copy, gstage_error *error) {
    TRY(reopen_current(w, error));
    return join(w, &w->lanes[w->current].values, *copy, joined_copy_add_row, error);
}

gstage_status waves_finish(waves *w, bool has_failed, gstage_error *error) {
    const wave *last = &w->lanes[w->current];
    gstage_status status = GSTAGE_OK;
    if (last->has_work && !last->is_running && !has_failed)
        status = launch(w, error);
    for (int i = 0; i < GPU_LANES; i++) {
        gstage_status own = retire(w, (w->current + i) % GPU_LANES, has_failed || status, error);
        status = status ? status : own;
    }
    w->current = 0; /* so that a read of one wave never needs the other lanes' memory */
    return has_failed ? GSTAGE_OK : status;
}
