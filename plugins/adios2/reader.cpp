#include "plugins/adios2/reader.hpp"

#include "common/error.h"
#include "plugins/adios2/attributes.hpp"
#include "plugins/adios2/gets.hpp"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

namespace gstage::adios {
namespace {

using adios2::StepStatus;
using Clock = std::chrono::steady_clock;

class Reader final : public Engine {
  public:
    using Engine::Engine;

    // Without a Close, the other ranks are not there to leave together.
    ~Reader() override {
        comm_ = nullptr;
        gstage_reader_abort(reader_);
    }

    void connect() override;
    StepStatus BeginStep(adios2::StepMode, float timeout) override;
    void EndStep() override;
    void DoClose(int) override;

    size_t CurrentStep() const override {
        return step_.number;
    }

    void PerformGets() override {
        gets_.perform(reader_);
    }

    // A stream has only its open step to show, whichever is asked for.
    adios2::MinVarInfo *MinBlocksInfo(const std::string &name, size_t) const override {
        return find(name).list_blocks(step_.number);
    }

#define GETS(T)                                                                                    \
    void DoGetSync(adios2::Variable<T> variable, std::add_pointer_t<T> data) override {            \
        get(core_of<core::VariableBase>(variable), nullptr, data, true);                           \
    }                                                                                              \
    void DoGetDeferred(adios2::Variable<T> variable, std::add_pointer_t<T> data) override {        \
        get(core_of<core::VariableBase>(variable), nullptr, data, false);                          \
    }                                                                                              \
    void DoGetSync(adios2::Variable<T> variable, std::add_pointer_t<T> data,                       \
                   const core::Selection &selection) override {                                    \
        get(core_of<core::VariableBase>(variable), &selection, data, true);                        \
    }                                                                                              \
    void DoGetDeferred(adios2::Variable<T> variable, std::add_pointer_t<T> data,                   \
                       const core::Selection &selection) override {                                \
        get(core_of<core::VariableBase>(variable), &selection, data, false);                       \
    }
    ADIOS2_FOREACH_STDTYPE_1ARG(GETS)
#undef GETS

  private:
    void flush() override {}
    void attribute_changed(const core::AttributeBase &) override {}

    size_t span_key() const override {
        return 0;
    }

    size_t known_steps() const override {
        return step_.run ? step_.number + !end_ : 0;
    }

    static gstage_status gather(void *context, const void *mine, size_t size, void **all,
                                size_t *total, gstage_error *error);
    gstage_status await_step(float timeout, gstage_error *error);
    void show_step();
    void remove_variables();
    StepVariable &find(const std::string &name) const;
    void get(core::VariableBase &variable, const core::Selection *selection, void *data,
             bool is_sync);

    gstage_reader *reader_ = nullptr;
    const adios2::helper::Comm *comm_ = nullptr;
    std::optional<Clock::time_point> first_asked_at_; // for a step
    gstage_step step_ = {};
    std::optional<StepStatus> end_;
    std::map<std::string, std::unique_ptr<StepVariable>> variables_;
    GetQueue gets_;
};

gstage_status Reader::gather(void *context, const void *mine, size_t size, void **all,
                             size_t *total, gstage_error *error) try {
    const adios2::helper::Comm *comm = static_cast<Reader *>(context)->comm_;
    if (!comm)
        return FAIL(error, GSTAGE_BAD_STATE, "the engine has been destroyed");
    const std::vector<char> bytes = gather_all(*comm, mine, size);
    if (!(*all = malloc(bytes.size() + 1)))
        return FAIL_MEMORY(error);
    std::copy(bytes.begin(), bytes.end(), static_cast<char *>(*all));
    *total = bytes.size();
    return GSTAGE_OK;
} catch (const std::exception &failure) {
    return FAIL(error, GSTAGE_SYSTEM_ERROR, "%.900s", failure.what());
}

void Reader::connect() {
    if (reader_)
        return;
    const std::string stream = claim_stream();
    say(quote(shell().name) + " is read from the stream " + quote(stream));
    comm_ = &shell().comm;
    const gstage_group group = {comm_->Rank(), comm_->Size(), this, gather, nullptr};
    gstage_reader_options options = {};
    options.group = group.size > 1 ? &group : nullptr;
    options.timeout = settings_.timeout;
    options.mode = settings_.latest ? GSTAGE_MODE_LATEST : GSTAGE_MODE_ALL;
    options.include_ended = settings_.include_ended;
    options.name = settings_.reader_name.empty() ? nullptr : settings_.reader_name.c_str();
    gstage_error error;
    check(settings_.recording.empty()
              ? gstage_reader_open(stream.c_str(), &options, &reader_, &error)
              : gstage_recording_open(settings_.recording.c_str(), stream.c_str(), 0, &options,
                                      &reader_, &error),
          error);
}

void Reader::remove_variables() {
    for (const auto &[name, variable] : std::exchange(variables_, {}))
        io_.RemoveVariable(name);
}

void Reader::show_step() {
    gstage_error error;
    for (size_t index = 0; index < step_.variable_count; index++) {
        const char *name;
        check(gstage_name_at(reader_, index, &name, &error), error);
        gstage_variable info;
        const gstage_status status = gstage_peek_variable(reader_, name, &info, &error);
        if (status == GSTAGE_CONFLICT) {
            say(std::string(error.text) + "; the variable is left out");
            continue;
        }
        check(status, error);
        if (type_of(info.type) == adios2::DataType::None) {
            say(quote(info.name) + " is left out, since ADIOS2 has no " +
                gstage_type_name(info.type));
            continue;
        }
        auto variable = std::make_unique<StepVariable>(reader_, info, is_column_major());
        variable->define(shell());
        variables_.emplace_hint(variables_.end(), info.name, std::move(variable));
    }
    for (size_t index = 0; index < step_.attribute_count; index++) {
        gstage_attribute attribute;
        check(gstage_attribute_at(reader_, index, &attribute, &error), error);
        define_attribute(io_, attribute);
    }
}

// A reader whose first step does not come soon says why, also if the program polls for it.
gstage_status Reader::await_step(float timeout, gstage_error *error) {
    constexpr int NOTICE_SECONDS = 10;
    first_asked_at_ = first_asked_at_.value_or(Clock::now());
    const bool is_endless = timeout < 0 && !settings_.timeout;
    for (;;) {
        const double limit = is_endless && !step_.run ? NOTICE_SECONDS : timeout;
        const gstage_status status = limit < 0
                                         ? gstage_next_step(reader_, &step_, error)
                                         : gstage_next_step_within(reader_, limit, &step_, error);
        if (status == GSTAGE_TIMEOUT && !step_.run &&
            Clock::now() - *first_asked_at_ >= std::chrono::seconds(NOTICE_SECONDS))
            say(error->text + std::string(is_endless ? "; it goes on waiting" : ""));
        if (status != GSTAGE_TIMEOUT || !is_endless)
            return status;
    }
}

StepStatus Reader::BeginStep(adios2::StepMode, float timeout) {
    connect();
    if (is_in_step())
        refuse(shell().name, "has an open step; call EndStep before BeginStep");
    if (end_)
        return *end_;
    gstage_error error;
    const gstage_status status = await_step(timeout, &error);
    if (status == GSTAGE_TIMEOUT && timeout >= 0)
        return StepStatus::NotReady;
    if (status == GSTAGE_END_OF_STREAM)
        return *(end_ = StepStatus::EndOfStream);
    if (status == GSTAGE_WRITER_LOST || status == GSTAGE_DAEMON_LOST) {
        say(error.text);
        return *(end_ = StepStatus::OtherError);
    }
    check(status, error);
    if (step_.missed && !settings_.latest)
        say("steps of " + quote(shell().name) + " were missed; CurrentStep tells which");
    remove_variables();
    shell().is_in_step = true;
    show_step();
    return StepStatus::OK;
}

void Reader::EndStep() {
    if (!is_in_step())
        refuse(shell().name, "has no open step; call BeginStep before EndStep");
    PerformGets();
    shell().is_in_step = false;
    gstage_error error;
    check(gstage_finish_step(reader_, &error), error);
}

void Reader::DoClose(int) {
    if (!first_asked_at_)
        say(quote(shell().name) + " has shown nothing, since a stream has variables only between " +
            "BeginStep and EndStep");
    PerformGets();
    remove_variables();
    shell().is_in_step = false;
    release_stream();
    gstage_reader_close(std::exchange(reader_, nullptr));
}

StepVariable &Reader::find(const std::string &name) const {
    const auto found = variables_.find(name);
    if (found == variables_.end() || !is_in_step())
        refuse(name, "is in no open step; a stream is read between BeginStep and EndStep");
    return *found->second;
}

void Reader::get(core::VariableBase &variable, const core::Selection *selection, void *data,
                 bool is_sync) {
    const StepVariable &found = find(variable.name);
    gets_.add(reader_, found, selection ? *selection : core::InferSelection(variable), data);
    // In a build for GPUs, this turns later selections of a GPU array round, as it does for BP5.
    variable.GetMemorySpace(data);
    if (is_sync)
        PerformGets();
}

} // namespace

Engine *create_reader(adios2::IO io, adios2::Mode mode) {
    return new Reader(io, mode);
}

} // namespace gstage::adios
