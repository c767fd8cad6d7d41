// The bounded codec's kernels from the streams of a payload to its chunk, in their order.
#pragma once

#include "plugins/kokkos/bounded_space.hpp"
#include "plugins/kokkos/entropy.hpp"

namespace gstage {

struct StreamCounts {
    uint32_t of[256];
};

// Takes the histogram of one of the CODED_STREAMS.
struct CountStream {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &, int number) const {
        if (!space.has_payload())
            return;
        const uint8_t *bytes = space.stream_start(BOUNDED_STREAM_CLASSES + number);
        uint32_t *counts = team_memory<StreamCounts>(team).of;
        for_each(team, 256, [&](int symbol) { counts[symbol] = 0; });
        for_each(team, static_cast<int>(space.stream_size(BOUNDED_STREAM_CLASSES + number)),
                 [&](int i) { Kokkos::atomic_add(&counts[bytes[i]], 1U); });
        for_each(team, 256,
                 [&](int symbol) { space.state.codes[number].entries[symbol] = counts[symbol]; });
    }
};

struct BuildStreamCode {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &, int number) const {
        if (space.has_payload() &&
            space.stream_size(BOUNDED_STREAM_CLASSES + number) >= FEWEST_CODED_LITERALS)
            build_code(Members{team}, space.state.codes[number],
                       team_memory<HuffmanWorkspace>(team), true);
    }
};

// Goes through a payload's pieces.
struct PieceWalk {
    const BoundedSpace &space;
    int number = 0;
    int stream = 0;
    uint32_t at = 0; // in the stream

    PORTABLE bool has_ended() const {
        return stream == BOUNDED_STREAMS;
    }
    PORTABLE void advance() {
        number++;
        for (at += BOUNDED_PIECE; !has_ended() && at >= space.stream_size(stream); at = 0)
            stream++;
    }
    PORTABLE uint32_t count() const {
        return lesser<uint32_t>(space.stream_size(stream) - at, BOUNDED_PIECE);
    }
    PORTABLE uint32_t *words() const {
        return reinterpret_cast<uint32_t *>(space.stream_start(stream) + at);
    }
    PORTABLE const PlaneCode &code() const {
        return space.state.codes[stream_is_coded(stream) ? stream - BOUNDED_STREAM_CLASSES : 0];
    }
};

// Leaves a piece's body in its place.
struct CodePiece {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &, int number) const {
        if (!space.has_payload())
            return;
        PieceWalk walk = {space};
        while (walk.number < number && !walk.has_ended())
            walk.advance();
        if (walk.has_ended())
            return;
        Piece piece = {Piece::RAW, walk.count(), {}};
        if (stream_is_coded(walk.stream)) {
            const auto *bytes = reinterpret_cast<const uint8_t *>(walk.words());
            int others = 0;
            Kokkos::parallel_reduce(
                Kokkos::TeamThreadRange(team, piece.count),
                [&](uint32_t i, int &sum) { sum += bytes[i] != bytes[0]; }, others);
            if (!others)
                piece.kind = Piece::REPEATED;
            else if (Piece::may_be_coded(walk.code(), piece.count))
                PlaneCoder(team, walk.words(), static_cast<int>(piece.count))
                    .run(walk.code(), piece);
        }
        once(team, [&] { space.state.pieces[number] = piece; });
    }
};

// Copies a piece to its place, over the lossless chunk, if the bounded one is smaller.
struct PlacePiece {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           TileResult &result, int number) const {
        if (!space.has_payload())
            return;
        uint32_t total = 0;
        uint32_t place = 0;
        uint32_t own_tree_size = 0;
        int stream_with_tree = -1;
        PieceWalk own = {space, -1};
        for (PieceWalk walk = {space}; !walk.has_ended(); walk.advance()) {
            const Piece &piece = space.state.pieces[walk.number];
            const bool has_tree = piece.kind == Piece::HUFFMAN && stream_with_tree != walk.stream;
            const uint32_t tree_size = has_tree ? walk.code().tree_size : 0;
            stream_with_tree = has_tree ? walk.stream : stream_with_tree;
            if (walk.number == number) {
                own.number = number;
                own.stream = walk.stream;
                own.at = walk.at;
                own_tree_size = tree_size;
                place = total;
            }
            total += piece.head_size(tree_size) + piece.body_size();
        }
        const bounded_header header = space.header();
        const BoundedFrame frame(
            total, bounded_stream_start(&header, space.task.shape.numbers, BOUNDED_STREAMS));
        if (own.number < 0 || frame.chunk_size() >= space.state.lossless_size)
            return;
        const Piece &piece = space.state.pieces[number];
        uint8_t *to = space.task.chunk + BoundedFrame::PIECES_AT + place;
        copy_words(team, to + piece.head_size(own_tree_size), own.words(),
                   static_cast<int>(piece.body_size()));
        once(team, [&] {
            piece.store_head(to, own.code().tree, own_tree_size);
            if (number)
                return;
            frame.store(space.task.chunk);
            result.chunk_size = frame.chunk_size();
            result.payload_size = frame.payload_size;
        });
    }
};

} // namespace gstage
