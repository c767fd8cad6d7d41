#include "common/os/plugin.h"

#include "common/error.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

bool plugin_own_directory(char directory[PATH_MAX]) {
    static const char anchor = 0;
    Dl_info info;
    struct link_map *self = NULL;
    dladdr1(&anchor, &info, (void **)&self, RTLD_DL_LINKMAP);
    bool is_program = !self || !self->l_name[0];
    /* The loader is asked, since the library's path may be relative to an earlier directory. */
    if (!is_program && !dlinfo(self, RTLD_DI_ORIGIN, directory))
        return false;
    char *slash = realpath("/proc/self/exe", directory) ? strrchr(directory, '/') : NULL;
    *(slash ? slash : directory) = '\0';
    return true;
}

/* A manylinux wheel may link nothing that a machine might lack. Its plugins therefore do not name
 * the GPU's driver and UCX, which are the machine's own, and find them loaded instead. */
static bool load_system_library(const char *plugin) {
#ifdef GSTAGE_WHEEL
    if (strstr(plugin, "_cuda"))
        return dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    if (strstr(plugin, "_ucx"))
        return dlopen("libucp.so.0", RTLD_NOW | RTLD_GLOBAL);
#endif
    (void)plugin;
    return true;
}

gstage_status plugin_load(const char *name, const char *symbol, uint32_t version,
                          const void **table, gstage_error *error) {
    char directory[PATH_MAX];
    char path[PATH_MAX + 128];
    bool from_program = plugin_own_directory(directory);
    snprintf(path, sizeof path, "%s%s/libgstage_%s.so", directory,
             from_program ? "/" GSTAGE_BIN_TO_LIB : "", name);
    void *library =
        load_system_library(name) ? dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE) : NULL;
    if (!library)
        return FAIL(error, GSTAGE_NOT_FOUND, "%s", dlerror());
    const uint32_t *found = dlsym(library, symbol);
    dlclose(library);
    if (!found || *found != version)
        return FAIL(error, GSTAGE_INVALID, "libgstage_%s.so has no %s table of version %u", name,
                    symbol, version);
    *table = found;
    return GSTAGE_OK;
}
