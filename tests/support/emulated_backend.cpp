// A backend for host memory that runs the CUDA kernels in emulation, one tile at a time.
#include "tests/support/emulation.hpp"

#include "plugins/cuda/kernels.cuh"
#include "plugins/shared/host_table.hpp"

namespace gstage {
namespace {

gstage_status encode(gstage_backend_state *, gstage_job *job, gstage_error *) {
    const SequenceTables tables = make_sequence_tables();
    for (size_t i = 0; i < job->tile_count; i++) {
        gstage_tile &tile = job->tiles[i];
        std::vector<Words<4>> scratch(scratch_needed(tile) / 16 + 1, {{~0U, ~0U, ~0U, ~0U}});
        TileTask task;
        TileResult result;
        prepare_task(tile, reinterpret_cast<uint8_t *>(scratch.data()), task, result);
        launch_group({tile.type, gstage_tile_codec(&tile), &task, &result, 1, task.elements},
                     &tables, [](auto kernel, dim3 grid, int threads, size_t, auto... arguments) {
                         emulation::launch(grid, threads, [=] { kernel(arguments...); });
                     });
        const void *body = finish_tile(task, result, tile);
        if (body)
            memcpy(tile.chunk + sizeof(chunk_header), body, tile.chunk_size - sizeof(chunk_header));
    }
    return GSTAGE_OK;
}

} // namespace
} // namespace gstage

PLUGIN_TABLE gstage_backend_api gstage_backend = gstage::host_backend_table(gstage::encode);
