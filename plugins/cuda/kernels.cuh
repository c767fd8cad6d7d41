// The order in which the encoder's kernels run.
#pragma once

#include "plugins/cuda/lossless.cuh"
#include "plugins/cuda/packing.cuh"
#include "plugins/cuda/payload.cuh"

namespace gstage {

// The most shared memory that a thread block needs.
constexpr size_t MOST_SHARED_BYTES = sizeof(Block<16>);

template <int SIZE, SampleFor PURPOSE, class Launch>
void launch_sample(const TileGroup &group, Launch launch) {
    launch(sample_tiles<SIZE, PURPOSE>, dim3(group.count), 32 * SAMPLE_WARPS,
           sizeof(Sample<SIZE, PURPOSE>), group.tasks, group.results);
}

// This leaves a tile to the lossless kernels if they may do better.
template <class Element, int SIZE = sizeof(typename Element::Bits), class Launch>
void launch_bounded(const TileGroup &group, Launch launch) {
    using Number = NumberIn<Element>;
    const dim3 tiles(group.count);
    launch_sample<SIZE, SampleFor::ESTIMATE>(group, launch);
    launch(sample_blocks<Element>, tiles, BLOCK_THREADS, 0, group.tasks, group.results);
    launch(plan_tiles<Element>, tiles, PLAN_THREADS, PLAN_THREADS / 32 * sizeof(int), group.tasks,
           group.results);
    launch(pack_tiles<Element>, tiles, BLOCK_THREADS, sizeof(PackMemory<typename Number::Integer>),
           group.tasks, group.results);
    launch(build_stream_codes<Number>, tiles, COUNT_THREADS, sizeof(StreamCodes<Number>),
           group.tasks);
    launch(code_payloads<Number>, tiles, BLOCK_THREADS, sizeof(PayloadMemory), group.tasks,
           group.results);
}

// `launch(kernel, grid, threads, shared_bytes, arguments...)` queues one kernel.
template <class Launch>
void launch_group(const TileGroup &group, const SequenceTables *tables, Launch launch) {
    with_element(group.type, [&](auto element) {
        using Element = decltype(element);
        constexpr int SIZE = sizeof(typename Element::Bits);
        const auto pieces = [&](unsigned elements) {
            return dim3((group.most_elements - 1) / elements + 1, group.count);
        };
        if (group.codec == GSTAGE_CODEC_NONE) {
            launch(find_ranges<Element>, pieces(RANGE_BYTES / SIZE), BLOCK_THREADS, 0, group.tasks,
                   group.results);
            return;
        }
        if constexpr (!std::is_void_v<NumberIn<Element>>)
            if (group.codec == GSTAGE_CODEC_BOUNDED)
                launch_bounded<Element>(group, launch);
        const ChecksumSecret secret = make_checksum_secret();
        launch_sample<SIZE, SampleFor::CODES>(group, launch);
        launch(encode_blocks<Element>, pieces(Block<SIZE>::ELEMENTS), BLOCK_THREADS,
               sizeof(Block<SIZE>), group.tasks, group.results, tables, secret);
        launch(seal_chunks, dim3(group.count), SEAL_THREADS, sizeof(Sealer), group.tasks,
               group.results, uint32_t{SIZE}, secret);
    });
}

} // namespace gstage
