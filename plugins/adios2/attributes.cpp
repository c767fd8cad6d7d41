#include "plugins/adios2/attributes.hpp"

#include "plugins/adios2/arrays.hpp"

#include <algorithm>

extern "C" {
#include "common/array/overlap.h"
}

namespace gstage::adios {
namespace {

using adios2::DataType;

// Values that gstage has no type for travel as their bytes, under the name of a NumPy type.
constexpr const char *CHAR_DTYPE = "|S1";
constexpr const char *LONG_DOUBLE_DTYPE =
    R"({"names":["value"],"formats":["<f16"],"offsets":[0],"itemsize":16})";
static_assert(sizeof(long double) == 16);

void mark_as_bytes(AttributeCopy &copy, const std::string &dtype, size_t width) {
    copy.type = GSTAGE_UINT8;
    copy.form.shape[copy.form.ndim++] = width;
    dtype.copy(copy.form.dtype, sizeof copy.form.dtype - 1);
}

template <class T>
void copy_values(AttributeCopy &copy, const T *values, size_t count) {
    copy.bytes.assign(reinterpret_cast<const char *>(values), count * sizeof(T));
    if (std::is_same_v<T, char>)
        mark_as_bytes(copy, CHAR_DTYPE, 1);
    if (std::is_same_v<T, long double>)
        mark_as_bytes(copy, LONG_DOUBLE_DTYPE, sizeof(T));
}

// Texts that are not UTF-8 are padded to one width, which is never that of a char.
void copy_values(AttributeCopy &copy, const std::string *texts, size_t count) {
    size_t width = 2;
    bool is_text = true;
    for (const std::string *text = texts; text < texts + count; text++) {
        width = std::max(width, text->size());
        is_text &= text_is_utf8(text->data(), text->size()) && text->find('\0') == text->npos;
    }
    for (size_t i = 0; i < count; i++)
        copy.bytes.append(texts[i]).append(is_text ? i + 1 < count : width - texts[i].size(), '\0');
    if (!is_text)
        mark_as_bytes(copy, "|S" + std::to_string(width), width);
}

// How an attribute of a stream appears in ADIOS2.
struct Appearance {
    DataType type;
    size_t width; // of padded texts; otherwise 0
    bool is_single;
};

Appearance appearance_of(const gstage_attribute &attribute) {
    const gstage_form &form = attribute.form;
    const std::string_view dtype = form.dtype;
    if (attribute.type == GSTAGE_STRING)
        return {DataType::String, 0, !form.ndim && !memchr(attribute.values, 0, attribute.count)};
    if (attribute.type == GSTAGE_UINT8 && form.ndim && attribute.count) {
        if (dtype == CHAR_DTYPE || dtype == LONG_DOUBLE_DTYPE)
            return {dtype == CHAR_DTYPE ? DataType::Char : DataType::LongDouble, 0, form.ndim == 1};
        if (dtype.substr(0, 2) == "|S")
            return {DataType::String, form.shape[form.ndim - 1], form.ndim == 1};
    }
    return {type_of(attribute.type), 0, !form.ndim && attribute.count == 1};
}

template <class T>
std::vector<T> values_of(const gstage_attribute &attribute, size_t) {
    std::vector<T> values(attribute.count * gstage_type_size(attribute.type) / sizeof(T));
    std::copy_n(static_cast<const char *>(attribute.values), values.size() * sizeof(T),
                reinterpret_cast<char *>(values.data()));
    return values;
}

template <>
std::vector<std::string> values_of(const gstage_attribute &attribute, size_t width) {
    std::vector<std::string> texts;
    const char *at = static_cast<const char *>(attribute.values), *end = at + attribute.count;
    if (width) {
        for (; at < end; at += width)
            texts.emplace_back(at, std::string_view(at, width).find_last_not_of('\0') + 1);
    } else if (!attribute.form.ndim || attribute.form.shape[0]) {
        for (; at <= end; at += texts.back().size() + 1)
            texts.emplace_back(at);
    }
    return texts;
}

} // namespace

AttributeCopy copy_attribute(const core::AttributeBase &attribute) {
    AttributeCopy copy = {type_of(attribute.type), {}, {}};
    with_type(attribute.type, [&](const auto &zero) {
        using T = std::decay_t<decltype(zero)>;
        const auto &typed = reinterpret_cast<const core::Attribute<T> &>(attribute);
        if (attribute.is_single)
            return copy_values(copy, &typed.single, 1);
        copy.form.shape[copy.form.ndim++] = typed.array.size();
        copy_values(copy, typed.array.data(), typed.array.size());
    });
    return copy;
}

gstage_status put_attribute(gstage_writer *writer, const core::IO &io, const std::string &name,
                            const AttributeCopy &attribute, gstage_error *error) {
    size_t cut = name.size() - 1;
    do
        cut = cut ? name.rfind('/', cut - 1) : name.npos;
    while (cut != name.npos && io.InquireVariableType(name.substr(0, cut)) == DataType::None);
    return gstage_put_shaped_attribute(
        writer, cut == name.npos ? nullptr : name.substr(0, cut).c_str(),
        name.substr(cut + 1).c_str(), attribute.type, attribute.bytes.data(),
        attribute.bytes.size() / gstage_type_size(attribute.type), &attribute.form, error);
}

void define_attribute(core::IO &io, const gstage_attribute &attribute) {
    for (const char *own : {OVERLAP_ATTRIBUTE, CHAR_ATTRIBUTE, JOINED_AXIS_ATTRIBUTE})
        if (!strcmp(attribute.name, own))
            return;
    const std::string name = attribute.variable
                                 ? std::string(attribute.variable) + "/" + attribute.name
                                 : attribute.name;
    const Appearance appearance = appearance_of(attribute);
    const auto earlier = io.GetAttributes().find(name);
    if (earlier != io.GetAttributes().end() &&
        (earlier->second->type != appearance.type || !earlier->second->is_modifiable ||
         earlier->second->is_single != appearance.is_single))
        io.RemoveAttribute(name);
    with_type(appearance.type, [&](const auto &zero) {
        using T = std::decay_t<decltype(zero)>;
        const std::vector<T> values = values_of<T>(attribute, appearance.width);
        if (appearance.is_single)
            io.DefineAttribute<T>(name, values.at(0), "", "/", true);
        else
            io.DefineAttribute<T>(name, values.data(), values.size(), "", "/", true);
    });
}

} // namespace gstage::adios
