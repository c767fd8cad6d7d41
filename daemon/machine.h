/* What the daemon takes from the machine that it runs on. */
#ifndef DAEMON_MACHINE_H
#define DAEMON_MACHINE_H

#include "daemon/config/config.h"

/* Sets the process's signals, environment, limits and CPUs. It comes before any thread starts. */
gstage_status machine_prepare(const config *settings, gstage_error *error);

/* What this process may use, within the limits of its job. */
uint64_t machine_memory(void);
uint64_t machine_cpus(void);

/* The numeric address of `interface`, which is a name or an address, and UCX's names for it. */
gstage_status machine_interface(const char *interface, char address[64], char ucx_devices[128],
                                gstage_error *error);

#endif
