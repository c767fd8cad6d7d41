/* Memory that several processes map, in huge pages. */
#ifndef COMMON_OS_SHARED_MEMORY_H
#define COMMON_OS_SHARED_MEMORY_H

#include <stddef.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* Maps a file at an address that huge pages can have, and keeps it out of core dumps. With an `fd`
 * of -1 the memory is the process's own. Returns NULL and sets errno if it fails. */
void *shared_memory_map(int fd, size_t size, int protection);

/* Gives memory to the huge pages that these bytes touch, and leaves their contents alone. Filling
 * shared memory through small pages, the default of most systems, takes ten times as long. */
void shared_memory_populate(void *data, size_t size);

#endif
