#include "plugins/adios2/writer.hpp"

#include "plugins/adios2/attributes.hpp"
#include "plugins/adios2/puts.hpp"

#include <algorithm>
#include <gstage/binding.h>
#include <optional>
#include <random>
#include <utility>

extern "C" {
#include "common/array/overlap.h"
}

namespace gstage::adios {
namespace {

using adios2::DataType;
using adios2::ShapeID;

// What the engine tells readers through a variable's attributes.
struct Marks {
    uint32_t is_char, joined_axis, first_wins;
};

class Writer final : public Engine {
  public:
    using Engine::Engine;

    // Without a Close, readers are told that the writer was lost.
    ~Writer() override {
        gstage_writer_abort(writer_, nullptr);
    }

    void connect() override;
    adios2::StepStatus BeginStep(adios2::StepMode, float) override;
    void EndStep() override;
    void DoClose(int) override;

    size_t CurrentStep() const override {
        return step_;
    }

    void PerformPuts() override {
        if (is_in_step())
            within_step([&] { puts_->perform(); });
    }

#define PUTS(T)                                                                                    \
    void DoPutSync(adios2::Variable<T> variable, const T *data) override {                         \
        put(core_of<core::VariableBase>(variable), data, true);                                    \
    }                                                                                              \
    void DoPutDeferred(adios2::Variable<T> variable, const T *data) override {                     \
        put(core_of<core::VariableBase>(variable), data, false);                                   \
    }
    ADIOS2_FOREACH_STDTYPE_1ARG(PUTS)
#undef PUTS

#define SPANS(T)                                                                                   \
    void DoPut(adios2::Variable<T> variable, adios2::Variable<T>::Span &span, bool fills,          \
               const T &value) override {                                                          \
        put_span(core_of<core::VariableBase>(variable), span, fills, value);                       \
    }
    ADIOS2_FOREACH_PRIMITIVE_STDTYPE_1ARG(SPANS)
#undef SPANS

  private:
    void flush() override {
        PerformPuts();
    }

    void attribute_changed(const core::AttributeBase &attribute) override {
        changed_attributes_.insert_or_assign(attribute.name, copy_attribute(attribute));
    }

    // Other engines of the IO number their spans from 0, and must not find these.
    size_t span_key() const override {
        return reinterpret_cast<size_t>(this) + spans_;
    }

    size_t known_steps() const override {
        return step_;
    }

    // A put outside a step begins one. After a failure, the step is not delivered.
    template <class Action>
    void within_step(Action action) {
        if (!is_in_step())
            begin_step();
        try {
            action();
        } catch (...) {
            has_failed_ = true;
            puts_->clear();
            throw;
        }
    }

    template <class T>
    void put_span(core::VariableBase &variable, adios2::detail::Span<T> &span, bool fills,
                  T value) {
        const auto [data, size] = reserve(variable);
        point_span(core_of<core::Span<T>>(span), shell(), data, size);
        std::fill_n(static_cast<T *>(data), fills ? size : 0, value);
    }

    template <class Call>
    void call(Call function) {
        call_and_wait(settings_.timeout > 0, function);
    }

    void announce(const std::string &stream);
    void open(uint64_t run);
    void begin_step();
    void set_overlap(const char *variable, const std::string &winner);
    void mark(const std::string &variable, Marks marks);
    Block &describe(core::VariableBase &variable, const void *data);
    void put(core::VariableBase &variable, const void *data, bool is_sync);
    std::pair<void *, size_t> reserve(core::VariableBase &variable);

    gstage_writer *writer_ = nullptr;
    std::optional<PutQueue> puts_;
    std::map<std::string, AttributeCopy> changed_attributes_;
    std::unordered_map<std::string, Marks> marks_; // of the variables that have had any
    Block block_ = {};                             // serves every put, which then allocates nothing
    size_t step_ = 0, spans_ = 0;
    bool has_failed_ = false; // in the latest step
};

void Writer::announce(const std::string &stream) {
    say(quote(shell().name) + " is not written as a file. Its steps go to the stream " +
        quote(stream) + ", and last only until they are read, unless it is recorded");
    if (m_OpenMode == adios2::Mode::Append)
        say("appending begins a new run of the stream, and a reader gets one run for each Open");
    std::error_code ignored;
    if (!shell().comm.Rank() && std::filesystem::exists(shell().name, ignored))
        say("the file " + quote(shell().name) + " is from an earlier run, and gets no new steps");
}

void Writer::open(uint64_t run) {
    gstage_writer_options options = {};
    options.rank = shell().comm.Rank();
    options.size = shell().comm.Size();
    options.run = run;
    options.timeout = settings_.timeout;
    options.best_effort = settings_.best_effort;
    const std::string stream = claim_stream();
    announce(stream);
    gstage_error error;
    check(gstage_writer_open(stream.c_str(), &options, &writer_, &error), error);
    puts_.emplace(writer_, settings_);
    set_overlap(nullptr, "last");
}

void Writer::connect() {
    if (writer_)
        return;
    uint64_t run = 0;
    if (shell().comm.Size() > 1) {
        std::random_device source;
        // A double holds each of these ids exactly, as it does those that daemons choose.
        run = std::uniform_int_distribution<uint64_t>(1ULL << 52, (1ULL << 53) - 1)(source);
        const size_t size = shell().comm.Rank() ? 0 : sizeof run;
        std::memcpy(&run, gather_all(shell().comm, &run, size).data(), sizeof run);
    }
    open(run);
}

// A put is not collective, so the ranks of a program without steps cannot agree on a run's id.
void Writer::begin_step() {
    if (!writer_)
        open(0);
    has_failed_ = true;
    call([&](gstage_error *error) { return gstage_begin_step(writer_, error); });
    has_failed_ = false;
    shell().is_in_step = true;
    spans_ = 0;
}

adios2::StepStatus Writer::BeginStep(adios2::StepMode, float) {
    connect();
    if (is_in_step())
        refuse(shell().name, "has an open step; call EndStep before BeginStep");
    begin_step();
    return adios2::StepStatus::OK;
}

void Writer::EndStep() {
    if (!is_in_step())
        refuse(shell().name, "has no open step; call BeginStep before EndStep");
    std::exception_ptr failure;
    try {
        if (has_failed_)
            refuse(shell().name, "has lost step " + std::to_string(step_) + ", since a put failed");
        for (auto &all = changed_attributes_; !all.empty();) {
            const auto next = all.extract(all.begin());
            call([&](gstage_error *error) {
                return put_attribute(writer_, io_, next.key(), next.mapped(), error);
            });
        }
        puts_->end_step();
    } catch (...) {
        failure = std::current_exception();
        gstage_cancel_step(writer_, nullptr);
    }
    shell().is_in_step = false;
    has_failed_ = failure != nullptr;
    step_++;
    if (failure) {
        puts_->clear();
        std::rethrow_exception(failure);
    }
}

void Writer::DoClose(int) {
    // A program that closes after a failure, as Python's `with` does, has not finished its run.
    if (has_failed_) {
        shell().is_in_step = false;
        gstage_writer_abort(std::exchange(writer_, nullptr), nullptr);
        return release_stream();
    }
    // As in a BP file, a program without steps writes one, also on ranks that have put nothing.
    if (!step_ && !is_in_step())
        begin_step();
    if (is_in_step())
        EndStep();
    call([&](gstage_error *error) { return gstage_writer_finish(writer_, true, error); });
    release_stream();
    gstage_error error;
    check(gstage_writer_close(std::exchange(writer_, nullptr), &error), error);
}

void Writer::set_overlap(const char *variable, const std::string &winner) {
    call([&](gstage_error *error) {
        return gstage_put_attribute(writer_, variable, OVERLAP_ATTRIBUTE, GSTAGE_STRING,
                                    winner.data(), winner.size(), error);
    });
}

// Puts the attributes that have changed. The absence of one means 0.
void Writer::mark(const std::string &variable, Marks marks) {
    if (!marks.is_char && !marks.joined_axis && !marks.first_wins && !marks_.count(variable))
        return;
    Marks &known = marks_[variable];
    const auto update = [&](const char *attribute, uint32_t before, uint32_t value) {
        if (value != before)
            call([&](gstage_error *error) {
                return gstage_put_attribute(writer_, variable.c_str(), attribute, GSTAGE_UINT32,
                                            &value, 1, error);
            });
    };
    update(CHAR_ATTRIBUTE, known.is_char, marks.is_char);
    update(JOINED_AXIS_ATTRIBUTE, known.joined_axis, marks.joined_axis);
    if (marks.first_wins != known.first_wins)
        set_overlap(variable.c_str(), marks.first_wins ? "first" : "last");
    known = marks;
}

size_t joined_axis(const Dims &shape, bool is_column_major) {
    const size_t axis = std::find(shape.begin(), shape.end(), adios2::JoinedDim) - shape.begin();
    return axis == shape.size() ? 0 : is_column_major ? shape.size() - 1 - axis : axis;
}

Block &Writer::describe(core::VariableBase &variable, const void *data) {
    const std::string &name = variable.name;
    const gstage_type type = type_of(variable.type);
    if (!type)
        refuse(name, "is of the type long double, which a stream cannot hold");
    // In a build for GPUs, this turns the dimensions of a GPU array round, as it does for BP5.
    variable.GetMemorySpace(data);
    const VariableState &state = state_of(variable);
    const size_t joined = joined_axis(state.shape, is_column_major());
    // BP5 too gives a single char back as an int8_t.
    mark(name, {variable.type == DataType::Char && !state.is_single, static_cast<uint32_t>(joined),
                state.kind == ShapeID::GlobalValue && type != GSTAGE_STRING});

    static const Dims none;
    const Axes axes(name, state.count.size(), is_column_major(), joined);
    block_.name = name;
    block_.kind = state.kind;
    block_.value.clear();
    axes.describe(name, type, data, state.count, data ? state.memory_start : none,
                  data ? state.memory_count : none, block_.memory);
    block_.gpu = gpu_of(block_.memory.array.data);
    if (state.kind == ShapeID::GlobalArray) {
        axes.to_stream(state.shape, block_.shape.data());
        axes.to_stream(state.start, block_.start.data());
    }
    return block_;
}

void Writer::put(core::VariableBase &variable, const void *data, bool is_sync) {
    within_step([&] {
        Block &block = describe(variable, data);
        gstage_array &array = block.memory.array;
        if (!state_of(variable).is_single || block.gpu >= 0)
            return puts_->add_array(block, is_sync);
        if (array.type == GSTAGE_STRING) {
            block.value = *static_cast<const std::string *>(data);
            array.ndim = block.memory.strides[0] = 1;
            array.count[0] = block.value.size();
        } else {
            block.value.assign(static_cast<const char *>(data), variable.element_size);
        }
        array.data = nullptr;
        puts_->add_value(block);
    });
}

std::pair<void *, size_t> Writer::reserve(core::VariableBase &variable) {
    std::pair<void *, size_t> span;
    within_step([&] {
        if (joined_axis(state_of(variable).shape, is_column_major()))
            refuse(variable.name, "can have a span only if it is joined along its slowest axis");
        const Block &block = describe(variable, nullptr);
        span = {puts_->reserve(block), bytes_of(block.memory.array) / variable.element_size};
        spans_++;
    });
    return span;
}

} // namespace

Engine *create_writer(adios2::IO io, adios2::Mode mode) {
    return new Writer(io, mode);
}

} // namespace gstage::adios
