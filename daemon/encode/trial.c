#include "daemon/encode/trial.h"

#include "common/codec/chunk.h"
#include "daemon/base.h"

enum { ELEMENTS = 1 << 16, BYTES = ELEMENTS * sizeof(float), PERIOD = 1000 };

typedef struct sample {
    float given[ELEMENTS];
    float decoded[GSTAGE_TILE_BYTES / sizeof(float)];
    uint8_t chunk[];
} sample;

static const gstage_tile sample_tile = {.type = GSTAGE_FLOAT32,
                                        .codec = GSTAGE_CODEC_LOSSLESS,
                                        .ndim = 1,
                                        .count = {ELEMENTS},
                                        .pitch = {1}};

/* The arena has the values, and after them the scratch memory. */
static gstage_status encode_sample(const backend *b, int device, uint8_t *arena, sample *s,
                                   gstage_error *error) {
    for (int i = 0; i < ELEMENTS; i++)
        s->given[i] = (float)(i % PERIOD);
    gstage_transfer upload = {.to = arena, .from = s->given, .size = BYTES};
    TRY(b->api->transfer(b->state, device, &upload, error));
    gstage_tile tile = sample_tile;
    tile.data = arena;
    gstage_job job = {.device = device, .tiles = &tile, .tile_count = 1, .scratch = arena + BYTES};
    TRY(b->api->encode(b->state, &job, error));
    if (tile.chunk_size > gstage_chunk_bound(BYTES))
        return FAIL(error, GSTAGE_GPU_ERROR, "a trial encode gave too large a chunk");
    gstage_transfer download = {.to = s->chunk, .from = tile.chunk, .size = tile.chunk_size};
    TRY(b->api->transfer(b->state, device, &download, error));
    tile.chunk = memcpy(s->chunk, tile.header, sizeof tile.header);
    chunk_claim claim = {
        .data = tile.chunk,
        .size = tile.chunk_size,
        .checksum = tile.has_checksum ? tile.checksum : chunk_checksum(tile.chunk, tile.chunk_size),
        .elements = ELEMENTS,
        .element_size = sizeof(float)};
    bool is_right = tile.range.known && tile.range.min.f == 0 && tile.range.max.f == PERIOD - 1 &&
                    !chunk_decode(&claim, s->decoded, NULL, NULL);
    for (int i = 0; is_right && i < ELEMENTS; i++)
        is_right = s->decoded[i] == s->given[i];
    return is_right ? GSTAGE_OK : FAIL(error, GSTAGE_GPU_ERROR, "a trial encode gave wrong values");
}

gstage_status trial_run(const backend *b, int device, gstage_error *error) {
    gstage_arena arena = {
        .size = round_up(BYTES + b->api->scratch_needed(&sample_tile), GSTAGE_ARENA_GRAIN)};
    TRY(b->api->create_arena(b->state, device, &arena, error));
    sample *s = must_allocate(sizeof *s + gstage_chunk_bound(BYTES));
    gstage_status status = encode_sample(b, device, arena.data, s, error);
    free(s);
    b->api->destroy_arena(b->state, device, &arena);
    return status;
}

void trial_check_gpus(backend *b) {
    const char *proven = NULL; /* the name of a model that has passed */
    for (int device = 0; device < b->device_count; device++) {
        gstage_device *about = &b->devices[device];
        if (about->unusable[0] || (proven && !strcmp(proven, about->name)))
            continue;
        gstage_error cause;
        gstage_status status = trial_run(b, device, &cause);
        if (b->api->leave)
            b->api->leave(b->state, device);
        if (status == GSTAGE_GPU_ERROR)
            backend_mark_unusable(about, &cause);
        else if (!status)
            proven = about->name;
    }
}
