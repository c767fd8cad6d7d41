/* The table of the UCX plugin, which carries slabs from a writer's memory into a daemon's arena.
 * A worker is for one thread at a time. */
#ifndef COMMON_OS_TRANSPORT_H
#define COMMON_OS_TRANSPORT_H

#include <gstage/types.h>

#define TRANSPORT_API_VERSION 1

typedef struct transport transport;

/* The header that is sent with each slab. */
typedef struct parcel {
    uint64_t sequence; /* number of the slab's message */
    uint64_t segment, offset;
} parcel;

typedef struct transport_setup {
    bool network;        /* false: shared memory and CUDA only, so that no port is opened */
    const char *devices; /* on the network: as for UCX_NET_DEVICES, or NULL to follow that */
    bool gpu;
    void *context;
    /* For a receiver: where a parcel's bytes go, or NULL to refuse it. */
    void *(*place)(void *context, const parcel *label, size_t size, bool *on_gpu);
    /* Called when a slab has been sent or received. `whole` is false if that failed. */
    void (*finished)(void *context, const parcel *label, bool whole);
} transport_setup;

typedef struct transport_api {
    uint32_t version;
    gstage_status (*open)(const transport_setup *setup, transport **result, gstage_error *error);
    void (*close)(transport *t);
    const void *(*address)(transport *t, size_t *size);
    gstage_status (*connect)(transport *t, const void *address, gstage_error *error);
    void (*send)(transport *t, const parcel *label, const void *data, size_t size, bool on_gpu);
    /* Does what can be done now. True if it is safe to sleep until `fd` is readable. */
    bool (*progress)(transport *t);
    int (*fd)(transport *t);
} transport_api;

/* Loads the plugin, and with it UCX, leaving the process's code, signal handlers and environment as
 * they were. */
gstage_status transport_load(const transport_api **api, gstage_error *error);

#endif
