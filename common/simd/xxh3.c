#include "common/simd/xxh3.h"

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 4096 /* chunks from a GPU are in no cache */
#include <xxhash.h>

uint64_t SIMD_NAME(xxh3)(const void *data, size_t size) {
    return XXH3_64bits(data, size);
}
