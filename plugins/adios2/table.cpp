#include "plugins/adios2/table.h"

#include "plugins/adios2/calls.hpp"
#include "plugins/adios2/reader.hpp"
#include "plugins/adios2/writer.hpp"
#include "plugins/shared/portable.hpp"

#include <mutex>

namespace gstage::adios {
namespace {

using adios2::Mode;
using adios2::plugin::PluginEngineInterface;

void *create(void *io, int number) {
    adios2::IO handle;
    std::memcpy(static_cast<void *>(&handle), &io, sizeof handle);
    const Mode mode = static_cast<Mode>(number);
    PluginEngineInterface *engine =
        mode == Mode::Read ? create_reader(handle, mode) : create_writer(handle, mode);
    return engine;
}

void destroy(void *engine) {
    delete static_cast<PluginEngineInterface *>(engine);
}

// Makes the plugin an IO's engine for one Open, since the IO may open real files too.
class Redirection {
  public:
    Redirection(core::IO &io, const std::string &library)
        : io_(io), engine_type_(io.engine_type), parameters_(io.parameters) {
        // It is loaded here, since ADIOS2 would look for it only in ADIOS2_PLUGIN_PATH.
        const std::string name = "gstage run";
        static std::once_flag once;
        std::call_once(once, [&] {
            adios2::plugin::PluginManager::GetInstance().OpenPlugin(name, library, "");
        });
        io.engine_type = "plugin";
        io.parameters["PluginName"] = name;
        io.parameters["PluginLibrary"] = library;
    }

    ~Redirection() {
        io_.engine_type.swap(engine_type_);
        io_.parameters.swap(parameters_);
    }

  private:
    core::IO &io_;
    std::string engine_type_;
    adios2::Params parameters_;
};

void *redirect(adios2_open_function *open, const char *library, void *io, const void *name,
               int mode, void *comm) {
    if (static_cast<Mode>(mode) == Mode::ReadRandomAccess)
        refuse(*static_cast<const std::string *>(name),
               "is opened for random access, but a stream is read one step at a time");
    check_layout(*static_cast<core::IO *>(io));
    const Redirection redirection(*static_cast<core::IO *>(io), library);
    auto *shell =
        static_cast<adios2::plugin::PluginEngine *>(open(io, name, mode, comm, nullptr, 0));
    Engine::behind(*shell)->connect();
    return shell;
}

} // namespace
} // namespace gstage::adios

PLUGIN_TABLE adios2_table gstage_adios2 = {ADIOS2_TABLE_VERSION, gstage::adios::create,
                                           gstage::adios::destroy, gstage::adios::redirect};
