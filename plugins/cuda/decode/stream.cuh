// One thread decodes one Huffman stream.
//
// The lanes of a warp use up their bits at different rates, and a warp waits for any lane's load.
// So each lane keeps its next words in a ring in shared memory, and all lanes top their rings up at
// the same moments, from registers that were loaded a round earlier.
#pragma once

#include "plugins/cuda/decode/tree.cuh"

namespace gstage::decode {

template <int THREADS>
class StreamDecoder {
  public:
    using Rings = uint32_t[16][THREADS]; // a column for each thread, so that no banks conflict

    // The stream has `size` bytes, and an end mark with `bits` bits below it.
    DEVICE StreamDecoder(const HuffmanTable &codes, Rings &rings, const uint8_t *start, int size,
                         int bits)
        : table(codes), ring(&rings[0][threadIdx.x]) {
        const int skew = static_cast<int>(reinterpret_cast<uintptr_t>(start) % sizeof(Sector));
        sectors = reinterpret_cast<const Sector *>(start - skew);
        next_sector = (skew + size - 1) / static_cast<int>(sizeof(Sector));
        last_bit = 8 * (static_cast<int>(sizeof(Sector)) * (next_sector + 1) - skew);
        used = last_bit - bits;
        fetched = used / 32;
        load_ahead();
        fill();
        fill();
        high = fetch();
        low = fetch();
        after = fetch();
    }

    // False if the stream is not exactly as long as `count` symbols.
    DEVICE bool decode(uint8_t *to, int count) {
        uint8_t *const end = to + count;
        while (to < end && reinterpret_cast<uintptr_t>(to) % sizeof(Sector))
            *to++ = one();
        for (; end - to >= static_cast<int>(sizeof(Sector)); to += sizeof(Sector)) {
            const Words<4> first = round();
            const Words<4> second = round();
            reinterpret_cast<Words<4> *>(to)[0] = first;
            reinterpret_cast<Words<4> *>(to)[1] = second;
        }
        while (to < end)
            *to++ = one();
        return 32 * (fetched - 3) + used % 32 == last_bit;
    }

  private:
    // What the memory system moves at once.
    using Sector = Words<8>;

    const HuffmanTable &table;
    uint32_t *ring;
    const Sector *sectors;
    int next_sector;
    Sector ahead;
    // Words and bits count down from the top of the stream's last sector.
    uint32_t filled = 0, fetched, last_bit;
    uint32_t used; // only its low six bits mean anything
    uint32_t high, low, after;

    // A damaged stream may ask for more than it has, and then gets its first sector again.
    DEVICE void load_ahead() {
        ahead = sectors[greater(next_sector--, 0)];
    }

    DEVICE void fill() {
#pragma unroll
        for (int i = 0; i < 8; i++)
            ring[((filled & 8) + i) * THREADS] = ahead.at[7 - i];
        filled += 8;
        load_ahead();
    }

    // Leaves at least eight words in the ring.
    DEVICE void top_up() {
        if (filled - fetched <= 8)
            fill();
    }

    DEVICE uint32_t fetch() {
        return ring[fetched++ % 16 * THREADS];
    }

    DEVICE uint32_t look_up(uint32_t bits) const {
        return table[__funnelshift_l(bits, 0, MAX_CODE_BITS)];
    }

    // Takes up to 32 bits. The low byte of `count` has their number.
    DEVICE void consume(uint32_t count) {
        const uint32_t before = used;
        used += count;
        if ((before ^ used) & 32) {
            high = low;
            low = after;
            after = fetch();
        }
    }

    DEVICE uint8_t one() {
        top_up();
        const uint32_t entry = look_up(__funnelshift_l(low, high, used));
        consume(entry);
        return static_cast<uint8_t>(entry >> 8);
    }

    // Gives two symbols in the low half of a word.
    DEVICE uint32_t two() {
        const uint32_t bits = __funnelshift_l(low, high, used);
        const uint32_t first = look_up(bits);
        const uint32_t second = look_up(__funnelshift_l(0, bits, first));
        consume(first + second);
        return __byte_perm(first, second, 0x0051);
    }

    DEVICE uint32_t four() {
        const uint32_t first = two();
        return __byte_perm(first, two(), 0x5410);
    }

    // Gives 16 symbols, which take six words at most. Without the loop, the compiler would put off
    // the load that `top_up` starts until just before it is needed.
    DEVICE Words<4> round() {
        top_up();
        Words<4> symbols = {};
#pragma unroll 1
        for (int half = 0; half < 2; half++)
            symbols = {{symbols.at[2], symbols.at[3], four(), four()}};
        return symbols;
    }
};

} // namespace gstage::decode
