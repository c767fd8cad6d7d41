#include "plugins/cuda/gather.hpp"

#include "plugins/cuda/ranged_copy.cuh"

#include <cstdlib>

namespace gstage {
namespace {

constexpr int THREADS = 256;
constexpr int IN_FLIGHT = 8;
constexpr int SQUARE = 64;

// The copy in words, which are as wide as alignment allows.
struct WordCopy {
    int ndim = 0;
    uint64_t count[GSTAGE_MAX_DIMS + 1];
    int64_t to[GSTAGE_MAX_DIMS + 1], from[GSTAGE_MAX_DIMS + 1];

    void add(uint64_t words, int64_t to_stride, int64_t from_stride) {
        count[ndim] = words;
        to[ndim] = to_stride;
        from[ndim++] = from_stride;
    }
    uint32_t volume() const {
        uint64_t product = 1;
        for (int axis = 0; axis < ndim; axis++)
            product *= count[axis];
        return static_cast<uint32_t>(product);
    }
    int densest(const int64_t *strides) const {
        int best = ndim - 1;
        for (int axis = 0; axis < ndim; axis++)
            if (strides[axis] && llabs(strides[axis]) < llabs(strides[best]))
                best = axis;
        return best;
    }
};

struct Side {
    char *data;
    Addressing<int64_t> addressing;
    int64_t row_stride, column_stride; // of a transposing copy
};

template <class Word, bool NEAR>
__global__ void __launch_bounds__(THREADS)
    copy_words(const __grid_constant__ Side to, const __grid_constant__ Side from, uint32_t count) {
    const auto place = [](const Side &side, uint32_t word) {
        return reinterpret_cast<Word *>(
            side.data + (NEAR ? side.addressing.near_offset(word) : side.addressing.offset(word)));
    };
    const uint32_t first = blockIdx.x * THREADS * IN_FLIGHT + threadIdx.x;
    Word words[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
        words[i] = *place(from, lesser(first + i * THREADS, count - 1));
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; i++)
        if (first + i * THREADS < count)
            *place(to, first + i * THREADS) = words[i];
}

// The source is dense along columns and the destination along rows. Each thread block transposes
// one square in shared memory.
template <class Word>
__global__ void __launch_bounds__(THREADS)
    transpose_words(const __grid_constant__ Side to, const __grid_constant__ Side from,
                    uint32_t rows, uint32_t columns) {
    constexpr uint32_t EDGE = sizeof(Word) > 8 ? SQUARE / 2 : SQUARE;
    __shared__ Word square[EDGE][EDGE + 1];
    const uint32_t down = (rows - 1) / EDGE + 1;
    const uint32_t across = (columns - 1) / EDGE + 1;
    const uint32_t top = blockIdx.x % down * EDGE;
    const uint32_t left = blockIdx.x / down % across * EDGE;
    const uint32_t outer = blockIdx.x / down / across;
    const auto place = [&](const Side &side, int64_t base, uint32_t row, uint32_t column) {
        return reinterpret_cast<Word *>(side.data + base + (top + row) * side.row_stride +
                                        (left + column) * side.column_stride);
    };
    const uint32_t fast = threadIdx.x % EDGE;
    const int64_t from_base = from.addressing.offset(outer);
#pragma unroll
    for (uint32_t i = 0; i < EDGE; i += THREADS / EDGE) {
        const uint32_t slow = i + threadIdx.x / EDGE;
        if (top + fast < rows && left + slow < columns)
            square[fast][slow] = *place(from, from_base, fast, slow);
    }
    __syncthreads();
    const int64_t to_base = to.addressing.offset(outer);
#pragma unroll
    for (uint32_t i = 0; i < EDGE; i += THREADS / EDGE) {
        const uint32_t slow = i + threadIdx.x / EDGE;
        if (top + slow < rows && left + fast < columns)
            *place(to, to_base, slow, fast) = square[slow][fast];
    }
}

template <class Word>
cudaError_t launch(const strided_copy &copy, WordCopy words, cudaStream_t stream) {
    Side to = {copy.to, {}, 0, 0};
    Side from = {const_cast<char *>(copy.from), {}, 0, 0};
    const int down = words.densest(words.from);
    const int along = words.densest(words.to);
    auto rows = static_cast<uint32_t>(words.count[down]);
    auto columns = static_cast<uint32_t>(words.count[along]);
    const bool transposes = down != along && lesser(rows, columns) >= 8;
    if (transposes) {
        to.row_stride = words.to[down];
        to.column_stride = words.to[along];
        from.row_stride = words.from[down];
        from.column_stride = words.from[along];
        words.count[down] = words.count[along] = 1;
    }
    to.addressing = Addressing<int64_t>::of(words.ndim, words.count, words.to);
    from.addressing = Addressing<int64_t>::of(words.ndim, words.count, words.from);
    uint32_t count = words.volume();
    if (transposes) {
        constexpr uint32_t EDGE = sizeof(Word) > 8 ? SQUARE / 2 : SQUARE;
        void *arguments[] = {&to, &from, &rows, &columns};
        const dim3 grid(count * ((rows - 1) / EDGE + 1) * ((columns - 1) / EDGE + 1));
        return cudaLaunchKernel(transpose_words<Word>, grid, dim3(THREADS), arguments, 0, stream);
    }
    const bool near = greater(to.addressing.jump_count, from.addressing.jump_count) <= 2;
    void *arguments[] = {&to, &from, &count};
    return cudaLaunchKernel(near ? copy_words<Word, true> : copy_words<Word, false>,
                            dim3((count - 1) / (THREADS * IN_FLIGHT) + 1), dim3(THREADS), arguments,
                            0, stream);
}

constexpr uint32_t PIECE = THREADS * IN_FLIGHT * sizeof(uint4);

struct DenseCopies {
    dense_copy at[GPU_BATCH];
};

template <class Word>
__device__ void copy_piece(char *to, const char *from, uint32_t size) {
    const uint32_t count = size / sizeof(Word);
    for (uint32_t first = threadIdx.x; first < count; first += THREADS * IN_FLIGHT) {
        Word words[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            words[i] = reinterpret_cast<const Word *>(from)[lesser(first + i * THREADS, count - 1)];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i * THREADS < count)
                reinterpret_cast<Word *>(to)[first + i * THREADS] = words[i];
    }
    if (const uint32_t rest = count * sizeof(Word) + threadIdx.x; rest < size)
        to[rest] = from[rest];
}

// In the grid, x is a piece of PIECE bytes and y is the copy.
__global__ void __launch_bounds__(THREADS) copy_dense(const __grid_constant__ DenseCopies copies) {
    const dense_copy &own = copies.at[blockIdx.y];
    const size_t start = size_t{blockIdx.x} * PIECE;
    if (start >= own.size)
        return;
    const auto size = static_cast<uint32_t>(lesser<size_t>(own.size - start, PIECE));
    const auto address = reinterpret_cast<uintptr_t>(own.from);
    if (address % 16 == 0)
        copy_piece<uint4>(own.to + start, own.from + start, size);
    else if (address % 4 == 0)
        copy_piece<uint32_t>(own.to + start, own.from + start, size);
    else
        copy_piece<uint8_t>(own.to + start, own.from + start, size);
}

__global__ void raise_flags(flag_run flags) {
    const uint32_t number = flags.first + threadIdx.x;
    __threadfence_system();
    *static_cast<volatile uint32_t *>(flags.ring + number % flags.ring_size) = number;
}

template <class Element, int WIDTH>
__global__ void __launch_bounds__(RANGED_THREADS)
    copy_with_ranges(const __grid_constant__ RangedCopy copy) {
    __shared__ RangeTree<Element> tree;
    copy_piece_with_range<Element, WIDTH>(copy, tree);
}

} // namespace

cudaError_t launch_ranged_copy(const strided_copy &copy, const put_range_request &request,
                               cudaStream_t stream) {
    cudaError_t result = cudaErrorInvalidValue;
    plan_ranged_copy(copy, request, [&](auto element, auto width, RangedCopy planned) {
        void *arguments[] = {&planned};
        result = cudaLaunchKernel(copy_with_ranges<decltype(element), decltype(width)::value>,
                                  dim3(request.pieces.count), dim3(RANGED_THREADS), arguments, 0,
                                  stream);
        return true;
    });
    return result;
}

cudaError_t launch_copies(const dense_copy *copies, size_t count, cudaStream_t stream) {
    DenseCopies all = {};
    size_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = greater(largest, (all.at[i] = copies[i]).size);
    void *arguments[] = {&all};
    return cudaLaunchKernel(copy_dense, dim3((largest - 1) / PIECE + 1, count), dim3(THREADS),
                            arguments, 0, stream);
}

cudaError_t launch_flags(flag_run flags, cudaStream_t stream) {
    void *arguments[] = {&flags};
    return cudaLaunchKernel(raise_flags, dim3(1), dim3(flags.count), arguments, 0, stream);
}

cudaError_t launch_copy(const strided_copy &copy, cudaStream_t stream) {
    const int last = copy.ndim - 1;
    const auto size = static_cast<int64_t>(copy.element_size);
    const bool has_rows = copy.to_strides[last] == size && copy.from_strides[last] == size;
    const uint64_t run = has_rows ? size * copy.count[last] : size; // contiguous bytes
    WordCopy words;
    uint64_t places =
        16 | run | reinterpret_cast<uintptr_t>(copy.to) | reinterpret_cast<uintptr_t>(copy.from);
    for (int axis = 0; axis < copy.ndim - has_rows; axis++) {
        words.add(copy.count[axis], copy.to_strides[axis], copy.from_strides[axis]);
        places |= copy.to_strides[axis] | copy.from_strides[axis];
    }
    const auto width = static_cast<int64_t>(places & -places);
    if (has_rows || width < size)
        words.add(run / width, width, width);
    switch (width) {
    case 1:
        return launch<uint8_t>(copy, words, stream);
    case 2:
        return launch<uint16_t>(copy, words, stream);
    case 4:
        return launch<uint32_t>(copy, words, stream);
    case 8:
        return launch<uint2>(copy, words, stream);
    default:
        return launch<uint4>(copy, words, stream);
    }
}

} // namespace gstage
