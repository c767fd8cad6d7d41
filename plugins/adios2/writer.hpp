// The engine for writers.
#ifndef PLUGINS_ADIOS2_WRITER_HPP
#define PLUGINS_ADIOS2_WRITER_HPP

#include "plugins/adios2/engine.hpp"

namespace gstage::adios {

Engine *create_writer(adios2::IO io, adios2::Mode mode);

} // namespace gstage::adios

#endif
