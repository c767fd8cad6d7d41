#include "common/codec/chunk.h"

#include "common/codec/planes.h"
#include "common/error.h"
#include "common/simd/xxh3.h"
#include "common/util.h"

#include <blosc2.h>
#include <gstage/backend.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { BLOCK_SIZE = 256 << 10 };

/* The first three of a thread's buffers are for callers. */
enum { PRIVATE_COPY = 3, WORKSPACE, BUFFERS };

typedef struct thread_state {
    blosc2_context *decoder, *encoder;
    size_t block_size, element_size; /* of the encoder */
    chunk_effort effort;
    frames_decoder *frames;
    char *buffers[BUFFERS];
} thread_state;

static pthread_key_t state_key;
static bool has_key;

static void state_free(void *memory) {
    thread_state *state = memory;
    if (state->decoder)
        blosc2_free_ctx(state->decoder);
    if (state->encoder)
        blosc2_free_ctx(state->encoder);
    frames_free(state->frames);
    for (int i = 0; i < BUFFERS; i++)
        free(state->buffers[i]);
    free(state);
}

static void start(void) {
    blosc2_init();
    has_key = !pthread_key_create(&state_key, state_free);
}

static thread_state *state_get(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    if (!has_key)
        return NULL;
    thread_state *state = pthread_getspecific(state_key);
    if (!state && (state = calloc(1, sizeof *state)) && pthread_setspecific(state_key, state)) {
        free(state);
        return NULL;
    }
    return state;
}

uint64_t chunk_checksum(const void *data, size_t size) {
    return SIMD_BEST(xxh3)(data, size);
}

static char *buffer_get(int which, size_t size) {
    thread_state *state = state_get();
    if (state && !state->buffers[which])
        state->buffers[which] = aligned_alloc(4096, round_up(size, 4096));
    return state ? state->buffers[which] : NULL;
}

char *chunk_thread_buffer(int which) {
    return buffer_get(which, gstage_chunk_bound(GSTAGE_TILE_BYTES));
}

char *chunk_thread_workspace(void) {
    return buffer_get(WORKSPACE, CHUNK_WORKSPACE_BYTES);
}

/* A context keeps the smallest block size that it has ever used, so it serves only one. */
static blosc2_context *encoder_get(thread_state *state, size_t size, size_t element_size,
                                   chunk_effort effort) {
    size_t block_size = size < BLOCK_SIZE ? size : BLOCK_SIZE;
    if (state->encoder && state->block_size == block_size && state->element_size == element_size &&
        state->effort == effort)
        return state->encoder;
    if (state->encoder)
        blosc2_free_ctx(state->encoder);
    blosc2_cparams settings = BLOSC2_CPARAMS_DEFAULTS;
    settings.compcode = BLOSC_LZ4;
    settings.clevel = 5;
    if ((state->effort = effort) != CHUNK_FAST) {
        settings.compcode = BLOSC_ZSTD;
        settings.clevel = 1;
        memset(settings.filters, 0, sizeof settings.filters);
    }
    if (effort == CHUNK_SMALL) {
        settings.filters[4] = CHUNK_SHUFFLE;
        settings.filters[5] = CHUNK_BYTEDELTA;
        settings.filters_meta[5] = (uint8_t)element_size;
    }
    settings.splitmode = BLOSC_ALWAYS_SPLIT;
    settings.typesize = (int32_t)(state->element_size = element_size);
    settings.blocksize = (int32_t)(state->block_size = block_size);
    return state->encoder = blosc2_create_cctx(settings);
}

gstage_status chunk_encode_below(size_t limit, const void *data, size_t size, size_t element_size,
                                 chunk_effort effort, void *chunk, uint32_t *chunk_size,
                                 gstage_error *error) {
    *chunk_size = 0;
    if (limit <= BLOSC2_MAX_OVERHEAD)
        return GSTAGE_OK;
    thread_state *state = state_get();
    blosc2_context *encoder = state ? encoder_get(state, size, element_size, effort) : NULL;
    if (!encoder)
        return FAIL_MEMORY(error);
    int written = blosc2_compress_ctx(encoder, data, (int32_t)size, chunk,
                                      (int32_t)min_u64(limit - 1, size + BLOSC2_MAX_OVERHEAD));
    if (written < 0 || (!written && limit > size + BLOSC2_MAX_OVERHEAD))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "Blosc2 failed to compress (code %d)", written);
    *chunk_size = (uint32_t)written;
    return GSTAGE_OK;
}

gstage_status chunk_encode(const void *data, size_t size, size_t element_size, chunk_effort effort,
                           void *chunk, uint32_t *chunk_size, gstage_error *error) {
    return chunk_encode_below(SIZE_MAX, data, size, element_size, effort, chunk, chunk_size, error);
}

/* Other codecs and filters would make Blosc2 look for plug-ins. */
static bool is_ours(const chunk_header *header) {
    for (size_t i = 0; i < sizeof header->filters; i++) {
        uint8_t filter = header->filters[i];
        if (filter > CHUNK_SHUFFLE && filter != CHUNK_BYTEDELTA)
            return false;
        if (header->filter_meta[i] != (filter == CHUNK_BYTEDELTA ? header->element_size : 0))
            return false;
    }
    int format = header->flags >> CHUNK_CODEC_SHIFT;
    bool all_zero = header->more_flags[1] == BLOSC2_SPECIAL_ZERO << 4;
    return (header->flags & CHUNK_EXTENDED) == CHUNK_EXTENDED && !header->more_flags[0] &&
           (all_zero || !header->more_flags[1]) && header->block_size <= GSTAGE_TILE_BYTES &&
           (header->flags & CHUNK_STORED || format == CHUNK_FORMAT_LZ4 ||
            format == CHUNK_FORMAT_ZSTD);
}

/* Reads the header once, and returns whether it is that of the tile that the claim describes. */
static bool read_header(const chunk_claim *claim, chunk_header *header) {
    if (claim->size < sizeof *header || claim->size > gstage_chunk_bound(GSTAGE_TILE_BYTES))
        return false;
    memcpy(header, claim->data, sizeof *header);
    atomic_signal_fence(memory_order_seq_cst); /* keeps the compiler from reading it again */
    return header->size == claim->elements * claim->element_size &&
           header->element_size == claim->element_size && header->chunk_size == claim->size &&
           is_ours(header);
}

static const void *stored_values(const chunk_claim *claim, const chunk_header *header) {
    bool is_stored = header->flags & CHUNK_STORED && claim->size == header->size + sizeof *header;
    return is_stored ? (const char *)claim->data + sizeof *header : NULL;
}

const void *chunk_mapped_values(const chunk_claim *claim) {
    chunk_header header;
    return claim->is_mapped && read_header(claim, &header) ? stored_values(claim, &header) : NULL;
}

/* Blosc2 may read a length twice, so it gets a copy of a mapped chunk, under the header that
 * has been checked. Returns NULL if memory ran out. */
static const void *stable_bytes(const chunk_claim *claim, const chunk_header *header) {
    if (!claim->is_mapped)
        return claim->data;
    char *copy = chunk_thread_buffer(PRIVATE_COPY);
    if (copy)
        memcpy(memcpy(copy, claim->data, claim->size), header, sizeof *header);
    return copy;
}

static gstage_status decode_with_blosc2(thread_state *state, const chunk_claim *claim,
                                        const chunk_header *header, void *room,
                                        gstage_error *error) {
    const void *bytes = stable_bytes(claim, header);
    if (!bytes ||
        (!state->decoder && !(state->decoder = blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS))))
        return FAIL_MEMORY(error);
    int got = blosc2_decompress_ctx(state->decoder, bytes, (int32_t)claim->size, room,
                                    (int32_t)header->size);
    if (got != (int)header->size)
        return FAIL(error, GSTAGE_CORRUPT, "Blosc2 cannot decode it (code %d)", got);
    return GSTAGE_OK;
}

gstage_status chunk_decode(const chunk_claim *claim, void *room, const chunk_sink *sink,
                           gstage_error *error) {
    chunk_header header;
    if (!claim->is_mapped && chunk_checksum(claim->data, claim->size) != claim->checksum)
        return FAIL(error, GSTAGE_CORRUPT, "its checksum does not match");
    if (!read_header(claim, &header))
        return FAIL(error, GSTAGE_CORRUPT, "its header is not that of the tile asked for");
    thread_state *state = state_get();
    if (!state || !room)
        return FAIL_MEMORY(error);
    const void *values = stored_values(claim, &header);
    if (planes_apply(&header) || planes_are_one(&header)) {
        if (!state->frames && !(state->frames = frames_create()))
            return FAIL_MEMORY(error);
        if (planes_are_one(&header))
            values = planes_decode_one(state->frames, claim, room) ? room : NULL;
        else if (planes_decode(state->frames, claim, room, sink))
            return GSTAGE_OK;
    }
    if (!values) {
        TRY(decode_with_blosc2(state, claim, &header, room, error));
        values = room;
    }
    if (sink)
        sink->take(sink->context, values, 0, claim->elements);
    else if (values != room)
        memcpy(room, values, header.size);
    return GSTAGE_OK;
}
