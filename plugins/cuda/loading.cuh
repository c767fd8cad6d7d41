// Reads a tile in quads: four consecutive elements of SIZE bytes, which are SIZE words.
#pragma once

#include "plugins/cuda/collective.cuh"

namespace gstage {

// The compiler cannot tell where a pointer leads that it has read from memory.
template <class T>
DEVICE T *in_global_memory(T *pointer) {
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(pointer));
#endif
    return pointer;
}

DEVICE void prefetch([[maybe_unused]] const void *address) {
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// The compiler would load only the words that are used, in pieces that meet in the same banks.
DEVICE Words<4> load_whole(const Words<4> *shared) {
#ifdef __CUDA_ARCH__
    Words<4> loaded;
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(loaded.at[0]), "=r"(loaded.at[1]), "=r"(loaded.at[2]), "=r"(loaded.at[3])
                 : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(shared)))
                 : "memory");
    return loaded;
#else
    return *shared;
#endif
}

// Starts to copy 16 bytes from global to shared memory, past the registers if the GPU can.
DEVICE void start_copy(void *to, const void *from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                     static_cast<uint32_t>(__cvta_generic_to_shared(to))),
                 "l"(from)
                 : "memory");
#else
    *static_cast<Words<4> *>(to) = *static_cast<const Words<4> *>(from);
#endif
}

// Waits for this thread's copies.
DEVICE void finish_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The whole thread block starts to copy an object that is aligned to 16 bytes.
template <class T>
DEVICE void start_copying(T &to, const T &from) {
    static_assert(alignof(T) >= 16);
    constexpr uint32_t VECTORS = sizeof(T) / 16;
#pragma unroll
    for (uint32_t first = 0; first < VECTORS; first += BLOCK_THREADS)
        if (first + threadIdx.x < VECTORS)
            start_copy(reinterpret_cast<Words<4> *>(&to) + first + threadIdx.x,
                       reinterpret_cast<const Words<4> *>(&from) + first + threadIdx.x);
}

// Returns a task's `elements`. The warp asks for the task's first 256 bytes at once. Otherwise each
// field that a branch leads to would cost another trip past the first-level cache.
DEVICE uint32_t elements_after_fetching(const TileTask &task) {
    static_assert(sizeof task >= 256 && offsetof(TileTask, elements) % 8 == 0);
    const uint32_t word = reinterpret_cast<const uint32_t *>(&task)[2 * lane_id()];
    return __shfl_sync(ALL_LANES, word, offsetof(TileTask, elements) / 8);
}

template <int SIZE>
struct Quads {
    using Quad = Words<SIZE>;
    using Cell = std::conditional_t<SIZE >= 4, Words<greater(SIZE / 4, 1)>,
                                    std::conditional_t<SIZE == 2, uint16_t, uint8_t>>;

    static DEVICE Quad of(Cell first, Cell second, Cell third, Cell fourth) {
        struct Cells {
            Cell at[4];
        };
        return bits_as<Quad>(Cells{{first, second, third, fourth}});
    }
    static DEVICE const Cell *cells_of(const TileTask &task) {
        return in_global_memory(reinterpret_cast<const Cell *>(task.data));
    }
    // Elements past the end repeat the last one.
    static DEVICE Cell load_one(const TileTask &task, uint32_t element) {
        return cells_of(task)[task.addressing.offset(lesser(element, task.elements - 1))];
    }

    // The ways to load quads, fastest first. The first two are for elements that all exist.
    struct Vectors {
        const Cell *data;
        Addressing<uint32_t>::Jump jumps[2];

        explicit DEVICE Vectors(const TileTask &task)
            : data(cells_of(task)), jumps{task.addressing.jumps[0], task.addressing.jumps[1]} {}
        DEVICE uint32_t offset(uint32_t element) const {
            return element + jumps[0].wraps(element) * jumps[0].by +
                   jumps[1].wraps(element) * jumps[1].by;
        }
        DEVICE void prefetch(uint32_t element) const {
            gstage::prefetch(data + offset(element));
        }
        DEVICE Quad operator()(uint32_t first) const {
            return *reinterpret_cast<const Quad *>(data + offset(first));
        }
    };
    // Rows have four elements at least, so a quad has one jump in it at most.
    struct Scalars : Vectors {
        uint32_t row;

        explicit DEVICE Scalars(const TileTask &task) : Vectors(task), row(task.addressing.row) {}
        DEVICE Quad operator()(uint32_t first) const {
            const uint32_t in_row = (this->jumps[0].wraps(first) + 1) * row - first;
            const uint32_t early = this->offset(first);
            const uint32_t late = this->offset(first + 3) - 3;
            const auto from = [&](uint32_t offset) { return this->data + offset; };
            return of(from(early)[0], from(in_row > 1 ? early : late)[1],
                      from(in_row > 2 ? early : late)[2], from(late)[3]);
        }
    };
    struct AnyLayout {
        const TileTask &task;

        DEVICE Quad operator()(uint32_t first) const {
            return of(load_one(task, first), load_one(task, first + 1), load_one(task, first + 2),
                      load_one(task, first + 3));
        }
    };

    static DEVICE bool suits_scalars(const TileTask &task) {
        return task.addressing.jump_count <= 2 && task.addressing.row >= 4;
    }

    // Calls `use` with the fastest loader for quads that start at multiples of 4.
    template <class Use>
    static DEVICE void with_loader(const TileTask &task, bool all_exist, Use use) {
        if (all_exist && task.in_quads)
            use(Vectors(task));
        else if (all_exist && suits_scalars(task))
            use(Scalars(task));
        else
            use(AnyLayout{task});
    }

    // How many quads a thread asks for before it uses the first.
    template <class Loader>
    static constexpr int IN_FLIGHT = std::is_same_v<Loader, AnyLayout> ? 1 : lesser(8, 32 / SIZE);
};

} // namespace gstage
