// ADIOS2's types and arrays in gstage's terms.
#ifndef PLUGINS_ADIOS2_ARRAYS_HPP
#define PLUGINS_ADIOS2_ARRAYS_HPP

#include "plugins/adios2/calls.hpp"
#include "plugins/adios2/core.hpp"

#include <array>
#include <gstage/types.h>

namespace gstage::adios {

// Attributes of a variable that tell an ADIOS2 reader what the stream cannot: that its int8 values
// are of the type char, and along which axis it is joined if that is not the first.
constexpr const char *CHAR_ATTRIBUTE = "gstage_adios2_char";
constexpr const char *JOINED_AXIS_ATTRIBUTE = "gstage_adios2_joined_axis";

// Returns 0 for long double, which gstage lacks.
gstage_type type_of(adios2::DataType type);

// Returns None for the floats of 16 bits, which ADIOS2 lacks.
adios2::DataType type_of(gstage_type type);

// Calls `visit` with a value of the C++ type.
template <class Visit>
void with_type(adios2::DataType type, Visit visit) {
    using adios2::DataType;
    switch (type) {
        // clang-format off
    case DataType::Char: return visit(char{});
    case DataType::Int8: return visit(int8_t{});
    case DataType::Int16: return visit(int16_t{});
    case DataType::Int32: return visit(int32_t{});
    case DataType::Int64: return visit(int64_t{});
    case DataType::UInt8: return visit(uint8_t{});
    case DataType::UInt16: return visit(uint16_t{});
    case DataType::UInt32: return visit(uint32_t{});
    case DataType::UInt64: return visit(uint64_t{});
    case DataType::Float: return visit(float{});
    case DataType::Double: return visit(double{});
    case DataType::LongDouble: return visit(0.0L);
    case DataType::FloatComplex: return visit(std::complex<float>{});
    case DataType::DoubleComplex: return visit(std::complex<double>{});
    case DataType::String: return visit(std::string{});
    default: return;
        // clang-format on
    }
}

// The GPU that holds this memory, or -1 if the CPU can reach it.
int gpu_of(const void *data);

using Extents = std::array<uint64_t, GSTAGE_MAX_DIMS>;
using Strides = std::array<int64_t, GSTAGE_MAX_DIMS>;

// A stream has an array's axes in row-major order, so a column-major program's are reversed. The
// axis along which an array is joined is then moved to the front.
class Axes {
  public:
    // `joined` counts in row-major order.
    Axes(const std::string &name, size_t ndim, bool is_column_major, size_t joined);

    // Dimensions that are empty give zeros.
    void to_stream(const Dims &dims, uint64_t *extents) const;
    Dims to_program(const uint64_t *extents) const;

    // Describes the box of `count` in the program's memory. A memory selection, unless it is empty,
    // says where in a larger array that box lies. The array does not point to the strides.
    struct Memory {
        gstage_array array;
        Strides strides;
    };
    void describe(const std::string &name, gstage_type type, const void *data, const Dims &count,
                  const Dims &memory_start, const Dims &memory_count, Memory &memory) const;

  private:
    size_t ndim_;
    bool is_column_major_;
    std::array<size_t, GSTAGE_MAX_DIMS> program_axis_ = {};
};

uint64_t bytes_of(const gstage_array &array);

} // namespace gstage::adios

#endif
