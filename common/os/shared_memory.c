#include "common/os/shared_memory.h"

#include "common/util.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/* Older headers lack these two kinds of advice, which Linux has had since 5.14 and 6.1. */
enum { POPULATE_WRITE = 23, COLLAPSE = 25 };

void *shared_memory_map(int fd, size_t size, int protection) {
    const int own = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    size_t reserved = round_up(size, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES;
    char *start = mmap(NULL, reserved, PROT_NONE, own, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    char *data = start + -(uintptr_t)start % HUGE_PAGE_BYTES;
    if (mmap(data, size, protection, MAP_FIXED | (fd < 0 ? own : MAP_SHARED), fd, 0) != data) {
        int cause = errno;
        munmap(start, reserved);
        errno = cause;
        return NULL;
    }
    char *end = data + round_up(size, (size_t)getpagesize());
    if (data > start)
        munmap(start, (size_t)(data - start));
    munmap(end, (size_t)(start + reserved - end));
    madvise(data, size, MADV_HUGEPAGE);
    madvise(data, size, MADV_DONTDUMP);
    return data;
}

/* The kernel only collapses a range that has a page already. */
void shared_memory_populate(void *data, size_t size) {
    char *start = (char *)data - (uintptr_t)data % HUGE_PAGE_BYTES;
    size_t whole = round_up((size_t)((char *)data - start) + size, HUGE_PAGE_BYTES);
    for (size_t at = 0; at < whole; at += HUGE_PAGE_BYTES)
        madvise(start + at, 1, POPULATE_WRITE);
    madvise(start, whole, COLLAPSE);
}
