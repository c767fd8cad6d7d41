/* The limits that control groups put on this process. Each is the smallest of its group and all
 * that group's ancestors, in version 1 or 2, and UINT64_MAX if there is none. */
#ifndef DAEMON_CGROUP_H
#define DAEMON_CGROUP_H

#include <stdint.h>

uint64_t cgroup_memory_limit(void);

/* The quota of processor time, in CPUs, rounded up. */
uint64_t cgroup_cpu_limit(void);

#endif
