/* A thread that hands the slabs of one arena to UCX, each once its flag says that it is filled. */
#ifndef WRITER_SENDER_H
#define WRITER_SENDER_H

#include "common/os/gpu.h"
#include "common/os/transport.h"
#include "common/wire/control.h"

typedef struct sender sender;

/* `gpu->api` is NULL for the host's arena. */
gstage_status sender_open(const control_grant *grant, const gpu_access *gpu, sender **result,
                          gstage_error *error);

/* `flag` is NULL for a slab that is filled already. Only one thread at a time may call this. */
void sender_queue(sender *s, const parcel *label, const void *data, size_t size,
                  const uint32_t *flag);

/* Both are safe on NULL. */
bool sender_failed(const sender *s);
void sender_close(sender *s);

#endif
