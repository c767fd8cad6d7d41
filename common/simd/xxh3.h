/* XXH3 is compiled in, because packaged builds of xxHash stop at SSE2, which has half the speed. */
#ifndef COMMON_SIMD_XXH3_H
#define COMMON_SIMD_XXH3_H

#include "common/simd.h"

#include <stddef.h>
#include <stdint.h>

typedef uint64_t xxh3_function(const void *data, size_t size);
SIMD_DECLARE(xxh3);

#endif
