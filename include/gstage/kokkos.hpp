// Puts and gets a Kokkos::View, of any layout and in any memory space. Header only; it neither
// starts nor finalizes Kokkos, and has nothing to do with the daemon's own backend.
#ifndef GSTAGE_KOKKOS_HPP
#define GSTAGE_KOKKOS_HPP

#include <Kokkos_Core.hpp>
#include <complex>
#include <gstage/reader.h>
#include <gstage/writer.h>
#include <type_traits>

namespace gstage {
namespace detail {

template <class T>
constexpr gstage_type type_of() {
    constexpr bool is_complex = std::is_same<T, Kokkos::complex<float>>::value ||
                                std::is_same<T, std::complex<float>>::value ||
                                std::is_same<T, Kokkos::complex<double>>::value ||
                                std::is_same<T, std::complex<double>>::value;
    static_assert(is_complex || (std::is_arithmetic<T>::value && sizeof(T) <= 8),
                  "gstage takes Views of integers, float, double, and their complex numbers");
    const int doublings = (sizeof(T) >= 2) + (sizeof(T) >= 4) + (sizeof(T) >= 8);
    if (is_complex)
        return sizeof(T) == 8 ? GSTAGE_COMPLEX64 : GSTAGE_COMPLEX128;
    if (std::is_floating_point<T>::value)
        return sizeof(T) == 4 ? GSTAGE_FLOAT32 : GSTAGE_FLOAT64;
    return static_cast<gstage_type>((std::is_signed<T>::value ? GSTAGE_INT8 : GSTAGE_UINT8) +
                                    doublings);
}

// Work on a CUDA instance stays queued. Any other is waited for.
template <class Space>
void order_after(const Space &space, gstage_array &) {
    space.fence();
}

#ifdef KOKKOS_ENABLE_CUDA
inline void order_after(const Kokkos::Cuda &space, gstage_array &array) {
    array.stream = space.cuda_stream() ? space.cuda_stream() : cudaStreamLegacy;
}

using GpuMemory = Kokkos::CudaSpace;
#elif defined(KOKKOS_ENABLE_HIP)
inline void order_after(const Kokkos::Experimental::HIP &space, gstage_array &array) {
    space.fence();
    array.stream = space.hip_stream();
}

using GpuMemory = Kokkos::Experimental::HIP::memory_space;
#else
using GpuMemory = void;
#endif

// Memory that gstage does not reach, or has no plugin for, goes through a copy on the host.
template <class Space, class View, class Call>
gstage_status with_array(const Space &space, const View &view, bool writes, Call call) {
    using Value = typename View::non_const_value_type;
    using Memory = typename View::memory_space;
    int64_t strides[GSTAGE_MAX_DIMS] = {};
    size_t element_strides[GSTAGE_MAX_DIMS + 1] = {};
    view.stride(element_strides);
    gstage_array array = {};
    array.data = view.data();
    array.type = type_of<Value>();
    array.ndim = static_cast<int>(View::rank);
    array.strides = strides;
    for (int axis = 0; axis < array.ndim; axis++) {
        array.count[axis] = view.extent(axis);
        strides[axis] = static_cast<int64_t>(element_strides[axis] * sizeof(Value));
    }
    const bool on_host = Kokkos::SpaceAccessibility<Kokkos::HostSpace, Memory>::accessible;
    if (on_host || std::is_same<Memory, GpuMemory>::value) {
        order_after(space, array);
        const gstage_status direct = call(array);
        if (on_host || direct != GSTAGE_INVALID)
            return direct;
        array.stream = nullptr;
    }
    const Kokkos::View<Value *, Memory, Kokkos::MemoryUnmanaged> span(
        const_cast<Value *>(view.data()), view.span());
    const Kokkos::View<Value *, Kokkos::HostSpace> copy("gstage", view.span());
    Kokkos::deep_copy(space, copy, span);
    space.fence();
    array.data = copy.data();
    const gstage_status status = call(array);
    if (writes && status == GSTAGE_OK) {
        Kokkos::deep_copy(space, span, copy);
        space.fence();
    }
    return status;
}

} // namespace detail

// As gstage_put, after the work queued on `space`. Later work there may overwrite the View.
template <class View, class Space = typename View::execution_space>
gstage_status put(gstage_writer *writer, const char *name, const View &view, gstage_error *error,
                  const Space &space = Space(), const gstage_placement *placement = nullptr) {
    return detail::with_array(space, view, false, [&](const gstage_array &array) {
        return gstage_put(writer, name, &array, placement, error);
    });
}

// As gstage_read, after the work queued on `space`. The View is filled on return.
template <class View, class Space = typename View::execution_space>
gstage_status get(gstage_reader *reader, const char *name, const View &view, gstage_error *error,
                  const Space &space = Space(), const gstage_selection *selection = nullptr) {
    static_assert(!std::is_const<typename View::value_type>::value, "the View is read-only");
    return detail::with_array(space, view, true, [&](const gstage_array &array) {
        return gstage_read(reader, name, selection, &array, error);
    });
}

} // namespace gstage

#endif
