#include "plugins/adios2/core.hpp"

#include <algorithm>
#include <dlfcn.h>
#include <link.h>
#include <numeric>

namespace gstage::adios {
namespace {

void require(bool condition, const char *what) {
    if (!condition)
        throw std::runtime_error(
            std::string("gstage: this build of ADIOS2 differs from the releases 2.12.x in ") +
            what + ", so the engine cannot be used with it; `python -m gstage replay` takes an " +
            "SST stream from any version");
}

template <class Member>
void *address_of(Member function) {
    void *address;
    std::memcpy(&address, &function, sizeof address);
    return address;
}

// Only a build for GPUs has this function.
bool has_gpu_members() {
    Dl_info library;
    require(dladdr(address_of(&core::IO::GetParameters), &library), "how it is linked");
    void *handle = dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    require(handle, "how it is linked");
    const bool found = dlsym(handle, "_ZN6adios24core12VariableBase14GetArrayLayoutEv");
    dlclose(handle);
    return found;
}

// Sets members through the library's functions and reads them here, and the other way round.
bool variables_match(core::IO &io, const std::string &name) {
    auto &variable = io.DefineVariable<double>(name, {7}, {1}, {2}, false);
    variable.SetMemorySelection({{3}, {9}});
    variable.SetBlockSelection(5);
    const VariableState &state = state_of(variable);
    if (variable.element_size != sizeof(double) || state.kind != adios2::ShapeID::GlobalArray ||
        state.block != 5 || state.steps != 1 || state.engine || state.shape != Dims{7} ||
        state.start != Dims{1} || state.count != Dims{2} || state.memory_start != Dims{3} ||
        state.memory_count != Dims{9})
        return false;
    range_of(variable).max = 11;
    return variable.Max(adios2::DefaultSizeT) == 11;
}

// A table of virtual functions has two words in front, and a hooked one has its hooks before those.
constexpr int HEADER_WORDS = 2;

EngineHooks &hooks_of(const core::Engine *engine) {
    return *static_cast<EngineHooks *>(engine->table[-HEADER_WORDS - 1]);
}

void on_flush(core::Engine *engine) {
    hooks_of(engine).flush();
}

void on_attribute(core::Engine *engine, const std::string &, const core::AttributeBase *attribute) {
    hooks_of(engine).attribute_changed(*attribute);
}

size_t on_put_count(core::Engine *engine) {
    return hooks_of(engine).span_key();
}

void *on_buffer_data(core::Engine *, int, size_t position) {
    return reinterpret_cast<void *>(position);
}

} // namespace

VariableState &state_of(core::VariableBase &variable) {
    static const size_t gap = has_gpu_members() ? 2 * sizeof(adios2::ArrayOrdering) : 0;
    return *reinterpret_cast<VariableState *>(reinterpret_cast<char *>(&variable + 1) + gap);
}

void check_layout(core::IO &io) {
    require(&io.GetParameters() == &io.parameters, "its class IO");
    const std::string name = "gstage: a probe";
    const bool matches = variables_match(io, name);
    io.RemoveVariable(name);
    require(matches, "its class Variable");
}

std::vector<adios2::plugin::PluginEngine *> plugin_engines(core::IO &io) {
    // An IO's engines follow its attributes.
    using Engines = std::map<std::string, std::shared_ptr<core::Engine>>;
    std::vector<adios2::plugin::PluginEngine *> found;
    for (const auto &[name, engine] : *reinterpret_cast<const Engines *>(&io.GetAttributes() + 1)) {
        require(engine->io == &io && engine->name == name, "its class Engine");
        if (engine->type == "Plugin" && !engine->is_closed)
            found.push_back(static_cast<adios2::plugin::PluginEngine *>(engine.get()));
    }
    return found;
}

std::vector<char> gather_all(const adios2::helper::Comm &comm, const void *mine, size_t size) {
    using adios2::helper::CommImpl;
    using Type = CommImpl::Datatype;
    using Gather =
        void (*)(CommImpl *, const void *, size_t, Type, void *, size_t, Type, const std::string &);
    using GatherUneven = void (*)(CommImpl *, const void *, size_t, Type, void *, const size_t *,
                                  const size_t *, Type, const std::string &);
    constexpr int ALLGATHER = 11, ALLGATHERV = 12; // their places in the table
    CommImpl *functions = CommImpl::Get(comm);
    const Type bytes = CommImpl::GetDatatype<unsigned char>();
    const std::string hint = "in gstage's engine";

    Dims sizes(comm.Size()), offsets(comm.Size());
    reinterpret_cast<Gather>(functions->table[ALLGATHER])(functions, &size, sizeof size, bytes,
                                                          sizes.data(), sizeof size, bytes, hint);
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), size_t{0});
    const size_t total = offsets.back() + sizes.back();
    if (total > INT32_MAX)
        throw std::length_error("a step's index is past MPI's limit of 2 GiB");
    std::vector<char> all(total);
    if (total)
        reinterpret_cast<GatherUneven>(functions->table[ALLGATHERV])(
            functions, mine, size, bytes, all.data(), sizes.data(), offsets.data(), bytes, hint);
    return all;
}

void EngineHooks::hook(core::Engine &engine) {
    engine.is_in_step = true;
    require(engine.is_open && engine.BetweenStepPairs(), "its class Engine");
    engine.is_in_step = false;

    Dl_info place;
    void *entry = nullptr;
    require(dladdr1(engine.table, &place, &entry, RTLD_DL_SYMENT) && entry &&
                place.dli_saddr == engine.table - HEADER_WORDS,
            "the symbols that it exports");
    const size_t words = static_cast<const ElfW(Sym) *>(entry)->st_size / sizeof(void *);
    table_.push_back(this);
    table_.insert(table_.end(), engine.table - HEADER_WORDS, engine.table - HEADER_WORDS + words);

    // Compilers give equal functions one address, so the empty ones are found by their neighbours.
    const auto find = [&](auto function) {
        const auto found = std::find(table_.begin(), table_.end(), address_of(function));
        require(found != table_.end(), "an engine's functions");
        return found;
    };
    const auto replace = [](auto slot, auto function, auto replacement) {
        require(*slot == address_of(function), "an engine's functions");
        *slot = address_of(replacement);
    };
    using core::Engine;
    replace(find(&Engine::Flush) - 1, &Engine::PerformDataWrite, on_flush);
    *find(&Engine::Flush) = address_of(on_flush);
    *find(&Engine::NotifyEngineAttribute) = address_of(on_attribute);
    auto buffer_slot = find(&adios2::plugin::PluginEngine::DoSteps);
#define STEP_BACK(T, L) --buffer_slot;
#define REPLACE(T, L)                                                                              \
    replace(buffer_slot++, &Engine::DoBufferData_##L, on_buffer_data);                             \
    *find(static_cast<size_t (Engine::*)(core::Variable<T> &)>(&Engine::PutCount)) =               \
        address_of(on_put_count);
    ADIOS2_FOREACH_PRIMITVE_STDTYPE_2ARGS(STEP_BACK)
    ADIOS2_FOREACH_PRIMITVE_STDTYPE_2ARGS(REPLACE)
#undef STEP_BACK
#undef REPLACE
    engine.table = table_.data() + 1 + HEADER_WORDS;
}

} // namespace gstage::adios
