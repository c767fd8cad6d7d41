/* The client libraries' plugin for the mock GPUs of mock_backend.c. A test loads it under a name
 * with "libcuda.so" in it, so it also plays the driver, which is what makes the libraries look for
 * a plugin. It aborts if a GPU is given memory that a real one could not reach.
 *
 * All streams share one queue. Work runs at once, unless the test has paused the GPUs; then it
 * runs when somebody waits for it, or the test resumes them. */
#include "common/array/moments.h"
#include "tests/support/mock_gpu.h"

#include "common/os/gpu.h"
#include "common/wire/index.h"

#include <pthread.h>
#include <sys/queue.h>

/* Memory with a plain address that the GPUs can reach. */
typedef struct region {
    LIST_ENTRY(region) link;
    const char *data;
    size_t size;
    int gpu; /* -1 for pinned host memory */
} region;

typedef struct work {
    STAILQ_ENTRY(work) link;
    strided_copy copy; /* unless there are flags */
    flag_run flags;
    put_range_request ranges; /* of the copy, if it has rows */
} work;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, region) regions;
static STAILQ_HEAD(, work) queue = STAILQ_HEAD_INITIALIZER(queue);
static bool is_paused;

/* For the tests, which call or set them through ctypes. */
GSTAGE_API void gstage_mock_pause(bool pauses);
GSTAGE_API int gstage_mock_current_gpu;
GSTAGE_API bool gstage_mock_cannot_import;
GSTAGE_API _Atomic int gstage_mock_copy_launches, gstage_mock_flag_launches, gstage_mock_waits;

/* The caller holds the lock. */
static region *region_find(const void *data) {
    region *each;
    LIST_FOREACH (each, &regions, link)
        if ((uintptr_t)data - (uintptr_t)each->data < each->size)
            return each;
    return NULL;
}

static void region_add(const void *data, size_t size, int gpu) {
    pthread_mutex_lock(&lock);
    if (!region_find(data)) {
        region *added = malloc(sizeof *added);
        MOCK_REQUIRE(added);
        *added = (region){.data = data, .size = size, .gpu = gpu};
        LIST_INSERT_HEAD(&regions, added, link);
    }
    pthread_mutex_unlock(&lock);
}

static void find_ranges(const char *data, const put_range_request *request) {
    const put_pieces *pieces = &request->pieces;
    for (uint32_t piece = 0; piece < pieces->count; piece++) {
        uint32_t tile = piece / pieces->pieces_in_tile;
        const char *period = data + (size_t)(tile / pieces->tiles_in_period) * pieces->period_bytes;
        uint32_t start = tile % pieces->tiles_in_period * pieces->tile_bytes;
        uint64_t end = min_u64(start + pieces->tile_bytes, pieces->period_bytes);
        start += piece % pieces->pieces_in_tile * PUT_PIECE_BYTES;
        gstage_range range = {0};
        moment_total total = {0};
        for (uint64_t at = start; at < min_u64(end, start + PUT_PIECE_BYTES); at += 4) {
            uint32_t value = *(uint32_t *)(period + at);
            range_include(GSTAGE_UINT32, &range, (gstage_value){.u = value});
            moment_total_add(&total, &(gstage_moments){.count = 1, .mean = value});
        }
        request->rows[(request->first + piece) % PUT_RANGE_ROWS] =
            (put_range_row){range, moment_total_round(&total)};
    }
}

static void work_run(work *next) {
    const flag_run *flags = &next->flags;
    if (!flags->ring)
        copy_run(&next->copy);
    if (next->ranges.rows)
        find_ranges(next->copy.to, &next->ranges);
    for (uint32_t i = 0; flags->ring && i < flags->count; i++)
        __atomic_store_n(&flags->ring[(flags->first + i) % flags->ring_size], flags->first + i,
                         __ATOMIC_RELEASE);
}

/* The caller holds the lock. */
static void queue_drain(void) {
    for (work *next; (next = STAILQ_FIRST(&queue)); free(next)) {
        STAILQ_REMOVE_HEAD(&queue, link);
        work_run(next);
    }
}

static void queue_add(work given) {
    work *added = malloc(sizeof *added);
    MOCK_REQUIRE(added);
    *added = given;
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&queue, added, link);
    if (!is_paused)
        queue_drain();
    pthread_mutex_unlock(&lock);
}

/* Like the driver's calls that free or unpin memory, it first waits for the GPUs. */
static void region_remove(const void *data) {
    pthread_mutex_lock(&lock);
    queue_drain();
    region *found = region_find(data);
    if (found)
        LIST_REMOVE(found, link);
    free(found);
    pthread_mutex_unlock(&lock);
}

void gstage_mock_pause(bool pauses) {
    pthread_mutex_lock(&lock);
    is_paused = pauses;
    if (!pauses)
        queue_drain();
    pthread_mutex_unlock(&lock);
}

static residence locate(const void *data, int *gpu) {
    pthread_mutex_lock(&lock);
    const region *found = region_find(data);
    int holder = found ? found->gpu : mock_gpu_of(data);
    pthread_mutex_unlock(&lock);
    if (holder < 0)
        return found ? RESIDES_ON_BOTH : RESIDES_ON_HOST;
    *gpu = holder;
    return RESIDES_ON_GPU;
}

/* The host's address of memory that a kernel on this GPU uses. */
static void *reach(int gpu, const void *data) {
    int holder = gpu;
    MOCK_REQUIRE(locate(data, &holder) != RESIDES_ON_HOST && holder == gpu);
    return mock_address_on_host(data);
}

static gstage_status choose(void *stream, int *gpu, gstage_error *error) {
    (void)stream, (void)error;
    if (*gpu < 0)
        *gpu = gstage_mock_current_gpu;
    return GSTAGE_OK;
}

static gstage_status identify(int gpu, uint8_t uuid[16], gstage_error *error) {
    (void)error;
    mock_identify(gpu, uuid);
    return GSTAGE_OK;
}

static gstage_status map(int gpu, int fd, size_t size, void **data, gstage_error *error) {
    if (fd >= 0 && gstage_mock_cannot_import)
        return FAIL(error, GSTAGE_GPU_ERROR, "the mock GPU cannot import the daemon's arena");
    TRY(mock_map(gpu, fd, size, data, error));
    if (fd < 0)
        region_add(*data, size, gpu);
    return GSTAGE_OK;
}

static void unmap(int gpu, bool imported, void *data, size_t size) {
    MOCK_REQUIRE(imported == (mock_gpu_of(data) >= 0));
    void *on_host = reach(gpu, data);
    region_remove(data);
    munmap(on_host, size);
}

static gstage_status pin(int gpu, void *data, size_t size, gstage_error *error) {
    (void)gpu, (void)error;
    region_add(data, size, -1);
    return GSTAGE_OK;
}

static void unpin(int gpu, void *data) {
    (void)gpu;
    region_remove(data);
}

static void queue_copy(int gpu, strided_copy what) {
    what.to = reach(gpu, what.to);
    what.from = reach(gpu, what.from);
    queue_add((work){.copy = what});
}

static gstage_status copy(int gpu, void *stream, const strided_copy *what, gstage_error *error) {
    (void)stream, (void)error;
    gstage_mock_copy_launches++;
    queue_copy(gpu, *what);
    return GSTAGE_OK;
}

/* It takes one type, so that the tests cover both ways. */
static bool copy_with_ranges(int gpu, void *stream, const strided_copy *what,
                             const put_range_request *request) {
    (void)stream;
    if (request->type != GSTAGE_UINT32)
        return false;
    MOCK_REQUIRE(locate(request->rows, &gpu) == RESIDES_ON_BOTH);
    gstage_mock_copy_launches++;
    work both = {.copy = *what, .ranges = *request};
    both.copy.to = reach(gpu, what->to);
    both.copy.from = reach(gpu, what->from);
    queue_add(both);
    return true;
}

static gstage_status copy_many(int gpu, void *stream, const dense_copy *copies, size_t count,
                               gstage_error *error) {
    (void)stream, (void)error;
    MOCK_REQUIRE(count >= 1 && count <= GPU_BATCH);
    gstage_mock_copy_launches++;
    for (const dense_copy *each = copies; each < copies + count; each++) {
        MOCK_REQUIRE((uintptr_t)each->to % 16 == 0);
        queue_copy(gpu, (strided_copy){.to = each->to,
                                       .from = each->from,
                                       .element_size = 1,
                                       .ndim = 1,
                                       .count = {each->size},
                                       .to_strides = {1},
                                       .from_strides = {1}});
    }
    return GSTAGE_OK;
}

static gstage_status signal_flags(int gpu, void *stream, const flag_run *flags,
                                  gstage_error *error) {
    (void)stream, (void)error;
    MOCK_REQUIRE(flags->count >= 1 && flags->count <= GPU_BATCH);
    MOCK_REQUIRE(locate(flags->ring, &gpu) == RESIDES_ON_BOTH);
    gstage_mock_flag_launches++;
    queue_add((work){.flags = *flags});
    return GSTAGE_OK;
}

/* One queue keeps every order. */
static gstage_status order(int earlier_gpu, void *earlier, int later_gpu, void *later,
                           gstage_error *error) {
    (void)earlier_gpu, (void)earlier, (void)later_gpu, (void)later, (void)error;
    return GSTAGE_OK;
}

static gstage_status wait_for_stream(int gpu, void *stream, gstage_error *error) {
    (void)gpu, (void)stream, (void)error;
    gstage_mock_waits++;
    pthread_mutex_lock(&lock);
    queue_drain();
    pthread_mutex_unlock(&lock);
    return GSTAGE_OK;
}

static gstage_status enter(int gpu, gstage_error *error) {
    (void)gpu, (void)error;
    return GSTAGE_OK;
}

GSTAGE_API const gpu_api gstage_gpu = {
    GPU_API_VERSION, locate, choose,          identify, map,
    unmap,           pin,    unpin,           copy,     copy_many,
    signal_flags,    order,  wait_for_stream, enter,    copy_with_ranges};
