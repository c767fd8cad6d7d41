#include "client/reader/decode/gpu_route.h"

#include "client/reader/decode/joined_copy.h"
#include "client/reader/decode/pins.h"
#include "client/reader/decode/place.h"
#include "client/reader/decode/waves.h"
#include "common/codec/chunk.h"
#include "common/error.h"
#include "common/os/plugin.h"

#include <pthread.h>

/* The CPU is done with a read of up to this size before the decoder's kernels would be. */
enum { SMALL_READ_TILES = 16, SMALL_READ_BYTES = 512 << 10 };

/* Kernels fetch the wanted elements of an uncompressed tile from the host themselves, if there is
 * at most one for this many bytes. DMA would take longer over the whole tile. */
enum { SPARSE_BYTES = 256 };

enum { LONG_COPY_BYTES = 64 << 20, MOST_GPUS = 64 };

typedef struct gpu_state {
    waves *waves;
    const read_target *serves; /* the last target of this read that `waves` was checked against */
    bool runs_no_kernels;
    bool lacks_memory;        /* in this read */
    const gpu_api *copied_by; /* not NULL once this read has copies within the GPU */
    gstage_transfer copy;     /* the one that later tiles may still join */
} gpu_state;

struct gpu_route {
    pthread_mutex_t lock;
    const char *plugin; /* NULL once it has been looked for */
    const gpu_decoder_api *api;
    pins *pins;
    size_t tiles, tiles_left;
    int gpu_count; /* no GPU from this one on has been used */
    gpu_state gpus[MOST_GPUS];
};

/* A tile as the kernels would take it. If it is uncompressed, and its wanted elements are one
 * stretch of memory on both sides, `plain` copies them. */
typedef struct candidate {
    gpu_tile tile;
    size_t bytes;
    gstage_transfer plain;
} candidate;

gpu_route *gpu_route_create(const char *plugin) {
    gpu_route *g = malloc(sizeof *g);
    if (!g)
        return NULL;
    *g = (gpu_route){.lock = PTHREAD_MUTEX_INITIALIZER, .plugin = plugin, .pins = pins_create()};
    if (g->pins)
        return g;
    free(g);
    return NULL;
}

void gpu_route_destroy(gpu_route *g) {
    if (!g)
        return;
    pins_destroy(g->pins);
    for (int gpu = 0; gpu < g->gpu_count; gpu++)
        waves_destroy(g->gpus[gpu].waves);
    free(g);
}

void gpu_route_forget_mapping(gpu_route *g, const tile_mapping *mapping) {
    pins_forget(g->pins, mapping);
}

void gpu_route_begin(gpu_route *g, size_t tiles) {
    g->tiles = g->tiles_left = tiles;
    pins_begin(g->pins);
}

/* False for a tile that only the CPU takes. */
static bool describe(const arrival *from, candidate *c) {
    const read_target *t = from->fetch->target;
    box wanted = {{0}, {0}};
    fetch_request request = place_request(from, &wanted);
    *c = (candidate){.tile = place_on_gpu(from, &request, &wanted)};
    size_t element_size = c->tile.wanted.element_size;
    c->bytes = box_volume(t->ndim, request.shape) * element_size;
    if (t->access.gpu >= MOST_GPUS || from->chunk.size > gstage_chunk_bound(c->bytes) ||
        (from->on_gpu && from->chunk.size != c->bytes))
        return false;
    const void *values = from->chunk.data;
    if (!from->on_gpu)
        values = chunk_mapped_values(&(chunk_claim){.data = values,
                                                    .size = from->chunk.size,
                                                    .elements = c->bytes / element_size,
                                                    .element_size = element_size,
                                                    .is_mapped = true});
    if (!values)
        return true;
    c->tile.form = from->on_gpu ? GPU_TILE_VALUES : GPU_TILE_STORED;
    strided_copy copy = c->tile.wanted;
    place_select(&request, values, &copy);
    copy_simplify(&copy);
    if (copy_is_dense(&copy))
        c->plain = (gstage_transfer){
            .to = copy.to, .from = copy.from, .size = copy.count[0] * element_size};
    return true;
}

static bool suits_kernels(gpu_route *g, const arrival *from, candidate *c) {
    if (g->tiles <= SMALL_READ_TILES && g->tiles * c->bytes <= SMALL_READ_BYTES)
        return false;
    if (g->plugin)
        plugin_load(g->plugin, "gstage_gpu_decoder", GPU_DECODER_VERSION, (const void **)&g->api,
                    NULL);
    g->plugin = NULL;
    return g->api &&
           (c->tile.form != GPU_TILE_PLANES || g->api->recognize(from->chunk.data, &c->tile));
}

static gpu_state *state_for(gpu_route *g, const read_target *t) {
    g->gpu_count = (int)max_u64((uint64_t)g->gpu_count, (uint64_t)t->access.gpu + 1);
    return &g->gpus[t->access.gpu];
}

/* `*result` is NULL if the target's GPU cannot decode. */
static gstage_status waves_for(gpu_route *g, const read_target *t, waves **result,
                               gstage_error *error) {
    gpu_state *own = state_for(g, t);
    *result = NULL;
    if (own->runs_no_kernels || own->lacks_memory)
        return GSTAGE_OK;
    if (own->waves && own->serves != t && !g->api->serves(waves_session(own->waves), t->data)) {
        TRY(waves_finish(own->waves, false, error));
        waves_destroy(own->waves);
        own->waves = NULL;
    }
    if (!own->waves) {
        gpu_session *session;
        gstage_status status = g->api->open(t->access.gpu, t->data, &session, NULL);
        own->waves = status ? NULL : waves_create(g->api, session);
        own->runs_no_kernels = status && status != GSTAGE_SYSTEM_ERROR;
        own->lacks_memory = !own->waves;
    }
    own->serves = t;
    *result = own->waves;
    return GSTAGE_OK;
}

static gstage_status add(gpu_route *g, waves *w, const arrival *from, candidate *c,
                         wave_source source, bool *is_taken, gstage_error *error) {
    TRY(waves_add(w, from, &c->tile, source, g->tiles_left, is_taken, error));
    state_for(g, from->fetch->target)->lacks_memory = !*is_taken;
    return GSTAGE_OK;
}

static gstage_status queue_copy(gpu_route *g, int gpu, gstage_error *error) {
    gpu_state *own = &g->gpus[gpu];
    strided_copy all = {.to = own->copy.to,
                        .from = own->copy.from,
                        .element_size = 1,
                        .ndim = 1,
                        .count = {own->copy.size},
                        .to_strides = {1},
                        .from_strides = {1}};
    own->copy.size = 0;
    return all.count[0] ? own->copied_by->copy(gpu, GPU_THREAD_STREAM, &all, error) : GSTAGE_OK;
}

/* This needs no decoder, so it serves on every GPU. A long copy starts once a quarter of what is
 * left has been joined. It then lasts until the next is queued, so the GPU makes no pause in which
 * it would turn to another process. */
static gstage_status copy_within_gpu(gpu_route *g, const read_target *t,
                                     const gstage_transfer *copy, gstage_error *error) {
    gpu_state *own = state_for(g, t);
    own->copied_by = t->access.api;
    bool is_long = own->copy.size >= max_u64(LONG_COPY_BYTES, g->tiles_left * copy->size / 3);
    if (!is_long && joined_copy_extend(&own->copy, copy))
        return GSTAGE_OK;
    TRY(queue_copy(g, t->access.gpu, error));
    own->copy = *copy;
    return GSTAGE_OK;
}

static gstage_status take_shared(gpu_route *g, const arrival *from, candidate *c, bool *is_taken,
                                 gstage_error *error) {
    const read_target *t = from->fetch->target;
    const strided_copy *wanted = &c->tile.wanted;
    bool is_plain = c->plain.size > WAVE_SMALL_CHUNK_BYTES;
    bool is_aligned = (uintptr_t)from->chunk.data % wanted->element_size == 0;
    waves *w = NULL;
    if (!(from->on_gpu && is_plain) && is_aligned && suits_kernels(g, from, c))
        TRY(waves_for(g, t, &w, error));
    if (from->on_gpu && w)
        return add(g, w, from, c, WAVE_IN_PLACE, is_taken, error);
    if (from->on_gpu)
        return (*is_taken = c->plain.size) ? copy_within_gpu(g, t, &c->plain, error) : GSTAGE_OK;
    if (!w || !pins_cover(g->pins, g->api, waves_session(w), from))
        return GSTAGE_OK;
    if ((*is_taken = is_plain))
        return waves_copy(w, &c->plain, error);
    bool is_sparse = c->tile.form == GPU_TILE_STORED &&
                     box_volume(wanted->ndim, wanted->count) * SPARSE_BYTES <= c->bytes;
    return add(g, w, from, c, is_sparse ? WAVE_IN_PLACE : WAVE_PINNED, is_taken, error);
}

gstage_status gpu_route_take_shared(gpu_route *g, const arrival *tile, bool *is_taken,
                                    gstage_error *error) {
    candidate c;
    *is_taken = false;
    if (!describe(tile, &c))
        return GSTAGE_OK;
    pthread_mutex_lock(&g->lock);
    gstage_status status = take_shared(g, tile, &c, is_taken, error);
    g->tiles_left -= *is_taken;
    pthread_mutex_unlock(&g->lock);
    return status;
}

gstage_status gpu_route_take_copy(gpu_route *g, const arrival *tile, bool *is_taken,
                                  gstage_error *error) {
    candidate c;
    *is_taken = false;
    wave_source source = tile->chunk.size <= WAVE_SMALL_CHUNK_BYTES ? WAVE_SMALL : WAVE_UPLOAD;
    /* The CPU places a large uncompressed tile with one plain copy, and so with no kernel. */
    if (tile->on_gpu || !describe(tile, &c) || (c.plain.size && source == WAVE_UPLOAD))
        return GSTAGE_OK;
    waves *w = NULL;
    gstage_status status = GSTAGE_OK;
    pthread_mutex_lock(&g->lock);
    if (suits_kernels(g, tile, &c))
        status = waves_for(g, tile->fetch->target, &w, error);
    if (w)
        status = add(g, w, tile, &c, source, is_taken, error);
    g->tiles_left -= *is_taken;
    pthread_mutex_unlock(&g->lock);
    return *is_taken && source == WAVE_UPLOAD ? waves_upload(w, tile, &c.tile, error) : status;
}

gstage_status gpu_route_finish(gpu_route *g, bool has_failed, gstage_error *error) {
    gstage_status status = GSTAGE_OK;
    for (int gpu = 0; gpu < g->gpu_count; gpu++) {
        gpu_state *own = &g->gpus[gpu];
        if (own->copied_by && !has_failed && !status)
            status = queue_copy(g, gpu, error);
        if (own->waves && waves_finish(own->waves, has_failed || status, error))
            status = error->status;
        if (own->copied_by && own->copied_by->wait(gpu, GPU_THREAD_STREAM, status ? NULL : error))
            status = error->status;
        *own = (gpu_state){.waves = own->waves, .runs_no_kernels = own->runs_no_kernels};
    }
    return status;
}
