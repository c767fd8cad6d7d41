// The kernel that finds ranges and moments in a put's copy, in emulation, against a plain copy and
// loop.
#include "tests/support/emulation.hpp"

#include "plugins/cuda/ranged_copy.cuh"

extern "C" {
#include "common/array/box.h"
}

#include <cstdio>
#include <random>

namespace {

using namespace gstage;

std::mt19937_64 random_bits(1);

// The moments are compared with those of two passes in long double.
template <class Element>
bool is_row_of(Element, const gstage_tile &tile, const put_range_row &row) {
    const auto *values = static_cast<const typename Element::Bits *>(tile.data);
    const auto count = static_cast<int>(gstage_tile_elements(&tile));
    KeyRange<Element> keys;
    keys.add(values, count, range_rules_for(tile));
    const gstage_range range = range_from_keys(tile.type, keys.low, keys.high, keys.nans);
    if (row.range.known != range.known || row.range.nan_count != range.nan_count ||
        row.moments.count != count - range.nan_count)
        return false;
    if (!range.known || row.range.min.u != range.min.u || row.range.max.u != range.max.u)
        return !range.known;
    const double low = gstage_value_as_double(tile.type, range.min);
    const double high = gstage_value_as_double(tile.type, range.max);
    if (std::isinf(low) || std::isinf(high))
        return !std::isfinite(row.moments.mean) && std::isnan(row.moments.squares);
    if (high - low > 1e150)
        return true; // squares overflow
    const auto average = [&](auto term) {
        long double sum = 0;
        for (int i = 0; i < count; i++)
            sum += keys.is_nan(Element::key(values[i])) ? 0 : term(Element::real(values[i]));
        return sum / row.moments.count;
    };
    const long double mean = low + average([&](long double x) { return x - low; });
    const long double spread =
        sqrtl(average([&](long double x) { return (x - mean) * (x - mean); }));
    const long double slack = 1e-8 * spread + fabsl(mean) * 0x1p-51 + 1e-150;
    return fabsl(row.moments.mean - mean) <= slack &&
           fabsl(sqrtl(row.moments.squares / row.moments.count) - spread) <= slack;
}

// Returns 1 if the kernel took the copy and was right, 0 if it declined, and -1 if it was wrong.
int try_copy(gstage_type type) {
    const size_t size = gstage_type_size(type);
    const uint64_t grain = random_bits() % 2 ? 16 / size : 1;
    const int ndim = static_cast<int>(1 + random_bits() % 3);
    uint64_t count[GSTAGE_MAX_DIMS];
    uint64_t tile[GSTAGE_MAX_DIMS];
    strided_copy copy = {};
    copy.element_size = size;
    copy.ndim = ndim;
    uint64_t left = 400000 / size;
    size_t span = size * (random_bits() % 8 ? 1 : 3);
    for (int axis = copy.ndim - 1; axis >= 0; axis--) {
        const uint64_t length = 1 + random_bits() % (random_bits() % 2 && axis ? 40 : left);
        count[axis] = copy.count[axis] =
            axis == ndim - 1 ? (length + grain - 1) / grain * grain : length;
        left = left / copy.count[axis] + 1;
        copy.from_strides[axis] = static_cast<int64_t>(span);
        span *= copy.count[axis] + random_bits() % 2 * (axis == copy.ndim - 1 ? grain : 1);
    }
    const size_t bytes = box_volume(copy.ndim, copy.count) * size;
    std::vector<uint64_t> source(span / 8 + 4);
    // With few random bits, all values are finite, and they lie far from zero.
    const bool is_all_nan = random_bits() % 8 == 0;
    const uint64_t varied = random_bits() % 2                       ? ~uint64_t{0}
                            : size == 4 || type == GSTAGE_COMPLEX64 ? 0x300000003
                                                                    : 0x3ff00ff;
    for (uint64_t &word : source)
        word = is_all_nan ? ~uint64_t{0} : 0x4141414141414141 ^ (random_bits() & varied);
    std::vector<uint64_t> expected(bytes / 8 + 2);
    std::vector<uint64_t> arena(expected);
    box_dense_strides(copy.ndim, copy.count, size, copy.to_strides);
    copy.from = reinterpret_cast<const char *>(source.data()) + random_bits() % 2 * grain * size;
    copy.to = reinterpret_cast<char *>(expected.data());
    copy_run(&copy);
    copy.to = reinterpret_cast<char *>(arena.data());
    copy_simplify(&copy);
    tiling_choose(ndim, count, size, bytes << random_bits() % 4, true, tile);
    static std::vector<put_range_row> rows(PUT_RANGE_ROWS);
    const put_range_request request = {type, put_pieces_of(type, ndim, count, tile), rows.data(),
                                       UINT32_MAX - static_cast<uint32_t>(random_bits() % 8)};
    if (!plan_ranged_copy(copy, request, [&](auto element, auto width, const RangedCopy &planned) {
            using Element = decltype(element);
            emulation::launch(dim3(request.pieces.count), RANGED_THREADS, [&] {
                static RangeTree<Element> tree;
                copy_piece_with_range<Element, decltype(width)::value>(planned, tree);
            });
            return true;
        }))
        return 0;
    bool is_right = arena == expected;
    for (uint64_t i = 0; i < tiling_count(ndim, count, tile); i++)
        is_right &= with_element(type, [&](auto element) {
            return is_row_of(element, tiling_tile(copy.to, type, ndim, count, tile, i),
                             put_ranges_find(&request, i));
        });
    return is_right ? 1 : -1;
}

} // namespace

int main() {
    int taken = 0;
    for (int round = 0; round < 260; round++) {
        const int outcome = try_copy(static_cast<gstage_type>(GSTAGE_INT8 + round % 14));
        if (outcome < 0)
            return printf("round %d is wrong\n", round);
        taken += outcome;
    }
    printf("%d copies were taken\n", taken);
    return taken < 180;
}
