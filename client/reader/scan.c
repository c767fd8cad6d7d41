#include "client/reader/scan.h"

#include "common/error.h"

/* A batch is small enough to be still in the cache when its numbers are taken. */
enum { BATCH_BYTES = 8 * GSTAGE_TILE_BYTES, BATCH_BOXES = 256 };

typedef struct batch {
    gstage_request requests[BATCH_BOXES];
    _Alignas(16) char elements[BATCH_BYTES];
} batch;

/* Fills the batch with requests from `*next` on. Returns their number. */
static size_t plan_batch(const variable *v, const gstage_region **next, const gstage_region *end,
                         batch *b, size_t *bytes) {
    const gstage_variable *about = &v->about;
    size_t count = 0;
    for (*bytes = 0; *next < end && count < BATCH_BOXES; ++*next, count++) {
        size_t size = box_volume(about->ndim, (*next)->count) * gstage_type_size(about->type);
        if (*bytes + size > BATCH_BYTES)
            break;
        b->requests[count] = variable_request(v, *next, b->elements + *bytes);
        *bytes += size;
    }
    return count;
}

gstage_status scan_boxes(gstage_reader *r, const variable *v, const region_list *boxes,
                         number_taker *take, void *context, gstage_error *error) {
    if (!boxes->count)
        return GSTAGE_OK;
    batch *b = malloc(sizeof *b);
    gstage_status status = b ? GSTAGE_OK : FAIL_MEMORY(error);
    gstage_type type = v->about.type;
    for (const gstage_region *next = boxes->items, *end = next + boxes->count;
         !status && next < end;) {
        size_t bytes;
        size_t count = plan_batch(v, &next, end, b, &bytes);
        if (!(status = gstage_read_many(r, b->requests, count, error)))
            numbers_visit(type, &v->missing, b->elements, bytes / gstage_type_size(type), take,
                          context);
    }
    free(b);
    return status;
}
