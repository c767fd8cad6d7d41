// Attributes on their way from an ADIOS2 writer into a stream, and from there to a reader.
//
// ADIOS2 has one flat set of names, in which `u/units` belongs to the variable `u`.
#ifndef PLUGINS_ADIOS2_ATTRIBUTES_HPP
#define PLUGINS_ADIOS2_ATTRIBUTES_HPP

#include "plugins/adios2/core.hpp"

#include <gstage/reader.h>
#include <gstage/writer.h>

namespace gstage::adios {

struct AttributeCopy {
    gstage_type type;
    std::string bytes;
    gstage_form form;
};

AttributeCopy copy_attribute(const core::AttributeBase &attribute);

gstage_status put_attribute(gstage_writer *writer, const core::IO &io, const std::string &name,
                            const AttributeCopy &attribute, gstage_error *error);

// Defines the attribute in the IO, or changes it. Those that the engine itself puts are left out.
void define_attribute(core::IO &io, const gstage_attribute &attribute);

} // namespace gstage::adios

#endif
