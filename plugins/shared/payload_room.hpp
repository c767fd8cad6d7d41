// Where the CUDA kernels keep a bounded tile's plan and payload in scratch memory.
#pragma once

#include "plugins/shared/huffman.hpp"
#include "plugins/shared/quantizer.hpp"

namespace gstage {

// A stream of the payload, in units of 8 bytes that go up or down in memory.
struct StreamPlace {
    uint64_t *first;
    int direction;

    PORTABLE uint64_t &operator[](uint32_t unit) const {
        return first[direction * static_cast<int>(unit)];
    }
};

// How long each stream gets is known only when all are full. So there is a plane for each byte of
// an integer, with a unit for each group. The wide groups fill the planes from the top down, and
// the nibbles and the bytes fill the first two from the bottom up. They cannot meet.
class PayloadRoom {
  public:
    // Classes are stored for this many groups at a time.
    static constexpr uint32_t GRAIN = 256;

    PORTABLE PayloadRoom(uint8_t *memory, uint32_t numbers, uint32_t number_size)
        : groups((bounded_group_count(numbers) + GRAIN - 1) / GRAIN * GRAIN),
          plane_count(greater(number_size, 4U)), start(memory) {}

    PORTABLE size_t size() const {
        return PLAN_BYTES + size_t{8} * plane_start(plane_count) + size_t{4} * groups +
               (BOUNDED_STREAM_WIDE - BOUNDED_STREAM_CLASSES + plane_count) * sizeof(PlaneCode);
    }

    PORTABLE TilePlan &plan() const {
        return *reinterpret_cast<TilePlan *>(start);
    }
    // There is a unit more than the classes fill, for the byte that pads them.
    PORTABLE uint64_t *classes() const {
        return reinterpret_cast<uint64_t *>(start + PLAN_BYTES);
    }
    PORTABLE uint32_t *nibbles() const {
        return reinterpret_cast<uint32_t *>(plane(0));
    }
    PORTABLE uint64_t *bytes() const {
        return plane(1);
    }
    PORTABLE StreamPlace wide(uint32_t number) const {
        return {plane(number + 1) - 1, -1};
    }
    // Of the exceptions, of which there is at most one for each group.
    PORTABLE uint32_t *positions() const {
        return reinterpret_cast<uint32_t *>(plane(plane_count));
    }

    PORTABLE PlaneCode &code(int stream) const {
        return reinterpret_cast<PlaneCode *>(positions() + groups)[stream - BOUNDED_STREAM_CLASSES];
    }

    // For the streams that are coded.
    PORTABLE StreamPlace stream(int number) const {
        switch (number) {
        case BOUNDED_STREAM_CLASSES:
            return {classes(), 1};
        case BOUNDED_STREAM_NIBBLES:
            return {plane(0), 1};
        case BOUNDED_STREAM_BYTES:
            return {bytes(), 1};
        default:
            return wide(number - BOUNDED_STREAM_WIDE);
        }
    }

  private:
    static constexpr uint32_t PLAN_BYTES = 128;
    static_assert(sizeof(TilePlan) <= PLAN_BYTES);
    uint32_t groups, plane_count;
    uint8_t *start;

    PORTABLE uint32_t plane_start(uint32_t number) const {
        return groups / 32 + 8 + number * groups;
    }
    PORTABLE uint64_t *plane(uint32_t number) const {
        return classes() + plane_start(number);
    }
};

} // namespace gstage
