// The last kernel: it settles which chunk a tile gets, and takes its checksum.
#pragma once

#include "plugins/cuda/checksum.cuh"
#include "plugins/cuda/loading.cuh"

namespace gstage {

// Copies between places in global memory that are aligned to 16 bytes.
template <int THREADS>
DEVICE void copy_chunk(uint8_t *to, const uint8_t *from, uint32_t size) {
    auto *__restrict__ vectors = reinterpret_cast<Words<4> *>(in_global_memory(to));
    const auto *__restrict__ source = reinterpret_cast<const Words<4> *>(in_global_memory(from));
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < size / 16; i += THREADS)
        vectors[i] = source[i];
    if (threadIdx.x < size % 16)
        to[size - 1 - threadIdx.x] = from[size - 1 - threadIdx.x];
}

// A thread's share of the sums of one KiB of a chunk.
DEVICE xxh3::Pair &kept_sums(const TileTask &task, uint32_t block) {
    return reinterpret_cast<xxh3::Pair *>(
        in_global_memory(task.checksum_sums))[4 * block + threadIdx.x % 4];
}

// Keeps the sums of each whole KiB in a stretch of the chunk that this thread block has just
// written. Later they would have to be read from memory, which takes a third as long as encoding.
DEVICE void keep_sums(const TileTask &task, uint32_t start, uint32_t end,
                      const ChecksumKeys &keys) {
    const uint8_t *chunk = in_global_memory(task.chunk);
#pragma unroll 1
    for (uint32_t block = (start + xxh3::BLOCK - 1) / xxh3::BLOCK + threadIdx.x / 4;
         block < end / xxh3::BLOCK; block += BLOCK_THREADS / 4)
        kept_sums(task, block) = xxh3::sum_whole_block(chunk, block, keys.words);
}

constexpr int SEAL_THREADS = 128;
using Sealer = Checksummer<SEAL_THREADS, 6>;

// A thread block has one tile.
static __global__ void __launch_bounds__(SEAL_THREADS, 8)
    seal_chunks(const TileTask *__restrict__ tasks, TileResult *results, uint32_t element_size,
                const __grid_constant__ ChecksumSecret secret) {
    auto &checksummer = *reinterpret_cast<Sealer *>(shared_memory);
    const TileTask &task = tasks[blockIdx.x];
    TileResult &result = results[blockIdx.x];
    uint8_t *chunk = in_global_memory(task.chunk);
    const bool rival_wins = result.rival_size && result.rival_size < result.chunk_size;
    const bool is_lossless = !result.is_encoded && !rival_wins;
    const uint32_t size = rival_wins ? result.rival_size : result.chunk_size;
    const uint32_t block_size = block_elements(element_size) * element_size;
    const uint32_t tile_bytes = task.elements * element_size;
    if (rival_wins)
        copy_chunk<SEAL_THREADS>(chunk, task.payload, size);
    if (is_lossless && threadIdx.x == 0)
        *reinterpret_cast<chunk_header *>(chunk) =
            chunk_header_planes(tile_bytes, element_size, block_size, size);
    checksummer.keys.load(secret);
    __syncthreads();

    // A lossless chunk lacks only the sums of each KiB in which a block starts, and of its last.
    const uint32_t last = (size - 1) / xxh3::BLOCK;
    const uint32_t others = is_lossless ? (tile_bytes - 1) / block_size + 1 : last;
    const auto *starts = reinterpret_cast<const uint32_t *>(chunk + sizeof(chunk_header));
#pragma unroll 1
    for (uint32_t i = threadIdx.x / 4; i <= others; i += SEAL_THREADS / 4) {
        const uint32_t block = i == others ? last : is_lossless ? starts[i] / xxh3::BLOCK : i;
        kept_sums(task, block) = xxh3::sum_block(chunk, size, block, checksummer.keys.words);
    }
    __syncthreads();
    const uint64_t checksum = checksummer.from_sums(
        chunk, size, secret, [&](uint32_t block) { return kept_sums(task, block); });
    if (threadIdx.x != 0)
        return;
    result.chunk_size = size;
    result.payload_size = is_lossless ? 0 : result.payload_size;
    result.checksum = checksum;
    result.has_checksum = true;
}

} // namespace gstage
