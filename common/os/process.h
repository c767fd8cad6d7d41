/* This process's id without a system call, since every call of the libraries checks for a fork. */
#ifndef COMMON_OS_PROCESS_H
#define COMMON_OS_PROCESS_H

#include <sys/types.h>

pid_t process_id(void);

#endif
