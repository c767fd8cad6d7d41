// Makes a bounded chunk on a CPU.
#pragma once

#include "plugins/host/streams.hpp"
#include "plugins/host/vector_widths.hpp"
#include "plugins/shared/plan.hpp"

extern "C" {
#include "common/codec/payload.h"
}

namespace gstage {

// A tile's exceptions, in memory that has room for the most that it may have.
template <class Number>
struct Exceptions {
    uint32_t *positions;
    typename Number::Bits *values;
    uint32_t most, count = 0;

    Exceptions(char *memory, uint32_t numbers)
        : positions(reinterpret_cast<uint32_t *>(memory + numbers * sizeof *values / 64 * 8 + 8)),
          values(reinterpret_cast<typename Number::Bits *>(memory)),
          most(bounded_most_exceptions(numbers)) {}

    // Looks for them among the numbers from `first` up to `end`. False if there are too many.
    bool add(const Quantizer<Number> &quantize, const typename Number::Bits *numbers,
             uint32_t first, uint32_t end) {
        for (uint32_t i = first; i < end; i++) {
            if (!quantize.is_exception(numbers[i]))
                continue;
            if (count == most)
                return false;
            positions[count] = i;
            values[count++] = numbers[i];
        }
        return true;
    }
};

// Returns whether there is an exception among the numbers.
template <class Number>
FOR_EACH_VECTOR_WIDTH bool quantize_all(Quantizer<Number> quantize,
                                        const typename Number::Bits *numbers, uint32_t count,
                                        typename Number::Integer *integers) {
    typename Number::Integer found = 0;
    for (uint32_t i = 0; i < count; i++) {
        found |= quantize.is_exception(numbers[i]);
        integers[i] = quantize(numbers[i]);
    }
    return found;
}

template <class Number>
FOR_EACH_VECTOR_WIDTH TilePlan plan_dense(const gstage_tile &tile, const TileShape &shape,
                                          const typename Number::Bits *numbers) {
    return plan_tile<Number>(OneThread{}, shape, tile.error_bound, tile.has_fill, tile.fill,
                             [numbers](uint32_t position) { return numbers[position]; });
}

FOR_EACH_VECTOR_WIDTH static uint32_t write_chunk(const bounded_header &header, uint32_t numbers,
                                                  const uint8_t *const *streams, uint8_t *chunk) {
    uint8_t *const start = chunk + BoundedFrame::PIECES_AT;
    uint8_t *end = start;
    for (int stream = 0; stream < BOUNDED_STREAMS; stream++)
        end = StreamCoder(streams[stream], bounded_stream_size(&header, numbers, stream),
                          stream_is_coded(stream))
                  .write(end);
    const BoundedFrame frame(static_cast<uint32_t>(end - start),
                             bounded_stream_start(&header, numbers, BOUNDED_STREAMS));
    frame.store(chunk);
    return frame.chunk_size();
}

// `values` is a dense copy of the tile. `spare` has the size of a tile, and `workspace` has
// PAYLOAD_WRITING_BYTES. Returns the size of the chunk, or 0 if the tile has to be lossless.
template <class Number>
uint32_t encode_bounded(const gstage_tile &tile, const void *values, char *spare, char *workspace) {
    const auto *numbers = static_cast<const typename Number::Bits *>(values);
    const TileShape shape = TileShape::of(tile);
    TilePlan plan = plan_dense<Number>(tile, shape, numbers);
    if (plan.header.step == 0)
        return 0;
    const Quantizer<Number> quantize(plan);
    Exceptions<Number> exceptions(spare, shape.numbers);
    payload_pass pass;
    payload_begin_writing(&pass, &plan.header, shape.numbers, workspace);
    for (uint32_t at = 0; at < shape.numbers; at += RESIDUALS_STRETCH) {
        const auto count = lesser<uint32_t>(RESIDUALS_STRETCH, shape.numbers - at);
        if (quantize_all(quantize, numbers + at, count,
                         static_cast<typename Number::Integer *>(pass.integers)) &&
            !exceptions.add(quantize, numbers, at, at + count))
            return 0;
        payload_write(&pass, count);
    }
    const uint8_t *streams[BOUNDED_STREAMS] = {};
    payload_end_writing(&pass, &plan.header, streams);
    plan.header.exceptions = exceptions.count;
    streams[BOUNDED_STREAM_POSITIONS] = reinterpret_cast<const uint8_t *>(exceptions.positions);
    streams[BOUNDED_STREAM_VALUES] = reinterpret_cast<const uint8_t *>(exceptions.values);
    if (!bounded_header_is_valid(&plan.header, static_cast<uint32_t>(gstage_tile_bytes(&tile))))
        return 0;
    return write_chunk(plan.header, shape.numbers, streams, tile.chunk);
}

} // namespace gstage
