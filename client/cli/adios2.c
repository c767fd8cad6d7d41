#include "client/cli/adios2.h"

#include "common/error.h"
#include "common/os/plugin.h"
#include "common/text.h"
#include "plugins/adios2/table.h"

#include <stdlib.h>

static bool find_plugin(char library[PATH_MAX]) {
    char path[PATH_MAX + 64];
    plugin_own_directory(path);
    snprintf(path + strlen(path), 64, "/%s/libgstage_adios2.so", GSTAGE_BIN_TO_LIB);
    return realpath(path, library);
}

/* Adds an entry to the list in a variable. If that is empty, its first entry stays so. */
static gstage_status append(const char *variable, char separator, const char *entry,
                            gstage_error *error) {
    const char *earlier = getenv(variable);
    char *list;
    if (asprintf(&list, "%s%c%s", earlier ? earlier : "", separator, entry) < 0)
        return FAIL_MEMORY(error);
    int failed = setenv(variable, list, 1);
    free(list);
    return failed ? FAIL_MEMORY(error) : GSTAGE_OK;
}

/* An empty entry stands for the loader's own paths, where other plugins are then still found. */
gstage_status adios2_offer_plugin(gstage_error *error) {
    char library[PATH_MAX];
    if (!find_plugin(library))
        return GSTAGE_OK;
    *strrchr(library, '/') = '\0';
    return append("ADIOS2_PLUGIN_PATH", ':', library, error);
}

gstage_status adios2_redirect(const char *pattern, gstage_error *error) {
    char library[PATH_MAX];
    if (!*pattern || *pattern == '-')
        return FAIL(error, GSTAGE_INVALID,
                    "--adios2 takes the name of a file, or a pattern such as '*.bp'");
    if (!find_plugin(library))
        return FAIL(error, GSTAGE_NOT_FOUND,
                    "--adios2 needs the ADIOS2 engine, and this gstage was built without it");
    if (strpbrk(library, " :"))
        return FAIL(error, GSTAGE_INVALID,
                    "%s cannot be preloaded, since its path has a space or a colon",
                    text_quote(library).text);
    const char *preloaded = getenv("LD_PRELOAD");
    if (!preloaded || !strstr(preloaded, library))
        TRY(append("LD_PRELOAD", ':', library, error));
    /* A shell completes the name of a BP file, which is a directory, to "./flow.bp/". */
    char plain[PATH_MAX];
    pattern += strncmp(pattern, "./", 2) ? 0 : 2;
    size_t length = strlen(pattern);
    snprintf(plain, sizeof plain, "%.*s", (int)length - (length && pattern[length - 1] == '/'),
             pattern);
    return append(ADIOS2_FILES_VARIABLE, '\n', plain, error);
}
