// Reads numbers at any address, and Zstandard's bit streams.
#pragma once

#include "plugins/cuda/loading.cuh"

namespace gstage::decode {

// Words at any address. Only `get` waits for them.
template <int WORDS>
struct UnalignedWords {
    uint32_t around[WORDS + 1];
    uint32_t shift;

    // Reads up to four bytes outside them.
    DEVICE void load(const uint8_t *bytes) {
        const auto skew = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(bytes) % 4);
        shift = 8 * skew;
#pragma unroll
        for (int i = 0; i <= WORDS; i++)
            around[i] = reinterpret_cast<const uint32_t *>(bytes - skew)[i];
    }
    DEVICE Words<WORDS> get() const {
        Words<WORDS> result;
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            result.at[i] = __funnelshift_r(around[i], around[i + 1], shift);
        return result;
    }
};

template <int WORDS>
DEVICE Words<WORDS> words_at(const uint8_t *bytes) {
    UnalignedWords<WORDS> words;
    words.load(bytes);
    return words.get();
}

DEVICE uint32_t word_at(const uint8_t *bytes) {
    return words_at<1>(bytes).at[0];
}

// The number of bits in a stream, below the highest set bit, which marks its end. It is negative if
// there is no such mark.
DEVICE int bits_in_stream(const uint8_t *start, int size) {
    return size > 0 && start[size - 1] ? 8 * (size - 1) + floor_log2(start[size - 1]) : -1;
}

// A stream that is read from its end. Once `left` is negative, the caller has to stop.
struct BackwardBits {
    const uint8_t *start;
    int left;

    // The next 57 bits or more, from the top down.
    DEVICE uint64_t peek() const {
        const int end = (left + 7) >> 3;
        return bits_as<uint64_t>(words_at<2>(start + end - 8)) << (8 * end - left);
    }

    // Takes up to 24 bits.
    DEVICE uint32_t take(int count) {
        left -= count;
        return word_at(start + (left >> 3)) >> (left & 7) & ((1U << count) - 1);
    }
};

} // namespace gstage::decode
