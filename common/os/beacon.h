/* A sign, to other processes on this host, that something with a random id is still open. It is a
 * name in the kernel's abstract socket namespace, so it also ends with its process. */
#ifndef COMMON_OS_BEACON_H
#define COMMON_OS_BEACON_H

#include <stdbool.h>
#include <stdint.h>

/* Returns a descriptor, or -1 if there can be no such sign. */
int beacon_open(uint64_t id);
void beacon_close(int fd); /* safe on -1 */

bool beacon_is_open(uint64_t id);

#endif
