#include "plugins/adios2/variables.hpp"

namespace gstage::adios {
namespace {

using adios2::DataType;
using adios2::ShapeID;

uint32_t mark_of(gstage_reader *reader, const char *variable, const char *name) {
    gstage_attribute found;
    uint32_t value = 0;
    if (gstage_find_attribute(reader, variable, name, &found, nullptr) == GSTAGE_OK &&
        found.type == GSTAGE_UINT32 && found.count == 1)
        std::memcpy(&value, found.values, sizeof value);
    return value;
}

ShapeID kind_of(const gstage_variable &variable) {
    if (variable.type == GSTAGE_STRING)
        return variable.joined ? ShapeID::GlobalArray : ShapeID::GlobalValue;
    if (variable.local)
        return ShapeID::LocalArray;
    return variable.ndim ? ShapeID::GlobalArray : ShapeID::GlobalValue;
}

// ADIOS2 has no range for strings and complex numbers.
template <class T>
T value_as(gstage_value value) {
    if constexpr (std::is_floating_point_v<T>)
        return static_cast<T>(value.f);
    else if constexpr (std::is_integral_v<T>)
        return static_cast<T>(value.u);
    else
        return {};
}

} // namespace

StepVariable::StepVariable(gstage_reader *reader, const gstage_variable &variable,
                           bool is_column_major)
    : info(variable), type(info.type == GSTAGE_INT8 && mark_of(reader, info.name, CHAR_ATTRIBUTE)
                               ? DataType::Char
                               : type_of(info.type)),
      kind(kind_of(info)),
      axes(info.name, kind == ShapeID::GlobalValue ? 0 : info.ndim, is_column_major,
           info.joined ? mark_of(reader, info.name, JOINED_AXIS_ATTRIBUTE) : 0),
      shape(kind != ShapeID::GlobalArray ? Dims{}
            : type == DataType::String   ? Dims{info.block_count}
                                         : axes.to_program(info.shape)),
      reader_(reader) {}

void StepVariable::define(core::Engine &engine) {
    const Dims count = kind == ShapeID::LocalArray ? axes.to_program(block(0).count) : shape;
    with_type(type, [&](const auto &zero) {
        using T = std::decay_t<decltype(zero)>;
        // DefineVariable would refuse an array of strings, so the dimensions are set afterwards.
        auto &variable = engine.io->DefineVariable<T>(info.name, {}, {}, {}, false);
        VariableState &state = state_of(variable);
        state.kind = kind;
        state.is_single = kind == ShapeID::GlobalValue;
        state.shape = shape;
        state.start.resize(shape.size());
        state.count = count;
        state.available_steps = 1;
        state.engine = &engine;
        if (kind == ShapeID::LocalArray)
            state.selection = adios2::SelectionType::WriteBlock;
        if (info.range.known)
            range_of(variable) = {value_as<T>(info.range.min), value_as<T>(info.range.max)};
    });
}

gstage_region StepVariable::block(size_t index) const {
    gstage_region region;
    gstage_error error;
    check(gstage_block_at(reader_, info.name, index, &region, &error), error);
    return region;
}

std::string StepVariable::read_text(size_t index) const {
    std::string text(block(index).count[0], '\0');
    gstage_selection selection = {};
    selection.in_block = true;
    selection.block = index;
    const gstage_array into = {text.data(), GSTAGE_STRING,      1,      {text.size()},
                               nullptr,     GSTAGE_MEMORY_HOST, nullptr};
    gstage_error error;
    check(gstage_read(reader_, info.name, &selection, &into, &error), error);
    return text;
}

void StepVariable::describe_block(size_t index) {
    const gstage_region region = block(index);
    Listed &own = listed_[index];
    adios2::MinBlockInfo entry = {};
    const bool is_listed_text = type == DataType::String && kind == ShapeID::GlobalArray;
    own.start = is_listed_text ? Dims{index} : axes.to_program(region.start);
    own.count = is_listed_text ? Dims{1} : axes.to_program(region.count);
    entry.WriterID = region.rank;
    entry.BlockID = index;
    entry.Start = kind == ShapeID::GlobalArray ? own.start.data() : nullptr;
    entry.Count = own.count.data();
    entry.BufferP = own.value;
    with_type(type, [&](const auto &zero) {
        using T = std::decay_t<decltype(zero)>;
        if constexpr (std::is_arithmetic_v<T>) {
            const T range[] = {value_as<T>(region.range.min), value_as<T>(region.range.max)};
            std::memcpy(&entry.MinMax.MinUnion, range, region.range.known ? sizeof(T) : 0);
            std::memcpy(&entry.MinMax.MaxUnion, range + 1, region.range.known ? sizeof(T) : 0);
        }
    });
    if (type == DataType::String) {
        own.text = read_text(index);
        const char *address = own.text.c_str();
        std::memcpy(own.value, &address, sizeof address);
    } else if (kind == ShapeID::GlobalValue) {
        gstage_selection selection = {};
        selection.in_block = true;
        selection.block = index;
        const gstage_array into = {own.value, info.type,          0,      {},
                                   nullptr,   GSTAGE_MEMORY_HOST, nullptr};
        gstage_error error;
        check(gstage_read(reader_, info.name, &selection, &into, &error), error);
    }
    blocks_.push_back(entry);
}

adios2::MinVarInfo *StepVariable::list_blocks(size_t step) {
    listed_.resize(info.block_count);
    while (blocks_.size() < info.block_count)
        describe_block(blocks_.size());
    auto list = std::make_unique<adios2::MinVarInfo>(kind == ShapeID::GlobalValue ? 0 : info.ndim,
                                                     shape.empty() ? nullptr : shape.data());
    list->Step = step;
    list->WasLocalValue = false;
    // ADIOS2 would take the range of strings for two std::string.
    list->IsValue = kind == ShapeID::GlobalValue || type == DataType::String;
    list->BlocksInfo = blocks_;
    return list.release();
}

} // namespace gstage::adios
