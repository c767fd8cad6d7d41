/* The environment that lets a job's ADIOS2 programs use gstage; see docs/adios2.md. */
#ifndef CLI_ADIOS2_H
#define CLI_ADIOS2_H

#include <gstage/types.h>

/* Lets ADIOS2 find the plugin by its name, if that was built. */
gstage_status adios2_offer_plugin(gstage_error *error);

/* Preloads the wrapper, which opens a stream in place of each file that matches the pattern. */
gstage_status adios2_redirect(const char *pattern, gstage_error *error);

#endif
