// What the engine's writer and reader share: their place in ADIOS2, and their stream's name.
#ifndef PLUGINS_ADIOS2_ENGINE_HPP
#define PLUGINS_ADIOS2_ENGINE_HPP

#include "plugins/adios2/core.hpp"
#include "plugins/adios2/settings.hpp"

namespace gstage::adios {

class Engine : public adios2::plugin::PluginEngineInterface, protected EngineHooks {
  public:
    Engine(adios2::IO io, adios2::Mode mode);
    ~Engine() override;

    // Opens the stream unless it is open. All ranks of the communicator call this together.
    virtual void connect() = 0;

    // The engine behind one of ADIOS2's, or null if that is another plugin's.
    static Engine *behind(const adios2::plugin::PluginEngine &shell);

    size_t Steps() const final;

  protected:
    // ADIOS2's own object for this engine, which has the file's name and the communicator. It can
    // be found only once Open has returned, so the first call that needs it finds it.
    core::Engine &shell();

    // Throws if another open file has the same stream.
    std::string claim_stream();
    void release_stream();

    bool is_in_step() const {
        return shell_ && shell_->is_in_step;
    }

    bool is_reader() const {
        return m_OpenMode == adios2::Mode::Read;
    }

    bool is_column_major() const {
        return io_.order == adios2::ArrayOrdering::ColumnMajor;
    }

    // Tells the user something, once for all ranks.
    void say(const std::string &text);

    virtual size_t known_steps() const = 0;

    core::IO &io_;
    const Settings settings_;

  private:
    const std::filesystem::path directory_ = std::filesystem::current_path(); // at the Open
    core::Engine *shell_ = nullptr;
    std::set<std::string> said_;
};

} // namespace gstage::adios

#endif
