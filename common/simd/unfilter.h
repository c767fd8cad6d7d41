/* Undoes Blosc2's shuffle and bytedelta filters in one pass. */
#ifndef COMMON_SIMD_UNFILTER_H
#define COMMON_SIMD_UNFILTER_H

#include "common/simd.h"

#include <stddef.h>
#include <stdint.h>

/* Plane i has the differences between byte i of successive elements. This makes `count` elements
 * of `size` bytes, which is 1, 2, 4, 8 or 16, from place `first` of the planes on. `last` is the
 * element before those, and becomes the last of them. */
typedef void unfilter_function(const uint8_t *const *planes, size_t size, size_t first,
                               size_t count, uint8_t *last, uint8_t *to);
SIMD_DECLARE(unfilter);

#endif
