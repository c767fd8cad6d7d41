/* The regions of mapped stores that GPUs can read by DMA. Pinning takes longer than a copy does, so
 * a region is pinned when a read first needs it, and stays so. */
#ifndef READER_DECODE_PINS_H
#define READER_DECODE_PINS_H

#include "client/reader/decode/arrival.h"
#include "common/os/gpu_decoder.h"

enum { PINS_REGION_BYTES = 32 << 20 };

typedef struct pins pins;

pins *pins_create(void);
void pins_destroy(pins *p); /* safe on NULL */

/* Starts a read. The application may have reset a device since the last. */
void pins_begin(pins *p);

/* Pins the regions that a mapped tile's chunk lies in. False if the system does not allow it. */
bool pins_cover(pins *p, const gpu_decoder_api *api, gpu_session *session, const arrival *tile);

/* Unpins all regions of the mapping at that address. No copy from them is queued. */
void pins_forget(pins *p, const tile_mapping *mapping);

/* The end of the region that holds this address. One copy cannot go past it. */
static inline const char *pins_region_end(const char *address) {
    return address + (PINS_REGION_BYTES - (uintptr_t)address % PINS_REGION_BYTES);
}

#endif
