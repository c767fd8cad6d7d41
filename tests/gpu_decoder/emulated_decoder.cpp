// A reader's decoder plugin that runs the CUDA kernels in emulation. Its lanes do their work as
// late as they may, and have little memory, so that even a small read takes several waves.
#include "tests/support/emulation.hpp"

#include "plugins/cuda/decode/kernels.cuh"

#include <map>
#include <sys/mman.h>

namespace {

constexpr size_t LANE_BYTES = 4 << 20;
constexpr size_t GUARD_BYTES = 1 << 20;

struct Lane {
    std::vector<std::function<void()>> queue;
    std::vector<gstage::Words<4>> wave;
    gstage_extent memory = {};
};

} // namespace

struct gpu_session {
    Lane lanes[GPU_LANES];
    std::map<const char *, size_t, std::greater<>> pinned;
};

namespace gstage::decode {
namespace {

gstage_status open(int, const void *, gpu_session **session, gstage_error *) {
    *session = new gpu_session;
    return GSTAGE_OK;
}

bool serves(gpu_session *, const void *) {
    return true;
}

void close(gpu_session *session) {
    for (const Lane &lane : session->lanes)
        if (lane.memory.data)
            munmap(lane.memory.data - GUARD_BYTES, LANE_BYTES + 2 * GUARD_BYTES);
    delete session;
}

gstage_extent grow(gpu_session *session, int number, size_t) {
    Lane &lane = session->lanes[number];
    if (!lane.memory.data) {
        void *all = mmap(nullptr, LANE_BYTES + 2 * GUARD_BYTES, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        lane.memory = {static_cast<uint8_t *>(all) + GUARD_BYTES, LANE_BYTES, 0};
        mprotect(lane.memory.data, LANE_BYTES, PROT_READ | PROT_WRITE);
    }
    return lane.memory;
}

bool pin_read_only(gpu_session *session, const void *data, size_t size) {
    session->pinned[static_cast<const char *>(data)] = size;
    return true;
}

gstage_status upload(gpu_session *, int, void *to, const void *from, size_t size, gstage_error *) {
    memcpy(to, from, size);
    return GSTAGE_OK;
}

// Like CUDA, it refuses a copy that begins in a pinned region and does not end there.
gstage_status transfer(gpu_session *session, int lane, const gstage_transfer *given,
                       gstage_error *) {
    const size_t rows = greater<size_t>(given->rows, 1);
    const auto *from = static_cast<const char *>(given->from);
    if (const auto region = session->pinned.lower_bound(from); region != session->pinned.end()) {
        const char *end = region->first + region->second;
        if (from < end && from + (rows - 1) * given->from_pitch + given->size > end)
            abort();
    }
    session->lanes[lane].queue.emplace_back([=, copy = *given] {
        for (size_t row = 0; row < rows; row++)
            memcpy(static_cast<char *>(copy.to) + row * copy.to_pitch, from + row * copy.from_pitch,
                   copy.size);
    });
    return GSTAGE_OK;
}

gstage_status decode(gpu_session *session, int number, const gpu_tile *tiles, size_t count,
                     gstage_error *) {
    Lane &lane = session->lanes[number];
    lane.wave.resize(Burst::wave_size(count) / 16 + 1);
    auto *wave = reinterpret_cast<Wave *>(lane.wave.data());
    lane.queue.emplace_back([wave, burst = Burst(tiles, count, *wave)] {
        const auto launch = [](auto kernel, dim3 grid, int threads, size_t, auto... arguments) {
            emulation::launch(grid, threads, [=] { kernel(arguments...); });
        };
        burst.first_pass(wave, launch);
        burst.check(wave, launch);
        burst.second_pass(wave, launch);
    });
    return GSTAGE_OK;
}

gstage_status wait(gpu_session *session, int number, const uint32_t **declined, gstage_error *) {
    Lane &lane = session->lanes[number];
    for (const auto &work : lane.queue)
        work();
    lane.queue.clear();
    *declined = reinterpret_cast<const uint32_t *>(lane.wave.data());
    return GSTAGE_OK;
}

} // namespace
} // namespace gstage::decode

namespace own = gstage::decode;

PLUGIN_TABLE gpu_decoder_api gstage_gpu_decoder = {
    GPU_DECODER_VERSION, own::recognize, own::open,     own::serves, own::close, own::grow,
    own::pin_read_only,  own::upload,    own::transfer, own::decode, own::wait};
