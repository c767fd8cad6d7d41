/* When processes began, as the kernel has it. */
#ifndef COMMON_OS_PROCESS_START_H
#define COMMON_OS_PROCESS_START_H

#include <stdint.h>

/* 1 + the clock ticks from the host's boot to the start of a process; 0 unless it is running. */
uint64_t process_start_ticks(uint64_t pid);

/* The seconds since this process began. */
double process_age(void);

#endif
