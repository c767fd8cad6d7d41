/* The 32 bytes that open a Blosc2 chunk. */
#ifndef COMMON_CODEC_CHUNK_HEADER_H
#define COMMON_CODEC_CHUNK_HEADER_H

#include <stdint.h>
#include <string.h>

/* Marks a function that C, C++ and kernels share. */
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif
#if defined(__CUDACC__) || defined(__HIPCC__)
#define CODEC_FUNCTION __host__ __device__ __forceinline__
#else
#define CODEC_FUNCTION __attribute__((always_inline)) static inline
#endif

enum {
    CHUNK_EXTENDED = 0x05, /* flags */
    CHUNK_STORED = 0x02,
    CHUNK_UNSPLIT = 0x10,
    CHUNK_CODEC_SHIFT = 5,
    CHUNK_FORMAT_LZ4 = 1, /* the codec as the flags number it */
    CHUNK_FORMAT_ZSTD = 4,
    CHUNK_CODEC_ZSTD = 5, /* and as the API does */
    CHUNK_SHUFFLE = 1,    /* filters */
    CHUNK_BYTEDELTA = 35,
};

typedef struct chunk_header {
    uint8_t version, codec_version, flags, element_size;
    uint32_t size, block_size, chunk_size;
    uint8_t filters[6], codec, codec_meta;
    uint8_t filter_meta[6], more_flags[2];
} chunk_header;

/* For elements that follow the header as they are. */
CODEC_FUNCTION chunk_header chunk_header_stored(uint32_t size, uint32_t element_size) {
    chunk_header header;
    memset(&header, 0, sizeof header);
    header.version = 5;
    header.codec_version = 1;
    header.flags = CHUNK_EXTENDED | CHUNK_UNSPLIT | CHUNK_STORED;
    header.element_size = (uint8_t)element_size;
    header.size = header.block_size = size;
    header.chunk_size = size + (uint32_t)sizeof header;
    return header;
}

/* For blocks that are shuffled, byte-differenced, and then one Zstandard frame each. */
CODEC_FUNCTION chunk_header chunk_header_planes(uint32_t size, uint32_t element_size,
                                                uint32_t block_size, uint32_t chunk_size) {
    chunk_header header = chunk_header_stored(size, element_size);
    header.flags = CHUNK_EXTENDED | CHUNK_UNSPLIT | CHUNK_FORMAT_ZSTD << CHUNK_CODEC_SHIFT;
    header.block_size = block_size < size ? block_size : size;
    header.chunk_size = chunk_size;
    header.filters[4] = CHUNK_SHUFFLE;
    header.filters[5] = CHUNK_BYTEDELTA;
    header.filter_meta[5] = (uint8_t)element_size;
    header.codec = CHUNK_CODEC_ZSTD;
    return header;
}

#endif
