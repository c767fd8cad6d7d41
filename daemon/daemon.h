/* The daemon as a whole. */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "daemon/control.h"
#include "daemon/egress/egress.h"
#include "daemon/holders.h"
#include "daemon/lock.h"
#include "daemon/permits.h"

#include <gstage/daemon.h>

typedef struct daemon_state {
    const config *settings;
    bool transient; /* it drains and exits once nobody holds it */
    contact_directory directory;
    int directory_fd;
    node_lock *lock;
    permits *permits;
    contact contact;
    uint64_t host_budget;
    double started_at;

    uv_loop_t loop;
    mailbox mail;
    pool *workers;
    store *store;
    config defaults; /* for the streams of a transient daemon that are of no job with settings */
    ledger *ledger;
    holders *holders;
    encoder encoder;
    ingest ingest;
    egress egress;
    control control;

    /* loop.c */
    uv_prepare_t settle;
    uv_idle_t busy;
    uv_timer_t tick;
    uv_signal_t signals[3];
    uv_poll_t flag_watch;
    int flag_timer;
    double flags_awaited_since; /* or 0 */
    bool ticked, signalled, terminating;
    double pinged_at;
    double draining_since; /* or 0 */
    bool announced_drain;
    bool has_lost_steps; /* as of its end */
} daemon_state;

/* loop.c: runs until the daemon has drained. */
gstage_status daemon_serve(daemon_state *d, gstage_error *error);

/* main.c: tells clients, and a service manager, that the daemon is ready. */
gstage_status daemon_announce(daemon_state *d, gstage_error *error);

/* report.c: the caller frees the text. */
char *report_make(daemon_state *d, gstage_format format);

/* doctor.c: prints what works on this node and what does not. False if anything does not. */
bool doctor_run(const config *settings);

/* machine.c */
gstage_status machine_prepare(const config *settings, gstage_error *error);
uint64_t machine_memory(void);
uint64_t machine_cpus(void);

/* The numeric address of `interface`, which is a name or an address, and UCX's names for it. */
gstage_status machine_interface(const char *interface, char address[64], char ucx_devices[128],
                                gstage_error *error);

#endif
