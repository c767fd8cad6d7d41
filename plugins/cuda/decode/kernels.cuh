// The decoder's kernels, and the order in which they run. docs/gpu-decoder.md describes them.
#pragma once

#include "plugins/cuda/checksum.cuh"
#include "plugins/cuda/decode/bounded.cuh"
#include "plugins/cuda/decode/pieces.cuh"
#include "plugins/cuda/decode/planes.cuh"

namespace gstage::decode {

constexpr int CHECK_THREADS = 512;

// In the grid, x is the tile.
__global__ void __launch_bounds__(CHECK_THREADS)
    check_chunks(Wave *wave, const ChecksumSecret secret) {
    auto &checksummer = *reinterpret_cast<Checksummer<CHECK_THREADS> *>(shared_memory);
    const Task &task = wave->tasks()[blockIdx.x];
    if (task.has_checksum &&
        checksummer(in_global_memory(task.chunk), task.size, secret) != task.checksum)
        wave->declined[blockIdx.x] = 1;
}

// Which kernels a wave needs, and how large their grids are.
class Burst {
  public:
    bool has_checksums = false;

    // Fills in the host's copy of a wave.
    Burst(const gpu_tile *tiles, size_t count, Wave &wave)
        : tile_count(static_cast<unsigned>(count)) {
        static const SequenceCodes codes = SequenceCodes::make();
        wave.codes = codes;
        for (size_t i = 0; i < count; i++) {
            Task &task = wave.tasks()[i];
            prepare_task(tiles[i], task);
            wave.declined[i] = 0;
            has_checksums |= tiles[i].has_checksum;
            piece_groups = greater(piece_groups, task.piece_groups);
            blocks[task.element_size] =
                greater(blocks[task.element_size], task.end_block - task.first_block);
            number_types |= task.form == GPU_TILE_BOUNDED ? 1U << task.bounded.header.type : 0;
        }
    }

    static size_t wave_size(size_t tiles) {
        return sizeof(Wave) + tiles * sizeof(Task);
    }

    // In each of these, `launch(kernel, grid, threads, shared_bytes, arguments...)` queues one
    // kernel. The first two may run side by side, and the third follows both.
    template <class Launch>
    void check(Wave *wave, Launch launch) const {
        if (has_checksums)
            launch(check_chunks, dim3(tile_count), CHECK_THREADS,
                   sizeof(Checksummer<CHECK_THREADS>), wave, make_checksum_secret());
    }

    template <class Launch>
    void first_pass(Wave *wave, Launch launch) const {
        if (piece_groups)
            launch(decode_pieces, dim3(tile_count, piece_groups), PIECE_THREADS,
                   sizeof(PieceWorkspace), wave);
    }

    template <class Launch>
    void second_pass(Wave *wave, Launch launch) const {
        join<1, 2, 4, 8, 16>(wave, launch);
        restore<GSTAGE_FLOAT16, GSTAGE_BFLOAT16, GSTAGE_FLOAT32, GSTAGE_FLOAT64>(wave, launch);
    }

  private:
    unsigned tile_count;
    uint32_t piece_groups = 0;
    uint32_t blocks[17] = {};  // by element size
    uint32_t number_types = 0; // a bit for each

    template <int SIZE, int... OTHERS, class Launch>
    void join(Wave *wave, Launch launch) const {
        if (blocks[SIZE])
            launch(join_planes<SIZE>, dim3(blocks[SIZE], tile_count), PLANE_THREADS,
                   sizeof(PlaneWorkspace), wave);
        if constexpr (sizeof...(OTHERS) > 0)
            join<OTHERS...>(wave, launch);
    }

    template <gstage_type TYPE, gstage_type... OTHERS, class Launch>
    void restore(Wave *wave, Launch launch) const {
        if (number_types >> TYPE & 1)
            launch(restore_numbers<TYPE>, dim3(tile_count), SUM_THREADS,
                   sizeof(BoundedWorkspace<typename Restored<TYPE>::Integer>), wave);
        if constexpr (sizeof...(OTHERS) > 0)
            restore<OTHERS...>(wave, launch);
    }
};

} // namespace gstage::decode
