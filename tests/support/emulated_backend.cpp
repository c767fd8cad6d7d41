// A backend for host memory that runs the CUDA kernels in emulation. Tiles that share a relative
// bound go through them together, and all others one at a time.
#include "tests/support/emulation.hpp"

#include "plugins/cuda/kernels.cuh"
#include "plugins/shared/host_table.hpp"

namespace gstage {
namespace {

void encode_together(gstage_tile *tiles, unsigned count) {
    const SequenceTables tables = make_sequence_tables();
    std::vector<std::vector<Words<4>>> scratch(count);
    std::vector<TileTask> tasks(count);
    std::vector<TileResult> results(count);
    TileGroup group = {
        tiles->type, gstage_tile_codec(tiles), tasks.data(), results.data(), count, 0};
    for (unsigned i = 0; i < count; i++) {
        scratch[i].assign(scratch_needed(tiles[i]) / 16 + 1, {{~0U, ~0U, ~0U, ~0U}});
        prepare_task(tiles[i], reinterpret_cast<uint8_t *>(scratch[i].data()), tasks[i],
                     results[i]);
        if (i)
            continue_block(&tasks[i]);
        group.most_elements = greater(group.most_elements, tasks[i].elements);
    }
    launch_group(group, &tables,
                 [](auto kernel, dim3 grid, int threads, size_t, auto... arguments) {
                     emulation::launch(grid, threads, [=] { kernel(arguments...); });
                 });
    for (unsigned i = 0; i < count; i++)
        if (const void *body = finish_tile(tasks[i], results[i], tiles[i]))
            memcpy(tiles[i].chunk + sizeof(chunk_header), body,
                   tiles[i].chunk_size - sizeof(chunk_header));
}

gstage_status encode(gstage_backend_state *, gstage_job *job, gstage_error *) {
    for (size_t first = 0, end = 1; first < job->tile_count; first = end++) {
        while (end < job->tile_count && share_bound(job->tiles[end - 1], job->tiles[end]))
            end++;
        encode_together(job->tiles + first, static_cast<unsigned>(end - first));
    }
    return GSTAGE_OK;
}

gstage_backend_api make_table() {
    gstage_backend_api table = host_backend_table(encode);
    table.finds_bounds = true;
    return table;
}

} // namespace
} // namespace gstage

PLUGIN_TABLE gstage_backend_api gstage_backend = gstage::make_table();
