#include "plugins/adios2/arrays.hpp"

#include <algorithm>
#include <numeric>

extern "C" {
#include "common/os/gpu.h"
}

namespace gstage::adios {
namespace {

using adios2::DataType;

constexpr std::pair<DataType, gstage_type> types[] = {{DataType::Int8, GSTAGE_INT8},
                                                      {DataType::Char, GSTAGE_INT8},
                                                      {DataType::Int16, GSTAGE_INT16},
                                                      {DataType::Int32, GSTAGE_INT32},
                                                      {DataType::Int64, GSTAGE_INT64},
                                                      {DataType::UInt8, GSTAGE_UINT8},
                                                      {DataType::UInt16, GSTAGE_UINT16},
                                                      {DataType::UInt32, GSTAGE_UINT32},
                                                      {DataType::UInt64, GSTAGE_UINT64},
                                                      {DataType::Float, GSTAGE_FLOAT32},
                                                      {DataType::Double, GSTAGE_FLOAT64},
                                                      {DataType::FloatComplex, GSTAGE_COMPLEX64},
                                                      {DataType::DoubleComplex, GSTAGE_COMPLEX128},
                                                      {DataType::String, GSTAGE_STRING}};

} // namespace

gstage_type type_of(DataType type) {
    for (const auto &[theirs, ours] : types)
        if (theirs == type)
            return ours;
    return {};
}

DataType type_of(gstage_type type) {
    for (const auto &[theirs, ours] : types)
        if (ours == type)
            return theirs;
    return DataType::None;
}

int gpu_of(const void *data) {
    const gpu_api *api = nullptr;
    int gpu = -1;
    const bool has_gpus = data && gpu_find_plugin(&api, nullptr) == GSTAGE_OK;
    return has_gpus && api->locate(data, &gpu) == RESIDES_ON_GPU ? gpu : -1;
}

Axes::Axes(const std::string &name, size_t ndim, bool is_column_major, size_t joined)
    : ndim_(ndim), is_column_major_(is_column_major) {
    if (ndim > GSTAGE_MAX_DIMS)
        refuse(name, "has more than " + std::to_string(GSTAGE_MAX_DIMS) + " dimensions");
    const auto first = program_axis_.begin();
    std::iota(first, first + ndim, 0);
    if (is_column_major)
        std::reverse(first, first + ndim);
    if (joined < ndim)
        std::rotate(first, first + joined, first + joined + 1);
}

void Axes::to_stream(const Dims &dims, uint64_t *extents) const {
    for (size_t axis = 0; axis < ndim_; axis++)
        extents[axis] = dims.empty() ? 0 : dims.at(program_axis_[axis]);
}

Dims Axes::to_program(const uint64_t *extents) const {
    Dims dims(ndim_);
    for (size_t axis = 0; axis < ndim_; axis++)
        dims[program_axis_[axis]] = extents[axis];
    return dims;
}

void Axes::describe(const std::string &name, gstage_type type, const void *data, const Dims &count,
                    const Dims &memory_start, const Dims &memory_count, Memory &memory) const {
    const Dims &outer = memory_count.empty() ? count : memory_count;
    if (count.size() != ndim_ || outer.size() != ndim_)
        refuse(name, "has " + std::to_string(ndim_) + " dimensions, but its selection has not");
    const bool is_empty = std::count(count.begin(), count.end(), 0);
    Strides in_program = {};
    size_t stride = gstage_type_size(type), offset = 0;
    for (size_t i = 0; i < ndim_; i++) {
        const size_t axis = is_column_major_ ? i : ndim_ - 1 - i;
        const size_t start = memory_start.empty() ? 0 : memory_start.at(axis);
        if (!is_empty && (start > outer[axis] || count[axis] > outer[axis] - start))
            refuse(name, "has a selection that reaches outside its memory selection");
        in_program[axis] = stride;
        offset += start * stride;
        stride *= outer[axis];
    }
    memory.array.data = is_empty || !data ? nullptr : static_cast<const char *>(data) + offset;
    memory.array.type = type;
    memory.array.ndim = ndim_;
    for (size_t axis = 0; axis < ndim_; axis++) {
        memory.array.count[axis] = count[program_axis_[axis]];
        memory.strides[axis] = in_program[program_axis_[axis]];
    }
}

uint64_t bytes_of(const gstage_array &array) {
    return std::accumulate(array.count, array.count + array.ndim,
                           uint64_t{gstage_type_size(array.type)}, std::multiplies<>());
}

} // namespace gstage::adios
