// The Kokkos backend, on Kokkos's default execution space. With CUDA or HIP it serves one GPU
// through arenas there. On any other space it takes the place of the host backend.
#include "common/error.h"
#include "plugins/kokkos/residuals.hpp"
#include "plugins/kokkos/streams.hpp"
#include "plugins/shared/host_table.hpp"
#include "plugins/shared/pass.hpp"
#include "plugins/shared/sharing.hpp"

extern "C" {
#include "common/array/copy.h"
#include "common/os/pool.h"
}

#include <future>
#include <memory>

namespace gstage {

#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
constexpr bool HAS_ARENAS = true;
#else
constexpr bool HAS_ARENAS = false;
#endif

using Bytes = Kokkos::View<uint8_t *, Space::memory_space>;
template <class Memory>
using Borrowed = Kokkos::View<uint8_t *, Memory, Kokkos::MemoryUnmanaged>;

struct Pack {
    static constexpr int TEAMS = ON_HOST ? 1 : 16; // for each chunk
    PackBatch batch;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team) const {
        const uint32_t chunk = batch.first + team.league_rank() / TEAMS;
        uint32_t before = 0;
        Kokkos::parallel_reduce(
            Kokkos::TeamThreadRange(team, chunk),
            [&](uint32_t i, uint32_t &lines) { lines += batch.lines_of(i); }, before);
        batch.move(chunk, before, team.league_rank() % TEAMS * team.team_size() + team.team_rank(),
                   TEAMS * team.team_size());
    }
};

class KokkosEncoder {
  public:
    std::shared_ptr<sharing::PinnedStore> store; // with arenas only

    KokkosEncoder() : host_data(new PassData()), device_data("pass", sizeof(PassData)) {
        host_data->tables = make_sequence_tables();
    }

    // As a GPU's backend does it: the chunks stay in the job's scratch memory.
    void encode(gstage_job &job) {
        auto *on_device = reinterpret_cast<PassData *>(device_data.data());
        Pass pass(job, scratch_share<workspace_needed>, *host_data, on_device);
        job.device_seconds += compute(pass, on_device);
        pass.finish();
    }

    // As a backend for host memory does it, a few tiles at a time.
    void encode_into_sinks(gstage_job &job) {
        constexpr size_t TILES = 256;
        const Bytes uploaded = ON_HOST ? Bytes() : upload(job);
        for (size_t done = 0; done < job.tile_count; done += TILES) {
            gstage_job some = job;
            some.tiles += done;
            some.tile_count = lesser(TILES, job.tile_count - done);
            some.scratch = scratch_for(some);
            encode(some);
            job.device_seconds = some.device_seconds;
            for (gstage_tile *tile = some.tiles; tile < some.tiles + some.tile_count; tile++) {
                if (!gstage_tile_makes_chunk(tile))
                    continue;
                const uint8_t *body = tile->chunk + sizeof tile->header;
                tile->chunk = gstage_sink_take(tile->sink, tile->chunk_size);
                memcpy(tile->chunk, tile->header, sizeof tile->header);
                fetch(tile->chunk + sizeof tile->header, body,
                      tile->chunk_size - sizeof tile->header);
            }
            space.fence();
        }
    }

  private:
    static uint8_t *bytes_at(const void *data) {
        return static_cast<uint8_t *>(const_cast<void *>(data));
    }
    void send(void *to, const void *from, size_t size) const {
        Kokkos::deep_copy(space, Borrowed<Space::memory_space>(bytes_at(to), size),
                          Borrowed<Kokkos::HostSpace>(bytes_at(from), size));
    }
    void fetch(void *to, const void *from, size_t size) const {
        Kokkos::deep_copy(space, Borrowed<Kokkos::HostSpace>(bytes_at(to), size),
                          Borrowed<Space::memory_space>(bytes_at(from), size));
    }

    uint8_t *scratch_for(const gstage_job &job) {
        size_t size = 0;
        for (size_t i = 0; i < job.tile_count; i++)
            size += scratch_share<workspace_needed>(&job.tiles[i]);
        if (size > scratch.size()) {
            scratch = Bytes();
            scratch = Bytes(Kokkos::ViewAllocateWithoutInitializing("scratch"), size);
        }
        return scratch.data();
    }

    // Returns the time for which it occupied a GPU.
    double compute(const Pass &pass, PassData *on_device) const {
        const Kokkos::Timer timer;
        const size_t result_bytes = pass.size() * sizeof(TileResult);
        send(on_device, host_data.get(), offsetof(PassData, results) + result_bytes);
        send(on_device->tasks, host_data->tasks, pass.size() * sizeof(TileTask));
        for (const TileGroup &group : pass.groups)
            launch_group(group, &on_device->tables);
        if (pass.packed())
            send(on_device->packed_slots, host_data->packed_slots,
                 pass.packed() * sizeof(uint32_t));
        for (const PackBatch &batch : pass.batches)
            launch(static_cast<int>(batch.count) * Pack::TEAMS, 256, 0, Pack{batch});
        fetch(host_data->results, on_device->results, result_bytes);
        space.fence();
        return ON_HOST ? 0 : timer.seconds();
    }

    // Gathers the tiles, and copies them to a GPU that has no arenas.
    Bytes upload(gstage_job &job) const {
        const auto room = [](const gstage_tile &tile) {
            return (gstage_tile_bytes(&tile) + 15) / 16 * 16;
        };
        size_t total = 0;
        for (size_t i = 0; i < job.tile_count; i++)
            total += room(job.tiles[i]);
        std::vector<char> gathered(total);
        Bytes moved(Kokkos::ViewAllocateWithoutInitializing("tiles"), total);
        for (size_t i = 0, at = 0; i < job.tile_count; at += room(job.tiles[i++])) {
            gstage_tile &tile = job.tiles[i];
            tile_gather(&tile, gathered.data() + at);
            tile.count[0] = static_cast<uint32_t>(gstage_tile_elements(&tile));
            tile.pitch[0] = tile.ndim = 1;
            tile.data = moved.data() + at;
        }
        send(moved.data(), gathered.data(), total);
        space.fence();
        return moved;
    }

    template <class Kernel>
    void launch(int league, int threads, size_t memory, const Kernel &kernel) const {
        Teams teams(space, league, ON_HOST ? 1 : threads);
        Kokkos::parallel_for("gstage", teams.set_scratch_size(0, Kokkos::PerTeam(memory + 16)),
                             kernel);
    }

    void launch_group(const TileGroup &group, const SequenceTables *tables) const {
        const auto size = static_cast<int>(gstage_type_size(group.type));
        const Batch batch = {group.tasks, group.results, tables, size,
                             BlockPlanes::blocks(size, group.most_elements)};
        const auto tiles = static_cast<int>(group.count);
        const bool stored = group.codec == GSTAGE_CODEC_NONE;
        with_element(group.type, [&](auto element) {
            launch(tiles * batch.blocks, 256, 0, Filter<decltype(element)>{batch, stored});
        });
        if (stored)
            return;
        launch(tiles * size, 256, sizeof(Sample::Counts), Sample{batch});
        launch(tiles * size, Members::SIZE, sizeof(HuffmanWorkspace), BuildCode{batch});
        launch(tiles * batch.blocks * size, 256, sizeof(PlaneCoder::Memory),
               EachPlane<Code>{batch});
        launch(tiles, 32, 0, PlaceBlocks{batch});
        launch(tiles * batch.blocks * size, 256, 0, EachPlane<Assemble>{batch});
        if (takes_bound(group.type, group.codec))
            with_number(group.type, [&](auto number) { launch_bounded(number, group, batch); });
    }

    // Replaces those of the lossless chunks that the bounded codec makes smaller.
    template <class Number>
    void launch_bounded(Number, const TileGroup &group, const Batch &batch) const {
        const auto for_each_tile = [&](int each, int threads, size_t memory, auto work) {
            launch(static_cast<int>(group.count) * each, threads, memory,
                   EachPart<decltype(work)>{batch, each, work});
        };
        const auto bytes = static_cast<int>(group.most_elements) * batch.size;
        const int sections =
            (bytes / static_cast<int>(sizeof(typename Number::Bits)) - 1) / SECTION + 1;
        const int pieces = bytes / BOUNDED_PIECE + BOUNDED_STREAMS;
        for_each_tile(1, Members::SIZE, 0, Plan<Number>{});
        for_each_tile(sections, 256, 0, Quantize<Number>{});
        for (int axis = 0; axis < 3; axis++)
            for_each_tile(sections, 256, 0, Difference<typename Number::Integer>{axis});
        for_each_tile(sections, 128, 0, Classify<Number>{});
        for_each_tile(sections, 256, sizeof(PackMemory), PackGroups<Number>{});
        for_each_tile(CODED_STREAMS, 256, sizeof(StreamCounts), CountStream{});
        for_each_tile(CODED_STREAMS, Members::SIZE, sizeof(HuffmanWorkspace), BuildStreamCode{});
        for_each_tile(pieces, 256, sizeof(PlaneCoder::Memory), CodePiece{});
        for_each_tile(pieces, 64, 0, PlacePiece{});
    }

    Space space;
    std::unique_ptr<PassData> host_data;
    Bytes device_data, scratch;
};

} // namespace gstage

// Only the thread that has initialized Kokkos may use it, so all work goes to that thread.
struct gstage_backend_state {
    pool *thread = nullptr;
    std::unique_ptr<gstage::KokkosEncoder> encoder;

    template <class Work>
    gstage_status on_own_thread(gstage_error *error, Work work) {
        struct CallTask : task {
            std::packaged_task<void()> call;
        };
        auto queued = std::make_unique<CallTask>();
        queued->call = std::packaged_task<void()>(work);
        queued->run = [](task *own) {
            std::unique_ptr<CallTask>(static_cast<CallTask *>(own))->call();
        };
        std::future<void> outcome = queued->call.get_future();
        pool_submit(thread, queued.release());
        try {
            outcome.get();
        } catch (const std::exception &failure) {
            return FAIL(error, GSTAGE_GPU_ERROR, "Kokkos failed: %.900s", failure.what());
        }
        return GSTAGE_OK;
    }
};

namespace gstage {
namespace {

void close(gstage_backend_state *state) {
    state->on_own_thread(nullptr, [&] {
        state->encoder.reset();
        if (Kokkos::is_initialized())
            Kokkos::finalize();
    });
    pool_destroy(state->thread);
    delete state;
}

gstage_status open(const gstage_backend_setup *setup, gstage_backend_state **result,
                   gstage_device *devices, int *device_count, gstage_error *error) {
    *device_count = 0;
    // Kokkos itself would abort without a GPU, and take an exclusive one.
    if constexpr (HAS_ARENAS) {
        TRY(sharing::list_devices(devices, device_count, error));
        if (!*device_count || devices[0].unusable[0])
            return FAIL(error, GSTAGE_GPU_ERROR, "Kokkos has no usable first GPU: %s",
                        *device_count ? devices[0].unusable : "there is none");
        *device_count = 1;
    }
    setenv("KOKKOS_DEVICE_ID", "0", 1); // rather than one by a launcher's rank
    auto state = std::make_unique<gstage_backend_state>();
    TRY(pool_create(1, "gstage-kokkos", &state->thread, error));
    const gstage_status status = state->on_own_thread(error, [&] {
        Kokkos::initialize();
        state->encoder = std::make_unique<KokkosEncoder>();
        if constexpr (HAS_ARENAS)
            state->encoder->store = std::make_shared<sharing::PinnedStore>(*setup);
    });
    if (status == GSTAGE_OK)
        *result = state.release();
    else
        close(state.release());
    return status;
}

gstage_status encode(gstage_backend_state *state, gstage_job *job, gstage_error *error) {
    job->device_seconds = 0;
    return state->on_own_thread(error, [&] {
        if constexpr (HAS_ARENAS)
            state->encoder->encode(*job);
        else
            state->encoder->encode_into_sinks(*job);
    });
}

#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
// It needs no Kokkos, and so does not wait for the thread that encodes.
gstage_status fetch(gstage_backend_state *state, int device, const gstage_transfer *transfers,
                    size_t count, gstage_error *error) {
    return state->encoder->store->fetch(device, transfers, count, error);
}

constexpr gstage_backend_api make_table() {
    gstage_backend_api table = host_backend_table(encode, open, close);
    table.scratch_needed = scratch_share<workspace_needed>;
    table.fetch = fetch;
    return sharing::with_arenas(table);
}
#endif

} // namespace
} // namespace gstage

#if defined(KOKKOS_ENABLE_CUDA) || defined(KOKKOS_ENABLE_HIP)
PLUGIN_TABLE gstage_backend_api gstage_backend = gstage::make_table();
#else
PLUGIN_TABLE gstage_backend_api gstage_backend =
    gstage::host_backend_table(gstage::encode, gstage::open, gstage::close);
#endif
