// The GPU's checksum, in emulation, against libxxhash.
#include "tests/support/emulation.hpp"

#include "plugins/cuda/checksum.cuh"

#include <cstdio>
#include <random>

namespace {

template <int THREADS>
bool agrees(const uint8_t *data, uint32_t size) {
    const gstage::ChecksumSecret secret = gstage::make_checksum_secret();
    const uint64_t expected = XXH3_64bits(data, size);
    int right = 0;
    emulation::launch(dim3(1), THREADS, [&] {
        auto &checksum = *reinterpret_cast<gstage::Checksummer<THREADS> *>(shared_memory);
        const uint64_t found = checksum(data, size, secret);
        right += found == expected;
    });
    if (right != THREADS)
        printf("%d of %d threads have the checksum of %u bytes\n", right, THREADS, size);
    return right == THREADS;
}

} // namespace

int main() {
    std::mt19937_64 random(1);
    std::vector<uint64_t> words(GSTAGE_TILE_BYTES / 4);
    std::generate(words.begin(), words.end(), random);
    const auto *data = reinterpret_cast<const uint8_t *>(words.data());
    bool passed = true;
    for (uint32_t size = 0; size <= 1200; size++)
        passed &= agrees<64>(data + 16 * (size % 7), size);
    for (uint32_t blocks = 2; blocks <= 26; blocks++)
        for (uint32_t size = 1024 * blocks - 1; size <= 1024 * blocks + 1; size++)
            passed &= agrees<64>(data, size);
    for (int round = 0; round < 20; round++)
        passed &= agrees<256>(data, static_cast<uint32_t>(random() % (8 * words.size())));
    return !passed;
}
