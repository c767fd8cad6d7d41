// Runs jobs on one GPU, and brings their chunks into the store.
#pragma once

#include "plugins/cuda/driver.hpp"
#include "plugins/cuda/task.hpp"
#include "plugins/shared/framing.hpp"

#include <atomic>
#include <mutex>
#include <vector>

namespace gstage {

// The store, pinned region by region as chunks first reach it. Shared by all GPUs.
class PinnedStore {
  public:
    explicit PinnedStore(const gstage_backend_setup &setup);
    ~PinnedStore();
    // Makes the store ready for the chunks of these tiles, on several threads.
    void prepare(int device, const gstage_tile *tiles, size_t count);
    gstage_status fetch(uint8_t *to, const void *from, size_t size, cudaStream_t stream,
                        gstage_error *error);

  private:
    static constexpr size_t REGION = size_t{32} << 20;
    static constexpr size_t PINNING_THREADS = 4;
    enum class State : char { UNTOUCHED, CLAIMED, PINNED };
    void pin(size_t region);

    uint8_t *base;
    size_t total;
    std::mutex lock;
    std::vector<State> regions;
};

class Encoder {
  public:
    // Shared memory that a thread block needs.
    static size_t shared_bytes();

    // The calling thread is on this encoder's GPU, here and in `release`.
    gstage_status encode(gstage_job &job, PinnedStore &store, gstage_error *error);
    void release();

    size_t scratch_size() const {
        return scratch_bytes;
    }

  private:
    static constexpr size_t MAX_ROUND = 8192; // tiles

    // Kept in pinned memory, and mirrored on the GPU.
    struct Orders {
        SequenceTables tables;
        TileResult results[MAX_ROUND];
        TileTask tasks[MAX_ROUND];
    };

    gstage_status start(gstage_error *error);
    gstage_status grow_scratch(const gstage_job &job, gstage_error *error);
    gstage_status compute(const gstage_tile *tiles, size_t count, gstage_error *error);
    gstage_status wait(gstage_error *error);

    cudaStream_t stream = nullptr;
    cudaEvent_t began = nullptr, ended = nullptr, idle = nullptr;
    Orders *orders = nullptr, *device_orders = nullptr;
    uint8_t *scratch = nullptr;
    std::atomic<size_t> scratch_bytes{0};
    std::vector<uint32_t> slots; // of each tile of the round in the orders
};

} // namespace gstage
