/* A real encode on a GPU. A driver lists GPUs on which it then cannot load our kernels. */
#include "daemon/encode/encoder.h"

#include "common/codec/chunk.h"

enum { ELEMENTS = 1 << 16, BYTES = ELEMENTS * sizeof(float), PERIOD = 1000 };

typedef struct sample {
    float given[ELEMENTS];
    float decoded[GSTAGE_TILE_BYTES / sizeof(float)];
    uint8_t chunk[];
} sample;

static gstage_status encode_sample(const engine *on, void *arena, sample *s, gstage_error *error) {
    for (int i = 0; i < ELEMENTS; i++)
        s->given[i] = (float)(i % PERIOD);
    gstage_transfer upload = {.to = arena, .from = s->given, .size = BYTES};
    TRY(on->api->transfer(on->state, on->device, &upload, error));
    gstage_extent extent = {s->chunk, gstage_chunk_bound(BYTES), 0};
    gstage_sink sink = {&extent, 0};
    gstage_tile tile = {.data = arena,
                        .type = GSTAGE_FLOAT32,
                        .codec = GSTAGE_CODEC_LOSSLESS,
                        .ndim = 1,
                        .count = {ELEMENTS},
                        .pitch = {1},
                        .sink = &sink};
    gstage_job job = {.device = on->device, .tiles = &tile, .tile_count = 1};
    TRY(on->api->encode(on->state, &job, error));
    chunk_claim claim = {.data = tile.chunk,
                         .size = tile.chunk_size,
                         .checksum = chunk_checksum(tile.chunk, tile.chunk_size),
                         .elements = ELEMENTS,
                         .element_size = sizeof(float)};
    bool is_right = tile.range.known && tile.range.min.f == 0 && tile.range.max.f == PERIOD - 1 &&
                    !chunk_decode(&claim, s->decoded, NULL, NULL);
    for (int i = 0; is_right && i < ELEMENTS; i++)
        is_right = s->decoded[i] == s->given[i];
    return is_right ? GSTAGE_OK : FAIL(error, GSTAGE_GPU_ERROR, "a trial encode gave wrong values");
}

gstage_status gpu_try(const engine *on, gstage_error *error) {
    gstage_arena arena = {.size = GSTAGE_ARENA_GRAIN};
    TRY(on->api->create_arena(on->state, on->device, &arena, error));
    sample *s = must_allocate(sizeof *s + gstage_chunk_bound(BYTES));
    gstage_status status = encode_sample(on, arena.data, s, error);
    free(s);
    on->api->destroy_arena(on->state, on->device, &arena);
    return status;
}

void gpu_leave(const engine *on) {
    if (on->api->leave)
        on->api->leave(on->state, on->device);
}

void gpu_mark_unusable(gstage_device *about, const gstage_error *cause) {
    snprintf(about->unusable, sizeof about->unusable, "%.*s", (int)sizeof about->unusable - 1,
             cause->text);
}

void gpus_try(engine backend, gstage_device *devices, int count) {
    const char *proven = NULL; /* the name of a model that has passed */
    for (backend.device = 0; backend.device < count; backend.device++) {
        gstage_device *about = &devices[backend.device];
        if (about->unusable[0] || (proven && !strcmp(proven, about->name)))
            continue;
        gstage_error cause;
        gstage_status status = gpu_try(&backend, &cause);
        gpu_leave(&backend);
        if (status == GSTAGE_GPU_ERROR)
            gpu_mark_unusable(about, &cause);
        else if (!status)
            proven = about->name;
    }
}
