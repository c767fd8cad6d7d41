/* A read as a list of tiles to fetch, and the carrying out of that list. */
#ifndef READER_PLAN_H
#define READER_PLAN_H

#include "client/reader/internal.h"
#include "common/os/gpu.h"

/* One request, checked. */
typedef struct target {
    const variable *variable;
    char *data;
    int64_t strides[GSTAGE_MAX_DIMS];
    uint64_t start[GSTAGE_MAX_DIMS], stride[GSTAGE_MAX_DIMS], count[GSTAGE_MAX_DIMS];
    gpu_access access;
    bool past_cache;
} target;

/* A tile of which a target wants at least one element. */
typedef struct errand {
    const target *target;
    const slab *slab;
    uint64_t tile;
    lane *asked_on; /* or NULL */
    uint32_t cost;
    bool has_come;
    bool eluded; /* it could not be copied out of the daemon's memory */
} errand;

typedef VECTOR(errand) errand_list;

/* plan.c. The request for an errand; `*wanted` is the box in the destination that it fills. */
fetch_request errand_request(const errand *e, box *wanted);

/* place.c. Decodes a tile that has come, and puts it where it belongs. On any thread. */
gstage_status errand_place(const errand *e, const void *chunk, size_t size, uint64_t checksum,
                           gstage_error *error);
gstage_status target_fill(const target *t, const void *value, gstage_error *error);

/* fetch.c */
gstage_status errands_run(gstage_reader *r, errand_list *errands, gstage_error *error);

#endif
