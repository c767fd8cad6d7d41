// The part of libadios2_core 2.12 that the engine needs beyond ADIOS2's plugin interface.
//
// That interface hides the file's name, the communicator, the array order and memory selections. It
// cannot give a span any memory, and passes on neither Flush nor PerformDataWrite. ADIOS2 installs
// no header for its core, so this one declares the exported functions that are used, and where the
// library keeps the members that are. `check_layout` holds it against the library that is loaded.
#ifndef PLUGINS_ADIOS2_CORE_HPP
#define PLUGINS_ADIOS2_CORE_HPP

#include <adios2/plugin/PluginEngineInterface.h>
#include <complex>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <vector>

#pragma GCC visibility push(default)

namespace adios2::helper {

class Comm {
  public:
    int Rank() const;
    int Size() const;

    void *implementation;
};

// The functions of a communicator, which are MPI's in a build with MPI.
class CommImpl {
  public:
    enum class Datatype {};
    template <class T>
    static Datatype GetDatatype();
    static CommImpl *Get(const Comm &);

    void *const *table;
};

} // namespace adios2::helper

namespace adios2::core {

class Engine;

// A build for GPUs has two more members after these, and then every build has those of
// gstage::adios::VariableState.
class VariableBase {
  public:
    MemorySpace GetMemorySpace(const void *data);
    void SetBlockSelection(size_t);
    void SetMemorySelection(const Box<Dims> &);

    void *const *table;
    std::string name;
    DataType type;
    size_t element_size;
    bool writes_data;
    MemorySpace space;
};

template <class T>
class Variable : public VariableBase {
  public:
    T Max(size_t step) const;
};

template <class T>
class Span {
  public:
    size_t statistics_positions[2];
    size_t position;
    int buffer;
    T value;
    Engine *engine;
    size_t size;
};

class AttributeBase {
  public:
    void *const *table;
    std::string name;
    DataType type;
    size_t count;
    bool is_single, is_modifiable;
};

template <class T>
class Attribute {
  public:
    AttributeBase base;
    std::vector<T> array;
    T single;
};

class IO {
  public:
    template <class T>
    Variable<T> &DefineVariable(const std::string &name, const Dims &shape, const Dims &start,
                                const Dims &count, bool is_constant);
    template <class T>
    Attribute<T> &DefineAttribute(const std::string &name, const T *array, size_t count,
                                  const std::string &variable, std::string separator,
                                  bool is_modifiable);
    template <class T>
    Attribute<T> &DefineAttribute(const std::string &name, const T &value,
                                  const std::string &variable, std::string separator,
                                  bool is_modifiable);
    DataType InquireVariableType(const std::string &name) const noexcept;
    bool RemoveVariable(const std::string &name) noexcept;
    bool RemoveAttribute(const std::string &name) noexcept;
    const std::map<std::string, AttributeBase *> &GetAttributes() const noexcept;
    Params &GetParameters() noexcept;

    void *library;
    std::shared_ptr<void> group;
    std::string name, language;
    ArrayOrdering order;
    Params parameters;
    std::vector<Params> transports;
    std::string engine_type;
};

// Those of its functions that are virtual are declared only to find them in its table.
class Engine {
  public:
    bool BetweenStepPairs() const;
    void Flush(int);
    void PerformDataWrite();
    void NotifyEngineAttribute(std::string, AttributeBase *, void *) noexcept;
#define DECLARE(T, L)                                                                              \
    size_t PutCount(Variable<T> &);                                                                \
    std::add_pointer_t<T> DoBufferData_##L(int, size_t, size_t) noexcept;
    ADIOS2_FOREACH_PRIMITVE_STDTYPE_2ARGS(DECLARE)
#undef DECLARE

    void *const *table;
    std::string type;
    IO *io;
    std::string name;
    Mode mode;
    bool asks_for_operator;
    helper::Comm comm;
    const void *user_options;
    StepStatus status;
    bool is_closed;
    size_t steps;
    bool is_open, is_verbose, has_locked_definitions, has_locked_selections, is_in_step;
};

} // namespace adios2::core

namespace adios2::plugin {

class PluginEngine : public core::Engine {
  public:
    size_t DoSteps() const;
};

class PluginManager {
  public:
    static PluginManager &GetInstance();
    bool OpenPlugin(const std::string &name, const std::string &library, const std::string &path);
};

} // namespace adios2::plugin

#pragma GCC visibility pop

namespace gstage::adios {

namespace core = adios2::core;
using adios2::Dims;

struct VariableState {
    adios2::ShapeID kind;
    size_t block;
    adios2::SelectionType selection;
    bool is_single;
    Dims shape, start, count, memory_start, memory_count;
    bool unused_flags[4];
    std::vector<std::shared_ptr<void>> operations;
    size_t first_available_step, available_steps, first_step, steps, unused_positions[2];
    core::Engine *engine;
    adios2::Accuracy accuracies[2];
    std::map<size_t, Dims> unused_maps[2];
    std::set<std::string> unused_sets[2];
    bool is_constant;
    unsigned deferred;
};

VariableState &state_of(core::VariableBase &variable);

// The members of a variable that depend on its type. They are aligned within the whole object.
template <class T>
struct VariableRange {
    T min, max;
};

template <class T>
VariableRange<T> &range_of(core::Variable<T> &variable) {
    const auto end = reinterpret_cast<uintptr_t>(&state_of(variable) + 1) + sizeof(T *);
    return *reinterpret_cast<VariableRange<T> *>((end + alignof(T) - 1) / alignof(T) * alignof(T));
}

// Each class of ADIOS2's public interface is one pointer to its object in the core.
template <class Core, class Handle>
Core &core_of(const Handle &handle) {
    static_assert(sizeof handle == sizeof(Core *));
    Core *object;
    std::memcpy(&object, static_cast<const void *>(&handle), sizeof handle);
    return *object;
}

// Throws unless the library keeps its members where this header says.
void check_layout(core::IO &io);

// The engines that the IO has opened through the plugin interface.
std::vector<adios2::plugin::PluginEngine *> plugin_engines(core::IO &io);

// Gives every rank all ranks' bytes, joined in rank order.
std::vector<char> gather_all(const adios2::helper::Comm &comm, const void *mine, size_t size);

// Answers the calls of an engine that the plugin interface does not pass on.
class EngineHooks {
  public:
    virtual void flush() = 0;
    virtual void attribute_changed(const core::AttributeBase &attribute) = 0;
    // Tells apart the spans that a variable has in one step.
    virtual size_t span_key() const = 0;

  protected:
    ~EngineHooks() = default;

    // Gives the engine a table of virtual functions of its own, which lives as long as the hooks.
    void hook(core::Engine &engine);

  private:
    std::vector<void *> table_;
};

// Makes a span of a hooked engine stand for this memory.
template <class T>
void point_span(core::Span<T> &span, core::Engine &engine, void *data, size_t size) {
    span.engine = &engine;
    span.position = reinterpret_cast<size_t>(data);
    span.size = size;
}

} // namespace gstage::adios

#endif
