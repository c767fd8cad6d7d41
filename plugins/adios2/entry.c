/* libgstage_adios2.so: the plugin that ADIOS2 loads, and the wrapper that `gstage run --adios2`
 * preloads. It needs only the C library, so it changes nothing in a program without ADIOS2. It
 * loads the engine once it has seen that the program's ADIOS2 is one that the engine knows. */
#include "common/error.h"
#include "common/os/plugin.h"
#include "plugins/adios2/table.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define CORE_LIBRARY "libadios2_core.so.2.12"

/* adios2::core::IO::Open with a communicator, as releases up to 2.10 and later ones have it. */
#define OLD_OPEN                                                                                   \
    "_ZN6adios24core2IO4OpenERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEENS_4ModeENS_6"  \
    "helper4CommE"
#define OPEN OLD_OPEN "PKcm"
#define COMM_RANK "_ZNK6adios26helper4Comm4RankEv"

/* Throws a std::runtime_error, as ADIOS2 does for its own errors. */
static _Noreturn void throw_error(const char *text) {
    void *runtime = dlopen("libstdc++.so.6", RTLD_LAZY);
    void (*thrower)(const char *) = dlsym(runtime, "_ZSt21__throw_runtime_errorPKc");
    thrower(text);
    __builtin_unreachable();
}

/* Looks for a symbol in the loaded library that holds an address, and in those that it needs. */
static void *symbol_near(const void *address, const char *name) {
    Dl_info place;
    void *library =
        dladdr(address, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = library ? dlsym(library, name) : NULL;
    if (library)
        dlclose(library);
    return found;
}

/* `in_adios2` is an address in the ADIOS2 that asks for the engine. */
static const adios2_table *engine_for(const void *in_adios2) {
    void *core = dlopen(CORE_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    Dl_info asking = {0};
    Dl_info known = {0};
    if (core) {
        dladdr(in_adios2, &asking);
        dladdr(dlsym(core, OPEN), &known);
        dlclose(core);
    }
    if (!known.dli_fbase || known.dli_fbase != asking.dli_fbase)
        throw_error(
            "gstage: the engine needs ADIOS2 2.12 as a shared library, and this program has "
            "another version or links it statically. Let it write to SST, and pass that on "
            "with `python -m gstage replay`");
    const void *table;
    gstage_error error;
    if (!plugin_load("engine_adios2", "gstage_adios2", ADIOS2_TABLE_VERSION, &table, &error))
        return table;
    char text[sizeof error.text + 64];
    snprintf(text, sizeof text, "gstage: cannot load the ADIOS2 engine: %s", error.text);
    throw_error(text);
}

static const adios2_table *_Atomic loaded;

EXPORTED void *EngineCreate(void *io, const void *plugin_name, int mode) {
    (void)plugin_name;
    loaded = engine_for(__builtin_return_address(0));
    return loaded->create(io, mode);
}

EXPORTED void EngineDestroy(void *engine) {
    loaded->destroy(engine);
}

/* A pattern may match the whole path, or any end of it that begins after a slash. */
static bool path_matches(const char *pattern, const char *path) {
    for (const char *end = path; end; end = strchr(end, '/') ? strchr(end, '/') + 1 : NULL)
        if (!fnmatch(pattern, end, 0))
            return true;
    return false;
}

/* A pattern need not have the suffix. One that is absolute is held against the absolute path. */
static bool is_redirected(const char *name) {
    static const char *const suffixes[] = {"", ADIOS2_SUFFIXES};
    char absolute[2 * PATH_MAX] = "";
    if (*name != '/' && getcwd(absolute, PATH_MAX))
        strcat(absolute, "/");
    char *path = absolute + strlen(absolute);
    snprintf(path, PATH_MAX, "%s", name + (strncmp(name, "./", 2) ? 0 : 2));
    for (size_t end = strlen(path); end && path[end - 1] == '/';)
        path[--end] = '\0';
    const char *rest = getenv(ADIOS2_FILES_VARIABLE);
    while (rest && *rest) {
        size_t length = strcspn(rest, "\n");
        for (size_t i = 0; length && i < sizeof suffixes / sizeof *suffixes; i++) {
            char pattern[PATH_MAX];
            snprintf(pattern, sizeof pattern, "%.*s%s", (int)length, rest, suffixes[i]);
            if (path_matches(pattern, *pattern == '/' ? absolute : path))
                return true;
        }
        rest += length + (rest[length] != '\0');
    }
    return false;
}

/* A mistyped pattern shows at the first file that it misses, unless another has matched. */
static void note_file(const char *name, bool has_matched, const void *in_adios2, void *comm) {
    static atomic_flag has_seen_one = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&has_seen_one) || has_matched)
        return;
    int (*rank_of)(void *) = symbol_near(in_adios2, COMM_RANK);
    if (!rank_of || !rank_of(comm))
        fprintf(stderr, "gstage: \"%s\" matches no pattern of --adios2, and stays a file\n", name);
}

/* Python loads ADIOS2 where only the caller's library can see it. */
static void *open_file(const char *symbol, const void *caller, void *io, const void *name, int mode,
                       void *comm, const char *metadata, size_t size) {
    adios2_open_function *open = dlsym(RTLD_NEXT, symbol);
    if (!open && !(open = symbol_near(caller, symbol)))
        throw_error("gstage: the preloaded wrapper cannot find ADIOS2's own IO::Open");
    /* A std::string begins with the address of its text. */
    const char *text = *(const char *const *)name;
    bool has_matched = !metadata && is_redirected(text);
    note_file(text, has_matched, open, comm);
    if (!has_matched)
        return open(io, name, mode, comm, metadata, size);
    Dl_info self;
    dladdr(&loaded, &self);
    return engine_for(open)->redirect(open, self.dli_fname, io, name, mode, comm);
}

EXPORTED adios2_open_function wrapped_open __asm__(OPEN);
void *wrapped_open(void *io, const void *name, int mode, void *comm, const char *metadata,
                   size_t size) {
    return open_file(OPEN, __builtin_return_address(0), io, name, mode, comm, metadata, size);
}

EXPORTED void *wrapped_old_open(void *io, const void *name, int mode, void *comm) __asm__(OLD_OPEN);
void *wrapped_old_open(void *io, const void *name, int mode, void *comm) {
    return open_file(OLD_OPEN, __builtin_return_address(0), io, name, mode, comm, NULL, 0);
}
