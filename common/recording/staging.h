/* Sequential writes in whole blocks, as O_DIRECT needs them. The caller fills one buffer while a
 * thread writes the other. */
#ifndef COMMON_RECORDING_STAGING_H
#define COMMON_RECORDING_STAGING_H

#include "common/util.h"

#include <gstage/types.h>

#define STAGING_BLOCK (4 * KIB)

typedef struct staging staging;

gstage_status staging_create(staging **result, gstage_error *error);
void staging_destroy(staging *s); /* safe on NULL */

/* Says where the next bytes go. Nothing is staged, and the offset is that of a block. */
void staging_aim(staging *s, int fd, uint64_t offset);
uint64_t staging_offset(const staging *s);

void staging_add(staging *s, const void *data, size_t size);

/* Fills the last block with zeros, and waits until all is written. Returns 0, or the errno of the
 * first write that has failed since the last call. */
int staging_flush(staging *s);

#endif
