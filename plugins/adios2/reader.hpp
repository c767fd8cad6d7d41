// The engine for readers.
#ifndef PLUGINS_ADIOS2_READER_HPP
#define PLUGINS_ADIOS2_READER_HPP

#include "plugins/adios2/engine.hpp"

namespace gstage::adios {

Engine *create_reader(adios2::IO io, adios2::Mode mode);

} // namespace gstage::adios

#endif
