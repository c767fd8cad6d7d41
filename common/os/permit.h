/* Where the kernel has Yama, a process may copy from the daemon's memory only if the daemon permits
 * it. A reader asks by connecting to a socket and sending the contact file's secret. The daemon
 * answers with a byte, and the permit lasts as long as the connection. */
#ifndef COMMON_OS_PERMIT_H
#define COMMON_OS_PERMIT_H

#include "common/os/contact.h"

/* The address at which a daemon gives permits: an abstract socket of the type SOCK_SEQPACKET. */
struct sockaddr_un permit_address(const contact *daemon);

/* Returns the connection, or -1. A daemon that needs to give no permits does not listen. */
int permit_request(const contact *daemon);

#endif
