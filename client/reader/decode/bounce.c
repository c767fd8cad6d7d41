#include "client/reader/decode/bounce.h"

#include "common/error.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct bounce {
    const gpu_api *api;
    int gpu;
    char *data;
} bounce;

static pthread_key_t bounce_key;
static bool has_key;

static void bounce_free(void *memory) {
    bounce *b = memory;
    if (b->api)
        b->api->unpin(b->gpu, b->data);
    free(b->data);
    free(b);
}

static void make_key(void) {
    has_key = !pthread_key_create(&bounce_key, bounce_free);
}

gstage_status bounce_get(const gpu_access *access, char **data, gstage_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    bounce *b = has_key ? pthread_getspecific(bounce_key) : NULL;
    if (!b) {
        if (!has_key || !(b = calloc(1, sizeof *b)))
            return FAIL_MEMORY(error);
        if (!(b->data = aligned_alloc(65536, GSTAGE_TILE_BYTES)) ||
            pthread_setspecific(bounce_key, b)) {
            bounce_free(b);
            return FAIL_MEMORY(error);
        }
    }
    /* The application may have reset the device since the last tile. */
    TRY(access->api->pin(access->gpu, b->data, GSTAGE_TILE_BYTES, error));
    b->gpu = b->api ? b->gpu : access->gpu;
    b->api = access->api;
    *data = b->data;
    return GSTAGE_OK;
}
