#include "client/reader/transport/recorded.h"

#include "common/codec/chunk.h"

#include <gstage/backend.h>

/* While a thread reads one large chunk, the system is already reading this many after it. */
enum { CHUNKS_AHEAD = 16, LARGE_CHUNK = 32 << 10 };

/* All zero if the index does not agree with itself. */
static blob_ref chunk_of(const tile_fetch *fetch) {
    if (!fetch->slab->chunks.size)
        return (blob_ref){0};
    blob_ref chunk =
        recorded_part_tile(&(recorded_part){.tiles = fetch->slab->chunks}, fetch->tile);
    bool fits = chunk.size == tile_fetch_chunk_size(fetch) &&
                chunk.size <= gstage_chunk_bound(GSTAGE_TILE_BYTES);
    return fits ? chunk : (blob_ref){0};
}

static void prefetch(const transfer *t, size_t index) {
    blob_ref chunk = index < t->count ? chunk_of(&t->fetches[index]) : (blob_ref){0};
    if (chunk.size >= LARGE_CHUNK)
        blob_prefetch(t->recording, t->fetches[index].slab->part, chunk);
}

/* Reads as many chunks as follow each other in a file and fit into the thread's buffer. */
static size_t load_chunks(arrival *tiles, size_t most) {
    const transfer *t = tiles->transport_state[0];
    uint64_t log = tiles->fetch->slab->part;
    blob_ref all = chunk_of(tiles->fetch);
    size_t count = 1;
    for (; count < most; count++) {
        blob_ref next = chunk_of(tiles[count].fetch);
        if (tiles[count].fetch->slab->part != log || next.address != all.address + all.size ||
            all.size + next.size > gstage_chunk_bound(GSTAGE_TILE_BYTES))
            break;
        all.size += next.size;
    }
    for (size_t i = 0; i < count; i++)
        prefetch(t, (size_t)(tiles[i].fetch - t->fetches) + CHUNKS_AHEAD);
    char *bytes = chunk_thread_buffer(1);
    if (!bytes || blob_read_unchecked(t->recording, log, all, bytes, NULL))
        return count;
    for (arrival *tile = tiles; tile < tiles + count; bytes += tile++->chunk.size)
        tile->chunk.data = bytes;
    return count;
}

static void free_chunk(arrival *tile) {
    free((void *)tile->chunk.data);
}

static gstage_status fail_tile(const transfer *t, const tile_fetch *fetch,
                               const gstage_error *cause, gstage_error *error) {
    const slab *s = fetch->slab;
    return FAIL(error, cause->status,
                "%.260s, step %llu: the tile at %.160s cannot be read: %.500s",
                text_quote(s->name).text, (unsigned long long)t->step,
                text_tuple((int)s->ndim, slab_tile(s, fetch->tile).start).text, cause->text);
}

/* The decoder's threads do not say why a tile has failed. So the second time, this thread reads it.
 */
static gstage_status submit_tile(transfer *t, tile_fetch *fetch, bool has_failed,
                                 gstage_error *error) {
    blob_ref chunk = chunk_of(fetch);
    gstage_error cause = {GSTAGE_CORRUPT, "the index has no chunk for it"};
    buffer bytes = {0};
    arrival *tile = NULL;
    if (chunk.size &&
        !(has_failed && blob_read(t->recording, fetch->slab->part, chunk, &bytes, &cause)) &&
        !(tile = decoder_prepare(t->decoder, fetch, chunk.checksum)))
        (void)FAIL_MEMORY(&cause);
    if (!tile) {
        free(bytes.items);
        return fail_tile(t, fetch, &cause, error);
    }
    tile->chunk = (span){bytes.items, chunk.size};
    tile->load = has_failed ? NULL : load_chunks;
    tile->release = has_failed ? free_chunk : NULL;
    tile->transport_state[0] = t;
    t->bytes += chunk.size;
    return decoder_submit(t->decoder, error);
}

static gstage_status recorded_fetch(transfer *t, gstage_error *error) {
    if (!t->recording)
        return GSTAGE_OK;
    bool has_failed = t->has_read_recording;
    t->has_read_recording = true;
    for (size_t i = 1; i < CHUNKS_AHEAD; i++)
        prefetch(t, i);
    for (tile_fetch *fetch = t->fetches; fetch < t->fetches + t->count; fetch++)
        TRY(submit_tile(t, fetch, has_failed, error));
    return GSTAGE_OK;
}

const tile_transport recorded_transport = {.fetch = recorded_fetch};
