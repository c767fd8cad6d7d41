/* A backend whose GPUs do not exist. They keep their arenas in host memory, encode with the host
 * backend, and abort if the daemon breaks a rule of <gstage/backend.h>. If MOCK_GPU_REAL names a
 * backend's file, that backend does the work instead, and this one only adds the faults.
 *
 * MOCK_GPU_COUNT is the number of GPUs, 1 by default. MOCK_GPU_UNUSABLE gives a reason to leave
 * them alone. MOCK_GPU_LOG names a file that gets a line for each call: "encode GPU TILES",
 * "pack GPU TILES", "fetch GPU TRANSFERS" or "transfer GPU BYTES". MOCK_GPU_NO_BOUNDS leaves
 * relative bounds to the daemon. MOCK_GPU_FAULT names a file whose first word is a fault, and whose
 * second, if there is one, is the only GPU that has it:
 *
 *   kernel   no kernel can be loaded
 *   memory   the GPU's memory is too full for the encoder
 *   full     it is too full for an arena
 *   late     the job fails after it has made its chunks
 *   wrong    the job succeeds, with wrong values
 *   sticky   the kernels read from an address that does not exist, which ruins the context
 *   copy     a transfer fails
 *   stall    an encode waits until the fault is gone
 *   slow     a fetch waits until the fault is gone
 *   lost     a fetch fails */
#include "tests/support/mock_gpu.h"

#include "common/codec/chunk.h"
#include "common/codec/relative_bound.h"
#include "common/os/plugin.h"
#include "common/wire/index.h"
#include "daemon/encode/backend.h"

#include <dlfcn.h>
#include <gstage/backend.h>
#include <stdatomic.h>
#include <unistd.h>

typedef struct mock_gpu {
    atomic_bool is_working; /* on an encode or a transfer */
    atomic_bool is_ruined;
    atomic_int arenas, plain_arenas;
} mock_gpu;

static mock_gpu gpus[MOCK_MOST_GPUS];
static const gstage_backend_api *host;
static gstage_backend_setup given;

static bool fault_is(int device, const char *kind) {
    const char *path = getenv("MOCK_GPU_FAULT");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char word[16];
    char only = 0;
    bool matches = fscanf(file, "%15s %c", word, &only) >= 1 && !strcmp(word, kind);
    fclose(file);
    return matches && (!only || only == '0' + device);
}

static void log_call(const char *call, int device, size_t number) {
    const char *path = getenv("MOCK_GPU_LOG");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    fprintf(file, "%s %d %zu\n", call, device, number);
    fclose(file);
}

/* The mock GPUs. */

static gstage_status gpu_open(const gstage_backend_setup *setup, gstage_backend_state **state,
                              gstage_device *devices, int *device_count, gstage_error *error) {
    TRY(plugin_load("backend_host", "gstage_backend", GSTAGE_BACKEND_VERSION, (const void **)&host,
                    error));
    given = *setup;
    TRY(host->open(setup, state, devices, device_count, error));
    const char *reason = getenv("MOCK_GPU_UNUSABLE");
    const char *count = getenv("MOCK_GPU_COUNT");
    *device_count = count ? (int)strtol(count, NULL, 10) : 1;
    MOCK_REQUIRE(*device_count <= MOCK_MOST_GPUS);
    for (int i = 0; i < *device_count; i++) {
        devices[i] = (gstage_device){.name = "Mock GPU", .memory = 1U << 30};
        mock_identify(i, devices[i].uuid);
        snprintf(devices[i].unusable, sizeof devices[i].unusable, "%s", reason ? reason : "");
    }
    return GSTAGE_OK;
}

static void gpu_close(gstage_backend_state *state) {
    host->close(state);
}

static gstage_status gpu_enter(gstage_backend_state *state, int device, gstage_error *error) {
    (void)state;
    return gpus[device].is_ruined
               ? FAIL(error, GSTAGE_GPU_ERROR, "an illegal memory access was encountered")
               : GSTAGE_OK;
}

static bool is_in_arena(int device, const void *address) {
    return mock_gpu_of(address) == device ||
           (mock_gpu_of(address) < 0 && gpus[device].plain_arenas);
}

static size_t gpu_scratch_needed(const gstage_tile *tile) {
    bool is_compressed = gstage_tile_codec(tile) != GSTAGE_CODEC_NONE;
    return is_compressed ? gstage_chunk_bound(gstage_tile_bytes(tile)) : 0;
}

static gstage_status on_host(gstage_backend_state *state, int device, gstage_tile *tile,
                             gstage_error *error) {
    const void *data = tile->data;
    MOCK_REQUIRE(is_in_arena(device, data));
    tile->data = mock_address_on_host(data);
    gstage_status status =
        host->encode(state, &(gstage_job){.device = device, .tiles = tile, .tile_count = 1}, error);
    tile->data = data;
    return status;
}

/* Turns the relative bound of the block that begins with `first` into an absolute one. */
static gstage_status find_bound(gstage_backend_state *state, const gstage_job *job,
                                gstage_tile *first, gstage_error *error) {
    gstage_range range = first->block_range;
    gstage_tile *end = first;
    for (; end < job->tiles + job->tile_count && end->block == first->block; end++) {
        gstage_tile scan = *end;
        scan.data = mock_address_on_host(scan.data);
        scan.operation = GSTAGE_OP_FINITE_RANGE;
        TRY(host->encode(state, &(gstage_job){.device = -1, .tiles = &scan, .tile_count = 1},
                         error));
        range_merge(scan.type, &range, &scan.range);
    }
    for (gstage_tile *tile = first; tile < end; tile++) {
        tile->error_bound = relative_bound_apply(tile->error_bound, tile->relative_bound, &range);
        tile->relative_bound = 0;
    }
    return GSTAGE_OK;
}

/* The chunk's header and the rest of its share are spoilt, since nobody may rely on them. */
static gstage_status make_chunk(gstage_backend_state *state, int device, gstage_tile *tile,
                                uint8_t *place, gstage_error *error) {
    MOCK_REQUIRE(is_in_arena(device, place));
    gstage_extent share = {memset(place, 0xee, gpu_scratch_needed(tile)), gpu_scratch_needed(tile),
                           0};
    gstage_tile own = *tile;
    own.sink = &(gstage_sink){&share, 0};
    own.codec = own.codec == GSTAGE_CODEC_BOUNDED && own.error_bound <= 0 ? GSTAGE_CODEC_LOSSLESS
                                                                          : own.codec;
    TRY(on_host(state, device, &own, error));
    own.sink = tile->sink;
    own.codec = tile->codec;
    own.checksum = chunk_checksum(place, own.chunk_size);
    own.has_checksum = true;
    memcpy(own.header, place, sizeof own.header);
    memset(place, 0xee, sizeof own.header);
    *tile = own;
    return GSTAGE_OK;
}

static gstage_status encode_tiles(gstage_backend_state *state, gstage_job *job,
                                  gstage_error *error) {
    MOCK_REQUIRE(job->tile_count && job->tile_count <= GSTAGE_JOB_TILES);
    MOCK_REQUIRE(((uintptr_t)job->scratch | job->margin) % GSTAGE_CHUNK_ALIGNMENT == 0);
    uint8_t *packed = job->scratch;
    uint8_t *share = job->scratch + job->margin;
    for (gstage_tile *tile = job->tiles; tile < job->tiles + job->tile_count; tile++) {
        job->device_seconds += 1e-3;
        if (tile->relative_bound > 0)
            TRY(find_bound(state, job, tile, error));
        if (!gstage_tile_makes_chunk(tile)) {
            TRY(on_host(state, job->device, tile, error));
            continue;
        }
        MOCK_REQUIRE(gstage_tile_codec(tile) != GSTAGE_CODEC_NONE);
        MOCK_REQUIRE(!job->margin || job->margin >= gpu_scratch_needed(tile));
        TRY(make_chunk(state, job->device, tile, share, error));
        share += gpu_scratch_needed(tile);
        if (!job->margin)
            continue;
        memcpy(packed, tile->chunk, tile->chunk_size);
        memset(tile->chunk, 0xee, tile->chunk_size);
        tile->chunk = packed;
        packed += gstage_chunk_room(tile->chunk_size);
    }
    return GSTAGE_OK;
}

static gstage_status gpu_encode(gstage_backend_state *state, gstage_job *job, gstage_error *error) {
    mock_gpu *gpu = &gpus[job->device];
    if (fault_is(job->device, "sticky"))
        gpu->is_ruined = true;
    TRY(gpu_enter(state, job->device, error));
    MOCK_REQUIRE(!atomic_exchange(&gpu->is_working, true));
    job->device_seconds = 0;
    gstage_status status = encode_tiles(state, job, error);
    gpu->is_working = false;
    return status;
}

static gstage_status gpu_create_arena(gstage_backend_state *state, int device, gstage_arena *arena,
                                      gstage_error *error) {
    MOCK_REQUIRE(arena->size && arena->size % GSTAGE_ARENA_GRAIN == 0);
    TRY(gpu_enter(state, device, error));
    arena->fd = arena->exported ? memfd_create("mock-gpu", MFD_CLOEXEC) : -1;
    MOCK_REQUIRE(!arena->exported || !ftruncate(arena->fd, (off_t)arena->size));
    MOCK_REQUIRE(!mock_map(device, arena->fd, arena->size, &arena->data, error));
    gpus[device].arenas++;
    gpus[device].plain_arenas += !arena->exported;
    return GSTAGE_OK;
}

static void gpu_destroy_arena(gstage_backend_state *state, int device, const gstage_arena *arena) {
    (void)state;
    MOCK_REQUIRE(is_in_arena(device, arena->data));
    munmap(mock_address_on_host(arena->data), arena->size);
    gpus[device].arenas--;
    gpus[device].plain_arenas -= !arena->exported;
}

static void copy_rows(int device, const gstage_transfer *transfer) {
    MOCK_REQUIRE(is_in_arena(device, transfer->to) || is_in_arena(device, transfer->from));
    char *to = mock_address_on_host(transfer->to);
    const char *from = mock_address_on_host(transfer->from);
    for (size_t row = 0; !row || row < transfer->rows; row++)
        memcpy(to + row * transfer->to_pitch, from + row * transfer->from_pitch, transfer->size);
}

static gstage_status gpu_transfer(gstage_backend_state *state, int device,
                                  const gstage_transfer *transfer, gstage_error *error) {
    TRY(gpu_enter(state, device, error));
    MOCK_REQUIRE(!atomic_exchange(&gpus[device].is_working, true));
    copy_rows(device, transfer);
    gpus[device].is_working = false;
    return GSTAGE_OK;
}

static gstage_status gpu_fetch(gstage_backend_state *state, int device,
                               const gstage_transfer *transfers, size_t count,
                               gstage_error *error) {
    TRY(gpu_enter(state, device, error));
    for (const gstage_transfer *each = transfers; each < transfers + count; each++) {
        MOCK_REQUIRE((uintptr_t)each->to - (uintptr_t)given.store < given.store_size);
        copy_rows(device, each);
    }
    return GSTAGE_OK;
}

static void gpu_leave(gstage_backend_state *state, int device) {
    (void)state;
    MOCK_REQUIRE(!gpus[device].arenas);
    gpus[device].is_ruined = false;
}

static const gstage_backend_api mock_gpus = {
    .open = gpu_open,
    .close = gpu_close,
    .encode = gpu_encode,
    .create_arena = gpu_create_arena,
    .destroy_arena = gpu_destroy_arena,
    .transfer = gpu_transfer,
    .enter = gpu_enter,
    .scratch_needed = gpu_scratch_needed,
    .fetch = gpu_fetch,
    .leave = gpu_leave,
    .finds_bounds = true,
};

/* The faults and the log, around the mock GPUs or a real backend. */

static const gstage_backend_api *inner = &mock_gpus;

GSTAGE_API extern gstage_backend_api gstage_backend;

static gstage_status mock_open(const gstage_backend_setup *setup, gstage_backend_state **state,
                               gstage_device *devices, int *device_count, gstage_error *error) {
    const char *real = getenv("MOCK_GPU_REAL");
    if (real) {
        void *library = dlopen(real, RTLD_NOW);
        if (!library || !(inner = dlsym(library, "gstage_backend")))
            return FAIL(error, GSTAGE_NOT_FOUND, "%s", dlerror());
    }
    gstage_backend.finds_bounds = inner->finds_bounds && !getenv("MOCK_GPU_NO_BOUNDS");
    return inner->open(setup, state, devices, device_count, error);
}

static void mock_close(gstage_backend_state *state) {
    inner->close(state);
}

static gstage_status mock_encode(gstage_backend_state *state, gstage_job *job,
                                 gstage_error *error) {
    int device = job->device;
    log_call("encode", device, job->tile_count);
    if (job->margin)
        log_call("pack", device, job->tile_count);
    while (fault_is(device, "stall"))
        usleep(2000);
    if (fault_is(device, "kernel"))
        return FAIL(error, GSTAGE_GPU_ERROR, "no kernel image is available");
    if (fault_is(device, "memory"))
        return FAIL_MEMORY(error);
    const void *data = job->tiles[0].data;
    if (fault_is(device, "wrong"))
        job->tiles[0].data = (const float *)data + 1;
    if (fault_is(device, "sticky"))
        job->tiles[0].data = (const void *)4096;
    gstage_status status = inner->encode(state, job, error);
    job->tiles[0].data = data;
    return fault_is(device, "late") ? FAIL(error, GSTAGE_GPU_ERROR, "a late launch failed")
                                    : status;
}

static gstage_status mock_create_arena(gstage_backend_state *state, int device, gstage_arena *arena,
                                       gstage_error *error) {
    if (fault_is(device, "full"))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot allocate an arena: out of memory");
    return inner->create_arena(state, device, arena, error);
}

static void mock_destroy_arena(gstage_backend_state *state, int device, const gstage_arena *arena) {
    inner->destroy_arena(state, device, arena);
}

static gstage_status mock_transfer(gstage_backend_state *state, int device,
                                   const gstage_transfer *transfer, gstage_error *error) {
    log_call("transfer", device, transfer->size * (transfer->rows ? transfer->rows : 1));
    if (fault_is(device, "copy"))
        return FAIL(error, GSTAGE_GPU_ERROR, "a copy to the host failed");
    return inner->transfer(state, device, transfer, error);
}

static gstage_status mock_enter(gstage_backend_state *state, int device, gstage_error *error) {
    return inner->enter(state, device, error);
}

static size_t mock_scratch_needed(const gstage_tile *tile) {
    return inner->scratch_needed(tile);
}

static gstage_status mock_fetch(gstage_backend_state *state, int device,
                                const gstage_transfer *transfers, size_t count,
                                gstage_error *error) {
    log_call("fetch", device, count);
    while (fault_is(device, "slow"))
        usleep(2000);
    if (fault_is(device, "lost"))
        return FAIL(error, GSTAGE_GPU_ERROR, "the chunks could not be fetched");
    return inner->fetch(state, device, transfers, count, error);
}

static void mock_leave(gstage_backend_state *state, int device) {
    if (inner->leave)
        inner->leave(state, device);
}

gstage_backend_api gstage_backend = {
    .version = GSTAGE_BACKEND_VERSION,
    .open = mock_open,
    .close = mock_close,
    .encode = mock_encode,
    .create_arena = mock_create_arena,
    .destroy_arena = mock_destroy_arena,
    .transfer = mock_transfer,
    .enter = mock_enter,
    .scratch_needed = mock_scratch_needed,
    .fetch = mock_fetch,
    .leave = mock_leave,
};
