/* XXH3 is compiled in, twice on x86-64: packaged builds of xxHash stop at SSE2, half the speed. */
#include "common/codec/chunk.h"

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 4096 /* chunks from a GPU are in no cache */
#include <xxhash.h>

uint64_t chunk_checksum_avx2(const void *data, size_t size);

#ifdef CHECKSUM_AVX2
uint64_t chunk_checksum_avx2(const void *data, size_t size) {
    return XXH3_64bits(data, size);
}
#else
uint64_t chunk_checksum(const void *data, size_t size) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return chunk_checksum_avx2(data, size);
#endif
    return XXH3_64bits(data, size);
}
#endif
