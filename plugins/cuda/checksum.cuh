// The checksum of a chunk, XXH3-64 with no seed, taken by one thread block.
//
// XXH3 cuts a long input into blocks of 1 KiB. Each adds eight sums to eight accumulators, which
// are then scrambled. The sums depend on nothing else, so all warps but one take those of
// many blocks at once. Meanwhile that one folds in the sums of the round before.
#pragma once

#include "plugins/cuda/collective.cuh"

#define XXH_INLINE_ALL
#define XXH_VECTOR 0          // only constants are used, and nvcc need not read the vector headers
#define XXH_NO_INLINE_HINTS 1 // under Clang, CUDA 12 makes a macro of __noinline__
#include <xxhash.h>

namespace gstage {

// A kernel cannot see xxHash's secret, so the host makes one of these and passes it as an argument.
struct ChecksumSecret {
    uint64_t words[XXH_SECRET_DEFAULT_SIZE / 8];
    uint64_t start[XXH_ACC_NB];
};

inline ChecksumSecret make_checksum_secret() {
    ChecksumSecret secret = {{}, XXH3_INIT_ACC};
    memcpy(secret.words, XXH3_kSecret, sizeof secret.words);
    return secret;
}

namespace xxh3 {

constexpr int STRIPE = XXH_STRIPE_LEN;
constexpr int STRIPES = (XXH_SECRET_DEFAULT_SIZE - STRIPE) / XXH_SECRET_CONSUME_RATE;
constexpr int BLOCK = STRIPE * STRIPES;

// These two have names in xxhash.h only from release 0.8.2 on.
constexpr uint64_t MIXER_1 = 0x165667919E3779F9;
constexpr uint64_t MIXER_2 = 0x9FB21C651E98DF25;

// The part of a stripe that one thread takes, or its two accumulators.
struct alignas(16) Pair {
    uint64_t even, odd;

    DEVICE void add(Pair values, uint64_t even_key, uint64_t odd_key) {
        const auto product = [](uint64_t word) { return (word & 0xffffffff) * (word >> 32); };
        even += values.odd + product(values.even ^ even_key);
        odd += values.even + product(values.odd ^ odd_key);
    }
};

// A little-endian number at any address.
DEVICE uint64_t number_at(const uint8_t *bytes, int size = 8) {
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

DEVICE uint64_t folded_product(uint64_t a, uint64_t b) {
    const unsigned __int128 product = static_cast<unsigned __int128>(a) * b;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

DEVICE uint64_t mix(const uint8_t *data, const uint8_t *key) {
    return folded_product(number_at(data) ^ number_at(key),
                          number_at(data + 8) ^ number_at(key + 8));
}

DEVICE uint64_t avalanche(uint64_t hash) {
    hash = (hash ^ hash >> 37) * MIXER_1;
    return hash ^ hash >> 32;
}

DEVICE uint64_t up_to_16_bytes(const uint8_t *data, int size, const uint64_t *keys) {
    if (size > 8) {
        const uint64_t front = number_at(data) ^ keys[3] ^ keys[4];
        const uint64_t back = number_at(data + size - 8) ^ keys[5] ^ keys[6];
        uint64_t reversed = 0;
        for (int shift = 0; shift < 64; shift += 8)
            reversed = reversed << 8 | (front >> shift & 255);
        return avalanche(size + reversed + back + folded_product(front, back));
    }
    if (size > 3) {
        uint64_t hash =
            (number_at(data, 4) << 32 | number_at(data + size - 4, 4)) ^ keys[1] ^ keys[2];
        hash = (hash ^ (hash << 49 | hash >> 15) ^ (hash << 24 | hash >> 40)) * MIXER_2;
        hash = (hash ^ ((hash >> 35) + size)) * MIXER_2;
        return hash ^ hash >> 28;
    }
    uint64_t hash = keys[7] ^ keys[8];
    if (size)
        hash = static_cast<uint32_t>(keys[0] ^ keys[0] >> 32) ^
               (data[size - 1] | size << 8 | data[0] << 16 | uint32_t{data[size / 2]} << 24);
    hash = (hash ^ hash >> 33) * XXH_PRIME64_2;
    hash = (hash ^ hash >> 29) * XXH_PRIME64_3;
    return hash ^ hash >> 32;
}

// Inputs of up to XXH3_MIDSIZE_MAX bytes have no blocks, and one thread hashes them.
DEVICE uint64_t of_short(const uint8_t *data, int size, const uint64_t *keys) {
    if (size <= 16)
        return up_to_16_bytes(data, size, keys);
    const auto *key = reinterpret_cast<const uint8_t *>(keys);
    uint64_t hash = size * XXH_PRIME64_1;
    if (size <= 128) {
#pragma unroll 1
        for (int at = 0; 2 * at < size; at += 16)
            hash += mix(data + at, key + 2 * at) + mix(data + size - 16 - at, key + 2 * at + 16);
        return avalanche(hash);
    }
#pragma unroll 1
    for (int at = 0; at + 16 <= size; at += 16) {
        hash += mix(data + at, key + (at < 128 ? at : at - 128 + XXH3_MIDSIZE_STARTOFFSET));
        if (at + 16 == 128)
            hash = avalanche(hash);
    }
    return avalanche(hash +
                     mix(data + size - 16, key + XXH3_SECRET_SIZE_MIN - XXH3_MIDSIZE_LASTOFFSET));
}

// Four threads take the sums of a block that is not the input's last. Each gets two of them.
DEVICE Pair sum_whole_block(const uint8_t *data, uint32_t block, const uint64_t *keys) {
    constexpr int IN_FLIGHT = 8;
    const Pair *values = reinterpret_cast<const Pair *>(data + block * BLOCK) + threadIdx.x % 4;
    const uint64_t *own_keys = keys + 2 * (threadIdx.x % 4);
    Pair sum = {};
#pragma unroll 1
    for (int first = 0; first < STRIPES; first += IN_FLIGHT) {
        Pair loaded[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            loaded[i] = values[4 * (first + i)];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            sum.add(loaded[i], own_keys[first + i], own_keys[first + i + 1]);
    }
    return sum;
}

// The same for any block. The last has only the stripes that end before the input does, and then
// one that ends with it.
DEVICE Pair sum_block(const uint8_t *data, uint32_t size, uint32_t block, const uint64_t *keys) {
    const int stripes = static_cast<int>((size - 1 - block * BLOCK) / STRIPE);
    if (stripes >= STRIPES)
        return sum_whole_block(data, block, keys);
    const int part = static_cast<int>(threadIdx.x % 4);
    const Pair *values = reinterpret_cast<const Pair *>(data + block * BLOCK) + part;
    const uint64_t *own_keys = keys + 2 * part;
    const uint8_t *last = data + size - STRIPE + 16 * part;
    const uint8_t *key =
        reinterpret_cast<const uint8_t *>(own_keys + STRIPES) - XXH_SECRET_LASTACC_START;
    Pair sum = {};
    sum.add({number_at(last), number_at(last + 8)}, number_at(key), number_at(key + 8));
#pragma unroll 4
    for (int i = 0; i < stripes; i++)
        sum.add(values[4 * i], own_keys[i], own_keys[i + 1]);
    return sum;
}

} // namespace xxh3

// The secret, in shared memory.
struct ChecksumKeys {
    uint64_t words[XXH_SECRET_DEFAULT_SIZE / 8];

    // The keys are there after the next barrier.
    DEVICE void load(const ChecksumSecret &secret) {
        if (threadIdx.x < sizeof words / 8)
            words[threadIdx.x] = secret.words[threadIdx.x];
    }
};

// Lies in shared memory. The thread block has THREADS threads, in two warps at least. Four of them
// take EACH blocks in a round.
template <int THREADS, int EACH = 1>
class Checksummer {
  public:
    ChecksumKeys keys;

    // All threads call this together, and all get the result. `data` is aligned to 16 bytes, and
    // nothing past its end is read. The object's memory is free again after the next barrier.
    DEVICE uint64_t operator()(const uint8_t *data, uint32_t size, const ChecksumSecret &secret) {
        keys.load(secret);
        __syncthreads();
        return from_sums(data, size, secret, [&](uint32_t block) {
            return xxh3::sum_block(data, size, block, keys.words);
        });
    }

    // The same, once the keys are there, if `sums_of(block)` gives what xxh3::sum_block would.
    template <class Sums>
    DEVICE uint64_t from_sums(const uint8_t *data, uint32_t size, const ChecksumSecret &secret,
                              Sums sums_of) {
        if (size > XXH3_MIDSIZE_MAX)
            hash_long(size, secret.start[threadIdx.x % XXH_ACC_NB], sums_of);
        else if (threadIdx.x == 0)
            result = xxh3::of_short(data, static_cast<int>(size), keys.words);
        __syncthreads();
        return result;
    }

  private:
    static constexpr uint32_t FOURS = (THREADS - 32) / 4;
    static constexpr uint32_t ROUND = FOURS * EACH;

    alignas(16) uint64_t sums[2][ROUND][XXH_ACC_NB];
    uint64_t result;

    template <class Sums>
    DEVICE void hash_long(uint32_t size, uint64_t accumulator, Sums sums_of) {
        using namespace xxh3;
        const uint32_t blocks = (size - 1) / BLOCK + 1;
        const uint32_t lane = threadIdx.x % XXH_ACC_NB;
        const uint64_t key = keys.words[STRIPES + lane];
        // Thread blocks differ in which warp scrambles, so that those warps use all schedulers.
        const uint32_t thread = (threadIdx.x + 32 * (blockIdx.x * 0x9E3779B9 >> 30)) % THREADS;
        const bool scrambles = thread < 32;
        for (uint32_t first = 0; first < blocks; first += ROUND) {
            auto &own = sums[first / ROUND % 2];
            const uint32_t slot = (thread - 32) / 4;
            if (!scrambles) {
                Pair found[EACH] = {};
#pragma unroll
                for (uint32_t i = 0; i < EACH; i++)
                    if (first + slot + i * FOURS < blocks)
                        found[i] = sums_of(first + slot + i * FOURS);
#pragma unroll
                for (uint32_t i = 0; i < EACH; i++)
                    reinterpret_cast<Pair *>(own[slot + i * FOURS])[thread % 4] = found[i];
            }
            __syncthreads();
            if (!scrambles)
                continue;
            const uint32_t whole = lesser(ROUND, blocks - 1 - first);
#pragma unroll 8
            for (uint32_t i = 0; i < whole; i++) {
                accumulator += own[i][lane];
                accumulator = (accumulator ^ accumulator >> 47 ^ key) * XXH_PRIME32_1;
            }
            if (whole < ROUND)
                accumulator += own[whole][lane];
        }
        if (!scrambles)
            return;
        accumulator ^= number_at(reinterpret_cast<const uint8_t *>(keys.words + lane) +
                                 XXH_SECRET_MERGEACCS_START);
        uint64_t sum = folded_product(accumulator, __shfl_xor_sync(ALL_LANES, accumulator, 1));
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        sum += __shfl_xor_sync(ALL_LANES, sum, 4);
        if (thread == 0)
            result = avalanche(size * XXH_PRIME64_1 + sum);
    }
};

} // namespace gstage
