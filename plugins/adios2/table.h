/* What the engine, in C++, offers to the small library that ADIOS2 loads. ADIOS2's objects are
 * plain pointers here, and every function may throw. */
#ifndef PLUGINS_ADIOS2_TABLE_H
#define PLUGINS_ADIOS2_TABLE_H

#include <stddef.h>
#include <stdint.h>

#define ADIOS2_TABLE_VERSION 1

/* The patterns of the files that `gstage run --adios2` turns into streams, one on each line. */
#define ADIOS2_FILES_VARIABLE "GSTAGE_ADIOS2"

/* A file's stream has its path without these. */
#define ADIOS2_SUFFIXES ".bp", ".bp3", ".bp4", ".bp5", ".sst", ".ssc"

/* adios2::core::IO::Open. It returns the engine. */
typedef void *adios2_open_function(void *io, const void *name, int mode, void *comm,
                                   const char *metadata, size_t metadata_size);

typedef struct adios2_table {
    uint32_t version;
    void *(*create)(void *io, int mode);
    void (*destroy)(void *engine);
    /* Calls ADIOS2's `open` with the plugin in `library` as the IO's engine. */
    void *(*redirect)(adios2_open_function *open, const char *library, void *io, const void *name,
                      int mode, void *comm);
} adios2_table;

#endif
