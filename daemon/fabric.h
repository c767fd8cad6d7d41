/* The RDMA devices that lie under a network interface. */
#ifndef DAEMON_FABRIC_H
#define DAEMON_FABRIC_H

/* Lists the interface and its RDMA ports as UCX_NET_DEVICES would: "ib1,mlx4_0:2". */
void fabric_name_devices(const char *interface, char devices[128]);

#endif
