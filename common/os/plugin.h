/* Finding gstage's other files, and loading plugins. */
#ifndef COMMON_OS_PLUGIN_H
#define COMMON_OS_PLUGIN_H

#include <gstage/types.h>
#include <limits.h>

/* Loads libgstage_NAME.so from the directory of the gstage libraries, and never unloads it.
 * `symbol` is a table that starts with a uint32_t, which must equal `version`. */
gstage_status plugin_load(const char *name, const char *symbol, uint32_t version,
                          const void **table, gstage_error *error);

/* Finds the directory of the program or library that has this code. Returns true for a program. */
bool plugin_own_directory(char directory[PATH_MAX]);

#endif
